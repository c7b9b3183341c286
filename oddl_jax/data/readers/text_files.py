"""Delimited text, JSON Lines and ARFF, compressed or not."""

import bz2
import codecs
import csv
import dataclasses
import functools
import gzip
import io
import itertools
import json
import lzma
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import arff
import pyarrow as pa

from oddl_jax.data.readers import grids, quotes
from oddl_jax.data.readers.chunks import CELLS_AT_ONCE, MOST_CHUNK_ROWS, Chunk, Column, from_records
from oddl_jax.data.readers.quotes import MOST_LINE_CHARACTERS
from oddl_jax.errors import OddlError

DELIMITERS = "\t;|,"  # where several fit equally well, the comma is the likeliest to be part of a value
_ARFF_TYPE = re.compile(r"""^(@attribute\s+('[^']*'|"[^"]*"|\S+)\s+)(date|numeric|real|integer)\b.*""", re.I)
_ARFF_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ARFF_COMMENT = re.compile(rf"({_ARFF_QUOTED})|(?:^|(?<=[\s,}}]))%.*")
_ARFF_SEPARATOR = re.compile(rf"({_ARFF_QUOTED})|\s*,\s*|\s+")


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise OddlError(f"{path}: holds {len(names)} files, and a zipped table must be alone")
        return archive.open(names[0])


COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise OddlError(f"stream.encoding: there is no encoding {encoding!r}. Try utf-8, cp1252 or utf-16") from None
    # The csv module, which the ARFF parser uses too, has one limit for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MOST_LINE_CHARACTERS))
    unpack = COMPRESSIONS.get(path.suffix.lower())
    with unpack(path) if unpack else path.open("rb") as binary:
        file = io.TextIOWrapper(binary, "utf-8-sig" if codec == "utf-8" else codec, newline="")
        for number, line in enumerate(iter(functools.partial(file.readline, MOST_LINE_CHARACTERS + 2), ""), 1):
            if len(line) > MOST_LINE_CHARACTERS and len(line.rstrip("\r\n")) > MOST_LINE_CHARACTERS:
                raise OddlError(f"{path} line {number}: longer than the limit of {MOST_LINE_CHARACTERS:,} characters")
            yield line


def _find_layout(head: list[str], wanted: Collection[str], quoting: str) -> tuple[str, grids.Header]:
    """The delimiter and the header: those that give the wanted names, or else the most even rows."""
    options = {}
    for mark in DELIMITERS:
        rows = [next(csv.reader([line], **quotes.dialect(mark, quoting)), []) for line in head]
        if any(map(grids.extent, rows)):
            header = grids.find_header(rows, wanted)
            fields = len(rows[header.row])
            even_rows = sum(len(cells) == fields for cells in rows[header.row :])
            options[mark, header] = (header.wanted_names, fields > 1, even_rows)
    if not any(split for _, split, _ in options.values()):
        return max(reversed(options), key=options.__getitem__)  # one column, as a CSV file has it
    return max(options, key=options.__getitem__)


def read_delimited(path: Path, reading: grids.Reading) -> Iterator[Chunk]:
    settings = reading.settings
    lines = _lines(path, settings.encoding)
    head = list(itertools.islice(lines, grids.HEADER_SEARCH_ROWS))
    written = [number for number, line in enumerate(head) if line.strip(' "\r\n' + DELIMITERS).strip()]
    if not written:
        if any(line.strip() for line in lines):
            raise OddlError(f"{path}: the first {len(head)} lines are empty")
        return
    delimiter, header = _find_layout(head, reading.wanted, settings.quotes)
    skipped = header.row if settings.header else written[0]
    parser = quotes.RowReader(path, head[skipped:], skipped + 1, delimiter, settings.quotes)
    parsed = parser.read(itertools.chain(head[skipped:], lines))
    _, first = next(parsed)
    names = grids.column_names(first, settings.header)
    if settings.header:
        header.warn_of_title(f"{path}: line")
    else:
        parsed = itertools.chain(enumerate([*csv.reader(head[:skipped], delimiter=delimiter), first], 1), parsed)

    def rows() -> grids.Rows:
        for line, cells in parsed:
            if len(cells) == len(names) or len(cells) > len(names) >= grids.extent(cells):
                yield line, cells[: len(names)]
            elif grids.extent(cells):
                raise OddlError(
                    f"{path} line {line}: {len(cells)} fields, and line {skipped + 1} has {len(names)}. "
                    f"Is the file cut short, or is a {delimiter!r} unquoted?"
                )
            elif len(names) == 1:  # only there is a blank line how an empty row is written
                yield line, ()

    empty = Chunk([Column(name, ()) for name in names], (), str(path), "line", delimiter, by_hand=True)
    yield from grids.chunked(reading.kept(rows(), names), empty)


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """An inner object's values go by dotted names."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _json_record(line: str, where: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
        if isinstance(record, dict):
            return _flattened(record)
        cause = "not an object"
    except (ValueError, RecursionError) as error:
        cause = f"not JSON ({getattr(error, 'msg', error)})"
    raise OddlError(f"{where}: {cause}. JSON Lines has one whole object on each line, and no array around them")


def read_json_lines(path: Path, reading: grids.Reading) -> Iterator[Chunk]:
    numbered = enumerate(_lines(path, reading.settings.encoding), 1)
    lines = ((number, line) for number, line in numbered if line.strip())
    while True:
        records: dict[int, dict[str, Any]] = {}
        cells = 0
        for number, line in itertools.islice(lines, MOST_CHUNK_ROWS):
            records[number] = _json_record(line, f"{path} line {number}")
            cells += len(records[number])
            if cells >= CELLS_AT_ONCE:
                break
        if not records:
            return
        chunk = from_records(records.values(), list(records), str(path))
        yield dataclasses.replace(chunk, unit="line", by_hand=True)


def _plain_arff(lines: Iterator[str], dates: set[str]) -> Iterator[str]:
    """The dialects of Weka and MOA in the one that the parser reads. Adds the names of date columns to `dates`."""
    in_data = False
    attributes = 0
    for line in lines:
        if "%" in line:
            line = _ARFF_COMMENT.sub(lambda found: found[1] or "", line)
        line = line.strip()
        attributes += not in_data and line.lower().startswith("@attribute")
        if in_data:
            if not line.startswith("{") and re.search(r"\s", line):
                line = _ARFF_SEPARATOR.sub(lambda found: found[1] or ",", line)
            if line.endswith(",") and re.sub(_ARFF_QUOTED, "", line).count(",") == attributes:
                line = line[:-1]  # MOA ends each row with a comma
            yield line
        elif typed := _ARFF_TYPE.match(line):
            # The parser knows no dates and is lax about bad numbers, so both are read as text.
            if typed[3].lower() == "date":
                dates.add(typed[2].strip("'\""))
            yield typed[1].replace("\t", " ") + "string"
        else:
            in_data = line.lower().startswith("@data")
            yield line.replace("\t", " ")


def read_arff(path: Path, reading: grids.Reading) -> Iterator[Chunk]:
    dates: set[str] = set()
    lines = _plain_arff(_lines(path, reading.settings.encoding), dates)
    if (first := next(lines, None)) is None:
        return
    content = arff.load(itertools.chain([first], lines), return_type=arff.DENSE_GEN)
    columns = [
        Column(name, (), declared="category" if isinstance(kind, list) else "date" if name in dates else "")
        for name, kind in content["attributes"]
    ]
    rows = (["" if cell is None else str(cell) for cell in cells] for cells in content["data"])
    yield from grids.chunked(enumerate(rows, 1), Chunk(columns, (), str(path)))
