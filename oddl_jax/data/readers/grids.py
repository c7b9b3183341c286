"""Rows of cells, as in delimited text or a sheet: where the header is, and the rows below it as chunks."""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from oddl_jax.data.readers.cells import name_key, to_text
from oddl_jax.data.readers.chunks import Chunk, rows_at_once
from oddl_jax.errors import warn
from oddl_jax.settings.config import StreamSettings

HEADER_SEARCH_ROWS = 50
Cells = Sequence[Any]
Rows = Iterable[tuple[int, Cells]]  # each with its place in the file


@dataclasses.dataclass
class Reading:
    """How to read a file. It gathers the places of the rows that may be no data."""

    settings: StreamSettings
    wanted: Collection[str]  # names that mark the header
    keeps_empty_rows: bool
    keeps_header_rows: bool = False  # those that equal the header
    empty_rows: set[int] = dataclasses.field(default_factory=set)
    header_rows: set[int] = dataclasses.field(default_factory=set)

    def kept(self, rows: Rows, names: list[str]) -> Rows:
        """A blank line has no cells. It is an empty row only if another row follows it."""
        header = list(map(plain, names)) if self.settings.header else [None]
        blank_lines: collections.deque[int] = collections.deque()
        for place, cells in rows:
            if not extent(cells):
                self.empty_rows.add(place)
                if not self.keeps_empty_rows:
                    continue
            elif plain(cells[-1]) == header[-1] and list(map(plain, cells)) == header:
                self.header_rows.add(place)
                if not self.keeps_header_rows:
                    continue
            if not cells:
                blank_lines.append(place)
                continue
            while blank_lines:
                yield blank_lines.popleft(), [""] * len(names)
            yield place, cells


class Header(NamedTuple):
    wanted_names: int  # how many it has
    row: int
    is_doubtful: bool  # whether the rows above it may be more than a title

    def warn_of_title(self, source: str) -> None:
        if self.is_doubtful:
            warn(f"{source} {self.row + 1} is taken as the header, and those above as a title")


def plain(cell: Any) -> str:
    """For comparing with a name. A file that was appended to another may bring its byte order mark along."""
    return to_text(cell).strip(' "\ufeff').casefold()


def extent(cells: Cells) -> int:
    """The number of cells up to the last that is not empty."""
    count = len(cells)
    while count and (cells[count - 1] is None or not str(cells[count - 1]).strip()):
        count -= 1
    return count


def find_header(head: Sequence[Cells], wanted: Collection[str]) -> Header:
    """The first row that has a `wanted` name and is as long as the data's, or else is nearest to that.

    The number of names cannot decide, since under the header 0,1,2 a row of data may have more of them.
    """
    keys = set(map(name_key, wanted))
    extents = [extent(cells) for cells in head]
    filled = [count for count in extents if count]
    usual = statistics.median_high(filled[len(filled) // 2 :])
    hits = [len(keys.intersection(name_key(str(cell)) for cell in cells)) for cells in head]
    ranks = [min(count, usual) + 1 if hit else count >= usual for hit, count in zip(hits, extents, strict=True)]
    row = ranks.index(max(ranks))
    return Header(hits[row], row, is_doubtful=max(extents[:row], default=0) >= (usual if hits[row] else 1))


def column_names(first: Cells, has_header: bool) -> list[str]:
    if not has_header:
        return [str(position + 1) for position in range(len(first))]
    return [to_text(cell).strip() for cell in first[: extent(first)]]


def chunked(rows: Rows, empty: Chunk) -> Iterator[Chunk]:
    """The `rows` under the columns of `empty`. That is the one chunk if there are no rows."""
    remaining = iter(rows)
    chunk = empty
    while some := list(itertools.islice(remaining, rows_at_once(len(empty.columns)))):
        places, cells = zip(*some, strict=True)
        by_column = zip(empty.columns, zip(*cells, strict=True), strict=True)
        columns = [column._replace(values=values) for column, values in by_column]
        chunk = dataclasses.replace(empty, columns=columns, places=places)
        yield chunk
    if chunk is empty:
        yield empty
