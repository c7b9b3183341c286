"""Upgrades what an earlier format stored, as it is read. No other file knows of any format but today's."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing.centring import Origins

Record = dict[str, Any]
Arrays = dict[str, np.ndarray]

_PHOTO_CONFIGS = re.compile(r"(split|fuzzy)_(cifar|mini_imagenet).*")
_NETWORK = re.compile(r"(.*-(?:classifier|encoder)-params-)(\w+)(-.*)")
_RENAMED_IN_2 = {
    r"moments-low$": "moments-lower_quartile",  # started from the range, they soon converge
    r"moments-high$": "moments-upper_quartile",
    r"tidy_due$": "consolidation_due",
    r"trainee-optimizer-0-count$": "trainee-updates",
    r"policy-0$": "policy-scores",
    r"policy-1$": "policy-scored_rows",
    r"^cache-": "cache-outputs-",
    r"-inner-shelf-": "-inner-stored-",
}
_RENAMED_IN_3 = {r"-wild_run$": "-outlier_run", r"^(monitor-\w+)-unrest$": r"\1-overdispersion"}


def _upgraded(stored: Any, version: int, *steps: Callable[[Any], Any]) -> Any:
    """After those `steps` that something of this version needs. The first takes format 1 to format 2."""
    for step in steps[version - 1 :]:
        stored = step(stored)
    return stored


def _with_old_defaults(record: Record, values: dict[str, Any]) -> Record:
    """States the values that the run had, and marks them as defaults of its time and not its user's choice."""
    return record | {"settings": record["settings"] | values, "inherited": sorted({*record["inherited"], *values})}


def _with_columns(record: Record, upgrade: Callable[[Record], Record]) -> Record:
    columns = record["schema"]["columns"]
    return record | {"schema": record["schema"] | {"columns": columns and list(map(upgrade, columns))}}


def _record_to_2(record: Record) -> Record:
    def column(entry: Record) -> Record:
        return (
            entry | {"width": 16, "coding": "dense"} if entry["kind"] == "category" and "width" not in entry else entry
        )

    settings = record["settings"]
    values = {"mdl.trees": False, "expert.norm": "example", "mixture.trial_rows": 0, "run.quick_compile": False}
    if _PHOTO_CONFIGS.fullmatch(settings["name"]):
        values |= {key: settings[key] for key in ("expert.augment", "expert.minibatch")}
    values = {key: settings.get(key, value) for key, value in values.items()}
    return _with_old_defaults(_with_columns(record, column), values)


def _record_to_3(record: Record) -> Record:
    settings = record["settings"]
    schema = record["schema"]
    is_vector = len(schema["shape"]) == 1
    is_colour = not is_vector and schema["shape"][2] > 1
    mirror = settings.get("gate.mirror", "auto")
    values = {
        "stream.class_weight": "balanced" if settings["method"] in ("ridge", "oddl_plus", "gdumb") else "none",
        "gate.mirror": ("yes" if is_colour else "no") if mirror == "auto" else mirror,
        "expert.mirror": is_colour,
    }
    if is_vector and settings["stream.order"] != "drift":
        experts = {"auto": "auto", "yes": "densities", "no": "networks"}[settings.get("gate.features", "auto")]
        values |= {"gate.rescale": False, "expert.rescale": False, "mixture.experts": experts}
    if settings["method"] == "mdl_mixture" and not schema.get("regression"):
        values["mdl.rare_classes"] = False
    if columns := schema["columns"]:
        learned = [file for entry in columns if entry["kind"] == "history" for file in entry["learned"]]
        columns = [entry for entry in columns if entry["kind"] != "history"]
        record = record | {"schema": schema | {"columns": columns, "learned_files": learned}}
    # Later values may have been hashed over a column's features, so it cannot be given more.
    record = _with_columns(record, lambda entry: entry | {"hashed": True} if "values" in entry else entry)
    return _with_old_defaults(record, values)


def _column_to_4(entry: Record) -> Record:
    """Spells out how format 1 coded a category."""
    if entry.get("coding") != "dense":
        return entry
    # A whole float may have been keyed as 12 or as 12.0. The stored keys show which.
    keeps_point = any(key.endswith(".0") for key in entry["values"])
    return entry | {"spelling": {"keeps_point": keeps_point}}


def upgrade_encoder(identity: Record | None) -> Record | None:
    """A text model's digest does not say how its files were read, so this lists each way in which they may have been.

    Before format 3 their options were not followed, and one file was hashed only if no prompt was given. A model of
    format 3 may have been continued from such a one.
    """
    if not identity or identity["kind"] != "text" or identity["source"] == "function":
        return identity
    readings = [{"options": False}, {"options": False, "unhashed": ["config_sentence_transformers.json"]}, {}]
    return {"readings": readings} | identity


def _record_to_4(record: Record) -> Record:
    schema = _with_columns(record, _column_to_4)["schema"]
    record = record | {"schema": schema | {"encoder": upgrade_encoder(schema.get("encoder"))}}
    settings = record["settings"]
    penalty = settings.get("gate.ridge", 0.05)
    is_image = len(schema["shape"]) == 3
    if penalty == 0.05 and (is_image or settings["method"] == "oddl_lora"):  # that is what 0 now does for these
        penalty = 0.0
    values: Record = {"gate.ridge": penalty}
    if is_image:
        values["gate.tones"] = False
    elif settings["stream.order"] != "drift":
        values["gate.sparse"] = False
        experts = settings["mixture.experts"]
        has_networks = experts == "networks" or (experts == "auto" and not schema.get("encoder"))
        values |= {"mixture.experts": "networks"} if has_networks else {"mixture.trees": False}
    return _with_old_defaults(record, values)


def upgrade_record(record: Record) -> Record:
    """The content of a `config.json`."""
    return _upgraded({"inherited": []} | record, record["format_version"], _record_to_2, _record_to_3, _record_to_4)


def upgrade_manifest(manifest: Record) -> Record:
    """What it lacks shows what to add, whatever its version."""
    extra = dict(manifest["extra"])
    if record := extra.get("record"):
        extra["record"] = upgrade_record(record)
    if row := extra.pop("experts_stopped_at", 0):  # before format 3
        extra["milestones"] = {"experts_stopped_at": row}
    later_entries = {"pretrained": [], "regression": False, "added": 0, "alerts": [], "weighting": {}}
    return later_entries | manifest | {"extra": extra}


def _renamed(arrays: Arrays, renames: dict[str, str]) -> Arrays:
    """Each array keeps its old name too, since a user's own state may have a name that only looks like ours."""
    renamed = {}
    for name, array in arrays.items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        renamed[name] = array
    return renamed | arrays


def _arrays_to_2(arrays: Arrays) -> Arrays:
    moved = {}
    for name, array in arrays.items():
        if found := _NETWORK.fullmatch(name):
            network, layer, rest = found.groups()
            # The head was the last Dense layer: the third in a dense network, and the only one in a convolutional one.
            head = "Dense_2" if f"{network}Dense_2-bias" in arrays else "Dense_0"
            moved[f"{network}head{rest}" if layer == head else f"{network}backbone-{layer}{rest}"] = array
    return _renamed(moved | arrays, _RENAMED_IN_2)


def _with_row_weights(arrays: Arrays) -> Arrays:
    """The gate's waiting rows, and the sample of the class densities, each counted once."""
    buffers = [name.removesuffix("sums-by_class") + "waiting" for name in arrays if name.endswith("-sums-by_class")]
    buffers += ["live-sample"] * ("live-sums-sketches" in arrays)
    weights = {
        f"{name}-extras": (np.arange(len(arrays[f"{name}-y"])) < arrays[f"{name}-offered"]).astype(np.float32)
        for name in buffers
        if f"{name}-offered" in arrays
    }
    return weights | arrays


def upgrade_arrays(arrays: Arrays, manifest: Record) -> Arrays:
    """The arrays of one of a checkpoint's folders."""

    def to_3(arrays: Arrays) -> Arrays:
        features = manifest["shape"][0] if len(manifest["shape"]) == 1 else 0
        origins = Origins.start(features, fixed=slice(None))
        return _with_row_weights(_renamed(arrays, _RENAMED_IN_3)) | {"origins": origins.to_array()}

    return _upgraded(arrays, manifest["format_version"], _arrays_to_2, to_3)


def upgrade_folders(folders: list[Arrays], manifest: Record) -> list[Arrays]:
    """The arrays of a checkpoint's changing part, then those of each frozen expert."""
    changing, *frozen = (upgrade_arrays(arrays, manifest) for arrays in folders)
    if manifest["format_version"] >= 4:
        return [changing, *frozen]
    from oddl_jax.storage import ensemble_migration  # it imports JAX, which reading a record must not

    return ensemble_migration.upgrade(changing, frozen, manifest)


def upgrade_evaluation(evaluation: Record, order: str) -> Record:
    """A line of `metrics.jsonl`, which has no version of its own. Format 1 did not say what its groups were."""
    return {"groups": "classes" if order == "file" else "tasks"} | evaluation
