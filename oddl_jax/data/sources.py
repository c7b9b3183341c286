"""From settings to a stream, and from a path to rows to predict."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from oddl_jax.data import custom, drift_sets, image_sets, orders
from oddl_jax.data.stream import Schema, Stream
from oddl_jax.data.table_files import is_table
from oddl_jax.data.tables import Table, open_table
from oddl_jax.errors import OddlError
from oddl_jax.settings import StreamSettings


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "oddl_jax"


def resolve_data_dir(given: str | os.PathLike | None) -> Path:
    return Path(given or os.environ.get("ODDL_DATA_DIR") or cache_home() / "data").expanduser()


def open_stream(
    settings: StreamSettings, seed: int, data_dir: Path, schema: Schema | None = None, shuffled: bool = False
) -> Stream:
    """`schema` is that of a model that is to go on learning from a user's data."""
    if settings.path and settings.order not in ("file", "drift"):
        raise OddlError("--data goes with --config=custom or --config=drift")
    if settings.path:
        return (
            open_table(settings, schema) if is_table(settings.path) else custom.open_arrays(settings, data_dir, schema)
        )
    if not settings.dataset or settings.order == "file":
        raise OddlError("this config needs your data: add --data=PATH")
    if settings.order == "drift":
        return _drift_benchmark(settings, seed, data_dir, schema)
    return _image_benchmark(settings, seed, data_dir, shuffled)


def _drift_benchmark(settings: StreamSettings, seed: int, data_dir: Path, schema: Schema | None) -> Stream:
    name, path = settings.dataset, data_dir / "streams" / f"{settings.dataset}.csv"
    if not path.exists():
        if name in drift_sets.GENERATORS:
            return drift_sets.generated_stream(name, seed, settings.fraction)
        if name not in drift_sets.DOWNLOADS:
            known = ", ".join([*drift_sets.GENERATORS, *drift_sets.DOWNLOADS])
            raise OddlError(f"unknown stream {name!r}: use {known}, or put {path} there")
        drift_sets.download_csv(name, path)
    return open_table(dataclasses.replace(settings, path=str(path), target="target"), schema)


def _image_benchmark(settings: StreamSettings, seed: int, data_dir: Path, shuffled: bool) -> Stream:
    """Data sets joined by + follow one another, each with its own classes. Omniglot is one task."""
    sets, domains = [], list[tuple[int, bool]]()
    for name in settings.dataset.split("+"):
        data, first = image_sets.load(name, data_dir, settings.image_size), sum(count for count, _ in domains)
        domains.append((int(data.y_train.max()) + 1, name == "omniglot"))
        data = orders.hold_out(data, settings.validation) if settings.validation else data
        sets.append(data._replace(y_train=data.y_train + first, y_test=data.y_test + first))
    if len({data.x_train.shape[1:] for data in sets}) > 1:
        raise OddlError(f"the images of {settings.dataset} differ in shape, so they cannot form one stream")
    joined = orders.Dataset(*map(np.concatenate, zip(*sets, strict=True)))
    return orders.arrange(settings, seed, joined, domains, shuffled)


def read_inputs(
    settings: StreamSettings, data_dir: Path, schema: Schema
) -> Iterator[tuple[np.ndarray, list[str] | None]]:
    """Chunks of rows to predict, with their file names if they have any. Of two splits, the test one is read."""
    if is_table(settings.path):
        table = Table(settings, schema)
        yield from ((table.features(chunk, extend=False), None) for chunk in table.chunks())
        return
    if any(column["kind"] == "category" for column in schema.columns or []):
        raise OddlError(f"{settings.path}: the model was trained on a table with categories, so it needs a table")
    split = custom.open_splits(settings.path, data_dir, settings, schema)[-1]
    for places in split.places():
        yield split.rows(places, schema), [split.files[i] for i in places] if split.files else None
