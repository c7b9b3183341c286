import io

import numpy as np
import pandas as pd
import pytest

from oddl_jax import OddlError, get_config
from oddl_jax.data import cells, sources

CLEAN = """id,when,price,size,colour,outcome
7,2024-01-05,1.5,1200,red,yes
9,2024-01-06,,3,blue,no
12,2024-01-07,-0.25,40,,yes
"""
ONE_HOT = np.eye(cells.CATEGORY_WIDTH)
EXPECTED = np.float32([[1.5, 1200, *ONE_HOT[0]], [np.nan, 3, *ONE_HOT[1]], [-0.25, 40, *0 * ONE_HOT[0]]])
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
    .replace("Jan 07", "7/1/24"),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "weka.arff": ARFF,
}


def read(path, schema=None, **changes):
    changes = {f"stream.{key}": value for key, value in ({"path": str(path), "target": "outcome"} | changes).items()}
    stream = sources.open_stream(get_config("drift", changes).stream, 0, path.parent, schema)
    x, y = map(np.concatenate, zip(*stream.read(0), strict=True))
    return x, [stream.schema.labels[number] for number in y], stream


def written(folder, text, name="t.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize("name", [*SAME_AS_CLEAN, "typed.parquet"])
def test_files_as_people_save_them_give_the_clean_result(name, tmp_path):
    content = SAME_AS_CLEAN.get(name) or pd.read_csv(io.StringIO(CLEAN), parse_dates=["when"]).to_parquet()
    x, labels, _ = read(written(tmp_path, content, name))
    np.testing.assert_array_equal(x, EXPECTED)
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
        (CLEAN.replace("no\n", "\n"), "line 3: the label is missing"),
        ("a,outcome\n1,2\n2,2.5\n", "line 3.*continuous"),
        ("a;outcome\n1,234;x\n2;y\n", "line 2: '1,234' could be 1234 or 1.234"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,outcome\n" + "".join(f"{i % 7},c{i}\n" for i in range(1100)), "line 1026: more than 1,024 classes"),
        (",".join(["outcome", *map(str, range(2500))]) + "\n", "limit is 2,000"),
    ],
    ids=range(14),
)
def test_bad_tables_name_the_file_the_place_and_the_cause(content, message, tmp_path):
    with pytest.raises(OddlError, match=f"t.csv.*{message}"):
        read(written(tmp_path, content))


@pytest.mark.parametrize(("name", "content"), [("t.parquet", b"PAR1 cut short"), ("t.arff", ARFF[:-12])])
def test_truncated_files(name, content, tmp_path):
    with pytest.raises(OddlError, match=f"{name}.*cut short"):
        read(written(tmp_path, content, name))


def test_an_ambiguous_decimal_mark_can_be_stated(tmp_path):
    path = written(tmp_path, "a;outcome\n1,234;x\n")
    assert [read(path, decimal=mark)[0].item() for mark in ("point", "comma")] == pytest.approx([1234, 1.234])


@pytest.mark.parametrize(
    ("texts", "labels"),
    [("1000 -5 1000.0", [1000, -5, 1000]), ("007 7 007", ["007", "7", "007"]), ("a A None", ["a", "A", "None"])],
)
def test_labels_come_back_as_written(texts, labels, tmp_path):
    assert read(written(tmp_path, "a,outcome\n" + "".join(f"0.5,{text}\n" for text in texts.split())))[1] == labels


def test_two_files_encode_as_their_join_and_columns_match_by_name(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.random(12_000), "kind": [f"k{i // 400}" for i in range(12_000)], "outcome": np.arange(12_000) // 2500}
    )
    whole, labels, _ = read(written(tmp_path, frame.to_csv(index=False)))
    first, first_labels, stream = read(written(tmp_path, frame[:3000].to_csv(index=False)))
    second, second_labels, _ = read(
        written(tmp_path, frame[3000:].iloc[:, ::-1].rename(columns=str.upper).to_csv()), stream.schema
    )
    np.testing.assert_array_equal(np.concatenate([first, second]), whole)
    assert first_labels + second_labels == labels and len(np.unique(whole[:, 1:], axis=0)) == 30
