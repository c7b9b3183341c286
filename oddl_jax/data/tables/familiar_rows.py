"""A short cut past the encoder, for a dict that is just like one which it has read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oddl_jax.data.arrays import LARGEST_VALUE
from oddl_jax.data.tables.encoder import RowEncoder

MOST_CATEGORY_VALUES = 10_000
_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64})


class FamiliarRows:
    """A familiar dict has exactly the model's columns, with plain numbers and with categories that were learned."""

    def __init__(self, encoder: RowEncoder) -> None:
        self._encoder = encoder
        self._keys: tuple | None = None
        self._number_keys: list[Any] = []
        self._number_places = np.zeros(0, int)
        self._category_places: dict[Any, slice] = {}
        self._codes: dict[tuple[Any, str], np.ndarray] = {}
        self._width = 0

    def encode(self, record: Mapping[Any, Any]) -> np.ndarray | None:
        """The row that the encoder would give, or None if it must be asked."""
        if tuple(record) != self._keys:
            return None
        numbers = [record[key] for key in self._number_keys]
        if not _NUMBER_TYPES.issuperset(map(type, numbers)) or not sum(map(abs, numbers)) <= LARGEST_VALUE:
            return None
        if not self._category_places:
            return np.array(numbers, np.float32)
        row = np.zeros(self._width, np.float32)
        row[self._number_places] = numbers
        for key, place in self._category_places.items():
            value = record[key]
            if type(value) is not str or (key, value) not in self._codes:
                return None
            row[place] = self._codes[key, value]
        return row

    def note(self, record: Mapping[Any, Any], row: np.ndarray) -> None:
        """`row` is what the encoder made of `record` on learning it."""
        if tuple(record) != self._keys:
            self._lay_out(record, len(row))
        for key, place in self._category_places.items() if tuple(record) == self._keys else ():
            if type(record[key]) is str and row[place].any() and len(self._codes) < MOST_CATEGORY_VALUES:
                self._codes[key, record[key]] = row[place].copy()

    def _lay_out(self, record: Mapping[Any, Any], width: int) -> None:
        features = self._encoder.features
        used = [key for key in record if str(key) in features]
        is_known = all(str(key) in features or self._encoder.leaves_out(str(key)) for key in record)
        is_plain = all(entry["kind"] in ("number", "category") for entry, _ in features.values())
        if is_known and is_plain and len(used) == len(features) > 0 and not self._encoder.sparse:
            places = {key: features[str(key)][1] for key in used}
            used.sort(key=lambda key: places[key].start)
            self._number_keys = [key for key in used if features[str(key)][0]["kind"] == "number"]
            self._number_places = np.array([places.pop(key).start for key in self._number_keys], int)
            self._category_places = places
            self._keys = tuple(record)
            self._width = width
