"""A decision tree as arrays of fixed shapes: scikit-learn fits it on the host, and `descend` walks it when compiled."""

import concurrent.futures
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.kernels.scaling import clipped_scores, quantiles
from oddl_jax.methods.mdl_mixture.members import Targets

NODES = 1024
DEPTH = 16
FEATURE_SHARE = 0.6
MANY_FEATURES = 16
SHRINKAGE_ROWS = 1.0  # a node's value is drawn towards its parent's, as if by this many rows
FARTHEST_SCORE = 1e6


class Splits(NamedTuple):
    """(..., NODES) each. A leaf is its own left child, and has an infinite threshold."""

    feature: Array
    threshold: Array  # a row above it goes to the node after the left child; a missing value goes left
    left: Array


def stumps(trees: int) -> Splits:
    """Trees whose root is a leaf."""
    shape = (trees, NODES)
    return Splits(jnp.zeros(shape, jnp.int32), jnp.full(shape, jnp.inf, jnp.float32), jnp.zeros(shape, jnp.int32))


def descend(splits: Splits, x: Array) -> Array:
    """(T,): the leaf of each of T trees that the row x (D,) falls in."""
    trees = np.arange(len(splits.left))

    def one_level(_: Array, nodes: Array) -> Array:
        feature, threshold, left = (array.at[trees, nodes].get(mode="promise_in_bounds") for array in splits)
        return left + (x.at[feature].get(mode="promise_in_bounds") > threshold)

    return jax.lax.fori_loop(0, DEPTH, one_level, jnp.zeros(len(trees), jnp.int32))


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


class TreePlan(NamedTuple):
    window: int  # it is fitted to this many of the last rows
    leaf_rows: int
    seed: int
    criterion: str = "gini"


def fit_trees(x: Scaled, y: np.ndarray, targets: Targets, plans: list[TreePlan]) -> list[tuple[Splits, np.ndarray]]:
    """For each plan: the splits, and (NODES, 1 + K) each node's rows and output. x and y have the same N rows."""
    with warnings.catch_warnings(), concurrent.futures.ThreadPoolExecutor(len(plans)) as threads:
        warnings.filterwarnings("ignore", "The number of unique classes")  # many, among the first few rows
        return list(threads.map(lambda plan: _fit_tree(x, y[-plan.window :], targets, plan), plans))


def _fit_tree(x: Scaled, y: np.ndarray, targets: Targets, plan: TreePlan) -> tuple[Splits, np.ndarray]:
    import sklearn
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    _, leaf_rows, seed, criterion = plan
    features = x.scores.shape[1]
    tried = max(min(math.ceil(FEATURE_SHARE * features), MANY_FEATURES), math.isqrt(features))
    limits = {"max_depth": DEPTH, "max_leaf_nodes": NODES // 2, "max_features": tried, "min_samples_leaf": leaf_rows}
    outputs = np.zeros((NODES, 1 + targets.width), np.float32)
    with sklearn.config_context(skip_parameter_validation=True):
        if targets.classes:
            model = DecisionTreeClassifier(criterion=criterion, random_state=seed, **limits)
            tree = model.fit(x.scores[-len(y) :], y, check_input=False).tree_
            outputs[: tree.node_count, 1 + model.classes_] = _shrunk(tree, tree.value[:, 0])
        else:
            numbers = scaled(y[:, None])
            model = DecisionTreeRegressor(random_state=seed, **limits)
            tree = model.fit(x.scores[-len(y) :], numbers.scores[:, 0], check_input=False).tree_
            outputs[: tree.node_count, 1:] = numbers.centre + numbers.unit * _shrunk(tree, tree.value[:, 0])
    outputs[: tree.node_count, 0] = tree.n_node_samples

    (inner,) = np.nonzero(tree.children_left >= 0)
    feature = np.zeros(NODES, np.int32)
    threshold = np.full(NODES, np.inf, np.float32)
    left = np.arange(NODES, dtype=np.int32)
    feature[inner] = tree.feature[inner]
    threshold[inner] = x.centre[feature[inner]] + x.unit[feature[inner]] * tree.threshold[inner]
    left[inner] = tree.children_left[inner]  # grown best first, a tree numbers a node's two children in turn
    return Splits._make([feature, threshold, left]), outputs


def _shrunk(tree: Any, values: np.ndarray) -> np.ndarray:
    """(nodes, K). Three generations of ancestors count."""
    (inner,) = np.nonzero(tree.children_left >= 0)
    parents = np.zeros(len(values), int)
    parents[tree.children_left[inner]] = inner
    parents[tree.children_right[inner]] = inner
    share = SHRINKAGE_ROWS / (tree.n_node_samples[:, None] + SHRINKAGE_ROWS)
    shrunk = values
    for _ in range(3):
        shrunk = (1 - share) * values + share * shrunk[parents]
    return shrunk
