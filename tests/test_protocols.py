"""Class orders, Si-Blurry, domains and the area under the anytime accuracy."""

import hashlib
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, oddl, results
from PIL import Image
from streams import assert_refused, open_stream, rows_of

import oddl_jax
from oddl_jax import OnlineClassifier, get_config
from oddl_jax.experiment.run import Run

PLACES = ["west", "east", "north"]


def numbered_rows(classes, each):
    """Each row's first value is its number."""
    y = np.arange(classes * each) % classes
    x = np.stack([np.arange(len(y)), y], 1) + 0.0
    return {"x_train": x, "y_train": y, "x_test": x[:classes], "y_test": y[:classes]}


def by_task(stream):
    """The rows' first values, and their labels, in each task."""
    x, y = rows_of(stream)
    columns = x.reshape(len(x), -1)[:, 0].astype(int), np.array(stream.schema.labels)[y]
    return [[part.tolist() for part in np.split(column, stream.task_ends[:-1])] for column in columns]


def classes_by_task(stream):
    return [set(labels) for labels in by_task(stream)[1]]


def ridge(**changes):
    settings = {key.replace("__", "."): value for key, value in changes.items()}
    return get_config("custom", {"method": "ridge", "gate.filters": 8} | settings)


def test_the_earlier_orders_draw_what_stored_runs_drew():
    digest = hashlib.sha256()
    for order in ("split", "fuzzy", "permuted", "shuffled"):
        for fraction in (1.0, 0.01):  # the second leaves tasks empty
            options = {"shuffle_classes": True, "renumber_classes": True, "visits": 2, "classes_per_task": 3}
            for seed in range(4):
                stream = open_stream(
                    numbered_rows(10, 40), seed, order=order, fraction=fraction, imbalance=2, **options
                )
                digest.update(repr((by_task(stream), stream.schema.labels, stream.ended_tasks)).encode())
    assert digest.hexdigest()[:16] == "501c967f6b0d5417"


def test_seed_1993_gives_the_published_order_whatever_the_seed_of_the_run():
    options = {"order": "split", "classes_per_task": 1, "class_order_seed": 1993}
    for seed in (0, 1):
        tasks = classes_by_task(open_stream(numbered_rows(100, 2), seed, **options))
        assert tasks[:10] == [{label} for label in (68, 56, 78, 8, 23, 84, 90, 65, 74, 76)]


def test_a_large_first_task_on_a_benchmark(tmp_path):
    options = {"config": "split_digits", "data_dir": tmp_path}
    stream = open_stream(**options, first_task_classes=5, class_order_seed=1993)
    tasks = [{4, 2, 7, 6, 0}, {3, 5}, {8, 9}, {1}]
    assert classes_by_task(stream) == tasks
    assert all(label in tasks[task] for label, task in zip(stream.test.y, stream.test.groups, strict=True))
    assert_refused("10 classes", **options, first_task_classes=11)


@pytest.mark.parametrize(("disjoint", "blurry"), [(0.5, 0.1), (0.3, 0.5), (0.0, 1.0), (1.0, 0.5), (0.5, 0.0)])
def test_si_blurry_keeps_its_two_ratios(disjoint, blurry):
    data = numbered_rows(20, 200)
    moved_shares = []
    sizes = set()
    for seed in range(12):
        stream = open_stream(data, seed, order="si_blurry", disjoint_ratio=disjoint, blurry_ratio=blurry)
        rows, labels = by_task(stream)
        assert sorted(np.concatenate(rows)) == list(range(4000))
        home = stream.test.groups  # the test set has one row of each class
        assert set(home) == set(range(5))
        tasks = np.repeat(stream.ended_tasks, list(map(len, rows)))
        moved = np.concatenate(labels)[home[np.concatenate(labels)] != tasks]
        assert len(set(moved)) <= round(20 * (1 - disjoint))
        assert len(moved) <= round(4000 * (1 - disjoint) * blurry)
        moved_shares.append(len(moved) / 4000)
        sizes.add(tuple(np.bincount(home)))
    # One in five of the rows that are dealt again returns to its own task.
    assert np.mean(moved_shares) == pytest.approx(0.8 * (1 - disjoint) * blurry, rel=0.15)
    assert len(sizes) > 8


def test_si_blurry_with_a_class_order_seed_visits_and_few_classes():
    options = {"order": "si_blurry", "class_order_seed": 3, "visits": 2}
    first, second = (open_stream(numbered_rows(20, 10), seed, **options) for seed in (0, 1))
    assert first.test.groups.tolist() == second.test.groups.tolist() and by_task(first) != by_task(second)
    assert first.ended_tasks == (0, 1, 2, 3, 4) * 2
    with pytest.warns(UserWarning, match="from 5 to 3"):
        assert open_stream(numbered_rows(3, 10), order="si_blurry").ended_tasks == (0, 1, 2)


def domain_table(rows=60):
    """The domain of a row is its number modulo 3."""
    numbers = np.random.default_rng(0).permutation(rows - 3) + 3
    numbers = np.concatenate([[0, 1, 2], numbers])
    labels = np.where(numbers < rows / 2, "low", "high")
    return pd.DataFrame({"size": numbers + 0.25, "place": np.array(PLACES)[numbers % 3], "label": labels})


def domain_source(kind, folder):
    table = domain_table()
    x = table[["size"]].to_numpy()
    if kind == "arrays":
        arrays = {"x": x, "y": table.label.to_numpy(str), "task": table.place.to_numpy(str)}
        return {"data": {f"{name}_{split}": array for name, array in arrays.items() for split in ("train", "test")}}
    if kind == "images":
        for split in ("train", "test"):
            for size, place, label in table.itertuples(index=False):
                (folder / split / place / label).mkdir(parents=True, exist_ok=True)
                Image.new("L", (4, 4), int(size)).save(folder / split / place / label / f"{int(size)}.png")
        return {"path": str(folder)}
    if kind == "labels":
        table = table.assign(label=table.place + "/" + table.label).drop(columns="place")
    table = table.rename(columns={"place": "Domain"}) if kind == "usual column" else table
    table.to_csv(folder / "train.csv", index=False)
    table[::-1].to_csv(folder / "test.csv", index=False)
    paths = {"path": str(folder / "train.csv"), "test_path": str(folder / "test.csv")}
    return paths | ({"domain": "place"} if kind == "column" else {})


@pytest.mark.parametrize("validation", [0.0, 0.25])
@pytest.mark.parametrize("kind", ["arrays", "images", "column", "usual column", "labels"])
def test_domains_come_in_turn_and_come_back(kind, validation, tmp_path):
    stream = open_stream(**domain_source(kind, tmp_path), order="domains", visits=2, validation=validation)
    order = sorted(PLACES) if kind == "images" else PLACES
    rows, _ = by_task(stream)
    assert [{PLACES[number % 3] for number in task} for task in rows] == [{place} for place in order] * 2
    assert len(set(np.concatenate(rows))) == stream.length == 60 * (1 - validation)
    assert {label.rpartition("/")[2] for label in stream.schema.labels} == {"low", "high"}
    assert len(stream.schema.labels) == (6 if kind == "labels" else 2)
    assert stream.spec.shape == ((4, 4, 1) if kind == "images" else (1,))
    test = stream.test
    numbers = test.take(np.arange(len(test.y))).reshape(len(test.y), -1)[:, 0].astype(int)
    assert [test.domain_names[group] for group in test.groups] == [PLACES[number % 3] for number in numbers]


def test_numbered_domains_rise_and_a_test_domain_may_be_new():
    data = numbered_rows(2, 3) | {"task_train": [10, 10, 9, 9, 2, 2], "task_test": ["7.0", "9.0"]}
    stream = open_stream(data, order="domains")
    assert [set(task) for task in by_task(stream)[0]] == [{4, 5}, {2, 3}, {0, 1}]
    assert stream.test.domain_names == ("2", "9", "10", "7") and stream.test.groups.tolist() == [3, 1]


def test_benchmarks_as_domains_share_their_classes(tmp_path):
    y = np.arange(12) % 3
    for name, shade in (("dark", 10), ("light", 200)):
        x = np.full((12, 4, 4), shade, np.uint8)
        np.savez(tmp_path / f"{name}.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    options = {"config": "split_digits", "data_dir": tmp_path, "order": "domains"}
    stream = open_stream(**options, dataset="light+dark", visits=2)
    assert [set(task) for task in by_task(stream)[0]] == [{200}, {10}] * 2
    assert stream.schema.labels == [0, 1, 2] and stream.test.y.tolist() == [*y, *y]
    assert stream.test.domain_names == ("light", "dark") and stream.test.groups.tolist() == [0] * 12 + [1] * 12
    assert_refused("several data sets", **options, dataset="dark")


def test_the_domain_column_is_scored_by_and_never_a_feature(tmp_path):
    table = domain_table()
    table.to_csv(tmp_path / "train.csv", index=False)
    table.assign(place=["EAST", "south"] * 30).to_csv(tmp_path / "test.csv", index=False)
    table[["size"]].to_csv(tmp_path / "bare.csv", index=False)
    run = tmp_path / "run"
    data = [f"--data={tmp_path}/train.csv", f"--test_data={tmp_path}/test.csv", "--set=stream.domain=place"]
    command = [
        "train",
        *data,
        "--set=stream.order=domains",
        "--method=ridge",
        "--set=gate.filters=8",
        f"--workdir={run}",
    ]
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert oddl(*command) == 0
        model = oddl_jax.load(run)
        np.testing.assert_array_equal(model.predict_proba(table), model.predict_proba(table[["size"]]))
        estimator = OnlineClassifier("ridge", settings={"stream.domain": "place", "gate.filters": 8})
        estimator.fit(table[["size", "place"]], table.label)
        np.testing.assert_array_equal(estimator.predict(table[["size"]]), estimator.predict(table[["size", "place"]]))
    is_right = 100.0 * (np.load(run / "predictions.npy") == table.label)
    assert results(run)["accuracy_per_domain"] == pytest.approx(
        {"east": is_right[::2].mean(), "south": is_right[1::2].mean()}
    )
    assert oddl("predict", f"--workdir={run}", f"--data={tmp_path}/bare.csv", f"--output={tmp_path}/out.csv") == 0
    table.assign(place="west").to_csv(tmp_path / "train.csv", index=False)
    assert oddl(*command) == 1


@pytest.mark.parametrize(
    ("places", "options", "message"),
    [
        ("west", {}, "needs each row's domain"),
        ("west", {"domain": "site"}, "no columns are named 'site'"),
        ("west", {"domain": "label"}, "both the target"),
        (["west"] * 59 + [""], {"domain": "place"}, "61, column 'place': every row needs a domain"),
    ],
    ids=range(4),
)
def test_missing_domains_are_named(places, options, message, tmp_path):
    domain_table().assign(place=places).to_csv(tmp_path / "d.csv", index=False)
    assert_refused(message, path=str(tmp_path / "d.csv"), order="domains", **options)


def test_splits_inside_domain_folders_are_not_taken_for_classes(tmp_path):
    (tmp_path / "west/train/cat").mkdir(parents=True)
    Image.new("L", (4, 4)).save(tmp_path / "west/train/cat/1.png")
    assert_refused("split must come before", path=str(tmp_path), order="domains")


@pytest.fixture(scope="module")
def overlapping():
    """Three tasks, whose test rows are noisy enough for some to be misclassified."""
    (x, y), (x_test, y_test) = blobs(rows=50), blobs(rows=40, seed=1)
    noise = np.random.default_rng(0).normal(0, 4, x_test.shape)
    return {"x_train": x, "y_train": y, "x_test": x_test + noise, "y_test": y_test}


@pytest.mark.long
def test_the_area_is_the_mean_accuracy_of_models_trained_on_each_beginning(overlapping, tmp_path):
    found = oddl_jax.train(ridge(run__auc_every=35), tmp_path / "whole", data=overlapping, quiet=True)
    scores = []
    for rows in (35, 70, 105, 140):
        x, y = overlapping["x_train"][:rows], overlapping["y_train"][:rows]
        oddl_jax.train(ridge(), tmp_path / str(rows), data=(x, y), quiet=True)
        is_seen = np.isin(overlapping["y_test"], y)
        predicted = oddl_jax.load(tmp_path / str(rows)).predict(overlapping["x_test"][is_seen])
        scores.append(100 * np.mean(predicted == overlapping["y_test"][is_seen]))
    assert found.pop("accuracy_auc") == pytest.approx(np.mean(scores)) and len(set(scores)) > 1
    plain = oddl_jax.train(ridge(), tmp_path / "plain", data=overlapping, quiet=True)
    assert found | {"seconds": 0} == plain | {"seconds": 0}


@pytest.mark.long
@pytest.mark.thorough
def test_a_resumed_si_blurry_run_has_the_same_area(overlapping, tmp_path, monkeypatch):
    config = ridge(stream__order="si_blurry", run__checkpoint_seconds=0)
    whole = oddl_jax.train(config, tmp_path / "whole", data=overlapping, quiet=True)
    evaluate = Run.evaluate

    def fail_late(run):
        if run.offset > 75:
            raise MemoryError
        evaluate(run)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Run, "evaluate", fail_late)
        oddl_jax.train(config, tmp_path / "resumed", data=overlapping, quiet=True)
    resumed = oddl_jax.train(config, tmp_path / "resumed", data=overlapping, quiet=True)
    assert "accuracy_auc" in whole and resumed | {"seconds": 0} == whole | {"seconds": 0}
    records = map(json.loads, (tmp_path / "resumed/metrics.jsonl").read_text().splitlines())
    assert [record["samples"] for record in records if record["kind"] == "anytime"] == list(range(15, 151, 15))


@pytest.mark.long
@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"stream__class_order_seed": 1}, "class_order_seed"),
        ({"stream__order": "split", "stream__blurry_ratio": 0.5}, "blurry_ratio"),
        ({"stream__order": "split", "stream__class_order_seed": 1, "stream__shuffle_classes": True}, "shuffle_classes"),
        ({"stream__order": "si_blurry", "stream__first_task_classes": 50}, "first_task_classes"),
        ({"stream__domain": "place"}, "domain"),
        ({"run__auc_every": 151}, "auc_every"),
    ],
    ids=range(6),
)
def test_settings_without_effect_warn(changes, key, overlapping, tmp_path):
    with pytest.warns(UserWarning, match=rf"\.{key}\S* has no effect"):
        oddl_jax.train(ridge(run__evaluations=0, **changes), tmp_path, data=overlapping, quiet=True)
