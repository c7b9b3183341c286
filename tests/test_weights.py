"""Sample weights and class weights, in every interface."""

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, blobs, long
from sklearn.ensemble import AdaBoostClassifier

import oddl_jax
from oddl_jax import DriftClassifier, DriftRegressor, OddlError, OnlineClassifier

X, Y = blobs([0], rows=200)
X = X + 4 * np.random.default_rng(0).normal(size=X.shape)
UNEVEN = np.random.default_rng(0).uniform(0.5, 2, len(Y))
NO_TREES = {"mdl.trees": False}
each_kind = pytest.mark.parametrize("method", ["ridge", "replay"])


def classifier(method="ridge", **arguments):
    settings = {key: value for key, value in SMALL.items() if key.startswith("gate") == (method == "ridge")}
    unused = ("mixture", "expert.vae", "expert.latents")
    return OnlineClassifier(
        method, settings={k: v for k, v in settings.items() if not k.startswith(unused)}, **arguments
    )


def assert_alike(first, second, tolerance=1e-3):
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=tolerance)


@each_kind
def test_equal_small_weights_are_no_weights(method, tmp_path):
    plain = classifier(method).fit(X, Y)
    assert_alike(classifier(method).fit(X, Y, np.full(200, 1 / 200)), plain)
    pieces = classifier(method).partial_fit(X[:7], Y[:7], sample_weight=1e-9)
    pieces.save(tmp_path / "weighted")
    assert_alike(OnlineClassifier.load(tmp_path / "weighted").partial_fit(X[7:], Y[7:], sample_weight=1e-9), plain)
    classifier(method).fit(X[:40], Y[:40]).save(tmp_path / "plain")
    model = oddl_jax.load(tmp_path / "plain")
    assert_alike(model.learn(X[40:], Y[40:], sample_weight=1 / 160), model.learn(X[40:], Y[40:]))


@each_kind
def test_later_weights_keep_their_proportion(method):
    for first, later in [(None, 1e-4), (1e-3, 1e-7)]:
        model = classifier(method).fit(X, Y, first)
        score = model.score(X, Y)
        assert model.partial_fit(X, 1 - Y, sample_weight=later).score(X, Y) == pytest.approx(score, abs=0.03)


def test_a_method_without_sums_learns_copies_however_the_rows_are_cut():
    weights = np.random.default_rng(0).integers(0, 4, 200)
    copies = classifier("replay").fit(X.repeat(weights, 0), Y.repeat(weights))
    assert_alike(classifier("replay").fit(X, Y, weights), copies, 0)
    pieces = classifier("replay").fit(X[:33], Y[:33], UNEVEN[:33])
    assert_alike(pieces.partial_fit(X[33:], Y[33:], None, UNEVEN[33:]), classifier("replay").fit(X, Y, UNEVEN), 0)


def test_heavy_weights_do_not_stall_a_method_that_repeats_rows():
    assert_alike(classifier("replay").fit(X, Y, 1e8), classifier("replay").fit(X, Y), 0)
    with pytest.warns(UserWarning, match="at most 100 times"):
        heavy = classifier("replay").fit(X, Y, np.r_[1e9, np.ones(199)])
    assert_alike(heavy, classifier("replay").fit(X, Y, np.r_[100, np.ones(199)]), 0)


@each_kind
def test_bad_weights_are_refused(method):
    for bad in (-UNEVEN, UNEVEN * np.nan, UNEVEN * np.inf, UNEVEN[1:], 0 * UNEVEN, "heavy"):
        with pytest.raises(OddlError, match="weight"):
            classifier(method).fit(X, Y, bad)


def test_scaled_weights_are_forgotten_and_merged_as_they_were_given(tmp_path):
    weights = UNEVEN / UNEVEN.sum() * np.where(np.arange(200) < 100, 1, 0.2)

    def fitted(rows):
        model = classifier(class_weight="balanced", encoder=np.asarray)
        return model.fit(X[rows], Y[rows], weights[rows])

    first, second = fitted(slice(100)), fitted(slice(100, 200))
    merged = oddl_jax.merge([first, second])
    assert_alike(merged, fitted(slice(100)).partial_fit(X[100:], Y[100:], None, weights[100:]), 0.02)
    merged.save(tmp_path / "model")
    loaded = OnlineClassifier.load(tmp_path / "model", encoder=np.asarray)
    for rows in (slice(100, 101), slice(101, 200)):
        loaded.forget(X[rows], Y[rows], weights[rows])
    assert_alike(loaded, first, 0.02)


def test_classes_of_different_weights_are_not_joined():
    model = classifier(class_weight={1: 5}).fit(X, Y)
    with pytest.raises(OddlError, match="differ in their class_weight"):
        model.rename_labels({1: 0})
    assert model.classes_.tolist() == [0, 1]
    assert model.set_params(class_weight={0: 2, 1: 2}).rename_labels({1: 0}).class_weight == {0: 2}


def test_class_weights_are_sample_weights_that_are_saved_and_renamed(tmp_path):
    by_row = UNEVEN * np.where(Y == 1, 5, 1)
    classifier(class_weight={np.int32(1): 5}).fit(X[:100], Y[:100], UNEVEN[:100]).save(tmp_path / "model")
    model = OnlineClassifier.load(tmp_path / "model").partial_fit(X[100:], Y[100:], None, UNEVEN[100:])
    expected = classifier().fit(X, Y, by_row)
    assert_alike(model, expected)
    assert model.rename_labels({1: 7}).class_weight == {7: 5}
    assert_alike(model.forget(X[:9], 7 * Y[:9], UNEVEN[:9]), expected.forget(X[:9], Y[:9], by_row[:9]))
    with pytest.raises(ValueError, match="not in class_weight"):
        classifier(class_weight={"1": 5}).fit(X, Y)


@pytest.mark.long
def test_boosting():
    boosted = AdaBoostClassifier(classifier(), n_estimators=5, random_state=0).fit(X, Y)
    assert len(boosted.estimators_) > 1 and boosted.score(X, Y) >= classifier().fit(X, Y).score(X, Y) - 0.02


def noisy_stream(rows=900):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(rows, 3)), columns=list("abc"))
    return x, x.a + 0.7 * random.normal(size=rows), random.random(rows) < 0.6


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("mdl_mixture", NO_TREES),
        long("mdl_mixture", {"stream.batch_size": 4}),
        long("mdl_passive", None),
        long("mdl_active", None),
    ],
)
@pytest.mark.thorough("mdl_active-None", "mdl_passive-None")
def test_a_drift_classifier_follows_the_heavier_rows(method, settings):
    x, number, is_light = noisy_stream()
    y = number > 0

    def learned(labels, w):
        model = DriftClassifier(method, settings)
        model.learn_many(x, labels, w)
        return model

    plain = learned(y, None).predict_proba_many(x)
    for weight in (5, 1 / 900, 1e-9, 1e9):
        pd.testing.assert_frame_equal(learned(y, weight).predict_proba_many(x), plain)
    weighted, unweighted = (learned(y ^ is_light, w) for w in (np.where(is_light, 1, 30), None))
    gain = np.mean(weighted.predict_many(x) == (x.a > 0)) - np.mean(unweighted.predict_many(x) == (x.a > 0))
    assert gain > 0.15 and not weighted.changes


@pytest.mark.long
def test_heavy_rows_do_not_teach_that_labels_repeat(tmp_path):
    x, number, is_light = noisy_stream()
    y, weights = (number > 0).tolist(), np.where(is_light, 1, 8)
    one, many = DriftClassifier(settings=NO_TREES), DriftClassifier(settings=NO_TREES)
    predicted = []
    for row, label, weight in zip(x.to_dict("records"), y, weights, strict=True):
        predicted.append(one.predict_one(row))
        one.learn_one(row, label, weight)
    assert np.mean(np.equal(predicted, y)) > 0.75 and np.mean(np.equal(predicted[1:], y[:-1])) < 0.55
    many.learn_many(x[:400], y[:400], weights[:400])
    many.save(tmp_path / "model")
    many = DriftClassifier.load(tmp_path / "model")
    many.learn_many(x[400:], y[400:], weights[400:])
    pd.testing.assert_frame_equal(one.predict_proba_many(x), many.predict_proba_many(x), atol=1e-3)


@pytest.mark.long
def test_a_drift_regressor_follows_the_heavier_rows():
    x, number, is_light = noisy_stream()
    model = DriftRegressor(settings=NO_TREES)
    model.learn_many(x, number + 4 * is_light, np.where(is_light, 1e-3, 1))
    assert (model.predict_many(x) - x.a).abs().mean() < 0.4
