"""Some rows of a table, column by column: the one form that every source is brought to."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oddl_jax.data.readers.cells import name_key
from oddl_jax.errors import OddlError

MOST_COLUMNS = 2000
CELLS_AT_ONCE = 200_000
MOST_CHUNK_ROWS = 5000


class Column(NamedTuple):
    name: str
    values: Any  # a sequence of Python values, or an array of numbers
    rows: list[int] | None = None  # which rows have these values; None is all
    declared: str = ""  # what the source says that it is: "category", "date", "sparse" or "index"

    def listed(self) -> Sequence[Any]:
        return self.values.tolist() if isinstance(self.values, np.ndarray) else self.values

    def by_row(self) -> Iterator[tuple[int, Any]]:
        return zip(self.rows or range(len(self.values)), self.listed(), strict=True)


@dataclasses.dataclass
class Chunk:
    columns: list[Column]
    places: Sequence[int]  # of each row in its source
    source: str
    unit: str = "row"  # what `places` count
    delimiter: str = ""
    by_hand: bool = False  # whether numbers may be written in any country's way
    records: bool = False  # whether each row names its own columns

    def __len__(self) -> int:
        return len(self.places)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find(self, name: str) -> Column | None:
        found = named(self.columns, name)
        if len(found) > 1:
            raise OddlError(f"{self.source}: {len(found)} columns are named {name!r}. {header_listing(self.names)}")
        return found[0] if found else None

    def values(self, name: str) -> Sequence[Any]:
        """Those of the named column, with None for the rows that lack one."""
        column = self.find(name) or Column(name, [], [])
        return column.listed() if column.rows is None else list(map(dict(column.by_row()).get, range(len(self))))

    def where(self, row: int, name: str | None = None) -> str:
        """Names a row, or its cell in a column, in a message."""
        return f"{self.source} {self.unit} {self.places[row]}" + ("" if name is None else f", column {name!r}")


def named(columns: Sequence[Any], name: str) -> list[Any]:
    """Those with exactly this name, or else those with another spelling of it."""
    exact = [column for column in columns if column.name == name]
    return exact or [column for column in columns if name_key(column.name) == name_key(name)]


def header_listing(names: Iterable[str]) -> str:
    return "The header has " + ", ".join(repr(name[:40]) for name in list(names)[:30])


def rows_at_once(columns: int) -> int:
    return min(MOST_CHUNK_ROWS, CELLS_AT_ONCE // max(columns, 1)) or 1


def from_record(record: Mapping[Any, Any]) -> Chunk:
    if not hasattr(record, "items"):
        raise OddlError(f"a row must be a dict of its features, such as {{'text': ...}}, not {record!r:.60}")
    columns = [Column(str(name), (value,)) for name, value in record.items()]
    return Chunk(columns, (0,), "x", records=True)


def from_records(records: Iterable[Mapping[Any, Any]], places: Sequence[int], source: str) -> Chunk:
    """Its size is that of the values that are there, however many names the rows have among them."""
    cells: dict[str, dict[int, Any]] = {}
    for row, record in enumerate(records):
        for name, value in record.items():
            cells.setdefault(str(name), {})[row] = value
    columns = [_from_cells(Column(name, ()), by_row, len(places)) for name, by_row in cells.items()]
    return Chunk(columns, places, source, records=True)


def _from_cells(like: Column, by_row: dict[int, Any], length: int) -> Column:
    return like._replace(values=list(by_row.values()), rows=None if len(by_row) == length else list(by_row))


def from_rows(rows: Any) -> Chunk:
    """A DataFrame, an array, or a list of dicts. A frame's index is no column."""
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        return from_records(rows, range(len(rows)), "X")
    frame = pd.DataFrame(rows)
    columns = [_from_series(str(name), series) for name, series in frame.items()]
    sparse = any(column.declared == "sparse" for column in columns)
    return Chunk([column for column in columns if column.rows != []], range(len(frame)), "X", records=sparse)


def _from_series(name: str, series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.SparseDtype) and series.dtype.fill_value == 0:
        stored = series.array
        return Column(name, stored.sp_values.tolist(), stored.sp_index.to_int_index().indices.tolist(), "sparse")
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return Column(name, series.to_numpy(copy=True))
    return Column(name, series.tolist(), declared="category" if series.dtype == "category" else "")


def take_rows(chunk: Chunk, rows: Sequence[int]) -> Chunk:
    """A copy of these rows, which rise and may repeat. It keeps none of the others alive."""
    numbers: dict[int, list[int]] = {}
    for number, row in enumerate(rows):
        numbers.setdefault(row, []).append(number)
    columns = []
    for column in chunk.columns:
        if isinstance(column.values, np.ndarray):
            columns.append(column._replace(values=column.values[np.asarray(rows, int)]))
        elif by_row := {number: value for row, value in column.by_row() for number in numbers.get(row, ())}:
            columns.append(_from_cells(column, by_row, len(rows)))
    return dataclasses.replace(chunk, columns=columns, places=[chunk.places[row] for row in rows])
