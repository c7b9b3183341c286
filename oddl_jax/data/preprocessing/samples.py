"""A bounded sample of each column's values, on which guesses rest."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from oddl_jax.data.readers import cells
from oddl_jax.data.readers.cells import Notation, name_key
from oddl_jax.data.readers.chunks import MOST_COLUMNS, Chunk
from oddl_jax.errors import OddlError
from oddl_jax.settings.config import StreamSettings

SAMPLE_VALUES = 5000
SAMPLE_CELLS = 400_000
FEWEST_VALUES = 100
LONGEST_NUMBER = 200  # characters
MOST_DISTINCT = 1024  # as many as there can be classes, or features of a category


@dataclasses.dataclass
class ColumnSample:
    name: str
    declared: str
    first_row: int
    rows: int = 0  # that have the column, be it with a blank
    values: list[Any] = dataclasses.field(default_factory=list)  # drawn from all that are not blank, in their order
    distinct: dict[Any, None] = dataclasses.field(default_factory=dict)  # every different value, up to a limit
    longest: str = ""  # in bytes, of all its texts
    _first: list[Any] = dataclasses.field(default_factory=list)
    _share: float = 1.0  # the chance that a value is drawn

    @property
    def first(self) -> list[Any]:
        """The first values, with none passed over."""
        return self._first or self.values

    def with_rare_values(self) -> list[Any]:
        """`values`, then those of the `distinct` ones that were not drawn."""
        drawn = set(map(repr, self.values))
        return [*self.values, *(value for value in self.distinct if repr(value) not in drawn)]

    def add(self, values: Any, most: int, random: np.random.Generator) -> None:
        self.rows += len(values)
        self.longest = self.longest if isinstance(values, np.ndarray) else longest_text([self.longest, *values])
        if len(self.distinct) < min(MOST_DISTINCT, 3 * most):
            with contextlib.suppress(TypeError):  # lists cannot be keys, and are no features
                different = np.unique(values) if isinstance(values, np.ndarray) else dict.fromkeys(values)
                self.distinct |= dict.fromkeys(_filled(different, MOST_DISTINCT))
        if self._share < 1:
            drawn = np.flatnonzero(random.random(len(values)) < self._share)
            values = values[drawn] if isinstance(values, np.ndarray) else [values[row] for row in drawn.tolist()]
        self.values += _filled(values, len(values))
        if len(self.values) > most:
            self._first = self._first or self.values[:most]
            self._share *= most / len(self.values)
            kept = np.sort(random.choice(len(self.values), most, replace=False))
            self.values = [self.values[position] for position in kept.tolist()]


@dataclasses.dataclass
class Sample:
    columns: list[ColumnSample]
    rows: int = 0
    records: bool = False
    overflowed: bool = False  # whether there were more names than are kept


def take_sample(chunks: Iterable[Chunk]) -> Sample:
    """Draws from every row, so that a sorted table is judged as a shuffled one is."""
    random = np.random.default_rng(0)
    columns: dict[tuple[str, int], ColumnSample] = {}
    sample = Sample([])
    for chunk in chunks:
        sample.records |= chunk.records
        enough = min(SAMPLE_VALUES, max(SAMPLE_CELLS // max(len(chunk.columns), len(columns), 1), FEWEST_VALUES))
        repeats: collections.Counter[str] = collections.Counter()
        for column in chunk.columns:
            repeats[column.name] += 1
            key = column.name, repeats[column.name]
            if key not in columns and len(columns) == MOST_COLUMNS and chunk.records:
                sample.overflowed = True
                continue
            if key not in columns:
                first_row = sample.rows + (column.rows[0] if column.rows else 0)
                columns[key] = ColumnSample(column.name, column.declared, first_row)
            columns[key].add(column.values, enough, random)
        sample.rows += len(chunk)
    sample.columns = list(columns.values())
    return sample


def longest_text(values: Iterable[Any]) -> str:
    texts = (value for value in values if isinstance(value, str))
    return max(texts, key=lambda text: len(text.encode(errors="replace")), default="")


def _filled(values: Any, most: int) -> list[Any]:
    """The first values that are not blank."""
    if isinstance(values, np.ndarray):
        return values[~np.isnan(values)][:most].tolist()
    return list(itertools.islice(itertools.filterfalse(_is_blank, values), most))


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value[-1:].isdigit() and cells.tidy(value) in cells.BLANKS  # a number needs no normalising
    return cells.is_null(value)


def listed(settings: StreamSettings, setting: str) -> list[str]:
    """The columns that a setting names. The domain column counts as ignored."""
    names = [*getattr(settings, setting).split(","), settings.domain if setting == "ignore" else ""]
    return [name.strip() for name in names if name.strip()]


def is_listed(settings: StreamSettings, setting: str, name: str) -> bool:
    return name_key(name) in map(name_key, listed(settings, setting))


def find_notation(columns: Iterable[Any], setting: str, semicolons: bool = False) -> tuple[Notation, str]:
    """The decimal mark that most values need. Where none needs either, also a value that could be read both ways.

    The `columns` are samples, or whole ones.
    """
    if setting != "auto":
        return Notation("," if setting == "comma" else "."), ""
    votes = {".": 0, ",": 0}
    doubtful = ""
    for column in columns:
        for value in [*column.values, *getattr(column, "distinct", ())]:
            if not isinstance(value, str) or len(value) > LONGEST_NUMBER or ("," not in value and "." not in value):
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


def settled_notation(sample: Sample, chunks: Iterable[Chunk], settings: StreamSettings, semicolons: bool) -> Notation:
    """`find_notation` for a table, whose `chunks` can be read again. A value that it leaves in doubt is refused."""
    names = {column.name for column in sample.columns if not is_listed(settings, "ignore", column.name)}
    sampled = [column for column in sample.columns if column.name in names]
    notation, doubtful = find_notation(sampled, settings.decimal, semicolons)
    if semicolons and not notation.grouped:  # nothing settled it, and one 1.234 outside the sample would be misread
        whole = (column for chunk in chunks for column in chunk.columns if column.name in names)
        notation, doubtful = find_notation(whole, settings.decimal, semicolons)
    if not doubtful:
        return notation
    found = ((chunk, *cell) for chunk in chunks for column in chunk.columns for cell in column.by_row())
    where = next(chunk.where(row) for chunk, row, value in found if isinstance(value, str) and value == doubtful)
    point, comma = (cells.to_number(doubtful, Notation(mark)) for mark in ".,")
    raise OddlError(
        f"{where}: {doubtful.strip()!r} could be {point:g} or {comma:g}. "
        "Say which with --set=stream.decimal=point or comma"
    )
