"""The rows of a table's file, and which of its lines are no rows."""

from collections.abc import Collection, Iterator

from oddl_jax.data.preprocessing import dates, samples
from oddl_jax.data.readers import cells, grids
from oddl_jax.data.readers.chunks import MOST_COLUMNS, Chunk
from oddl_jax.data.readers.table_files import read_chunks
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.config import StreamSettings

KEPT_CELLS = 1_000_000  # a table no larger is parsed once for all its checks
ROWS_PER_HEADER = 10  # lines that come more often than this may well be data


class TableRows:
    """Iterates over the file's chunks, any number of times. `wanted` are names that mark its header.

    An empty row has nothing to learn or to score, so it counts only among rows that `are_predicted`.
    """

    def __init__(self, settings: StreamSettings, wanted: Collection[str], are_predicted: bool, any_width: bool) -> None:
        self._reading = grids.Reading(settings, wanted if settings.header else (), keeps_empty_rows=are_predicted)
        self._any_width = any_width
        self.last: Chunk | None = None  # it has no rows under a bare header, and an empty file has none
        self.kept: list[Chunk] = []
        self.sample = samples.take_sample(self._read_and_keep())
        if self._reading.header_rows and self._header_rows_are_data(are_predicted):
            self._reading.keeps_header_rows = True
            self.sample = samples.take_sample(self._read_and_keep())

    def __iter__(self) -> Iterator[Chunk]:
        return filter(len, self.kept or read_chunks(self._reading))

    def remarks(self) -> tuple[str, ...]:
        count = len(self._reading.empty_rows)
        return (f"{self._reading.settings.path}: {count:,} empty rows are passed over",) if count else ()

    def _read_and_keep(self) -> Iterator[Chunk]:
        self.kept = []
        size = 0
        for chunk in read_chunks(self._reading):
            if len(chunk.columns) > MOST_COLUMNS and not (chunk.records or self._any_width):
                raise OddlError(f"{chunk.source}: {len(chunk.columns):,} columns, and the limit is {MOST_COLUMNS:,}")
            self.last = chunk
            size += sum(len(column.values) for column in chunk.columns)
            self.kept = [*self.kept, chunk] if size <= KEPT_CELLS else []
            yield chunk

    def _header_rows_are_data(self, are_predicted: bool) -> bool:
        """Judges the rows that equal the header by the others, which are all that has been read so far.

        They are data if each name is a likely value of its column. They are headers, as in files that were joined, if
        a word would lie among numbers or dates, or if they are rare and several of their words occur nowhere else.
        """
        assert self.last is not None
        strangers = self._columns_without_their_names()
        if not strangers:
            return True
        places = self._reading.header_rows
        where = f"{self.last.source} {self.last.unit} {min(places)}"
        words = [column for column in strangers if not _is_number_or_date(column.name)]
        has_misfit = any(column.values and all(map(_is_number_or_date, column.values[:100])) for column in words)
        if has_misfit or (len(words) > 1 and self.sample.rows >= ROWS_PER_HEADER * len(places)):
            warn(f"{where}: this repeats the header. All {len(places):,} such {self.last.unit}s are passed over")
            return False
        doubt = f"{where}: this equals the header, and could be a row of data or a repeated header"
        if not are_predicted:
            raise OddlError(f"{doubt}. Remove such {self.last.unit}s or, if they are data, rename a column")
        warn(f"{doubt}. It gets a prediction")
        return True

    def _columns_without_their_names(self) -> list[samples.ColumnSample]:
        """Those that never hold their own name, and do not merely hold other names, as 1,0 does under 0,1."""
        names = [grids.plain(column.name) for column in self.sample.columns]
        lacking = set(range(len(names)))
        for chunk in self:
            lacking = {index for index in lacking if names[index] not in map(grids.plain, chunk.columns[index].values)}
        columns = [self.sample.columns[index] for index in lacking]
        return [
            column for column in columns if not (column.values and set(map(grids.plain, column.distinct)) <= {*names})
        ]


def _is_number_or_date(value: object) -> bool:
    return dates.is_date(value) or any(cells.to_number(value, cells.Notation(mark)) is not None for mark in ".,")
