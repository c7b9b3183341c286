"""Predicting after each label gives what a new solve gives, without solving. A saved model holds no unused room."""

import copy

import jax
import numpy as np
import pytest
from helpers import long
from summing import PROBES, assert_same_sums, classifier, rows, stored_arrays

from oddl_jax.kernels import combiner, ridge, ridge_updates

each_method = pytest.mark.parametrize("method", ["ridge", long("oddl_plus")])


@pytest.fixture
def solves(monkeypatch):
    """Has an entry for each time that a model is solved."""
    calls = []
    select = combiner.select
    monkeypatch.setattr(combiner, "select", lambda *given, **named: calls.append(1) or select(*given, **named))
    return calls


def test_an_update_is_the_weighted_least_squares_solution():
    random = np.random.default_rng(0)
    h = random.normal(1, 1, (60, 9)).astype(np.float32)
    y = random.integers(0, 3, 60)
    weights = random.uniform(0.2, 5, 60).astype(np.float32)
    sums = ridge.accumulate(ridge.empty_sums(9, 4), h[:40], y[:40], weights[:40])
    solution, factor = ridge.solve(sums, 0.3)
    inverse = ridge_updates.Inverse(factor, np.zeros((0, 9), np.float32), ridge.scatter_trace(sums))
    penalty = float(ridge.penalty(inverse.scatter_trace, weights[:40].sum(), 0.3))
    for part in (slice(40, 41), slice(41, 60)):
        solution, inverse = ridge_updates.update(solution, inverse, h[part], y[part], weights[part])

    centred = h - np.average(h.astype(float), 0, weights)
    scatter = (weights * centred.T) @ centred
    expected = np.linalg.solve(scatter + penalty * np.eye(9), (weights * centred.T) @ np.eye(4)[y])
    outputs = centred @ expected + np.bincount(y, weights, 4) / weights.sum()
    np.testing.assert_allclose(ridge.fitted(solution, h), outputs, atol=1e-5)
    recall = [np.average(outputs[y == label, label], weights=weights[y == label]) for label in range(3)]
    np.testing.assert_allclose(solution.recall[:3], recall, atol=1e-5)
    assert inverse.scatter_trace == pytest.approx(np.trace(scatter), rel=1e-5)


@each_method
@pytest.mark.parametrize("first_rows", [2950, long(100_000)])
@pytest.mark.thorough("100000-oddl_plus", "100000-ridge")
def test_predicting_after_each_label_solves_once_and_equals_the_bulk_result(method, first_rows, solves):
    x, y = rows(first_rows + 123)
    model = classifier(method).fit(x[:first_rows], y[:first_rows])
    for row in range(first_rows, len(y)):
        model.predict(x[[row]])
        model.partial_fit(x[[row]], y[[row]])
    model.predict(PROBES)
    assert len(solves) == 1
    assert_same_sums(model, classifier(method).fit(x, y), tolerance=5e-3)


@each_method
def test_many_rows_bring_a_new_solve_and_a_few_weighted_ones_do_not(method, solves):
    model = classifier(method, class_weight=None).fit(*rows(2000))
    model.predict(PROBES)
    earlier = model.model_
    before = earlier.predict_proba(PROBES)
    for seed in (1, 2):
        model.partial_fit(*rows(15, seed), sample_weight=np.linspace(0, 2, 15))
    found = model.predict_proba(PROBES)
    assert len(solves) == 1 and np.abs(found - before).max() > 1e-3
    assert np.abs(found - copy.deepcopy(model).predict_proba(PROBES)).mean() < 5e-3
    np.testing.assert_array_equal(earlier.predict_proba(PROBES), before)

    found = model.partial_fit(*rows(300, seed=3)).predict_proba(PROBES)
    np.testing.assert_array_equal(found, copy.deepcopy(model).predict_proba(PROBES))


@each_method
def test_a_new_class_is_learned_without_a_solve_or_a_compilation(method, solves, caplog):
    x, y = rows(2200, classes=5)
    model = classifier(method, class_weight=None).fit(x[:2100], y[:2100])
    model.predict(x[:4])
    model.partial_fit(x[2100:2104], y[2100:2104]).predict(x[:4])
    new = 6 + np.random.default_rng(0).normal(0, 0.1, (8, x.shape[1]))
    with jax.log_compiles():
        assert model.partial_fit(new[:4], ["new"] * 4).predict(new[4:]).tolist() == ["new"] * 4
    assert len(solves) == 1 and "Compiling" not in caplog.text
    assert (model.predict(x) == copy.deepcopy(model).predict(x)).mean() > 0.97


def test_a_solve_is_due_when_the_sums_have_just_taken_a_block(solves):
    x, y = rows(4200)
    model = classifier("ridge").fit(x[:2800], y[:2800])
    solved_at = []
    for stop in range(2800, len(y), 20):
        model.predict(x[:1])
        solved_at += [stop] * (len(solves) - len(solved_at))
        model.partial_fit(x[stop : stop + 20], y[stop : stop + 20])
    assert solved_at == [2800, 4000]


def test_room_for_more_classes_compiles_no_features_again(caplog):
    x, y = rows(100, classes=3, width=17)  # no other test has compiled for this width
    model = classifier("ridge")
    with jax.log_compiles():
        model.fit(x, y).predict(x[:4])
        model.partial_fit(x[:4], ["p", "q", "r", "s"]).predict(x[:4])
    assert [caplog.text.count(f"Compiling jit({name})") for name in ("fit", "_add")] == [1, 2]


@each_method
def test_learning_a_batch_copies_no_sums(method):
    model = classifier(method).fit(*rows(1100))
    before = model.model_.trainer.state.live.members["gate"].sums
    after = model.partial_fit(*rows(20, seed=1)).model_.trainer.state.live.members["gate"].sums
    assert after.counts is before.counts


@pytest.mark.long
def test_a_saved_model_is_no_larger_than_what_it_has_learned(tmp_path):
    classes, width, features, rank, sample_rows = 5, 100, 1024, 64, 200
    classifier("oddl_plus", gate__filters=features // 8).fit(*rows(2000, classes=classes, width=width)).save(tmp_path)
    needed = features * (features / 2 + width + classes) + width * ((classes + 1) * rank + sample_rows)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 1.02 * 4 * needed
    assert sum(array.nbytes for array in stored_arrays(tmp_path).values()) > 1.3 * 4 * needed
