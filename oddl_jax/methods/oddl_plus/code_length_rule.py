"""Expansion by description length: keep, resume or add an expert, whichever encodes the latest rows in fewest bits.

An expert describes its data by four things: the mean and covariance of a fixed random sketch of the
rows, the label frequencies, its VAE's usual code length, and its usual error rate. The excess code length of
giving a window to an expert is the bits wasted by keeping that description instead of sending a new
one. The first two do not involve the networks, so overfitting cannot move them, and a shift to
simpler data shows as clearly as any other.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.special import gammaln, rel_entr

from oddl_jax.core.batch import Batch
from oddl_jax.core.memory import Memory
from oddl_jax.experts.model import ExpertLike, ExpertModel
from oddl_jax.kernels.devices import branch
from oddl_jax.kernels.precise import matmul
from oddl_jax.kernels.stacks import map_stack
from oddl_jax.methods.oddl.contracts import ExpansionRule, FrozenExpert, ReviewContext, Verdict, Watch

NEW_EXPERT_BITS = 40.0
SKETCH_SIZE = 32
LEAST_ROWS = 100
FIT_DISCOUNT = 7 / 8  # per window: the networks change, so only their latest results describe them


class Summary(NamedTuple):
    """Sums over rows."""

    rows: Array
    sketch: Array  # (S,)
    sketch_outer: Array  # (S, S)
    labels: Array  # (C,)
    fit: Array  # (4,): rows, VAE bits, their squares, errors


class RuleState(NamedTuple):
    profile: Summary  # of the rows that the expert has accepted
    window: Summary
    suspicious: Array


def _fit_means(summary: Summary) -> tuple[Array, Array, Array]:
    """Per row: the VAE's bits, their square, and the errors."""
    rows, bits, squared_bits, errors = summary.fit
    rows = jnp.maximum(rows, 1)
    return bits / rows, squared_bits / rows, errors / rows


def sketch_savings(profile: Summary, window: Summary) -> Array:
    """Bits saved by sending a new mean for the sketch, net of its cost of ½ log₂ n per number."""
    size = len(profile.sketch)
    profile_rows = jnp.maximum(profile.rows, 1)
    window_rows = jnp.maximum(window.rows, 1)
    mean = profile.sketch / profile_rows
    covariance = profile.sketch_outer / profile_rows - jnp.outer(mean, mean)
    covariance += (0.01 * jnp.trace(covariance) / size + 1e-4) * jnp.eye(size)
    shift = window.sketch / window_rows - mean
    distance = matmul(shift, jnp.linalg.solve(covariance, shift))
    # Both factors allow for a profile that is itself estimated from few rows.
    effective_rows = window_rows * profile_rows / (window_rows + profile_rows)
    confidence = jnp.maximum(1 - size / profile_rows, 0)
    nats = 0.5 * distance * effective_rows * confidence
    return nats / math.log(2) - size / 2 * jnp.log2(window_rows)


def label_savings(profile: Summary, window: Summary) -> Array:
    """Bits saved by restarting the Krichevsky–Trofimov code of the labels."""
    prior = 0.5 * (profile.labels + window.labels > 0)

    def log_probability(counts: Array) -> Array:
        by_class = jnp.where(prior > 0, gammaln(counts + window.labels) - gammaln(counts), 0)
        return by_class.sum() - gammaln(counts.sum() + window.rows) + gammaln(counts.sum())

    # Rescaled so that the differences of gammaln stay accurate in float32.
    history = profile.labels * jnp.minimum(1, 1e4 / jnp.maximum(profile.rows, 1))
    return (log_probability(prior) - log_probability(prior + history)) / math.log(2)


def fit_savings(profile: Summary, window: Summary) -> Array:
    """Bits saved by encoding a rise in the VAE's code length, or in the error rate: (2,)."""
    usual_bits, usual_square, usual_errors = _fit_means(profile)
    recent_bits, recent_square, recent_errors = _fit_means(window)
    rows = jnp.maximum(window.rows, 1)

    variance = jnp.maximum(usual_square - usual_bits**2, recent_square - recent_bits**2)
    # A constant code length must not make every rise significant.
    variance = jnp.maximum(variance, 1 + 1e-5 * usual_square)
    length_rise_nats = 0.5 * rows * jnp.maximum(recent_bits - usual_bits, 0) ** 2 / variance

    expected = jnp.clip(usual_errors, 0.02, 0.98)
    observed = jnp.maximum(recent_errors, expected)
    error_rise_nats = rows * (rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected))
    return jnp.stack([length_rise_nats, error_rise_nats]) / math.log(2) - 0.5 * jnp.log2(rows)


def wasted_bits(profile: Summary, window: Summary) -> Array:
    """The excess code length of `window` under `profile`. Each term is re-sent only if that saves bits."""
    savings = [sketch_savings(profile, window), *fit_savings(profile, window)]
    if len(window.labels):
        savings.append(label_savings(profile, window))
    return jnp.maximum(jnp.stack(savings), 0).sum()


def _merge(profile: Summary, window: Summary) -> Summary:
    return jax.tree.map(jnp.add, profile._replace(fit=FIT_DISCOUNT * profile.fit), window)


def code_length_rule(model: ExpertModel, window_rows: int) -> ExpansionRule[RuleState]:
    """Builds the expansion rule of `oddl_plus`, which detects a change by description length.

    If a window of rows takes over 40 bits more to encode with the active expert's statistics than with its own, a
    change is suspected. That window usually straddles the change, so the next one is withheld from training and
    confirms or rejects it. The rule then keeps the active expert, resumes a frozen one or starts a new one, whichever
    encodes that second window in the fewest bits.

    Args:
      model: the experts' functions, from `expert_model`.
      window_rows: the number of rows in a window. Use `config.mixture.window`, which is also how many rows the mixture
        keeps for a review.

    Returns:
      The rule, for `mixture_learner`.
    """
    size = min(SKETCH_SIZE, model.spec.size)
    classes = model.spec.num_classes
    # RandomState's stream is frozen by NumPy, and stored profiles depend on this matrix.
    directions = np.random.RandomState(0).normal(size=(model.spec.size, size))
    projection = np.linalg.qr(directions).Q.astype(np.float32)

    def no_rows() -> Summary:
        return Summary(jnp.zeros(()), jnp.zeros(size), jnp.zeros((size, size)), jnp.zeros(classes), jnp.zeros(4))

    def init() -> RuleState:
        return RuleState(no_rows(), no_rows(), jnp.bool(False))

    def summarise(expert: ExpertLike, batch: Batch) -> Summary:
        weights = batch.mask.astype(jnp.float32)
        inputs = model.inputs(expert, batch.x).reshape(len(weights), -1)
        sketch = matmul(inputs, projection) * weights[:, None]
        bits = -model.elbo(expert, batch.x) / math.log(2)
        errors = model.classify(expert, batch.x) != batch.y if classes else jnp.zeros_like(weights)
        return Summary(
            rows=weights.sum(),
            sketch=sketch.sum(0),
            sketch_outer=matmul(sketch.T, sketch),
            labels=matmul(weights, jax.nn.one_hot(batch.y, classes)),
            fit=jnp.stack([weights, bits, bits**2, errors]).sum(1, where=batch.mask),
        )

    def close_window(state: RuleState) -> RuleState:
        is_established = state.profile.rows >= LEAST_ROWS
        exceeds_budget = is_established & (wasted_bits(state.profile, state.window) > NEW_EXPERT_BITS)
        profile = optax.tree.where(exceeds_budget, state.profile, _merge(state.profile, state.window))
        return RuleState(profile, no_rows(), suspicious=exceeds_budget)

    def watch(state: RuleState, active: ExpertLike, batch: Batch, memory: Memory) -> tuple[RuleState, Watch]:
        filled = state._replace(window=jax.tree.map(jnp.add, state.window, summarise(active, batch)))
        is_full = filled.window.rows >= window_rows
        request = Watch(review=is_full & state.suspicious, withhold=state.suspicious)
        return branch(is_full & ~state.suspicious, lambda: close_window(filled), lambda: filled), request

    def decide(state: RuleState, context: ReviewContext) -> tuple[RuleState, Verdict]:
        def excess_bits(frozen: FrozenExpert[RuleState]) -> Array:
            return wasted_bits(frozen.rule.profile, summarise(frozen, context.recent))

        naming_bits = jnp.log2(context.frozen.size + 1.0)
        is_candidate = context.frozen.valid & (jnp.arange(context.frozen.capacity) != context.origin)
        resume_bits = jnp.where(is_candidate, naming_bits + map_stack(excess_bits, context.frozen), jnp.inf)
        stay_bits = wasted_bits(state.profile, state.window)
        leave = jnp.minimum(resume_bits.min(), NEW_EXPERT_BITS) < stay_bits
        resumed = jnp.where(resume_bits.min() < NEW_EXPERT_BITS, resume_bits.argmin(), -1)
        profile = optax.tree.where(leave, state.profile, _merge(state.profile, state.window))
        return init()._replace(profile=profile), Verdict(leave, stay_bits, resumed)

    return ExpansionRule(init, watch, decide, score_name="bits wasted by staying", threshold=NEW_EXPERT_BITS)
