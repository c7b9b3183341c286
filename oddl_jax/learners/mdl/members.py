"""The models inside `mdl_mixture`. Each gives class probabilities for one standardised row."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.kernels.precise import matmul
from oddl_jax.learners.batch import Batch
from oddl_jax.learners.mdl import probabilistic

WINDOWS = (50, 300, 2000)
NEIGHBOURS = (10, 20, 40)  # each divides its window
METRIC_RATE = 0.01
RATES = (0.005, 0.03, 0.15, 0.6)
RANDOM_FEATURES = 128
MemberState = TypeVar("MemberState")
Reused = TypeVar("Reused")


class Context(NamedTuple):
    """What is known when a row arrives."""

    x: Array  # (D,)
    change: Array  # (D,) since the row before
    previous: Array  # (C,) the label before, one-hot
    known: Array  # (C,) bool: classes met so far


class Members(NamedTuple, Generic[MemberState, Reused]):
    """Several models that share their work.

    `predict(state, context)` gives (models, C) probabilities, and whatever `learn(state, context, that, y)`
    can reuse. `y` is one-hot.
    """

    names: tuple[str, ...]
    init: Callable[[], MemberState]
    predict: Callable[[MemberState, Context], tuple[Array, Reused]]
    learn: Callable[[MemberState, Context, Reused, Array], MemberState]


def masked_softmax(logits: Array, known: Array) -> Array:
    return jax.nn.softmax(jnp.where(known, logits, -1e9))


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. At these sizes a fused loop is over before a matrix routine has started."""
    return (weights[..., None] * rows).sum(-2)


class Window(NamedTuple):
    x: Array  # (D, W): a ring, laid out so that distances vectorise
    y: Array  # (W,)
    rows: Array
    log_relevance: Array  # (D,)


def nearest_in_each_bucket(distances: Array, buckets: int) -> Array:
    """Puts distance i of (W,), none negative, in bucket i mod `buckets`. Gives the place of each bucket's least.

    This finds most of the true nearest, and always the very nearest, far sooner than sorting.
    """
    by_bucket = distances.reshape(-1, buckets)
    # Such floats order as their bits do. With the place in the last bits, a plain minimum is a vectorised argmin.
    last_bits = (1 << (len(by_bucket) - 1).bit_length()) - 1
    keys = by_bucket.view(jnp.int32) & ~last_bits | jnp.arange(len(by_bucket))[:, None]
    return (keys.min(0) & last_bits) * buckets + jnp.arange(buckets)


def neighbours(features: int, classes: int) -> Members:
    """A broad and a sharp vote in each window, under feature weights that descend the code length."""
    size = WINDOWS[-1]
    in_window = np.repeat(np.eye(len(WINDOWS), dtype=np.float32), NEIGHBOURS, 1)

    def search(window: Window, distances: Array, length: int, count: int) -> Array:
        if length == size:
            return nearest_in_each_bucket(distances, count)
        slots = (window.rows - 1 - jnp.arange(length)) % size
        return slots[nearest_in_each_bucket(distances[slots], count)]

    def predict(window: Window, context: Context) -> tuple[Array, tuple[Array, Array]]:
        relevance = features * jax.nn.softmax(window.log_relevance)
        distances = matmul(relevance, jnp.square(window.x - context.x[:, None]))
        distances = jnp.where(jnp.arange(size) < window.rows, distances, jnp.inf)
        found = jnp.concatenate([search(window, distances, *pair) for pair in zip(WINDOWS, NEIGHBOURS, strict=True)])
        closeness = 1 / (distances[found] + 1e-3)
        weights = jnp.stack([jnp.sqrt(closeness), closeness**3]) * in_window[:, None]
        votes = weighted_sum(weights.reshape(-1, len(found)), jax.nn.one_hot(window.y[found], classes))
        votes /= votes.sum(1, keepdims=True) + 1e-30
        return votes, (found[-NEIGHBOURS[-1] :], votes)

    def learn(window: Window, context: Context, reused: tuple[Array, Array], y: Array) -> Window:
        nearest, votes = reused
        gaps = jnp.square(window.x[:, nearest] - context.x[:, None])
        agree = y[window.y[nearest]]

        def nats(log_relevance: Array) -> Array:
            distances = weighted_sum(features * jax.nn.softmax(log_relevance), gaps) + 1e-3
            return -jnp.log(jnp.average(agree, weights=distances**-2) + 0.05)

        slope = jnp.clip(jax.grad(nats)(window.log_relevance), -1, 1) * (window.rows > 2 * len(nearest))
        log_relevance = jnp.clip(0.9999 * window.log_relevance - METRIC_RATE * features**0.5 * slope, -3, 3)
        slot = window.rows % size
        # Adding this zero makes the writes wait for the reads. Otherwise XLA copies the window, twice a row.
        after_reads = 0 * (log_relevance[0] + votes[0, 0])
        return Window(
            window.x.at[:, slot].set(context.x + after_reads),
            window.y.at[slot].set((y + after_reads).argmax()),
            window.rows + 1,
            log_relevance,
        )

    def init() -> Window:
        return Window(jnp.zeros((features, size)), jnp.zeros(size, jnp.int32), jnp.int32(0), jnp.zeros(features))

    return Members(
        tuple(f"{kind} neighbours {length}" for length in WINDOWS for kind in ("broad", "sharp")),
        init,
        predict,
        learn,
    )


def regressions(name: str, inputs: Callable[[Context], Array], size: int, classes: int) -> Members:
    """Softmax regressions on `inputs`, one for each learning rate. Steps shrink as inputs grow."""

    def predict(weights: Array, context: Context) -> tuple[Array, tuple[Array, Array]]:
        u = inputs(context)
        probabilities = masked_softmax((weights * u).sum(-1), context.known)
        return probabilities, (probabilities, u)

    def learn(weights: Array, context: Context, reused: tuple[Array, Array], y: Array) -> Array:
        probabilities, u = reused
        steps = jnp.array(RATES) / jnp.maximum(jnp.square(u).sum() / 10, 1)
        return weights + (steps[:, None] * (y - probabilities))[..., None] * u

    return Members(
        tuple(f"{name} {rate}" for rate in RATES),
        lambda: jnp.zeros((len(RATES), classes, size)),
        predict,
        learn,
    )


def gaussians(features: int, classes: int, horizon: float) -> Members:
    def predict(model: probabilistic.Gaussians, context: Context) -> tuple[Array, None]:
        # Features are not independent, so their evidence is tempered.
        temperature = max(features / 4, 1) ** 0.5
        return masked_softmax(probabilistic.log_joint(model, context.x[None]) / temperature, context.known), None

    def learn(model: probabilistic.Gaussians, context: Context, reused: None, y: Array) -> probabilistic.Gaussians:
        return probabilistic.fit(model, Batch(context.x[None], y.argmax()[None], jnp.ones(1, bool)), horizon)

    return Members(
        (f"gaussians {horizon:g}",), lambda: probabilistic.empty_gaussians(features, classes), predict, learn
    )


def transitions(classes: int) -> Members:
    """Discounted counts of which label follows which, starting from a belief in repeats."""

    def predict(counts: Array, context: Context) -> tuple[Array, None]:
        following = counts[context.previous.argmax()] + context.previous + 1e-3 * context.known
        return following[None] / jnp.maximum(following.sum(), 1e-9), None

    def learn(counts: Array, context: Context, reused: None, y: Array) -> Array:
        before = context.previous.argmax()
        return counts.at[before].set(0.995 * counts[before] + y)

    return Members(("label transitions",), lambda: jnp.zeros((classes, classes)), predict, learn)


def wave(angle: Array) -> Array:
    """The cosine to about 0.02, as a cubic, which vectorises."""
    turns = angle / (2 * np.pi)
    half_turns = 2 * jnp.abs(turns - jnp.floor(turns + 0.5))
    return 1 - half_turns**2 * (6 - 4 * half_turns)


def standard_members(features: int, classes: int, previous_label: bool) -> list[Members]:
    # RandomState's stream is frozen by NumPy, and stored weights depend on these draws.
    planes = np.random.RandomState(0).normal(size=(RANDOM_FEATURES, features + 1)).astype(np.float32)
    planes[:, :-1] /= features**0.5

    def plain(context: Context) -> Array:
        return jnp.append(context.x, 1.0)

    def temporal(context: Context) -> Array:
        # The previous label comes last, so that room for more classes can be appended.
        return jnp.concatenate([plain(context), context.change, context.previous * previous_label])

    def curved(context: Context) -> Array:
        linear = plain(context) / max(features / 10, 1) ** 0.5
        cosines = wave(matmul(2 * planes, plain(context))) / 2
        return jnp.concatenate([linear, cosines])

    return [
        neighbours(features, classes),
        regressions("linear", plain, features + 1, classes),
        regressions("temporal", temporal, 2 * features + 1 + classes, classes),
        regressions("curved", curved, features + 1 + RANDOM_FEATURES, classes),
        gaussians(features, classes, 100),
        gaussians(features, classes, 5000),
        *([transitions(classes)] if previous_label else []),
    ]
