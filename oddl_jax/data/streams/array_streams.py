"""Streams from a user's arrays, image folder or TFDS data set."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from oddl_jax import images
from oddl_jax.data.preprocessing import arrays, encoded, frames
from oddl_jax.data.preprocessing.label_columns import target_numbers
from oddl_jax.data.preprocessing.labels import FIRST_CLASS_CAPACITY, ONE_LABEL, Vocabulary
from oddl_jax.data.preprocessing.preprocessor import Preprocessor, are_texts, infer_schema, is_table
from oddl_jax.data.preprocessing.samples import is_listed
from oddl_jax.data.readers import image_folders, numpy_files
from oddl_jax.data.stream import (
    CHUNK_BYTES,
    Examples,
    Schema,
    Stream,
    TestSet,
    edited_error,
    fingerprinted,
    leading_rows,
    read_by_index,
)
from oddl_jax.data.streams.quantities import refuse_quantity
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.config import StreamSettings

Arrays = Mapping[str, Any] | tuple[Any, Any]


class _Pictures:
    """Images of any sizes, which `open_one` makes of the `items`."""

    def __init__(self, items: Any, open_one: Callable[[Any], Image.Image] = images.open_image) -> None:
        self.items = items
        self.open_one = open_one
        self.shape = (len(items),)

    def schema(self, longest: int) -> Schema:
        """They take the first one's proportions, and are grey if a sample of them is."""
        width, height = self.open_one(self.items[0]).size
        sampled = np.unique(np.linspace(0, len(self.items) - 1, 50, dtype=int)).tolist()
        is_grey = all(self.open_one(self.items[i]).getbands()[0] in "1LIF" for i in sampled)
        return Schema([], list(images.fitted_shape(height, width, 1 if is_grey else 3, longest)), 255)


class Split(NamedTuple):
    """`x` and `y` have a `shape`. They are pictures, or can be indexed by arrays of row numbers."""

    name: str
    x: Any
    y: Any = None
    files: list[str] | None = None
    tasks: Any = None
    features: encoded.Features | None = None  # what `x` is, if it has been through an encoder
    unused: tuple[str, ...] = ()  # the names of the arrays beside it that mean nothing
    domains: np.ndarray | None = None  # each row's, by name

    def places(self, shape: Sequence[int] = ()) -> Iterator[np.ndarray]:
        """Chunks of row numbers. `shape` is that of a row, for pictures, which have none of their own."""
        count = self.x.shape[0]
        size = int(np.clip(CHUNK_BYTES // max(np.prod(self.x.shape[1:] or shape), 1), 1, 5000))
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def schema(self, image_size: int) -> Schema:
        if self.features:
            return self.features.schema
        if isinstance(self.x, _Pictures):
            return self.x.schema(image_size)
        return arrays.describe(self.x[next(self.places())], self.name, image_size)

    def rows(self, places: np.ndarray, schema: Schema) -> np.ndarray:
        if not isinstance(self.x, _Pictures):
            return arrays.to_rows(self.x[places], schema, self.name, int(places[0]))
        if not schema.pixel_range:
            raise OddlError(f"{self.name}: these are images, and the model takes vectors")
        return np.stack([images.conform(self.x.open_one(self.x.items[i]), schema.shape) for i in places.tolist()])

    @property
    def has_texts(self) -> bool:
        return not isinstance(self.x, _Pictures) and len(self.x.shape) == 1 and are_texts(self.x[next(self.places())])

    def whole(self) -> Any:
        return self.x if is_table(self.x) else self.x[np.arange(self.x.shape[0])]

    def encoded_as(self, x: np.ndarray, schema: Schema) -> "Split":
        """A table's or texts' rows x in their place. The source identifies them, since an encoder's last bits vary."""
        digest = hashlib.sha256(repr(np.asarray(self.whole()).tolist()).encode(errors="replace")).digest()
        return self._replace(x=x, features=encoded.Features(x, schema, digest, ()))

    def through(self, choice: EncoderChoice | None) -> "Split":
        """Through the encoder, if there is one. That reads each image at its own size."""
        if choice is None:
            return self
        if isinstance(self.x, _Pictures):
            features = encoded.encode_items(choice, "image", self.x.items, self.name)
        else:
            features = encoded.encode_array(choice, self.x, self.name)
        return self._replace(x=features.values, features=features)


def _array_splits(source: Path | str, found: dict[str, Any]) -> list[Split]:
    if len(found) == 1 and not {"x_test", "y_train", "y"} & set(found):
        found = {"x_train": next(iter(found.values()))}
    endings = [ending for ending in ("_train" if "x_train" in found else "", "_test") if f"x{ending}" in found]
    if not endings:
        listing = ", ".join(found) or "nothing"
        raise OddlError(f"{source}: expected x_train (and any of y_train, x_test, y_test); found {listing}")
    used = {f"{kind}{ending}" for kind in ("x", "y", "task") for ending in endings}
    if unused := tuple(sorted(set(found) - used)):
        warn(f"{source}: not used: {', '.join(unused)}. The names are x_, y_ and task_, with train or test")
    splits = [
        Split(f"{source}: x{end}", found[f"x{end}"], found.get(f"y{end}"), None, found.get(f"task{end}"), unused=unused)
        for end in endings
    ]
    return list(map(_with_checked_lengths, splits))


def _with_checked_lengths(split: Split) -> Split:
    if not split.x.shape or not split.x.shape[0]:
        raise OddlError(f"{split.name} has no rows")
    rows = split.x.shape[0]
    for kind, column in {"labels": split.y, "tasks": split.tasks}.items():
        if column is not None and column.shape not in ((rows,), (rows, 1)):
            several = f". {ONE_LABEL}" * (kind == "labels" and len(column.shape) > 1)
            raise OddlError(f"{split.name} has {rows} rows, so its {kind} need that shape, not {column.shape}{several}")
    return split


def _folder_splits(folder: Path, levels: int, classes: Collection[str], trusts_folders: bool) -> list[Split]:
    train, *held = image_folders.list_splits(folder, levels, classes, trusts_folders)
    # A competition's test images have no classes, or one that stands for "unknown".
    held.sort(key=lambda listing: set(train.labels or ()).isdisjoint(listing.labels or ()))
    for listing in held[1:]:
        warn(f"{listing.folder} is not used, since the test images are those of {held[0].folder}")
    splits = []
    for path, paths, labels, domains in [train, *held[:1]]:
        files = [str(image.relative_to(folder)) for image in paths]
        y, domain_names = (None if names is None else np.array(names) for names in (labels, domains))
        splits.append(Split(str(path), _Pictures(paths), y, files, domains=domain_names))
    return splits


def open_splits(
    location: str, data_dir: Path, levels: int = 0, classes: Collection[str] = (), trusts_folders: bool = False
) -> list[Split]:
    """The training rows, then the test rows if there are any. The options are for `image_folders.list_splits`."""
    if location.startswith("tfds:"):
        from oddl_jax.data.readers import tfds_sets

        splits = tfds_sets.open_splits(location.removeprefix("tfds:"), data_dir)
        return [Split(location, _Pictures(x, images.from_array) if x.has_images else x, y) for x, y in splits]
    path = Path(location)
    if not path.exists():
        raise OddlError(f"{path}: no such file or folder")
    if path.is_dir():
        found = {file.stem.lower(): numpy_files.NpyFile(file) for file in sorted(path.glob("[!.]*.[nN][pP][yY]"))}
        return _array_splits(path, found) if found else _folder_splits(path, levels, classes, trusts_folders)
    suffix = path.suffix.lower()
    if suffix in image_folders.SUFFIXES:
        return [Split(str(path), _Pictures([path]))]
    if suffix == ".npy":
        return _array_splits(path, {"x_train": numpy_files.NpyFile(path)})
    if suffix == ".npz":
        return _array_splits(path, numpy_files.read_npz(path))
    raise OddlError(f"{path}: expected .npz, .npy, a folder, tfds:NAME, or a table such as .csv or .parquet")


def _given_splits(data: Arrays) -> list[Split]:
    if isinstance(data, tuple) and len(data) == 2:
        data = dict(zip(("x_train", "y_train"), data, strict=True))
    if not isinstance(data, Mapping):
        raise OddlError(f"data must be a pair (x, y) or a mapping with x_train, not {type(data).__name__}")
    named = {str(name).lower(): values for name, values in data.items() if values is not None}
    return _array_splits("data", {name: _as_given(name, values) for name, values in named.items()})


def _as_given(name: str, values: Any) -> Any:
    """An array, or a DataFrame of rows that are more than numbers."""
    if name.startswith("y"):
        frames.as_labels(values)
    values = frames.as_rows(values)
    array = np.asarray(values)
    return values if name.startswith("x") and is_table(values) and array.dtype == object and array.ndim == 2 else array


class _CheckedRows:
    """A split that has been read once. A row that differs when it is read again is refused."""

    def __init__(self, split: Split, schema: Schema, vocabulary: Vocabulary | None, *, extend: bool) -> None:
        self.split = split
        self.schema = schema
        self.y = np.zeros(split.x.shape[0], float if schema.regression else np.int32)
        self.digest = hashlib.sha256(split.features.digest if split.features else b"")
        self._checksums = np.zeros(len(self.y), np.uint32)
        for places in split.places(schema.shape):
            x = split.rows(places, schema)
            if vocabulary is not None:
                labels = split.y[places].ravel()
                source = f"{split.name}, label of row"
                read = target_numbers if schema.regression else functools.partial(vocabulary.encode, extend=extend)
                self.y[places] = read(labels, source, places.tolist())
            self.digest.update((b"" if split.features else fingerprinted(x)) + fingerprinted(self.y[places]))
            self._checksums[places] = _checksums(x)

    def take(self, places: np.ndarray) -> np.ndarray:
        try:
            x = self.split.rows(places, self.schema)
        except IndexError:  # the file has lost rows
            raise edited_error(self.split.name) from None
        if (_checksums(x) != self._checksums[places]).any():
            raise edited_error(self.split.name)
        return x


def _checksums(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, np.ascontiguousarray(x)), np.uint32, len(x))


def _task_numbers(train: Split, test: Split | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Users' names for tasks as numbers from 0, in sorted order."""
    if train.tasks is None:
        if test is not None and test.tasks is not None:
            warn("task_test is not used, because there is no task_train")
        return None, None
    names, train_numbers = np.unique(train.tasks[:].ravel(), return_inverse=True)
    if test is None or test.tasks is None:
        return train_numbers, None
    test_names = test.tasks[:].ravel()
    if len(strays := np.setdiff1d(test_names, names)):
        raise OddlError(f"{test.name}: task_test has the task {strays[0]}, and task_train does not")
    return train_numbers, np.searchsorted(names, test_names)


def _tasks_as_domains(split: Split) -> Split:
    return split if split.tasks is None else split._replace(tasks=None, domains=split.tasks[:].ravel())


def open_arrays(
    settings: StreamSettings,
    data_dir: Path,
    schema: Schema | None,
    data: Arrays | None,
    choice: EncoderChoice | None,
    begun: Schema | None,
) -> Stream:
    """The rows in file order. All are read once, so that bad input is refused before anything is learned or stored."""
    are_classes = any(is_listed(settings, "categorical", name) for name in ("y", "y_train"))
    levels = 2 if settings.order == "domains" else int(settings.labelled)
    known = [str(label) for earlier in (schema, begun) if earlier for label in earlier.labels]
    opened = functools.partial(open_splits, data_dir=data_dir, levels=levels, classes=known, trusts_folders=are_classes)
    train, *others = opened(settings.path) if data is None else _given_splits(data)
    labelled = settings.labelled and train.y is not None
    is_new = schema is None and begun is None
    if is_new and settings.labelled and not labelled and train.unused:
        raise OddlError(
            f"{train.name} has no labels, unless they are in {', '.join(train.unused)}. Name them y_train or, to "
            "learn without labels, set stream.labelled=false"
        )
    if schema and labelled != schema.is_labelled:
        trained = "with" if schema.is_labelled else "without"
        raise OddlError(f"{train.name}: the model was trained {trained} labels, unlike these rows")
    if settings.test_path:
        if others:
            warn(f"the test rows are those of {settings.test_path}, so the ones beside the training rows are not used")
        others = opened(settings.test_path)[-1:]
    if settings.order == "domains":
        train, *others = map(_tasks_as_domains, [train, *others])
    has_columns = all(earlier.columns for earlier in (schema, begun) if earlier)
    if is_table(train.x) or (has_columns and train.has_texts and (settings.words or not choice)):
        reading = dataclasses.replace(settings, words=settings.words and labelled)
        first = Preprocessor(schema or infer_schema(train.whole(), reading, choice), reading, choice)
        preprocessor, x = first.extended(train.whole())
        schema, choice = preprocessor.schema, None
        train = train.encoded_as(x, schema)
        others = [split.encoded_as(preprocessor.transform(split.whole()), schema) for split in others]
    train = train.through(choice)
    schema = schema or train.schema(settings.image_size)
    schema = dataclasses.replace(schema, regression=labelled and settings.task == "regression")
    vocabulary = Vocabulary(schema.labels) if labelled else None
    rows = _CheckedRows(train, schema, vocabulary, extend=True)
    if is_new and vocabulary and not are_classes:
        refuse_quantity(f"{train.name}, labels y", "y", vocabulary.labels, rows.y, rows.take, schema.spec(0).size)

    test = others[0] if others and not settings.is_prequential else None
    if test and labelled and test.y is None:
        warn(f"{test.name} has no labels, so it is not scored")
        test = None
    tasks, test_tasks = _task_numbers(train, test)
    test_set = None
    test_digest = hashlib.sha256(b"" if tasks is None else tasks.tobytes())
    remarks = train.features.remarks if train.features else ()
    if test:
        test = test.through(choice)
        remarks += test.features.remarks if test.features else ()
        test_rows = _CheckedRows(test, schema, vocabulary, extend=False)
        groups = test_rows.y if test_tasks is None else test_tasks
        test_set = TestSet(test_rows.take, test_rows.y if labelled else None, groups, has_tasks=test_tasks is not None)
        test_digest.update(test_rows.digest.digest() + groups.tobytes())

    labels = vocabulary.labels if vocabulary else []
    targets = "a number to predict" if schema.regression else f"{len(labels)} classes"
    spec = schema.spec(FIRST_CLASS_CAPACITY * labelled)
    remark = f"reading {'images' if spec.is_image else 'vectors'} of shape {spec.without_inputs.shape}, {targets}"
    length = leading_rows(len(rows.y), settings.fraction if settings.is_prequential else 1)
    return Stream(
        spec=spec,
        schema=dataclasses.replace(schema, labels=labels),
        length=length,
        read=read_by_index(lambda places: (rows.take(places), rows.y[places]), length, train.x.shape[1:] or spec.shape),
        fingerprint=rows.digest.hexdigest(),
        test=test_set,
        remarks=(remark, *remarks),
        test_fingerprint=test_digest.hexdigest(),
        examples=Examples(rows.take, rows.y, tasks),
        domains=train.domains,
        test_domains=test.domains if test else None,
    )
