"""The built-in settings, as frozen and validated dataclasses. Imports no JAX, so `--help` is quick."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from oddl_jax.errors import OddlError
from oddl_jax.settings import fields
from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import METHODS


@dataclasses.dataclass(frozen=True)
class Section:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata:
                continue
            kind = type(field.default)
            value = getattr(self, field.name)
            if type(value) is not kind and not (kind is float and (type(value) is int or fields.is_traced(value))):
                raise OddlError(f"{field.name} must be of type {kind.__name__}, not {value!r}")
            fields.check_limits(field.name, field, value)


@dataclasses.dataclass(frozen=True)
class StreamSettings(Section):
    dataset: str = setting("digits", "data set, or several joined by +")
    order: str = setting(
        "split",
        "how rows are arranged; `file` and `drift` keep their order, and `drift` scores test-then-train",
        among="split fuzzy si_blurry domains permuted shuffled file drift",
    )
    batch_size: int = setting(10, "rows that arrive together", low=1, high=1000)
    labelled: bool = setting(True, "whether the learner is given labels")
    classes_per_task: int = setting(2, "classes in each task", low=1)
    first_task_classes: int = setting(0, "classes in the first task; 0 is as many as in the others")
    blurry_tasks: int = setting(5, "si_blurry: tasks", low=1)
    disjoint_ratio: float = setting(0.5, "si_blurry: share of the classes that appear in one task only", high=1)
    blurry_ratio: float = setting(0.1, "si_blurry: share of the other classes' rows that go to random tasks", high=1)
    permutations: int = setting(10, "tasks of a permuted stream", low=1)
    visits: int = setting(1, "times that each task appears, with new rows", low=1)
    shuffle_classes: bool = setting(False, "draw the order of the classes from the seed")
    class_order_seed: int = setting(
        -1, "draw the order of the classes from this seed, as PyCIL does from 1993; -1 is none", low=-1, high=2**32 - 1
    )
    renumber_classes: bool = setting(False, "draw the class numbers from the seed")
    imbalance: float = setting(1.0, "size of the largest class over that of the smallest", low=1)
    fraction: float = setting(1.0, "share of the training rows to use", low=0.001, high=1)
    validation: float = setting(0.0, "score on this share of the training rows, not the test set", high=0.9)
    path: str = setting("", "your own data (--data)")
    test_path: str = setting("", "your own test rows (--test_data)")
    encoder: str = setting(
        "", "a pretrained model for images or text: its name on the hub, a folder, or auto (--encoder)"
    )
    encoder_crop: bool = setting(True, "crop an image's margin as the encoder's own preprocessing does")
    encoder_tokens: int = setting(128, "most tokens of a text for an encoder that is being trained", low=4, high=512)
    encoder_side: int = setting(112, "side of an image for an encoder that is being trained", low=32, high=224)
    target: str = setting("", "a table's label column (--target)")
    domain: str = setting("", "a table's column that names each row's domain; it is never a feature")
    ignore: str = setting("", "a table's columns to leave out, separated by commas")
    categorical: str = setting("", "a table's columns to read as categories, or its target as classes")
    numeric: str = setting("", "a table's columns to read as numbers, separated by commas")
    text: str = setting("", "a table's columns to read as free text, separated by commas")
    words: bool = setting(True, "give a text's n-grams to the methods that read them")
    dates: str = setting("", "a table's columns to read as dates, separated by commas")
    date_order: str = setting("auto", "how a table writes 01/02/2024", among="auto day_first month_first")
    header: bool = setting(True, "whether a table has a header; without one, columns are named 1, 2, ...")
    quotes: str = setting(
        "auto",
        "a CSV's quotes: multiline accepts quoted text that looks like rows, and none reads quotes as text",
        among="auto multiline none",
    )
    encoding: str = setting("utf-8", "a text file's character encoding, such as cp1252")
    sheet: str = setting("", "the sheet of an .xlsx file")
    decimal: str = setting("auto", "a table's decimal mark", among="auto point comma")
    image_size: int = setting(32, "larger images are shrunk to this longer side", low=4, high=256)
    task: str = setting(
        "classification", "drift: whether the target is a class or a number", among="classification regression"
    )
    class_weight: str = setting(
        "none",
        "balanced makes every class count equally; with none, probabilities follow the stream's frequencies",
        among="none balanced",
    )
    label_delay: int = setting(0, "drift: rows that pass before a row's label is known", high=100_000)

    @property
    def is_prequential(self) -> bool:
        """Whether each row is predicted and scored before it is learned, as on a drift stream."""
        return self.order == "drift"

    @property
    def groups_classes(self) -> bool:
        """Whether the order makes its tasks from classes."""
        return self.order in ("split", "fuzzy", "si_blurry")

    @property
    def has_class_order_seed(self) -> bool:
        """Whether the order of the classes has a seed of its own."""
        return self.class_order_seed >= 0


@dataclasses.dataclass(frozen=True)
class ExpertSettings(Section):
    """The settings `expert.*`, found at `config.expert`: an expert's networks, and how they are trained.

    Attributes:
      classifier: the classifier's backbone: "mlp", "resnet18", or "pretrained" for the stream's encoder.
      tuning: what a pretrained backbone trains: low-rank "adapters", its "last" layers, or the "whole" network.
      rank: the rank of those adapters.
      last_layers: how many layers "last" trains.
      width: the MLP's hidden units, or the channels of the ResNet's first stage.
      stem_stride: the stride of the ResNet's first layer, 1 or 2.
      vae: the VAE's networks, "dense" or "conv".
      vae_width: the dense VAE's hidden units, or the channels of the convolutional one's first layer.
      latents: the VAE's latent dimensions.
      likelihood: p(x | z): "bernoulli", "gaussian" with a learned scale, or "squared_error". "auto" is Bernoulli for
        grey images, and otherwise Gaussian.
      importance_samples: 1 trains the VAE on the ELBO, and more on the importance-weighted bound.
      learning_rate: Adam's step size.
      updates: gradient updates for each batch of the stream.
      minibatch: rows in each update.
      augment: whether to shift the classifier's training images at random.
      mirror: with `augment`, whether also to flip them at random.
      rescale: whether to adapt the scaling of a feature that starts to vary late, or whose range grows.
      average: the decay of the moving average of the weights that is used to predict. 0 keeps no average.
      distillation: the weight of a distillation loss, whose teacher is that moving average.
      bfloat16: whether the classifier's layers compute in bfloat16. It is meant for accelerators.
      norm: the ResNet's normalisation, over each "example" or over the "batch".
    """

    classifier: str = setting("mlp", "classifier network", among="mlp resnet18 pretrained")
    tuning: str = setting("adapters", "what a pretrained classifier trains", among="adapters last whole")
    rank: int = setting(8, "rank of a pretrained classifier's adapters", low=1, high=256)
    last_layers: int = setting(2, "layers that tuning=last trains", low=1)
    width: int = setting(400, "MLP hidden units, or the ResNet's first width (20 or 64)", low=1)
    stem_stride: int = setting(1, "stride of the ResNet's first layer; 2 quarters its work", low=1, high=2)
    vae: str = setting("dense", "VAE network", among="dense conv")
    vae_width: int = setting(200, "VAE hidden units, or its first layer's channels", low=1)
    latents: int = setting(12, "VAE latent dimensions", low=1)
    likelihood: str = setting(
        "auto",
        "p(x|z); auto is bernoulli for grey images, else gaussian",
        among="auto bernoulli gaussian squared_error",
    )
    importance_samples: int = setting(1, "1 trains on the ELBO, more on the IWAE bound", low=1)
    learning_rate: float = setting(2e-3, "Adam's step size")
    updates: int = setting(1, "gradient updates per batch", low=1)
    minibatch: int = setting(64, "rows in an update", low=1)
    augment: bool = setting(False, "randomly shift the classifier's images")
    mirror: bool = setting(False, "with augment, also mirror them at random")
    rescale: bool = setting(True, "adapt the scaling of a feature that starts late or whose range grows")
    average: float = setting(0.99, "predict with a moving average of the weights, of this decay", high=0.9999)
    distillation: float = setting(0.0, "weight of the loss towards that moving-average teacher")
    bfloat16: bool = setting(False, "run the classifier's layers in bfloat16; meant for accelerators")
    norm: str = setting("example", "what the ResNet normalises over while it trains", among="example batch")


@dataclasses.dataclass(frozen=True)
class MixtureSettings(Section):
    threshold: float = setting(0.2, "discrepancy at which the mixture expands: the paper's λ")
    loss: str = setting("class_distance", "loss inside the discrepancy", among="class_distance disagreement")
    check_every: int = setting(200, "rows between discrepancy checks", low=1)
    probes: int = setting(64, "samples generated by each frozen expert", low=1)
    window: int = setting(50, "latest rows used to detect a change and to choose an expert", low=10)
    max_experts: int = setting(0, "expert budget, the active one included; 0 is no limit")
    trial_rows: int = setting(0, "oddl_plus: rows after which experts that trail the gate stop training; 0 is never")
    experts: str = setting(
        "auto",
        "oddl_plus: neural experts, or a density for each class; auto is networks only for raw images",
        among="auto networks densities",
    )
    trees: bool = setting(True, "oddl_plus: beside the densities, fit trees to the columns of a table or a vector")
    reference: str = setting(
        "evaluator", "what Eq. 29 compares frozen experts with; labels misses fewer changes", among="evaluator labels"
    )


@dataclasses.dataclass(frozen=True)
class GateSettings(Section):
    filters: int = setting(0, "filters of 18 features each (8 for vectors); 0 picks 128 to 512 by the data", high=2048)
    ridge: float = setting(0.0, "ridge penalty, as a multiple of a row's feature variance; 0 chooses one, from 0.05 up")
    features: str = setting(
        "auto", "scale vectors as an encoder's features, by their length; auto is with --encoder", among="auto yes no"
    )
    mirror: str = setting("no", "treat an image and its mirror image alike", among="yes no")
    sparse: bool = setting(True, "for a narrow table, use 128 filters, many of whose features read only a few columns")
    tones: bool = setting(True, "give an image's brightness, colour and contrast features of their own")
    rescale: bool = setting(True, "scale vectors by the whole stream; false fixes the scaling by its first 1,000 rows")


@dataclasses.dataclass(frozen=True)
class AdapterSettings(Section):
    rank: int = setting(8, "rank of an adapter on a pretrained encoder", low=1, high=256)
    learning_rate: float = setting(1e-3, "Adam's step size")
    minibatch: int = setting(6, "fewest rows in an update; short texts fill it up to 16", low=1, high=100)
    average: float = setting(0.98, "predict with a moving average of the weights, of this decay", high=0.9999)
    window: int = setting(100, "rows that are examined for a change, and then learned, together", low=20, high=1000)
    threshold: float = setting(0.04, "distance from an expert's rows at which a window counts as changed", low=1e-6)
    withheld: int = setting(500, "most rows that no adapter learns, and on which their weights are fitted", low=1)


@dataclasses.dataclass(frozen=True)
class MdlSettings(Section):
    family: str = setting("prototypes", "model family", among="prototypes probabilistic")
    association: str = setting("window", "the association function Δ", among="none all window adaptive")
    window: int = setting(3, "earlier models that the fixed window covers", low=1, high=64)
    capacity: int = setting(8, "models kept", low=2, high=64)
    threshold: float = setting(8.0, "bits of evidence needed to switch or store a model")
    patience: int = setting(200, "rows of use after which a stored model is protected from overwriting")
    prototypes: int = setting(16, "most prototypes in a model (at least one per class)", low=2, high=256)
    previous_label: bool = setting(True, "mdl_mixture: let members see the previous label")
    trees: bool = setting(True, "mdl_mixture: include the decision trees, which are its long-term memory")
    rare_classes: bool = setting(True, "mdl_mixture: adapt to rare classes while one class has 90% of the rows")


@dataclasses.dataclass(frozen=True)
class DecisionSettings(Section):
    positive: str = setting("", "the label to detect (--positive); without one, a rare class is scored")
    threshold: float = setting(0.0, "predict that label from this probability up (--threshold); 0 is none", high=1)
    alert_budget: float = setting(0.0, "predict it for this share of the rows (--alert_budget); 0 is none", high=1)


@dataclasses.dataclass(frozen=True)
class RunSettings(Section):
    checkpoint_seconds: float = setting(120.0, "time between periodic checkpoints")
    evaluations: int = setting(10, "evaluations over a stream without tasks; with tasks, one at each end. 0 is none")
    evaluation_rows: int = setting(2000, "test rows in each of those", low=1)
    auc_every: int = setting(
        0, "rows between the scores that accuracy_auc averages; 0 is at most 1,000 for si_blurry, and else no scores"
    )
    likelihood_samples: int = setting(1000, "importance samples of the final likelihood", low=1)
    diagnostics: bool = setting(False, "record the terms of the forgetting bounds at each evaluation")
    tensorboard: bool = setting(False, "also write the metrics for TensorBoard")
    quick_compile: bool = setting(False, "on a CPU, compile faster but run slower; for short streams")


@dataclasses.dataclass(frozen=True)
class Config(Section):
    """All the settings of a run. It is immutable: get one from `get_config`, and change it with `override`.

    A setting is named by a dotted key, such as "expert.width". `oddl --help` describes them.

    Attributes:
      name: the name of the config that this one started from.
      method: the name of a registered method.
      seed: the seed of the stream's order and of the learner.
      memory: the number of rows that the replay memory holds.
      stream: the data, how it is read, and its order.
      expert: the networks, and how they are trained.
      mixture: when a mixture of experts grows.
      gate: the ridge classifier of `oddl_plus` and `ridge`.
      adapter: the adapters of `oddl_lora` and `single_lora`.
      mdl: the methods for concept drift.
      run: evaluations, checkpoints and logs.
      decision: the class to detect, and when to predict it.
      own_values: the settings declared by registered methods that differ from their defaults, as sorted
        `("method.field", value)` pairs.
      changed: the keys that the user has changed from the named config. A warning is given if one has no effect.
      inherited: the keys for which a stored model keeps the default of an earlier release.
    """

    name: str = "custom"
    method: str = "oddl_s2"
    seed: int = setting(0, "seed of the stream's order and of the learner", high=2**31 - 1)
    memory: int = setting(2000, "rows the memory holds", low=1)
    stream: StreamSettings = dataclasses.field(default_factory=StreamSettings)
    expert: ExpertSettings = dataclasses.field(default_factory=ExpertSettings)
    mixture: MixtureSettings = dataclasses.field(default_factory=MixtureSettings)
    gate: GateSettings = dataclasses.field(default_factory=GateSettings)
    adapter: AdapterSettings = dataclasses.field(default_factory=AdapterSettings)
    mdl: MdlSettings = dataclasses.field(default_factory=MdlSettings)
    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    decision: DecisionSettings = dataclasses.field(default_factory=DecisionSettings)
    own_values: tuple[tuple[str, Any], ...] = ()
    changed: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)
    inherited: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)

    def override(self, changes: Mapping[str, Any]) -> Self:
        """Changes settings.

        Args:
          changes: new values by dotted key, such as `{"expert.width": 100}`. Text is converted to the setting's type.
            A float may be traced, for a learner that is built inside `jax.vmap` or `jax.grad`.

        Returns:
          A new config. This one is not modified.

        Raises:
          OddlError: if a key is unknown, or a value has the wrong type or is out of range.
        """
        built_in = {key: field for key, field, _ in walk(self)}
        config = self
        for key, value in changes.items():
            config = config._set_built_in(key, built_in[key], value) if key in built_in else config._set_own(key, value)
        for method in {key.rpartition(".")[0] for key in changes.keys() - built_in.keys()}:
            config.method_settings(method)  # runs the dataclass's own checks, once all its values are in
        before = self._stated()
        after = config._stated()
        traced = {key for key in changes if fields.is_traced(before.get(key)) or fields.is_traced(after.get(key))}
        changed = {key for key in changes if key in traced or before.get(key) != after.get(key)}
        return dataclasses.replace(config, changed=self.changed | changed)

    def flat(self) -> dict[str, Any]:
        """Lists the settings, including those that the config's method declares.

        Returns:
          Each value by its dotted key, in the form that `override` takes.
        """
        defaults = {key: _default(key, field) for key, field in own_fields(self.method).items()}
        return {key: value for key, _, value in walk(self)} | defaults | dict(self.own_values)

    def method_settings(self, method: str) -> Any:
        """Collects the settings that a method declared through `register_method`.

        Args:
          method: the name of a method that was registered with `settings`.

        Returns:
          An instance of that dataclass with this config's values, as the method's factory receives it.
        """
        stated = dict(self.own_values)
        values = {field.name: stated[key] for key, field in own_fields(method).items() if key in stated}
        try:
            return METHODS[method].settings(**values)
        except (ValueError, AssertionError) as error:
            raise OddlError(f"{method} refuses its settings: {error}") from error

    def _stated(self) -> dict[str, Any]:
        return {key: value for key, _, value in walk(self)} | dict(self.own_values)

    def _set_built_in(self, key: str, field: dataclasses.Field, value: Any) -> Self:
        section, _, name = key.rpartition(".")
        value = _checked(key, field, type(field.default), value)
        if not section:
            return dataclasses.replace(self, **{name: value})
        changed_section = dataclasses.replace(getattr(self, section), **{name: value})
        return dataclasses.replace(self, **{section: changed_section})

    def _set_own(self, key: str, value: Any) -> Self:
        method = key.rpartition(".")[0]
        field = own_fields(method).get(key)
        if field is None:
            known = [*(name for name, _, _ in walk(self)), *(name for other in METHODS for name in own_fields(other))]
            raise OddlError(f"unknown setting {key!r}. The settings are: {', '.join(known)}")
        values = dict(self.own_values)
        values[key] = _checked(key, field, fields.kinds_of(METHODS[method].settings)[field.name], value)
        if not fields.is_traced(value) and values[key] == _default(key, field):
            del values[key]
        return dataclasses.replace(self, own_values=tuple(sorted(values.items())))


def _checked(key: str, field: dataclasses.Field, kind: Any, value: Any) -> Any:
    value = fields.convert(key, kind, value)
    fields.check_limits(key, field, value)
    return value


def _default(key: str, field: dataclasses.Field) -> Any:
    settings = METHODS[key.rpartition(".")[0]].settings
    return fields.convert(key, fields.kinds_of(settings)[field.name], field.default)


def own_fields(method: str) -> dict[str, dataclasses.Field]:
    """The fields of a registered method's settings, by dotted key; none for any other name."""
    if method not in METHODS or METHODS[method].settings is None:
        return {}
    return {f"{method}.{field.name}": field for field in dataclasses.fields(METHODS[method].settings)}


def walk(section: Section, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    """The dotted key, field and value of each built-in setting."""
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if isinstance(value, Section):
            yield from walk(value, f"{field.name}.")
        elif field.name not in ("own_values", "changed", "inherited"):
            yield prefix + field.name, field, value


def as_given(config: Config) -> Config:
    """The same values as a starting point, with none of them counted as the user's change."""
    return dataclasses.replace(config, changed=frozenset())


def stored_config(stored: Mapping[str, Any], inherited: Iterable[str] = ()) -> Config:
    """The inverse of `Config.flat` after JSON. Values for a method that is not registered now are kept as they are."""
    known = {key for key, _, _ in walk(Config())} | {key for method in METHODS for key in own_fields(method)}
    config = Config().override({key: value for key, value in stored.items() if key in known})
    unknown = {key: tuple(value) if type(value) is list else value for key, value in stored.items() if key not in known}
    own_values = dict(config.own_values) | unknown
    config = dataclasses.replace(config, own_values=tuple(sorted(own_values.items())), inherited=frozenset(inherited))
    return as_given(config)
