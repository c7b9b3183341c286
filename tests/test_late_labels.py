import copy

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, feed, oddl, results, small_config, start

import oddl_jax
from oddl_jax import DriftClassifier, OddlError, parts
from oddl_jax.model.pending import PendingLabels
from oddl_jax.model.row_stepper import KeptPrediction


def runs_of_labels(rows, seed=0):
    """The last label is nearly always right, and the feature four times in five."""
    rng = np.random.default_rng(seed)
    y = np.cumsum(rng.random(rows) < 0.03) % 2
    return np.c_[y + 0.6 * rng.normal(size=rows), rng.normal(size=rows)].astype("f"), y.astype("i")


def predictions(method, x, y, delay, size=1):
    trainer = start(small_config(method, stream__batch_size=size, stream__label_delay=delay), 4, x.shape[1:])
    return np.concatenate([progress.predictions for progress in feed(trainer, x, y)]), trainer


def register_last_label():
    def factory(config, spec):
        def step(last, batch):
            latest = jnp.where(batch.mask, jnp.arange(len(batch.y)), -1).argmax()
            return batch.y[latest], parts.Info(jnp.bool(False), {})

        def predict(last, x):
            return parts.Prediction(jnp.tile(jnp.arange(spec.num_classes) == last, (len(x), 1)).astype(float))

        return parts.Learner(lambda key: parts.State(jnp.int32(0)), step, predict)

    parts.register_method("echo", factory, drift=True)


@pytest.mark.parametrize(("delay", "size"), [(1, 1), (7, 1), (7, 3), (2, 5)])
def test_a_row_is_predicted_with_exactly_the_labels_that_have_arrived(delay, size):
    register_last_label()
    y = np.random.default_rng(0).integers(0, 40, 120)
    rows = np.arange(120)
    due = rows // size * size - delay - 1
    found, _ = predictions("echo", np.zeros((120, 1), "f"), y, delay, size)
    np.testing.assert_array_equal(found[due >= 0], y[due[due >= 0]])


@pytest.mark.long
@pytest.mark.parametrize("method", ["mdl_mixture", "mdl_passive"])
def test_no_label_acts_before_its_time(method):
    x, y = runs_of_labels(400)
    flipped = np.where(np.arange(400) >= 300, 1 - y, y)
    plain, changed = (predictions(method, x, labels, 20)[0] for labels in (y, flipped))
    np.testing.assert_array_equal(plain[:321], changed[:321])
    assert (plain != changed).any()


def test_members_that_need_fresh_labels_lose_their_say():
    x, y = runs_of_labels(3000)
    by_feature = ((x[:, 0] > 0.5) == y).mean()
    assert (predictions("mdl_mixture", x, y, 0)[0] == y).mean() > 0.94
    assert (predictions("mdl_mixture", x, y, 20)[0] == y)[500:].mean() > by_feature - 0.02


def test_a_delayed_run_resumes_exactly_as_classes_arrive(tmp_path):
    x, y = runs_of_labels(700)
    y[350::7] += 4
    config = small_config("mdl_mixture", stream__label_delay=20, stream__batch_size=1)
    oddl_jax.train(config, tmp_path / "whole", data=(x, y), quiet=True)
    oddl_jax.train(config, tmp_path / "first", data=(x[:333], y[:333]), quiet=True)
    oddl_jax.train(config, tmp_path / "second", data=(x[333:], y[333:]), continue_from=tmp_path / "first", quiet=True)
    whole, resumed = (oddl_jax.load(tmp_path / name).trainer for name in ("whole", "second"))
    assert_same((resumed.state, resumed.queue), (whole.state, whole.queue))


@pytest.mark.long
def test_the_command_scores_late_and_the_model_ends_with_every_label(tmp_path):
    x, y = runs_of_labels(300)
    labels = np.array(["up", "down", "last"])[np.append(y[:-5], [2] * 5)]
    x[-5:] = 9
    pd.DataFrame(x).add_prefix("x").assign(target=labels).to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--config=drift", f"--data={tmp_path}/rows.csv", "--set=stream.label_delay=20"]
    assert oddl("train", *flags, f"--workdir={tmp_path}/run") == 0
    predicted = np.load(tmp_path / "run" / "predictions.npy")
    assert set(predicted[:21]) == {""} and "last" not in predicted
    assert results(tmp_path / "run")["no_change_accuracy"] == pytest.approx((labels[21:] == labels[:-21]).sum() / 3)
    assert oddl_jax.load(tmp_path / "run").predict(x[-1:]).tolist() == ["last"]
    assert DriftClassifier.load(tmp_path / "run").predict_one({"x0": 9.0, "x1": 9.0}) == "last"
    with pytest.raises(OddlError, match="call learn_one when"):
        DriftClassifier(settings={"stream.label_delay": 3}).learn_one({"a": 1.0}, 0)


@pytest.mark.core
def test_the_estimator_with_late_labels_predicts_as_the_command_does():
    x, y = runs_of_labels(700)
    y = y ^ y[0]
    rows = [dict(enumerate(row)) for row in x.tolist()]
    model = DriftClassifier()
    found = []
    for index, row in enumerate(rows):
        found.append(model.predict_one(row))
        if index >= 20:
            model.learn_one(rows[index - 20], int(y[index - 20]))
    expected, _ = predictions("mdl_mixture", x, y, 20)
    assert (np.array(found[100:]) == expected[100:]).mean() > 0.97


@pytest.mark.long
def test_a_tenth_of_the_labels_is_enough_and_a_copy_goes_on_alike():
    x, y = runs_of_labels(3000)
    model = DriftClassifier()
    hits = []
    for index, row in enumerate(dict(enumerate(row)) for row in x.tolist()):
        hits.append(model.predict_one(row) == y[index])
        model.learn_one(row, int(y[index]) if index % 10 == 0 else None)
    assert np.mean(hits[1000:]) > ((x[:, 0] > 0.5) == y).mean() - 0.02
    twin = copy.deepcopy(model)
    for each in (model, twin):
        each.learn_one(row, 5)
    assert model.predict_proba_one(row) == twin.predict_proba_one(row)


def test_the_short_cut_for_familiar_rows_gives_what_the_encoder_gives():
    rng = np.random.default_rng(0)
    model = DriftClassifier()
    taken = 0
    for index in range(300):
        odd = [None, "7", np.nan, True, 3, np.float32(2)][index // 10 % 6]
        row = {
            "z": rng.normal(),
            "shop": str(rng.choice(["a", "B", " b", ""])),
            "n": odd if index % 10 == 9 else 1.5 * index,
        }
        if model._fitted and (quick := model._fitted.familiar.encode(row)) is not None:
            np.testing.assert_array_equal(quick, model._fitted.preprocessor.transform([row])[0])
            taken += 1
        model.learn_one(row, index % 2)
    assert 150 < taken < 290
    with pytest.raises(OddlError, match="limit"):
        model.learn_one(row | {"n": np.inf}, 0)


def test_of_equal_rows_the_prediction_with_the_usual_wait_is_charged(monkeypatch):
    monkeypatch.setattr("oddl_jax.model.pending.MOST_ROWS", 50)
    awaiting = PendingLabels()
    rows = [b"once", *(bytes([index % 3]) for index in range(200))]
    for index, row in enumerate(rows):
        awaiting.add(row, KeptPrediction(index, np.zeros(1)))
        if index >= 10 and index % 5 == 0:
            assert awaiting.take(rows[index - 10]).answer == index - 10
    assert len(awaiting) <= 50 and awaiting.take(b"never") is None
