"""Data sets of tensorflow-datasets, read from ArrayRecord files without TensorFlow."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from oddl_jax import terminal
from oddl_jax.errors import OddlError


class Field:
    """One feature of a data source, indexed like an array. Class numbers come back as their names."""

    def __init__(self, source: Any, info: Any, key: str) -> None:
        feature = info.features[key]
        self.source = source
        self.key = key
        self.shape = (len(source), *feature.shape)
        self.has_images = isinstance(feature, tfds.features.Image)
        self.names = np.array(feature.names) if isinstance(feature, tfds.features.ClassLabel) else None

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, places: Any) -> np.ndarray:
        if np.ndim(places):
            return np.stack([self[place] for place in places.tolist()])
        value = self.source[places][self.key]
        return value if self.names is None else self.names[value]


def _builder(name: str, data_dir: Path) -> Any:
    for folder in (data_dir, Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()):
        prepared = list(folder.glob(f"{name.replace(':', '/')}/**/dataset_info.json"))
        if len({path.parent.parent for path in prepared}) > 1:
            raise OddlError(f"tfds:{name} has several configs in {folder}; name one, as in tfds:{name}/CONFIG")
        if prepared:
            newest = max(prepared, key=lambda path: tfds.core.Version(path.parent.name))
            return tfds.builder_from_directory(newest.parent)
    if importlib.util.find_spec("tensorflow") is None:
        raise OddlError(f"tfds:{name} is not prepared in {data_dir}, and preparing it needs the `tensorflow` extra")
    try:
        builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
    except tfds.core.registered.DatasetNotFoundError:
        raise OddlError(f"tfds:{name}: tensorflow-datasets has no such data set") from None
    builder.download_and_prepare()
    return builder


@terminal.without_absl_logs("tensorflow_datasets")
def open_splits(name: str, data_dir: Path) -> list[tuple[Field, Field | None]]:
    """Each split's inputs, and its labels if it has any."""
    builder = _builder(name, data_dir)
    info = builder.info
    # TFDS reads its own parquet format with rows missing, so only ArrayRecord will do.
    if info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise OddlError(f"tfds:{name} must be prepared with file_format='array_record'")
    inputs, label = info.supervised_keys[:2] if info.supervised_keys else ("image", "label")
    if "train" not in info.splits or not isinstance(inputs, str) or inputs not in info.features:
        raise OddlError(f"tfds:{name} needs a train split, and supervised keys or an `image` feature")
    splits = ["train", *[split for split in ("test", "validation") if split in info.splits][:1]]
    sources = map(builder.as_data_source, splits)
    is_labelled = label in info.features
    return [(Field(source, info, inputs), Field(source, info, label) if is_labelled else None) for source in sources]
