import jax
import numpy as np
import pandas as pd
import pytest
from helpers import oddl, results, small_config

import oddl_jax
from oddl_jax import DriftClassifier, DriftRegressor, OddlError, parts
from oddl_jax.kernels import kalman

ROWS = 1500
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 2)).astype("f")
SIGNAL = 3 * X[:, 0] + X[:, 1] ** 2
NOISE = RNG.normal(size=ROWS)
LATE = np.arange(ROWS) >= 500
# The target, and the median error of one who knows its rule.
TARGETS = {
    "heavy tails": (SIGNAL + RNG.standard_cauchy(ROWS), 1),
    "a trend": (SIGNAL + NOISE + 0.1 * np.arange(ROWS), 0.675),
    "larger units": ((SIGNAL + NOISE) * np.where(LATE, 1e4, 1), 6750),
    "smaller units": ((SIGNAL + NOISE) * np.where(LATE, 1, 100), 0.675),
    "far from zero": (SIGNAL + NOISE + 1e5, 0.675),
    "tiny": ((SIGNAL + NOISE) * 1e-9, 0.675e-9),
    "constant at first": ((SIGNAL + NOISE) * LATE, 0.675),
    "a sentinel": (np.where(np.arange(ROWS) % 300 == 299, -1e12, SIGNAL + NOISE), 0.675),
}


def regression_config(**changes):
    return small_config("mdl_mixture", stream__batch_size=1, stream__task="regression", **changes)


def answers(y):
    """(rows, 3): each test-then-train prediction, and its interval."""
    learner = parts.make_learner(regression_config(), parts.Spec(X.shape[1:], 0, regression=True))
    batches = parts.make_batches(X, y, 1, regression=True)
    _, infos = parts.scan_learner(learner, learner.init(jax.random.PRNGKey(0)), batches, prequential=True)
    return infos.prediction[:, 0]


def test_the_filter_against_ridge_regression_in_float64():
    u = np.random.default_rng(0).normal(size=(40, 3))
    y = u @ [1, -2, 0.5] + NOISE[:40]
    state = kalman.empty(1, 3)
    for row, target in zip(u, y, strict=True):
        state = kalman.update(state, row, target - kalman.predict(state, row), np.zeros(1))
    covariance = np.linalg.inv(u.T @ u + np.eye(3) / kalman.PRIOR_VARIANCE)
    np.testing.assert_allclose(state.weights[0], covariance @ u.T @ y, rtol=1e-3)
    np.testing.assert_allclose(state.covariance[0], covariance, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_awkward_targets_are_ordinary(name):
    y, least_error = TARGETS[name]
    predicted, lower, upper = answers(y)[900:].T
    assert np.median(np.abs(predicted - y[900:])) < 1.5 * least_error
    assert 0.85 < ((lower <= y[900:]) & (y[900:] <= upper)).mean() < 0.95


@pytest.mark.long
def test_late_and_missing_numbers(tmp_path):
    y = np.where(np.arange(ROWS) % 3 == 0, np.nan, SIGNAL + NOISE)
    config = regression_config(stream__label_delay=30)
    oddl_jax.train(config, tmp_path / "early", data=(X[~LATE], y[~LATE]), quiet=True)

    def later(name, y):
        scores = oddl_jax.train(
            config, tmp_path / name, data=(X[LATE], y), continue_from=tmp_path / "early", quiet=True
        )
        return scores, np.load(tmp_path / name / "predictions.npy")

    scores, found = later("plain", y[LATE])
    assert scores["mae"] < 1 and 86 < scores["interval_coverage"] < 94
    _, changed = later("changed", 2 * y[LATE])
    np.testing.assert_array_equal(found[:31], changed[:31])
    assert found[31] != changed[31]


def test_wide_rows(tmp_path):
    x = np.random.default_rng(1).normal(size=(900, 60)).astype("f")
    y = x.sum(1)
    oddl_jax.train(regression_config(mdl__trees=False), tmp_path, data=(x, y), quiet=True)
    assert np.abs(np.load(tmp_path / "predictions.npy") - y)[600:].mean() < 0.3 * np.abs(y).mean()


@pytest.mark.core
def test_from_a_file_to_predictions_a_report_and_an_estimator(tmp_path, capsys):
    table = pd.DataFrame(X[:600].astype(float), columns=["a", "b"]).assign(price=(SIGNAL + NOISE)[:600].round(2))
    table.loc[5, "price"] = None
    table[:400].to_csv(tmp_path / "first.csv", sep=";", decimal=",", index=False)
    table[400:].to_parquet(tmp_path / "second.parquet")
    first = [f"--data={tmp_path}/first.csv", "--target=price", f"--workdir={tmp_path}/one"]
    assert oddl("train", "--config=drift", *first) == 1 and "stream.task=regression" in capsys.readouterr().err
    assert oddl("train", "--set=stream.task=regression", *first) == 0
    found = results(tmp_path / "one")
    assert found["mae"] == pytest.approx((table.price[:400] - np.load(tmp_path / "one/predictions.npy")).abs().mean())
    assert found["mae"] < found["no_change_mae"] / 2 and found["unlabelled_rows"] == 1

    second = [f"--data={tmp_path}/second.parquet", f"--workdir={tmp_path}/two", f"--continue_from={tmp_path}/one"]
    assert oddl("train", *second, "--set=stream.task=classification") == 1
    assert oddl("train", *second) == 0 and results(tmp_path / "two")["mae"] < 1
    assert oddl("predict", *second[:2], f"--output={tmp_path}/out.csv") == 0
    written = pd.read_csv(tmp_path / "out.csv")
    estimator = DriftRegressor.load(tmp_path / "two")
    np.testing.assert_allclose(written, estimator.predict_interval_many(table[400:]), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(written.prediction, oddl_jax.load(tmp_path / "two").predict(table[400:]), atol=1e-4)
    assert "The latest predictions" in oddl_jax.write_report(tmp_path / "two").read_text()
    assert oddl("compare", tmp_path / "one", f"--output={tmp_path}/page.html") == 0
    with pytest.raises(OddlError, match="DriftRegressor"):
        DriftClassifier.load(tmp_path / "two")


def test_arrays_and_what_is_refused(tmp_path):
    config = oddl_jax.get_config("drift", {"stream.task": "regression"})
    assert oddl_jax.train(config, tmp_path / "run", data=(X[:400], SIGNAL[:400]), quiet=True)["mae"] < 0.5
    for changes in ({"method": "mdl_passive"}, {"method": "ridge", "stream.order": "file"}):
        with pytest.raises(OddlError, match="regression needs"):
            oddl_jax.train(config.override(changes), tmp_path / "other", data=(X, SIGNAL))
    with pytest.raises(OddlError, match="row 1: the target must be a number"):
        oddl_jax.train(config, tmp_path / "other", data=(X[:2], np.array(["1", "many"])))


def test_the_estimator_in_river(tmp_path):
    from river import base, datasets, evaluate, metrics  # the core of the tests runs without river

    model = DriftRegressor()
    assert isinstance(model.clone(), base.Regressor) and model.predict_one({"time": 1}) == 0
    assert evaluate.progressive_val_score(datasets.ChickWeights(), model, metrics.MAE()).get() < 15
    row = {"time": 21, "chick": 3, "diet": 1}
    lower, upper = model.predict_interval_one(row)
    assert lower < model.predict_one(row) < upper
    for bad in ("heavy", np.inf):
        with pytest.raises(OddlError, match="must be a number"):
            model.learn_one(row, bad)
    model.save(tmp_path / "model")
    assert DriftRegressor.load(tmp_path / "model").predict_interval_one(row) == (lower, upper)
