"""Continuous adaptation: section III-B of Murena et al. (2017)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.stacks import choose, repeat, take
from oddl_jax.learners.interface import Batch, Info, Learner, Prediction, State
from oddl_jax.learners.mdl.family import Family, first_reach, next_reach
from oddl_jax.settings import MdlSettings


class Live(NamedTuple):
    history: Any  # (H, ...) settled models, newest first: M_{t-2}, M_{t-3}, ...
    drafts: Any  # (H, ...) M_{t-1} as fitted from each of those
    draft_bits: Array  # (H,) their φ₁; inf out of reach
    reach: Array
    steps: Array


def passive(family: Family, settings: MdlSettings) -> Learner:
    """Its trace holds how many steps back the predecessor of M_{t-1} lies, or 0 if it has none."""
    depth = {"none": 1, "window": settings.window}.get(settings.association, settings.capacity)
    lags = jnp.arange(1, depth + 1)
    independent = settings.association == "none"

    def init(key: Array) -> State:
        nothing = repeat(family.empty(), depth)
        return State(
            Live(
                nothing,
                nothing,
                jnp.where(lags == 1, 0.0, jnp.inf),
                jnp.int32(first_reach(settings)),
                jnp.int32(0),
            )
        )

    def solve(live: Live, x: Array, mask: Array) -> tuple[Any, Array]:
        """Eq. 13: M_t, and which draft becomes M_{t-1}."""
        best_alone = live.draft_bits.argmin()
        if independent:  # M_t could know no label, so the last model answers
            return take(live.drafts, best_alone), best_alone
        adapt = jax.vmap(lambda predecessor: family.unlabelled_step(predecessor, x, mask))
        from_older, older_bits = adapt(live.history)
        from_draft, draft_bits = adapt(live.drafts)
        older_bits = jnp.where((lags < live.reach) & (lags < live.steps), older_bits, jnp.inf)
        apart, joint = (
            older_bits.min() + live.draft_bits.min(),
            live.draft_bits + draft_bits,
        )  # steps 1 and 2; step 3
        separately = take(from_older, older_bits.argmin()), best_alone
        return choose(apart < joint.min(), separately, (take(from_draft, joint.argmin()), joint.argmin()))

    def step(live: Live, batch: Batch) -> tuple[Live, Info]:
        model, draft = solve(live, batch.x, batch.mask)
        history = live.history
        if not independent:
            history = jax.tree.map(
                lambda new, old: jnp.concatenate([new[None], old[:-1]]), take(live.drafts, draft), history
            )
        drafts, bits = jax.vmap(lambda predecessor: family.labelled_step(predecessor, batch))(history)
        bits = jnp.where((lags == 1) | ((lags <= live.reach) & (lags <= live.steps)), bits, jnp.inf)
        per_row = family.data_bits(model, batch) / batch.mask.sum()
        lag = jnp.where(independent | (live.steps < 2), 0, draft + 1)
        info = Info(jnp.bool(False), {"loss": per_row}, family.predict(model, batch.x), jnp.stack([per_row, lag]))
        return Live(history, drafts, bits, next_reach(settings, live.reach, lags, bits), live.steps + 1), info

    def predict(live: Live, x: Array) -> Prediction:
        def alone(row: Array) -> Array:
            return family.probabilities(solve(live, row[None], jnp.ones(1, bool))[0], row[None])[0]

        return Prediction(jax.lax.map(alone, x))

    return Learner(jax.jit(init), step, predict)
