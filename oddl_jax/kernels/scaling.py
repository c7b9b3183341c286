"""Online scaling of vectors of unknown units. NaN is a missing value, and maps to the mean.

The mean and deviation are those of all values but the outliers. Running quartiles, which an outlier cannot pull
far, determine which values are outliers and when the mean and deviation no longer describe the feature.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.kernels import trees

SETTLING_ROWS = 10  # no value is an outlier before a feature has this many
QUARTILE_RATE = 0.1
FENCE_SPREADS = 6.0  # an outlier lies this many interquartile ranges beyond a quartile,
FENCE_DEVIATIONS = 3.0  # and this many deviations from the mean
MOVED_DEVIATIONS = 4.0
OUTGROWN_SCALES = 4.0  # a recent interquartile range of this many scales restarts a feature's adaptation
UNSETTLED_ROWS = 100  # what its earlier rows then count for
BOUND = 5.0
NORMAL_SPREAD = 1.35  # a normal distribution's interquartile range, in deviations


class Moments(NamedTuple):
    """Per feature, (D,) each. The deviation is kept, not its square, which would overflow sooner."""

    rows: Array
    mean: Array
    deviation: Array
    low: Array  # the least value that was no outlier
    high: Array
    lower_quartile: Array  # running estimates; of a feature with two values, those values
    upper_quartile: Array

    @property
    def spread(self) -> Array:
        return self.upper_quartile - self.lower_quartile


def empty_moments(features: int) -> Moments:
    return Moments(*(jnp.zeros(features) for _ in Moments._fields))


def update_moments(moments: Moments, x: Array, mask: Array) -> Moments:
    """Adds the masked rows of x (N, D), but for their outliers."""
    return jax.lax.cond(mask.any(), lambda: _scan_rows(_add_row, moments, x, mask), lambda: moments)


def follow_moments(moments: Moments, x: Array, mask: Array) -> Moments:
    """`update_moments` for a stream that drifts: a feature that has moved for good, as to new units, starts afresh."""
    return _scan_rows(_follow_row, moments, x, mask)


def settle_moments(moments: Moments, x: Array, mask: Array, enough: float) -> Moments:
    """`update_moments` for a network, which needs a scaling that seldom changes.

    Each feature's moments stop changing after `enough` values. They change again if it was constant and now varies,
    or if its range has grown.
    """

    def step(moments: Moments, row: Array) -> Moments:
        starts_to_vary = (moments.deviation == 0) & (row != moments.mean)
        has_grown = (moments.deviation > 0) & (moments.spread > OUTGROWN_SCALES * _own_scale(moments))
        rows = jnp.where(starts_to_vary | has_grown, jnp.minimum(moments.rows, UNSETTLED_ROWS), moments.rows)
        added = _add_row(moments._replace(rows=rows), row)
        settled = moments._replace(lower_quartile=added.lower_quartile, upper_quartile=added.upper_quartile)
        return trees.where((rows < enough) & ~jnp.isnan(row), added, settled)

    return _scan_rows(step, moments, x, mask)


def moments_of(x: np.ndarray) -> Moments:
    """The moments of all rows of x (N, D) at once, on the host. They do not depend on the order of the rows."""
    ordered = np.sort(x, 0)
    # Quartiles of the distinct values, so that neither many zeros nor a repeated code such as −9999 decide them.
    is_repeat = np.zeros(x.shape, bool)
    is_repeat[1:] = ordered[1:] == ordered[:-1]
    distinct = np.sort(np.where(is_repeat, np.nan, ordered), 0)
    last = np.maximum((~np.isnan(distinct)).sum(0) - 1, 0)
    lower, upper = np.nan_to_num(np.take_along_axis(distinct, np.stack([last // 4, 3 * last // 4]), 0))
    fence = np.where(upper > lower, FENCE_SPREADS * (upper - lower), np.inf)
    is_used = (ordered >= lower - fence) & (ordered <= upper + fence)

    rows = is_used.sum(0)
    low = np.where(rows > 0, ordered.min(0, where=is_used, initial=np.inf), 0)
    high = np.where(rows > 0, ordered.max(0, where=is_used, initial=-np.inf), 0)
    mean = ordered.sum(0, float, where=is_used) / np.maximum(rows, 1)
    variance = np.square(ordered - mean).sum(0, where=is_used) / np.maximum(rows, 1)
    deviation = np.where(high > low, np.sqrt(variance), 0)
    return Moments._make(np.float32(value) for value in (rows, mean, deviation, low, high, lower, upper))


def with_late_features(old: Moments, new: Moments) -> Moments:
    """`old`, but features that were blank or constant take their scale from `new`, the moments of later rows.

    A constant stays the centre, so every earlier row keeps the `bounded` value that it had: zero.
    """
    centre = jnp.where(old.rows > 0, old.mean, new.mean)
    started = new._replace(
        mean=centre,
        deviation=jnp.hypot(new.deviation, new.mean - centre),
        low=jnp.minimum(new.low, centre),
        high=jnp.maximum(new.high, centre),
    )
    return trees.where((old.deviation == 0) & (new.rows > 0), started, old)


def _scan_rows(step: Callable[[Moments, Array], Moments], moments: Moments, x: Array, mask: Array) -> Moments:
    rows = jnp.where(mask[:, None], x, jnp.nan)
    if len(rows) == 1:
        return step(moments, rows[0])
    return jax.lax.scan(lambda carried, row: (step(carried, row), None), moments, rows)[0]


def _add_row(moments: Moments, x: Array) -> Moments:
    added = trees.where(_is_outlier(moments, x), moments, _welford_step(moments, x))
    lower, upper = _quartile_step(moments, x)
    added = added._replace(lower_quartile=lower, upper_quartile=upper)
    added = trees.where(_is_inflated(added), _restarted(added), added)
    return trees.where(jnp.isnan(x), moments, added)


def _follow_row(moments: Moments, x: Array) -> Moments:
    added = _add_row(moments, x)
    nearer_quartile = jnp.minimum(
        jnp.abs(added.lower_quartile - added.mean), jnp.abs(added.upper_quartile - added.mean)
    )
    moved = (added.rows > SETTLING_ROWS) & (nearer_quartile > MOVED_DEVIATIONS * added.deviation)
    return trees.where(moved & ~jnp.isnan(x), _restarted(added), added)


def _welford_step(moments: Moments, x: Array) -> Moments:
    rows = moments.rows + 1
    offset = x - moments.mean
    kept = moments.rows / rows
    deviation = jnp.sqrt(kept) * jnp.hypot(moments.deviation, offset / jnp.sqrt(rows))
    low = jnp.where(moments.rows > 0, jnp.minimum(moments.low, x), x)
    high = jnp.where(moments.rows > 0, jnp.maximum(moments.high, x), x)
    return moments._replace(rows=rows, mean=moments.mean + offset / rows, deviation=deviation, low=low, high=high)


def _quartile_step(moments: Moments, x: Array) -> tuple[Array, Array]:
    """Each quartile steps towards x by a share of their distance, three times as far outwards as inwards."""
    spread = moments.spread
    rate = jnp.clip(SETTLING_ROWS / (moments.rows + 1), QUARTILE_RATE, 0.5)
    # Ties move nothing, or the quartiles of a feature that is mostly zero would close on zero.
    tied = (x == moments.lower_quartile) | (x == moments.upper_quartile)
    step = jnp.where(tied, 0, rate * spread)
    step = jnp.where(spread > 0, step, jnp.inf)
    inwards = jnp.where((spread > 0) | (moments.rows == 0), step / 4, 0)
    lower = jnp.clip(x, moments.lower_quartile - step * 3 / 4, moments.lower_quartile + inwards)
    upper = jnp.clip(x, moments.upper_quartile - inwards, moments.upper_quartile + step * 3 / 4)
    return lower, upper


def _is_outlier(moments: Moments, x: Array) -> Array:
    spread = moments.spread
    fence = FENCE_SPREADS * (1 + 5 * SETTLING_ROWS / (moments.rows + 1))  # the first quartiles are rough
    beyond_fence = jnp.maximum(moments.lower_quartile - x, x - moments.upper_quartile) > fence * spread
    far_from_mean = jnp.abs(x - moments.mean) > FENCE_DEVIATIONS * moments.deviation
    return (moments.rows >= SETTLING_ROWS) & (spread > 0) & beyond_fence & far_from_mean


def _is_inflated(moments: Moments) -> Array:
    """Whether the deviation dwarfs the recent spread, as after an outlying first value or a change to larger units."""
    spread = moments.spread
    # A slow feature rightly spans ever more of its recent spreads as the stream goes on.
    allowed = jnp.minimum(5 + moments.rows / 20, 100)
    return (moments.rows > 3 * SETTLING_ROWS) & (spread > 0) & (moments.deviation > allowed * spread)


def _restarted(moments: Moments) -> Moments:
    middle = moments.lower_quartile + moments.spread / 2
    rows = jnp.full_like(moments.rows, SETTLING_ROWS)
    return moments._replace(rows=rows, mean=middle, deviation=moments.spread / NORMAL_SPREAD, low=middle, high=middle)


def quantiles(x: np.ndarray, *shares: float) -> np.ndarray:
    """(shares, D): in each column of x (N, D), the value that has that share of the others below it. NaN is ignored."""
    places = np.outer(shares, (~np.isnan(x)).sum(0)).astype(int)
    return np.take_along_axis(np.sort(x, 0), places, 0)


def clipped_scores(x: Any, centre: Any, unit: Any, limit: Any, missing: float = 0.0) -> Any:
    """Standard scores, of NumPy's arrays or JAX's, clipped so that one outlier cannot wreck a model."""
    scores = (x - centre) / unit
    arrays = scores.__array_namespace__()
    return arrays.where(arrays.isnan(x), missing, scores.clip(-limit, limit))


def standardise(moments: Moments, x: Array, limit: Array | float) -> Array:
    return clipped_scores(x, moments.mean, jnp.where(moments.deviation > 0, moments.deviation, 1e-30), limit)


def _own_scale(moments: Moments) -> Array:
    # The range matters for features that are nearly always zero, whose deviation is tiny.
    return 2 * jnp.maximum(moments.deviation, (moments.high - moments.low) / 6)


def _scale(moments: Moments) -> Array:
    scale = _own_scale(moments)
    varying = scale > 0
    typical = jnp.exp(jnp.where(varying, jnp.log(scale), 0).sum() / jnp.maximum(varying.sum(), 1))
    return jnp.where(varying, scale, typical)


def squash(moments: Moments, x: Array) -> Array:
    """An invertible scaling, linear near the mean and logarithmic far from it: later classes may lie far off."""
    return 2 * jnp.arcsinh(jnp.clip(jnp.nan_to_num((x - moments.mean) / _scale(moments)), -1e15, 1e15))


def bounded(moments: Moments, x: Array) -> Array:
    """`squash` within ±BOUND, so that no feature can swamp the others. One that has never varied is zero."""
    return jnp.where(moments.deviation > 0, BOUND * jnp.tanh(squash(moments, x) / BOUND), 0)


def unsquash(moments: Moments, squashed: Array) -> Array:
    return moments.mean + _scale(moments) * jnp.sinh(squashed / 2)


def squash_log_jacobian(moments: Moments, squashed: Array) -> Array:
    """log |d squash / dx| per row, (N,): added to a density of squashed rows, it gives that of raw rows."""
    return (jnp.log(4 / _scale(moments)) - jnp.logaddexp(squashed / 2, -squashed / 2)).sum(-1)
