"""The trees of `mdl_mixture`."""

import jax
import numpy as np
import pytest
from helpers import feed, small_config, start
from sklearn.tree import DecisionTreeClassifier

from oddl_jax.kernels import devices
from oddl_jax.methods.mdl_mixture import neighbours, tree_fitting
from oddl_jax.methods.mdl_mixture.members import Targets


def leaves_of(splits, x):
    stacked = jax.tree.map(lambda array: jax.numpy.asarray(array[None]), splits)
    return np.asarray(jax.vmap(lambda row: tree_fitting.descend(stacked, row)[0])(x))


@pytest.mark.core
def test_the_compiled_walk_ends_where_scikit_learn_does_at_any_scale_and_with_gaps(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = 2 * (x[:, 0] * x[:, 1] > 0) + (x[:, 2] > rng.normal(size=2000))
    x[rng.random(x.shape) < 0.1] = np.nan
    x = (x * [1e-12, 1, 1e12, 1]).astype("f")
    fitted = []
    fit = DecisionTreeClassifier.fit
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda tree, *a, **k: fitted.append(tree) or fit(tree, *a, **k))
    scaled = tree_fitting.scaled(x)
    plan = tree_fitting.TreePlan(len(y), leaf_rows=2, seed=0)
    [(splits, outputs)] = tree_fitting.fit_trees(scaled, y, Targets(6), [plan])
    leaves = leaves_of(splits, x)
    np.testing.assert_array_equal(leaves, fitted[0].apply(scaled.scores))
    np.testing.assert_allclose(outputs[leaves, 1:].sum(1), 1, rtol=1e-5)
    assert (outputs[leaves, 1:].argmax(1) == y).mean() > 0.75 and {0, 2} <= set(
        splits.feature[splits.threshold < np.inf]
    )


@pytest.mark.parametrize("features", [1, 4, 11])
def test_distances_against_float64(features):
    stored, x, relevance = (np.random.default_rng(0).random(shape) for shape in ((features, 9), features, features))
    found = neighbours.squared_distances(*map(jax.numpy.asarray, (stored, x[::-1], relevance)))
    np.testing.assert_allclose(found, relevance @ (stored - x[::-1, None]) ** 2, rtol=1e-5)


def test_trees_learn_a_chequered_rule_and_bring_it_back_at_once():
    x = np.random.default_rng(0).random((6200, 6)).astype("f")
    first = (x[:, 0] * 3).astype(int) + (x[:, 1] > 0.3) & 1
    second = (x[:, 2] * 3).astype(int) + (x[:, 3] > 0.7) & 1
    y = np.where(np.arange(len(x)) // 3000 == 1, second, first)

    def hits(trees):
        trainer = start(small_config("mdl_mixture", stream__batch_size=1, mdl__trees=trees), 4, (6,))
        return np.concatenate([progress.predictions for progress in feed(trainer, x, y)]) == y

    with_trees, without = hits(True), hits(False)
    assert with_trees[2000:3000].mean() > max(0.95, without[2000:3000].mean() + 0.05)
    assert with_trees[6040:].mean() > 0.9 > 0.75 > without[6040:].mean()


def test_what_cannot_be_one_kernel_is_compiled_as_usual():
    def function(scale, state, places):
        return scale * jax.numpy.sort(state.at[places].add(1.0))

    call = devices.jit_as_one_kernel(function)
    for _ in range(2):
        assert call(2, jax.numpy.zeros(3), np.array([0, 0, 2])).tolist() == [0, 2, 4]
    assert (function, 2) in devices.NOT_ONE_KERNEL
