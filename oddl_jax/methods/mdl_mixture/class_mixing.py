"""Mixing class probabilities by discounted code length.

There are two levels. The members are averaged under three discounts, and also multiplied, with exponents trained by
gradient descent on the log loss. Those mixtures are then averaged, weighted by their own code lengths.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.methods.mdl_mixture import slow_mixing
from oddl_jax.methods.mdl_mixture.ensemble import Forecast, Mixing, predict_members, teach_members
from oddl_jax.methods.mdl_mixture.members import Context, Members, code_weights, masked_softmax, weighted_sum

DISCOUNTS = (0.9, 0.99, 0.999)
PRODUCT_RATES = (0.001, 0.005)
TOP_DISCOUNT = 0.998
SMOOTHING = 0.02  # keeps every member's log loss bounded
LEAST_PROBABILITY = 1e-4


class ClassMixingState(NamedTuple):
    members: tuple[Any, ...]
    lengths: Array  # (discounts, members) bits
    exponents: Array  # (rates, members)
    top_lengths: Array  # (discounts + rates,) bits
    previous_x: Array
    previous_y: Array  # one-hot
    known: Array
    class_rows: Array | None  # (C,) discounted; kept only if classes are to count equally
    slow: slow_mixing.SlowMixture | None  # for rare classes


def class_mixing(
    groups: list[Members], features: int, classes: int, balanced: bool = False, has_slow: bool = False
) -> Mixing[ClassMixingState]:
    """A forecast's record stacks the probabilities (C,) of the members, of the mixtures, and last of the answer.

    With `has_slow`, those of the slow mixture and of the usual one come before the answer.
    """
    count = sum(len(group.names) for group in groups)

    def init() -> ClassMixingState:
        return ClassMixingState(
            members=tuple(group.init() for group in groups),
            lengths=jnp.zeros((len(DISCOUNTS), count)),
            exponents=jnp.full((len(PRODUCT_RATES), count), 1 / count, jnp.float32),
            top_lengths=jnp.zeros(len(DISCOUNTS) + len(PRODUCT_RATES)),
            previous_x=jnp.zeros(features),
            previous_y=jnp.zeros(classes),
            known=jnp.zeros(classes, bool),
            class_rows=jnp.zeros(classes) if balanced else None,
            slow=slow_mixing.empty(count, classes) if has_slow else None,
        )

    def forecast(live: ClassMixingState, x: Array, raw: Array) -> Forecast:
        context = Context(x, raw, x - live.previous_x, live.previous_y, live.known)
        votes, reused = predict_members(groups, live.members, context)
        members = (1 - SMOOTHING) * votes + SMOOTHING / jnp.maximum(live.known.sum(), 1)
        products = masked_softmax(weighted_sum(live.exponents, jnp.log(members)), live.known)
        mixtures = jnp.concatenate([weighted_sum(code_weights(live.lengths), members), products])
        mixed = jnp.where(live.known | ~live.known.any(), weighted_sum(code_weights(live.top_lengths), mixtures), 0)
        floor = SMOOTHING / jnp.maximum(live.known.sum(), 1)
        if live.slow is not None:
            slow = slow_mixing.predict(live.slow, votes, live.known)
            mixtures = jnp.concatenate([mixtures, slow[None], mixed[None]])
            mixed = jnp.where(slow_mixing.is_in_use(live.slow), slow, mixed)
            floor = jnp.where(slow_mixing.is_in_use(live.slow), LEAST_PROBABILITY, floor)
        if live.class_rows is not None:
            # Smoothing gave every class the same floor, which the division would blow up for a rare one.
            mixed /= (1 - SMOOTHING) * live.class_rows / jnp.maximum(live.class_rows.sum(), 1) + floor
        answer = mixed / mixed.sum()
        # A class that is not known has no probability, whether or not there is room for it yet.
        record = jnp.where(live.known, jnp.concatenate([members, mixtures, answer[None]]), 0)
        return Forecast(answer, record, context, reused)

    def learn(live: ClassMixingState, now: Forecast, record: Array, label: Array) -> ClassMixingState:
        y = jax.nn.one_hot(label, classes)
        was_known = record[0, label] > 0
        members = jnp.where(record[:count] > 0, record[:count], 1)
        mixtures = record[count : count + len(live.top_lengths)]
        slow = live.slow
        if slow is not None:
            floor = SMOOTHING / jnp.maximum((record[0] > 0).sum(), 1)
            votes = jnp.maximum(record[:count] - floor, 0) / (1 - SMOOTHING)
            slow = slow_mixing.learn(slow, votes, record[-3], record[-2], label)
        slope = was_known * weighted_sum(y - mixtures[len(DISCOUNTS) :], jnp.log(members).T)
        return ClassMixingState(
            members=teach_members(groups, live.members, now, y),
            lengths=jnp.array(DISCOUNTS)[:, None] * live.lengths - jnp.log2(members[:, label]),
            exponents=live.exponents + jnp.array(PRODUCT_RATES)[:, None] * slope,
            top_lengths=TOP_DISCOUNT * live.top_lengths - was_known * jnp.log2(mixtures[:, label] + LEAST_PROBABILITY),
            previous_x=now.context.x,
            previous_y=y,
            known=live.known | (y > 0),
            class_rows=None if live.class_rows is None else TOP_DISCOUNT * live.class_rows + y,
            slow=slow,
        )

    def bits(record: Array, label: Array) -> Array:
        return -jnp.log2(record[-1, label] + LEAST_PROBABILITY)

    def has_rare_class(live: ClassMixingState) -> bool:
        return live.slow is not None and bool(slow_mixing.is_in_use(jax.device_get(live.slow)))

    return Mixing(groups, init, forecast, learn, bits, ("previous_x", "previous_y"), has_rare_class)
