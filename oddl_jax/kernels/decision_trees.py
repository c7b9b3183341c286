"""Decision trees as arrays of fixed shapes: scikit-learn fits one on the host, and `descend` walks it when compiled."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.kernels.scaling import clipped_scores, quantiles

FARTHEST_SCORE = 1e6


class Splits(NamedTuple):
    """(..., nodes) each. A leaf is its own left child, and has an infinite threshold."""

    feature: Any
    threshold: Any  # a row above it goes to the node after the left child; a missing value goes left
    left: Any


def descend(splits: Splits, x: Array, depth: Array | int) -> Array:
    """(T,): the leaf of each of T trees, of at most this depth, that the row x (D,) falls in."""
    trees = np.arange(len(splits.left))

    def one_level(_: Array, nodes: Array) -> Array:
        feature, threshold, left = (array.at[trees, nodes].get(mode="promise_in_bounds") for array in splits)
        return left + (x.at[feature].get(mode="promise_in_bounds") > threshold)

    return jax.lax.fori_loop(0, depth, one_level, jnp.zeros(len(trees), jnp.int32))


class Scaled(NamedTuple):
    """scikit-learn takes values closer than 1e-7 for equal, so it is given standard scores."""

    scores: np.ndarray
    centre: np.ndarray
    unit: np.ndarray


def scaled(values: np.ndarray) -> Scaled:
    """Of (N, D) values, by a sample's median and its median distance from it. A missing value scores least."""
    sample = np.nan_to_num(values[:: -(-len(values) // 64)].astype(float))
    (centre,) = quantiles(sample, 0.5)
    usual, farthest = quantiles(np.abs(sample - centre), 0.5, 0.999)
    unit = np.select([usual > 0, farthest > 0], [usual, farthest], 1)
    scores = clipped_scores(values, centre, unit, FARTHEST_SCORE, missing=-2 * FARTHEST_SCORE)
    return Scaled(scores.astype(np.float32), centre, unit)


def splits_of(tree: Any, x: Scaled) -> tuple[Splits, np.ndarray]:
    """The `tree_` of a model that was fitted to x, for unscaled rows, and its own number for each of these nodes."""
    (inner,) = np.nonzero(tree.children_left >= 0)
    inner = inner[np.argsort(tree.children_left[inner])]
    order = np.append(0, np.column_stack([tree.children_left[inner], tree.children_right[inner]]))
    is_leaf = tree.children_left[order] < 0
    feature = np.where(is_leaf, 0, tree.feature[order])
    threshold = np.where(is_leaf, np.inf, x.centre[feature] + x.unit[feature] * tree.threshold[order])
    left = np.where(is_leaf, np.arange(len(order)), np.argsort(order)[tree.children_left[order]])
    return Splits(feature.astype(np.int32), threshold.astype(np.float32), left.astype(np.int32)), order
