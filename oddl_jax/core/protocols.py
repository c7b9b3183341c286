"""What only some learners can do. The functions run on the host, and leave their arguments as they are."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from oddl_jax.core.batch import WeightedRows


class Editing(Hashable, Protocol):
    """Changes to a `State` that take no further learning: corrections, and merging."""

    def class_weights(self, state: Any) -> np.ndarray:
        """(C,) the total weight of each class's rows."""

    def all_rows(self, state: Any) -> WeightedRows | None:
        """Every row learned, if the state still holds them all."""

    def relabel(self, state: Any, numbers: np.ndarray) -> Any:
        """By (C,) new class numbers. Equal ones join classes, and −1 drops one."""

    def forget(self, state: Any, rows: WeightedRows) -> Any:
        """Raises an OddlError if a row was not learned."""

    def merge(self, state: Any, other: Any) -> Any | None:
        """Of two states with the same class numbers. None if their features differ."""

    def emptied(self, state: Any) -> Any:
        """A state with the same features and no rows, to learn a shard and be merged."""


class Combining(NamedTuple):
    """For a learner whose readout weights several members."""

    weights: Callable[[Any], dict[str, float]]  # of each member, by name
    # Skips the members that the probabilities do not need, nor the novelty if the second argument asks for it.
    in_use: Callable[[Any, bool], Any]


class Updating(NamedTuple):
    """For learning a few rows between predictions."""

    stepped: Callable[[Any], Any]  # a live state with None for the parts that `step` does not use, which are not copied
    update: Callable[[Any, WeightedRows], Any | None]  # a readout after more rows; None when a new one is due
