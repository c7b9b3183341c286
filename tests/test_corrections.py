"""Renaming, dropping and forgetting give the model that would have been learned, and sample weights are weights."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, contents, long, oddl
from summing import AMPLE, METHODS, PROBES, assert_same_sums, classifier, copies_in, exact_part, rows, stored_arrays

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier

each_method = pytest.mark.parametrize("method", ["ridge", long("oddl_plus")])


@pytest.mark.long
@each_method
def test_joined_classes_are_as_if_they_had_always_been_one(method):
    x, y = rows(2503)
    model = classifier(method).fit(x, y)
    assert model.rename_labels({"a": "z", "c": "z", "b": "a"}) is model
    new_y = pd.Series(y).replace({"a": "z", "c": "z", "b": "a"}).to_numpy(str)
    expected = classifier(method).fit(x, new_y)
    assert_same_sums(model, expected)
    assert_same_sums(model.partial_fit(x[:700], y[:700]), expected.partial_fit(x[:700], y[:700]))


def test_the_positive_label_is_renamed_with_its_class(tmp_path):
    x, y = rows(60)
    model = classifier("ridge").set_params(positive="a", threshold=0.01).fit(x, y)
    flagged = model.predict(x) == "a"
    model.save(tmp_path)
    for renamed in (
        oddl_jax.load(tmp_path, encoder=model.encoder).rename_labels({"a": "z"}),
        model.rename_labels({"a": "z"}),
    ):
        assert (renamed.predict(x) == "z").tolist() == flagged.tolist()


def test_any_method_renames_and_refuses_the_rest_unchanged():
    x, y = rows(60)
    model = OnlineClassifier("replay", settings=SMALL).partial_fit(x, y, classes=["a", "declared"])
    before = model.predict_proba(x)
    for change in (
        lambda: model.rename_labels({"a": "b"}),
        lambda: model.drop_labels(["a"]),
        lambda: model.forget(x, y),
    ):
        with pytest.raises(OddlError, match="replay model cannot"):
            change()
    model.rename_labels({"a": "b", "b": "a"})
    assert model.classes_.tolist() == ["a", "b", "c", "d", "declared"]
    np.testing.assert_array_equal(model.predict_proba(x), before[:, [1, 0, 2, 3, 4]])
    assert set(model.rename_labels({"a": 0, "b": 1, "c": 2, "d": 3}).predict(x)) <= {0, 1, 2, 3}


def test_bad_corrections_are_refused_and_change_nothing():
    x, y = rows(300)
    model = classifier("ridge").fit(x, y)
    before = model.predict_proba(x)
    refused = {
        "no label 'x'": lambda: model.rename_labels({"x": "a"}),
        "all text or all whole numbers": lambda: model.rename_labels({"a": 1}),
        "missing value": lambda: model.rename_labels({"a": ""}),
        "takes a dict": lambda: model.rename_labels(["a"]),
        "list of labels": lambda: model.drop_labels("ab"),
        "no rows": lambda: model.drop_labels(list("abcd")),
        "leave the model": lambda: model.forget(x, y),
        "no label 'q'": lambda: model.forget(x[:1], ["q"]),
        "2 rows and 1 labels": lambda: model.forget(x[:2], y[:1]),
        "not learned": lambda: model.forget(x[[0, 0]], y[[0, 0]]),
        "labels and weights": lambda: model.forget(x[:1], y[:1], sample_weight=2),
        "with the weight 3": lambda: classifier("ridge").fit(x, y, sample_weight=3).forget(x[:1], y[:1]),
    }
    for message, change in refused.items():
        with pytest.raises(OddlError, match=message):
            change()
    np.testing.assert_array_equal(model.predict_proba(x), before)


@each_method
@pytest.mark.parametrize("count", [150, 2503])
def test_forgotten_rows_are_as_if_never_learned(method, count):
    x, y = rows(count)
    y[5::20] = "wrong"
    is_forgotten = (np.arange(count) % 5 == 0) | (np.arange(count) == count - 1)
    model = classifier(method).fit(x, y)
    original = model.model_
    before = original.predict_proba(PROBES)
    # An encoder on another machine rounds otherwise.
    model.forget(x[is_forgotten] * np.float32(1 + 1e-6), y[is_forgotten])
    expected = classifier(method).fit(x[~is_forgotten], y[~is_forgotten])
    assert_same_sums(model, expected)
    assert_same_sums(model.partial_fit(*rows(1200, 1)), expected.partial_fit(*rows(1200, 1)))
    np.testing.assert_array_equal(copy.deepcopy(original).predict_proba(PROBES), before)


@pytest.mark.parametrize("method, encoded", [("ridge", False), long("ridge", True), long("oddl_plus", True)])
def test_no_copy_of_a_forgotten_row_stays_in_memory_or_on_disk(method, encoded, tmp_path):
    x, y = rows(1207)
    model = classifier(method, class_weight=None, **({} if encoded else {"encoder": None})).fit(x, y)
    model.save(tmp_path)
    chosen = np.r_[0:1207:3, 1201:1207:3]
    assert copies_in(stored_arrays(tmp_path), x[chosen]) > 50
    model.forget(x[chosen], y[chosen]).save(tmp_path)
    trainer = model.model_.trainer
    assert copies_in((trainer.state, trainer.waiting), x[chosen]) == 0
    assert copies_in(stored_arrays(tmp_path), x[chosen]) == 0 < copies_in(stored_arrays(tmp_path), x)


def test_forgetting_empties_the_feature_cache_of_those_rows_even_the_second_time(tmp_path):
    def features(texts):
        return np.stack([np.random.default_rng(list(text.encode())).random(12, np.float32) for text in texts])

    encoder = oddl_jax.function_encoder(features, "text", version="1", cache=tmp_path)
    texts = [f"text {number}" for number in range(40)]
    model = classifier("ridge", encoder).fit(texts, ["a", "b"] * 20)
    assert encoder.encode(texts).computed == 0
    model.forget(texts[:2], ["a", "b"])
    with pytest.raises(OddlError, match="forgotten already"):
        model.forget(texts[:2], ["a", "b"])
    stored = [np.frombuffer(content, np.uint8) for content in contents(tmp_path).values()]
    assert copies_in(stored, features(texts[:2])) == 0 and encoder.encode(texts).computed == 2


@each_method
def test_rows_that_were_never_learned_are_refused(method):
    x, y = rows(1100, width=60)
    model = classifier(method, gate__filters=160).fit(x, y)
    other_x, other_y = rows(1, seed=5, width=60)
    for wrong in [(other_x, other_y), (x[:1], np.where(y[:1] == "a", "b", "a"))]:
        with pytest.raises(OddlError, match="not learned"):
            model.forget(*wrong)
    model.forget(x[:1], y[:1])
    with pytest.raises(OddlError, match="forgotten already"):
        model.forget(x[:1], y[:1])


@pytest.mark.parametrize("method, encoded", [("ridge", False), long("ridge", True), long("oddl_plus", True)])
def test_a_large_model_finds_every_row_that_it_has_not_learned(method, encoded, tmp_path):
    x, y = rows(25_000)
    model = classifier(method, class_weight=None, **({} if encoded else {"encoder": None})).fit(x, y)
    model.forget(x[:20], y[:20]).save(tmp_path)
    model = OnlineClassifier.load(tmp_path, encoder=model.encoder).rename_labels({"a": "z"})
    y = np.where(y == "a", "z", y)
    other_x, _ = rows(5, seed=7)
    for row in range(5):
        for wrong in (x[[row]], y[[row]]), (other_x[[row]], y[[row]]), (x[[30 + row] * 2], y[[30 + row] * 2]):
            with pytest.raises(OddlError, match="not learned"):
                model.forget(*wrong)
    assert model.forget(x[20:40], y[20:40]).score(x, y) > 0.75


def test_a_row_is_still_found_after_new_categories_have_widened_the_table():
    x, y = rows(1200, width=3)
    table = pd.DataFrame(x).add_prefix("x").assign(shop=np.where(x[:, 0] > 1, "north", "south"))
    table.loc[::7, "x1"] = np.nan
    model = classifier("ridge", None).fit(table, y)
    model.partial_fit(table[:200].assign(shop=[f"shop {row % 40}" for row in range(200)]), y[:200])
    model.forget(table[:50], y[:50])
    with pytest.raises(OddlError, match="forgotten already"):
        model.forget(table[:1], y[:1])


@pytest.mark.parametrize("method, weight", [("ridge", 1e5), long("ridge", 1e6), long("oddl_plus", 1e5)])
def test_one_heavy_row_leaves_a_working_model_and_can_be_forgotten(method, weight):
    x, y = rows(1500)
    test = rows(1000, seed=1)
    plain = classifier(method, None, class_weight=None).fit(x[1:], y[1:]).score(*test)
    model = classifier(method, None, class_weight=None).fit(x, y, sample_weight=np.r_[weight, np.ones(1499)])
    assert model.score(*test) > plain - 0.08
    assert model.forget(x[:1], y[:1], sample_weight=weight).score(*test) > plain - 0.01


def test_a_copy_that_stays_under_another_label_is_warned_of():
    x, y = rows(1050)
    model = classifier("ridge").fit(x, y).partial_fit(x[:1], ["relabelled"])
    with pytest.warns(UserWarning, match="another label"):
        model.forget(x[:1], y[:1])


@each_method
def test_a_class_can_be_forgotten_down_to_its_last_row(method):
    x, y = rows(3000)
    model = classifier(method).fit(x, y)
    of_class = np.flatnonzero(y == "a")
    for some in np.split(of_class[:-1], [-5, -1]):
        model.forget(x[some], y[some])
    kept = np.setdiff1d(np.arange(3000), of_class[:-1])
    assert_same_sums(model, classifier(method).fit(x[kept], y[kept]), tolerance=0.02)


@pytest.mark.long
def test_sums_that_a_sample_stood_in_for_are_rebuilt_without_the_rows(monkeypatch):
    monkeypatch.setattr("oddl_jax.members.intake.MOST_SAMPLE_ROWS", 2000)
    x, y = rows(6000)
    x[3000:] = 50 * x[3000:] + 200
    model = classifier("ridge", None, gate__filters=17).fit(x, y)
    with pytest.warns(UserWarning, match="rebuilt from its sample"):
        model.forget(x[:500], y[:500])
    assert model.score(x[3000:], y[3000:]) > 0.7 and copies_in(model.model_.trainer.state, x[:500]) == 0


@each_method
def test_a_dropped_class_is_gone_and_exactly_so_while_its_rows_are_held(method):
    for count in (150, 3000):
        x, y = rows(count)
        model = classifier(method, **AMPLE).fit(x, y).drop_labels(["b"])
        expected = classifier(method, **AMPLE).fit(x[y != "b"], y[y != "b"])
        assert model.classes_.tolist() == ["a", "c", "d"] and copies_in(model.model_.trainer.state, x[y == "b"]) == 0
        test_x, test_y = rows(2000, seed=1)
        assert model.score(test_x, test_y) > expected.score(test_x, test_y) - 0.01
        if count == 150:
            assert_same_sums(model, expected)


@each_method
@pytest.mark.filterwarnings("ignore:.*another label or weight")
def test_a_weight_is_that_many_rows_and_can_be_forgotten(method):
    x, y = rows(1503)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    model = classifier(method, **AMPLE).fit(x[:13], y[:13]).partial_fit(x, y, sample_weight=weights)
    assert model.model_.trainer.samples_seen == 13 + np.count_nonzero(weights)
    expected = classifier(method, **AMPLE).fit(x[:13], y[:13]).partial_fit(x.repeat(weights, 0), y.repeat(weights))
    assert_same_sums(model, expected)

    more_x, more_y = rows(1100, seed=1)
    fractions = np.random.default_rng(1).uniform(0.1, 0.4, 1100)
    model.partial_fit(more_x, more_y, sample_weight=fractions).partial_fit(more_x, more_y, sample_weight=1 - fractions)
    assert_same_sums(model, copy.deepcopy(expected).partial_fit(more_x, more_y))
    model.forget(more_x, more_y, fractions).forget(more_x, more_y, 1 - fractions)
    assert_same_sums(model, expected)


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS)
def test_weights_of_any_scale_give_a_good_model_whose_probabilities_follow_them(method):
    x, y = rows(1500)
    test_x, test_y = rows(1000, seed=1)
    plain = classifier(method, class_weight=None).fit(x, y)
    for weight in (1 / 1500, 0.3, 1e5):
        model = classifier(method, class_weight=None).fit(x, y, sample_weight=weight)
        assert model.score(test_x, test_y) > plain.score(test_x, test_y) - 0.04
    model = classifier(method, class_weight=None).fit(x, y, sample_weight=np.where(y == "a", 0.05, 1))
    assert model.predict_proba(test_x)[:, 0].mean() < 0.8 * plain.predict_proba(test_x)[:, 0].mean()
    assert np.isfinite(exact_part(model)).all()


@pytest.mark.long
def test_the_commands_correct_a_run_and_then_its_saved_model(tmp_path, capsys):
    x, y = rows(1300)
    table = pd.DataFrame(x).add_prefix("x").assign(shop=np.where(x[:, 0] > 1, "north", "south"), label=y)
    table["label"] = table["label"].replace({"a": "x=1"})
    table.to_csv(tmp_path / "all.csv", index=False)
    table[::4].to_csv(tmp_path / "some.csv", index=False)
    run, saved = tmp_path / "run", tmp_path / "saved"
    assert not oddl(
        "train", f"--data={tmp_path}/all.csv", "--method=ridge", "--set=gate.filters=16", f"--workdir={run}"
    )
    before = contents(run)
    forget = ["forget", f"--data={tmp_path}/some.csv"]
    assert oddl(*forget, f"--workdir={run}") == 1 and "--output" in capsys.readouterr().err
    assert not oddl(*forget, f"--workdir={run}", f"--output={saved}") and "still holds" in capsys.readouterr().out
    encoded = oddl_jax.load(run).preprocessor.transform(table).astype(np.float32)
    assert copies_in(stored_arrays(saved), encoded[::4]) == 0 < copies_in(stored_arrays(saved), encoded)
    assert contents(run) == before

    before = contents(saved)
    for wrong in (forget, ["rename", "--label=b"], ["drop", "--label=z"], ["rename", "--label=b=c", "--label=b=d"]):
        assert oddl(*wrong, f"--workdir={saved}") == 1
    assert contents(saved) == before
    assert not oddl("rename", f"--workdir={saved}", "--label=x=1=first", "--label=b=first")
    assert not oddl("drop", f"--workdir={saved}", "--label=c")
    assert sorted(oddl_jax.load(saved).labels) == ["d", "first"] and len(stored_arrays(saved))
    assert not oddl("train", f"--continue_from={saved}", f"--data={tmp_path}/some.csv", f"--workdir={tmp_path}/later")
