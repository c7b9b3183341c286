"""A table as a stream to learn, or as rows to score."""

import dataclasses
import functools
import hashlib
import itertools
import json
import zlib
from collections.abc import Iterator

import numpy as np

from oddl_jax.core.spec import has_label
from oddl_jax.data.preprocessing.encoded import LazyRows, encode_items, spooled
from oddl_jax.data.preprocessing.hashing import hashed_words
from oddl_jax.data.preprocessing.labels import FIRST_CLASS_CAPACITY, UNLABELLED
from oddl_jax.data.preprocessing.samples import is_listed
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.chunks import Chunk, header_listing, take_rows
from oddl_jax.data.stream import Rows, Schema, Stream, TestSet, edited_error, fingerprinted, leading_rows
from oddl_jax.data.streams.quantities import refuse_quantity
from oddl_jax.data.streams.table import Table
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.config import StreamSettings

REMEMBERED_FILES = 1000


class SurveyedRows:
    """A table that has been read once. A chunk that differs when it is read again is refused.

    Attributes:
      y: each row's class number; in regression, 0 for a row with a label.
    """

    def __init__(self, table: Table, extend: bool) -> None:
        table.check_last_row()
        self.table = table
        self.target = table.open_target()
        self._checksums = []  # each chunk's number of rows, and their CRC
        self._text_features: np.ndarray | None = None
        digest = hashlib.sha256()
        numbers = [np.zeros(0, np.int16)]
        for chunk in table.rows:
            _, y, content = self._encode(chunk, extend)
            digest.update(content)
            self._checksums.append((len(chunk), zlib.crc32(content)))
            numbers.append((np.where(has_label(y), 0, UNLABELLED) if table.schema.regression else y).astype(np.int16))
        self.fingerprint = digest.hexdigest()
        self.y = np.concatenate(numbers)

    def _encode(self, chunk: Chunk, extend: bool) -> tuple[np.ndarray, np.ndarray, bytes]:
        """x, y and what identifies them. The last bits of pretrained features vary, so the texts stand in for them."""
        y = self.target.numbers(chunk) if self.target else np.zeros(len(chunk), np.int32)
        x = self.table.preprocessor.encode_without_texts(chunk, extend)
        texts = self.table.preprocessor.table.texts(chunk)
        return x, y, fingerprinted(x) + fingerprinted(y) + (json.dumps(texts).encode() if texts else b"")

    def encode_texts(self, length: int) -> tuple[str, ...]:
        """Takes the first `length` rows through the encoder, if there is one, and returns remarks on their texts."""
        preprocessor = self.table.preprocessor
        if not (preprocessor.choice and preprocessor.table.text_places and length):
            return ()
        count = length * len(preprocessor.table.pretrained)

        def texts() -> Iterator[str]:
            return itertools.islice(itertools.chain.from_iterable(map(preprocessor.texts, self.table.rows)), count)

        features = encode_items(preprocessor.choice, "text", LazyRows(count, texts), self.table.path)
        self._text_features = features.values.reshape(length, -1)
        return features.remarks

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The features of the rows with these rising numbers. Hashed words stand in for a pretrained encoder."""
        vectorizer = self.table.preprocessor.table
        parts = []
        for chunk in self.table.rows:
            if chosen := rows[(rows >= 0) & (rows < len(chunk))].tolist():
                some = take_rows(chunk, chosen)
                parts.append(np.hstack([vectorizer.encode(some, False), *map(hashed_words, vectorizer.texts(some))]))
            rows = rows - len(chunk)
        return np.concatenate(parts)

    def read(self, offset: int, length: int) -> Iterator[Rows]:
        """Rows `offset` to `length`, as they were when surveyed. Rows appended since are not read."""
        self.table.rows.kept = []  # the file is read again, so that an edit is noticed
        chunks = iter(self.table.rows)
        start = 0
        for rows, checksum in self._checksums:
            if start >= length:
                return
            chunk = next(chunks, None)
            if chunk is None or len(chunk) < rows:
                raise edited_error(self.table.path)
            if start + rows > offset:
                x, y, content = self._encode(chunk if len(chunk) == rows else take_rows(chunk, range(rows)), False)
                if zlib.crc32(content) != checksum:
                    raise edited_error(self.table.path)
                if self._text_features is not None:
                    x[: length - start, self.table.preprocessor.table.text_places] = self._text_features[start:][:rows]
                wanted = slice(max(offset - start, 0), length - start)
                yield x[wanted], y[wanted]
            start += rows


def _remember(schema: Schema, fingerprint: str, path: str) -> None:
    """Adds this file to those that the schema's model has learned, and warns if it is there already."""
    learned = schema.learned_files
    if fingerprint[:16] in learned:
        warn(f"{path}: the model has already learned these rows, and will learn them again")
    else:
        learned[:] = [*learned[1 - REMEMBERED_FILES :], fingerprint[:16]]


def open_table(
    settings: StreamSettings, schema: Schema | None, choice: EncoderChoice | None = None, begun: Schema | None = None
) -> Stream:
    """Reads everything once, so that bad input is refused before anything is learned or stored.

    A row with no label has the class number -1. Under a stored schema, the stream may be empty.
    """
    table = Table(settings, schema, choice, begun)
    if schema:
        table.make_room()
        if schema.is_labelled and not table.schema.target and table.sample.rows:
            raise OddlError(f"{table.path}: name the label column with --target. {header_listing(table.names)}")
    rows = checked_rows(table)
    labels = rows.target.vocabulary.labels if rows.target else table.schema.labels
    length = leading_rows(len(rows.y), settings.fraction)
    if not length:
        warn(f"{table.path}: no rows of data, so nothing is learned")
    elif length == len(rows.y):
        _remember(table.schema, rows.fingerprint, table.path)
    has_domains = table.settings.domain and length and not settings.is_prequential
    return Stream(
        spec=table.schema.spec(FIRST_CLASS_CAPACITY * bool(labels)),
        schema=dataclasses.replace(table.schema, labels=labels),
        length=length,
        read=functools.partial(rows.read, length=length),
        fingerprint=rows.fingerprint,
        domains=table.domains()[:length] if has_domains else None,
        remarks=table.remarks() + rows.encode_texts(length),
    )


def checked_rows(table: Table) -> SurveyedRows:
    """Rows to learn, once their values and labels have passed every check."""
    rows = SurveyedRows(table, extend=True)
    name = table.schema.target
    where = f"{table.path}, column {name!r}"
    if table.schema.regression and len(rows.y) and (rows.y == UNLABELLED).all():
        warn(f"{where}: no row has a number, so nothing is learned")
    if table.schema.regression or not rows.target:
        return rows
    labels = rows.target.vocabulary.labels
    if not labels:
        raise OddlError(f"{where}: no row has a label. To learn without labels, set stream.labelled=false")
    if table.begun or is_listed(table.settings, "categorical", name):
        return rows
    for label in labels[len(table.schema.labels) :]:
        if isinstance(label, str) and cells.tidy(label) == "na":
            raise OddlError(
                f"{where}: {label!r} could be a class or a missing label. Leave the cell empty for no label or, "
                f"if it is a class, add --set=stream.categorical={name}"
            )
    if not table.schema.labels:
        refuse_quantity(where, name, labels, rows.y, rows.take, table.schema.shape[0])
    return rows


def with_test_table(
    stream: Stream, settings: StreamSettings, choice: EncoderChoice | None, begun: Schema | None
) -> Stream:
    """`stream`, to be scored on the table at `settings.path`, which is read under its schema."""
    table = Table(settings, stream.schema, choice, begun)
    if not table.sample.rows:
        raise OddlError(f"{table.path}: no rows to test on")
    rows = SurveyedRows(table, extend=False)
    scored = np.flatnonzero(rows.y != UNLABELLED)
    if not len(scored):
        raise OddlError(f"{table.path}: no row has a label, so none can be scored")
    if unlabelled := len(rows.y) - len(scored):
        warn(f"{table.path}: {unlabelled:,} rows have no label, so they are predicted but not scored")
    domains = table.domains()[scored] if table.has(table.settings.domain) else None
    remarks = stream.remarks + rows.encode_texts(len(rows.y))
    whole = spooled(rows.read(0, len(rows.y)), len(rows.y), stream.spec.shape)
    test = whole.subset(scored)
    y = np.where(test.y < max(len(stream.schema.labels), 1), test.y, np.int32(-1))
    test_set = TestSet(test.take, y if rows.target else None, y, has_tasks=False)
    stream = dataclasses.replace(stream, test=test_set, test_domains=domains, test_fingerprint=rows.fingerprint)
    is_in_file_order = settings.order != "permuted"
    return dataclasses.replace(stream, whole_test=whole if unlabelled and is_in_file_order else None, remarks=remarks)
