"""A table's label column as class numbers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing.labels import ONE_LABEL, SEVERAL, Vocabulary
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.cells import Notation
from oddl_jax.data.readers.chunks import Chunk
from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError

LARGEST_TARGET = 1e15


def is_unlabelled(value: Any, known: Sequence[Any], words: bool) -> bool:
    """Whether a row has no label. Where the classes are `words`, `NA` and `None` may be among them."""
    if not isinstance(value, str):
        return cells.is_null(value)
    return cells.tidy(value) in (cells.BLANKS if words else cells.MISSING) and value.strip() not in known


class Target:
    """Reads a schema's target. Labels are text, whole numbers or booleans, as the known ones or the sample's are."""

    def __init__(self, schema: Schema, sampled: Sequence[Any], notation: Notation) -> None:
        known = schema.labels
        self.vocabulary = Vocabulary(known)
        self._schema = schema
        self._notation = notation
        self._words = cells.has_words(known or sampled, notation)
        self._kind = type(known[0]) if known else self._sampled_kind(sampled)
        self._spellings = {cells.tidy(label): label for label in known if isinstance(label, str)}

    def _sampled_kind(self, sampled: Sequence[Any]) -> type:
        texts = {cells.tidy(str(value)) for value in sampled if not cells.is_missing(value)}
        if texts and all(text in cells.BOOLEANS for text in texts):
            return bool
        # A code with leading zeros is text: it must come back as it was written.
        if self._words or any(re.match(r"0\d", text) or text in cells.BOOLEANS for text in texts):
            return str
        return int

    def numbers(self, chunk: Chunk) -> np.ndarray:
        """Class numbers or, in regression, the targets."""
        values = chunk.values(self._schema.target)
        source = f"{chunk.source}, column {self._schema.target!r}, {chunk.unit}"
        if self._schema.regression:
            return target_numbers(values, source, chunk.places, self._notation)
        read: dict[Any, int] = {}
        numbers = []
        for value, place in zip(values, chunk.places, strict=True):
            key = value if type(value) in (str, int, float) else (repr(value),)
            if isinstance(value, SEVERAL):
                raise OddlError(f"{source} {place}: {value!r:.60} is a list. {ONE_LABEL}")
            if key not in read:
                read[key] = self.vocabulary.encode([self._label(value)], source, [place]).item()
            numbers.append(read[key])
        return np.array(numbers, np.int32)

    def _label(self, value: Any) -> Any:
        if is_unlabelled(value, self.vocabulary.labels, self._words):
            return None
        if self._kind is str:
            return self._text_label(value)
        if isinstance(value, int | float):
            return int(value) if self._kind is int and isinstance(value, bool) else value
        if not isinstance(value, str):
            return cells.to_number(value, self._notation)
        if re.fullmatch("-?[0-9]{1,100}", value.strip()):
            return int(value)  # a float would round a long one
        if self._kind is bool and cells.tidy(value) in cells.BOOLEANS:
            return cells.BOOLEANS[cells.tidy(value)]
        number = cells.to_number(value, self._notation)
        return value.strip() if number is None else number

    def _text_label(self, value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = cells.to_text(value).strip()
        # `Yes` and `YES` are one class, but `a` and `A` may well be two.
        if len(text) == 1 or text in self.vocabulary.labels:
            return text
        return self._spellings.setdefault(cells.tidy(text), text)


def target_numbers(
    values: Sequence[Any], source: str, places: Sequence[int] | None = None, notation: Notation | None = None
) -> np.ndarray:
    """The targets of a regression as float64, with NaN for none. `places` name rows in errors."""
    numbers = np.empty(len(values))
    for row, value in enumerate(values):
        number = cells.to_number(value, notation or Notation())
        if number is None or abs(number) > LARGEST_TARGET:
            where = f"{source} {row if places is None else places[row]}"
            raise OddlError(f"{where}: the target must be a number within ±{LARGEST_TARGET:g}, not {str(value)[:40]!r}")
        numbers[row] = number
    return numbers
