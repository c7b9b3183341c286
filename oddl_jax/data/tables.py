"""A user's table as a stream: which columns are what, and their values as a learner's rows."""

import copy
import dataclasses
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from oddl_jax.data import cells
from oddl_jax.data.arrays import LARGEST_VALUE
from oddl_jax.data.labels import FIRST_CLASS_CAPACITY, Vocabulary
from oddl_jax.data.stream import Rows, Schema, Stream
from oddl_jax.data.table_files import Chunk, name_key, read_chunks
from oddl_jax.errors import OddlError
from oddl_jax.settings import StreamSettings
from oddl_jax.spec import Spec

MOST_TABLE_FEATURES = 2000
USUAL_TARGETS = ("target", "class", "label")
_ID_NAME = re.compile(r"(^|_)(id|index|uuid|key|row)$|^$|^unnamed|^__index")
_TIME_NAME = re.compile(r"(^|_)(time|timestamp|date|datetime|ts|epoch)($|_)")


def table_schema(columns: list[dict[str, Any]], target: str, source: str) -> Schema:
    width = sum(cells.CATEGORY_WIDTH if column["kind"] == "category" else 1 for column in columns)
    if not 0 < width <= MOST_TABLE_FEATURES:
        raise OddlError(
            f"{source}: {width:,} usable features (a category column counts {cells.CATEGORY_WIDTH}), "
            f"and there must be from 1 to {MOST_TABLE_FEATURES:,}"
        )
    return Schema([], [width], columns=columns, target=target)


class Table:
    """Reads a table under a schema. Without one, it makes one from the first chunk."""

    def __init__(self, settings: StreamSettings, schema: Schema | None) -> None:
        self.path, self.remarks = Path(settings.path), list[str]()
        target = settings.target or (schema.target if schema else "")
        self.wanted = [target] if target else list(USUAL_TARGETS)
        if schema:
            if schema.columns is None:
                raise OddlError(f"{self.path}: this is a table, and the model was trained on arrays")
            self.wanted += [column["name"] for column in schema.columns]
        self.first = next(read_chunks(self.path, self.wanted))
        self.decimal, self.grouped = self._decimal_mark(settings.decimal)
        self.schema = (
            dataclasses.replace(copy.deepcopy(schema), target=target) if schema else self._infer(settings, target)
        )
        self.vocabulary = Vocabulary(self.schema.labels)

    def chunks(self) -> Iterator[Chunk]:
        return read_chunks(self.path, self.wanted)

    def features(self, chunk: Chunk, extend: bool) -> np.ndarray:
        blocks = []
        for column in self.schema.columns or []:
            tidied = cells.tidy(chunk.cells[self._find(column["name"])])
            if column["kind"] == "category":
                blocks.append(cells.encode_categories(tidied.to_pylist(), column["values"], extend))
            else:
                blocks.append(self._numbers(chunk, column["name"], tidied)[:, None])
        return np.concatenate(blocks, 1, dtype=np.float32)

    def labels(self, chunk: Chunk) -> np.ndarray:
        if not self.schema.target:
            return np.zeros(len(chunk.places), np.int32)
        column = chunk.cells[self._find(self.schema.target)]
        texts = [text.strip() for text in column.to_pylist()]
        numbers = cells.parse_numbers(cells.tidy(column), self.decimal, self.grouped)
        missing = np.array([text.lower() in ("", "?", "nan") for text in texts])
        known = self.vocabulary.labels
        # A code with leading zeros is text: it must come back as it was written.
        numeric = (
            not isinstance(known[0], str)
            if known
            else ((missing | ~np.isnan(numbers)).all() and not cells.matches(column, r"^\s*0\d").any())
        )
        spellings = {label.casefold(): label for label in known if isinstance(label, str)}

        def label(text: str, number: float) -> Any:
            if numeric and not np.isnan(number):
                return int(text) if re.fullmatch("-?[0-9]+", text) else number
            # `Yes` and `YES` are one class, but `a` and `A` may well be two.
            return spellings.setdefault(text.casefold(), text) if len(text) > 1 else text

        values = [
            None if gone else label(text, number)
            for text, number, gone in zip(texts, numbers.tolist(), missing, strict=True)
        ]
        return self.vocabulary.encode(values, f"{self.path}, column {self.schema.target!r}, {chunk.unit}", chunk.places)

    def _find(self, name: str) -> int:
        names = self.first.names
        found = [i for i, other in enumerate(names) if other == name] or [
            i for i, other in enumerate(names) if name_key(other) == name_key(name)
        ]
        if len(found) != 1:
            listing = ", ".join(repr(other[:40]) for other in names[:30])
            raise OddlError(f"{self.path}: {len(found) or 'no'} columns are named {name!r}. The header has {listing}")
        return found[0]

    def _numbers(self, chunk: Chunk, name: str, tidied: pa.Array) -> np.ndarray:
        numbers = cells.parse_numbers(tidied, self.decimal, self.grouped)
        problems = {
            f"is not a number with the decimal mark {self.decimal!r}. Correct it, or set stream.decimal, "
            "stream.categorical or stream.ignore": np.isnan(numbers) & cells.matches(tidied, "."),
            f"is infinite or beyond the limit of {LARGEST_VALUE:g}": np.abs(numbers) > LARGEST_VALUE,
        }
        for cause, bad in problems.items():
            if bad.any():
                row = int(bad.argmax())
                raise OddlError(
                    f"{self.path} {chunk.unit} {chunk.places[row]}, column {name!r}: "
                    f"{tidied[row].as_py()[:40]!r} {cause}"
                )
        return numbers

    def _decimal_mark(self, setting: str) -> tuple[str, bool]:
        """The mark, and whether it is certain enough to let the other one group thousands."""
        if setting != "auto" or not self.first.delimiter:
            return "," if setting == "comma" and self.first.delimiter else ".", True
        text = cells.tidy(pa.concat_arrays(self.first.cells))
        point, comma = (cells.parse_numbers(text, mark) for mark in ".,")
        only_point, only_comma = (
            (~np.isnan(point) & np.isnan(comma)).sum(),
            (np.isnan(point) & ~np.isnan(comma)).sum(),
        )
        if only_point or only_comma:
            return "." if only_point >= only_comma else ",", True
        doubtful = (np.abs(point) > np.abs(comma)) | (self.first.delimiter == ";") & (np.abs(point) < np.abs(comma))
        if doubtful.any():
            cell = int(doubtful.argmax())
            raise OddlError(
                f"{self.path} line {self.first.places[cell % len(self.first.places)]}: {text[cell].as_py()!r} could be "
                f"{point[cell]:g} or {comma[cell]:g}. Say which with --set=stream.decimal=point or comma"
            )
        return ".", False

    def _infer(self, settings: StreamSettings, target: str) -> Schema:
        names = self.first.names
        target = target or next((name for name in names if name_key(name) in USUAL_TARGETS), "")
        if settings.labelled and not target:
            raise OddlError(f"{self.path}: name the label column with --target. The header has {', '.join(names[:30])}")
        ignored, categorical = (
            {self._find(name) for name in listing.split(",") if name}
            for listing in (settings.ignore, settings.categorical)
        )
        if target:
            ignored.add(self._find(target))
        columns: list[dict[str, Any]] = []
        for index in sorted(set(range(len(names))) - ignored):
            declared = index in categorical or names[index] in self.first.nominal
            kind = "category" if declared else self._kind(names[index], cells.tidy(self.first.cells[index]))
            if kind in ("number", "category"):
                columns.append({"name": names[index], "kind": kind} | ({"values": []} if kind == "category" else {}))
            if kind != "number":
                self.remarks.append(
                    f"column {names[index]!r} is {'read as categories' if kind == 'category' else 'left out: ' + kind}"
                )
        return table_schema(columns, names[self._find(target)] if settings.labelled else "", str(self.path))

    def _kind(self, name: str, tidied: pa.Array) -> str:
        """ "number", "category", or why the column is left out."""
        present = tidied.filter(cells.matches(tidied, "."))
        key = name_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", name))
        if not len(present):
            return "number" if name else "it is empty"
        numbers, distinct = cells.parse_numbers(present, self.decimal, self.grouped), len(present.unique())
        if _ID_NAME.search(key) and distinct == len(present):
            return "an id"
        if np.isnan(numbers).mean() >= 0.5:
            if cells.is_date(present).mean() > 0.5:
                return "a timestamp"
            if cells.matches(present, r"^[+-]?\d+[.,]\d+").mean() > 0.5 and distinct > cells.CATEGORY_WIDTH:
                return "number"  # in a form that cannot be read, so its first cell is reported
            return "an id or free text" if distinct > max(50, 0.95 * len(present)) else "category"
        if np.isfinite(numbers).all() and len(numbers) > 1:
            steps = np.diff(numbers)
            if _TIME_NAME.search(key) and (steps >= 0).all() and numbers[0] > 1e4:
                return "a timestamp"
            if len(numbers) >= 50 and (steps == 1).all():
                return "a row number"
        return "number"


def open_table(settings: StreamSettings, schema: Schema | None) -> Stream:
    """Reads everything once, so that bad input is refused before anything is learned or stored."""
    table = Table(settings, schema)

    def read(offset: int, stop: float = np.inf) -> Iterator[Rows]:
        start = 0
        for chunk in table.chunks():
            if start >= stop:
                return
            if start + len(chunk.places) > offset:
                rows = slice(max(offset - start, 0), int(min(stop - start, len(chunk.places))))
                yield table.features(chunk, extend=True)[rows], table.labels(chunk)[rows]
            start += len(chunk.places)

    digest, length = hashlib.sha256(), 0
    for x, y in read(0):
        digest.update(x.tobytes() + y.tobytes())
        length += len(y)
    length = max(1, int(settings.fraction * length))
    final = dataclasses.replace(table.schema, labels=table.vocabulary.labels)
    spec = Spec(tuple(final.shape), FIRST_CLASS_CAPACITY * bool(final.labels))
    return Stream(
        spec,
        final,
        length,
        lambda offset: read(offset, length),
        digest.hexdigest(),
        remarks=tuple(table.remarks),
    )
