"""`mdl_mixture`: models of several families and time scales, weighted by discounted code length.

Mixing has two levels. The members are averaged under three discounts, and multiplied with exponents
that descend the code length. Those mixtures are then averaged by their own code lengths.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.trees import choose
from oddl_jax.learners.batch import Batch
from oddl_jax.learners.interface import Info, Learner, Prediction, State
from oddl_jax.learners.mdl.members import Context, Members, masked_softmax, weighted_sum

DISCOUNTS = (0.9, 0.99, 0.999)
PRODUCT_RATES = (0.001, 0.005)
TOP_DISCOUNT = 0.998
SMOOTHING = 0.02  # no member may stake everything on one class


class Live(NamedTuple):
    members: tuple[Any, ...]
    lengths: Array  # (discounts, members) bits
    exponents: Array  # (rates, members)
    top_lengths: Array  # (discounts + rates,) bits
    previous_x: Array
    previous_y: Array  # one-hot
    known: Array


class Forecast(NamedTuple):
    context: Context
    members: Array  # (members, C)
    reused: list[Any]
    mixtures: Array  # (discounts + rates, C)
    probabilities: Array  # (C,)


def _weights(bits: Array) -> Array:
    return jax.nn.softmax(-jnp.log(2.0) * bits)


def code_length_ensemble(groups: list[Members], features: int, classes: int, batch_size: int) -> Learner:
    """Its trace holds the number of the member with the shortest code."""
    count = sum(len(group.names) for group in groups)

    def init(key: Array) -> State:
        live = Live(
            members=tuple(group.init() for group in groups),
            lengths=jnp.zeros((len(DISCOUNTS), count)),
            exponents=jnp.full((len(PRODUCT_RATES), count), 1 / count, jnp.float32),
            top_lengths=jnp.zeros(len(DISCOUNTS) + len(PRODUCT_RATES)),
            previous_x=jnp.zeros(features),
            previous_y=jnp.zeros(classes),
            known=jnp.zeros(classes, bool),
        )
        return State(live)

    def forecast(live: Live, x: Array) -> Forecast:
        context = Context(x, x - live.previous_x, live.previous_y, live.known)
        by_group = [group.predict(state, context) for group, state in zip(groups, live.members, strict=True)]
        votes, reused = zip(*by_group, strict=True)
        members = (1 - SMOOTHING) * jnp.concatenate(votes) + SMOOTHING / jnp.maximum(live.known.sum(), 1)
        products = masked_softmax(weighted_sum(live.exponents, jnp.log(members)), live.known)
        mixtures = jnp.concatenate([weighted_sum(_weights(live.lengths), members), products])
        mixed = jnp.where(live.known | ~live.known.any(), weighted_sum(_weights(live.top_lengths), mixtures), 0)
        return Forecast(context, members, list(reused), mixtures, mixed / mixed.sum())

    def learn(live: Live, seen: Forecast, label: Array) -> Live:
        y = jax.nn.one_hot(label, classes)
        products = seen.mixtures[len(DISCOUNTS) :]
        slope = live.known[label] * weighted_sum(y - products, jnp.log(seen.members).T)
        return Live(
            members=tuple(
                group.learn(state, seen.context, kept, y)
                for group, state, kept in zip(groups, live.members, seen.reused, strict=True)
            ),
            lengths=jnp.array(DISCOUNTS)[:, None] * live.lengths - jnp.log2(seen.members[:, label]),
            exponents=live.exponents + jnp.array(PRODUCT_RATES)[:, None] * slope,
            top_lengths=TOP_DISCOUNT * live.top_lengths - live.known[label] * jnp.log2(seen.mixtures[:, label] + 1e-4),
            previous_x=seen.context.x,
            previous_y=y,
            known=live.known | (y > 0),
        )

    def predict(live: Live, x: Array) -> Prediction:
        return Prediction(jax.lax.map(lambda row: forecast(live, row).probabilities, x))

    def learn_row(live: Live, row: Batch) -> tuple[Live, None]:
        return choose(row.mask, learn(live, forecast(live, row.x), row.y), live), None

    def step(live: Live, batch: Batch) -> tuple[Live, Info]:
        if batch_size == 1:  # the one row is real, or there would be no step, and its forecast serves for learning too
            seen = forecast(live, batch.x[0])
            probabilities = seen.probabilities[None]
            learned = learn(live, seen, batch.y[0])
        else:
            probabilities = predict(live, batch.x).probabilities
            learned, _ = jax.lax.scan(learn_row, live, batch)
        of_label = jnp.take_along_axis(probabilities, batch.y[:, None], 1)[:, 0]
        bits = -jnp.log2(of_label + 1e-4).mean(where=batch.mask)
        trace = jnp.stack([bits, live.lengths[-1].argmin()])
        return learned, Info(jnp.bool(False), {"loss": bits}, probabilities.argmax(1), trace)

    return Learner(jax.jit(init), step, predict)
