"""The members of `mdl_mixture` for numbers. Each gives the centre of its density for one row, in the target's units."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.kernels import kalman
from oddl_jax.kernels.precise import matmul
from oddl_jax.methods.mdl_mixture.forest import forest
from oddl_jax.methods.mdl_mixture.members import Context, Members, Targets, random_cosines, with_bias
from oddl_jax.methods.mdl_mixture.neighbours import neighbours
from oddl_jax.settings.config import MdlSettings

LAGS = 3
WANDERING = (1e-8, 1e-6, 1e-4, 1e-2)  # weights follow the last 1 / √(10 × this) rows or so
MOST_FILTERED_FEATURES = 48  # a filter's time is quadratic in its inputs
KNOTS = (-1.0, 0.0, 1.0)
MOST_BENT_FEATURES = 16
RANDOM_FEATURES = 48
LEVEL_RATES = (1.0, 0.3, 0.05, 0.005)
GRADIENT_RATES = (0.03, 0.3)
HUBER_ERRORS = 3.0


class Filters(NamedTuple):
    """A leading axis of models."""

    filter: kalman.Filter
    usual_errors: Array


def filters(
    name: str,
    inputs: Callable[[Context], Array],
    size: int,
    spec: Spec,
    wandering: tuple[float, ...],
    on_change: bool = False,
) -> Members:
    """Kalman filters over the weights of `size` inputs, whose last is the bias, and of any features added later.

    They predict y, or `on_change` its step.
    """
    added = min(spec.added, MOST_FILTERED_FEATURES)
    folding = np.float32(np.arange(spec.added) % MOST_FILTERED_FEATURES == np.arange(added)[:, None])

    def predict(state: Filters, context: Context) -> tuple[Array, tuple[Array, Array]]:
        u = inputs(context)
        if added:
            u = jnp.append(u, matmul(folding, (context.change if on_change else context.x)[spec.first_size :]))
        centres = context.previous[0] * on_change + kalman.predict(state.filter, u)
        return centres[:, None], (centres, u)

    def learn(state: Filters, context: Context, reused: tuple[Array, Array], y: Array) -> Filters:
        centres, u = reused
        errors = y[0] - centres
        limit = HUBER_ERRORS * jnp.maximum(state.usual_errors, context.usual_error)
        learned = Filters(
            kalman.update(state.filter, u, jnp.clip(errors, -limit, limit), jnp.array(wandering)),
            state.usual_errors + 0.1 * (jnp.minimum(jnp.abs(errors), 2 * limit) - state.usual_errors),
        )
        # The first target only sets the level.
        is_bias = np.arange(size + added) == size - 1
        at_first_number = jnp.zeros_like(state.filter.weights) + is_bias * y[0] * (not on_change)
        weights = jnp.where(context.known[0], learned.filter.weights, at_first_number)
        return Filters(learned.filter._replace(weights=weights), learned.usual_errors * context.known[0])

    return Members(
        tuple(f"{name} {(10 * rate) ** -0.5:.0f}" for rate in wandering),
        lambda: Filters(kalman.empty(len(wandering), size + added), jnp.zeros(len(wandering))),
        predict,
        learn,
    )


def gradient_steps(spec: Spec) -> Members:
    """Normalised least mean squares on all features, for rows that are too wide for a filter."""

    def predict(weights: Array, context: Context) -> tuple[Array, Array]:
        centres = (weights * with_bias(context.x, spec.first_size)).sum(1)
        return centres[:, None], centres

    def learn(weights: Array, context: Context, centres: Array, y: Array) -> Array:
        steps = jnp.array(GRADIENT_RATES) * (y[0] - centres)
        bias_step = jnp.where(context.known[0], 0.1 * steps, y[0])
        slopes = steps[:, None] * context.x / (jnp.square(context.x).sum() + 1)
        first_slopes, added_slopes = jnp.split(slopes, [spec.first_size], 1)
        return weights + jnp.concatenate([first_slopes, bias_step[:, None], added_slopes], 1)

    names = tuple(f"wide linear {rate}" for rate in GRADIENT_RATES)
    return Members(names, lambda: jnp.zeros((len(GRADIENT_RATES), spec.size + 1)), predict, learn)


def levels(rates: tuple[float, ...]) -> Members:
    """Moving averages of the target. At a rate of 1, the previous number."""

    def learn(means: Array, context: Context, reused: None, y: Array) -> Array:
        return jnp.where(context.known[0], means + jnp.array(rates) * (y[0] - means), y[0])

    names = tuple(f"level {1 / rate:.0f}" for rate in rates)
    return Members(names, lambda: jnp.zeros(len(rates)), lambda means, context: (means[:, None], None), learn)


def _narrowing(features: int, most: int) -> Callable[[Array], Array]:
    """A row's first `features`, or a fixed random projection of them if they are more than `most`."""
    if features <= most:
        return lambda x: x[:features]
    projection = np.random.RandomState(1).normal(size=(most, features)).astype(np.float32) / features**0.5
    return lambda x: matmul(projection, x[:features])


def number_members(spec: Spec, settings: MdlSettings) -> list[Members]:
    """Their order is that of the stored state."""
    features = spec.first_size
    width = min(features, MOST_FILTERED_FEATURES)
    bent = min(features, MOST_BENT_FEATURES)
    narrow = _narrowing(features, MOST_FILTERED_FEATURES)
    narrower = _narrowing(features, MOST_BENT_FEATURES)
    cosines = random_cosines(spec, RANDOM_FEATURES, frequency=1.5)

    def curved(context: Context) -> Array:
        hinges = jnp.abs(narrower(context.x)[:, None] - jnp.array(KNOTS)).ravel() - 1
        return with_bias(jnp.concatenate([narrow(context.x), hinges / 2, cosines(context.x) / 4]))

    def temporal(context: Context) -> Array:
        return with_bias(narrow(context.change))

    def with_lags(context: Context) -> Array:
        return jnp.concatenate(
            [context.raw[:features], context.previous[:1], -jnp.diff(context.previous), context.raw[features:]]
        )

    groups = [
        neighbours(spec.size, Targets(0)),
        filters("linear", lambda context: with_bias(narrow(context.x)), width + 1, spec, WANDERING),
        filters("curved", curved, width + len(KNOTS) * bent + RANDOM_FEATURES + 1, spec, WANDERING[:3]),
        levels(LEVEL_RATES[0 if settings.previous_label else 2 :]),
    ]
    if features > MOST_FILTERED_FEATURES:
        groups.append(gradient_steps(spec))
    if settings.previous_label:
        groups.append(filters("temporal", temporal, width + 1, spec, WANDERING[1:3], on_change=True))
    if settings.trees:
        groups.append(forest("trees", lambda context: context.raw, spec.size, Targets(0)))
    if settings.trees and settings.previous_label:
        groups.append(forest("temporal trees", with_lags, spec.size + LAGS, Targets(0)))
    return groups
