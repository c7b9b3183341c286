"""From a user's rows, be they arrays, tables, texts or images, to vectors or pixels."""

import copy
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from oddl_jax.data.preprocessing import arrays, encoded, growth, layout, samples
from oddl_jax.data.preprocessing.vectorizer import NAMED_KINDS, Entry, Vectorizer, quoted, width_of
from oddl_jax.data.readers import chunks, image_folders
from oddl_jax.data.readers.cells import Notation
from oddl_jax.data.readers.chunks import Chunk, Column
from oddl_jax.data.stream import Schema
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.encoders.rows import checked
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.config import StreamSettings


def is_table(x: Any) -> bool:
    is_records = isinstance(x, list | tuple) and len(x) > 0 and isinstance(x[0], Mapping)
    return is_records or isinstance(x, pd.DataFrame | Chunk)


def is_numeric_frame(x: Any) -> bool:
    """Whether it is read as an array is."""
    return isinstance(x, pd.DataFrame) and all(map(pd.api.types.is_numeric_dtype, x.dtypes))


def _is_image_file(value: str) -> bool:
    return os.path.splitext(value)[1].lower() in image_folders.SUFFIXES and os.path.isfile(value)


def first_string(x: Any) -> str | None:
    """The first value that is not missing, if x has one value to a row and that is a string."""
    if not (isinstance(x, list | tuple) or getattr(x, "ndim", 0) == 1):
        return None
    first = next((value for value in x if not (pd.api.types.is_scalar(value) and pd.isna(value))), None)
    return first if isinstance(first, str) else None


def are_texts(x: Any) -> bool:
    first = first_string(x)
    return first is not None and not _is_image_file(first)


def _text_table(x: Any, name: str) -> Chunk:
    return Chunk([Column(name, [checked("text", text) for text in x], declared="text")], range(len(x)), "X")


def _first(x: Any) -> Any:
    if isinstance(x, str | os.PathLike | Image.Image) or not hasattr(x, "__len__") or not len(x):
        raise OddlError(f"X must be a list or an array of one or more rows, not {x!r:.60}")
    return next(iter(x))


def _features(x: Any, choice: EncoderChoice, kind: str | None) -> encoded.Features:
    """`kind` is that of the encoder, if it is known."""
    first = _first(x)
    if isinstance(first, str):
        return encoded.encode_items(choice, kind or ("image" if _is_image_file(first) else "text"), x, "X")
    if pd.api.types.is_scalar(first) and pd.isna(first):
        return encoded.encode_items(choice, "text", x, "X")
    has_several_sizes = isinstance(x, list | tuple) and len({np.shape(row) for row in x}) > 1
    if isinstance(first, os.PathLike | Image.Image) or has_several_sizes:
        return encoded.encode_items(choice, "image", x, "X")
    return encoded.encode_array(choice, np.asarray(x), "X")


def infer_schema(x: Any, settings: StreamSettings, choice: EncoderChoice | None) -> Schema:
    """The schema that a model's first rows call for."""
    if is_table(x):
        return infer_table_schema([chunks.from_rows(x)], settings, choice, by_position=True)
    if are_texts(x) and (settings.words or not choice):
        name = x.name if isinstance(x, pd.Series) and isinstance(x.name, str) else "text"
        return infer_table_schema([_text_table(x, name)], settings, choice, by_position=True)
    if choice:
        return _features(x[:100], choice, None).schema
    return arrays.describe(np.asarray(x), "X", settings.image_size)


def infer_table_schema(
    rows: Sequence[Chunk], settings: StreamSettings, choice: EncoderChoice | None, by_position: bool
) -> Schema:
    sample = samples.take_sample(rows)
    notation = samples.settled_notation(sample, rows, settings, semicolons=False)
    entries, guesses = layout.lay_out(sample, settings, notation, by_position, choice)
    for name, guess in guesses.items():
        if guess.kind == "unused" and not layout.chosen_setting(settings, name, guesses):
            warn(f"the feature {name!r} is left out: {guess.reason}")
    schema = layout.table_schema(entries, choice)
    layout.check_width(schema, "X")
    return schema


@dataclasses.dataclass(eq=False)
class Preprocessor:
    """A schema, with the vectorizer and the pretrained encoder that it calls for."""

    schema: Schema
    settings: StreamSettings
    choice: EncoderChoice | None
    notation: Notation | None = None  # of the file at hand, if the rows come from one
    others: Sequence[str] = ()  # more columns that are known to be no features

    @functools.cached_property
    def table(self) -> Vectorizer:
        others = [*self.others, *samples.listed(self.settings, "ignore"), *filter(None, [self.schema.target])]
        return Vectorizer(self.schema.columns or [], self.notation, others)

    def with_columns(self, entries: list[Entry]) -> Self:
        """A copy under a copy of these entries."""
        schema = dataclasses.replace(self.schema, columns=copy.deepcopy(entries), shape=[sum(map(width_of, entries))])
        copied = dataclasses.replace(self, schema=schema)
        copied.table.warned = self.table.warned
        return copied

    def transform(self, x: Any) -> np.ndarray:
        """Vectors or pixels. An array of the learner's own shape is taken for rows that are encoded already."""
        if (chunk := self._as_chunk(x)) is not None:
            return self.encode(chunk, extend=False)
        schema = self.schema
        if self.choice and schema.encoder and schema.columns is None:
            is_encoded = schema.encoder["kind"] != "array" and getattr(x, "shape", ())[1:] == tuple(schema.shape)
            if not is_encoded:
                return np.array(_features(x, self.choice, schema.encoder["kind"]).values)
        return arrays.to_rows(np.asarray(x), schema, "X")

    def extended(self, x: Any, rows_before: int | None = None) -> tuple[Self, np.ndarray]:
        """A copy that has taken in the new categories of x, and x transformed by it.

        It adds new columns too if `rows_before`, the number of rows learned without them, is given.
        """
        chunk = self._as_chunk(x)
        if chunk is None:
            rows = self.transform(x)
            if not self.table.empty:
                return self, rows
            extended = self.with_columns(self.table.entries)
            extended.table.note_numbers(rows)
            return extended, rows
        extended = self.with_columns(
            growth.widened(self.table, chunk, self.settings, rows_before) or self.table.entries
        )
        return extended, extended.encode(chunk, extend=True)

    def encode(self, chunk: Chunk, extend: bool) -> np.ndarray:
        """With `extend`, the schema itself takes in new categories, and the order of day and month."""
        if not (self.choice and (texts := self.texts(chunk))):
            return self.encode_without_texts(chunk, extend)
        # The texts come first, so that one that is refused leaves the schema as it was.
        features = self.choice.open("text").encode(texts, progress=self.choice.progress).features
        x = self.encode_without_texts(chunk, extend)
        x[:, self.table.text_places] = features.reshape(len(x), -1)
        return x

    def encode_without_texts(self, chunk: Chunk, extend: bool) -> np.ndarray:
        """`encode`, with zeros for the features of the pretrained encoder."""
        # A dict is predicted before it is learned, so its new keys are no mistake.
        is_dict_stream = self.settings.is_prequential and self.notation is None
        self.table.warn_of_columns(chunk, new_ones=extend or not is_dict_stream)
        return self.table.encode(chunk, extend)

    def texts(self, chunk: Chunk) -> list[str]:
        """What the pretrained encoder is to read, row after row."""
        return [text for row in zip(*self.table.texts(chunk), strict=True) for text in row]

    def _as_chunk(self, x: Any) -> Chunk | None:
        if isinstance(x, Chunk):
            if not x.records:
                self.table.require_columns([x])
            return x
        named = [entry for entry in self.schema.columns or [] if entry["kind"] in NAMED_KINDS]
        if len(named) == 1 and named[0]["kind"] == "text" and not is_table(x) and np.ndim(_first(x)) == 0:
            return _text_table(x, named[0]["name"])
        if self.schema.columns and are_texts(x):
            raise OddlError(f"X is one text to a row, and the model takes a table with {quoted(self.table.features)}")
        if self.schema.columns is None or not is_table(x):
            return None
        chunk = chunks.from_rows(x)
        is_array = is_numeric_frame(x) and not any(isinstance(name, str) for name in x.columns)
        if is_array and not self.table.match(chunk)[0] and not self.table.sparse:
            return None
        self.table.require_columns([chunk])
        return chunk
