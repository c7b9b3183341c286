"""Parquet files and Excel workbooks, whose values have types."""

import contextlib
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from oddl_jax.data.readers import grids
from oddl_jax.data.readers.chunks import Chunk, Column, rows_at_once
from oddl_jax.errors import OddlError


def _declared_kinds(schema: pa.Schema) -> dict[str, str]:
    """Parquet itself has no place for an index, or for categories that are numbers: pandas notes them beside it."""
    notes = schema.pandas_metadata or {}
    kinds = {field.name: "category" for field in schema if pa.types.is_dictionary(field.type)}
    for column in notes.get("columns", []):
        if column.get("pandas_type") == "categorical":
            kinds[column.get("field_name")] = "category"
    return kinds | {name: "index" for name in notes.get("index_columns", []) if isinstance(name, str)}


def _values(array: pa.Array) -> Any:
    if pa.types.is_floating(array.type) or (pa.types.is_integer(array.type) and not array.null_count):
        return array.to_numpy(zero_copy_only=False)
    return array.to_pylist()


def read_parquet(path: Path, reading: grids.Reading) -> Iterator[Chunk]:
    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        names = file.schema_arrow.names
        kinds = _declared_kinds(file.schema_arrow)
        done = 0
        for batch in file.iter_batches(rows_at_once(len(names))):
            columns = [
                Column(name, _values(array), declared=kinds.get(name, ""))
                for name, array in zip(names, batch.columns, strict=True)
            ]
            yield Chunk(columns, range(done + 1, done + len(batch) + 1), str(path))
            done += len(batch)
        if not done:
            yield Chunk([Column(name, ()) for name in names], (), str(path))


def _head(sheet: Any) -> list[grids.Cells]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    return list(itertools.islice(sheet.iter_rows(values_only=True), grids.HEADER_SEARCH_ROWS))


def _choose_sheet(path: Path, workbook: Any, name: str, wanted: Collection[str]) -> Any:
    """The sheet named, or else the only one that has data, or the only one with the wanted columns."""
    sheets = workbook.worksheets
    if name:
        sheets = [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]
        if not sheets:
            raise OddlError(f"{path}: no sheet is named {name!r}. It has {', '.join(workbook.sheetnames)}")
    filled = [sheet for sheet in sheets if any(map(grids.extent, _head(sheet)))]
    hits = [grids.find_header(_head(sheet), wanted).wanted_names for sheet in filled]
    best = [sheet for sheet, count in zip(filled, hits, strict=True) if count == max(hits)]
    if len(best) > 1:
        titles = ", ".join(repr(sheet.title) for sheet in best)
        raise OddlError(f"{path}: the table could be on any of the sheets {titles}. Say which with --set=stream.sheet")
    return best[0] if best else None


def _sheet_chunks(path: Path, sheet: Any, reading: grids.Reading) -> Iterator[Chunk]:
    head = _head(sheet)
    if reading.settings.header:
        header = grids.find_header(head, reading.wanted)
        header.warn_of_title(f"{path}: row")
        first_row = header.row + 2
        names = grids.column_names(head[header.row], has_header=True)
    else:
        first_row = 1
        names = grids.column_names(range(max(map(grids.extent, head))), has_header=False)

    def rows() -> grids.Rows:
        for number, cells in enumerate(sheet.iter_rows(min_row=first_row, values_only=True), first_row):
            count = grids.extent(cells)
            if count > len(names):
                raise OddlError(f"{path} row {number}: a value lies beyond the table's {len(names)} columns")
            yield number, [*cells[:count], *[None] * (len(names) - count)] if count else ()

    empty = Chunk([Column(name, ()) for name in names], (), str(path), by_hand=True)
    return grids.chunked(reading.kept(rows(), names), empty)


def read_workbook(path: Path, reading: grids.Reading) -> Iterator[Chunk]:
    """A formula gives the value that was saved with it."""
    import openpyxl

    with path.open("rb") as file:
        try:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (KeyError, ValueError) as error:
            raise OddlError(f"{path}: not an Excel workbook ({error})") from None
        with contextlib.closing(workbook):
            sheet = _choose_sheet(path, workbook, reading.settings.sheet, reading.wanted)
            if sheet is not None:
                yield from _sheet_chunks(path, sheet, reading)
