"""Every setting, as frozen and validated dataclasses. Imports no JAX, so `--help` is quick."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

from oddl_jax.errors import OddlError


def setting(default: Any, about: str, *, low: float = 0, high: float = math.inf, among: str = "") -> Any:
    metadata = {"about": about, "low": low, "high": high, "choices": among.split()}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Section:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata:
                _validate(field, getattr(self, field.name))


def _validate(field: dataclasses.Field, value: Any) -> None:
    kind, rules = type(field.default), field.metadata
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise OddlError(f"{field.name} must be of type {kind.__name__}, not {value!r}")
    if rules["choices"] and value not in rules["choices"]:
        raise OddlError(f"{field.name} must be one of {', '.join(rules['choices'])}, not {value!r}")
    if kind in (int, float) and not (math.isfinite(value) and rules["low"] <= value <= rules["high"]):
        top = "" if rules["high"] == math.inf else f" and at most {rules['high']}"
        raise OddlError(f"{field.name} must be at least {rules['low']}{top}, not {value!r}")


@dataclasses.dataclass(frozen=True)
class StreamSettings(Section):
    dataset: str = setting("digits", "data set, or several joined by +")
    order: str = setting(
        "split",
        "how rows are arranged; `file` and `drift` keep their order, and `drift` scores test-then-train",
        among="split fuzzy permuted shuffled file drift",
    )
    batch_size: int = setting(10, "rows that arrive together", low=1, high=1000)
    labelled: bool = setting(True, "whether the learner is given labels")
    classes_per_task: int = setting(2, "classes in each task", low=1)
    permutations: int = setting(10, "tasks of a permuted stream", low=1)
    visits: int = setting(1, "times each task comes round, with fresh rows", low=1)
    shuffle_classes: bool = setting(False, "draw the order of the classes from the seed")
    renumber_classes: bool = setting(False, "draw the class numbers from the seed")
    imbalance: float = setting(1.0, "size of the largest class over that of the smallest", low=1)
    fraction: float = setting(1.0, "share of the training rows to use", low=0.001, high=1)
    validation: float = setting(0.0, "score on this share of the training rows, not the test set", high=0.9)
    path: str = setting("", "your own data (--data)")
    target: str = setting("", "a table's label column (--target)")
    ignore: str = setting("", "a table's columns to leave out, separated by commas")
    categorical: str = setting("", "a table's columns to read as categories, separated by commas")
    numeric: str = setting("", "a table's columns to read as numbers, separated by commas")
    text: str = setting("", "a table's columns to read as free text, separated by commas")
    dates: str = setting("", "a table's columns to read as dates, separated by commas")
    date_order: str = setting("auto", "how a table writes 01/02/2024", among="auto day_first month_first")
    header: bool = setting(True, "whether a table has a header; without one, columns are named 1, 2, ...")
    encoding: str = setting("utf-8", "a text file's character encoding, such as cp1252")
    sheet: str = setting("", "the sheet of an .xlsx file")
    decimal: str = setting("auto", "a table's decimal mark", among="auto point comma")
    image_size: int = setting(32, "larger images are shrunk to this longer side", low=4, high=256)


@dataclasses.dataclass(frozen=True)
class ExpertSettings(Section):
    classifier: str = setting("mlp", "classifier network", among="mlp resnet18")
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
    augment: bool = setting(False, "randomly shift, and for colour mirror, the classifier's images")
    average: float = setting(0.99, "predict with a moving average of the weights, of this decay", high=0.9999)
    distillation: float = setting(0.0, "weight of the loss towards that moving-average teacher")
    bfloat16: bool = setting(False, "run the classifier's layers in bfloat16; meant for accelerators")


@dataclasses.dataclass(frozen=True)
class MixtureSettings(Section):
    threshold: float = setting(0.2, "the paper's λ")
    loss: str = setting("class_distance", "loss inside the discrepancy", among="class_distance disagreement")
    check_every: int = setting(200, "rows between discrepancy checks", low=1)
    probes: int = setting(64, "samples generated by each frozen expert", low=1)
    window: int = setting(50, "latest rows that stand for the incoming data", low=10)
    max_experts: int = setting(0, "expert budget, the active one included; 0 is no limit")


@dataclasses.dataclass(frozen=True)
class GateSettings(Section):
    filters: int = setting(
        0, "patch filters, of 18 features each (8 for vectors); 0 is 512 for colour, else 256", high=2048
    )
    ridge: float = setting(0.05, "ridge, as a multiple of a row's total feature variance", low=1e-6)
    mirror: str = setting("auto", "treat mirrored images alike; auto is for colour", among="auto yes no")


@dataclasses.dataclass(frozen=True)
class MdlSettings(Section):
    family: str = setting("prototypes", "model family", among="prototypes probabilistic")
    association: str = setting("window", "the association function Δ", among="none all window adaptive")
    window: int = setting(3, "models within reach of the fixed window", low=1, high=64)
    capacity: int = setting(8, "models kept", low=2, high=64)
    threshold: float = setting(8.0, "bits of evidence that switch or store a model")
    patience: int = setting(200, "rows a stored model serves before drift may no longer overwrite it")
    prototypes: int = setting(16, "most prototypes in a model (at least one per class)", low=2, high=256)
    previous_label: bool = setting(True, "mdl_mixture: let members see the previous label")


@dataclasses.dataclass(frozen=True)
class RunSettings(Section):
    checkpoint_seconds: float = setting(120.0, "time between periodic checkpoints")
    evaluations: int = setting(10, "most evaluations over the stream, at task ends if it has tasks")
    evaluation_rows: int = setting(2000, "test rows in each of those", low=1)
    likelihood_samples: int = setting(1000, "importance samples of the final likelihood", low=1)
    diagnostics: bool = setting(False, "record the terms of the forgetting bounds at each evaluation")
    tensorboard: bool = setting(False, "also write the metrics for TensorBoard")


@dataclasses.dataclass(frozen=True)
class Config(Section):
    """All that defines a run. Change it with `override`."""

    name: str = "custom"
    method: str = "oddl_s2"
    seed: int = setting(0, "seed of the stream's order and of the learner", high=2**31 - 1)
    memory: int = setting(2000, "rows the memory holds", low=1)
    stream: StreamSettings = dataclasses.field(default_factory=StreamSettings)
    expert: ExpertSettings = dataclasses.field(default_factory=ExpertSettings)
    mixture: MixtureSettings = dataclasses.field(default_factory=MixtureSettings)
    gate: GateSettings = dataclasses.field(default_factory=GateSettings)
    mdl: MdlSettings = dataclasses.field(default_factory=MdlSettings)
    run: RunSettings = dataclasses.field(default_factory=RunSettings)

    def override(self, changes: Mapping[str, Any]) -> Self:
        """A copy with `{"dotted.key": value}` applied. Text is converted to the setting's type."""
        config, fields = self, {key: field for key, field, _ in walk(self)}
        for key, value in changes.items():
            if key not in fields:
                raise OddlError(f"unknown setting {key!r}. The settings are: {', '.join(fields)}")
            section, _, name = key.rpartition(".")
            try:
                change: dict[str, Any] = {name: _convert(fields[key], value)}
                if section:
                    change = {section: dataclasses.replace(getattr(config, section), **change)}
                config = dataclasses.replace(config, **change)
            except OddlError as error:
                raise OddlError(f"{section}.{error}".lstrip(".")) from None
        return config

    def flat(self) -> dict[str, Any]:
        """Every value by its dotted key: the inverse of `override`."""
        return {key: value for key, _, value in walk(self)}


def walk(section: Section, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if isinstance(value, Section):
            yield from walk(value, f"{field.name}.")
        else:
            yield prefix + field.name, field, value


def _convert(field: dataclasses.Field, value: Any) -> Any:
    kind: Any = type(field.default)
    if not isinstance(value, str):
        return value
    try:
        return {"true": True, "false": False}[value.lower()] if kind is bool else kind(value)
    except (KeyError, ValueError):
        raise OddlError(f"{field.name} must be of type {kind.__name__}, not {value!r}") from None
