"""Scoring, flagging and watching a rare class."""

import copy
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, feed, oddl, results, small_config, start
from scipy.special import expit
from scripted import features_as_probabilities, scripted_alerts
from sklearn import metrics

import oddl_jax
from oddl_jax import DriftClassifier, OddlError, OnlineClassifier, get_config, parts
from oddl_jax.metrics import positive_class
from oddl_jax.storage.logs import Logs

RIDGE = {"gate.filters": 8}
BUDGET = {"decision.positive": "fraud", "decision.alert_budget": 0.05}


def payments(rows, seed=0, change=None, names=("ok", "fraud")):
    """About 3% are positive. The first feature gives them away, and from row `change` on the second."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    risk = np.where(np.arange(rows) < (change or rows), x[:, 0], x[:, 1])
    return x, np.array(names)[(rng.logistic(size=rows) < 2.5 * risk - 5.6).astype(int)]


def register_fixed_rule(name="fixed_rule", answers_in_step=False):
    """It learns nothing, and suspects class 1 by the first feature."""

    def factory(config, spec):
        def predict(live, x):
            suspicion = jax.nn.sigmoid(2.5 * x[:, 0] - 5.6)
            return parts.Prediction(jnp.pad(jnp.c_[1 - suspicion, suspicion], [(0, 0), (0, spec.num_classes - 2)]))

        def step(live, batch):
            return live, parts.Info(False, {}, predict(live, batch.x).answers if answers_in_step else None)

        return parts.Learner(lambda key: parts.State(jnp.zeros(1)), step, predict)

    parts.register_method(name, factory, drift=True)
    return name


def run(workdir, data, changes=None, **options):
    config = get_config("drift", {"method": register_fixed_rule()} | (changes or {}))
    return oddl_jax.train(config, workdir, data=data, **options)


def assert_as_scikit_learn(scores, is_positive, is_flagged, probability):
    expected = {
        "average_precision": metrics.average_precision_score(is_positive, probability),
        "roc_auc": metrics.roc_auc_score(is_positive, probability),
        "recall": metrics.recall_score(is_positive, is_flagged),
        "precision": metrics.precision_score(is_positive, is_flagged),
    }
    assert {name: scores[name] / 100 for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [1, 6])
def test_the_scores_are_scikit_learns_with_ties_too(decimals):
    rng = np.random.default_rng(0)
    probability = rng.random(2000).round(decimals).astype("f")
    y = np.where(rng.random(2000) < 0.1, -1, rng.random(2000) < probability**6)
    detections = positive_class.Detections.of(1, y, probability > 0.8, np.c_[1 - probability, probability])
    known = y >= 0
    assert_as_scikit_learn(positive_class.scores_of(detections), y[known], probability[known] > 0.8, probability[known])


@pytest.mark.parametrize(
    "counts, expected",
    [
        ([985, 15], 1),
        ([5, 995], 0),
        ([50, 50], 1),
        ([50, 60, 40], None),
        ([900, 1, 20], 2),
        ([0, 70, 30], 2),
        ([9, 0], None),
        ([10] * 77, None),
    ],
)
def test_which_class_is_scored(counts, expected):
    assert positive_class.default_positive(np.array(counts)) == expected


def test_a_stream_is_scored_from_its_stored_probabilities_however_labels_are_spelled(tmp_path):
    changes = {"stream.label_delay": 20, "stream.batch_size": 7}
    x, y = payments(4000)
    y[1000:1010] = ""
    found = run(tmp_path / "words", (x, np.where(y == "", None, y)), changes)
    probabilities = np.load(tmp_path / "words/probabilities.npy")
    is_flagged = np.load(tmp_path / "words/predictions.npy") == "fraud"
    assert (found["positive_class"], found["is_rare"], found["classes"]) == ("fraud", True, ["ok", "fraud"])
    assert not probabilities[:21].any()
    np.testing.assert_allclose(probabilities[21:, 1], 1 / (1 + np.exp(5.6 - 2.5 * x[21:, 0])), rtol=1e-4)
    assert_as_scikit_learn(found, y[y != ""] == "fraud", is_flagged[y != ""], probabilities[y != "", 1])
    last = slice(*found["over_time"]["rows"][-2:])
    of_last = {name: scores[-1] for name, scores in found["over_time"].items()}
    assert of_last["rows"] == 4000
    assert_as_scikit_learn(of_last, y[last] == "fraud", is_flagged[last], probabilities[last, 1])

    respelled = run(tmp_path / "numbers", (x, np.where(y == "", np.nan, y == "ok")), changes)
    spelled = ("classes", "positive_class", "seconds")
    assert respelled["positive_class"] == 0 and all(respelled[key] == found[key] for key in found.keys() - spelled)


def test_a_budget_on_a_stream_is_kept_and_never_looks_ahead(own_method):
    probability = np.random.default_rng(0).random(20_000) ** 4
    rows = np.c_[1 - probability, probability]
    model = DriftClassifier(own_method(features_as_probabilities, drift=True), positive=1, alert_budget=0.02)
    model.learn_many(np.eye(2) / 2, [0, 1])
    in_pieces, on_ties = copy.deepcopy(model), copy.deepcopy(model)
    whole = model.predict_many(rows).to_numpy()
    pieces = [in_pieces.predict_many(piece) for piece in np.split(rows[:5000], [1, 30, 1700])]
    np.testing.assert_array_equal(np.concatenate(pieces), whole[:5000])
    assert whole.mean() == pytest.approx(0.02, abs=0.002) and probability[whole == 1].min() > 0.8
    assert not on_ties.predict_many(np.full((500, 2), 0.5)).any()


def test_a_budget_on_a_set_of_rows_is_never_exceeded_and_other_rows_get_the_next_class(own_method):
    rows = np.array([[1, 12, 3], [4, 10, 2], [2, 10, 4], [12, 2, 2]]) / 16
    model = OnlineClassifier(own_method(features_as_probabilities), positive=1).fit(np.eye(3), [0, 1, 2])

    def classes(threshold=None, budget=None):
        return model.set_params(threshold=threshold, alert_budget=budget).predict(rows).tolist()

    assert classes(budget=0.5) == classes(11 / 16, 1.0) == [1, 0, 2, 0]
    assert classes(budget=0.75) == classes(10 / 16) == [1, 1, 1, 0]
    with pytest.warns(UserWarning, match="flags nothing in fewer than 10 rows"):
        assert classes(budget=0.1) == [2, 0, 2, 0]


@pytest.mark.long
def test_a_run_with_a_budget_resumes_exactly(tmp_path, monkeypatch):
    data = payments(6000, change=3500)
    changes = BUDGET | {"stream.label_delay": 30, "run.checkpoint_seconds": 0}
    whole = run(tmp_path / "whole", data, changes)
    assert whole["flagged_share"] == pytest.approx(5, abs=0.5)
    assert [change["label"] for change in whole["changes"] if "label" in change] == ["fraud"]
    add = Logs.add_probabilities

    def add_then_stop(logs, probabilities):
        add(logs, probabilities)
        if logs.outcome_count > 3000:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Logs, "add_probabilities", add_then_stop)
        run(tmp_path / "broken", data, changes)
    assert "<h2>Detecting fraud" in oddl_jax.write_report(tmp_path / "broken").read_text()
    assert run(tmp_path / "broken", data, changes) | {"seconds": 0} == whole | {"seconds": 0}
    for name in ("probabilities.npy", "predictions.npy"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_continued_run_may_take_a_threshold_and_scores_only_its_own_rows(tmp_path):
    x, y = payments(1503)
    run(tmp_path / "first", (x[:503], y[:503]), {"stream.batch_size": 10})
    changes = {"stream.batch_size": 10, "decision.positive": "fraud", "decision.threshold": 0.1}
    run(tmp_path / "second", (x[503:], y[503:]), changes, continue_from=tmp_path / "first")
    expected = np.where(2.5 * x[503:, 0] - 5.6 >= np.log(1 / 9), "fraud", "ok")
    np.testing.assert_array_equal(np.load(tmp_path / "second/predictions.npy"), expected)
    np.testing.assert_array_equal(oddl_jax.load(tmp_path / "second").predict(x[503:]), expected)


def test_a_step_that_gives_only_classes_has_no_ranking_and_takes_no_threshold(tmp_path):
    method = {"method": register_fixed_rule("only_classes", answers_in_step=True)}
    found = run(tmp_path / "plain", payments(500), method)
    assert found["rows_without_probabilities"] == 500 and "recall" in found and "roc_auc" not in found
    with pytest.raises(OddlError, match=r"Info\.probabilities"):
        run(tmp_path / "limited", payments(500), method | BUDGET)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"decision.threshold": 0.1}, "needs the label to flag"),
        ({"decision.positive": "fraudulent"}, r"not among the labels \('ok', 'fraud'\)"),
        ({"decision.positive": "fraud", "decision.alert_budget": 5}, "at most 1"),
    ],
)
def test_a_bad_decision_is_refused_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(OddlError, match=message):
        run(tmp_path / "run", payments(300), changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*older than today's defaults")
def test_a_run_that_stored_no_probabilities_is_reported_and_resumed(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/stored/format2.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    workdir = tmp_path / "unfinished_classes"
    assert "<h2>Detecting" in oddl_jax.write_report(workdir).read_text()
    with pytest.warns(UserWarning, match="unfinished"):
        model = oddl_jax.load(workdir)
    found = oddl_jax.train(model.config, workdir)
    is_missing = np.isnan(np.load(workdir / "probabilities.npy")).any(1)
    np.testing.assert_array_equal(is_missing, np.arange(len(is_missing)) < model.trainer.learned)
    assert found["rows_without_probabilities"] == model.trainer.learned and found["roc_auc"] > 50


@pytest.mark.long
def test_a_test_set_through_every_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = payments(3000, names=("ok", "<fraud>"))
    table = pd.DataFrame(x, columns=list("abc")).assign(target=y)
    table[:2000].to_csv("train.csv", index=False)
    table[2000:].to_csv("test.csv", index=False)
    flags = ["--method=ridge", "--set=gate.filters=8", "--data=train.csv", "--test_data=test.csv", "--workdir=run"]
    assert oddl("train", *flags, "--positive=<fraud>", "--threshold=0.1") == 0
    assert capsys.readouterr().out.startswith("rare class")
    found = results(tmp_path / "run")
    probability = np.load("run/probabilities.npy")[:, found["classes"].index("<fraud>")]
    assert_as_scikit_learn(found, y[2000:] == "<fraud>", probability >= 0.1, probability)
    assert found["over_time"]["roc_auc"][-1] == pytest.approx(found["roc_auc"])

    predict = ["predict", "--workdir=run", "--data=test.csv", "--output=out.csv"]
    assert oddl(*predict) == 0
    np.testing.assert_array_equal(pd.read_csv("out.csv").prediction, np.load("run/predictions.npy"))
    assert oddl(*predict, "--alert_budget=0.3") == 0
    written = pd.read_csv("out.csv")
    np.testing.assert_array_equal(written.prediction == "<fraud>", probability >= np.sort(probability)[-300])
    np.testing.assert_allclose(written["probability_<fraud>"], probability, atol=1e-4)

    page = oddl_jax.write_report("run").read_text()
    assert page.index("<h2>") == page.index("<h2>Detecting &lt;fraud&gt;")
    assert oddl("compare", "run") == oddl("compare", "run", "--output=runs.html") == 0
    assert "| seeds | average_precision | roc_auc | recall | precision | accuracy |" in capsys.readouterr().out
    assert "average precision over the stream" in (tmp_path / "runs.html").read_text()


@pytest.mark.long
def test_the_scikit_learn_estimator_changes_its_threshold_without_learning_again(tmp_path):
    x, y = payments(1000, names=(True, False))
    model = OnlineClassifier("ridge", settings=RIDGE, positive=False, threshold=0.1).fit(x, y)
    probability = model.predict_proba(x)[:, 0]
    np.testing.assert_array_equal(~model.predict(x), probability >= 0.1)
    assert (~model.set_params(threshold=None, alert_budget=0.2).predict(x)).sum() == 200
    model.save(tmp_path)
    loaded = OnlineClassifier.load(tmp_path)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    np.testing.assert_array_equal(~loaded.set_params(alert_budget=None).predict(x), probability > 0.5)
    with pytest.warns(UserWarning, match="no row is flagged"):
        model.set_params(positive="fraud").predict(x)
    with pytest.raises(OddlError, match="pass threshold="):
        OnlineClassifier(settings={"decision.threshold": 0.1}).fit(x, y)


def test_the_river_estimator_keeps_its_budget_singly_in_bulk_and_across_a_save(tmp_path):
    x, y = payments(700)
    table = pd.DataFrame(x, columns=list("abc"))
    model = DriftClassifier(register_fixed_rule(), positive="fraud", alert_budget=0.1)
    model.learn_many(table[:200], y[:200])
    in_bulk = copy.deepcopy(model).predict_many(table[200:]).tolist()
    singly = [model.predict_one(row) for row in table[200:400].to_dict("records")]
    model.save(tmp_path)
    loaded = DriftClassifier.load(tmp_path)
    assert singly + loaded.predict_many(table[400:]).tolist() == in_bulk and 35 < in_bulk.count("fraud") < 65
    assert loaded.clone().alert_budget == 0.1 and loaded.settings is None


def rare_alerts(x, y, suspicion, *cuts_and_folder):
    """Of a model that ranks class 1 by `suspicion`, and never predicts it."""
    return [alert for alert in scripted_alerts(x, y, expit(suspicion) / 3, *cuts_and_folder) if "label" in alert]


def test_a_change_in_a_rare_class_is_found_however_the_rows_are_cut_and_stored(tmp_path):
    x, y = payments(9000, change=6000, names=(0, 1))
    (alert,) = rare_alerts(x, y, np.zeros(9000))
    assert 6000 < alert["row"] < 7500 and sorted(alert["features"]) == ["a", "b"] and alert["label"] == 1
    assert rare_alerts(x, y, np.zeros(9000), [1, 77, 5000, 6301], tmp_path) == [alert]


def test_a_rare_class_that_the_model_ranks_worse_is_a_change_and_one_that_it_ranks_better_is_not():
    x, y = payments(9000, names=(0, 1))
    is_early = np.arange(9000) < 6000
    (alert,) = rare_alerts(x[:, 2:], y, np.where(is_early, x[:, 0], x[:, 1]))
    assert 6000 < alert["row"] < 7500 and not rare_alerts(x[:, 2:], y, np.where(is_early, x[:, 1], x[:, 0]))


def test_a_steady_rare_class_raises_no_alert_even_as_the_inputs_shift():
    x, y = payments(30_000, names=(0, 1))
    assert not rare_alerts(x + 3 * (np.arange(30_000) > 15_000)[:, None], y, x[:, 0])


def mixture_probabilities(x, y, rare_classes):
    config = small_config("mdl_mixture", stream__batch_size=1, mdl__trees=False, mdl__rare_classes=rare_classes)
    trainer = start(config.override({"stream.label_delay": 50}), 4, x.shape[1:])
    return np.concatenate([progress.probabilities for progress in feed(trainer, x.astype("f"), y)])


@pytest.mark.long
def test_the_slow_mixture_serves_a_rare_class_and_no_other():
    x, y = payments(6000, names=(0, 1))
    slow, usual = (mixture_probabilities(x, y, rare_classes)[1000:, 1] for rare_classes in (True, False))
    assert metrics.log_loss(y[1000:], slow) < metrics.log_loss(y[1000:], usual)
    assert metrics.roc_auc_score(y[1000:], slow) > metrics.roc_auc_score(y[1000:], usual)
    common = (x[:1500, 0] > 0.8).astype(int)
    both = [mixture_probabilities(x[:1500], common, rare_classes) for rare_classes in (True, False)]
    np.testing.assert_allclose(*both, atol=1e-4)


@pytest.mark.long
def test_a_class_that_arrives_in_a_run_is_followed_as_soon_as_ever():
    y = np.repeat([0, 1], [2000, 300])
    x = np.random.default_rng(0).normal(size=(2300, 3)) + y[:, None]
    errors = [(mixture_probabilities(x, y, rare_classes).argmax(1) != y).sum() for rare_classes in (True, False)]
    assert errors[0] <= errors[1] + 10
