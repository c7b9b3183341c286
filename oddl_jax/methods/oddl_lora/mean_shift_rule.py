"""When the stream has left an expert's domain, judged from frozen features alone."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.kernels.densities import Sums
from oddl_jax.methods.oddl.contracts import ExpansionRule, ReviewContext, Verdict, Watch
from oddl_jax.methods.oddl_lora.experts import unit_features
from oddl_jax.settings.config import Config


class Summary(NamedTuple):
    """Of some rows of F features. With a leading axis, of several sets of rows."""

    rows: Any
    mean: Any  # (F,)
    scatter: Any  # the sum of their squared distances from the mean


def summary_of(features: Array, mask: Array) -> Summary:
    mean = features.mean(0, where=mask[:, None])
    return Summary(mask.sum(), mean, jnp.square(features - mean).sum(where=mask[:, None]))


def _of_expert(density: Sums) -> Summary:
    return Summary(density.counts[..., 0], density.means[..., 0, :], density.scatters[..., 0])


def distance(a: Summary, b: Summary) -> Array:
    """The squared distance between two means, less what chance explains, as a share of a row's variance.

    The numerator is the unbiased estimate of the squared maximum mean discrepancy under a linear kernel (Gretton et
    al. 2012, Eq. 3). So it is near zero for rows from one distribution, however few they are.
    """
    first, second = (side.scatter / jnp.maximum(side.rows - 1, 1) for side in (a, b))
    by_chance = first / jnp.maximum(a.rows, 1) + second / jnp.maximum(b.rows, 1)
    return (jnp.square(a.mean - b.mean).sum(-1) - by_chance) / jnp.maximum((first + second) / 2, 1e-9)


def likeliest_change(mean: Array, features: Array, mask: Array) -> Array:
    """The start of the tail of the masked `features` (N, F) whose mean is the most standard errors from `mean` (F,)."""
    tail_sums = jnp.cumsum(jnp.where(mask[:, None], features - mean, 0)[::-1], 0)[::-1]
    tail_rows = jnp.cumsum(mask[::-1])[::-1]
    return (jnp.square(tail_sums).sum(1) / jnp.maximum(tail_rows, 1)).argmax()


def mean_shift_rule(config: Config, spec: Spec) -> ExpansionRule[tuple[()]]:
    """Builds the expansion rule of `oddl_lora`, which detects a shift in the mean of the frozen features.

    At a shift it resumes the nearest expert, if that is near enough or if no more experts are allowed. Otherwise it
    starts a new one.

    Args:
      config: gives `adapter.window`, `adapter.threshold` and `mixture.max_experts`.
      spec: that of a method that trains through its encoder.

    Returns:
      The rule, for `mixture_learner` with the base `oddl_lora`. It requests no reviews beyond the mixture's own.
    """
    window, threshold = config.adapter.window, config.adapter.threshold

    def decide(state: tuple[()], context: ReviewContext) -> tuple[tuple[()], Verdict]:
        active: Any = context.active
        frozen: Any = context.frozen
        mask = context.recent.mask
        features = unit_features(spec, context.recent.x)
        places = jnp.arange(len(mask))
        first_rows = summary_of(features, mask & (places < window))  # all that a new model has to compare with
        own = optax.tree.where(active.rows > 0, _of_expert(active.density), first_rows)
        change = likeliest_change(own.mean, features, mask)
        last_start = mask.sum() - window
        later = summary_of(features, mask & (places >= jnp.minimum(change, last_start)))
        score = distance(own, later)

        is_candidate = frozen.valid & (jnp.arange(frozen.capacity) != context.origin)
        distances = jnp.where(is_candidate, distance(_of_expert(frozen.items.expert.density), later), jnp.inf)
        has_room = frozen.size + (context.origin < 0) != config.mixture.max_experts
        is_new = has_room & (distances.min() > threshold)
        has_changed = (change <= last_start) & (score > threshold) & (active.rows + change > 0)
        leaves = has_changed & (is_new | (distances.min() < score))
        return state, Verdict(leaves, score, jnp.where(is_new, -1, distances.argmin()), change)

    def watch(state: tuple[()], *_: Any) -> tuple[tuple[()], Watch]:
        return state, Watch(review=False)

    return ExpansionRule(lambda: (), watch, decide, score_name="distance from the active expert", threshold=threshold)
