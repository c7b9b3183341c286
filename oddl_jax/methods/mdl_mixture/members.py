"""What the models inside `mdl_mixture` have in common."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.kernels.precise import matmul

MemberState = TypeVar("MemberState")
Reused = TypeVar("Reused")


class Context(NamedTuple):
    """What is known when a row arrives."""

    x: Array  # (D,) standardised
    raw: Array  # the row as it came, with any n-grams; NaN is missing
    change: Array  # (D,) since the last row learned
    previous: Array  # that row's class, one-hot (C,); or the last few numbers, the latest first
    known: Array  # (C,) bool: classes seen so far. For numbers, (1,): whether any has been
    usual_error: Array | float = 1.0  # of the predicted numbers


class Members(NamedTuple, Generic[MemberState, Reused]):
    """Several models that share their work.

    `predict(state, context)` gives (models, K) outputs, and whatever `learn(state, context, that, y)` can reuse.
    Outputs and `y` are over the K classes, where `y` is one-hot, or they are one number.
    `refit(state, leads, has_rare_class)` runs on the host once `is_due(state)`. `leads` says whether these models beat
    the others.
    `widen(state)` is `Learner.widen` for these models.
    """

    names: tuple[str, ...]
    init: Callable[[], MemberState]
    predict: Callable[[MemberState, Context], tuple[Array, Reused]]
    learn: Callable[[MemberState, Context, Reused, Array], MemberState]
    is_due: Callable[[MemberState], Array] | None = None
    refit: Callable[[MemberState, bool, bool], MemberState] | None = None
    widen: Callable[[MemberState], MemberState] | None = None


class Targets(NamedTuple):
    """How members that remember rows keep a class or a number."""

    classes: int  # 0 for numbers

    @property
    def width(self) -> int:
        return self.classes or 1

    @property
    def dtype(self) -> type:
        return np.int32 if self.classes else np.float32

    def to_stored(self, y: Array) -> Array:
        """(K,) -> ()"""
        return y.argmax() if self.classes else y[0]

    def to_outputs(self, stored: Array) -> Array:
        """(N,) -> (N, K)"""
        return jax.nn.one_hot(stored, self.classes) if self.classes else stored[:, None]

    def agreement(self, outputs: Array, y: Array, context: Context) -> Array:
        """(N,) from 0 to 1: how well each of (N, K) outputs predicted y."""
        if self.classes:
            return outputs[:, y.argmax()]
        return 1 / (1 + jnp.square((outputs[:, 0] - y[0]) / (2 * context.usual_error)))


def masked_softmax(logits: Array, known: Array) -> Array:
    return jax.nn.softmax(jnp.where(known, logits, -1e9))


def code_weights(bits: Array) -> Array:
    """2^−bits, normalised over the last axis."""
    return jax.nn.softmax(-np.log(2) * bits)


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. At these sizes a fused loop is faster than calling a matrix routine."""
    return (weights[..., None] * rows).sum(-2)


def wave(angle: Array) -> Array:
    """The cosine to about 0.02, as a cubic, which vectorises."""
    turns = angle / (2 * np.pi)
    half_turns = 2 * jnp.abs(turns - jnp.floor(turns + 0.5))
    return 1 - half_turns**2 * (6 - 4 * half_turns)


def with_bias(x: Array, place: int | None = None) -> Array:
    """x with a 1 at `place`, or at its end. Features that are added later go after it, so that no weight moves."""
    if place in (None, len(x)):
        return jnp.append(x, 1.0)
    return jnp.concatenate([x[:place], jnp.ones(1), x[place:]])


def random_cosines(spec: Spec, count: int, frequency: float) -> Callable[[Array], Array]:
    """(D,) -> (count,)"""
    # RandomState's stream is frozen by NumPy, and stored weights depend on these draws.
    random = np.random.RandomState(0)
    first = spec.first_size
    planes = np.hstack([random.normal(size=(count, first + 1)), random.normal(size=(spec.added, count)).T])
    planes = planes.astype(np.float32)
    is_bias = np.arange(spec.size + 1) == first
    planes[:, ~is_bias] /= first**0.5
    planes[:, ~is_bias] *= frequency
    planes[:, is_bias] *= 2
    return lambda x: wave(matmul(planes, with_bias(x, first)))
