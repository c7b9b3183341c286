"""Online scaling of vectors of unknown units. NaN is a missing value, and maps to the mean."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Moments(NamedTuple):
    """Per feature, (D,) each. The deviation is kept, not its square, which would overflow sooner."""

    rows: Array
    mean: Array
    deviation: Array
    low: Array
    high: Array


def empty_moments(features: int) -> Moments:
    return Moments(*(jnp.zeros(features) for _ in Moments._fields))


def update_moments(moments: Moments, x: Array, mask: Array) -> Moments:
    """Adds the masked rows of x (N, D)."""
    present = mask[:, None] & ~jnp.isnan(x)
    before, added = moments.rows, present.sum(0)
    total = jnp.maximum(before + added, 1)
    # Measuring from a value of the data keeps a constant feature's deviation at exactly zero.
    lowest, highest = jnp.where(present, x, jnp.inf).min(0), jnp.where(present, x, -jnp.inf).max(0)
    origin = jnp.where((before == 0) & (added > 0), lowest, moments.mean)
    offsets = jnp.where(present, x - origin, 0)
    shift = offsets.sum(0) / total
    unit = jnp.maximum(jnp.maximum(jnp.abs(offsets).max(0), moments.deviation), 1e-30)
    squares = before * ((moments.deviation / unit) ** 2 + (shift / unit) ** 2)
    squares += jnp.where(present, ((offsets - shift) / unit) ** 2, 0).sum(0)
    return Moments(
        rows=before + added,
        mean=origin + shift,
        deviation=unit * jnp.sqrt(squares / total),
        low=jnp.minimum(jnp.where(before > 0, moments.low, origin), lowest),
        high=jnp.maximum(jnp.where(before > 0, moments.high, origin), highest),
    )


def standardise(moments: Moments, x: Array, limit: Array | float) -> Array:
    """Standard scores, clipped so that one outlier cannot wreck a model."""
    scores = (x - moments.mean) / jnp.where(moments.deviation > 0, moments.deviation, 1e-30)
    return jnp.clip(jnp.where(jnp.isnan(x), 0, scores), -limit, limit)


def _scale(moments: Moments) -> Array:
    # The range matters for features that are nearly always zero, whose deviation is tiny.
    scale = 2 * jnp.maximum(moments.deviation, (moments.high - moments.low) / 6)
    varying = scale > 0
    typical = jnp.exp(jnp.where(varying, jnp.log(scale), 0).sum() / jnp.maximum(varying.sum(), 1))
    return jnp.where(varying, scale, typical)


def squash(moments: Moments, x: Array) -> Array:
    """An invertible scaling, linear near the mean and logarithmic far from it: later classes may lie far off."""
    return 2 * jnp.arcsinh(jnp.clip(jnp.nan_to_num((x - moments.mean) / _scale(moments)), -1e15, 1e15))


def unsquash(moments: Moments, squashed: Array) -> Array:
    return moments.mean + _scale(moments) * jnp.sinh(squashed / 2)


def squash_log_jacobian(moments: Moments, squashed: Array) -> Array:
    """log |d squash / dx| per row, (N,): added to a density of squashed rows, it gives that of raw rows."""
    return (jnp.log(4 / _scale(moments)) - jnp.logaddexp(squashed / 2, -squashed / 2)).sum(-1)
