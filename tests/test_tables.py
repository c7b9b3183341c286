import bz2
import dataclasses
import gzip
import hashlib
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import oddl
from streams import assert_refused, open_stream, rows_of

from oddl_jax import OddlError, OnlineClassifier
from oddl_jax.data.preprocessing.vectorizer import Vectorizer
from oddl_jax.data.readers.chunks import from_record

pytestmark = pytest.mark.core
CLEAN = """id,when,price,size,colour,outcome
7,2024-01-05,1.5,1200,red,yes
9,2024-01-06,,3,blue,no
12,2024-01-07,-0.25,40,,yes
"""
ONE_HOT = np.eye(16)


def day(weekday, of_year):
    angles = 2 * np.pi * np.array([0, weekday / 7, of_year / 365.25])
    return np.stack([np.sin(angles), np.cos(angles)], 1).ravel()


EXPECTED = np.float32(  # colour, price, size, when
    [
        [*ONE_HOT[0], 1.5, 1200, *day(4, 4)],
        [*ONE_HOT[1], np.nan, 3, *day(5, 5)],
        [*0 * ONE_HOT[0], -0.25, 40, *day(6, 6)],
    ]
)
ARFF = """% a comment
@RELATION r
@attribute id numeric
@attribute when date "yyyy-MM-dd"
@attribute price REAL
@attribute size integer
@attribute colour {red, blue}
@attribute outcome {yes, no}
@data
""" + CLEAN.split("\n", 1)[1].replace(",,", ",?,")
FRAME = pd.read_csv(io.StringIO(CLEAN), parse_dates=["when"])
HEAD, DATA = ARFF.split("@data\n")


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return content.getvalue()


def zipped(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("rows.csv", text)
    return content.getvalue()


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME_AS_CLEAN = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "european.csv": EUROPEAN,
    "grouped.csv": EUROPEAN.replace("1200", "1.200"),
    "quoted.csv": CLEAN.replace("1200", '"1,200"').replace("1.5", "$1.50"),
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank.csv": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
    "titled.csv": "Sales, by outcome\nexported 2024\n\n" + CLEAN,
    "hinted.csv": "sep=;\n" + EUROPEAN,
    "spaced.csv": CLEAN.replace(",", " , "),
    "case.csv": CLEAN.replace("outcome", "Outcome").replace(",,yes", ",N/A,YES").replace("blue", "Blue"),
    "dates.csv": CLEAN.replace("2024-01-0", "Jan 0")
    .replace("05,", "05 2024,")
    .replace("06,", "06 2024,")
    .replace("Jan 07", "7.1.24"),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "units.csv": CLEAN.replace("1200", "1200 kg").replace(",3,", ",3kg,").replace(",40,", ",40 kg,"),
    "serial.csv": CLEAN.replace("2024-01-05", "45296").replace("2024-01-06", "45297").replace("2024-01-07", "45298"),
    "indexed.csv": FRAME.to_csv(),
    "weka.arff": ARFF,
    "moa.arff": HEAD + "@data\n" + DATA.replace("\n", ",\n"),
    "spaces.arff": HEAD.replace(" ", "\t") + "@data\n" + DATA.replace(",", " \t"),
    "remarks.arff": ARFF.replace("\n", " % it's checked\n").replace("red,yes", "'red',yes"),
    "rows.csv.gz": gzip.compress(CLEAN.encode()),
    "rows.csv.bz2": bz2.compress(CLEAN.encode()),
    "rows.arff.xz": lzma.compress(ARFF.encode()),
    "rows.csv.zip": zipped(CLEAN),
    "rows.jsonl": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "epochs.jsonl": FRAME.assign(when=FRAME.when.map(pd.Timestamp.timestamp)).to_json(orient="records", lines=True),
    "typed.parquet": FRAME.to_parquet(),
    "indexed.parquet": FRAME.set_index([[5, 5, 2], ["a", "b", "a"]]).to_parquet(),
    "sheets.xlsx": workbook(notes=pd.DataFrame({"read me": ["first"]}), rows=FRAME),
}


def stream_of(path, schema=None, **changes):
    return open_stream(schema=schema, **{"config": "drift", "path": str(path), "target": "outcome"} | changes)


def refuses(message, path, **changes):
    assert_refused(message, **{"config": "drift", "path": str(path), "target": "outcome"} | changes)


def read(path, schema=None, **changes):
    stream = stream_of(path, schema, **changes)
    x, y = rows_of(stream)
    return x, [stream.schema.labels[number] if number >= 0 else None for number in y], stream


def written(folder, text, name="t.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_files_as_people_save_them_give_the_clean_result(name, tmp_path):
    x, labels, _ = read(written(tmp_path, SAME_AS_CLEAN[name], name))
    np.testing.assert_allclose(x, EXPECTED, atol=1e-6)
    assert labels == ["yes", "no", "yes"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,outcome\n", "no rows"),
        (CLEAN[:-9], "line 4: 3 fields"),
        (CLEAN.replace("1.5", "1,5"), "line 2: 7 fields"),
        (CLEAN.replace("outcome", "result"), "no columns are named 'outcome'.*'result'"),
        (CLEAN.replace("size", "price"), "2 columns are named 'price'"),
        (CLEAN.replace("1200", "-inf"), "line 2, column 'size'.*infinite"),
        (CLEAN.replace("1200", "12O0"), "line 2, column 'size'.*not a number"),
        ("a,outcome\n1,\n2,?\n", "no row has a label"),
        ("a,outcome\n1,2\n2,2.5\n", "line 3.*continuous"),
        ("a;outcome\n1,234;x\n2;y\n", "line 2: '1,234' could be 1234 or 1.234"),
        (CLEAN.encode("utf-16"), "not UTF-8.*stream.encoding=cp1252"),
        ("a,outcome\n" + "".join(f"{i % 7},c{i}\n" for i in range(1100)), "line 1026: more than 1,024 classes"),
        (",".join(["outcome", *map(str, range(2500))]) + "\n", "limit is 2,000"),
    ],
    ids=range(14),
)
def test_bad_tables_name_the_file_the_place_and_the_cause(content, message, tmp_path):
    refuses(f"t.csv.*{message}", written(tmp_path, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.parquet", b"PAR1 cut short"),
        ("t.arff", ARFF[:-12]),
        *[(name, SAME_AS_CLEAN[name][:-20]) for name in ("rows.csv.gz", "rows.arff.xz", "sheets.xlsx")],
    ],
    ids=range(5),
)
def test_truncated_files(name, content, tmp_path):
    refuses(f"{name}.*cut short", written(tmp_path, content, name))


def test_an_ambiguous_decimal_mark_can_be_stated(tmp_path):
    path = written(tmp_path, "a;outcome\n1,234;x\n")
    assert [read(path, decimal=mark)[0].item() for mark in ("point", "comma")] == pytest.approx([1234, 1.234])


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        ("1 NA 2 - null", [1, None, 2, None, None]),
        ("True ? FALSE", [True, None, False]),
        ("hi N/A None", ["hi", None, "None"]),
        ("1000 -5 1000.0", [1000, -5, 1000]),
        ("007 7 007", ["007", "7", "007"]),
        ("a A None", ["a", "A", "None"]),
    ],
)
def test_labels_come_back_as_written(texts, labels, tmp_path):
    assert read(written(tmp_path, "a,outcome\n" + "".join(f"0.5,{text}\n" for text in texts.split())))[1] == labels


def test_two_files_encode_as_their_join_and_columns_match_by_name(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.random(12_000),
            "kind": [f"k{i // 100 % 40}" for i in range(12_000)],
            "outcome": np.arange(12_000) // 2500,
        }
    )
    whole, labels, _ = read(written(tmp_path, frame.to_csv(index=False)))
    first, first_labels, stream = read(written(tmp_path, frame[:3000].to_csv(index=False)))
    later = frame[3000:].iloc[:, ::-1].rename(columns=str.upper)
    second, second_labels, _ = read(written(tmp_path, later.to_csv(index=False)), stream.schema)
    np.testing.assert_array_equal(np.concatenate([first, second]), whole)
    assert first_labels + second_labels == labels and len(np.unique(whole[:, 1:], axis=0)) == 40


def test_settings_say_how_a_file_is_written(tmp_path):
    accented = CLEAN.replace("yes", "sí")
    assert read(written(tmp_path, accented.encode("cp1252")), encoding="cp1252")[1] == ["sí", "no", "sí"]
    bare = written(tmp_path, "1,5;7;a\n2,5;8;b\n")
    assert read(bare, header=False, target="3")[0].tolist() == [[1.5, 7], [2.5, 8]]
    refuses(r"stream\.header=false", written(tmp_path, "1.5,7,a\n2.5,8,b\n"))
    months = written(tmp_path, workbook(may=FRAME, june=FRAME[:2]), "t.xlsx")
    assert read(months, sheet="June")[1] == ["yes", "no"]
    refuses(r"'may', 'june'.*stream\.sheet", months)


def test_without_labels_a_saved_index_does_not_hide_the_header(tmp_path):
    path = written(tmp_path, ",a,b\n0,1.5,2\n1,2.5,7\n")
    assert np.concatenate([x for x, _ in stream_of(path, labelled=False, target="").read(0)]).tolist() == [
        [1.5, 2],
        [2.5, 7],
    ]


def test_day_and_month_are_settled_by_any_row_or_the_setting_and_never_guessed(tmp_path):
    early = "when,outcome\n" + "05/01/2024 06:00,a\n" * 5001
    friday = day(4, 4)[2:]
    np.testing.assert_allclose(read(written(tmp_path, early + "13/01/2024,b\n"))[0][0, 2:], friday, atol=1e-6)
    np.testing.assert_allclose(read(written(tmp_path, early), date_order="day_first")[0][0, 2:], friday, atol=1e-6)
    refuses(r"line 2, column 'when'.*stream\.date_order", written(tmp_path, early))


RANDOM = np.random.default_rng(0)
GUESSES = {
    "heat_index": (RANDOM.random(300), "number"),
    "price_index": (RANDOM.permutation(10_000)[:300], "number"),
    "day_sales": (RANDOM.integers(30_000, 50_000, 300), "number"),
    "open": (RANDOM.random(300) > 0.5, "number"),
    "orderId": (RANDOM.permutation(10_000)[:300], "unused"),
    "n": (np.arange(300), "unused"),
    "token": ([f"{i * 7919:x}z" for i in range(300)], "unused"),
    "shop_id": (RANDOM.integers(40, size=300), "category"),
    "area": ([f"{i:05}" for i in RANDOM.integers(9000, 11_000, 300)], "category"),
    "region": (RANDOM.choice(["NA", "None"], 300), "category"),
    "plan": (RANDOM.choice(["pay as you go, by card", "by the month, in advance"], 300), "category"),
    "note": ([f"call {i} about the bill" for i in range(300)], "text"),
    "备注": ([f"包裹{i}没有送到" for i in range(300)], "text"),
    "created_at": (RANDOM.integers(1.6e9, 1.7e9, 300), "date"),
    "opens": ([f"{i % 24}:30" for i in range(300)], "date"),
}


def kinds(stream):
    named = [column for column in stream.schema.columns if column["name"] and column["kind"] != "words"]
    return {column["name"]: column["kind"] for column in named}


def test_guesses_rest_on_values_and_can_be_overruled(tmp_path):
    frame = pd.DataFrame({name: values for name, (values, _) in GUESSES.items()}).assign(outcome="a")
    path = written(tmp_path, frame.to_csv(index=False))
    assert kinds(stream_of(path)) == {name: kind for name, (_, kind) in GUESSES.items()}
    chosen = kinds(
        stream_of(path, numeric="N,area", text="plan", dates="day_sales", categorical="token", ignore="note")
    )
    expected = {
        "n": "number",
        "area": "number",
        "plan": "text",
        "day_sales": "date",
        "token": "category",
        "note": "unused",
    }
    assert chosen.items() >= expected.items()
    refuses("in both", path, numeric="area", text="area")


def test_parquet_keeps_the_types_of_a_frame(tmp_path):
    frame = pd.DataFrame(
        {"grade": pd.Categorical([3, 1]), "wait": pd.to_timedelta([90, None], "s"), "tags": [[1], [2]]}
    )
    x, _, stream = read(written(tmp_path, frame.assign(outcome=[1, 2]).to_parquet(), "t.parquet"))
    assert kinds(stream) == {"grade": "category", "wait": "number", "tags": "unused"}
    np.testing.assert_array_equal(x, [[*ONE_HOT[0], 90], [*ONE_HOT[1], np.nan]])


def test_thousands_of_categories_stay_apart(tmp_path):
    shops = np.random.default_rng(0).integers(3000, size=6000)
    x = read(written(tmp_path, "shop,outcome\n" + "".join(f"s{shop},a\n" for shop in shops)))[0]
    assert len({row.tobytes() for row in x}) == len(set(shops))


def test_sparse_rows_with_any_vocabulary_have_a_bounded_schema(tmp_path):
    lines = [
        json.dumps({"load": 0.5, "outcome": "a"} | {f"w{20 * row + i}": 1 for i in range(20)}) for row in range(1000)
    ]
    x, _, stream = read(written(tmp_path, "\n".join(lines), "t.jsonl"))
    assert x.shape == (1000, 1025) and len(json.dumps(stream.schema.columns)) < 20_000
    assert (x[:, 0] == 0.5).all() and (np.count_nonzero(x, axis=1) > 15).all()


def test_a_column_that_fills_late_is_judged_by_its_values(tmp_path):
    rows = [{"a": 0.5, "outcome": "x"}] * 5100 + [{"a": 0.5, "site": "north", "outcome": "x"}]
    assert kinds(stream_of(written(tmp_path, pd.DataFrame(rows).to_csv(index=False))))["site"] == "category"
    assert kinds(stream_of(written(tmp_path, "\n".join(map(json.dumps, rows)), "t.jsonl")))["site"] == "category"


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        (CLEAN, {}, "already learned"),
        (CLEAN.replace("id,", "weight,"), {}, "not used.*'weight'"),
        (CLEAN + "1,,,,,no\n", {}, "line 5: the row has no value"),
        (CLEAN + "Total,,1.25,1243,,\n", {}, "line 5.*totals"),
        (CLEAN, {"ignore": "sise"}, "names no column.*'sise'"),
        ("", {}, "no rows"),
        (CLEAN.split("\n")[0], {}, "no rows"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore")
def test_a_continued_run_warns(content, changes, message, tmp_path):
    schema = stream_of(written(tmp_path, CLEAN)).schema
    with pytest.warns(UserWarning, match=message):
        stream = stream_of(written(tmp_path, content, "next.csv"), schema, **changes)
    assert sum(len(y) for _, y in stream.read(0)) == stream.length == max(len(content.splitlines()) - 1, 0)
    assert stream.schema.labels == ["yes", "no"] and stream.schema.shape == schema.shape


def test_a_continued_run_ignores_a_feature_but_cannot_make_it_the_target(tmp_path):
    schema = stream_of(written(tmp_path, CLEAN)).schema
    later = written(tmp_path, CLEAN.replace("1200", "broken"))
    with pytest.warns(UserWarning, match="'size'.*read as missing"):
        assert np.isnan(read(later, schema, ignore="Size")[0][:, 17]).all()
    with pytest.raises(OddlError, match="'colour' as a feature"):
        stream_of(later, schema, target="Colour")


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        (CLEAN.replace("2024-01-06", "soon"), {}, "line 3.*'soon' is no date"),
        (CLEAN + "Total,,1.25,1243,,2\n", {}, "line 5.*totals.*stream.categorical=id"),
        (CLEAN + ",Total,1.25,1243,,\n", {}, "line 5.*totals"),
        (CLEAN.replace(",no", ",NA"), {}, "'NA' could be a class.*stream.categorical=outcome"),
        (CLEAN, {"categorical": "size"}, "cannot change the column 'size'"),
        (CLEAN, {"labelled": False}, "stream.labelled must stay"),
    ],
    ids=range(6),
)
def test_a_continued_run_stops(content, changes, message, tmp_path):
    schema = stream_of(written(tmp_path, CLEAN)).schema
    with pytest.raises(OddlError, match=message):
        stream_of(written(tmp_path, content, "next.csv"), schema, **changes)


def test_a_format_1_schema_keeps_its_encoding(tmp_path):
    columns = [
        {"name": "size", "kind": "number"},
        {
            "name": "site",
            "kind": "category",
            "values": list("abcdefghijklmno"),
            "hashed": True,
            "width": 16,
            "coding": "dense",
            "spelling": {"keeps_point": False},
        },
    ]
    schema = stream_of(written(tmp_path, CLEAN)).schema
    schema = dataclasses.replace(schema, labels=["True", "False"], shape=[17], columns=columns)
    rows = "site,size,outcome\nB,1,true\nNA,2,FALSE\nStraße,3,True\nzeta,4,True\n"
    x, labels, stream = read(written(tmp_path, rows), schema)
    bits = np.unpackbits(np.frombuffer(hashlib.sha256(b"zeta").digest(), np.uint8))[:16]
    np.testing.assert_array_equal(x[:, 1:], [ONE_HOT[1], 0 * ONE_HOT[0], ONE_HOT[15], bits / 2 - 0.25])
    assert labels == ["True", "False", "True", "True"] and stream.schema.columns[1]["values"][-1] == "straße"


def test_a_boolean_finds_the_class_that_is_written_like_it_and_a_null_is_no_class():
    x = np.eye(5)
    model = OnlineClassifier("ridge", settings={"gate.filters": 8}).fit(x[[0, 1] * 5], ["True", "False"] * 5).model_
    model = model.learn(x[[2, 3, 3, 4] * 5], [False, None, pd.NA, np.nan] * 5)
    assert sorted(model.labels) == ["False", "True"] and model.predict(x[:3]).tolist() == ["True", "False", "False"]


def test_inspect_says_what_each_column_becomes_and_why(tmp_path, capsys):
    def inspect(path, *flags):
        assert oddl("inspect", f"--data={path}", *flags) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    path = written(tmp_path, CLEAN + "13,2024-01-08,1,1,red,\n")
    lines = inspect(path, "--target=outcome")
    assert lines[0].endswith("4 rows, 24 features")
    assert lines[1] == "label 'outcome': 2 classes ('yes', 'no'), 1 rows without one"
    assert "id left out it is named like an id, and its whole numbers never repeat 7, 9, 12" in lines
    assert "colour category 16 its values are words or codes red, blue, red" in lines
    assert "stream.categorical" in lines[-1]
    assert "no label column" in inspect(path)

    workdir = f"--workdir={tmp_path / 'run'}"
    assert oddl("train", f"--data={path}", "--target=outcome", "--method=ridge", "--set=gate.filters=8", workdir) == 0
    later = written(tmp_path, "Size,new\n1,2\n", "later.csv")
    assert oddl("inspect", f"--data={later}", workdir) == 1
    assert "needs 'colour', 'price', 'when'" in capsys.readouterr().err
    assert oddl("inspect", f"--data={later}", workdir, "--set=stream.ignore=colour,price,when") == 0
    printed = capsys.readouterr()
    text = " ".join(printed.out.split())
    assert "'price', which is now read as missing" in printed.err
    assert "Size number 1" in text and "new left out" in text and "price missing 1" in text


def test_a_refused_row_adds_nothing_to_the_schema():
    def entries():
        full = {"name": "site", "kind": "category", "width": 1, "values": ["north"]}
        empty = {"name": "team", "kind": "category", "width": 1, "values": []}
        return [full, empty, {"name": "day", "kind": "date", "order": ""}, {"name": "load", "kind": "number"}]

    vectorizer = Vectorizer(entries())
    with pytest.raises(OddlError, match="must be a number"):
        vectorizer.encode(from_record({"site": "south", "team": "a", "day": "31/01/2024", "load": "high"}), extend=True)
    assert vectorizer.entries == entries()
