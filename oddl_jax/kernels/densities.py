"""A Gaussian for each class, from running sums whose size is fixed and which do not depend on the order of rows.

A class of n rows with scatter matrix S (D, D) gets the covariance S / (n + PRIOR_ROWS) + noise × I. That is
probabilistic PCA, the optimum of a linear VAE, with one noise level for all classes. Only the sketch S Ω is kept,
for K fixed random probes Ω, and S is replaced by its Nyström approximation S Ω (Ωᵀ S Ω)⁻¹ Ωᵀ S, which is exact
for a class of up to K + 1 rows. The sketch is linear in S, so a row can also be taken out again.

Every array with a class axis has it first, and a class whose entries are all zero is one not yet seen.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array

from oddl_jax.kernels.devices import on_accelerator
from oddl_jax.kernels.precise import largest, matmul

RANK = 64
NOISE = 4.0  # as a multiple of a feature's mean variance within a class
PRIOR_ROWS = 10.0
UNSEEN = -1e4
ROWS_AT_ONCE = 32


class Sums(NamedTuple):
    probes: Array  # Ωᵀ, (K, D), orthonormal rows
    counts: Array  # (C,)
    means: Array  # (C, D)
    sketches: Array  # Ωᵀ S, (C, K, D)
    scatters: Array  # the trace of S, (C,)


class Densities(NamedTuple):
    counts: Array  # (C,)
    means: Array  # (C, D)
    loadings: Array  # (C, K, D) the parts of an offset from the mean that the class's own variation explains
    log_volumes: Array  # (C,) log det(covariance / noise) / D
    spread: Array  # () a row's mean squared distance from its class's mean


def empty_sums(key: Array, features: int, num_classes: int, rank: int = RANK) -> Sums:
    rank = min(rank, features)
    return Sums(
        probes=jax.random.orthogonal(key, features, m=rank).T,
        counts=jnp.zeros(num_classes),
        means=jnp.zeros((num_classes, features)),
        sketches=jnp.zeros((num_classes, rank, features)),
        scatters=jnp.zeros(num_classes),
    )


def accumulate(sums: Sums, x: Array, y: Array, weights: Array) -> Sums:
    """Adds rows x (N, D) with labels y (N,) and weights (N,) by Welford's update. A negative weight takes a row out."""

    def add(sums: Sums, example: tuple[Array, Array, Array]) -> tuple[Sums, None]:
        row, label, weight = example
        offset = jnp.where(weight != 0, row - sums.means[label], 0)
        before = sums.counts[label]
        after = jnp.where(before + weight > 0, before + weight, 1)
        weighted = weight * offset * before / after
        added = Sums(
            probes=sums.probes,
            counts=sums.counts.at[label].add(weight),
            means=sums.means.at[label].add(weight * offset / after),
            sketches=sums.sketches.at[label].add(jnp.outer(matmul(sums.probes, offset), weighted)),
            scatters=sums.scatters.at[label].add(matmul(offset, weighted)),
        )
        return added, None

    return jax.lax.scan(add, sums, (x, y, weights))[0]


def add_classes(sums: Sums, other: Sums, numbers: Array) -> Sums:
    """Adds each class of `other`, which has the same probes, to the class with its number (C,), or to none for −1."""
    places = jnp.where(numbers < 0, len(numbers), numbers)
    within = sums._replace(
        sketches=sums.sketches.at[places].add(other.sketches, mode="drop"),
        scatters=sums.scatters.at[places].add(other.scatters, mode="drop"),
    )
    return accumulate(within, other.means, jnp.maximum(numbers, 0), jnp.where(numbers < 0, 0, other.counts))


def after_removal(sums: Sums, counts_before: Array) -> Sums:
    """`sums` from which rows were taken, without the negative variances that rounding leaves."""
    is_seen = sums.counts > 0
    cores = matmul(sums.sketches, sums.probes.T)
    deficits = jnp.where(is_seen & (sums.counts != counts_before), -jnp.linalg.eigvalsh(cores).min(1), 0)
    sketches = sums.sketches + jnp.maximum(deficits, 0)[:, None, None] * sums.probes
    return sums._replace(
        means=jnp.where(is_seen[:, None], sums.means, 0),
        sketches=jnp.where(is_seen[:, None, None], sketches, 0),
        scatters=jnp.where(is_seen, jnp.maximum(sums.scatters, 0), 0),
    )


def _spread(sums: Sums) -> Array:
    degrees_of_freedom = jnp.maximum(sums.counts - 1, 0).sum()
    # The floor stands in until some class has two different rows.
    floor = 1e-6 * jnp.square(sums.means).sum(1).max() + 1e-12
    return jnp.maximum(sums.scatters.sum() / jnp.maximum(degrees_of_freedom, 1), floor)


def _factor(probes: Array, sketch: Array, count: Array, scatter: Array, noise: float) -> tuple[Array, Array]:
    """For one class, in units where the spread is 1: a lower triangle R (K, K), and the log volume.

    With Y the sketch and λ the noise on the scale of S, R Rᵀ = Y Yᵀ + λ Y Ω. By Woodbury's identity,
    λ zᵀ (S + λ I)⁻¹ z = |z|² − |R⁻¹ Y z|².
    """
    rank, features = probes.shape
    penalty = noise * (count + PRIOR_ROWS) / features
    gram = matmul(sketch, sketch.T)
    # A class of fewer rows than probes makes both matrices singular, and float32 then makes them indefinite.
    jitter = 1e-5 * (scatter * rank / features + penalty) + 1e-6 * jnp.trace(gram) / penalty
    core = penalty * (matmul(sketch, probes.T) + jitter * jnp.eye(rank))
    factor = jnp.linalg.cholesky(gram + core)
    log_ratios = jnp.log(jnp.diagonal(factor) / jnp.diagonal(jnp.linalg.cholesky(core)))
    return factor, 2 * log_ratios.sum() / features


def solve(sums: Sums, noise: float = NOISE, spread: Array | None = None) -> Densities:
    """`spread` is that of all classes, if these sums are of only some."""
    spread = _spread(sums) if spread is None else spread

    def of_class(entry: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        sketch, count, scatter = entry
        factor, log_volume = _factor(sums.probes, sketch / spread, count, scatter / spread, noise)
        return jax.scipy.linalg.solve_triangular(factor, sketch / spread, lower=True), log_volume

    loadings, log_volumes = jax.lax.map(of_class, (sums.sketches, sums.counts, sums.scatters))
    return Densities(sums.counts, sums.means, loadings, log_volumes, spread)


def _distance(unexplained: Array, count: Array, spread: Array) -> Array:
    # A mean of few rows is itself off by spread / count, which would make small classes seem far from everything.
    rows = jnp.maximum(count, 1)
    distance = unexplained / spread * rows / (rows + 1)
    return jnp.where(count > 0, jnp.maximum(distance, 1e-3), jnp.inf)


def distances(densities: Densities, x: Array) -> Array:
    """x (N, D) -> (N, C) squared Mahalanobis distances: at most about 1 for a row's own class, infinite if unseen.

    Holds (C, K, N) numbers at once.
    """
    classes, rank, features = densities.loadings.shape
    # Squares are expanded into products, which is accurate only near the origin.
    centre = matmul(densities.counts, densities.means) / jnp.maximum(densities.counts.sum(), 1)
    rows = x - centre
    means = densities.means - centre
    squares = jnp.square(rows).sum(1)[:, None] - 2 * matmul(rows, means.T) + jnp.square(means).sum(1)
    latents = matmul(densities.loadings.reshape(-1, features), rows.T).reshape(classes, rank, len(x))
    latents -= matmul(densities.loadings, means[..., None])
    return _distance(squares - jnp.square(latents).sum(1).T, densities.counts, densities.spread)


def left_out(sums: Sums, densities: Densities, x: Array, y: Array, mask: Array, noise: float = NOISE) -> Array:
    """What `distances` would give for rows (x, y) that are in the sums, had each been left out: (N, C).

    The spread stays that of all rows. A class's only row finds its class unseen. Rows outside the mask (N,) are in no
    sum, so nothing is taken out for them. The mask may hold the rows' weights.
    """
    spread = densities.spread

    def of_row(example: tuple[Array, Array, Array]) -> Array:
        row, label, weight = example
        count = sums.counts[label]
        others = jnp.where(count > 1.0001 * weight, count - weight, 0)
        offset = jnp.where(weight > 0, row - sums.means[label], 0)
        from_others = offset * count / jnp.where(others > 0, others, 1)
        sketch = (sums.sketches[label] - weight * jnp.outer(matmul(sums.probes, offset), from_others)) / spread
        factor, _ = _factor(sums.probes, sketch, others, sums.scatters[label] / spread, noise)
        latents = jax.scipy.linalg.solve_triangular(factor, matmul(sketch, from_others), lower=True)
        return _distance(jnp.square(from_others).sum() - jnp.square(latents).sum(), others, spread)

    at_once = ROWS_AT_ONCE if on_accelerator() else None
    to_own_class = jax.lax.map(of_row, (x, y, mask), batch_size=at_once)
    is_own = jax.nn.one_hot(y, len(sums.counts), dtype=bool)
    return jnp.where(is_own, to_own_class[:, None], distances(densities, x))


def class_scores(densities: Densities, distances: Array) -> Array:
    """(N, C) -> (N, C): 2 / D times the log-density, each row at its likeliest scale; far below zero if unseen.

    Leaving the scale free gives heavy tails: a row far from every class does not get a confident answer.
    """
    return jnp.where(jnp.isinf(distances), UNSEEN, -jnp.log(distances) - densities.log_volumes)


def novelty(distances: Array) -> Array:
    """(N,) from distances (N, C): how far each row lies from the nearest class."""
    return jnp.log(-largest(-distances))
