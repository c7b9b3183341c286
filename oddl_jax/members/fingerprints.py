"""A few bytes for each row learned, by which a row that is to be forgotten is found again. It runs on the host."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import Spec

SKETCH_SIZE = 8
# An encoder rounds otherwise on another machine, or in bfloat16. So its features are matched within this root mean
# square, in deviations, plus the rounding of float16.
TOLERANCE = 0.1
ROUNDING = 0.003


class Fingerprints(NamedTuple):
    """An entry of weight zero says that its class also has rows with no fingerprint, as in a model that was upgraded.

    A row of such a class gets an entry of negative weight when it is forgotten, so that it cannot be forgotten again.
    """

    hashes: Any  # (N, 2) uint32: 64 bits of all values but an encoder's features
    sketches: Any  # (N, SKETCH_SIZE) float16 random projections of an encoder's features, or None
    y: Any  # (N,)
    weights: Any  # (N,)

    def take(self, places: Any) -> "Fingerprints":
        return jax.tree.map(lambda column: np.asarray(column)[places], self)

    def join(self, other: "Fingerprints") -> "Fingerprints":
        return jax.tree.map(lambda *columns: np.concatenate(columns), self, other)


def fingerprints_of(rows: WeightedRows, spec: Spec) -> Fingerprints:
    """A zero adds nothing to a hash, so a row keeps its hash when features are appended for new categories."""
    flat = rows.x.reshape(len(rows.y), spec.size)
    values = flat[:, ~spec.lies_in(spec.pretrained)] if spec.pretrained else flat
    if not spec.is_image:
        values = np.where(np.isnan(values), np.float32(np.nan), values + np.float32(0)).view(np.uint32)
    # RandomState's stream is frozen by NumPy, and stored fingerprints depend on it.
    factors = np.random.RandomState(0).randint(0, 2**64, values.shape[1], np.uint64) | np.uint64(1)
    hashes = (values @ factors).astype("<u8").view("<u4").reshape(-1, 2)
    sketches = None
    if spec.pretrained:
        spans = [np.nan_to_num(flat[:, start:stop]) for start, stop in spec.pretrained]
        unit = np.hstack([span / (np.linalg.norm(span, axis=1, keepdims=True) + 1e-12) for span in spans])
        sketches = (unit @ np.random.RandomState(0).normal(size=(unit.shape[1], SKETCH_SIZE))).astype(np.float16)
    return Fingerprints(hashes, sketches, rows.y.astype(np.int32), rows.weights.astype(np.float32))


def _keys(prints: Fingerprints) -> np.ndarray:
    return np.ascontiguousarray(prints.hashes).view(np.uint64)[:, 0] + prints.y.astype(np.uint64)


def identities(prints: Fingerprints) -> np.ndarray:
    """(N,) numbers that are equal for the copies of a labelled row."""
    if prints.sketches is None:
        return _keys(prints)
    return _keys(prints) + np.ascontiguousarray(prints.sketches).view(np.uint64).sum(1)


def find(held: Fingerprints, wanted: Fingerprints, any_weight: bool = False) -> np.ndarray:
    """(N,) the place in `held` of each row `wanted`, with its label and weight, or −1. No place is given twice."""
    keys, wanted_keys = _keys(held), _keys(wanted)
    relevant = np.flatnonzero(np.isin(keys, wanted_keys))
    groups = pd.Series(relevant).groupby(keys[relevant]).indices
    sketches = None if held.sketches is None or not len(relevant) else held.sketches.astype(np.float32)
    limit = 0 if sketches is None else (TOLERANCE**2 * sketches.var(0) + ROUNDING**2).sum()
    is_free = np.ones(len(keys), bool)
    places = np.full(len(wanted_keys), -1)
    for row, key in enumerate(wanted_keys):
        candidates = relevant[groups.get(key, [])]
        has_weight = any_weight | np.isclose(held.weights[candidates], wanted.weights[row], atol=0)
        candidates = candidates[is_free[candidates] & has_weight]
        if sketches is not None:
            distances = np.square(sketches[candidates] - wanted.sketches[row]).sum(1)
            candidates = candidates[distances <= distances.min(initial=limit)]
        if len(candidates):
            places[row] = candidates[0]
            is_free[candidates[0]] = False
    return places


def find_rows(held: WeightedRows, wanted: WeightedRows, spec: Spec) -> np.ndarray:
    return find(fingerprints_of(held, spec), fingerprints_of(wanted, spec))
