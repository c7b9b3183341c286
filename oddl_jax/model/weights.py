"""Sample weights. A weight is how many rows one counts as, in a unit that a model's first weights determine."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from oddl_jax.core.spec import has_label
from oddl_jax.data.preprocessing.frames import as_column
from oddl_jax.errors import OddlError, warn

MOST_COPIES = 100
HEAVY = 10  # weights whose median is above this are not meant as copies
LEAST_HEAVY_ROWS = 10
FIRST_WEIGHTS = 1000  # of a drift stream
USUAL_SHARE = 0.9  # of those. The heavier ones may be outliers


def checked_weights(weights: Any, rows: int) -> np.ndarray:
    """(rows,) from one weight for each row, one for all, or None."""
    try:
        values = np.asarray(1 if weights is None else as_column(weights), float)
    except (TypeError, ValueError):
        raise OddlError("sample weights must be numbers") from None
    if values.shape not in ((), (rows,)):
        raise OddlError(f"{rows} rows need sample weights of the shape ({rows},), not {values.shape}")
    if not ((values >= 0) & (values < math.inf)).all():
        raise OddlError("a sample weight cannot be negative, infinite or missing")
    return np.broadcast_to(values, (rows,))


def _are_shares(weights: np.ndarray) -> bool:
    return math.isclose(weights.sum(), 1, rel_tol=1e-4)


def in_place_of_shares(weights: np.ndarray) -> np.ndarray:
    """For a drift stream: weights that sum to 1 are scaled so that those above zero average 1."""
    return weights * np.count_nonzero(weights) if _are_shares(weights) else weights


class Weighting(NamedTuple):
    """What a model remembers of the weights that it was given. Its methods take positive weights, (N,)."""

    unit: float = 0.0  # the weight that counts as one row; 0 until weights have been given
    owed: Mapping[str, float] = {}  # by class, the fraction of a copy that is carried over
    first: Sequence[float] = ()  # a drift stream's first weights, sorted

    def with_unit(self, weights: np.ndarray, rows_before: int, repeats: bool) -> Self:
        """The unit never changes once it is set, so that weights keep their proportions and can be forgotten."""
        if self.unit or not len(weights):
            return self
        unit = 1.0
        if weights.max() < 1 and (not rows_before or _are_shares(weights)):
            # A power of two is usually the same for every part of the data, whose models can then be merged.
            unit = weights[0] if np.ptp(weights) == 0 else 2 ** np.floor(np.log2(weights.mean()))
        elif repeats and len(weights) >= LEAST_HEAVY_ROWS and np.median(weights) > HEAVY:
            unit = np.median(weights)
        return self._replace(unit=float(unit))

    def counts(self, weights: np.ndarray) -> np.ndarray:
        """How many rows each counts as."""
        return weights / (self.unit or 1.0)

    def copies_in_stream(self, weights: np.ndarray, labels: np.ndarray, rows_before: int) -> tuple[Self, Any]:
        """`copies`, or None for one of each, for rows that may come singly. The unit follows the first weights."""
        if not len(weights) or (not self.unit and (weights == 1).all()):
            return self, None
        first = list(self.first) or [1.0] * min(rows_before, FIRST_WEIGHTS)
        rows_so_far = len(first) + 1 + np.arange(len(weights))
        units = np.full(len(weights), self.unit or 1.0)
        for row, weight in enumerate(weights[: FIRST_WEIGHTS - len(first)].tolist()):
            first = sorted([*first, weight])
            units[row:] = np.minimum(first, first[int(USUAL_SHARE * (len(first) - 1))]).mean()
        # So that the second row of a stream cannot fill its memory.
        counts = np.minimum(weights / units, rows_so_far)
        later, copies = self._replace(unit=float(units[-1]), first=first).copies(counts, labels)
        return later, None if (copies == 1).all() else copies

    def copies(self, counts: np.ndarray, labels: np.ndarray) -> tuple[Self, np.ndarray]:
        """How often to learn each row. A fraction is carried to the next row of its class."""
        if counts.max(initial=0) > MOST_COPIES + 0.5:
            warn(f"this method learns a row at most {MOST_COPIES} times, so heavier rows count as that many")
        owed = dict(self.owed)
        copies = []
        classes = labels if labels.dtype.kind == "i" else has_label(labels)  # the numbers of a regression are one class
        for number, count in zip(map(str, classes), np.minimum(counts, MOST_COPIES).tolist(), strict=True):
            due = owed.get(number, 0.0) + count
            copies.append(int(due + 0.5))
            owed[number] = due - copies[-1]
        return self._replace(owed=owed), np.array(copies, np.int32)
