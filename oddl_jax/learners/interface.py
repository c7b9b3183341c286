"""What every learner is. Nothing here can carry a task id or a boundary."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

if TYPE_CHECKING:
    from oddl_jax.learners.expert import Expert, ExpertModel


class Batch(NamedTuple):
    x: Array  # (B, *spec.shape)
    y: Array  # (B,) int32; zeros on a stream without labels
    mask: Array  # (B,) bool; the real rows


class State(NamedTuple):
    live: Any  # fixed shapes: all that `step` reads and writes
    frozen: tuple[Any, ...] = ()  # grows; an entry never changes
    cache: Any = ()  # results of frozen entries that are worth keeping; its shapes may grow


class Info(NamedTuple):
    signal: Array  # () bool: call `grow` before the next step
    metrics: dict[str, Array]  # scalars; `loss` is checked for being finite
    prediction: Array | None = None  # (B,): made before the batch's labels were used
    trace: Array | None = None  # (2,) for the plots: the step's bits per row, and a model's number


class Prediction(NamedTuple):
    probabilities: Array  # (N, C)
    affinity: Array | None = None  # (N, P): each expert's ELBO, −inf where it cannot be chosen
    parts: dict[str, Array] | None = None  # (N,) labels from each part of a combination, alone


class Experts(NamedTuple):
    """A view of a neural learner, for likelihoods, pictures and diagnostics."""

    model: "ExpertModel"
    members: Callable[[State], tuple["Expert", ...]]
    evidence: Callable[[State], list[Batch]]  # the rows that stand for what has been learned


def _no_growth(state: State) -> tuple[State, dict[str, Any]]:
    return state, {}


def _live(state: State) -> Any:
    return state.live


class Learner(NamedTuple):
    """Pure functions over an immutable `State`.

    `step` and `predict` can be compiled. `grow` and `readout` run on the host, because they change
    shapes. `grow` also returns notes for the log; an `event` among them is worth a checkpoint.
    Every class axis in a state must stay valid when zeros are appended to it.
    """

    init: Callable[[Array], State]
    step: Callable[[Any, Batch], tuple[Any, Info]]
    predict: Callable[[Any, Array], Prediction]
    readout: Callable[[State], Any] = _live  # the work that all predictions from one state share
    grow: Callable[[State], tuple[State, dict[str, Any]]] = _no_growth
    freeze: Callable[[Any], Any] | None = None  # live -> an entry of `frozen`
    experts: Experts | None = None
