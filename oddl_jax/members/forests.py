"""The trees: a random forest and extremely randomised trees, fitted to the ensemble's sample of raw rows."""

import concurrent.futures
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels import decision_trees, trees
from oddl_jax.kernels.chunks import padded
from oddl_jax.kernels.decision_trees import Scaled, Splits
from oddl_jax.members import intake
from oddl_jax.members.contract import Member
from oddl_jax.settings.config import Config

TREES = 100  # in each of the two forests
FOREST_WEIGHT = 0.4
LEAST_RATIO = 0.02  # of a class's votes to its share of the sample, so that no class is ruled out
MOST_TRIED = 32  # features at a split, unless the root of their number is more
MOST_CELLS = 2**20  # rows times classes, since scikit-learn keeps a value for each node and class
FEWEST_NODES = 1000
THREADS = 4


class Forests(NamedTuple):
    """Most leaves hold one class, so a leaf has only the number of a row of `mixes`."""

    splits: Splits  # (2 TREES, nodes)
    mix_numbers: Any  # (2 TREES, nodes)
    mixes: Any  # (M, C) probabilities. The first C are the pure ones
    depth: Any
    shares: Any  # (C,) of the sample's weight
    out_of_bag: trees.Memo[np.ndarray] = trees.Memo()  # (N, C, 2) scores


class Tree(NamedTuple):
    splits: Splits
    mix_numbers: np.ndarray  # as if its own mixes came straight after the pure ones
    mixes: np.ndarray
    depth: int


def trees_member(config: Config, spec: Spec) -> Member:
    """Builds two forests of 100 trees, each with a weight of its own. Their held-out scores are out-of-bag.

    They read the columns that are not a text's or an image's. Each solve fits them to the ensemble's sample, and
    they are not updated in between.

    Args:
      config: gives `gate.features`, which says which features are an encoder's.
      spec: the shape of a row, which must be a vector, and the number of classes.

    Returns:
      The member "trees", for `combined`.
    """
    columns = intake.other_columns(config, spec.without_tokens)
    if spec.is_image or not len(columns):
        raise OddlError("trees need vectors, with some columns that are not an encoder's features")

    def solve(state: Any, sample: WeightedRows) -> Forests:
        return _fit(sample, columns, spec.num_classes)

    def scores(forests: Forests, x: Array) -> Array:
        def votes(row: Array) -> Array:
            leaves = decision_trees.descend(forests.splits, row, forests.depth)
            mixes = forests.mixes[forests.mix_numbers[np.arange(2 * TREES), leaves]]
            return mixes.reshape(2, TREES, -1).mean(1).T

        by_forest = jax.lax.map(votes, jax.lax.stop_gradient(x))
        return jnp.log(by_forest / forests.shares[:, None] + LEAST_RATIO)

    def held_out(forests: Forests, rows: WeightedRows) -> np.ndarray:
        assert forests.out_of_bag.value is not None
        return forests.out_of_bag.value[: len(rows.y)]

    return Member("trees", solve, scores, held_out, usual_weight=FOREST_WEIGHT, scaled=False, update=lambda old, _: old)


def _fit(sample: WeightedRows, columns: np.ndarray, classes: int) -> Forests:
    """The sample's classes come in turns, so its first rows have them all."""
    if not len(sample.y):
        sample = WeightedRows(np.zeros((1, sample.x.shape[1]), np.float32), np.zeros(1, int), np.ones(1))
    x = decision_trees.scaled(sample.x[:, columns])
    varies = np.ptp(x.scores, axis=0) > 0  # a category's spare features would use up the tries at a split
    varies[0] |= not varies.any()
    x = Scaled._make(np.ascontiguousarray(part[..., varies]) for part in x)
    weights = sample.weights * (np.arange(len(sample.y)) < MOST_CELLS // (sample.y.max() + 1))
    shares = np.maximum(np.bincount(sample.y, weights, classes) / weights.sum(), 1e-9).astype(np.float32)
    votes = np.zeros((2, len(sample.y), classes), np.float32)
    fitted = []
    with warnings.catch_warnings(), concurrent.futures.ThreadPoolExecutor(THREADS) as threads:
        warnings.filterwarnings("ignore", "The number of unique classes")  # many, among the first few rows
        grown = threads.map(lambda number: _grow(x, sample.y, weights, classes, number), range(2 * TREES))
        for number, (tree, unseen, mix_numbers) in enumerate(grown):
            is_pure = mix_numbers < classes
            votes[number // TREES, unseen[is_pure], mix_numbers[is_pure]] += 1
            votes[number // TREES, unseen[~is_pure]] += tree.mixes[mix_numbers[~is_pure] - classes]
            in_row = tree.splits._replace(feature=columns[varies][tree.splits.feature].astype(np.int32))
            fitted.append(tree._replace(splits=in_row))
    by_forest = votes / np.maximum(votes.sum(2, keepdims=True), 1)
    out_of_bag = np.log(by_forest / shares + LEAST_RATIO).transpose(1, 2, 0)
    return jax.device_put(_joined(fitted, shares))._replace(out_of_bag=trees.Memo(out_of_bag))


def _grow(x: Scaled, y: np.ndarray, weights: np.ndarray, classes: int, number: int) -> tuple[Tree, Any, Any]:
    """A tree on a bootstrap sample, the rows that it has not seen, and the mixes that it gives them."""
    import sklearn
    from sklearn.tree import DecisionTreeClassifier

    usable = np.count_nonzero(weights)
    draws = np.bincount(np.random.default_rng(number).integers(usable, size=usable), minlength=len(y))
    features = x.scores.shape[1]
    is_extreme = number >= TREES
    tried = max(math.isqrt(features), min(math.ceil(features / 2), MOST_TRIED) * is_extreme)
    model = DecisionTreeClassifier(splitter="random" if is_extreme else "best", max_features=tried, random_state=number)
    with sklearn.config_context(skip_parameter_validation=True):
        tree = model.fit(x.scores, y, draws * weights, check_input=False).tree_

    values = tree.value[:, 0]
    is_mixed = (tree.children_left < 0) & (np.count_nonzero(values, axis=1) > 1)
    mixes = np.zeros((np.count_nonzero(is_mixed), classes), np.float32)
    mixes[:, model.classes_] = values[is_mixed]
    mix_numbers = np.where(is_mixed, classes + np.cumsum(is_mixed) - 1, model.classes_[values.argmax(1)])
    splits, order = decision_trees.splits_of(tree, x)
    unseen = np.flatnonzero(draws == 0)
    return Tree(splits, mix_numbers[order], mixes, tree.max_depth), unseen, mix_numbers[tree.apply(x.scores[unseen])]


def _joined(fitted: list[Tree], shares: np.ndarray) -> Forests:
    """The lengths of its arrays are powers of four, so that a new fit seldom needs compiling."""
    classes = len(shares)

    def rounded_up(length: int) -> int:
        return 4 ** math.ceil(math.log(max(length, FEWEST_NODES), 4))

    nodes = rounded_up(max(len(tree.mix_numbers) for tree in fitted))
    by_tree = [(tree.splits, tree.mix_numbers) for tree in fitted]
    splits, numbers = jax.tree.map(lambda *rows: np.stack([padded(row, nodes) for row in rows]), *by_tree)
    earlier_mixes = np.cumsum([0] + [len(tree.mixes) for tree in fitted[:-1]])
    numbers += earlier_mixes[:, None] * (numbers >= classes)
    mixes = np.concatenate([np.eye(classes, dtype=np.float32), *(tree.mixes for tree in fitted)])
    depth = np.int32(max(tree.depth for tree in fitted))
    return Forests(splits, numbers.astype(np.int32), padded(mixes, rounded_up(len(mixes))), depth, shares)
