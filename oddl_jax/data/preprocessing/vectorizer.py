"""The vectorizer, which turns a table's chunks into a learner's rows.

A schema's `columns` are JSON objects with a `name` and a `kind`. Those with features come in the order of the row.

| kind     | features | other keys                                                                          |
|----------|----------|-------------------------------------------------------------------------------------|
| number   | 1        | `unit`, written after each value; `decimal`, `grouped`: of values that came as text |
| category | `width`  | `values`: those with a feature of their own                                         |
| date     | 6        | `order` of day and month, if known                                                  |
| text     | `width`  | `encoder`: "pretrained", "ngrams" or "hashed"; `start` in the row, if scaled as one |
| words    | `width`  | room for the n-grams of the text of that name, and the `first` place of it in a row |
| sparse   | `width`  | `values`. It has no name, and takes every column that the schema does not name      |
| more     | `width`  | further room for the values of the category of that name, or of the sparse entry     |
| retired  | `width`  | the place of a column that turned out to be of another kind, and was appended anew   |
| unused   | 0        | a column that was seen and ignored                                                  |

A column marked `ignored` keeps its features, and is read as missing. One marked `empty` has had no value to judge it
by, and a `tentative` category had few. One marked `hashed` has run out of room, and one marked `added` came after the
model had started. A category whose `coding` is "dense" hashes a value over all of its features, and one with a
`spelling` has its keys from `cells.lower_case_key`.
"""

import difflib
import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing import dates, hashing, ngrams
from oddl_jax.data.preprocessing.arrays import LARGEST_VALUE, TOO_LARGE
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.cells import Notation, name_key
from oddl_jax.data.readers.chunks import MOST_COLUMNS, Chunk, Column
from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError, warn

Entry = dict[str, Any]  # one of a schema's columns
NAMED_KINDS = ("number", "category", "date", "text")
CATEGORY_HASHES = 3
MOST_WARNINGS = 100
_FIXED_WIDTHS = {"number": 1, "retired": 1, "date": len(dates.FEATURES)}


def width_of(entry: Entry) -> int:
    return entry.get("width", _FIXED_WIDTHS.get(entry["kind"], 0))


def feature_names(schema: Schema) -> list[str]:
    """For each feature of a learner's row, the column that it comes from. Empty if the data was no table."""
    entries = schema.columns or []
    names = np.array([entry["name"] for entry in entries for _ in range(width_of(entry))], object)
    if sparse := Vectorizer(entries).sparse:
        names[sparse.places] = sparse.keys + ["sparse features"] * (sparse.width - len(sparse.keys))
    return names[~schema.spec(0).is_input].tolist() if entries else []


def quoted(names: Iterable[str]) -> str:
    listed = [repr(name[:40]) for name in names]
    return ", ".join(listed[:10]) + (f" and {len(listed) - 10:,} more" if len(listed) > 10 else "")


class Vectorizer:
    """Encodes under `entries`, and with `extend` adds to their `values`.

    `notation` is that of the file at hand. Without one, each column's own is used. `others` name columns that are
    known to be no features.
    """

    def __init__(self, entries: list[Entry], notation: Notation | None = None, others: Collection[str] = ()) -> None:
        self.entries = entries
        self.notation = notation
        self.warned: set[tuple[str, str]] = set()
        self._others = {name_key(name) for name in others}
        self.features: dict[str, tuple[Entry, slice]] = {}
        self.slots: dict[str, hashing.Slots] = {}
        self.sparse: hashing.Slots | None = None
        self.word_places: dict[str, np.ndarray] = {}
        blanks: list[float] = []
        for entry in entries:
            place = slice(len(blanks), len(blanks) + width_of(entry))
            blanks += [math.nan if entry["kind"] in ("number", "date") else 0.0] * width_of(entry)
            self._register(entry, place)
        is_only_text = all(entry["kind"] in ("text", "words", "unused") for entry in entries)
        self.blank = np.array(blanks, np.float32 if is_only_text else float)  # those rows can be very wide
        self.pretrained = {
            name: place for name, (entry, place) in self.features.items() if entry.get("encoder") == "pretrained"
        }
        self.text_places = [feature for place in self.pretrained.values() for feature in range(place.start, place.stop)]
        self.empty = [name for name, (entry, _) in self.features.items() if entry.get("empty")]

    def _register(self, entry: Entry, place: slice) -> None:
        name = entry["name"]
        if entry["kind"] == "unused" or entry.get("ignored"):
            self._others.add(name_key(name))
        elif entry["kind"] in NAMED_KINDS:
            self.features[name] = entry, place
        places = np.arange(place.start, place.stop)
        if entry["kind"] == "sparse":
            self.sparse = hashing.Slots(entry, places, 1)
        elif entry["kind"] == "category":
            self.slots[name] = hashing.Slots(entry, places, CATEGORY_HASHES)
        elif entry["kind"] == "more" and (slots := self.slots.get(name, self.sparse)):
            slots.places = np.append(slots.places, places)
        elif entry["kind"] == "words":
            self.word_places[name] = np.append(self.word_places.get(name, places[:0]), places)

    def leaves_out(self, name: str) -> bool:
        return name_key(name) in self._others

    def match(self, chunk: Chunk) -> tuple[dict[str, Column], list[Column]]:
        """The chunk's columns by the features that they are, and those that the schema does not name."""
        matched: dict[str, Column] = {}
        unknown = []
        for column in chunk.columns:
            if column.name in matched:
                chunk.find(column.name)  # refuses the two of them
            elif column.name in self.features:
                matched[column.name] = column
            else:
                unknown.append(column)
        if unknown and len(matched) < len(self.features):
            keys = {name_key(column.name) for column in unknown}
            respelled = {
                name_key(name): name for name in self.features if name not in matched and name_key(name) in keys
            }
            matched |= {name: found for name in respelled.values() if (found := chunk.find(name))}
            unknown = [column for column in unknown if name_key(column.name) not in respelled]
        return matched, [column for column in unknown if not self.leaves_out(column.name)]

    def encode(self, chunk: Chunk, extend: bool) -> np.ndarray:
        """(N, features). Those of a pretrained encoder are left at zero: see `texts`.

        Rows that are refused add nothing to the schema.
        """
        matched, unknown = self.match(chunk)
        x = np.tile(self.blank, (len(chunk), 1))
        sparse_values = self.sparse_values(chunk, unknown) if self.sparse else []
        # Categories come last: they take in new values, and cannot be refused.
        for name in sorted(matched, key=self.slots.__contains__):
            self._write(x, chunk, matched[name], name, extend)
        if self.sparse:
            _write_sparse(x, self.sparse, sparse_values, extend)
        if extend:
            self.note_numbers(x)
            for entry in self.entries:
                if entry.get("order") == "" and entry["name"] in matched:
                    entry["order"] = dates.order_of(matched[entry["name"]].listed())
        return x

    def note_numbers(self, x: np.ndarray) -> None:
        """Settles the kind of each empty column that has a number in the rows x, which are being learned."""
        for name in list(self.empty):
            entry, place = self.features[name]
            if not np.isnan(x[:, place]).all():
                entry.pop("empty", None)
                self.empty.remove(name)

    def texts(self, chunk: Chunk) -> list[list[str]]:
        """The columns whose pretrained features go to `text_places`. A missing text is an empty one."""
        return [_as_texts(chunk.values(name)) for name in self.pretrained]

    def _required(self) -> list[str]:
        """A column that came late has been absent before, so it may be again."""
        return [name for name, (entry, _) in self.features.items() if not entry.get("added")]

    def require_columns(self, chunks: Iterable[Chunk], remedy: str = "give it filled with NaN") -> None:
        """Refuses a table in which no row has one of the model's columns."""
        absent = self._required()
        new: dict[str, str] = {}
        for chunk in chunks:
            matched, unknown = self.match(chunk)
            absent = [name for name in absent if name not in matched]
            if not absent:
                return
            new |= {name_key(column.name): column.name for column in unknown if len(new) < MOST_COLUMNS}
            if not chunk.records:
                break
        guesses = [
            f" Is {name!r} now called {new[key]!r}?"
            for name in absent[:10]
            for key in difflib.get_close_matches(name_key(name), new, 1, 0 if len(new) == len(absent) == 1 else 0.5)
        ]
        others = f" The columns that it does not know are {quoted(new.values())}." if new and not guesses else ""
        raise OddlError(
            f"{chunk.source}: the model needs {quoted(absent)}, which no row has.{''.join(guesses)}{others} "
            f"If a column is missing on purpose, {remedy.replace('COLUMNS', ','.join(absent[:10]))}"
        )

    def warn_of_columns(self, chunk: Chunk, new_ones: bool = True) -> None:
        """Warns, once for each, of new columns, absent keys and rows with nothing that the model knows.

        Only rows that name their own columns, as dicts do, may lack one of the model's.
        """
        if not chunk.records:
            self.require_columns([chunk])
        matched, unknown = self.match(chunk)
        known = [*matched.values(), *(unknown if self.sparse else [])]
        if known and unknown and new_ones and not self.sparse:
            cause = "these columns are not used, since the model was not trained on them"
            self._warn(chunk.source, cause, [column.name for column in unknown])
        if known and len(matched) < len(self.features):
            gone = [name for name in self._required() if name not in matched]
            self._warn(chunk.source, "these columns of the model are absent, and are read as missing", gone)
        row = _first_bare_row(known, len(chunk))
        if row is not None:
            cause = "the row has no value for any feature that the model knows. Its columns are"
            self._warn(chunk.where(row), cause, chunk.names or [""])

    def _warn(self, where: str, cause: str, names: list[str]) -> None:
        fresh = [name for name in names if (cause, name) not in self.warned]
        if fresh and len(self.warned) < MOST_WARNINGS * (1 + len(self.features)):
            self.warned.update((cause, name) for name in fresh)
            warn(f"{where}: {cause}: {quoted(fresh)}")

    def _write(self, x: np.ndarray, chunk: Chunk, column: Column, name: str, extend: bool) -> None:
        entry, place = self.features[name]
        rows = slice(None) if column.rows is None else column.rows
        if entry["kind"] == "number":
            x[rows, place.start] = self._numbers(chunk, column, entry, extend)
        elif entry["kind"] == "category":
            slots = self.slots[name]
            block = np.zeros((len(chunk), slots.width), np.float32)
            for row, value in column.by_row():
                key = slots.key(value)
                for feature, weight in slots.code(key, extend) if key else ():
                    block[row, feature] += weight
            x[:, slots.places] = block
        elif entry["kind"] == "date":
            x[rows, place] = np.reshape(self._dates(chunk, column, entry), (-1, width_of(entry)))
        elif entry["encoder"] == "hashed":
            x[rows, place] = hashing.hashed_words(_as_texts(column.listed()), entry["width"])
        elif entry["encoder"] == "ngrams" or name in self.word_places:
            self._write_ngrams(x, column, name)

    def _write_ngrams(self, x: np.ndarray, column: Column, name: str) -> None:
        """A text that is longer than any learned may find too little room, and then keeps its lowest buckets."""
        entry, place = self.features[name]
        room = self.word_places.get(name, np.zeros(0, int))
        for row, text in zip(column.rows or range(len(x)), _as_texts(column.listed()), strict=True):
            buckets = ngrams.ngrams_of(text, name)
            x[row, room[: len(buckets)]] = buckets[: len(room)]
            if entry["encoder"] == "ngrams":
                x[row, place] = ngrams.sketch(buckets, entry["width"])

    def _numbers(self, chunk: Chunk, column: Column, entry: Entry, extend: bool) -> Any:
        if len(column.values) == 1 and type(column.values[0]) is float and abs(column.values[0]) <= LARGEST_VALUE:
            return column.values[0]  # the usual case of a single dict
        notation = self.notation or Notation(entry.get("decimal", "."), entry.get("grouped", False))
        plain = cells.plain_numbers(column.values, notation) if len(column.values) > 1 else None
        if plain is not None and not (np.abs(plain) > LARGEST_VALUE).any():
            return plain
        numbers = []
        for row, value in column.by_row():
            number = cells.to_number(value, notation, entry.get("unit", ""))
            if number is None:
                self._refuse_number(chunk.where(row, column.name), value, entry, notation, extend)
                number = math.nan
            numbers.append(_within_limit(number, chunk, column, row))
        return numbers

    def _refuse_number(self, where: str, value: Any, entry: Entry, notation: Notation, extend: bool) -> None:
        shown = repr(str(value)[:40])
        if entry.get("empty") and not extend and not self.notation:
            # A stream of dicts is predicted before it is learned, and learning will give this column its kind.
            self._warn(where, "the model has not yet learned a value, so it cannot use", [entry["name"]])
        elif self.notation or "decimal" in entry:
            raise OddlError(
                f"{where}: {shown} is not a number with the decimal mark {notation.decimal!r}. Correct it, or set "
                "stream.decimal, stream.categorical or stream.ignore"
            )
        else:
            raise OddlError(
                f"the feature {entry['name']!r} must be a number, not {shown}. Correct it, or list the feature in "
                "stream.categorical for a new model"
            )

    def _dates(self, chunk: Chunk, column: Column, entry: Entry) -> list[tuple[float, ...]]:
        order = entry["order"] or dates.order_of(column.listed())
        block = []
        for row, value in column.by_row():
            moment = None if cells.is_missing(value) else dates.to_moment(value, order)
            if (moment is None and not cells.is_missing(value)) or (not order and dates.is_ambiguous(value)):
                raise OddlError(f"{chunk.where(row, column.name)}: {str(value)[:40]!r} {_date_fault(value, order)}")
            block.append(dates.cycles(moment))
        return block

    def sparse_values(self, chunk: Chunk, columns: list[Column]) -> list[tuple[int, str, float]]:
        """Rows, keys and numbers. A number's key is its column. Any other value is a key of its own, with a 1."""
        found = []
        for column in columns:
            for row, value in column.by_row():
                number = cells.to_number(value, self.notation or Notation())
                if number is None:
                    found.append((row, f"{column.name}={cells.category_key(value)}", 1.0))
                elif abs(number) > 0:
                    found.append((row, column.name, _within_limit(number, chunk, column, row)))
        return found


def _write_sparse(x: np.ndarray, slots: hashing.Slots, found: list[tuple[int, str, float]], extend: bool) -> None:
    # In order, so that slots depend neither on how rows are cut into chunks nor on the order of a dict.
    for row, key, number in sorted(found):
        for feature, sign in slots.code(key, extend):
            place = slots.places[feature]
            # Sums are in float32, as in the fingerprints of stored runs. A lone value keeps its offset.
            x[row, place] = np.float32(x[row, place]) + sign * number if x[row, place] else sign * number


def _date_fault(value: Any, order: str) -> str:
    if not dates.is_date(value):
        return "is no date. Correct it or leave it empty, or list the column in stream.ignore or stream.categorical"
    cause = f"is not {order}, as the column is" if order else "could have the day or the month first"
    return f"{cause}. Say which comes first with --set=stream.date_order=day_first or month_first, or write 2024-01-31"


def _as_texts(values: Iterable[Any]) -> list[str]:
    return [str(value) if cells.category_key(value) else "" for value in values]


def _within_limit(number: float, chunk: Chunk, column: Column, row: int) -> float:
    if abs(number) > LARGEST_VALUE:
        raise OddlError(f"{chunk.where(row, column.name)}: {number:g} {TOO_LARGE}")
    return number


def _first_bare_row(columns: list[Column], length: int) -> int | None:
    """The first row in which none of the columns has a value."""
    bare = set(range(length))
    for column in columns:
        bare -= {row for row, value in column.by_row() if row in bare and cells.to_text(value).strip()}
        if not bare:
            break
    return min(bare, default=None)
