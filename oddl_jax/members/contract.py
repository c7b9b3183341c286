"""What a member of an ensemble provides."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from oddl_jax.core.batch import WeightedRows


class Evidence(NamedTuple):
    """A member's output for N rows. A member that has only (N, C) scores may return those alone.

    Attributes:
      scores: (N, C), higher for a likelier class. With the shape (N, C, K) they are K kinds of score, each of which
        gets a weight of its own.
      novelty: (N,) higher for a row that is less like anything learned. The model's novelty is the sum of its members'.
      affinity: (N, P) as in `Prediction`.
      classes: (N,) what the member predicts alone. By default it is the class with the highest total score.
    """

    scores: Any
    novelty: Any = None
    affinity: Any = None
    classes: Any = None


class MemberEditing(NamedTuple):
    """The functions by which a member's state is corrected and merged. They run on the host.

    Attributes:
      forget: `forget(state, rows) -> state` takes out rows that were learned.
      relabel: `relabel(state, numbers) -> state` gives the classes (C,) new numbers. Equal numbers join classes, and −1
        drops one.
      merge: `merge(state, other)` returns the state that has learned the rows of both, whose classes have the same
        numbers. It returns None if the two cannot be added, as when their features differ.
      emptied: `emptied(state)` returns a state without rows, which can learn a shard and be merged with this one.
      is_possible: `is_possible(state)` is False if no rows could have given this state. It is consulted after rows
        are forgotten of which the model has no fingerprint.
    """

    forget: Callable[[Any, WeightedRows], Any]
    relabel: Callable[[Any, np.ndarray], Any]
    merge: Callable[[Any, Any], Any | None]
    emptied: Callable[[Any], Any]
    is_possible: Callable[[Any], Any] = lambda state: True


class Member(NamedTuple):
    """One predictor of an ensemble, as pure functions. `combined` joins members into a `Learner`.

    Only `scores` must work under `jax.jit`. The others run on the host, and are given `WeightedRows` of NumPy arrays,
    without padding. A member that is fitted to the ensemble's sample of the stream needs neither `init` nor `learn`.

    Attributes:
      name: its name in the results.
      solve: `solve(state, sample)` returns its solution: a pytree with all that `scores` needs. `sample` is the
        ensemble's class-balanced sample of the rows learned.
      scores: `scores(solution, x)` returns (N, C) class scores for the rows x, or an `Evidence`.
      held_out: `held_out(solution, rows)` returns the same for rows that were learned, each scored as if it had not
        been. `rows` are the first rows of the sample that `solve` was given.
      init: `init(key) -> state` makes a pytree of arrays of fixed shapes. They are extended for new classes and
        features as a `Learner`'s are.
      learn: `learn(state, rows) -> state` adds a block of about 1,000 rows or fewer.
      usual_weight: the weight of its scores where there are too few held-out rows to fit one. Log-probabilities need 1.
      scaled: whether it is given vectors standardised and with no NaN. If the scaling changes, it starts from `init`
        again and learns the sample. Images are always given as they are.
      editing: what a member with `learn` needs in order to forget, join classes and be merged.
      update: `update(solution, rows)` returns the solution after a few more rows, perhaps of new classes, or None
        if it is time to solve again. If it returns the same object, the member is not consulted about classes that it
        has hardly seen. Without `update`, the first prediction after any learning solves again.
      optional: whether it has no weight until held-out rows show that it helps.
    """

    name: str
    solve: Callable[[Any, WeightedRows], Any]
    scores: Callable[[Any, Array], Any]
    held_out: Callable[[Any, WeightedRows], Any]
    init: Callable[[Array], Any] = lambda key: ()
    learn: Callable[[Any, WeightedRows], Any] | None = None
    usual_weight: float = 1.0
    scaled: bool = True
    editing: MemberEditing | None = None
    update: Callable[[Any, WeightedRows], Any | None] | None = None
    optional: bool = False


class TrainedMember(NamedTuple):
    """The experts of a mixture whose router is an ensemble. They are trained by gradient descent.

    They cannot score a row as if they had not learned it, so some rows are withheld from them.
    """

    name: str
    solve: Callable[[Any], Any]  # from a `Stack` of the experts
    scores: Callable[[Any, Array, Array], Any]  # also given the others' probabilities, by which to choose an expert
    withheld_rows: int
    usual_weight: float
    required: bool = False  # whether it is used even if it does not help on those rows
