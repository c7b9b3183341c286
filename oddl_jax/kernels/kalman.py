"""Kalman filters over the weights of M linear models, which share their U inputs."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

PRIOR_VARIANCE = 10.0


class Filter(NamedTuple):
    weights: Array  # (M, U)
    covariance: Array  # (M, U, U), in units of the noise's variance


def empty(models: int, inputs: int, variance: float = PRIOR_VARIANCE) -> Filter:
    return Filter(jnp.zeros((models, inputs)), jnp.tile(variance * jnp.eye(inputs), (models, 1, 1)))


def predict(state: Filter, u: Array) -> Array:
    """(M,) from u (U,)."""
    return (state.weights * u).sum(1)


def update(state: Filter, u: Array, errors: Array, wandering: ArrayLike, variance: float = PRIOR_VARIANCE) -> Filter:
    """Learns from the errors (M,) of `predict` on u (U,).

    The covariance then moves the share `wandering` (M,) back to the prior. Unlike a forgetting factor, that keeps it
    bounded along inputs that never vary.
    """
    gains = jnp.einsum("muv,v->mu", state.covariance, u, precision="highest")
    spread = 1 + jnp.maximum((gains * u).sum(1), 0)
    weights = state.weights + gains * (errors / spread)[:, None]
    halves = gains / jnp.sqrt(spread)[:, None]  # their product is exactly symmetric
    narrowed = state.covariance - halves[:, :, None] * halves[:, None, :]
    share = jnp.asarray(wandering)[:, None, None]
    return Filter(weights, (1 - share) * narrowed + share * variance * np.eye(len(u), dtype=np.float32))
