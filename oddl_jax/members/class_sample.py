"""A bounded sample of a stream that is random within each class, and keeps as many of each as it can.

Each row's priority is a uniform draw divided by its weight, and each class keeps its rows of least priority. This is
priority sampling (Duffield et al. 2007), so a heavy row is not missed. It runs on the host.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.kernels.chunks import padded

COUNT_ROUNDING = 1e-5  # the relative error of a float32 total of weights


class ClassSample(NamedTuple):
    """Its first `size` rows are filled, in order of priority. The others are zeros."""

    x: Array  # (M, *spec.shape)
    y: Array  # (M,)
    weights: Array  # (M,)
    priorities: Array  # (M,)
    size: Array
    stood_in: Array  # () bool: whether members have learned it in place of the stream, when it lacked some rows
    is_of_a_part: Array  # () bool: whether it is of one shard of a stream that no sample can hold whole


def empty_sample(capacity: int, spec: Spec) -> ClassSample:
    x = jnp.zeros((capacity, *spec.shape), spec.dtype)
    y = jnp.zeros(capacity, jnp.int32)
    return ClassSample(x, y, jnp.zeros(capacity), jnp.zeros(capacity), jnp.int32(0), jnp.bool(False), jnp.bool(False))


def contents(sample: ClassSample) -> tuple[WeightedRows, np.ndarray]:
    """Its rows and their priorities."""
    x, y, weights, priorities, size, *_ = jax.device_get(sample)
    return WeightedRows(x, y, weights).take(slice(size)), priorities[:size]


def in_turns(y: np.ndarray) -> np.ndarray:
    """An order of rows: the first of each class, then the second of each, and so on."""
    by_class = np.argsort(y.astype(np.int16), kind="stable")  # NumPy sorts 16 bits in linear time
    sizes = np.bincount(y)
    rank_in_class = np.empty(len(y), np.min_scalar_type(len(y)))
    rank_in_class[by_class] = np.arange(len(y)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.argsort(rank_in_class, kind="stable")


def refilled(sample: ClassSample, rows: WeightedRows, priorities: np.ndarray, capacity: int = 0) -> ClassSample:
    """The sample of these rows, in place of its own. By default it has as many slots as before."""
    capacity = capacity or len(sample.y)
    by_priority = np.argsort(priorities, kind="stable")
    kept = by_priority[np.sort(in_turns(rows.y[by_priority])[:capacity])]
    columns = [padded(column.take(kept, 0), capacity) for column in (*rows, priorities)]
    placed = jax.device_put([*columns, np.int32(len(kept))])
    return ClassSample._make([*placed, sample.stood_in, sample.is_of_a_part])


def offer(sample: ClassSample, rows: WeightedRows, priorities: np.ndarray, capacity: int) -> ClassSample:
    """The sample after the rows have been offered to it."""
    old_rows, old_priorities = contents(sample)
    return refilled(sample, old_rows.join(rows), np.concatenate([old_priorities, priorities]), capacity)


def whole_classes(rows: WeightedRows, counts: np.ndarray) -> np.ndarray:
    """(C,) whether a sample of these rows has all of each class, whose total weights are `counts` (C,)."""
    return rows.by_class(len(counts)) >= counts * (1 - COUNT_ROUNDING)


def standing_for(rows: WeightedRows, priorities: np.ndarray, counts: np.ndarray) -> WeightedRows:
    """A class's rows of least priority, weighted up to the stream's `counts` (C,) of each class."""
    thresholds = np.full(len(counts), 1e-20)
    np.maximum.at(thresholds, rows.y, priorities)
    is_whole = whole_classes(rows, counts)[rows.y]
    rows = rows._replace(weights=np.where(is_whole, rows.weights, np.maximum(rows.weights, 1 / thresholds[rows.y])))
    factors = counts[rows.y] / rows.by_class(len(counts))[rows.y]
    return rows._replace(weights=(factors * rows.weights).astype(np.float32))


def remaining(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The classes' weights (C,) after rows were taken out, with 0 where only a rounding error is left."""
    return np.where(after > np.minimum(COUNT_ROUNDING * before, 0.5), after, 0).astype(np.float32)
