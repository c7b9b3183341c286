"""Combining the gate with the experts, by three weights that are chosen for the shortest code."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

DEFAULT_WEIGHTS = (8.0, 0.1, 0.01)  # gate score, expert's log-probability, expert's ELBO
PRIOR_STRENGTH = 0.1
FIT_STEPS = 80
WEAKER_PART_SHARE = 0.5
LEAST_CLASS_SHARE = 0.01


class Evidence(NamedTuple):
    gate: Array  # (N, C) class scores
    experts: Array  # (P, N, C) log p(class | x, expert)
    elbos: Array  # (P, N), at most 0
    log_shares: Array  # (P, C) log p(expert | class), very low for padding


def without_class_sizes(opinions: Array, class_rows: Array) -> Array:
    """log p(class | x, expert), (P, N, C), as if each expert's classes had been of one size; class_rows (P, C)."""
    relative = class_rows / jnp.maximum(class_rows.max(1, keepdims=True), 1)
    return opinions - jnp.log(jnp.maximum(relative, LEAST_CLASS_SHARE))[:, None]


def balancing_importance(class_rows: Array, y: Array, mask: Array) -> Array:
    """(N,) weights under which every class counts alike. They sum to the effective number of rows."""
    weights = mask / jnp.maximum(class_rows[y], 1)
    return weights * weights.sum() / jnp.maximum(jnp.square(weights).sum(), 1e-30)


def combine(weights: Array, evidence: Evidence) -> Array:
    """log p(class | x), (N, C). With weights (a, 0, 0) this is the gate alone, with (0, 1, 1) the experts."""
    joint = weights[1] * evidence.experts + weights[2] * evidence.elbos[..., None] + evidence.log_shares[:, None]
    return jax.nn.log_softmax(weights[0] * evidence.gate + jax.nn.logsumexp(joint, 0))


def fit_weights(evidence: Evidence, y: Array, importance: Array) -> Array:
    """The (3,) weights that give held-out labels y (N,) their shortest code; the defaults if there are none."""
    start = jnp.log(jnp.array(DEFAULT_WEIGHTS))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.4, FIT_STEPS), b1=0.7, b2=0.9)

    def nats(log_weights: Array) -> Array:
        of_label = jnp.take_along_axis(combine(jnp.exp(log_weights), evidence), y[:, None], 1)[:, 0]
        # The floor keeps one mislabelled row from deciding the weights.
        return -importance @ jnp.logaddexp(of_label, -12.0) + PRIOR_STRENGTH * jnp.square(log_weights - start).sum()

    def descend(_: Array, carry: tuple) -> tuple:
        change, state = optimizer.update(jax.grad(nats)(carry[0]), carry[1])
        return carry[0] + change, state

    return jnp.exp(jax.lax.fori_loop(0, FIT_STEPS, descend, (start, optimizer.init(start)))[0])


def favour_better_part(weights: Array, evidence: Evidence, y: Array, importance: Array) -> Array:
    """Cuts the say of the part that is right less often alone: (3,) -> (3,).

    The shortest code for a few hundred rows gives it more than is good for accuracy, most of all on rare classes.
    """
    of_gate = jnp.array([1.0, 0.0, 0.0])
    gate, experts = (importance @ (combine(part, evidence).argmax(1) == y) for part in (of_gate, 1 - of_gate))
    weaker = jnp.where(of_gate > 0, gate < experts, experts < gate)
    return jnp.where(weaker, WEAKER_PART_SHARE * weights, weights)
