"""The estimators under interruptions and threads, and scores that must not depend on spelling or units."""

import contextlib
import copy
import itertools
import linecache
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, long

import oddl_jax
from oddl_jax import DriftClassifier, DriftRegressor, OnlineClassifier


def table(count, seed=0):
    x = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 3))).add_prefix("x")
    return x, (x["x0"] > 0).astype(int)


@contextlib.contextmanager
def interrupted_at(line):
    """Raises KeyboardInterrupt just before the package's `line`-th executed line, as Ctrl-C can."""
    counter = itertools.count()

    def trace(frame, event, argument):
        if "oddl_jax" not in frame.f_code.co_filename:
            return None
        # An exception on the last line of a `with` would skip its exit, which a real signal cannot do.
        if event == "line" and "lock_of(self)" not in source_line(frame) and next(counter) == line:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield counter
    finally:
        sys.settrace(previous)


def source_line(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def check_all_or_nothing(model, learn, answers, tries):
    before = answers(copy.deepcopy(model))
    learn(copy.deepcopy(model))  # compiles
    whole = copy.deepcopy(model)
    with interrupted_at(-1) as counter:
        learn(whole)
    lines = next(counter)
    after = answers(whole)
    assert not np.array_equal(before, after)
    for line in np.linspace(0, lines - 1, tries, dtype=int).tolist():
        cut_short = copy.deepcopy(model)
        with interrupted_at(line):
            learn(cut_short)
        found = answers(cut_short)
        assert np.array_equal(found, before) or np.array_equal(found, after), line


@pytest.mark.parametrize("method", ["replay", long("ridge"), long("oddl_plus")])
@pytest.mark.thorough("oddl_plus")
def test_an_interrupted_partial_fit_learns_all_of_its_rows_or_none(method):
    x, y = table(1500)
    model = OnlineClassifier(method, settings=SMALL).fit(x[:205], y[:205])
    later = y[205:] + 4 * (x["x1"][205:] > 1) + 2 * (x["x2"][205:] > 1)
    check_all_or_nothing(model, lambda m: m.partial_fit(x[205:], later), lambda m: m.predict_proba(x[:9]), 25)


@pytest.mark.long
def test_an_interrupted_drift_estimator_learns_all_of_a_calls_rows_or_none():
    x, y = table(400)
    model = DriftClassifier()
    model.learn_many(x[:300], y[:300])
    rows = x.to_dict("records")

    def one(model):
        model.predict_one(rows[0])
        model.learn_one(rows[0], 1 - y[0])
        model.predict_one(rows[1])

    def many_that_were_predicted(model):
        model.predict_many(x[300:320])
        model.learn_many(x[300:320], y[300:320])

    for learn in (one, many_that_were_predicted, lambda model: model.learn_many(x[300:], y[300:])):
        check_all_or_nothing(model, learn, lambda model: model.predict_proba_many(x[:9]), 30)


def test_an_error_while_learning_leaves_the_model_as_it_was():
    x, y = table(300)
    model = OnlineClassifier("replay", settings=SMALL).fit(x, y)
    before = model.predict_proba(x)
    model.model_.trainer.learned = 2**31
    with pytest.raises(oddl_jax.OddlError, match="at most"):
        model.partial_fit(x, y + 1)
    np.testing.assert_array_equal(model.predict_proba(x), before)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["online", "drift"])
def test_threads_predict_from_a_whole_state_while_one_learns(kind):
    x, y = table(800)
    y[400::5] = 2  # a new class, so that the columns change too
    model = OnlineClassifier("replay", settings=SMALL) if kind == "online" else DriftClassifier()
    learn, predict = ("partial_fit", "predict_proba") if kind == "online" else ("learn_many", "predict_proba_many")
    getattr(model, learn)(x[:300], y[:300])

    def answer(model):
        return np.asarray(getattr(model, predict)(x[:4])).tobytes()

    def learn_on(model):
        yield answer(model)
        for start in range(300, 800, 50):
            getattr(model, learn)(x[start : start + 50], y[start : start + 50])
            yield answer(model)

    states = set(learn_on(copy.deepcopy(model)))
    done = threading.Event()

    def keep_asking():
        return {answer(model) for _ in iter(done.is_set, True)}

    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(keep_asking) for _ in range(3)]
        try:
            assert set(learn_on(model)) == states
        finally:
            done.set()
    assert len(states) == 11 and set().union(*(thread.result() for thread in asking)) <= states


def run_drift(folder, x, y, **changes):
    x.assign(target=y).to_csv(f"{folder}.csv", index=False)
    config = oddl_jax.get_config("drift", {"stream.path": f"{folder}.csv", "stream.label_delay": 50} | changes)
    return oddl_jax.train(config, folder, quiet=True), np.load(folder / "predictions.npy")


@pytest.mark.long
def test_no_score_or_prediction_depends_on_how_labels_are_spelled(tmp_path):
    x, _ = table(400)
    is_rare = (x["x0"] > 1.5).to_numpy(int)
    found = []
    for index, spelling in enumerate(([0, 1], [1, 0], [False, True], ["ok", "fraud"], [-1, 7])):
        y = np.array(spelling)[is_rare]
        results, predictions = run_drift(tmp_path / str(index), x, y)
        assert results["accuracy"] == 100 * np.mean(predictions == y) and not np.isin(predictions[:51], y).any()
        scores = [results[key] for key in ("accuracy", "balanced_accuracy", "kappa_temporal", "majority_accuracy")]
        found.append((scores, (predictions == spelling[1]).tolist()))
    assert all(each == found[0] for each in found)


@pytest.mark.long
@pytest.mark.parametrize("level, noise", [(0, 0), (0.1, 0), (1234.5, 0), (1.7e9, 0), (1.7e9, 1), (-4e13, 1)])
def test_a_regression_is_as_good_wherever_its_target_lies(level, noise):
    x, _ = table(900)
    y = level + noise * (3 * x["x0"] + table(900, seed=1)[0]["x0"])
    model = DriftRegressor()
    found = []
    for row, number in zip(x.to_dict("records"), y, strict=True):
        found.append((model.predict_one(row), *model.predict_interval_one(row)))
        model.learn_one(row, number)
    predicted, lower, upper = np.array(found)[300:].T
    assert np.abs(predicted - y[300:]).mean() <= noise + 1e-6 * min(abs(level), 1e4)
    assert np.mean((lower <= y[300:]) & (y[300:] <= upper)) > 0.86


@pytest.mark.long
def test_a_run_scores_a_distant_target_as_it_does_a_near_one(tmp_path):
    x, _ = table(600)
    y = 3 * x["x0"] + table(600, seed=1)[0]["x0"]
    near, _ = run_drift(tmp_path / "near", x, y, **{"stream.task": "regression"})
    far, predictions = run_drift(tmp_path / "far", x, y + 1.7e9, **{"stream.task": "regression"})
    assert far["mae"] < near["mae"] and far["interval_coverage"] > 85
    assert (predictions[:51] == 0).all() and np.abs(predictions - 1.7e9 - y)[51:].mean() == pytest.approx(far["mae"])
    assert np.abs(oddl_jax.load(tmp_path / "far").predict(x) - 1.7e9 - y).mean() < 1.1
