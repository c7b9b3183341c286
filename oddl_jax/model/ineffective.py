"""Finding the settings that a user has changed and that cannot affect the run."""

from collections.abc import Iterator

from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.errors import warn
from oddl_jax.settings.config import Config
from oddl_jax.settings.registry import CLASS_WEIGHT, METHODS, SHARED_SETTINGS

_TASKS = "classes_per_task visits shuffle_classes renumber_classes imbalance permutations"
_TABLE = "target domain ignore numeric text dates date_order header quotes encoding sheet decimal"
Finding = tuple[list[str], str]  # keys, and why they have no effect


def warn_of_ineffective_settings(config: Config, spec: Spec, learner: Learner, *, is_table: bool) -> None:
    findings = [*_by_method(config, spec, learner), *_by_stream(config, spec, is_table)]
    for key in sorted(config.changed):
        reason = next((reason for keys, reason in findings if key in keys), None)
        if reason:
            warn(f"{key} has no effect {reason}")


def _keys(section: str, names: str) -> list[str]:
    return [f"{section}.{name}" for name in names.split()]


def _by_method(config: Config, spec: Spec, learner: Learner) -> Iterator[Finding]:
    method = METHODS[config.method]
    reason = f"on the method {config.method}"
    yield [key for key, _ in config.own_values if key.rpartition(".")[0] != config.method], reason
    if method.uses and not method.reads(CLASS_WEIGHT):
        yield [CLASS_WEIGHT], f"{reason}, which keeps the rule of its paper"
    if not spec.num_classes:
        yield [CLASS_WEIGHT], "without classes"
    shared = [key for key in config.changed if key.partition(".")[0] in SHARED_SETTINGS]
    yield [key for key in shared if not method.reads(key)], reason
    if method.built_in:  # a user's factory may give a shared setting a meaning of its own
        for names, reason in learner.unused:
            yield [key for key in config.changed if {key, key.partition(".")[0]} & set(names.split())], reason


def _by_stream(config: Config, spec: Spec, is_table: bool) -> Iterator[Finding]:
    order = config.stream.order
    if order in ("file", "drift"):
        yield _keys("stream", _TASKS), f"when stream.order is {order}"
    if config.stream.is_prequential:
        scoring = ["stream.test_path", *_keys("run", "evaluations evaluation_rows auc_every diagnostics")]
        yield scoring, "on a drift stream, where every row is scored"
    else:
        yield ["stream.label_delay"], "unless the stream is scored test-then-train, as with --config=drift"
    if config.stream.validation:
        yield ["stream.test_path"], "with stream.validation, which takes the test rows' place"
    if not config.stream.encoder or is_table:
        yield ["stream.encoder_crop"], "without an encoder of images"
    trained_kind = spec.encoder and spec.encoder.kind
    if trained_kind != "text":
        yield ["stream.encoder_tokens"], "unless the method trains through an encoder of texts"
    if trained_kind != "image":
        yield ["stream.encoder_side"], "unless the method trains through an encoder of images"
    if spec.is_image:
        yield ["gate.features", "gate.rescale", "expert.rescale"], "on images"
    if order == "permuted":
        yield _keys("stream", "classes_per_task shuffle_classes"), "when stream.order is permuted"
    else:
        yield ["stream.permutations"], "unless stream.order is permuted"
    if order != "si_blurry":
        yield _keys("stream", "blurry_tasks disjoint_ratio blurry_ratio"), "unless stream.order is si_blurry"
    if order in ("si_blurry", "domains"):
        yield _keys("stream", "classes_per_task first_task_classes shuffle_classes"), f"when stream.order is {order}"
    if not config.stream.groups_classes:
        yield _keys("stream", "first_task_classes class_order_seed"), f"when stream.order is {order}"
    elif config.stream.has_class_order_seed:
        yield ["stream.shuffle_classes"], "with stream.class_order_seed, which draws the order instead"
    if not is_table:
        yield _keys("stream", _TABLE), "on data that is not a table"
        if config.stream.categorical not in ("y", "y_train"):  # those name an array's labels
            yield ["stream.categorical"], "on data that is not a table"
    if not spec.is_image:
        yield ["stream.image_size", "gate.mirror", "expert.augment", "expert.mirror"], "on rows that are not images"
    if spec.is_labelled:
        yield ["run.likelihood_samples"], "on a stream with labels, which is scored by accuracy"
