"""Alerts."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from helpers import oddl, results
from scripted import scripted_alerts

import oddl_jax
from oddl_jax import DriftClassifier


def outline(changes, rows=300):
    return [(change["row"] // rows * rows, change["kind"], change["features"][:1]) for change in changes]


def returning_rule(rows=3600):
    x = np.random.default_rng(0).normal(size=(rows, 4))
    return x, (np.where(np.arange(rows) // 1200 == 1, -x[:, 2], x[:, 2]) > 0).astype("i")


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_inputs_that_move_are_named_without_labels(unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 5))
    x[1500:, 3] += 1
    x[3000:, 0] *= 3
    x[4500::2, 1] = np.nan
    expected = [(1500, "inputs", ["d"]), (3000, "inputs", ["a"]), (4500, "inputs", ["b"])]
    y = (x[:, 3] > 0).astype("i")
    assert outline(scripted_alerts(x * unit, np.where(np.arange(6000) < 2, y, None), y)) == expected
    assert outline(scripted_alerts(x * unit, y, y)) == expected


def test_a_rule_that_changes_and_returns_however_the_rows_are_cut_and_stored(tmp_path):
    x, y = returning_rule()
    changes = scripted_alerts(x, y, y)
    assert outline(changes) == [(1200, "rule", ["c"]), (2400, "rule", ["c"])]
    assert [change.get("returns_to") for change in changes] == [None, 0]
    assert scripted_alerts(x, y, y, [1, 77, 1260, 1261, 1700, 2600], tmp_path) == changes


def test_a_rise_in_errors_is_a_change_of_rule_and_a_fall_is_not():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4500, 2)), rng.integers(0, 2, 4500)
    errors = rng.random(4500) < np.repeat([0.4, 0.05, 0.05, 0.05, 0.05, 0.6], 750)
    assert outline(scripted_alerts(x, y, y ^ errors), 250) == [(3750, "rule", [])]


@pytest.mark.parametrize("kind", ["normal", "autocorrelated", "wild and rare", "constant"])
def test_a_stationary_stream_is_quiet(kind):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(50_000, 4))
    x = {
        "normal": noise,
        "autocorrelated": scipy.signal.lfilter([1], [1, -0.9], noise, 0),
        "wild and rare": np.c_[rng.standard_cauchy((50_000, 2)), noise[:, :2] > 3],
        "constant": np.c_[noise[:, :1], np.full((50_000, 2), [7.3, np.nan])],
    }[kind]
    answers = (x[:, 0] > 0).astype("i")
    assert len(scripted_alerts(x, answers ^ (rng.random(50_000) < 0.1), answers)) <= 1


@pytest.mark.long
def test_results_the_report_and_the_estimator_agree(tmp_path):
    x, y = returning_rule()
    table = pd.DataFrame(x, columns=["a", "b", "<b>load</b>", "d"])
    table.assign(target=y).to_csv(tmp_path / "rows.csv", index=False)
    assert oddl("train", "--config=drift", f"--data={tmp_path}/rows.csv", f"--workdir={tmp_path}/run") == 0
    changes = results(tmp_path / "run")["changes"]
    assert outline(changes) == [(1200, "rule", ["<b>load</b>"]), (2400, "rule", ["<b>load</b>"])]
    page = oddl_jax.write_report(tmp_path / "run").read_text()
    assert "&lt;b&gt;load" in page and "as from row 0" in page
    assert DriftClassifier.load(tmp_path / "run").changes == changes

    model = DriftClassifier()
    for row, label in zip(table.to_dict("records"), y.tolist(), strict=True):
        model.predict_one(row)
        model.learn_one(row, label)
    assert outline(model.changes) == outline(changes)
    for row in table[:900].assign(b=table.b + 2).to_dict("records"):
        model.predict_one(row)
    assert outline(model.changes[2:]) == [(3600, "inputs", ["b"])]
