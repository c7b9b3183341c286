"""Bringing the encoded rows of one table's schema under another's, where the same columns have other places."""

import numpy as np

from oddl_jax.data.preprocessing import growth, layout
from oddl_jax.data.preprocessing.preprocessor import Preprocessor
from oddl_jax.data.preprocessing.vectorizer import Entry, Vectorizer, quoted
from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError

_OF_READING = ("decimal", "grouped", "order", "empty", "added")  # these say how text is parsed, and not what it becomes


def _layout(entries: list[Entry]) -> list[Entry]:
    used = (entry for entry in entries if entry["kind"] != "unused")
    return [{key: value for key, value in entry.items() if key not in _OF_READING} for entry in used]


def have_same_rows(schema: Schema, other: Schema) -> bool:
    """Whether each feature of a row means the same under both."""
    return list(schema.shape) == list(other.shape) and _layout(schema.columns or []) == _layout(other.columns or [])


def _kinds(table: Vectorizer) -> set[tuple]:
    return {
        (name, entry["kind"], entry.get("unit", ""), entry.get("encoder"), name in table.word_places)
        for name, (entry, _) in table.features.items()
    }


def check_alike(first: Preprocessor, second: Preprocessor) -> None:
    """Refuses two that do not take the same kind of rows."""
    if differing := sorted({name for name, *_ in _kinds(first.table) ^ _kinds(second.table)}):
        raise OddlError(
            f"the models differ in these columns, or in how they read them: {quoted(differing)}. "
            "Name the kinds of columns with stream.numeric, stream.categorical, stream.text and stream.ignore, and "
            "give both the same stream.words"
        )
    if first.schema.columns is None and not have_same_rows(first.schema, second.schema):
        raise OddlError(f"the models take rows of different shapes: {first.schema.shape} and {second.schema.shape}")


def with_room_of(preprocessor: Preprocessor, others: list[Preprocessor]) -> Preprocessor:
    """A copy with as much room for n-grams as any of the `others`."""
    table = preprocessor.table
    room = max((len(places) for other in others for places in other.table.word_places.values()), default=0)
    added = layout.word_room(list(table.word_places), room, table.entries)
    return preprocessor.with_columns(table.entries + added) if added else preprocessor


def aligned(preprocessor: Preprocessor, source: Preprocessor, x: np.ndarray) -> tuple[Preprocessor, np.ndarray]:
    """A copy of `preprocessor` that has taken in the categories of `source`, and the rows x of `source` under it."""
    if have_same_rows(preprocessor.schema, source.schema):
        return preprocessor, x
    old = source.table
    hashed = [name for name, slots in old.slots.items() if slots.entry.get("hashed")]
    if hashed or old.sparse:
        raise OddlError(
            f"the models gave different features to the values of {quoted(hashed) or 'their sparse columns'}, which "
            "cannot be told apart again. Train one model on all rows, with oddl train --workers"
        )
    entries = list(preprocessor.table.entries)
    for name in sorted(old.slots):
        entries += growth.more_room(preprocessor.table.slots[name], old.slots[name].keys, entries)
    widened = preprocessor.with_columns(entries)
    new = widened.table
    rows = np.tile(new.blank, (len(x), 1))
    for name in old.features.keys() - old.slots.keys():
        rows[:, new.features[name][1]] = x[:, old.features[name][1]]
    for name, places in old.word_places.items():
        rows[:, new.word_places[name][: len(places)]] = x[:, places]
    for name, slots in old.slots.items():
        for key, place in zip(slots.keys, slots.places, strict=False):
            for feature, weight in new.slots[name].code(key, extend=True):
                rows[:, new.slots[name].places[feature]] += weight * x[:, place]
    return widened, rows
