"""Continuous adaptation: section III-B of Murena et al. (2017)."""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Info, Learner, Legend, Prediction, State
from oddl_jax.kernels.trees import repeat, take
from oddl_jax.methods.mdl.family import Family, Model, first_reach, next_reach
from oddl_jax.settings.config import MdlSettings


class PassiveState(NamedTuple, Generic[Model]):
    history: Model  # (H, ...) finished models, newest first: M_{t-2}, M_{t-3}, ...
    drafts: Model  # (H, ...) M_{t-1} as fitted from each of those
    draft_bits: Array  # (H,) their φ₁; inf out of reach
    reach: Array
    steps: Array


def _push_front(newest: Array, older: Array) -> Array:
    return jnp.concatenate([newest[None], older[:-1]])


def passive(family: Family[Model], settings: MdlSettings) -> Learner:
    """Its trace holds how many steps back the predecessor of M_{t-1} lies, or 0 if it has none."""
    depth = {"none": 1, "window": settings.window}.get(settings.association, settings.capacity)
    lags = jnp.arange(1, depth + 1)
    independent = settings.association == "none"

    def init(key: Array) -> State[PassiveState[Model]]:
        empty_models = repeat(family.empty(), depth)
        draft_bits = jnp.where(lags == 1, 0.0, jnp.inf)
        return State(
            PassiveState(empty_models, empty_models, draft_bits, jnp.int32(first_reach(settings)), jnp.int32(0))
        )

    def solve(live: PassiveState[Model], x: Array, mask: Array) -> tuple[Model, Array]:
        """Eq. 13: M_t, and which draft becomes M_{t-1}."""
        best_draft = live.draft_bits.argmin()
        if independent:  # M_t could know no label, so the last model answers
            return take(live.drafts, best_draft), best_draft
        adapt_each = jax.vmap(lambda predecessor: family.unlabelled_step(predecessor, x, mask))

        # Steps 1 and 2: M_t follows an older model, so the two are chosen apart.
        from_older, older_bits = adapt_each(live.history)
        older_bits = jnp.where((lags < live.reach) & (lags < live.steps), older_bits, jnp.inf)
        apart_bits = older_bits.min() + live.draft_bits.min()
        apart = take(from_older, older_bits.argmin()), best_draft

        # Step 3: M_t follows M_{t-1}, so they are chosen jointly.
        from_draft, following_bits = adapt_each(live.drafts)
        joint_bits = live.draft_bits + following_bits
        joint = take(from_draft, joint_bits.argmin()), joint_bits.argmin()
        return optax.tree.where(apart_bits < joint_bits.min(), apart, joint)

    def step(live: PassiveState[Model], batch: Batch) -> tuple[PassiveState[Model], Info]:
        model, draft = solve(live, batch.x, batch.mask)
        lag = jnp.where(independent | (live.steps < 2), 0, draft + 1)
        info = family.info(model, batch, lag)

        history = live.history if independent else jax.tree.map(_push_front, take(live.drafts, draft), live.history)
        drafts, bits = jax.vmap(lambda predecessor: family.labelled_step(predecessor, batch))(history)
        is_reachable = (lags == 1) | ((lags <= live.reach) & (lags <= live.steps))
        bits = jnp.where(is_reachable, bits, jnp.inf)
        return PassiveState(history, drafts, bits, next_reach(settings, live.reach, lags, bits), live.steps + 1), info

    def predict(live: PassiveState[Model], x: Array) -> Prediction:
        return family.predict_alone(lambda row, mask: solve(live, row, mask)[0], x)

    return Learner(jax.jit(init), step, predict, legend=Legend(trace="predecessor"))
