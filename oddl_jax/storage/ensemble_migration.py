"""Format 4's step for arrays: the gate, the class densities and the adapters became members of an ensemble."""

from typing import Any

import numpy as np

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.kernels.chunks import padded
from oddl_jax.members import fingerprints

WITHHELD_ROWS = 500  # the default of adapter.withheld
Arrays = dict[str, Any]  # NumPy's arrays and scalars


def _under(arrays: Arrays, prefix: str, new_prefix: str = "") -> Arrays:
    return {new_prefix + name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _rows_in(memory: Arrays) -> WeightedRows:
    return WeightedRows(memory["x"], memory["y"], memory["extras"]).take(memory["extras"] > 0)


def _projection(old: Arrays) -> Arrays:
    """The scaling of vectors, and the gate's projection with its weights brought to a deviation of 1."""
    weights = old["weights"]
    has_weights = weights.any(1)  # none had before the first block of rows, and nor had a feature added since the last
    gain = np.sqrt(np.square(weights[has_weights]).mean()) if "bias" in old and has_weights.any() else np.float32(1)
    drawn = np.random.default_rng(0).standard_normal(weights.shape, np.float32)
    filters = {
        "weights": np.where(has_weights[:, None], weights / gain, drawn),
        "gain": gain,
        "bias": old.get("bias", np.zeros(weights.shape[1], np.float32)),
    }
    scaling = _under(old, "moments-", "moments-") | {"column_weight": old.get("column_weight", 1) * has_weights.any()}
    if "moments-rows" in scaling:
        scaling["moments-rows"] = scaling["moments-rows"] + ~has_weights[-len(scaling["moments-rows"]) :]
    scaling["column_weight"] = np.float32(scaling["column_weight"])
    return _under(filters, "", "members-gate-extractor-filters-") | _under(scaling, "", "intake-scaling-")


def _sample(gate: Arrays, reservoir: Arrays, spec: Spec, is_kept: bool) -> Arrays:
    """The gate's sample, or the densities' if that was the larger."""
    sample = _under(gate, "sample-")
    if len(sample.get("y", ())) >= max(len(reservoir.get("y", ())), 1):
        return sample
    waiting = _rows_in(_under(gate, "waiting-"))
    rows = _rows_in(reservoir) if reservoir else waiting.take(slice(0))
    places = fingerprints.find_rows(rows, waiting, spec)
    rows = rows.take(~np.isin(np.arange(len(rows.y)), places))
    rows = rows.take(np.random.default_rng(0).permutation(len(rows.y)))
    priorities = np.arange(1, len(rows.y) + 1, dtype=np.float32) / max(reservoir.get("offered", 1), 1)
    flags = {name: sample.get(name, np.False_) for name in ("stood_in", "is_of_a_part")}
    columns = rows._asdict() | {"priorities": priorities.astype(np.float32)}
    slots = len(rows.y) + is_kept  # it gets its full size with the next rows, and must not be stored as empty till then
    return {name: padded(column, slots) for name, column in columns.items()} | flags | {"size": np.int32(len(rows.y))}


def _ensemble(gate: Arrays, reservoir: Arrays, spec: Spec, keeps_sample: bool) -> Arrays:
    kept = {name: array for name, array in gate.items() if name.startswith(("key", "sums-", "extractor-"))}
    return {
        **_under(kept, "", "members-gate-"),
        **({} if spec.is_image else _projection(_under(gate, "extractor-filters-"))),
        **_under(gate, "waiting-", "intake-waiting-"),
        **_under(_sample(gate, reservoir, spec, keeps_sample), "", "intake-sample-"),
        "intake-key": gate["key"],
        "intake-counts": gate["sums-counts"],
    }


def _fingerprints(intake: Arrays, spec: Spec) -> Arrays:
    """Those of the sample's rows, and a mark for each class that has learned others."""
    rows = WeightedRows(intake["sample-x"], intake["sample-y"], intake["sample-weights"])
    rows = rows.take(slice(intake["sample-size"]))
    classes = np.flatnonzero(rows.by_class(len(intake["counts"])) < intake["counts"] * (1 - 1e-5))
    marks = WeightedRows(np.zeros((len(classes), *spec.shape), spec.dtype), classes, np.zeros(len(classes)))
    prints = fingerprints.fingerprints_of(rows.join(marks), spec)
    return {name: array for name, array in prints._asdict().items() if array is not None}


def _adapter_mixture(old: Arrays, experts: list[Arrays], learned: int) -> Arrays:
    """Each expert had held-out rows of its own. They are pooled."""
    held = [_under(expert, "domain-held_out-") for expert in [*experts, _under(old, "active-")]]
    x, y, priorities = (np.concatenate([rows[name] for rows in held]) for name in ("x", "y", "priorities"))
    kept = np.argsort(priorities)[: min(np.isfinite(priorities).sum(), WITHHELD_ROWS)]
    withheld = {"x": x[kept], "y": y[kept], "arrival": np.zeros(len(kept), np.int32)}
    offered = learned // 10 if len(kept) == WITHHELD_ROWS else len(kept)
    return {
        **{f"router-withheld-{name}": padded(column, WITHHELD_ROWS) for name, column in withheld.items()},
        **_under(old, "waiting-", "memory-"),
        **_under(old, "active-", "trainee-"),
        **_under(old, "active-domain-", "trainee-"),
        "router-withheld-offered": np.int32(max(offered, len(kept))),
        "key": old["key"],
        "position": np.int32(learned),
        "origin": np.int32(-1),
        "review_due": np.False_,
        "consolidation_due": np.False_,
    }


def upgrade(changing: Arrays, frozen: list[Arrays], manifest: dict[str, Any]) -> list[Arrays]:
    """The arrays of each folder. They keep their old names too."""
    new: Arrays = {}
    for prefix in [name.removesuffix("sums-by_class") for name in changing if name.endswith("-sums-by_class")]:
        gate, owner = _under(changing, prefix), prefix.removesuffix("gate-")
        if "waiting-x" not in gate:
            continue
        is_lora = owner.endswith("frozen_model-")
        spans = () if is_lora else tuple(map(tuple, manifest["pretrained"]))
        spec = Spec(gate["waiting-x"].shape[1:], len(gate["sums-counts"]), spans)
        has_densities = f"{owner}sums-sketches" in changing
        is_router = owner.endswith("router-") and f"{owner}held_out-x" in changing
        reservoir = _under(changing, f"{owner}sample-") if has_densities else {}
        ensemble = _ensemble(gate, reservoir, spec, keeps_sample=has_densities or is_router)
        if has_densities:
            ensemble |= _under(changing, f"{owner}sums-", f"members-{'densities' if is_lora else 'experts'}-")
        if is_lora:
            live = owner.removesuffix("frozen_model-")
            mixture = _adapter_mixture(_under(changing, f"{live}mixture-"), frozen, manifest["learned"])
            new |= _under(mixture | _under(ensemble, "", "router-ensemble-"), "", live)
            frozen = [_under(old, "", "expert-") | _under(old, "domain-", "expert-") for old in frozen]
        elif is_router:
            new |= _under(ensemble, "", f"{owner}ensemble-") | _under(
                changing, f"{owner}held_out-", f"{owner}withheld-"
            )
        else:
            new |= _under(ensemble, "", owner if has_densities else prefix)
            new |= _under(_fingerprints(_under(ensemble, "intake-"), spec), "", "cache-")
    return [{name: np.asarray(array) for name, array in new.items()} | changing, *frozen]
