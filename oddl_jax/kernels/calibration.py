"""Turning scores under which every class counts equally into probabilities that follow a stream's frequencies.

    p(class | x) ∝ exp(a · score + b · log(the class's rows) + the class's own bias)

a, b and the biases minimise the log loss of rows that were scored as if they had not been learned.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

FIT_STEPS = 150
PRIOR_STRENGTH = 0.5  # towards a = 1 and b = 1
BIAS_PRIOR_STRENGTH = 4.0
MANY_CLASSES = 16
LOWEST_SCORE = -100.0  # relative to the best class
LEAST_LOG_PROBABILITY = -12.0  # keeps one mislabelled row from deciding the fit


class Calibration(NamedTuple):
    scale: Array  # ()
    shifts: Array  # (C,), very low for a class that has no rows
    count_power: Array  # () b


def minimise(loss: Callable[[Any], Array], start: Any, rate: float, steps: int) -> Any:
    """The parameters after `steps` steps of Adam from `start`, at a falling rate. It is meant for a few of them."""
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, steps), b1=0.7, b2=0.9)

    def descend(_: Array, carry: tuple[Any, optax.OptState]) -> tuple[Any, optax.OptState]:
        parameters, state = carry
        change, state = optimizer.update(jax.grad(loss)(parameters), state)
        return optax.apply_updates(parameters, change), state

    return jax.lax.fori_loop(0, steps, descend, (start, optimizer.init(start)))[0]


def _relative(scores: Array) -> Array:
    return jnp.maximum(scores - scores.max(1, keepdims=True), LOWEST_SCORE)


def _log_counts(counts: Array) -> Array:
    return jnp.log(jnp.where(counts > 0, counts, 1))


def has_other_rows(counts: Array, y: Array, weights: Array) -> Array:
    """(N,) whether each row's class has more than its own weight. Nothing could have predicted a class's only row."""
    return counts[y] > 1.0001 * weights


def fit(scores: Array, counts: Array, y: Array, mask: Array) -> Calibration:
    """Fits to the masked rows' scores (N, C) and labels y (N,). `counts` (C,) are the stream's rows of each class.

    The rows need only be a random sample within each class: they are weighted up to `counts`. The mask (N,) may hold
    the rows' own weights.
    """
    chex.assert_shape(scores, (len(y), len(counts)))
    mask *= has_other_rows(counts, y, mask)
    sampled = jnp.zeros_like(counts).at[y].add(mask)
    weights = mask * counts[y] / jnp.maximum(sampled[y], 1e-20)
    weights *= weights.sum() / jnp.maximum(jnp.square(weights).sum(), 1e-30)  # to the effective number of rows
    scores = _relative(jnp.where(mask[:, None], scores, 0))
    log_counts = _log_counts(counts)
    # With many classes each has few rows here, and its bias would mostly follow the luck of the sample.
    bias_strength = BIAS_PRIOR_STRENGTH * jnp.maximum((counts > 0).sum() / MANY_CLASSES, 1) ** 2

    def calibration(parameters: tuple[Array, Array, Array], is_possible: Array) -> Calibration:
        log_scale, extra_prior, biases = parameters
        shifts = jnp.where(is_possible, (1 + extra_prior) * log_counts + biases, -1e9)
        return Calibration(jnp.exp(log_scale), shifts, 1 + extra_prior)

    def loss(parameters: tuple[Array, Array, Array]) -> Array:
        log_scale, extra_prior, biases = parameters
        scale, shifts, _ = calibration(parameters, sampled > 0)
        of_label = jnp.take_along_axis(jax.nn.log_softmax(scale * scores + shifts), y[:, None], 1)[:, 0]
        prior = PRIOR_STRENGTH * (log_scale**2 + extra_prior**2) + bias_strength * jnp.square(biases).sum()
        return prior - (weights * jnp.logaddexp(of_label, LEAST_LOG_PROBABILITY)).sum()

    start = jnp.zeros(()), jnp.zeros(()), jnp.zeros_like(counts)
    return calibration(minimise(loss, start, 0.2, FIT_STEPS), counts > 0)


@jax.jit
def recounted(calibration: Calibration | None, before: Array, after: Array) -> Calibration | None:
    """The same fit, for classes whose counts (C,) have grown."""
    if calibration is None:
        return None
    growth = _log_counts(after) - _log_counts(before)
    return calibration._replace(shifts=calibration.shifts + calibration.count_power * growth)


def probabilities(calibration: Calibration | None, scores: Array) -> Array:
    """(N, C) from scores (N, C), which are logits as they are if there is no calibration."""
    if calibration is None:
        return jax.nn.softmax(scores)
    return jax.nn.softmax(calibration.scale * _relative(scores) + calibration.shifts)
