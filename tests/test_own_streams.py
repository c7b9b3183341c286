"""Orders, validation and fractions on every source of a user's rows. Each row's first value is its number."""

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, blobs
from PIL import Image
from streams import assert_refused, open_stream, rows_of

import oddl_jax
from oddl_jax import OddlError, get_config

ROWS = 120
NAMES = np.array(["fox", "ant", "eel", "cat", "dog", "bee"])
LABELS = NAMES[np.arange(ROWS) % 6]
NUMBERS = np.random.default_rng(0).permutation(ROWS)
X = np.stack([NUMBERS, np.ones(ROWS)], 1)
LABEL_OF = dict(zip(NUMBERS.tolist(), LABELS.tolist(), strict=True))


@pytest.fixture(scope="module", params=["python", "npz", "npy", "csv", "images"])
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "python":
        return {"data": (X, LABELS)}
    if request.param == "npz":
        np.savez(folder / "d.npz", x_train=X, y_train=LABELS)
    elif request.param == "csv":
        pd.DataFrame({"size": NUMBERS + 0.25, "target": LABELS}).to_csv(folder / "d.csv", index=False)
    elif request.param == "npy":
        np.save(folder / "x_train.npy", X)
        np.save(folder / "y_train.npy", LABELS)
    else:
        for number, label in LABEL_OF.items():
            (folder / label).mkdir(exist_ok=True)
            Image.new("L", (4, 4), number).save(folder / label / f"{number}.png")
    return {"path": str(next(folder.glob("d.*"), folder))}


def numbers_of(x):
    return x.reshape(len(x), -1)[:, 0].astype(int).tolist()


def read(stream, offset=0):
    """The rows' numbers and labels, after checking that each row still has its own label."""
    x, y = rows_of(stream, offset)
    labels = [stream.schema.labels[number] for number in y]
    assert labels == [LABEL_OF[number] for number in numbers_of(x)] and len(y) == stream.length - offset
    return numbers_of(x), labels


@pytest.mark.parametrize("order", ["file", "split", "fuzzy", "shuffled"])
def test_validation_rows_are_scored_and_not_learned(source, order):
    stream = open_stream(**source, order=order, validation=0.25)
    learned, labels = read(stream)
    held = numbers_of(stream.test.take(np.arange(30)))
    assert sorted(learned + held) == list(range(ROWS))
    assert [stream.schema.labels[number] for number in stream.test.y] == [LABEL_OF[number] for number in held]
    assert stream.schema.labels == list(dict.fromkeys(labels))  # numbered as they arrive
    assert read(stream, 17)[0] == learned[17:]
    assert numbers_of(open_stream(**source, seed=1, order=order, validation=0.25).test.take(np.arange(30))) == held


def test_tasks_take_the_labels_in_sorted_order(source):
    stream = open_stream(**source, order="split", validation=0.25, visits=2)
    tasks = np.split(np.array(read(stream)[1]), stream.task_ends[:-1])
    assert [sorted(set(task)) for task in tasks] == [["ant", "bee"], ["cat", "dog"], ["eel", "fox"]] * 2
    assert stream.ended_tasks == (0, 1, 2, 0, 1, 2)
    assert stream.test.groups.tolist() == [sorted(NAMES).index(stream.schema.labels[y]) // 2 for y in stream.test.y]


@pytest.mark.parametrize("order", ["file", "drift", "split"])
def test_a_fraction_of_the_rows(source, order):
    everything = read(open_stream(**source))[0]
    some = read(open_stream(**source, order=order, fraction=0.5))[0]
    if order == "split":
        assert 45 < len(some) < 75
    else:
        assert len(some) == 60 and some == [number for number in everything if number in some]


def test_validation_of_a_drift_stream_is_its_first_rows(source):
    assert read(open_stream(**source, order="drift", validation=0.25))[0] == read(open_stream(**source))[0][:30]


def test_a_permuted_stream_shares_its_permutations_with_its_test_rows():
    row = np.arange(9.0)[None] + 300
    stream = open_stream({"x_train": row, "y_train": [1], "x_test": row, "y_test": [1]}, order="permuted")
    x = np.concatenate([x for x, _ in stream.read(0)])
    np.testing.assert_array_equal(x, stream.test.take(np.arange(10)))
    assert len(np.unique(x, axis=0)) == 10


def test_tasks_by_class_for_a_learner_that_is_given_no_labels():
    stream = open_stream((X, LABELS), order="split", classes_per_task=1, labelled=False)
    x, y = rows_of(stream)
    assert [LABEL_OF[number] for number in numbers_of(x)] == sorted(LABELS) and not y.any()
    assert stream.spec.num_classes == 0


@pytest.mark.long
def test_task_numbers_reach_the_scorer_and_not_the_learner(tmp_path):
    x, y = blobs([1, 0, 2], 101)
    x_test, y_test = blobs(rows=30, seed=1)
    plain = {"x_train": x, "y_train": y, "x_test": x_test, "y_test": y_test}
    tasks = {"task_train": 10 * (y // 2), "task_test": 10 * (y_test // 2)}
    config = get_config("custom", {"method": "finetune", "expert.width": 16, "expert.learning_rate": 0.05})
    found = oddl_jax.train(config, tmp_path / "tasks", data=plain | tasks, quiet=True)
    without = oddl_jax.train(config, tmp_path / "plain", data=plain, quiet=True)
    np.testing.assert_array_equal(*(oddl_jax.load(tmp_path / name).predict_proba(x) for name in ("tasks", "plain")))
    matrix = np.array(found["accuracy_matrix"])
    assert matrix[0, 1] > 90 and matrix[0, 0] == matrix[1, 2] == 0 and matrix[-1].tolist() == found["accuracy_per_task"]
    assert "accuracy_matrix" not in without and 0 < without["anytime_accuracy"] <= 100
    with pytest.raises(OddlError, match="its data"):
        oddl_jax.train(config, tmp_path / "plain", data=plain | {"y_test": y_test[::-1]}, quiet=True)


@pytest.mark.long
def test_every_task_is_evaluated_whatever_the_number_of_evaluations(tmp_path):
    config = get_config("split_digits", SMALL | {"method": "oddl_s2", "run.evaluations": 1, "run.evaluation_rows": 1})
    found = oddl_jax.train(config.override({"expert.updates": 1}), tmp_path, quiet=True)
    assert np.isfinite(np.array(found["accuracy_matrix"], float)).all() and len(found["accuracy_matrix"]) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": {"x_train": X}, "order": "split"}, "needs labels or task_train"),
        ({"data": (X[:2], LABELS[:2]), "validation": 0.1}, "leaves none to score"),
        ({"data": {"x_train": X, "task_train": [1, 2]}}, "its tasks need that shape"),
        ({"data": {"x_train": X, "task_train": NUMBERS % 2, "x_test": X, "task_test": NUMBERS % 3}}, "the task 2"),
        ({"data": [X, LABELS]}, "a pair"),
        ({"data": (X, LABELS), "path": "d.npz"}, "not both"),
    ],
    ids=range(6),
)
def test_what_cannot_be_arranged_is_named(options, message):
    assert_refused(message, **options)
