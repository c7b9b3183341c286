"""Other libraries' frames, sparse matrices, and labels that are not one a row."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import oddl_jax
from oddl_jax import DriftClassifier, OddlError, OnlineClassifier

SETTINGS = {"gate.filters": 8}
CONFIG = oddl_jax.get_config("custom", {"method": "ridge", **SETTINGS})
RANDOM = np.random.default_rng(0)
COLUMNS = {
    "shade": RANDOM.choice(["light", "dark", None], 120).tolist(),
    "shop": RANDOM.choice(["north", "south"], 120).tolist(),
    "day": [datetime.date(2024, 1, 1) + datetime.timedelta(int(day)) for day in RANDOM.integers(90, size=120)],
    "meter": [None, *(2**60 + 4096 * RANDOM.integers(9, size=119)).tolist()],
    "open": RANDOM.choice([True, False, None], 120).tolist(),
}
TABLE = pd.DataFrame(COLUMNS | {"meter": pd.array(COLUMNS["meter"])}).astype({"shade": "category", "shop": "category"})
POLARS = pl.DataFrame(COLUMNS).cast({"shade": pl.Enum(["dark", "light"]), "shop": pl.Categorical})
Y = np.where(TABLE.shade == "dark", "yes", "no")
WEIGHTS = RANDOM.integers(1, 4, 120)


def ridge():
    return OnlineClassifier("ridge", settings=SETTINGS)


@pytest.mark.parametrize(
    ("frame", "column"),
    [
        (POLARS, pl.Series),
        (POLARS.lazy().cast({"meter": pl.Int128}), lambda values: pl.DataFrame({"y": values}).to_series()),
        (POLARS.to_arrow(), lambda values: pa.chunked_array([values])),
        (POLARS.to_arrow().to_batches()[0], pa.array),
    ],
    ids=["polars", "lazy", "arrow", "batch"],
)
def test_any_frame_reads_as_that_of_pandas(frame, column):
    expected = ridge().fit(TABLE, Y, WEIGHTS)
    model = ridge().fit(frame, column(Y), column(WEIGHTS))
    np.testing.assert_array_equal(model.predict_proba(frame), expected.predict_proba(TABLE))
    later = model.model_.learn(frame, column(Y)).forget(frame, column(Y), sample_weight=column(WEIGHTS))
    assert later.predict(frame).tolist() == Y.tolist()


@pytest.mark.long
def test_train_and_the_drift_estimators_take_any_frame(tmp_path):
    data = {"x_train": POLARS, "y_train": pl.Series(Y), "x_test": TABLE[TABLE.columns[::-1]], "y_test": Y}
    assert oddl_jax.train(CONFIG, tmp_path / "run", data=data, quiet=True)["accuracy"] == 100
    oddl_jax.train(CONFIG, tmp_path / "later", data=(TABLE, Y), continue_from=tmp_path / "run", quiet=True)
    assert oddl_jax.load(tmp_path / "later").predict(POLARS).tolist() == Y.tolist()
    model, expected = DriftClassifier("mdl_passive"), DriftClassifier("mdl_passive")
    model.learn_many(POLARS.lazy(), pl.DataFrame({"y": Y}))
    expected.learn_many(TABLE, Y)
    pd.testing.assert_frame_equal(model.predict_proba_many(POLARS), expected.predict_proba_many(TABLE))


def test_a_sparse_matrix_is_its_dense_one_unless_it_is_too_wide(tmp_path):
    x = RANDOM.poisson(0.5, (120, 5)).astype(float)
    expected = ridge().fit(x, Y).predict_proba(x)
    for sparse in (scipy.sparse.csr_matrix(x), scipy.sparse.coo_array(x)):
        np.testing.assert_array_equal(ridge().fit(sparse, Y).predict_proba(sparse), expected)
    wide = scipy.sparse.csr_array((120, 10**10))
    for learn in (ridge().fit, DriftClassifier().learn_many, lambda *data: oddl_jax.train(CONFIG, tmp_path, data=data)):
        with pytest.raises(OddlError, match="limit is 20,000"):
            learn(wide, Y)


@pytest.mark.parametrize(
    "y", [[["a"], ["a", "b"]], [{"a"}, {"b"}], np.eye(2), scipy.sparse.eye(2), pl.Series([[1, 2], [3]])]
)
def test_several_labels_for_a_row_are_refused_by_name(y, tmp_path):
    fitted = ridge().fit(np.eye(2), ["a", "b"])
    estimators = (ridge().fit, fitted.partial_fit, fitted.forget, fitted.model_.learn, DriftClassifier().learn_many)
    for learn in (*estimators, lambda *data: oddl_jax.train(CONFIG, tmp_path, data=data)):
        with pytest.raises(OddlError, match="one label a row"):
            learn(np.eye(2), y)


def test_several_labels_are_refused_for_one_row_and_in_a_file(tmp_path):
    with pytest.raises(OddlError, match="one label a row"):
        DriftClassifier().learn_one({"x": 1}, ["a", "b"])
    (tmp_path / "rows.jsonl").write_text('{"x": 1, "label": ["a", "b"]}\n{"x": 2, "label": ["b"]}\n' * 9)
    with pytest.raises(OddlError, match="one label a row"):
        oddl_jax.train(CONFIG.override({"stream.path": str(tmp_path / "rows.jsonl")}), tmp_path / "run")


@pytest.mark.parametrize("missing", [None, pd.NA, np.nan])
def test_a_missing_label_is_named(missing):
    with pytest.raises(OddlError, match="in row 2"):
        OnlineClassifier("ridge").fit(np.eye(4), np.array(["a", "b", missing, "a"], object))


def test_a_row_that_is_no_dict_is_refused():
    with pytest.raises(OddlError, match="must be a dict"):
        DriftClassifier().learn_one("some text", "a")


@pytest.mark.long
def test_a_table_with_dates_and_no_rows_has_no_predictions():
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=20), "size": np.arange(20) % 3})
    model = OnlineClassifier("ridge", settings={"gate.filters": 8}).fit(table, np.arange(20) % 2)
    assert model.predict(table[:0]).tolist() == []
