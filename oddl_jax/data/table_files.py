"""CSV, TSV, Parquet and ARFF files as chunks of text cells."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import arff
import pyarrow as pa
import pyarrow.parquet

from oddl_jax.errors import OddlError

SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".arff"}
HEADER_SEARCH_LINES = 50
MOST_COLUMNS = 2000
CELLS_AT_ONCE = 200_000
MOST_LINE_CHARACTERS = 2**20


class Chunk(NamedTuple):
    names: list[str]
    cells: list[pa.Array]  # one array of text per column
    unit: str  # what `places` count: "line" or "row"
    places: list[int]
    nominal: Collection[str] = ()  # columns that the file declares to be categories
    delimiter: str = ""  # empty where numbers are not written by hand


def is_table(path: str) -> bool:
    return Path(path).suffix.lower() in SUFFIXES and not Path(path).is_dir()


def name_key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def _rows_at_once(path: Path, columns: int) -> int:
    if columns > MOST_COLUMNS:
        raise OddlError(f"{path}: {columns:,} columns, and the limit is {MOST_COLUMNS:,}")
    return min(5000, CELLS_AT_ONCE // max(columns, 1))


def _chunked(path: Path, rows: Iterator[tuple[int, list]], header: Chunk) -> Iterator[Chunk]:
    size = _rows_at_once(path, len(header.names))
    while some := list(itertools.islice(rows, size)):
        places, cells = zip(*some, strict=True)
        yield header._replace(
            cells=[pa.array(column, pa.string()) for column in zip(*cells, strict=True)], places=list(places)
        )


def _lines(path: Path, file: Any) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MOST_LINE_CHARACTERS), ""), 1):
        if len(line) == MOST_LINE_CHARACTERS:
            raise OddlError(f"{path} line {number}: longer than the limit of {MOST_LINE_CHARACTERS:,} characters")
        yield line


def _find_header(path: Path, lines: list[str], wanted: Collection[str]) -> tuple[int, str]:
    """The line and the delimiter that give most of the `wanted` names, so a title above is passed over."""
    keys = {name_key(name) for name in wanted}
    options = [
        (number, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for number, line in enumerate(lines)
        for mark in ",;\t|"
    ]
    if not any(line.strip() for line in lines):
        raise OddlError(f"{path}: the file is empty")
    number, mark, _ = max(
        options, key=lambda option: (len(keys & set(map(name_key, option[2]))), sum(map(bool, option[2])))
    )
    return number, mark


def _read_delimited(path: Path, wanted: Collection[str]) -> Iterator[Chunk]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = _lines(path, file)
        head = list(itertools.islice(lines, HEADER_SEARCH_LINES))
        skipped, delimiter = _find_header(path, head, wanted)
        reader = csv.reader(itertools.chain(head[skipped:], lines), delimiter=delimiter, skipinitialspace=True)
        names = [name.strip() for name in next(reader)]
        while names and not names[-1]:
            names.pop()

        def rows() -> Iterator[tuple[int, list[str]]]:
            for cells in reader:
                if not "".join(cells).strip():
                    continue
                if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
                    raise OddlError(
                        f"{path} line {skipped + reader.line_num}: {len(cells)} fields, and the header on line "
                        f"{skipped + 1} has {len(names)}. Is the file cut short, or is a {delimiter!r} unquoted?"
                    )
                yield skipped + reader.line_num, cells[: len(names)]

        yield from _chunked(path, rows(), Chunk(names, [], "line", [], delimiter=delimiter))


def _read_parquet(path: Path) -> Iterator[Chunk]:
    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        schema, done = file.schema_arrow, 0
        for field in schema:
            if pa.types.is_nested(field.type):
                raise OddlError(f"{path}: column {field.name!r} holds {field.type}, and only single values can be read")
        nominal = {field.name for field in schema if pa.types.is_dictionary(field.type)}
        for batch in file.iter_batches(_rows_at_once(path, len(schema))):
            places = list(range(done + 1, done + len(batch) + 1))
            yield Chunk(
                schema.names,
                [column.cast(pa.string()).fill_null("") for column in batch.columns],
                "row",
                places,
                nominal,
            )
            done += len(batch)


def _read_arff(path: Path) -> Iterator[Chunk]:
    # The parser knows no dates and is lax about bad numbers, so both are read as text.
    typed = re.compile(r"""^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(date|numeric|real|integer)\b.*""", re.I)
    with path.open(encoding="utf-8-sig") as file:
        lines: Iterable[str] = (typed.sub(r"\1string", line).strip() for line in _lines(path, file))
        content = arff.load(lines, return_type=arff.DENSE_GEN)
        nominal = {name for name, kind in content["attributes"] if isinstance(kind, list)}
        rows = (
            (number, ["" if cell is None else str(cell) for cell in row])
            for number, row in enumerate(content["data"], 1)
        )
        yield from _chunked(path, rows, Chunk([name for name, _ in content["attributes"]], [], "row", [], nominal))


def read_chunks(path: Path, wanted: Collection[str]) -> Iterator[Chunk]:
    """At least one chunk. `wanted` are column names that mark the header of a text file."""
    readers = {".parquet": _read_parquet, ".pq": _read_parquet, ".arff": _read_arff}
    reader = readers.get(path.suffix.lower(), lambda text_file: _read_delimited(text_file, wanted))
    empty = True
    try:
        with contextlib.closing(reader(path)) as chunks:  # type: ignore[type-var]
            for chunk in chunks:
                empty = False
                yield chunk
    except FileNotFoundError:
        raise OddlError(f"{path}: no such file") from None
    except UnicodeDecodeError:
        raise OddlError(f"{path}: not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')") from None
    except (OSError, csv.Error, pa.ArrowException, arff.ArffException) as error:
        raise OddlError(f"{path}: cannot be read; it may be damaged or cut short ({error})") from None
    if empty:
        raise OddlError(f"{path}: no rows of data")
