"""Combining several members' scores into calibrated probabilities:

    p(class | x) ∝ exp(Σₘ wₘ · scoresₘ(class, x) + v · log(the class's rows) + the class's own bias)

The parameters minimise a two-part code length (Murena et al. 2017): that of the parameters under a prior, plus
that of held-out labels given the parameters. The fit is NumPy code, since it is small and its shapes keep changing.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

WEIGHT_PRIOR_STRENGTH = 2.0
COUNT_PRIOR_STRENGTH = 0.5
BIAS_PRIOR_STRENGTH = 4.0
UNSHIFTED_FACTOR = 40.0  # on those two, where the classes are not to be shifted by their frequencies
FEW_ROWS = 100
MANY_CLASSES = 16
LEAST_GAIN = 1.0  # nats; by chance alone a fitted weight saves less, on average
LOWEST_SCORE = -1e4
LEAST_LOG_PROBABILITY = -12.0  # keeps one mislabelled row from deciding the fit
LARGEST_IMPORTANCE = 10.0  # as a multiple of the median in a row's class; the same for one heavy row
Scores = Mapping[str, Any]  # by member, (N, C, K) for K kinds of score, each of which has a weight


class Combination(NamedTuple):
    weights: dict[str, Any]  # w, (K,) for each member in use
    count_power: Any  # v
    biases: Any  # (C,)
    counts: Any  # (C,) the total weight of each class's rows


def unfitted(weights: Mapping[str, Any], count_power: float, counts: np.ndarray) -> Combination:
    weights = {name: np.asarray(weight, np.float32) for name, weight in weights.items()}
    return Combination(weights, np.float32(count_power), np.zeros_like(counts), counts)


def logits(combination: Combination, scores: Scores) -> Array:
    """(N, C), very low for a class that has no rows."""
    weights, count_power, biases, counts = combination
    total = sum((jnp.maximum(scores[name], LOWEST_SCORE) * weights[name]).sum(2) for name in weights)
    return jnp.where(counts > 0, total + count_power * jnp.log(jnp.where(counts > 0, counts, 1)) + biases, -1e9)


def importance(y: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(N,) how much each held-out row counts in a fit, so that the classes count in proportion to `shares` (C,).

    They sum to the effective number of rows.
    """
    values = np.zeros(len(y))
    for label in np.unique(y[weights > 0]):
        own = (y == label) & (weights > 0)
        scaled = weights[own] * shares[label] / weights[own].sum()
        values[own] = np.minimum(scaled, LARGEST_IMPORTANCE * np.median(scaled))
    return values * values.sum() / max(np.square(values).sum(), 1e-300)


def fit(usual: Combination, scores: Scores, y: np.ndarray, importance: np.ndarray) -> tuple[Combination, float]:
    """The combination of the members in `usual` that gives labels y (N,) the shortest code, and its length in nats.

    The prior is centred on `usual`, whose biases are zero. That is also the result if no row has any `importance` (N,).
    """
    from scipy.optimize import minimize  # a model that only learns does not pay for this import

    is_counted = importance > 0
    if not is_counted.any():
        return usual, 0.0
    classes, y = np.unique(y[is_counted], return_inverse=True)
    importance = importance[is_counted]
    rows = np.arange(len(y))
    # Each weight is fitted as a multiple of its usual value.
    terms = [np.maximum(scores[name][is_counted][:, classes], LOWEST_SCORE) * w for name, w in usual.weights.items()]
    evidence = np.concatenate(terms, 2, dtype=float)
    kinds = evidence.shape[2]
    log_counts = np.log(usual.counts[classes], dtype=float)
    factor = 1 if usual.count_power else UNSHIFTED_FACTOR
    count_strength = factor * COUNT_PRIOR_STRENGTH
    # With many classes each has few rows here, and its bias would mostly follow the luck of the sample.
    bias_strength = factor * BIAS_PRIOR_STRENGTH * max(np.count_nonzero(usual.counts) / MANY_CLASSES, 1) ** 2

    def code_length(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        multiples, (extra_power,), biases = np.split(parameters, [kinds, kinds + 1])
        shifts = (usual.count_power + extra_power) * log_counts + biases
        total = (evidence.reshape(-1, kinds) @ multiples).reshape(len(y), -1) + shifts
        probabilities = np.exp(total - total.max(1, keepdims=True))
        probabilities /= probabilities.sum(1, keepdims=True)
        of_label = probabilities[rows, y]
        floored = of_label + math.exp(LEAST_LOG_PROBABILITY)
        probabilities[rows, y] -= 1
        slopes = probabilities * (importance * of_label / floored)[:, None]
        by_class = slopes.sum(0)

        # The weights' prior has heavy tails, so it allows zero, and scores of an unusual scale.
        excess = multiples - 1
        nats = WEIGHT_PRIOR_STRENGTH * np.log1p(excess**2).sum() - importance @ np.log(floored)
        nats += count_strength * extra_power**2 + bias_strength * biases @ biases
        gradient = [
            slopes.ravel() @ evidence.reshape(-1, kinds) + 2 * WEIGHT_PRIOR_STRENGTH * excess / (1 + excess**2),
            [by_class @ log_counts + 2 * count_strength * extra_power],
            by_class + 2 * bias_strength * biases,
        ]
        return nats, np.concatenate(gradient)

    # From zero, since at weights that are far too large every mistake is below the floor, and has no gradient.
    bounds = [(0, None)] * kinds + [(None, None)] * (1 + len(classes))
    result = minimize(code_length, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    sizes = [len(weight) for weight in usual.weights.values()]
    *multiples, (extra_power,), fitted_biases = np.split(result.x.astype(np.float32), np.cumsum([*sizes, 1]))
    weights = {name: multiple * usual.weights[name] for name, multiple in zip(usual.weights, multiples, strict=True)}
    biases = np.zeros_like(usual.biases)
    biases[classes] = fitted_biases
    return Combination(weights, usual.count_power + extra_power, biases, usual.counts), float(result.fun)


def select(
    usual: Combination,
    scores: Scores,
    y: np.ndarray,
    importance: np.ndarray,
    required: Collection[str] = (),
    optional: Collection[str] = (),
) -> Combination:
    """`fit`, without the members that hardly shorten the code. A few rows are evidence only against the `optional`."""
    gain_of_few = min(LEAST_GAIN, importance.sum() / FEW_ROWS)

    def without(left_out: str) -> tuple[float, Combination, float]:
        """By how many nats the member falls short of the gain that would keep it, then the fit of the others."""
        others = {name: usual.weights[name] for name in best.weights if name != left_out}
        smaller, nats = fit(usual._replace(weights=others), scores, y, importance)
        return (LEAST_GAIN if left_out in optional else gain_of_few) - (nats - shortest), smaller, nats

    best, shortest = fit(usual, scores, y, importance)
    while len(best.weights) > max(len(required), 1):
        candidates = [name for name in reversed(best.weights) if name not in required]
        shortfall, smaller, nats = max(map(without, candidates), key=lambda outcome: outcome[0])
        if shortfall <= 0:
            break
        best, shortest = smaller, nats
    return best
