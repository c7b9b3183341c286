"""Subtracting an origin from numbers that lie far from zero, before float32 can round their variation away."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

FAR_SPREADS = 1000.0  # farther than this from zero, float32 leaves a feature fewer than four digits
FAR_LONE_VALUE = 2.0**16  # the same, for a feature that has shown only one value
FAR_JUMP = 2.0**23  # from here on, float32 holds no fractions
GAP_SPREADS = 16.0  # between a constant and the values that follow it, once the origin has moved to those
LONE_GAP = 64.0
MOST_ROWS = 5000


def _origins_of(x: np.ndarray) -> np.ndarray:
    """For each column of x (N, D): NaN if it has no value, the median if its values are far from zero, and otherwise 0.

    Most columns are plainly near zero, and need no sorting.
    """
    low = np.fmin.reduce(x, 0, initial=np.nan)
    high = np.fmax.reduce(x, 0, initial=np.nan)
    origins = np.where(np.isnan(low), np.nan, 0.0)
    is_plain = (np.maximum(-low, high) < FAR_LONE_VALUE) & (low <= 0) & (high >= 0)
    for column in np.flatnonzero(~is_plain & ~np.isnan(low)):
        values = x[~np.isnan(x[:, column]), column]
        distinct = np.unique(values[:: -(-len(values) // MOST_ROWS)].astype(float))
        lower, median, upper = np.quantile(distinct, [0.25, 0.5, 0.75])
        limit = FAR_SPREADS * (upper - lower) if len(distinct) > 1 else FAR_LONE_VALUE
        origins[column] = median if abs(median) > limit else 0.0
    return origins


def _moved_origin(values: np.ndarray, constant: float, origin: float) -> float:
    """The origin for the distinct `values` that follow a constant, which keeps its own `origin`.

    If they are far from that, they are brought near the constant. A gap keeps them apart from it, on their own side.
    """
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    if len(values) > 1:
        limit, gap = FAR_SPREADS * (upper - lower), GAP_SPREADS * (upper - lower)
    else:
        # With no spread to go by, the value's own size stands in for it. Zero has none.
        limit, gap = min(FAR_JUMP, FAR_SPREADS * abs(median) or FAR_JUMP), LONE_GAP
    if abs(median - origin) <= limit:
        return origin
    return float(median - (constant - origin + np.copysign(gap, median - constant)))


@dataclasses.dataclass(frozen=True, eq=False)
class Origins:
    """Each is chosen from the first values that are learned, and is NaN until then.

    A constant says little about the values to come: it may be a code for "unknown", or the zero of an idle meter. So
    its feature's origin may move when the feature starts to vary. The constant keeps its old origin, so that what was
    learned stays true. One value is weak evidence too, so a move that rests on one is reviewed at the next.

    The arrays are (D,) float64, and empty for images.
    """

    features: np.ndarray
    constants: np.ndarray  # a feature's only value so far, or the one that its origin moved away from; otherwise NaN
    constant_origins: np.ndarray
    latest: np.ndarray  # while the origin may still move: the constant, or the one value since. Otherwise NaN
    target: float  # 0 for classes

    @classmethod
    def start(cls, size: int, regression: bool = False, fixed: Any = slice(0)) -> Self:
        """For `size` features. Those at the index `fixed` have the origin 0 for good."""
        table = np.full((4, size), np.nan)
        table[0, fixed] = 0
        return cls.from_array(np.append(table, np.nan if regression else 0.0))

    def to_array(self) -> np.ndarray:
        return np.append([self.features, self.constants, self.constant_origins, self.latest], self.target)

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        features, constants, constant_origins, latest = array[:-1].reshape(4, -1)
        return cls(features, constants, constant_origins, latest, float(array[-1]))

    def with_features(self, blank: np.ndarray, fixed: Any = slice(0)) -> Self:
        """With more features. `blank` is what they were in the earlier rows: 0 or NaN. `fixed` is as in `start`."""
        table = np.hstack([self.to_array()[:-1].reshape(4, -1), [blank] * 4])
        table[1:, fixed] = np.nan
        return self.from_array(np.append(table, self.target))

    @functools.cached_property
    def unsettled(self) -> np.ndarray:
        """The indices of the features whose origins may still change."""
        return np.flatnonzero(np.isnan(self.features) | ~np.isnan(self.latest))

    def is_new(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Which values of x (..., K), those of K unsettled `columns`, have not been met."""
        return (x == x) & (x != self.constants[columns]) & (x != self.latest[columns])

    def after(self, x: np.ndarray, y: np.ndarray) -> Self:
        """The origins once the rows x (N, D) and the numbers y (N,) have been learned."""
        target = _origins_of(y[:, None]).item() if np.isnan(self.target) else self.target
        origins = self.from_array(np.append(self.to_array()[:-1], target))
        if (is_blank := np.isnan(self.features)).any():
            origins._choose_first(x if is_blank.all() else x[:, is_blank], is_blank)
        if len(columns := origins.unsettled):
            is_new = origins.is_new(x[:, columns], columns)
            for place in np.flatnonzero(is_new.any(0)):
                origins._review(x[is_new[:, place], columns[place]].astype(float), columns[place])
        return dataclasses.replace(origins)  # without what was cached while its arrays changed

    def _choose_first(self, x: np.ndarray, columns: np.ndarray) -> None:
        low = np.fmin.reduce(x, 0, initial=np.nan)
        is_constant = low == np.fmax.reduce(x, 0, initial=np.nan)
        self.features[columns] = self.constant_origins[columns] = _origins_of(x)
        self.constants[columns] = self.latest[columns] = np.where(is_constant, low, np.nan)

    def _review(self, new_values: np.ndarray, column: int) -> None:
        constant, origin = self.constants[column], self.constant_origins[column]
        values = np.setdiff1d(np.append(new_values, self.latest[column]), constant)
        self.features[column] = _moved_origin(values, constant, origin)
        has_moved = self.features[column] != origin
        self.constants[column] = constant if has_moved else np.nan
        self.latest[column] = values[0] if has_moved and len(values) == 1 else np.nan

    @functools.cached_property
    def has_moved(self) -> bool:
        return bool((np.abs(self.features - self.constant_origins) > 0).any())

    @functools.cached_property
    def feature_shifts(self) -> np.ndarray:
        return np.where(np.isnan(self.features), 0.0, self.features)

    @property
    def target_shift(self) -> float:
        return 0.0 if self.target != self.target else self.target

    def shifts(self, x: Any, where: Any = np.where) -> Any:
        """What to subtract from x (..., D). Traced rows need JAX's `where`."""
        if not self.has_moved:
            return self.feature_shifts
        return where(x == self.constants, self.constant_origins, self.feature_shifts)

    def centre(self, x: np.ndarray) -> np.ndarray:
        """Vectors (N, D) of any precision as a learner's float32 rows. Images stay as they are."""
        if not len(self.features):
            return x
        return np.subtract(x, self.shifts(x), out=np.empty(x.shape, np.float32), casting="same_kind")

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `centre`."""
        if self.has_moved:
            is_constant = rows == (self.constants - self.constant_origins).astype(np.float32)
            return np.where(is_constant, self.constants, rows + self.feature_shifts)
        return rows + self.feature_shifts if self.feature_shifts.any() else rows

    def centre_alike(self, other: "Origins") -> bool:
        """Whether both give every row the same values."""
        if not np.array_equal(self.feature_shifts, other.feature_shifts):
            return False
        return all(np.array_equal(self.shifts(each.constants), other.shifts(each.constants)) for each in (self, other))

    def suit(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Whether these rows and numbers are near their origins. The first values may have been outliers."""
        shifted = np.column_stack([x - self.shifts(x), y - self.target_shift])
        return not np.nan_to_num(_origins_of(shifted)).any()
