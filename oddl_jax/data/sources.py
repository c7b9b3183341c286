"""From settings to a stream, and from a path to rows to predict."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oddl_jax.data.benchmarks import drift_sets, image_sets, text_sets
from oddl_jax.data.preprocessing.preprocessor import Preprocessor
from oddl_jax.data.preprocessing.vectorizer import quoted
from oddl_jax.data.readers.table_files import is_table
from oddl_jax.data.stream import Schema, Stream
from oddl_jax.data.streams import array_streams, domains, orders, own_orders
from oddl_jax.data.streams.table import Table
from oddl_jax.data.streams.table_streams import open_table, with_test_table
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError, warn
from oddl_jax.files import PathLike, cache_home, local_path
from oddl_jax.settings.config import StreamSettings


def resolve_data_dir(given: PathLike | None) -> Path:
    return local_path(given or os.environ.get("ODDL_DATA_DIR") or cache_home() / "data")


def open_stream(
    settings: StreamSettings,
    seed: int,
    data_dir: Path,
    schema: Schema | None = None,
    shuffled: bool = False,
    data: array_streams.Arrays | None = None,
    choice: EncoderChoice | None = None,
    begun: Schema | None = None,
) -> Stream:
    """A benchmark, or a user's rows from `settings.path` or `data`, through the encoder if there is a `choice` of one.

    `schema` is that of a model that is to go on learning from a user's rows. `shuffled` mixes all tasks.
    `begun` is the schema of the run that is being resumed: what was guessed about its rows then still holds.
    """
    if settings.path and data is not None:
        raise OddlError("give the rows either as data or as stream.path, not both")
    if settings.is_prequential and settings.validation:
        # Under test-then-train, the test data is the rest of the stream.
        fraction = max(settings.fraction * settings.validation, 0.001)
        first_share = dataclasses.replace(settings, fraction=fraction, validation=0.0)
        stream = open_stream(first_share, seed, data_dir, schema, shuffled, data, choice, begun)
        remark = f"validation: only the first {stream.length:,} rows are learned and scored"
        return dataclasses.replace(stream, remarks=(*stream.remarks, remark))
    if not settings.path and data is None:
        if not settings.dataset:
            raise OddlError("this config needs your data: add --data=PATH")
        if settings.test_path:
            raise OddlError("--test_data goes with --data: a benchmark has its own test rows")
        if text_sets.is_text_set(settings.dataset, data_dir):
            train, test = (str(text_sets.table_path(settings.dataset, split, data_dir)) for split in ("train", "test"))
            settings = dataclasses.replace(settings, path=train, test_path=test, target="label", text="text")
        elif not settings.is_prequential:
            return _image_benchmark(settings, seed, data_dir, shuffled, choice)
        elif choice:
            raise OddlError(f"the stream {settings.dataset} has only numbers, so an encoder has nothing to read")
        elif table := drift_sets.table_path(settings.dataset, data_dir):
            settings = dataclasses.replace(settings, path=str(table), target="target")
        else:
            return drift_sets.generated_stream(settings, seed)

    stamp = _stamp(settings.path)
    # Tasks are made of classes even when the learner is given no labels.
    reading = dataclasses.replace(settings, labelled=settings.labelled or settings.groups_classes)
    if settings.validation or settings.is_prequential:  # the test rows are then not even read
        reading = dataclasses.replace(reading, test_path="")
    is_tabular = data is None and is_table(settings.path)
    if reading.test_path and is_table(reading.test_path) != is_tabular:
        raise OddlError(f"{reading.test_path}: the test rows must be a table if the training rows are, and else not")
    if not is_tabular:
        source = array_streams.open_arrays(reading, data_dir, schema, data, choice, begun)
    elif settings.order in ("file", "drift"):
        source = open_table(reading, schema, choice, begun)  # stops after the first `fraction` of its rows
        settings = dataclasses.replace(settings, fraction=1.0)
    else:
        source = open_table(dataclasses.replace(reading, fraction=1.0), schema, choice, begun)
    if is_tabular and reading.test_path:
        source = with_test_table(source, dataclasses.replace(reading, path=reading.test_path, sheet=""), choice, begun)
    _check_test_classes(source, reading.test_path or reading.path or "data")
    stream = own_orders.arrange(source, settings, seed, shuffled, known_labels=schema.labels if schema else [])
    return dataclasses.replace(stream, was_edited=lambda: _stamp(settings.path) != stamp)


def _stamp(location: str) -> tuple[int, int] | None:
    """The size and the time of a file."""
    path = local_path(location)
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def _check_test_classes(source: Stream, where: str) -> None:
    if source.test is None or source.test.y is None or not (unknown := int((source.test.y < 0).sum())):
        return
    if unknown == len(source.test.y):
        raise OddlError(
            f"{where}: no test row is of a class that is learned, so none could be right. The classes are "
            f"{quoted(map(str, source.schema.labels))}. Spell the test labels or folders alike, or leave them out"
        )
    warn(f"{where}: {unknown:,} test rows are of classes that are never learned, and count as wrong")


def _image_benchmark(
    settings: StreamSettings, seed: int, data_dir: Path, shuffled: bool, choice: EncoderChoice | None
) -> Stream:
    """Data sets joined by + follow one another, each with its own classes. Omniglot is one task.

    As domains, they share their class numbers, and each is one task.
    """
    if settings.order == "file":
        raise OddlError("this config needs your data: add --data=PATH")
    names = settings.dataset.split("+")
    are_domains = settings.order == "domains"
    if are_domains and len(set(names)) == 1:
        raise OddlError("stream.order=domains needs several data sets, as in stream.dataset=mnist+fashion_mnist")
    sets = []
    class_sets: list[orders.ClassSet] = []
    for name in names:
        data = image_sets.load(name, data_dir, settings.image_size)
        first_class = 0 if are_domains else sum(each.classes for each in class_sets)
        class_sets.append(orders.ClassSet(int(data.y_train.max()) + 1, is_one_task=name == "omniglot"))
        if settings.validation:
            data = orders.hold_out(data, settings.validation)
        sets.append(data._replace(y_train=data.y_train + first_class, y_test=data.y_test + first_class))
    if len({data.x_train.shape[1:] for data in sets}) > 1:
        raise OddlError(f"the images of {settings.dataset} differ in shape, so they cannot form one stream")
    joined = orders.Dataset(*map(np.concatenate, zip(*sets, strict=True)))
    if not are_domains:
        return orders.benchmark_stream(settings, seed, joined, class_sets, shuffled, choice)
    if len({each.classes for each in class_sets}) > 1:
        warn(f"the domains {settings.dataset} share their class numbers, but do not have equally many classes")
    by_set = domains.numbered(
        np.repeat(names, [len(data.y_train) for data in sets]), np.repeat(names, [len(data.y_test) for data in sets])
    )
    return orders.benchmark_stream(settings, seed, joined, [max(class_sets)], shuffled, choice, by_set)


def read_inputs(
    settings: StreamSettings,
    data_dir: Path,
    schema: Schema,
    keep: Sequence[str] = (),
    choice: EncoderChoice | None = None,
) -> Iterator[tuple[np.ndarray, dict[str, Sequence[Any]]]]:
    """Chunks of rows to predict, with a table's `keep` columns or the names of image files.

    Of two splits, the test one is read.
    """
    if is_table(settings.path):
        yield from Table(settings, schema, choice, keep=keep).inputs(keep)
        return
    if keep:
        raise OddlError(f"{settings.path}: --keep names a table's columns, and this is no table")
    split = array_streams.open_splits(settings.path, data_dir)[-1]
    if schema.columns and split.has_texts:
        yield from ((Preprocessor(schema, settings, choice).transform(split.x[rows]), {}) for rows in split.places())
        return
    if any(column["kind"] not in ("number", "unused") for column in schema.columns or []):
        raise OddlError(f"{settings.path}: the model was trained on a table of more than numbers, so it needs a table")
    split = split.through(choice)
    for places in split.places(schema.shape):
        yield split.rows(places, schema), {"file": [split.files[i] for i in places]} if split.files else {}
