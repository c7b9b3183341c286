"""Finding the settings that a user has changed and that cannot affect the run."""

from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.errors import warn
from oddl_jax.settings.config import Config
from oddl_jax.settings.registry import CLASS_WEIGHT, METHODS, SHARED_SETTINGS, WORDS

_TASKS = "classes_per_task visits shuffle_classes renumber_classes imbalance permutations"
_TABLE = "target domain ignore numeric text dates date_order header quotes encoding sheet decimal"
_SCORING = "test_path run.evaluations run.evaluation_rows run.auc_every run.diagnostics"
_NOT_A_TABLE = "on data that is not a table"
# Whether it holds, the settings that then have no effect, and why. The first rule that names a key gives the reason.
# Names are separated by spaces. Each is a key, a key of `stream` without its section, or a section that methods share.
Rule = tuple[bool, str, str]


def warn_of_ineffective_settings(config: Config, spec: Spec, learner: Learner, *, is_table: bool) -> None:
    for key in sorted(config.changed):
        section = key.partition(".")[0]
        names = {key, section if section in SHARED_SETTINGS else key.removeprefix("stream.")}
        rules = _by_method(key, config, spec, learner) + _by_stream(config, spec, is_table)
        if reasons := [reason for holds, listed, reason in rules if holds and names & set(listed.split())]:
            warn(f"{key} has no effect {reasons[0]}")


def _by_method(key: str, config: Config, spec: Spec, learner: Learner) -> list[Rule]:
    method = METHODS[config.method]
    on_method = f"on the method {config.method}"
    keeps_its_rule = bool(method.uses) and not method.reads(CLASS_WEIGHT)
    return [
        (key in dict(config.own_values) and key.rpartition(".")[0] != config.method, key, on_method),
        (keeps_its_rule, CLASS_WEIGHT, f"{on_method}, which keeps the rule of its paper"),
        (not spec.num_classes, CLASS_WEIGHT, "without classes"),
        (not method.reads(key), " ".join([WORDS, *SHARED_SETTINGS]), on_method),
        # A user's factory may give a shared setting a meaning of its own.
        *((method.built_in, names, reason) for names, reason in learner.unused),
    ]


def _by_stream(config: Config, spec: Spec, is_table: bool) -> list[Rule]:
    stream = config.stream
    order = stream.order
    in_this_order = f"when stream.order is {order}"
    trained_kind = spec.encoder and spec.encoder.kind
    is_drift = stream.is_prequential
    has_drawn_order = stream.groups_classes and stream.has_class_order_seed
    return [
        (order in ("file", "drift"), _TASKS, in_this_order),
        (is_drift, _SCORING, "on a drift stream, where every row is scored"),
        (not is_drift, "label_delay", "unless the stream is scored test-then-train, as with --config=drift"),
        (bool(stream.validation), "test_path", "with stream.validation, which takes the test rows' place"),
        (not stream.encoder or is_table, "encoder_crop", "without an encoder of images"),
        (trained_kind != "text", "encoder_tokens", "unless the method trains through an encoder of texts"),
        (trained_kind != "image", "encoder_side", "unless the method trains through an encoder of images"),
        (spec.is_image, "gate.features gate.rescale expert.rescale", "on images"),
        (order == "permuted", "classes_per_task shuffle_classes", in_this_order),
        (order != "permuted", "permutations", "unless stream.order is permuted"),
        (order != "si_blurry", "blurry_tasks disjoint_ratio blurry_ratio", "unless stream.order is si_blurry"),
        (order in ("si_blurry", "domains"), "classes_per_task first_task_classes shuffle_classes", in_this_order),
        (not stream.groups_classes, "first_task_classes class_order_seed", in_this_order),
        (has_drawn_order, "shuffle_classes", "with stream.class_order_seed, which draws the order instead"),
        (not is_table, _TABLE, _NOT_A_TABLE),
        (not is_table and stream.categorical not in ("y", "y_train"), "categorical", _NOT_A_TABLE),  # an array's labels
        (not spec.is_image, "image_size gate.mirror expert.augment expert.mirror", "on rows that are not images"),
        (spec.is_labelled, "run.likelihood_samples", "on a stream with labels, which is scored by accuracy"),
    ]
