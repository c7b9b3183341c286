"""Mixing predicted numbers by discounted code length, and the interval about the result.

A model's density is a Student's t about its prediction, as wide as its recent errors. There are two levels. The members
are averaged under three discounts, and stacked by linear filters. Those are averaged by their own code lengths.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.kernels import kalman
from oddl_jax.methods.mdl_mixture.ensemble import Forecast, Mixing, predict_members, teach_members
from oddl_jax.methods.mdl_mixture.members import Context, Members, code_weights, weighted_sum
from oddl_jax.methods.mdl_mixture.number_members import LAGS

DISCOUNTS = (0.9, 0.99, 0.999)
STACK_WANDERING = (1e-5, 1e-3)
STACK_VARIANCE = 0.03
TOP_DISCOUNT = 0.99
MIXTURES = len(DISCOUNTS) + len(STACK_WANDERING)
ERROR_RATE = 0.02
COVERAGE = 0.9
TAIL_RATE = 0.05
WIDTH_RATE = 0.01
WIDTH_INPUTS = 3
FENCE_ERRORS = 10.0
SETTLING_ROWS = 10
OUTLIER_RUN = 2  # after this many outliers in a row, the target has moved, and they are used as they are


class NumberMixingState(NamedTuple):
    members: tuple[Any, ...]
    lengths: Array  # (discounts, members) bits, less the best member's on each row
    top_lengths: Array  # (mixtures,)
    usual_errors: Array  # (members + mixtures + 1,), the last being the answer's
    stack: kalman.Filter
    width_weights: Array  # (WIDTH_INPUTS,)
    log_tails: Array  # (2,) how many widths the interval reaches below and above the answer, over 2
    previous_x: Array
    previous_y: Array  # (LAGS,)
    residuals: Array  # (LAGS,) of the middle mixture, in usual errors
    usual_step: Array  # between one number and the next
    outlier_run: Array
    rows: Array


class Record(NamedTuple):
    centres: Array  # (members + mixtures + 1,)
    scales: Array  # the same
    stack_inputs: Array
    width_inputs: Array
    width: Array  # (1,)
    rows: Array  # (1,) learned by then


def student_bits(errors: Array, scales: Array) -> Array:
    """−log₂ of the density of Student's t with 3 degrees of freedom."""
    return jnp.log2(scales) + 4 * jnp.log2(jnp.hypot(1, errors / (3**0.5 * scales))) + math.log2(math.pi * 3**0.5 / 2)


def _floor(y: Array) -> Array:
    """The least error that float32 can tell at y."""
    return 1e-6 * jnp.abs(y) + 1e-18


def number_mixing(groups: list[Members], features: int, previous_label: bool) -> Mixing[NumberMixingState]:
    """A forecast's answer is a number and the ends of its interval. Its record is a `Record`, joined."""
    count = sum(len(group.names) for group in groups)
    models = count + MIXTURES + 1
    stack_size = count + LAGS + 1
    record_cuts = np.cumsum([models, models, stack_size, WIDTH_INPUTS, 1])

    def init() -> NumberMixingState:
        return NumberMixingState(
            members=tuple(group.init() for group in groups),
            lengths=jnp.zeros((len(DISCOUNTS), count)),
            top_lengths=jnp.zeros(MIXTURES),
            usual_errors=jnp.zeros(models),
            stack=kalman.empty(len(STACK_WANDERING), stack_size, STACK_VARIANCE),
            width_weights=jnp.zeros(WIDTH_INPUTS),
            log_tails=jnp.zeros(2),
            previous_x=jnp.zeros(features),
            previous_y=jnp.zeros(LAGS),
            residuals=jnp.zeros(LAGS),
            usual_step=jnp.float32(0),
            outlier_run=jnp.int32(0),
            rows=jnp.int32(0),
        )

    def forecast(live: NumberMixingState, x: Array, raw: Array) -> Forecast:
        scales = live.usual_errors + _floor(live.previous_y[0])
        unit = scales[-1]
        context = Context(x, raw, x - live.previous_x, live.previous_y, live.rows[None] > 0, unit)
        outputs, reused = predict_members(groups, live.members, context)
        members = outputs[:, 0]
        averages = weighted_sum(code_weights(live.lengths), outputs)[:, 0]

        base = averages[1]
        # A member with a large error gets little weight until its error falls.
        trust = jnp.minimum(2 * unit / scales[:count], 1)
        offsets = jnp.clip(trust * (members - base) / unit, -10, 10)
        stack_inputs = jnp.concatenate([offsets, live.residuals * previous_label, jnp.ones(1)])
        mixtures = jnp.concatenate([averages, base + unit * kalman.predict(live.stack, stack_inputs)])
        centre = (code_weights(live.top_lengths) * mixtures).sum()

        disagreement = jnp.abs(offsets).mean()
        width_inputs = jnp.log(jnp.stack([math.e, disagreement + 0.05, jnp.abs(live.residuals[0]) + 0.5]))
        width = unit * jnp.exp(jnp.clip((live.width_weights * width_inputs).sum(), -5, 5))
        below, above = jnp.maximum(2 * width * jnp.exp(live.log_tails), _floor(centre))
        centres = jnp.concatenate([members, mixtures, centre[None]])
        record = jnp.concatenate(Record(centres, scales, stack_inputs, width_inputs, width[None], live.rows[None]))
        return Forecast(jnp.stack([centre, centre - below, centre + above]), record, context, reused)

    def winsorised(live: NumberMixingState, centre: Array, y: Array) -> tuple[Array, Array]:
        """y, or if it is a lone outlier the fence; and the length of the run of outliers."""
        fence = FENCE_ERRORS * jnp.maximum(live.usual_errors[-1], live.usual_step / 2) + _floor(centre)
        is_outlier = (jnp.abs(y - centre) > fence) & (live.rows >= SETTLING_ROWS)
        is_lone = is_outlier & (live.outlier_run < OUTLIER_RUN)
        return jnp.where(is_lone, jnp.clip(y, centre - fence, centre + fence), y), (live.outlier_run + 1) * is_outlier

    def learn(live: NumberMixingState, now: Forecast, record: Array, target: Array) -> NumberMixingState:
        earlier = Record(*jnp.split(record, record_cuts))
        y, outlier_run = winsorised(live, now.answer[0], target)
        fresh = Record(*jnp.split(now.record, record_cuts))
        is_scored = earlier.rows[0] > 1  # before that there is no scale
        errors = y - jnp.where(is_scored, earlier.centres, fresh.centres)
        unit = earlier.scales[-1]
        rate = jnp.maximum(1 / jnp.maximum(live.rows, 1), ERROR_RATE) * (live.rows > 0)

        member_bits = student_bits(errors[:count], earlier.scales[:count])
        # Mixtures differ little, so they share a scale: its noise would hide the difference.
        mixture_bits = student_bits(errors[count:-1], unit)
        stacked = earlier.centres[count + 1] + unit * kalman.predict(live.stack, earlier.stack_inputs)
        stack_errors = jnp.clip((y - stacked) / unit, -2, 2) * is_scored
        stack = kalman.update(
            live.stack, earlier.stack_inputs, stack_errors, jnp.array(STACK_WANDERING), STACK_VARIANCE
        )

        widths = (target - earlier.centres[-1]) / earlier.width[0]
        missed = jnp.stack([-widths, widths]) > 2 * jnp.exp(live.log_tails)
        tail_rate = jnp.maximum(TAIL_RATE, 3 / jnp.sqrt(live.rows + 30))
        log_tails = live.log_tails + is_scored * tail_rate * (missed - (1 - COVERAGE) / 2)
        width_step = is_scored * WIDTH_RATE * (jnp.minimum(jnp.abs(widths), 4) - 1) * earlier.width_inputs

        residual = jnp.clip((y - fresh.centres[count + 1]) / fresh.scales[-1], -5, 5) * is_scored
        return NumberMixingState(
            members=teach_members(groups, live.members, now, y[None]),
            lengths=jnp.array(DISCOUNTS)[:, None] * live.lengths + is_scored * _regret(member_bits),
            top_lengths=TOP_DISCOUNT * live.top_lengths + is_scored * _regret(mixture_bits),
            usual_errors=live.usual_errors + rate * (jnp.abs(errors) - live.usual_errors),
            stack=stack,
            width_weights=jnp.clip(live.width_weights + width_step, -3, 3),
            log_tails=jnp.clip(log_tails, -8, 8),
            previous_x=now.context.x,
            previous_y=jnp.where(live.rows > 0, jnp.append(y, live.previous_y[:-1]), y),
            residuals=jnp.append(residual, live.residuals[:-1]),
            usual_step=live.usual_step + rate * (jnp.abs(y - live.previous_y[0]) - live.usual_step),
            outlier_run=outlier_run,
            rows=live.rows + 1,
        )

    def bits(record: Array, y: Array) -> Array:
        earlier = Record(*jnp.split(record, record_cuts))
        error = jnp.clip(y - earlier.centres[-1], -1e6 * earlier.width[0], 1e6 * earlier.width[0])
        return student_bits(error, earlier.width[0])

    history = ("previous_x", "previous_y", "residuals", "usual_step", "outlier_run")
    return Mixing(groups, init, forecast, learn, bits, history)


def _regret(bits: Array) -> Array:
    """Bits beyond the best model's, which no change of units alters. The cap lets a model recover from a shock."""
    return jnp.minimum(jnp.nan_to_num(bits - bits.min(), nan=20), 20)
