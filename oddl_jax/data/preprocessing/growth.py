"""Room for new columns and categories. It is appended to the row, so every earlier feature keeps its place."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from oddl_jax.data.preprocessing import layout, ngrams, samples
from oddl_jax.data.preprocessing.hashing import Slots
from oddl_jax.data.preprocessing.layout import free_features
from oddl_jax.data.preprocessing.vectorizer import Entry, Vectorizer, width_of
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.chunks import Chunk, Column
from oddl_jax.errors import warn
from oddl_jax.settings.config import StreamSettings

MOST_ADDED_COLUMNS = 4  # each widening is a compilation, so later ones share the room for sparse features


def more_room(slots: Slots, keys: Iterable[str], entries: list[Entry]) -> list[Entry]:
    """An entry that gives the new `keys` features of their own, if they need one and the `entries` leave any free."""
    needed = _needed(slots, keys)
    if needed <= slots.width or slots.entry.get("hashed"):
        return []
    wanted = layout.SPARSE_WIDTHS[-1] if slots.entry["kind"] == "sparse" else layout.category_width(needed, entries)
    width = min(wanted - slots.width, free_features(entries))
    return [{"name": slots.entry["name"], "kind": "more", "width": width}] if width > 0 else []


def widened(
    vectorizer: Vectorizer, chunk: Chunk, settings: StreamSettings, rows_before: int | None
) -> list[Entry] | None:
    """The vectorizer's entries with room for `chunk`, or None if they have it.

    A column that proves to be of another kind is retired, and appended anew. New columns are taken in only if
    `rows_before` is given: the number of rows learned without them.
    """
    matched, unknown = vectorizer.match(chunk)
    entries = list(vectorizer.entries)
    for name in sorted(matched.keys() & [*vectorizer.slots, *vectorizer.empty]):
        entry, _ = vectorizer.features[name]
        values = matched[name].listed()
        again = _guessed_again(vectorizer, name, values, settings)
        if again and free_features([*entries, again]) >= 0:
            if again["kind"] == "unused":
                warn(f"the feature {name!r} is left out, since it holds ids or lists")
            retired = {"name": "", "kind": "retired", "width": width_of(entry)}
            entries = [retired if other is entry else other for other in entries]
            entries.append(again | {"added": True} if entry.get("added") else again)
        elif name in vectorizer.slots:
            entries += more_room(vectorizer.slots[name], map(cells.category_key, values), entries)
    if unknown and rows_before is not None:
        entries += _new_columns(vectorizer, entries, dataclasses.replace(chunk, columns=unknown), settings, rows_before)
    texts = list(vectorizer.word_places)
    if settings.words and not (settings.is_prequential or settings.encoder):  # those may be unable to gain members
        texts += [entry["name"] for entry in entries[len(vectorizer.entries) :] if entry["kind"] == "text"]
    if texts:
        longest = samples.longest_text(value for name in texts if name in matched for value in matched[name].values)
        entries += layout.word_room(texts, ngrams.room_for(longest), entries)
    return entries if len(entries) > len(vectorizer.entries) else None


def _new_columns(
    vectorizer: Vectorizer, entries: list[Entry], unknown: Chunk, settings: StreamSettings, rows_before: int
) -> list[Entry]:
    """Entries for columns that the `entries` lack: their own, or else room among the sparse features."""
    has_turns = sum(bool(entry.get("added")) for entry in entries) < MOST_ADDED_COLUMNS
    new = [
        column
        for column in unknown.columns
        if has_turns and (not vectorizer.sparse or cells.has_words(column.listed()))
    ]
    added = _laid_out(Chunk(new, unknown.places, "", records=True), settings, rows_before) if new else []
    added = [entry | {"added": True} for entry in added] if free_features(entries + added) >= 0 else []
    named = {entry["name"] for entry in entries + added}
    if not (rest := [column for column in unknown.columns if column.name not in named]):
        return added
    keys = {key for _, key, _ in vectorizer.sparse_values(unknown, rest)}
    if vectorizer.sparse:
        return added + more_room(vectorizer.sparse, keys, entries + added)
    return [*added, layout.sparse_entry(is_wide=len(keys) > layout.SPARSE_WIDTHS[0])]


def _needed(slots: Slots, keys: Iterable[str]) -> int:
    return len(slots.keys) + len({key for key in keys if key and key not in slots})


def _guessed_again(vectorizer: Vectorizer, name: str, values: Sequence[Any], settings: StreamSettings) -> Entry | None:
    """A new entry for an empty column that now has words, or for a tentative category that has proved to be none."""

    def entry_for(values: list[Any]) -> Entry:
        return _laid_out(Chunk([Column(name, values)], range(len(values)), ""), settings, 0, vectorizer.notation)[0]

    slots = vectorizer.slots.get(name)
    if slots is None:
        return entry_for(list(values)) if cells.has_words(values, vectorizer.notation) else None
    # Only once, when its keys become many: they are kept without their counts, so they would come to look like text.
    few = max(slots.entry["width"], layout.CATEGORY_WIDTHS[0])
    is_open = slots.entry.get("tentative") and len(slots.keys) <= few and not slots.entry.get("hashed")
    if not is_open or _needed(slots, map(cells.category_key, values)) <= few:
        return None
    entry = entry_for([*slots.keys, *values])
    return None if entry["kind"] in ("category", "unused") else entry


def _laid_out(
    chunk: Chunk, settings: StreamSettings, rows_before: int, notation: cells.Notation | None = None
) -> list[Entry]:
    """Entries for those of the chunk's columns that are not sparse."""
    sample = samples.take_sample([chunk])
    sample.rows += rows_before
    for column in sample.columns:
        column.first_row += rows_before
    notation = notation or samples.find_notation(sample.columns, settings.decimal)[0]
    entries, _ = layout.lay_out(sample, settings, notation, by_position=False)
    for entry in entries:
        entry.pop("start", None)  # the scaling of a row cannot change
    return [entry for entry in entries if entry["kind"] not in ("sparse", "words")]
