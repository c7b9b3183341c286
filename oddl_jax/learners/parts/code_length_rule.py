"""Expansion by description length: stay, resume or start anew, whichever codes the latest rows shortest.

An expert describes its data by four things: the mean and covariance of a fixed random sketch of the
rows, the label frequencies, its VAE's usual code length, and its usual error rate. The price of
giving a window to an expert is the bits wasted by keeping that description instead of sending a new
one. The first two do not involve the networks, so overfitting cannot move them, and a shift to
simpler data shows as clearly as any other.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, rel_entr

from oddl_jax.kernels.stacks import choose, map_stack
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Batch
from oddl_jax.learners.memory import Memory
from oddl_jax.learners.parts.contracts import ExpansionRule, Frozen, Scene, Verdict, Watch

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


def sketch_savings(profile: Summary, window: Summary) -> Array:
    """Bits saved by sending a new mean for the sketch, net of its cost of ½ log₂ n per number."""
    size, known, n = len(profile.sketch), jnp.maximum(profile.rows, 1), jnp.maximum(window.rows, 1)
    mean = profile.sketch / known
    covariance = profile.sketch_outer / known - jnp.outer(mean, mean)
    covariance += (0.01 * jnp.trace(covariance) / size + 1e-4) * jnp.eye(size)
    shift = window.sketch / n - mean
    distance = shift @ jnp.linalg.solve(covariance, shift)
    # Both factors allow for a profile that is itself estimated from few rows.
    nats = 0.5 * distance * (n * known / (n + known)) * jnp.maximum(1 - size / known, 0)
    return nats / math.log(2) - size / 2 * jnp.log2(n)


def label_savings(profile: Summary, window: Summary) -> Array:
    """Bits saved by restarting the Krichevsky–Trofimov code of the labels."""
    prior = 0.5 * (profile.labels + window.labels > 0)

    def log_probability(counts: Array) -> Array:
        each = jnp.where(prior > 0, gammaln(counts + window.labels) - gammaln(counts), 0)
        return each.sum() - gammaln(counts.sum() + window.rows) + gammaln(counts.sum())

    # Rescaled so that the differences of gammaln stay accurate in float32.
    history = profile.labels * jnp.minimum(1, 1e4 / jnp.maximum(profile.rows, 1))
    return (log_probability(prior) - log_probability(prior + history)) / math.log(2)


def fit_savings(profile: Summary, window: Summary) -> Array:
    """Bits saved by admitting that the VAE's code length, or the error rate, has risen: (2,)."""
    usual, now = (summary.fit / jnp.maximum(summary.fit[0], 1) for summary in (profile, window))
    n = jnp.maximum(window.rows, 1)
    variance = jnp.maximum(jnp.maximum(usual[2] - usual[1] ** 2, now[2] - now[1] ** 2), 1 + 1e-5 * usual[2])
    longer = 0.5 * n * jnp.maximum(now[1] - usual[1], 0) ** 2 / variance
    expected = jnp.clip(usual[3], 0.02, 0.98)
    observed = jnp.maximum(now[3], expected)
    wronger = n * (rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected))
    return jnp.stack([longer, wronger]) / math.log(2) - 0.5 * jnp.log2(n)


def wasted_bits(profile: Summary, window: Summary) -> Array:
    """The price of coding `window` under `profile`. Each term is re-sent only where that pays."""
    savings = [sketch_savings(profile, window), *fit_savings(profile, window)]
    if len(window.labels):
        savings.append(label_savings(profile, window))
    return jnp.maximum(jnp.stack(savings), 0).sum()


def _merge(profile: Summary, window: Summary) -> Summary:
    return jax.tree.map(jnp.add, profile._replace(fit=FIT_DISCOUNT * profile.fit), window)


def code_length_rule(model: ExpertModel, window_rows: int) -> ExpansionRule:
    """A dear window raises a suspicion. The next is withheld from training, and decides.

    The first window usually straddles the change, so it would match no expert, old or new.
    """
    size, classes = min(SKETCH_SIZE, model.spec.size), model.spec.num_classes
    # RandomState's stream is frozen by NumPy, and stored profiles depend on this matrix.
    projection = np.linalg.qr(np.random.RandomState(0).normal(size=(model.spec.size, size)))[0].astype(np.float32)

    def nothing() -> Summary:
        return Summary(jnp.zeros(()), jnp.zeros(size), jnp.zeros((size, size)), jnp.zeros(classes), jnp.zeros(4))

    def init() -> RuleState:
        return RuleState(nothing(), nothing(), jnp.bool(False))

    def summarise(expert: Expert, batch: Batch) -> Summary:
        weights = batch.mask.astype(jnp.float32)
        sketch = model.inputs(expert, batch.x).reshape(len(weights), -1) @ projection * weights[:, None]
        bits = -model.elbo(expert, batch.x) / math.log(2)
        wrong = model.classify(expert, batch.x) != batch.y if classes else jnp.zeros_like(weights)
        fit = jnp.stack([weights, bits, bits**2, wrong]).sum(1, where=batch.mask)
        return Summary(weights.sum(), sketch.sum(0), sketch.T @ sketch, weights @ jax.nn.one_hot(batch.y, classes), fit)

    def close_window(state: RuleState) -> RuleState:
        dear = (state.profile.rows >= LEAST_ROWS) & (wasted_bits(state.profile, state.window) > NEW_EXPERT_BITS)
        return RuleState(choose(dear, state.profile, _merge(state.profile, state.window)), nothing(), dear)

    def watch(state: RuleState, active: Expert, batch: Batch, memory: Memory) -> tuple[RuleState, Watch]:
        state = state._replace(window=jax.tree.map(jnp.add, state.window, summarise(active, batch)))
        full = state.window.rows >= window_rows
        orders = Watch(review=full & state.suspicious, withhold=state.suspicious)
        return jax.lax.cond(full & ~state.suspicious, close_window, lambda same: same, state), orders

    def decide(state: RuleState, scene: Scene) -> tuple[RuleState, Verdict]:
        def resuming(frozen: Frozen) -> Array:
            return wasted_bits(frozen.rule.profile, summarise(frozen.expert, scene.recent))

        naming = jnp.log2(scene.frozen.size + 1.0)
        others = scene.frozen.valid & (jnp.arange(scene.frozen.capacity) != scene.origin)
        resume = jnp.where(others, naming + map_stack(resuming, scene.frozen), jnp.inf)
        stay = wasted_bits(state.profile, state.window)
        leave = jnp.minimum(resume.min(), NEW_EXPERT_BITS) < stay
        verdict = Verdict(leave, stay, jnp.where(resume.min() < NEW_EXPERT_BITS, resume.argmin(), -1))
        return init()._replace(profile=choose(leave, state.profile, _merge(state.profile, state.window))), verdict

    return ExpansionRule(init, watch, decide)
