"""Combining the gate with the experts, by three weights that are chosen for the shortest code."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

DEFAULT_WEIGHTS = (8.0, 0.1, 0.01)  # gate score, expert's log-probability, expert's ELBO
PRIOR_STRENGTH = 0.1
FIT_STEPS = 80


class Evidence(NamedTuple):
    gate: Array  # (N, C) class scores
    experts: Array  # (P, N, C) log p(class | x, expert)
    elbos: Array  # (P, N), at most 0
    log_shares: Array  # (P, C) log p(expert | class), very low for padding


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
