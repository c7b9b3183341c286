"""A bounded sample of each column's values, on which guesses rest."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from oddl_jax.data.tables import cells
from oddl_jax.data.tables.cells import Notation
from oddl_jax.data.tables.chunks import MOST_COLUMNS, Chunk
from oddl_jax.errors import OddlError

SAMPLE_VALUES = 5000
SAMPLE_CELLS = 400_000
FEWEST_VALUES = 100


@dataclasses.dataclass
class ColumnSample:
    name: str
    declared: str
    first_row: int
    rows: int = 0  # that have the column, be it with a blank
    values: list[Any] = dataclasses.field(default_factory=list)  # the first that are not blank


@dataclasses.dataclass
class Sample:
    columns: list[ColumnSample]
    rows: int
    records: bool
    overflowed: bool  # whether there were more names than are kept


def take_sample(chunks: Iterable[Chunk], to_the_end: bool = False) -> Sample:
    """Reads until each column has enough values, or to the end if rows name their own columns."""
    columns: dict[tuple[str, int], ColumnSample] = {}
    sample = Sample([], 0, False, False)
    for chunk in chunks:
        sample.records |= chunk.records
        enough = min(SAMPLE_VALUES, max(SAMPLE_CELLS // max(len(chunk.columns), len(columns), 1), FEWEST_VALUES))
        repeats: dict[str, int] = {}
        for column in chunk.columns:
            repeats[column.name] = repeats.get(column.name, 0) + 1
            key = column.name, repeats[column.name]
            if key not in columns and len(columns) == MOST_COLUMNS and chunk.records:
                sample.overflowed = True
                continue
            if key not in columns:
                first_row = sample.rows + (column.rows[0] if column.rows else 0)
                columns[key] = ColumnSample(column.name, column.declared, first_row)
            kept = columns[key]
            kept.rows += len(column.values)
            for value in column.listed() if len(kept.values) < enough else ():
                if len(kept.values) < enough and not _is_blank(value):
                    kept.values.append(value)
        sample.rows += len(chunk)
        plenty = all(len(kept.values) >= FEWEST_VALUES for kept in columns.values())
        if plenty and sample.rows >= enough and not sample.records and not to_the_end:
            break
    sample.columns = list(columns.values())
    return sample


def _is_blank(value: Any) -> bool:
    return cells.tidy(value) in cells.BLANKS if isinstance(value, str) else cells.is_null(value)


def find_notation(columns: Iterable[ColumnSample], setting: str, semicolons: bool = False) -> tuple[Notation, str]:
    """The decimal mark that most values need. Where none needs either, also a value that could be read both ways."""
    if setting != "auto":
        return Notation("," if setting == "comma" else "."), ""
    votes = {".": 0, ",": 0}
    doubtful = ""
    for column in columns:
        for value in column.values:
            if not isinstance(value, str) or ("," not in value and "." not in value):
                continue
            point = cells.to_number(value, Notation("."))
            comma = cells.to_number(value, Notation(","))
            if (point is None) != (comma is None):
                votes["," if point is None else "."] += 1
            elif point and comma and (abs(point) > abs(comma) or (semicolons and abs(point) < abs(comma))):
                doubtful = doubtful or value
    if any(votes.values()):
        return Notation(max(votes, key=votes.__getitem__)), ""
    return Notation(".", grouped=False), doubtful


def ambiguous_number(chunks: Iterable[Chunk], text: str) -> OddlError:
    """The error for a value that `find_notation` could not settle."""
    places = (
        f"{chunk.source} {chunk.unit} {chunk.places[list(column.in_every_row(len(chunk))).index(text)]}"
        for chunk in chunks
        for column in chunk.columns
        if text in column.listed()
    )
    point, comma = (cells.to_number(text, Notation(mark)) for mark in ".,")
    return OddlError(
        f"{next(places)}: {text.strip()!r} could be {point:g} or {comma:g}. "
        "Say which with --set=stream.decimal=point or comma"
    )
