"""No row vanishes, no folder is taken for what it is not, and a long questionnaire is learned."""

import numpy as np
import pandas as pd
import pytest
from helpers import oddl, results
from PIL import Image
from test_custom_data import read as read_folder
from test_tables import CLEAN, EXPECTED, read, stream_of, written

from oddl_jax import OddlError, OnlineClassifier

RANDOM = np.random.default_rng(0)
BITS = pd.DataFrame(RANDOM.integers(0, 2, (400, 2)))
ANSWERS = pd.DataFrame(RANDOM.choice(["yes", "no"], (400, 2)), columns=["yes", "no"])
RIDGE = ["--method=ridge", "--set=gate.filters=8", "--quiet"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("frame", [BITS, BITS[BITS[0] != BITS[1]], ANSWERS], ids=["bits", "opposites", "words"])
def test_rows_that_equal_the_header_are_learned(frame, suffix, tmp_path):
    path = tmp_path / f"t.{suffix}"
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path, index=False)
    assert read(path, target=str(frame.columns[1]))[1] == frame.iloc[:, 1].tolist()


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_files_that_were_joined_read_as_one(start, tmp_path):
    header, first, *rest = CLEAN.splitlines(keepends=True)
    with pytest.warns(UserWarning, match="line 3: this repeats the header"):
        x = read(written(tmp_path, "".join([header, first, start + header.upper(), *rest])))[0]
    np.testing.assert_allclose(x, EXPECTED, atol=1e-6)
    words = "colour,outcome\n" + "red,hot\nblue,cold\n" * 10
    with pytest.warns(UserWarning, match="repeats the header"):
        assert read(written(tmp_path, words + start + words))[1] == ["hot", "cold"] * 20


@pytest.mark.parametrize("part", ["0,1\n0.5,1\n1.5,0\n", "a,1\nred,hot\nblue,cold\n"])
def test_a_line_that_could_be_a_header_or_a_row_stops_training(part, tmp_path):
    with pytest.raises(OddlError, match=r"line 4: .*a row of data or a repeated header"):
        stream_of(written(tmp_path, part * 2), target="1")


@pytest.fixture(scope="module")
def bits_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bits")
    BITS.to_csv(folder / "t.csv", index=False)
    assert oddl("train", f"--data={folder}/t.csv", "--target=1", f"--workdir={folder}/run", *RIDGE) == 0
    return folder / "run"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "content", "kept"),
    [
        ("alone.csv", "0\n0\n", ["0"]),
        ("gaps.csv", "0\n\n1\n\n\n0\n\n", ["", "1", "", "", "0"]),
        ("pandas.csv", '0\n1\n""\n', ["1", ""]),
        ("empty_rows.csv", "0,1\n,\n0,1\n\n1,\n,\n", ["", "0", "1", ""]),
        ("unsure.csv", "0,1\n0.5,3\n0,1\n", ["0.5", "0"]),
        ("indexed.csv", ",0\n0,1\n1,0\n", ["1", "0"]),
        ("rows.jsonl", '{"0": 1}\n{}\n', ["1", ""]),
        ("sheet.xlsx", pd.DataFrame({0: [1, None, 0]}), ["1", "", "0"]),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_every_row_gets_a_prediction(name, content, kept, bits_model, tmp_path):
    if name.endswith("xlsx"):
        content.to_excel(tmp_path / name, index=False)
    else:
        written(tmp_path, content, name)
    flags = [f"--workdir={bits_model}", f"--data={tmp_path / name}", f"--output={tmp_path}/out.csv", "--keep=0"]
    assert oddl("predict", *flags) == 0
    assert pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)["0"].tolist() == kept


def test_a_test_row_without_a_label_keeps_its_place_among_the_predictions(tmp_path):
    BITS.assign(label=BITS[0]).drop(columns=1).to_csv(tmp_path / "train.csv", index=False)
    written(tmp_path, "0,label\n1,1\n0,\n1,\n0,0\n", "test.csv")
    flags = [f"--data={tmp_path}/train.csv", f"--test_data={tmp_path}/test.csv", f"--workdir={tmp_path}/run"]
    assert oddl("train", *flags, *RIDGE) == 0
    assert np.load(tmp_path / "run/predictions.npy").tolist() == [1, 0, 1, 0]
    assert results(tmp_path / "run")["accuracy"] == 100


def photos(root, *folders):
    """Two images in each folder: dark if it is of cats, and else bright."""
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for name in ("1", "2"):
            Image.new("L", (4, 4), 20 if "cat" in folder else 200).save(root / folder / f"{name}.png")
    return root


def with_classes(*parents, ending=""):
    return [f"{parent}/{name}{ending}" for parent in parents for name in ("cat", "dog")]


@pytest.mark.filterwarnings("ignore:.*not used")
@pytest.mark.parametrize(
    "folders",
    [
        with_classes("Training", "Testing"),
        with_classes("trainingSet", "test_set"),
        with_classes("train", "valid", "test"),
        [*with_classes("train", "valid"), "test/unknown"],
        [*with_classes("seg_train/seg_train", "seg_test/seg_test"), "seg_pred/seg_pred"],
        with_classes("archive/pets/TRAIN", "archive/pets/VAL"),
        [*with_classes("train", "val", ending="/images"), "test/images"],
    ],
    ids=range(7),
)
def test_splits_are_no_classes(folders, tmp_path):
    x, labels, stream = read_folder(photos(tmp_path, *folders))
    assert labels == ["cat", "cat", "dog", "dog"] and x[:, 0, 0, 0].tolist() == [20, 20, 200, 200]
    assert stream.test.y.tolist() == [0, 0, 1, 1]


def test_tiny_imagenet_is_scored_on_its_annotated_images(tmp_path):
    photos(tmp_path, *with_classes("train", ending="/images"), "val/images", "test/images")
    with pytest.warns(UserWarning, match="no labels, so it is not scored"):
        assert read_folder(tmp_path)[2].test is None
    (tmp_path / "val/val_annotations.txt").write_text("2.png\tcat\t0\t0\t4\t4\n1.png\tdog\t0\t0\t4\t4\n")
    with pytest.warns(UserWarning, match="test is not used"):
        assert read_folder(tmp_path)[2].test.y.tolist() == [1, 0]


@pytest.mark.parametrize(
    "folders",
    [with_classes("apprendre", "essai"), [*with_classes("訓練"), "試験/images"], ["cat/a", "cat/b", "dog/a", "dog/b"]],
    ids=range(3),
)
def test_folders_that_could_mean_two_things_stop_the_run(folders, tmp_path):
    with pytest.raises(OddlError, match=r"--test_data.*stream\.order=domains.*stream\.categorical=y"):
        read_folder(photos(tmp_path, *folders))
    labels = stream_of(tmp_path, order="file", categorical="y").schema.labels
    assert set(labels) == {folder.partition("/")[0] for folder in folders}


@pytest.mark.parametrize(
    "folders",
    [["car", "train"], ["cat/manx", "cat/rex", "dog/pug", "dog/chow"], ["bullet train", "cat", "dog", "test tube"]],
)
def test_classes_stay_classes(folders, tmp_path):
    assert set(read_folder(photos(tmp_path, *folders))[1]) == {folder.partition("/")[0] for folder in folders}


def test_linked_class_folders_are_read(tmp_path):
    photos(tmp_path, "pets/cat", "elsewhere")
    (tmp_path / "pets/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "pets/cat/all").symlink_to(tmp_path / "pets")
    assert read_folder(tmp_path / "pets")[1] == ["cat", "cat", "dog", "dog"]


def test_test_classes_that_are_never_learned_are_named(tmp_path):
    photos(tmp_path, *with_classes("train"), "test/katze", "test/hund")
    with pytest.raises(OddlError, match=r"no test row is of a class that is learned.*'cat', 'dog'"):
        read_folder(tmp_path)
    with pytest.warns(UserWarning, match="4 test rows are of classes that are never learned"):
        read_folder(photos(tmp_path, "test/cat"))


def questionnaire(questions, answers, rows=300):
    table = pd.DataFrame(np.random.default_rng(0).choice(answers, (rows, questions))).add_prefix("q")
    return table.assign(outcome=np.where(table.q7 == answers[0], "first", "other"))


@pytest.mark.parametrize(
    ("questions", "answers", "features"), [(216, "ab", 648), (400, "abcde", 2000), (1500, "ab", 1500)]
)
def test_the_answers_of_a_long_questionnaire_stay_apart(questions, answers, features, tmp_path):
    table = questionnaire(questions, list(answers), rows=60)
    x = read(written(tmp_path, table.to_csv(index=False)))[0]
    assert x.shape[1] == features
    first = x[:, : features // questions]
    assert len(np.unique(first, axis=0)) == len(answers) == len(set(zip(map(bytes, first), table.q0, strict=True)))


def test_later_answers_get_features_of_their_own(tmp_path):
    table = questionnaire(216, ["a", "b"], rows=60)
    x, _, stream = read(written(tmp_path, table.to_csv(index=False)))
    later = pd.concat([table, table.assign(q0=list("cdefg") * 12)])
    wider = read(written(tmp_path, later.to_csv(index=False)), stream.schema)[0]
    np.testing.assert_array_equal(wider[:60, : x.shape[1]], x)
    assert wider.shape[1] == x.shape[1] + 5 and set(np.unique(wider)) == {0, 1} and (wider.sum(1) == 216).all()


@pytest.mark.long
def test_a_long_questionnaire_is_learned():
    table = questionnaire(200, ["agree", "disagree"], rows=900)
    y = table.pop("outcome")
    assert OnlineClassifier("ridge").fit(table[:700], y[:700]).score(table[700:], y[700:]) > 0.9


@pytest.mark.parametrize(("value", "columns", "message"), [("2024-01-05", 400, "2,400 usable"), ("0.5", 2100, "2,100")])
def test_a_table_past_the_limit_can_be_inspected(value, columns, message, tmp_path, capsys):
    frame = pd.DataFrame([[value] * columns] * 2).add_prefix("c").assign(outcome=["a", "b"])
    path = written(tmp_path, frame.to_csv(index=False))
    with pytest.raises(OddlError, match="2,000"):
        stream_of(path)
    assert oddl("inspect", f"--data={path}", "--target=outcome") == 0
    lines = capsys.readouterr().out.splitlines()
    assert message in lines[0] and "cannot be learned" in lines[0] and len(lines) > columns
