"""Variational bounds on log p(x), in nats. Equation numbers are those of Ye and Bors (2025)."""

import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from oddl_jax.kernels.stacks import even_block

LogLikelihood = Callable[[Array], Array]
"""z (S, N, L) -> log p(x | z), (S, N), for the N rows at hand."""

SAMPLES_AT_ONCE = 50


def bernoulli_log_likelihood(x: Array, logits: Array) -> Array:
    """x (N, D) in [0, 1], logits (..., N, D) -> (..., N)."""
    # log(1 + e) rather than log1p: twice as fast on a CPU, and its error of 1e-7 is lost in the sum.
    softplus = jnp.maximum(logits, 0) + jnp.log(1 + jnp.exp(-jnp.abs(logits)))
    return (x * logits - softplus).sum(-1)


def gaussian_log_likelihood(x: Array, mean: Array, log_scale: Array | float) -> Array:
    """x (N, D), mean (..., N, D), log_scale broadcastable -> (..., N)."""
    terms = 0.5 * jnp.square((x - mean) * jnp.exp(-log_scale)) + log_scale + 0.5 * math.log(2 * math.pi)
    return -terms.sum(-1)


def elbo(log_likelihood: LogLikelihood, mean: Array, log_scale: Array, noise: Array) -> Array:
    """Minus Eq. 26. Posterior mean and log_scale (N, L); noise (S, N or 1, L) -> (N,)."""
    chex.assert_rank([mean, log_scale, noise], [2, 2, 3])
    divergence = 0.5 * (mean**2 + jnp.exp(2 * log_scale) - 1 - 2 * log_scale).sum(-1)
    return log_likelihood(mean + jnp.exp(log_scale) * noise).mean(0) - divergence


def iwelbo(log_likelihood: LogLikelihood, mean: Array, log_scale: Array, noise: Array) -> Array:
    """The importance-weighted bound of section 6.4. Shapes as for `elbo`.

    The S samples are decoded a few at a time, so memory does not grow with S.
    """
    chex.assert_rank([mean, log_scale, noise], [2, 2, 3])

    def log_total_weight(some_noise: Array) -> Array:
        z = mean + jnp.exp(log_scale) * some_noise
        return jax.nn.logsumexp(log_likelihood(z) + (0.5 * (some_noise**2 - z**2) + log_scale).sum(-1), 0)

    samples = len(noise)
    at_once = even_block(samples, SAMPLES_AT_ONCE)
    if at_once == samples:
        return log_total_weight(noise) - math.log(samples)
    totals = lax.map(log_total_weight, noise.reshape(-1, at_once, *noise.shape[1:]))
    return jax.nn.logsumexp(totals, 0) - math.log(samples)


def mixture_log_likelihood(per_expert: Array, rows_learned: Array) -> Array:
    """per_expert (P, N), rows_learned (P,) -> (N,): each expert weighs its share of the stream."""
    log_weights = jnp.log(rows_learned / rows_learned.sum())[:, None]
    return jax.nn.logsumexp(jnp.where(rows_learned[:, None] > 0, per_expert + log_weights, -jnp.inf), 0)
