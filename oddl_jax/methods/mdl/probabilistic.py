"""Probabilistic models: section IV-B of Murena et al. (2017), with a diagonal Gaussian for each class."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.kernels.precise import matmul
from oddl_jax.methods.mdl.family import Family, real_bits

HORIZON = 200.0  # rows
PRIOR_ROWS = 1.0


class Gaussians(NamedTuple):
    """Discounted sums by class."""

    rows: Array  # (C,)
    total: Array  # (C, D)
    squares: Array  # (C, D)

    @property
    def log2_priors(self) -> Array:
        """An unseen class has almost no probability, however many classes there is room for."""
        weights = jnp.where(self.rows > 0, self.rows + 0.5, 1e-4)
        return jnp.log2(weights / weights.sum())

    @property
    def means(self) -> Array:
        return self.total / (self.rows[:, None] + PRIOR_ROWS)

    @property
    def scales(self) -> Array:
        mean_squares = (self.squares + PRIOR_ROWS) / (self.rows[:, None] + PRIOR_ROWS)
        return jnp.sqrt(jnp.maximum(mean_squares - self.means**2, 0.01))


def empty_gaussians(features: int, num_classes: int) -> Gaussians:
    return Gaussians(jnp.zeros(num_classes), jnp.zeros((num_classes, features)), jnp.zeros((num_classes, features)))


def log_joint(model: Gaussians, x: Array) -> Array:
    """ln P(x, class), (N, C)."""
    return math.log(2) * (model.log2_priors - real_bits(x[:, None] - model.means, model.scales))


def probabilities(model: Gaussians, x: Array) -> Array:
    """Over the classes seen so far. Classes are numbered as they arrive, so naming the next would be a leak."""
    return jax.nn.softmax(jnp.where(model.rows > 0, log_joint(model, x), -1e9))


def predict(model: Gaussians, x: Array) -> Array:
    """Eq. 16."""
    return probabilities(model, x).argmax(1)


def input_bits(model: Gaussians, x: Array, mask: Array) -> Array:
    """Eq. 15."""
    return -jax.nn.logsumexp(log_joint(model, x), 1).sum(where=mask) / math.log(2)


def label_bits(model: Gaussians, batch: Batch) -> Array:
    of_label = jnp.take_along_axis(jax.nn.log_softmax(log_joint(model, batch.x)), batch.y[:, None], 1)[:, 0]
    return -of_label.sum(where=batch.mask) / math.log(2)


def transfer_bits(model: Gaussians, predecessor: Gaussians) -> Array:
    """Eq. 17: the cross-entropy H(P', P), the mean length under `model` of a row drawn from `predecessor`."""
    spread = 0.5 * jnp.square(predecessor.scales / model.scales).sum(1) / math.log(2)
    per_class = real_bits(predecessor.means - model.means, model.scales) + spread - model.log2_priors
    return matmul(jnp.exp2(predecessor.log2_priors), per_class)


def fit(model: Gaussians, batch: Batch, horizon: float = HORIZON) -> Gaussians:
    one_hot = jax.nn.one_hot(batch.y, len(model.rows)) * batch.mask[:, None]
    kept = (1 - 1 / horizon) ** batch.mask.sum()
    return Gaussians(
        kept * model.rows + one_hot.sum(0),
        kept * model.total + matmul(one_hot.T, batch.x),
        kept * model.squares + matmul(one_hot.T, batch.x**2),
    )


def adapt(model: Gaussians, x: Array, mask: Array) -> Gaussians:
    """One EM step on the means, with each row shared among the classes by its posterior."""
    shares = jax.nn.softmax(log_joint(model, x)) * mask[:, None]
    weight = model.rows[:, None] + PRIOR_ROWS
    counts = shares.sum(0)[:, None]
    means = (model.total + matmul(shares.T, x)) / (weight + counts)
    return Gaussians(model.rows, means * weight, model.squares + weight * (means**2 - model.means**2))


def probabilistic_family(features: int, num_classes: int) -> Family[Gaussians]:
    empty = functools.partial(empty_gaussians, features, num_classes)
    return Family(empty, input_bits, label_bits, transfer_bits, fit, adapt, predict, probabilities)
