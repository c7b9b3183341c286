"""From a sample and the user's settings to a schema's columns."""

import itertools
import math
import re
from collections.abc import Collection

import numpy as np

from oddl_jax.data.preprocessing import dates, hashing, ngrams
from oddl_jax.data.preprocessing.guesses import ENOUGH_VALUES, Guess, guess_kind
from oddl_jax.data.preprocessing.samples import ColumnSample, Sample, listed
from oddl_jax.data.preprocessing.vectorizer import Entry, width_of
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.cells import Notation, name_key
from oddl_jax.data.stream import Schema
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError
from oddl_jax.settings.config import StreamSettings

MOST_FEATURES = 2000  # beside those of a pretrained encoder
CATEGORY_WIDTHS = (16, 64, 256, 1024)  # few, since each new width is a new compilation
SPARE_FEATURES = 256  # for later values, shared among a table's categories
SPARE_FEATURES_AT_FIRST = 1000  # the same, when there are too few rows to tell how many values there are
SPARSE_WIDTHS = (64, 1024)
KIND_SETTINGS = {"ignore": "unused", "categorical": "category", "numeric": "number", "text": "text", "dates": "date"}


def refers_to(given: str, name: str, names: Collection[str]) -> bool:
    """Whether `given` means this one of the `names`: exactly if it can, or else by another spelling."""
    return given == name if given in names else name_key(given) == name_key(name)


def chosen_setting(settings: StreamSettings, name: str, names: Collection[str]) -> str:
    """The setting of `KIND_SETTINGS` that lists this one of the `names`, if any does."""
    found = [key for key in KIND_SETTINGS if any(refers_to(given, name, names) for given in listed(settings, key))]
    if len(found) > 1 and found[0] != "ignore":
        raise OddlError(f"the column {name!r} is in both stream.{found[0]} and stream.{found[1]}")
    return found[0] if found else ""


def lay_out(
    sample: Sample, settings: StreamSettings, notation: Notation, by_position: bool, choice: EncoderChoice | None = None
) -> tuple[list[Entry], dict[str, Guess]]:
    """A schema's columns, and the guess for each of the sample's.

    Features are in the order of their names, so that a table gives the same rows from any source. With
    `by_position`, a table of numbers alone keeps its own order instead, in which arrays can then be given.
    """
    guesses = _guess_all(sample, settings, notation)
    if choice and not any(guess.kind == "text" for guess in guesses.values()):
        guesses |= _wordiest_column(sample, settings, guesses)
    sparse_names = sum(guess.kind == "sparse" for guess in guesses.values())
    entries = [_entry(column, guesses[column.name], settings, notation) for column in sample.columns]
    features = [entry for entry in entries if entry["kind"] not in ("unused", "sparse")]
    if not by_position or sparse_names or any(entry["kind"] != "number" for entry in features):
        features.sort(key=lambda entry: _natural_order(entry["name"]))
    if sparse_names or sample.overflowed or (sample.records and not sample.columns):
        features.append(sparse_entry(is_wide=sparse_names > SPARSE_WIDTHS[0] // 2 or sample.overflowed))
    spare = SPARE_FEATURES if sample.rows >= ENOUGH_VALUES else SPARE_FEATURES_AT_FIRST
    for entry in features:
        if entry["kind"] == "category":
            entry["width"] = category_width(entry["width"], features, spare)
    texts = [entry for entry in features if entry["kind"] == "text"]
    _fit_widths([entry for entry in features if not (choice and entry in texts)])
    if choice and not texts:
        raise OddlError(
            f"{settings.path or 'X'}: no column was taken for free text, so the encoder has nothing to read. "
            "Name one with --set=stream.text=COLUMN"
        )
    names = [entry["name"] for entry in texts]
    sampled = [column for column in sample.columns if column.name in names]
    if choice:
        choice.suit([str(value) for column in sampled for value in column.values])
    for entry in texts:
        entry |= {"encoder": "pretrained", "width": choice.open("text").size} if choice else {}
        entry["start"] = sum(map(width_of, features[: features.index(entry)]))
    if settings.words and texts:
        features += word_room(names, max(ngrams.room_for(column.longest) for column in sampled), features)
    unused = sorted((entry for entry in entries if entry["kind"] == "unused"), key=lambda entry: entry["name"])
    return features + unused, guesses


def word_room(names: list[str], room: int, entries: list[Entry]) -> list[Entry]:
    """Entries to append to the `entries`, so that each of these columns has `room` for n-grams.

    All grow together, so that the rows of two models can be brought to one layout by appending zeros.
    """
    added: list[Entry] = []
    for (smaller, larger), name in itertools.product(itertools.pairwise([0, *ngrams.ROOMS]), names):
        present = sum(entry["width"] for entry in entries if (entry["kind"], entry["name"]) == ("words", name))
        if present < larger <= room:
            first = sum(map(width_of, entries + added))
            added.append({"name": name, "kind": "words", "width": larger - smaller, "first": first})
    return added


def sparse_entry(is_wide: bool) -> Entry:
    return {"name": "", "kind": "sparse", "width": SPARSE_WIDTHS[is_wide], "values": []}


def category_width(values: int, entries: list[Entry], spare: int = SPARE_FEATURES) -> int:
    """A feature for each of its `values`, and at most its share of the `spare` ones of a table with these `entries`."""
    share = max(spare // sum(entry["kind"] == "category" for entry in entries), 1)
    return min(values + share, next((width for width in CATEGORY_WIDTHS if values <= width), CATEGORY_WIDTHS[-1]))


def free_features(entries: list[Entry]) -> int:
    return MOST_FEATURES - sum(width_of(entry) for entry in entries if not entry.keys() & {"start", "first"})


def table_schema(entries: list[Entry], choice: EncoderChoice | None) -> Schema:
    return Schema(
        [], [sum(map(width_of, entries))], columns=entries, encoder=choice.open("text").identity if choice else None
    )


def width_fault(schema: Schema) -> str:
    """Why a new model cannot take this table, if it cannot."""
    if schema.shape[0] and free_features(schema.columns or []) >= 0:
        return ""
    return f"{schema.shape[0]:,} usable features, and there must be from 1 to {MOST_FEATURES:,}"


def check_width(schema: Schema, source: str) -> None:
    if fault := width_fault(schema):
        raise OddlError(f"{source}: {fault}. `oddl inspect` shows what each column becomes")


def _natural_order(name: str) -> tuple[str, str]:
    """x2 comes before x10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name_key(name)), name


def _guess_all(sample: Sample, settings: StreamSettings, notation: Notation) -> dict[str, Guess]:
    names = {column.name for column in sample.columns}
    guesses: dict[str, Guess] = {}
    free = []
    for column in sample.columns:
        guess = guess_kind(column, notation)
        if setting := chosen_setting(settings, column.name, names):
            is_domain = settings.domain and name_key(column.name) == name_key(settings.domain)
            reason = "it names the domain" if is_domain else f"stream.{setting} says so"
            guess = Guess(KIND_SETTINGS[setting], reason, guess.unit)
        else:
            free.append(column)
        if guesses.get(column.name, Guess("unused", "")).kind == "unused":  # of two with one name, a feature counts
            guesses[column.name] = guess
    for column in _sparse_columns([column for column in free if guesses[column.name].kind == "number"], sample):
        guesses[column.name] = Guess("sparse", "most rows lack it, or it is a count: absent means zero")
    if all(guess.kind == "unused" for guess in guesses.values()):
        for column in free:
            if column.name and column.values and cells.to_number(column.values[0], notation) is not None:
                guesses[column.name] = Guess("number", "it looks like an id, but there is no other feature")
    return guesses


def _wordiest_column(sample: Sample, settings: StreamSettings, guesses: dict[str, Guess]) -> dict[str, Guess]:
    """For an encoder, when no column is plainly free text, as in a table's first few rows: that of the most words."""
    mean_words = {
        column.name: sum(hashing.word_count(str(value)) for value in column.values) / len(column.values)
        for column in sample.columns
        if column.values
        and guesses[column.name].kind in ("category", "unused")
        and isinstance(column.values[0], str)
        and not chosen_setting(settings, column.name, guesses)
    }
    name = max(mean_words, key=mean_words.__getitem__, default=None)
    if name is None or mean_words[name] < 2:
        return {}
    return {name: Guess("text", "there is an encoder, and this column has the most words")}


def _sparse_columns(numeric: list[ColumnSample], sample: Sample) -> list[ColumnSample]:
    """Those whose absence from a row means zero, as after a one-hot encoder or a bag of words, and not missing."""
    partial = [column for column in numeric if column.rows < sample.rows]
    rare = [column for column in partial if 2 * column.rows <= sample.rows - column.first_row]
    if sample.overflowed or len(rare) >= max(4, len(numeric) / 3):
        return partial
    return [column for column in partial if _is_indicator(column)]


def _is_indicator(column: ColumnSample) -> bool:
    small = [value in (0, 1) for value in column.values]
    return sum(small) > len(small) / 2


def _entry(column: ColumnSample, guess: Guess, settings: StreamSettings, notation: Notation) -> Entry:
    entry: Entry = {"name": column.name, "kind": guess.kind}
    if guess.kind == "category":
        distinct = len(set(map(cells.category_key, [*column.values, *column.distinct])))
        entry |= {"width": distinct, "values": []}
        if guess.is_tentative:
            entry["tentative"] = True
    elif guess.kind == "text":
        entry |= {"width": hashing.TEXT_WIDTH, "encoder": "ngrams"}
    elif guess.kind == "date":
        entry["order"] = dates.order_of(column.values) if settings.date_order == "auto" else settings.date_order
    elif guess.kind == "number":
        if any(isinstance(value, str) for value in column.values):
            entry |= notation._asdict()
        if guess.unit:
            entry["unit"] = guess.unit
        if all(map(cells.is_missing, column.values)):
            entry["empty"] = True
    return entry


def _fit_widths(features: list[Entry]) -> None:
    """Narrows the widest blocks until the row is within the limit, if it can be. What finds no room is hashed."""
    blocks = [entry for entry in features if "width" in entry]
    widths = np.array([entry["width"] for entry in blocks])
    room = free_features(features) + widths.sum()
    most = next((most for most in range(CATEGORY_WIDTHS[-1], 0, -1) if widths.clip(max=most).sum() <= room), math.inf)
    for entry in blocks:
        entry["width"] = min(entry["width"], most)
