"""Input that could mean two things stops the run, and what a table becomes does not depend on the order of its rows."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from streams import assert_refused, open_stream
from test_table_sources import WRITERS
from test_tables import kinds, read, refuses, stream_of, written

import oddl_jax
from oddl_jax import OddlError
from oddl_jax.data.preprocessing import layout, preprocessor
from oddl_jax.data.streams import table_streams

pytestmark = pytest.mark.core


def saved(folder, frame, suffix="csv", name="t"):
    WRITERS[suffix](frame, folder / f"{name}.{suffix}")
    return folder / f"{name}.{suffix}"


def dated(*texts):
    return pd.DataFrame({"when": texts, "outcome": "a"})


@pytest.mark.parametrize("suffix", WRITERS)
def test_ambiguous_dates_need_a_setting_or_a_stored_order(suffix, tmp_path):
    iso = stream_of(saved(tmp_path, dated("2024-02-01"), suffix)).schema
    day_first = stream_of(saved(tmp_path, dated("13/02/2024"), suffix)).schema
    path = saved(tmp_path, dated("01/02/2024", "2024-02-01"), suffix)
    for schema in (None, iso):
        with pytest.raises(OddlError, match=r"'when'.*stream\.date_order"):
            stream_of(path, schema)
    for x in (read(path, day_first)[0], read(path, iso, date_order="day_first")[0]):
        np.testing.assert_array_equal(x[0], x[1])


def test_a_column_has_one_order_of_day_and_month(tmp_path):
    refuses(r"line 3.*is not day_first", saved(tmp_path, dated("13/02/2024", "02/13/2024")))
    x = read(saved(tmp_path, dated("02.01.2024", "2024-02-01", "02.13.2024")))[0]
    np.testing.assert_array_equal(x[0], x[1])


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_later_file_needs_every_column(suffix, tmp_path):
    frame = pd.DataFrame({"income": [1.5, 2.5], "age": [30.5, 40.5], "outcome": ["a", "b"]})
    path = saved(tmp_path, frame, suffix)
    schema = stream_of(path).schema
    later = saved(tmp_path, frame.rename(columns={"income": "income_eur"}), suffix, "later")
    message = r"Is 'income' now called 'income_eur'.*stream\.ignore=income"
    with pytest.raises(OddlError, match=message):
        stream_of(later, schema)
    refuses(message, path, config="custom", test_path=str(later))
    with pytest.warns(UserWarning):
        assert np.isnan(read(later, schema, ignore="income")[0][:, 0]).all()


def notes(changes, rows=1000):
    """Row 0 is on line 2."""
    return "a,note,outcome\n" + "".join(f"{row}.5,{changes.get(row, 'plain')},{'xy'[row % 2]}\n" for row in range(rows))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("changes", "rows", "line"),
    [
        ({100: '"big', 900: '12"'}, 1000, 102),
        ({197: '"big', 199: '12"'}, 1000, 199),
        ({0: '"big', 1: '12"'}, 1000, 2),
        ({100: '"big', 103: '"a; b"'}, 1000, 102),
        ({100: '"big'}, 1000, 102),
        ({998: '"big'}, 1000, 1000),
        ({999: '"big'}, 1000, 1001),
        ({100: '"big'}, 100_000, 102),
    ],
)
def test_a_stray_quote_is_named_by_the_line_where_it_opens(changes, rows, line, ending, tmp_path):
    path = written(tmp_path, notes(changes, rows).replace("\n", ending))
    refuses(rf"line {line}: a quote opens.*stream\.quotes=none", path)
    assert stream_of(path, quotes="none").length == rows


def test_a_stray_quote_in_the_last_column_or_after_a_real_text(tmp_path):
    refuses(r"line 3: .*never closes", written(tmp_path, 'outcome,note\nx,plain\ny,"big'))
    refuses(r"line 3: .*never closes", written(tmp_path, 'outcome,a,b\nx,"one\ntwo","big\ny,c,d\n'))


def test_text_of_several_lines_is_read(tmp_path):
    texts = ["Hello, John\nthanks", "Hi,\n\nsee you, then\nBye", '12 High St, Apt 3\nLeeds, "UK"\nEarth', "a\n" * 300]
    texts.append("Dear all\nyes, we can\nso, we will")
    frame = pd.DataFrame({"note": texts * 60, "a": 0.5, "outcome": "x"})
    for columns in (["note", "outcome"], ["outcome", "note"], ["a", "note", "outcome"]):
        assert stream_of(saved(tmp_path, frame[columns])).length == len(frame)
    assert stream_of(written(tmp_path, notes({100: '"big', 900: '12"'})), quotes="multiline").length == 200


@pytest.mark.parametrize("size", [131_073, 2**20 - 100])
def test_a_long_cell_is_read_in_every_text_format(size, tmp_path):
    text = "w" * size
    files = {
        "t.csv": f"a,note,outcome\n0.5,{text},x\n",
        "lines.csv": f'a,note,outcome\n0.5,"{text[:-9]}\nwww",x\n',
        "t.jsonl": json.dumps({"a": 0.5, "note": text, "outcome": "x"}),
        "t.arff": f"@relation r\n@attribute note string\n@attribute outcome {{x}}\n@data\n{text},x\n",
    }
    for name, content in files.items():
        csv.field_size_limit(131_072)
        assert stream_of(written(tmp_path, content, name)).length == 1
    csv.field_size_limit(2**30)
    stream_of(tmp_path / "t.csv")
    assert csv.field_size_limit(131_072) == 2**30


def features_of(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(outcome=y)


@pytest.mark.parametrize("signal", [0.9, 0])
@pytest.mark.parametrize(
    "quantity",
    [lambda z: 200 + 30 * z, lambda z: np.exp(2 + z), lambda z: np.maximum(0, 40 * z), lambda z: 10 * np.round(8 * z)],
    ids=["bell", "long tail", "many zeros", "tens"],
)
def test_a_quantity_is_no_set_of_classes(quantity, signal, tmp_path):
    x = np.random.default_rng(0).normal(size=(1500, 4))
    y = quantity(signal * x[:, 0] + (1 - signal**2) ** 0.5 * x[:, 3]).astype(int)
    path = saved(tmp_path, features_of(x[:, :3], y))
    refuses(r"'outcome'.*stream\.task=regression.*stream\.categorical=outcome", path)
    schema = stream_of(path, categorical="outcome").schema
    assert stream_of(saved(tmp_path, features_of(x[1:, :3], y[1:])), schema).schema.labels == schema.labels
    assert_refused(r"stream\.categorical=y", (x[:, :3], y))
    assert open_stream((x, y), categorical="y").schema.labels


@pytest.mark.parametrize(("signal", "tail"), [(1, 0), (1, 1.3), (0, 0), (0, 0.8)])
@pytest.mark.parametrize(
    "ids", [np.arange(60), 1000 + np.arange(60), 101 + np.arange(60) ** 2], ids=["from 0", "from 1000", "sparse"]
)
def test_class_ids_need_no_setting(ids, signal, tail, tmp_path):
    random = np.random.default_rng(0)
    weights = np.arange(1.0, 61) ** -tail
    classes = random.choice(60, 2000, p=weights / weights.sum())
    x = signal * random.normal(size=(60, 5))[classes] + random.normal(size=(2000, 5))
    assert len(stream_of(saved(tmp_path, features_of(x, ids[classes]))).schema.labels) > 50


TOWNS = pd.DataFrame({"town": [f"t{row // 400}" for row in range(40_000)], "outcome": "a"})


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_table_sorted_by_its_towns_gives_each_a_feature(suffix, tmp_path):
    assert stream_of(saved(tmp_path, TOWNS, suffix)).schema.shape == [256]


def test_rare_categories_in_a_frame_are_counted():
    frame = pd.DataFrame({"town": ["capital"] * 100_000 + [f"t{town}" for town in range(99)]})
    assert preprocessor.infer_schema(frame, oddl_jax.get_config("custom").stream, None).shape == [256]


@pytest.mark.long
def test_columns_and_labels_are_judged_by_every_row(tmp_path):
    late = range(12_000)
    columns = {
        "size": ["0"] * 6000 + ["small", "large"] * 6000,
        "note": ["none given"] * 6000 + [f"call {row} about the bill" for row in late],
        "area": ["75001"] * 17_999 + ["01234"],
        "price": ["2"] * 6000 + [f"{row},5" for row in late],
        "user_id": list(range(6000)) * 3,
        "n": range(18_000),
        "outcome": ["7"] * 17_998 + ["007", "other"],
    }
    stream = stream_of(written(tmp_path, pd.DataFrame(columns).to_csv(index=False, sep=";")))
    categories = dict.fromkeys(["size", "area", "user_id"], "category")
    assert kinds(stream) == categories | {"note": "text", "price": "number", "n": "unused"}
    assert stream.schema.labels == ["7", "007", "other"]
    rows = "".join(f"{row * 7};x\n" for row in range(30_000))
    refuses(r"line 30002.*stream\.decimal", written(tmp_path, f"a;outcome\n{rows}1.234;x\n"))


@pytest.mark.long
def test_a_run_resumes_with_the_guesses_that_it_began_with(tmp_path, monkeypatch):
    x = np.random.default_rng(0).normal(size=(200, 1))
    frame = features_of(x, (50 + 6 * x[:, 0]).astype(int)).assign(town=[f"t{row // 10}" for row in range(200)])
    config = oddl_jax.get_config("custom", {"method": "ridge", "stream.path": str(saved(tmp_path, frame))})
    config = config.override({"stream.target": "outcome"})
    with monkeypatch.context() as earlier:
        earlier.setattr(layout, "CATEGORY_WIDTHS", (16,))
        earlier.setattr(table_streams, "refuse_quantity", lambda *_: None)
        results = oddl_jax.train(config, tmp_path / "run", quiet=True)
    assert oddl_jax.train(config, tmp_path / "run", quiet=True) == json.loads(json.dumps(results))
    with pytest.raises(OddlError, match="quantity"):
        oddl_jax.train(config, tmp_path / "new", quiet=True)
    assert not (tmp_path / "new").exists()


def test_labels_or_a_header_are_not_lost(tmp_path):
    refuses(r"stream\.header=false", written(tmp_path, "1.5,7\n2.5,8\n"), labelled=False, target="")
    arrays = {"x_train": np.eye(2), "labels": np.arange(2)}
    with pytest.warns(UserWarning):
        assert_refused("Name them y_train", arrays)
