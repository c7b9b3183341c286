"""A table means the same as a file, a frame or dicts, and predictions come out in a form that can be used."""

import csv
import functools
import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import oddl

import oddl_jax
from oddl_jax import DriftClassifier, OddlError, parts
from oddl_jax.settings.registry import METHODS

SIZES = []  # of the rows of each recorder that is built
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def random_table(seed, rows=60, text=True):
    """Columns of every kind, with gaps, in a random order."""
    rng = np.random.default_rng(seed)
    columns = {
        "load": pd.Series(rng.normal(0, 10.0 ** rng.integers(5), rows).round(4)),
        "count": pd.Series(rng.integers(-5, 50, rows), dtype="Int64"),
        "open": pd.Series(rng.random(rows) < 0.5, dtype="boolean"),
        "region": pd.Series(rng.choice(["NA", "EU", "Süd", "a,b"], rows)),
        "area": pd.Series(rng.choice(["01234", "00007", "99999"], rows)),
        "shop_id": pd.Series(rng.integers(10, size=rows), dtype="Int64"),
        "when": pd.Series(pd.to_datetime(rng.integers(1.6e9, 1.7e9, rows), unit="s")),
    }
    if text:
        columns["note"] = pd.Series([" ".join(f"w{word}" for word in rng.integers(99, size=6)) for _ in range(rows)])
    frame = pd.DataFrame(
        {str(name): columns[name].mask(rng.random(rows) < 0.15) for name in rng.permutation(list(columns))}
    )
    return frame, pd.Series(np.where(frame["load"] > 0, "high", "low"))


@functools.cache
def build_recorder(spec):
    """A drift method that only keeps the rows that it is given."""
    SIZES.append(spec.size)

    def step(memory, batch):
        return parts.reservoir_update(memory, jax.random.PRNGKey(0), batch), parts.Info(False, {})

    def predict(memory, x):
        return parts.Prediction(jnp.ones((len(x), spec.num_classes)))

    return parts.Learner(lambda key: parts.State(parts.empty_memory(2600, spec)), step, predict)


@pytest.fixture
def recorded(tmp_path):
    """Gives the rows and the labels that reached the learner of an estimator or a workdir."""
    parts.register_method("recorder", lambda config, spec: build_recorder(spec), drift=True)
    SIZES.clear()

    def read(source):
        if isinstance(source, DriftClassifier):
            source.save(tmp_path / "saved")
            source = tmp_path / "saved"
        model = oddl_jax.load(source)
        x, y, is_filled = map(np.asarray, model.trainer.state.live.rows)
        return x[is_filled], [model.labels[number] for number in y[is_filled]]

    yield read
    del METHODS["recorder"]


def one_by_one(rows, labels):
    model = DriftClassifier("recorder")
    for row, label in zip(rows, labels, strict=True):
        model.learn_one(row, label)
    return model


def all_at_once(rows, labels, method="recorder"):
    model = DriftClassifier(method)
    model.learn_many(rows, labels)
    return model


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*is left out")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.core
def test_every_source_gives_the_learner_the_same_rows(seed, recorded, tmp_path):
    frame, labels = random_table(seed)
    expected, _ = recorded(all_at_once(frame, labels.to_frame()))
    for suffix, write in WRITERS.items():
        write(frame.assign(target=labels), tmp_path / f"t.{suffix}")
        config = oddl_jax.get_config("drift", {"method": "recorder", "stream.path": str(tmp_path / f"t.{suffix}")})
        oddl_jax.train(config, tmp_path / suffix, quiet=True)
        x, y = recorded(tmp_path / suffix)
        np.testing.assert_array_equal(x, expected, err_msg=suffix)
        assert y == labels.tolist()
    for rows in (frame.to_dict("records"), list(csv.DictReader(io.StringIO(frame.to_csv(index=False))))):
        np.testing.assert_array_equal(recorded(one_by_one(rows, labels))[0], expected)
        np.testing.assert_array_equal(recorded(all_at_once(rows, labels))[0], expected)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    frame, labels = random_table(0, text=False)
    for suffix in ("csv", "parquet", "jsonl"):
        WRITERS[suffix](frame.assign(target=labels), folder / f"t.{suffix}")
        config = oddl_jax.get_config("drift", {"stream.path": str(folder / f"t.{suffix}")})
        oddl_jax.train(config, folder / suffix, quiet=True)
    return folder, frame, labels


@pytest.mark.long
def test_every_source_gives_the_same_predictions(trained):
    folder, frame, labels = trained
    unseen, _ = random_table(1, text=False)
    expected = all_at_once(frame, labels, "mdl_mixture").predict_proba_many(unseen)
    for suffix in ("csv", "parquet", "jsonl"):
        pd.testing.assert_frame_equal(DriftClassifier.load(folder / suffix).predict_proba_many(unseen), expected)


def test_predictions_keep_columns_and_give_every_probability(trained, tmp_path, capsys):
    folder, frame, _ = trained
    tickets = ["007", "=A1", "-5", *["x"] * (len(frame) - 3)]
    frame.assign(Ticket=tickets).to_csv(tmp_path / "new.csv", index=False)
    predict = ["predict", f"--workdir={folder}/csv", f"--data={tmp_path}/new.csv"]
    for name in ("p.csv", "p.parquet"):
        assert oddl(*predict, f"--output={tmp_path / name}", "--keep=ticket", "--probabilities") == 0
        assert capsys.readouterr().out.startswith(f"{len(frame):,} predictions")
    typed = pd.read_parquet(tmp_path / "p.parquet")
    expected = DriftClassifier.load(folder / "csv").predict_proba_many(frame).add_prefix("probability_")
    assert list(typed) == ["Ticket", "prediction", "probability", *expected]
    assert typed["Ticket"].tolist() == tickets
    np.testing.assert_allclose(typed[list(expected)], expected, atol=1e-4)
    text = pd.read_csv(tmp_path / "p.csv")
    assert text.pop("Ticket")[:3].tolist() == ["007", "'=A1", "-5"]
    pd.testing.assert_frame_equal(text, typed.drop(columns="Ticket"))
    assert oddl(*predict, f"--output={tmp_path}/q.csv", "--keep=absent") == 1
    assert "no columns are named 'absent'" in capsys.readouterr().err
    assert not (tmp_path / "q.csv").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "row",
    [
        lambda t: {f"word{t * 5 + i}": 1 for i in range(5)},
        lambda t: {f"word{t * 5 + i}": 0.3 for i in range(5)},
        lambda t: {f"sensor{i}": 2.5 + t for i in range(1 + t // 10)},
    ],
    ids=["counts", "weights", "sensors"],
)
@pytest.mark.long
@pytest.mark.thorough("sensors", "weights")
def test_late_features_all_reach_the_learner_through_a_few_layouts(row, recorded):
    x, _ = recorded(one_by_one(map(row, range(400)), ["a"] * 400))
    assert len(SIZES) <= 20 and len(x) == 400
    assert np.count_nonzero(np.nan_to_num(x[-1])) == len(row(399))


def test_a_feature_that_comes_late_is_appended_to_every_row_learned(recorded):
    model = all_at_once(np.full((2500, 1), 0.5), ["a"] * 2500)
    model.learn_one({0: 0.5, "site": "north"}, "b")
    x, _ = recorded(model)
    assert x.shape == (2501, 17) and (x[:, 0] == 0.5).all() and x[:, 1].tolist() == [0] * 2500 + [1]


def test_a_column_that_starts_empty_can_become_a_category_and_text_among_numbers_is_refused(recorded):
    model = one_by_one([{"grade": "1", "site": None}, {"grade": "2", "site": "north"}], ["a"] * 2)
    with pytest.raises(OddlError, match=r"'grade': 'A' is not a number.*stream\.categorical"):
        model.learn_one({"grade": "A", "site": "north"}, "a")
    assert recorded(model)[0][:, 2].tolist() == [0, 1]


def test_an_ambiguous_date_in_a_dict_is_refused_until_a_learned_one_settles_it(recorded):
    with pytest.raises(OddlError, match=r"'when'.*stream\.date_order"):
        DriftClassifier().learn_one({"when": "01/02/2024"}, "a")
    model = one_by_one([{"when": "2024-02-01", "x": 0.5}], ["a"])
    for row in ({"when": "13/02/2024", "x": np.inf}, {"when": "01/02/2024", "x": 0.5}):
        with pytest.raises(OddlError):
            model.learn_one(row, "a")
    for when in ("13/02/2024", "01/02/2024"):
        model.learn_one({"when": when, "x": 0.5}, "a")
    first, _, third = recorded(model)[0]
    np.testing.assert_array_equal(first, third)


@pytest.mark.filterwarnings("ignore")
def test_a_column_may_be_missing_only_on_purpose(trained, tmp_path, capsys):
    folder, frame, labels = trained
    renamed = frame.rename(columns={"load": "load_kg"})
    loaded = oddl_jax.load(folder / "csv")
    drift = DriftClassifier.load(folder / "csv")
    for use in (loaded.predict, drift.predict_many, lambda rows: drift.learn_many(rows, labels)):
        with pytest.raises(OddlError, match=r"Is 'load' now called 'load_kg'.*NaN"):
            use(renamed)
    with pytest.raises(OddlError, match="needs"):
        loaded.predict(frame[["load"]].add_suffix("_kg"))
    assert len(drift.predict_many(renamed.to_dict("records"))) == len(frame)
    renamed.to_csv(tmp_path / "new.csv", index=False)
    predict = ["predict", f"--workdir={folder}/csv", f"--data={tmp_path}/new.csv", f"--output={tmp_path}/p.csv"]
    assert oddl(*predict, "--set=stream.quotes=multiline") == 1
    assert "stream.ignore=load" in capsys.readouterr().err and not (tmp_path / "p.csv").exists()
    assert oddl(*predict, "--set=stream.quotes=multiline", "--set=stream.ignore=load") == 0
    assert pd.read_csv(tmp_path / "p.csv")["prediction"].tolist() == loaded.predict(frame.assign(load=np.nan)).tolist()


def test_a_sparse_frame_is_read_as_its_dicts(recorded):
    rows = [{"a": 1, "b": 2}, {"c": 1}, {"b": 1, "d": 1}, {"b": 1}]
    frame = pd.DataFrame(rows).fillna(0).astype(pd.SparseDtype(float, 0))
    np.testing.assert_array_equal(*(recorded(all_at_once(x, list("abab")))[0] for x in (frame, rows)))


def test_rows_without_a_label_are_not_learned(recorded):
    model = all_at_once(pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]}), ["0", "", None, "NA", pd.NA, "1"])
    model.learn_one({"x": 9.5}, np.nan)
    x, y = recorded(model)
    assert y == ["0", "1"] and x.ravel().tolist() == [0.5, 5.5]


def test_a_refused_row_leaves_the_estimator_as_it_was(trained, tmp_path):
    folder, frame, _ = trained
    model = DriftClassifier.load(folder / "parquet")
    row = frame.iloc[0].to_dict() | {"region": "Mars"}
    for bad_row, label in ((row | {"load": np.inf}, "low"), (row, 0.5)):
        with pytest.raises(OddlError):
            model.learn_one(bad_row, label)
    model.save(tmp_path)
    assert oddl_jax.load(tmp_path).schema == oddl_jax.load(folder / "parquet").schema
    with pytest.warns(UserWarning, match="no value for any feature.*'pressure'"):
        model.predict_one({"pressure": 1.0})
