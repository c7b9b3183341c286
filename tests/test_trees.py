"""The default for tables and vectors: the gate, the class densities and the trees."""

import copy

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier, merge, parts
from oddl_jax.kernels import decision_trees


def rules(count, seed=0):
    """Thresholds on two of six columns, which a smooth model only approximates. One is often missing."""
    random = np.random.default_rng(seed)
    x = random.uniform(0, 1, (count, 6))
    x[random.random(count) < 0.1, 0] = np.nan
    return x, np.where(np.isnan(x[:, 0]), 2, (x[:, 0] % 0.5 > 0.25) * (x[:, 1] > 0.2))


@pytest.fixture(scope="module")
def fitted():
    return OnlineClassifier().fit(*rules(700))


@pytest.mark.core
def test_the_default_learns_thresholds_by_its_trees_in_any_order(fitted):
    x, y = rules(700)
    test = rules(1000, seed=1)
    assert fitted.score(*test) > 0.95 > OnlineClassifier(settings={"mixture.trees": False}).fit(x, y).score(*test)
    assert OnlineClassifier().fit(x[np.argsort(y)], np.sort(y)).score(*test) > 0.95
    assert fitted.model_.num_experts == 0


@pytest.mark.long
def test_its_probabilities_and_scores_work_under_jit_and_grad(fitted):
    x = np.nan_to_num(rules(20, seed=1)[0]).astype(np.float32)
    np.testing.assert_allclose(jax.jit(fitted.predict_proba)(x), fitted.predict_proba(x), atol=1e-4)
    np.testing.assert_allclose(jax.jit(fitted.model_.score_samples)(x), -fitted.novelty(x), atol=1e-4)
    assert np.isfinite(jax.grad(lambda rows: fitted.model_.predict_proba(rows)[:, 0].sum())(x)).all()
    assert np.isfinite(jax.grad(lambda rows: fitted.model_.score_samples(rows).sum())(x)).all()


def test_it_flags_novel_rows_and_says_how_to_get_samples(fitted):
    x = rules(500, seed=1)[0]
    threshold = fitted.novelty_threshold(0.05)
    assert (fitted.novelty(x) > threshold).mean() < 0.1 and (fitted.novelty(x + 2) > threshold).all()
    with pytest.raises(OddlError, match=r"mixture\.experts=networks"):
        fitted.model_.sample(1)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_compiled_trees_reach_the_leaves_that_scikit_learn_does(splitter):
    x, y = rules(300)
    x = (x * [1, 1e-9, 1e9, 1, 1, 1]).astype(np.float32)
    scaled = decision_trees.scaled(x)
    model = DecisionTreeClassifier(splitter=splitter, random_state=0).fit(scaled.scores, y)
    splits, order = decision_trees.splits_of(model.tree_, scaled)
    one_tree = jax.tree.map(lambda column: jax.numpy.asarray(column)[None], splits)
    leaves = jax.vmap(lambda row: decision_trees.descend(one_tree, row, model.get_depth())[0])(x)
    np.testing.assert_array_equal(order[leaves], model.apply(scaled.scores))


def test_out_of_bag_scores_know_nothing_of_their_own_rows():
    random = np.random.default_rng(0)
    rows = parts.WeightedRows(random.random((400, 3), np.float32), random.integers(0, 2, 400), np.ones(400, np.float32))
    member = parts.trees_member(oddl_jax.get_config("custom"), parts.Spec((3,), 4))
    forests = member.solve((), rows)
    assert (member.scores(forests, rows.x).sum(2).argmax(1) == rows.y).mean() > 0.99
    assert 0.4 < (member.held_out(forests, rows).sum(2).argmax(1) == rows.y).mean() < 0.6


def test_rows_that_repeat_with_several_labels_get_their_shares():
    random = np.random.default_rng(0)
    x = random.integers(0, 2, (2000, 1)).astype(np.float32)
    y = (random.random(2000) < np.where(x[:, 0], 0.7, 0.1)).astype(int)
    member = parts.trees_member(oddl_jax.get_config("custom"), parts.Spec((1,), 4))
    scores = member.scores(member.solve((), parts.WeightedRows(x, y, np.ones(2000))), np.float32([[0], [1]]))
    shares = (np.exp(scores[:, 1]) - 0.02) * y.mean()
    np.testing.assert_allclose(shares, [[y[x[:, 0] == value].mean()] * 2 for value in (0, 1)], atol=0.01)


@pytest.mark.long
def test_a_forgotten_row_leaves_the_trees(fitted):
    odd, label = np.full((5, 6), 0.9) - np.linspace(0, 0.01, 5)[:, None], [2] * 5
    taught = fitted.model_.learn(odd, label)
    column = taught.labels.index(2)
    assert copy.deepcopy(taught).predict_proba(odd)[:, column].min() > 0.5
    assert taught.forget(odd, label).predict_proba(odd)[:, column].max() < 0.02


@pytest.mark.long
def test_a_new_class_counts_at_once_and_a_known_one_fits_no_tree(fitted, monkeypatch):
    model = fitted.model_
    new = np.full((4, 6), 3.0) + np.random.default_rng(0).normal(0, 0.05, (4, 6))
    model.predict(new)
    assert model.learn(new[:3], [3] * 3).predict(new[3:]) == [3]
    monkeypatch.setattr(DecisionTreeClassifier, "fit", None)
    for row, label in zip(*rules(12, seed=2), strict=True):
        model = model.learn([row], [label])
        assert model.predict([row]) in (0, 1, 2)


@pytest.mark.long
def test_a_rare_class_keeps_its_calibration_when_the_sample_is_balanced():
    """So many columns make the sample smaller than the stream."""
    random = np.random.default_rng(0)
    x = np.pad(random.normal(size=(18_000, 3)), ((0, 0), (0, 700))).astype(np.float32)
    chances = 1 / (1 + np.exp(5.5 - 2 * x[:, 0]))
    y = (random.random(len(x)) < chances).astype(int)
    model = OnlineClassifier(settings={"gate.filters": 8}).fit(x[:14_000], y[:14_000])
    predicted = model.predict_proba(x[14_000:])[:, 1]
    assert predicted.mean() == pytest.approx(chances.mean(), rel=0.25)
    assert np.abs(predicted - chances[14_000:]).mean() < 0.01


@pytest.mark.long
def test_default_models_of_tables_merge():
    def table(seed):
        x, y = rules(400, seed)
        return pd.DataFrame(x).add_prefix("x").assign(shop=f"shop {seed}"), y

    merged = merge([OnlineClassifier().fit(*table(seed)) for seed in (0, 1)])
    assert merged.score(*table(2)) > 0.95
