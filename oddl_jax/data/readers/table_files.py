"""A table's file as chunks, by its suffix."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import arff
import pyarrow as pa

from oddl_jax.data.readers import binary_files, text_files
from oddl_jax.data.readers.chunks import Chunk
from oddl_jax.data.readers.grids import Reading
from oddl_jax.errors import OddlError

Reader = Callable[[Path, Reading], Iterator[Chunk]]
_TEXT_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".data"), text_files.read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), text_files.read_json_lines),
    ".arff": text_files.read_arff,
}
_BINARY_READERS: dict[str, Reader] = {
    **dict.fromkeys((".parquet", ".pq"), binary_files.read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm"), binary_files.read_workbook),
}
_DAMAGED = (
    OSError,
    EOFError,
    SyntaxError,  # a workbook's XML
    csv.Error,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
    arff.ArffException,
)


def _reader(path: Path) -> Reader | None:
    suffix = path.suffix.lower()
    if suffix in text_files.COMPRESSIONS:
        return _TEXT_READERS.get(Path(path.stem).suffix.lower())
    return _TEXT_READERS.get(suffix) or _BINARY_READERS.get(suffix)


def is_table(path: str) -> bool:
    return _reader(Path(path)) is not None and not Path(path).is_dir()


def read_chunks(reading: Reading) -> Iterator[Chunk]:
    """None of an empty file, and one without rows of a bare header."""
    settings = reading.settings
    path = Path(settings.path)
    reader = _reader(path)
    if reader is None:
        raise OddlError(f"{path}: not a table. A table's name ends in {', '.join(_TEXT_READERS | _BINARY_READERS)}")
    try:
        if path.stat().st_size:
            yield from reader(path, reading)
    except FileNotFoundError:
        raise OddlError(f"{path}: no such file") from None
    except UnicodeError:
        raise OddlError(
            f"{path}: not {settings.encoding.upper()} text. Name its encoding, such as --set=stream.encoding=cp1252 "
            "for an older spreadsheet's or utf-16 for Excel's 'Unicode Text', or save it as 'CSV UTF-8'"
        ) from None
    except _DAMAGED as error:
        raise OddlError(f"{path}: cannot be read; it may be damaged or cut short ({error})") from None
