"""A table's label column as class numbers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing.labels import ONE_LABEL, SEVERAL, Vocabulary
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.cells import Notation
from oddl_jax.data.readers.chunks import Chunk
from oddl_jax.errors import OddlError

LARGEST_TARGET = 1e15


def is_unlabelled(value: Any, known: Sequence[Any], words: bool) -> bool:
    """Whether a row has no label. Where the classes are `words`, `NA` and `None` may be among them."""
    if not isinstance(value, str):
        return cells.is_null(value)
    return cells.tidy(value) in (cells.BLANKS if words else cells.MISSING) and value.strip() not in known


def are_words(labels: Sequence[Any], notation: Notation) -> bool:
    return any(cells.to_number(label, notation) is None for label in labels)


class Target:
    """Reads the column `name`. Labels are text, whole numbers or booleans, as the known ones or the sample's are."""

    def __init__(self, name: str, known: Sequence[Any], sampled: Sequence[Any], notation: Notation) -> None:
        self.name = name
        self.vocabulary = Vocabulary(known)
        self._notation = notation
        self._words = are_words(known or sampled, notation)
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
        column = chunk.find(self.name)
        values = column.in_every_row(len(chunk)) if column else [None] * len(chunk)
        source = f"{chunk.source}, column {self.name!r}, {chunk.unit}"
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
        if not isinstance(value, str):
            return int(value) if self._kind is int and isinstance(value, bool) else _typed(value, self._notation)
        if re.fullmatch("-?[0-9]{1,100}", value.strip()):
            return int(value)  # a float would round a long one
        if self._kind is bool and cells.tidy(value) in cells.BOOLEANS:
            return cells.BOOLEANS[cells.tidy(value)]
        number = cells.to_number(value, self._notation)
        return value.strip() if number is None else number

    def _text_label(self, value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = (value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)).strip()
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


class NumberTarget:
    """Reads the column `name`, for a regression."""

    def __init__(self, name: str, notation: Notation) -> None:
        self.name = name
        self.vocabulary = Vocabulary()
        self._notation = notation

    def numbers(self, chunk: Chunk) -> np.ndarray:
        column = chunk.find(self.name)
        values = column.in_every_row(len(chunk)) if column else [None] * len(chunk)
        return target_numbers(
            values, f"{chunk.source}, column {self.name!r}, {chunk.unit}", chunk.places, self._notation
        )


AnyTarget = Target | NumberTarget


def _typed(value: Any, notation: Notation) -> Any:
    return value if isinstance(value, int | float) else cells.to_number(value, notation)
