"""Fitting the trees of `mdl_mixture`, whose size is limited and whose every node has an output."""

import concurrent.futures
import math
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from oddl_jax.kernels.chunks import padded
from oddl_jax.kernels.decision_trees import Scaled, Splits, scaled, splits_of
from oddl_jax.methods.mdl_mixture.members import Targets

NODES = 1024
DEPTH = 16
FEATURE_SHARE = 0.6
MANY_FEATURES = 16
SHRINKAGE_ROWS = 1.0  # a node's value is drawn towards its parent's, as if by this many rows


def stumps(trees: int) -> Splits:
    """Trees whose root is a leaf."""
    shape = (trees, NODES)
    return Splits(jnp.zeros(shape, jnp.int32), jnp.full(shape, jnp.inf, jnp.float32), jnp.zeros(shape, jnp.int32))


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
    splits, _ = splits_of(tree, x)  # grown best first, its nodes are in that order already
    return Splits._make(padded(column, NODES) for column in splits), outputs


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
