"""Users' labels, numbered in order of first appearance so that a number reveals nothing about later rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from oddl_jax.errors import OddlError

MOST_CLASSES = 1024
UNLABELLED = -1
FIRST_CLASS_CAPACITY = 4  # whatever the file holds: the learner makes room as classes arrive
SEVERAL = (list, tuple, set, frozenset, np.ndarray)
ONE_LABEL = "Only one label a row is supported: for several, train a model for each"
TO_REGRESS = "To predict numbers, use --config=drift --set=stream.task=regression, or DriftRegressor"


def _plain(value: Any, where: str) -> Any:
    """A label as a JSON value, or None if it is missing."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, float):
        if not value.is_integer():
            raise OddlError(f"{where}: the label {value} makes the target continuous, so it is no class. {TO_REGRESS}")
        return int(value)
    if not isinstance(value, str | int):
        raise OddlError(f"{where}: a label must be text or a whole number, not {type(value).__name__}")
    return value


class Vocabulary:
    def __init__(self, labels: Sequence[Any] = ()) -> None:
        self.labels = list(labels)
        self._numbers = {label: number for number, label in enumerate(labels)}

    def encode(
        self, values: Any, source: str, places: Sequence[int] | None = None, *, extend: bool = True
    ) -> np.ndarray:
        """Class numbers. A new label gets the next one, or -1 without `extend`. None, NaN and NA get -1.

        `places` name rows in errors.
        """
        numbers = np.empty(len(values), np.int32)
        for row, value in enumerate(np.asarray(values, object).tolist()):
            number = self.number_of(value)
            if number is None:
                value = value.item() if isinstance(value, np.generic) else value
                number = self._number(value, f"{source} {row if places is None else places[row]}", extend)
            numbers[row] = number
        return numbers

    def number_of(self, label: Any) -> int | None:
        return self._numbers.get(label) if isinstance(label, (str, int, float, np.generic)) else None

    def _number(self, value: Any, where: str, extend: bool) -> int:
        label = _plain(value, where)
        if label is None:
            return UNLABELLED
        if self.labels and isinstance(label, str) != isinstance(self.labels[0], str):
            label = self._as_known(label)
        if label in self._numbers or not extend:
            return self._numbers.get(label, UNLABELLED)
        if len(self.labels) == MOST_CLASSES:
            raise OddlError(
                f"{where}: more than {MOST_CLASSES:,} classes, the limit. Is the target an id or a measurement? "
                + TO_REGRESS
            )
        if self.labels and isinstance(label, str) != isinstance(self.labels[0], str):
            raise OddlError(f"{where}: the label {label!r} is not of the same kind as the earlier {self.labels[0]!r}")
        self._numbers[label] = len(self.labels)
        self.labels.append(label)
        return len(self.labels) - 1

    def _as_known(self, label: Any) -> Any:
        """The known label that is written like this one, as True is like "true" and 1 like "1"; or else itself."""
        text = str(label).strip().casefold()
        return next((known for known in self.labels if str(known).casefold() == text), label)
