"""Members that vote among the nearest recent rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.methods.mdl_mixture.members import Context, Members, Targets, weighted_sum

WINDOWS = (50, 300, 2000)
NEIGHBOURS = (10, 20, 40)  # each divides its window
METRIC_RATE = 0.01
FEATURES_AT_ONCE = 4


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


def squared_distances(stored: Array, x: Array, relevance: Array) -> Array:
    """(W,) from x (D,) to the columns of `stored` (D, W), with a weight for each feature."""

    # One sum over all features would first write every square to memory.
    def add_features(total: Array, first: Array | int, count: int) -> Array:
        for feature in (first + offset for offset in range(count)):
            total += relevance[feature] * jnp.square(stored[feature] - x[feature])
        return total

    blocks, rest = divmod(len(x), FEATURES_AT_ONCE)
    total = add_features(jnp.zeros(stored.shape[1]), blocks * FEATURES_AT_ONCE, rest)
    return jax.lax.fori_loop(
        0, blocks, lambda block, total: add_features(total, block * FEATURES_AT_ONCE, FEATURES_AT_ONCE), total
    )


def neighbours(features: int, targets: Targets) -> Members:
    """A broad and a sharp vote in each window, with feature weights trained by gradient descent on the log loss."""
    size = WINDOWS[-1]
    in_window = np.repeat(np.eye(len(WINDOWS), dtype=np.float32), NEIGHBOURS, 1)

    def search(window: Window, distances: Array, length: int, count: int) -> Array:
        if length == size:
            return nearest_in_each_bucket(distances, count)
        slots = (window.rows - 1 - jnp.arange(length)) % size
        return slots[nearest_in_each_bucket(distances[slots], count)]

    def predict(window: Window, context: Context) -> tuple[Array, tuple[Array, Array]]:
        distances = squared_distances(window.x, context.x, features * jax.nn.softmax(window.log_relevance))
        distances = jnp.where(jnp.arange(size) < window.rows, distances, jnp.inf)
        found = jnp.concatenate([search(window, distances, *pair) for pair in zip(WINDOWS, NEIGHBOURS, strict=True)])
        closeness = 1 / (distances[found] + 1e-3)
        weights = (jnp.stack([jnp.sqrt(closeness), closeness**3]) * in_window[:, None]).reshape(-1, len(found))
        weights /= weights.sum(1, keepdims=True) + 1e-30
        outputs = targets.to_outputs(window.y[found])
        gaps = jnp.square(window.x[:, found[-NEIGHBOURS[-1] :]] - context.x[:, None])
        return weighted_sum(weights, outputs), (gaps, outputs[-NEIGHBOURS[-1] :])

    def learn(window: Window, context: Context, reused: tuple[Array, Array], y: Array) -> Window:
        gaps, outputs = reused
        agreement = targets.agreement(outputs, y, context)

        def nats(log_relevance: Array) -> Array:
            distances = weighted_sum(features * jax.nn.softmax(log_relevance), gaps) + 1e-3
            return -jnp.log(jnp.average(agreement, weights=distances**-2) + 0.05)

        slope = jnp.clip(jax.grad(nats)(window.log_relevance), -1, 1) * (window.rows > 2 * len(outputs))
        log_relevance = jnp.clip(0.9999 * window.log_relevance - METRIC_RATE * features**0.5 * slope, -3, 3)
        slot = window.rows % size
        return Window(
            jax.lax.dynamic_update_index_in_dim(window.x, context.x, slot, 1),
            jax.lax.dynamic_update_index_in_dim(window.y, targets.to_stored(y), slot, 0),
            window.rows + 1,
            log_relevance,
        )

    def init() -> Window:
        return Window(jnp.zeros((features, size)), jnp.zeros(size, targets.dtype), jnp.int32(0), jnp.zeros(features))

    names = tuple(f"{kind} neighbours {length}" for length in WINDOWS for kind in ("broad", "sharp"))
    return Members(names, init, predict, learn)
