"""A user's or a benchmark's rows, replaced by an encoder's features."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oddl_jax.data.preprocessing import arrays
from oddl_jax.data.stream import Examples, Rows, Schema
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError

ANY_IMAGE_SIZE = 2**20


class Features(NamedTuple):
    values: np.ndarray  # (N, F), in a temporary file, so that memory stays flat
    schema: Schema
    digest: bytes  # of the inputs: the features' last bits differ between machines
    remarks: tuple[str, ...]


@dataclasses.dataclass
class LazyRows:
    """Rows for an encoder that are read only as it needs them."""

    length: int
    read: Callable[[], Iterator[Any]]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return self.read()


def on_disk(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros, in a file that goes when the array does."""
    if not shape[0]:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def spooled(chunks: Iterator[Rows], length: int, shape: tuple[int, ...]) -> Examples:
    """Rows that can only be read from their start, in a temporary file that gives them in any order."""
    rows = on_disk((length, *shape), float)
    labels = np.zeros(length, np.int32)
    start = 0
    for x, y in chunks:
        rows[start : start + len(y)] = x
        labels[start : start + len(y)] = y
        start += len(y)
    return Examples(lambda places: np.array(rows[places]), labels)


def encode_items(choice: EncoderChoice, kind: str, items: Any, source: str, example: Any = None) -> Features:
    """`items` are texts or images, one by one."""
    encoder = choice.open(kind, example)
    encoded = encoder.encode(items, progress=choice.progress, out=on_disk((len(items), encoder.size)))
    counts = {
        "are empty, and have the features of an empty text": encoded.empty,
        "are too long for the encoder, which reads only a part of each": encoded.truncated,
    }
    remarks = tuple(f"{source}: {count:,} texts {what}" for what, count in counts.items() if count)
    return Features(encoded.features, Schema([], [encoder.size], encoder=encoder.identity), encoded.digest, remarks)


def encode_array(choice: EncoderChoice, x: Any, source: str, rows: np.ndarray | None = None) -> Features:
    """These `rows` of an array of texts, images or, for a user's function, anything else."""
    rows = np.arange(x.shape[0]) if rows is None else rows
    first = x[rows[:100]]
    are_texts = first.dtype.kind in "UOT"
    if are_texts and first.ndim != 1:
        raise OddlError(f"{source}: texts must be one to a row, and each row has the shape {first.shape[1:]}")
    pixels = None if are_texts else arrays.describe_images(first, source, ANY_IMAGE_SIZE)
    kind = "text" if are_texts else "image" if pixels else "array"
    as_given = choice.open(kind, None if are_texts else first[0]).kind == "array"

    def item(row: int) -> Any:
        return arrays.to_rows(x[row][None], pixels, source, row)[0] if pixels and not as_given else x[row]

    return encode_items(choice, kind, LazyRows(len(rows), lambda: map(item, rows.tolist())), source, first[0])
