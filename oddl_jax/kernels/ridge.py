"""Ridge regression onto one-hot labels from running sums, which do not depend on the order of rows."""

import itertools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array

from oddl_jax.kernels.precise import matmul

PANELS = 6
TINY = 1e-20
ROUNDING_RIDGE = 0.002  # enough to cover the rounding errors of the sums


class Sums(NamedTuple):
    gram: tuple[Array, ...]  # HᵀH is symmetric: its upper triangle is kept, in panels of rows
    by_class: Array  # YᵀH, (C, F)
    counts: Array  # (C,)


class Solution(NamedTuple):
    weights: Array  # (F, C)
    mean: Array  # (F,)
    counts: Array  # (C,)
    recall: Array  # (C,) a class's mean output on its own rows


def _panels(features: int) -> list[tuple[int, int]]:
    edges = sorted({features * panel // PANELS for panel in range(PANELS + 1)})
    return list(itertools.pairwise(edges))


def empty_sums(features: int, num_classes: int) -> Sums:
    gram = tuple(jnp.zeros((stop - start, features - start)) for start, stop in _panels(features))
    return Sums(gram, jnp.zeros((num_classes, features)), jnp.zeros(num_classes))


def _total(counts: Array) -> Array:
    return jnp.maximum(counts.sum(), TINY)


def _add_products(gram: tuple[Array, ...], left: Array, right: Array) -> tuple[Array, ...]:
    """Adds leftᵀ right, from two (N, F) arrays. It must be symmetric."""
    # Without the barrier XLA's CPU backend picks a slower routine for a transposed operand.
    columns = jax.lax.optimization_barrier(left.T)
    return tuple(
        jnp.triu(panel + matmul(columns[start:stop], right[:, start:]))
        for panel, (start, stop) in zip(gram, _panels(right.shape[1]), strict=True)
    )


def accumulate(sums: Sums, h: Array, y: Array, weights: Array) -> Sums:
    """Adds rows of features h (N, F) with labels y (N,) and weights (N,). A negative weight takes a row out."""
    chex.assert_equal_shape_prefix([h, y, weights], 1)
    weights = weights.astype(h.dtype)[:, None]
    h = jnp.where(weights != 0, h, 0)
    targets = weights * jax.nn.one_hot(y, len(sums.counts))
    gram = _add_products(sums.gram, weights * h, h)
    return Sums(gram, sums.by_class + matmul(targets.T, h), sums.counts + targets.sum(0))


def merge(sums: Sums, other: Sums, shift: Array) -> Sums:
    """Adds the rows of `other`, with `shift` (F,) added to the features of each."""
    halfway = other.by_class.sum(0) + other.counts.sum() * shift / 2
    gram = _add_products(other.gram, jnp.stack([halfway, shift]), jnp.stack([shift, halfway]))
    return jax.tree.map(jnp.add, sums, Sums(gram, other.by_class + other.counts[:, None] * shift, other.counts))


def relabel(sums: Sums, numbers: Array) -> Sums:
    """Gives each class its new number, of `numbers` (C,). Classes with equal numbers are joined.

    The number −1 drops a class. Its mean leaves the Gram matrix, but its rows' scatter about that mean is not known
    apart from the other classes', and stays.
    """
    dropped = jnp.where(numbers[:, None] < 0, sums.by_class, 0)
    gram = _add_products(sums.gram, -dropped / jnp.maximum(sums.counts, TINY)[:, None], dropped)
    moves = jax.nn.one_hot(numbers, len(numbers)).T
    return Sums(gram, matmul(moves, sums.by_class), matmul(moves, sums.counts))


def scatter_trace(sums: Sums) -> Array:
    """The rows' total squared distance from their mean."""
    return sum(map(jnp.trace, sums.gram)) - jnp.square(sums.by_class.sum(0)).sum() / _total(sums.counts)


def penalty(trace: Any, rows: Any, ridge: float) -> Any:
    """`ridge` times a row's total variance, so that it fades as rows accumulate. `trace` is the `scatter_trace`."""
    # The floor keeps the matrix positive definite in float32 on streams of millions of rows.
    return trace * (ridge / rows).clip(min=1e-7) + 1e-6


def solve(sums: Sums, ridge: float) -> tuple[Solution, Array]:
    """The solution with a free intercept, and the lower Cholesky factor (F, F) of its normal matrix."""
    rows = _total(sums.counts)
    mean = sums.by_class.sum(0) / rows
    upper = jnp.concatenate([jnp.pad(panel, ((0, 0), (len(mean) - panel.shape[1], 0))) for panel in sums.gram])
    scatter = upper.T - rows * jnp.outer(mean, mean)
    normal_matrix = scatter + penalty(jnp.trace(scatter), rows, ridge) * jnp.eye(len(mean))
    factor = jax.lax.linalg.cholesky(normal_matrix, symmetrize_input=False)
    targets = (sums.by_class - sums.counts[:, None] * mean).T
    weights = jax.scipy.linalg.cho_solve((factor, True), targets)
    recall = (targets * weights).sum(0) / jnp.maximum(sums.counts, TINY) + sums.counts / rows
    return Solution(weights, mean, sums.counts, recall), factor


def is_possible(sums: Sums) -> Array:
    """Whether any rows could have these sums. Taking out a row that is not in them often makes that false.

    No direction can have a negative variance, and no regression can explain more than all of a class.
    """
    return (solve(sums, ROUNDING_RIDGE)[0].recall < 1 + ROUNDING_RIDGE).all()


def fitted(solution: Solution, h: Array) -> Array:
    """h (N, F) -> (N, C) regression outputs."""
    return matmul(h - solution.mean, solution.weights) + solution.counts / _total(solution.counts)


def left_out(solution: Solution, factor: Array, h: Array, y: Array, weights: Array | float = 1.0) -> Array:
    """What `fitted` would give for rows (h, y) that are in the sums with `weights`, had each been left out: (N, C)."""
    whitened = jax.scipy.linalg.solve_triangular(factor, (h - solution.mean).T, lower=True)
    leverage = weights * (jnp.square(whitened).sum(0) + 1 / _total(solution.counts))
    leverage = jnp.minimum(leverage, 0.999)[:, None]
    return (fitted(solution, h) - leverage * jax.nn.one_hot(y, len(solution.counts))) / (1 - leverage)


def class_scores(solution: Solution, outputs: Array) -> Array:
    """Regression outputs (N, C) made comparable between classes; far below zero for a class never seen.

    Least squares shrinks the outputs of rare classes and of hard ones. Dividing by the geometric mean
    of a class's relative size and its recall undoes most of that.
    """
    seen = solution.counts > 0
    relative_size = solution.counts * seen.sum() / _total(solution.counts)
    correction = jax.lax.rsqrt(jnp.where(seen, relative_size * solution.recall, 1))
    return jnp.where(seen, outputs * correction, -1e4)
