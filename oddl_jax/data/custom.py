"""Streams from a user's arrays, image folder or TFDS data set."""

import dataclasses
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oddl_jax.data import arrays, images
from oddl_jax.data.labels import FIRST_CLASS_CAPACITY, Vocabulary
from oddl_jax.data.stream import CHUNK_BYTES, Rows, Schema, Stream, TestSet
from oddl_jax.errors import OddlError
from oddl_jax.settings import StreamSettings
from oddl_jax.spec import Spec


class Split(NamedTuple):
    """`x` and `y` have a `shape`, and can be indexed by arrays of row numbers."""

    name: str
    x: Any
    y: Any
    files: list[str] | None = None

    def places(self) -> Iterator[np.ndarray]:
        count, size = self.x.shape[0], int(np.clip(CHUNK_BYTES // max(np.prod(self.x.shape[1:]), 1), 1, 5000))
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def rows(self, places: np.ndarray, schema: Schema) -> np.ndarray:
        x = self.x[places]
        if isinstance(self.x, _Pictures) and not schema.pixel_range:
            raise OddlError(f"{self.name}: these are images, and the model takes vectors")
        return arrays.to_rows(x, schema, self.name, int(places[0]))


class _Pictures:
    """Images of any sizes, each brought to one shape when it is read."""

    def __init__(self, items: Any, open_one: Any, longest: int, schema: Schema | None) -> None:
        self.items, self.open_one = items, open_one
        if schema and schema.pixel_range:
            self.shape = (len(items), *schema.shape)
            return
        sample = (open_one(items[i]) for i in np.unique(np.linspace(0, len(items) - 1, 50, dtype=int)).tolist())
        forms = [(image.height, image.width, 1 if image.getbands()[0] in "1LIF" else 3) for image in sample]
        self.shape = (
            len(items),
            *images.fitted_shape(*forms[0][:2], max(form[2] for form in forms), longest),
        )

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return np.stack([images.conform(self.open_one(self.items[i]), self.shape[1:]) for i in places.tolist()])


def _array_splits(path: Path, found: dict[str, Any]) -> list[Split]:
    if len(found) == 1 and not {"x_test", "y_train", "y"} & set(found):
        found = {"x_train": next(iter(found.values()))}
    names = [(f"x{end}", f"y{end}") for end in ("_train" if "x_train" in found else "", "_test") if f"x{end}" in found]
    if not names:
        raise OddlError(
            f"{path}: expected x_train (and any of y_train, x_test, y_test); found {', '.join(found) or 'nothing'}"
        )
    splits = [Split(f"{path}: {x}", found[x], found.get(y)) for x, y in names]
    for split in splits:
        if not split.x.shape or not split.x.shape[0]:
            raise OddlError(f"{split.name} has no rows")
        if split.y is not None and split.y.shape not in ((split.x.shape[0],), (split.x.shape[0], 1)):
            raise OddlError(
                f"{split.name} has {split.x.shape[0]} rows, so its labels need that shape, not {split.y.shape}"
            )
    return splits


def _folder_splits(folder: Path, settings: StreamSettings, schema: Schema | None) -> list[Split]:
    splits = []
    for listing in filter(None, images.list_image_folder(folder)):
        pictures = _Pictures(listing.paths, images.open_image, settings.image_size, schema)
        schema = schema or Schema([], list(pictures.shape[1:]), 255)
        labels = np.array(listing.labels) if listing.labels else None
        splits.append(Split(str(folder), pictures, labels, [str(path.relative_to(folder)) for path in listing.paths]))
    return splits


def _tfds_splits(name: str, data_dir: Path, settings: StreamSettings, schema: Schema | None) -> list[Split]:
    from oddl_jax.data import tfds_sets

    splits = []
    for source in tfds_sets.open_splits(name, data_dir):
        x: Any = source.inputs
        if source.has_images:
            x = _Pictures(source.inputs, images.from_array, settings.image_size, schema)
            schema = schema or Schema([], list(x.shape[1:]), 255)
        splits.append(Split(f"tfds:{name}", x, source.labels))
    return splits


def open_splits(location: str, data_dir: Path, settings: StreamSettings, schema: Schema | None) -> list[Split]:
    """The training rows, then the test rows if there are any."""
    path = Path(location)
    if location.startswith("tfds:"):
        return _tfds_splits(location.removeprefix("tfds:"), data_dir, settings, schema)
    if not path.exists():
        raise OddlError(f"{path}: no such file or folder")
    if path.is_dir():
        found = {file.stem.lower(): arrays.NpyFile(file) for file in sorted(path.glob("[!.]*.[nN][pP][yY]"))}
        return _array_splits(path, found) if found else _folder_splits(path, settings, schema)
    suffix = path.suffix.lower()
    if suffix in images.SUFFIXES:
        return [Split(str(path), _Pictures([path], images.open_image, settings.image_size, schema), None)]
    if suffix not in (".npz", ".npy"):
        raise OddlError(f"{path}: expected .npz, .npy, a folder, tfds:NAME, or a table (.csv, .tsv, .parquet, .arff)")
    return _array_splits(path, arrays.read_npz(path) if suffix == ".npz" else {"x_train": arrays.NpyFile(path)})


def _schema_of(split: Split, image_size: int) -> Schema:
    first = next(split.places())
    return arrays.describe(split.x[first], split.name, image_size)


def open_arrays(settings: StreamSettings, data_dir: Path, schema: Schema | None) -> Stream:
    """Reads everything once, so that bad input is refused before anything is learned or stored."""
    train, *tests = open_splits(settings.path, data_dir, settings, schema)
    labelled = settings.labelled and train.y is not None
    if schema and labelled != bool(schema.labels):
        raise OddlError(
            f"{train.name}: the model was trained {'with' if schema.labels else 'without'} labels, unlike these rows"
        )
    known = schema or _schema_of(train, settings.image_size)
    vocabulary, digest = Vocabulary(known.labels), hashlib.sha256()

    def take(split: Split, places: np.ndarray) -> Rows:
        y = np.zeros(len(places), np.int32)
        if labelled and split.y is not None:
            y = vocabulary.encode(
                split.y[places].ravel(), f"{split.name}, label of row", places.tolist(), extend=split is train
            )
        return split.rows(places, known), y

    def read(offset: int) -> Iterator[Rows]:
        return (take(train, places[places >= offset]) for places in train.places() if places[-1] >= offset)

    for x, y in read(0):
        digest.update(x.tobytes() + y.tobytes())
    test = None
    if tests and (tests[0].y is not None or not labelled):
        y = np.concatenate([take(tests[0], places)[1] for places in tests[0].places()])
        test = TestSet(lambda places: tests[0].rows(places, known), y if labelled else None, y, has_tasks=False)
    spec = Spec(tuple(known.shape), FIRST_CLASS_CAPACITY * labelled)
    remark = (
        f"reading {'images' if spec.is_image else 'vectors'} of shape {spec.shape}, {len(vocabulary.labels)} classes"
    )
    final = dataclasses.replace(known, labels=vocabulary.labels)
    return Stream(spec, final, train.x.shape[0], read, digest.hexdigest(), test, remarks=(remark,))
