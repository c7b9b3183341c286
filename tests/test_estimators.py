import copy
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, blobs, oddl
from river import datasets, evaluate, metrics, preprocessing
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from oddl_jax import DriftClassifier, OddlError, OnlineClassifier

X, NUMBERS = blobs(rows=401)
Y = np.array(list("fedcba"))[NUMBERS]


@pytest.fixture(scope="module")
def fitted():
    return OnlineClassifier(settings=SMALL).fit(X, Y)


@pytest.mark.long
@pytest.mark.slow
@parametrize_with_checks(
    [OnlineClassifier(settings=SMALL)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "it shuffles the stream",
        "check_sample_weight_equivalence_on_sparse_data": "it shuffles the stream",
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.long
def test_batches_of_any_size_equal_one_fit_and_compile_nothing_new(fitted):
    expected, compiles = fitted.predict_proba(X), []
    jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: compiles.append(event))
    pieces = OnlineClassifier(settings=SMALL)
    for rows in np.split(np.arange(len(Y)), [1, 8, 131, 700, 1111]):
        pieces.partial_fit(X[rows], Y[rows])
    np.testing.assert_array_equal(pieces.predict_proba(X[:37]), expected[:37])
    assert not [event for event in compiles if "backend_compile" in event]
    assert pieces.classes_.tolist() == list("abcdef") and pieces.score(X, Y) > 0.95


def test_save_and_load_give_identical_predictions_and_learn_on_alike(fitted, tmp_path):
    for _ in range(2):
        fitted.save(tmp_path / "model")
    loaded = OnlineClassifier.load(tmp_path / "model")
    assert loaded.get_params() == fitted.get_params() and [path.name for path in tmp_path.iterdir()] == ["model"]
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    copies = copy.deepcopy([loaded, fitted])  # which solve afresh, whatever they have predicted
    np.testing.assert_array_equal(*(model.partial_fit(X[:99], Y[:99]).predict_proba(X) for model in copies))
    with pytest.raises(OddlError, match="not be overwritten"):
        fitted.save(tmp_path)


def test_bad_input_leaves_the_model_as_it_was(fitted):
    model = copy.deepcopy(fitted)
    for x, y in ((X[:, :3], Y), (X * np.inf, Y), (X, NUMBERS + 0.5), (X.astype(float) * 1e35, Y)):
        with pytest.raises(ValueError):
            model.partial_fit(x, y)
    np.testing.assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))


def test_novel_rows_score_lower(fitted):
    assert np.median(fitted.score_samples(X)) > fitted.score_samples(X + 30).max()


@pytest.mark.long
def test_in_a_pipeline_and_on_images():
    assert make_pipeline(StandardScaler(), OnlineClassifier(settings=SMALL)).fit(X, Y).score(X, Y) > 0.95
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 100)
    stripes = np.stack([np.indices((12, 12))[label] % 2 * 0.7 + 0.3 * rng.random((12, 12)) for label in y])
    assert OnlineClassifier("ridge", settings=SMALL).fit(stripes[:70], y[:70]).score(stripes[70:], y[70:]) == 1


@pytest.mark.long
def test_inside_rivers_progressive_validation():
    model = preprocessing.StandardScaler() | DriftClassifier()
    score = evaluate.progressive_val_score(
        itertools.islice(datasets.Phishing(), 500), model, metrics.Accuracy() + metrics.LogLoss()
    )
    assert score[0].get() > 0.8


@pytest.mark.long
def test_one_at_a_time_equals_many_and_survives_saving(tmp_path):
    frame = pd.DataFrame(X[::6]).add_prefix("x").assign(colour=np.where(NUMBERS[::6] % 2, "red", None))
    one, many = DriftClassifier(), DriftClassifier()
    frame.loc[0, "colour"] = "blue"
    assert one.predict_one({"x0": 1}) is None
    for row, label in zip(frame.to_dict("records"), Y[::6], strict=True):
        one.learn_one(dict(reversed(row.items())), label)
    many.learn_many(frame, Y[::6])
    many.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        one.predict_proba_many(frame), DriftClassifier.load(tmp_path / "model").predict_proba_many(frame)
    )
    assert one.predict_one(frame.iloc[-1].to_dict()) == many.predict_many(frame).iloc[-1] == Y[::6][-1]
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert (
        oddl("predict", f"--workdir={tmp_path}/model", f"--data={tmp_path}/rows.csv", f"--output={tmp_path}/p.csv") == 0
    )
    assert pd.read_csv(tmp_path / "p.csv").prediction.tolist() == many.predict_many(frame).tolist()
    with pytest.raises(OddlError, match="'x0' must be a number"):
        one.learn_one({"x0": "text"}, "a")


@pytest.mark.long
def test_a_frame_of_any_kinds_of_column_is_read_as_its_file_is(tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.choice(["north", "south", "east"], 300)
    frame = pd.DataFrame({"shop": shop, "load": pd.array(rng.integers(9, size=300)), "open": rng.random(300) < 0.5})
    frame.loc[5, "load"] = pd.NA
    y = np.where((shop == "east") & frame.open, "busy", "quiet")
    model = OnlineClassifier("ridge", settings={"gate.filters": 16}).fit(frame, y)
    assert model.score(frame, y) == 1
    np.testing.assert_array_equal(model.predict_proba(frame.to_dict("records")), model.predict_proba(frame))
    frame.assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--method=ridge", "--set=gate.filters=16", f"--data={tmp_path}/rows.csv", f"--workdir={tmp_path}/run"]
    assert oddl("train", *flags) == 0
    from_file = OnlineClassifier.load(tmp_path / "run")
    np.testing.assert_array_equal(from_file.predict_proba(frame), model.predict_proba(frame))
