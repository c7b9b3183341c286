"""An ordered memory of models: section III-C of Murena et al. (2017).

A copy of one stored model is updated, and predicts. The bits by which it beats its original, and by
which each other model beats it, add up as in a CUSUM test. Enough of the first stores the copy;
enough of the second switches to that model.
"""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Info, Learner, Prediction, State
from oddl_jax.kernels.devices import branch
from oddl_jax.kernels.trees import put, repeat, take
from oddl_jax.methods.mdl.family import Family, Model, first_reach, next_reach
from oddl_jax.settings.config import MdlSettings

INPUT_BITS = 0.1  # most evidence that a row's K(X | M) may give: it is far noisier than that of its label


class ModelMemory(NamedTuple, Generic[Model]):
    """One entry per slot."""

    models: Model
    place: Array  # in the order of Eq. 14; -1 for a free slot
    name: Array  # models are numbered as they are inserted
    rows: Array  # rows for which it was in use
    bits: Array  # their labels' code length under it


class ActiveState(NamedTuple, Generic[Model]):
    stored: ModelMemory[Model]
    current: Array  # the slot that `working` was copied from
    working: Model
    lead: Array  # (slots,) bits by which each model has lately beaten `working`
    gain: Array  # bits by which `working` has lately beaten its original
    excess: Array  # the original's code length above its usual rate, over those rows
    reach: Array


def move_bits(distance: Array) -> Array:
    """Eq. 14."""
    return jnp.log2(1.0 + distance)


def _insert(stored: ModelMemory[Model], after: Array, model: Model) -> tuple[ModelMemory[Model], Array]:
    """Puts `model` just after slot `after` in the order, in a free slot or else the least used one."""
    use = jnp.where(stored.place < 0, -1, stored.rows)
    slot = use.at[after].set(jnp.inf).argmin()
    follows_evicted = (stored.place[slot] >= 0) & (stored.place > stored.place[slot])
    place = stored.place - follows_evicted
    entry = ModelMemory(model, place[after] + 1, stored.name.max() + 1, rows=jnp.zeros(()), bits=jnp.zeros(()))
    shifted = stored._replace(place=place + (place > place[after]))
    return put(shifted, slot, entry), slot


def active(family: Family[Model], settings: MdlSettings) -> Learner:
    """Its trace holds the number of the model in use."""
    slots = jnp.arange(settings.capacity)

    def working_on(stored: ModelMemory[Model], slot: Array, reach: Array) -> ActiveState[Model]:
        zero = jnp.zeros(())
        return ActiveState(stored, slot, take(stored.models, slot), jnp.zeros(len(slots)), zero, zero, reach)

    def init(key: Array) -> State[ActiveState[Model]]:
        stored = ModelMemory(
            models=repeat(family.empty(), len(slots)),
            place=jnp.where(slots == 0, 0, -1),
            name=jnp.zeros_like(slots),
            rows=jnp.zeros(len(slots)),
            bits=jnp.zeros(len(slots)),
        )
        return State(working_on(stored, jnp.int32(0), jnp.int32(first_reach(settings))))

    def store(live: ActiveState[Model]) -> ActiveState[Model]:
        """An established model that no longer fits is kept, since its concept may return. Others are replaced."""
        has_drifted = (live.stored.rows[live.current] >= settings.patience) & (live.excess > settings.threshold)
        inserted = _insert(live.stored, live.current, live.working)
        replaced = live.stored._replace(models=put(live.stored.models, live.current, live.working)), live.current
        stored, slot = optax.tree.where(has_drifted, inserted, replaced)
        return working_on(stored, slot, live.reach)._replace(lead=live.lead.at[slot].set(0))

    def code_lengths(model: Model, batch: Batch) -> tuple[Array, Array]:
        """Of a batch's inputs and of its labels, once the model has adapted to the inputs."""
        adapted = family.adapt(model, batch.x, batch.mask)
        return family.input_bits(adapted, batch.x, batch.mask), family.label_bits(adapted, batch)

    def weigh_evidence(live: ActiveState[Model], batch: Batch, distance: Array) -> ActiveState[Model]:
        stored = live.stored
        slot = live.current
        rows = batch.mask.sum()
        own_input_bits, own_label_bits = code_lengths(live.working, batch)
        input_bits, label_bits = jax.vmap(code_lengths, (0, None))(stored.models, batch)
        input_advantage = jnp.clip(own_input_bits - input_bits, -INPUT_BITS * rows, INPUT_BITS * rows)
        advantage = own_label_bits - label_bits + input_advantage
        is_reachable = (stored.place >= 0) & (distance <= live.reach)
        gain = jnp.maximum(live.gain - advantage[slot], 0)
        original_bits = label_bits[slot]
        usual_bits = rows * stored.bits[slot] / jnp.maximum(stored.rows[slot], 1)
        return live._replace(
            stored=stored._replace(rows=stored.rows.at[slot].add(rows), bits=stored.bits.at[slot].add(original_bits)),
            lead=jnp.where(is_reachable & (slots != slot), jnp.maximum(live.lead + advantage, 0), 0),
            gain=gain,
            excess=jnp.where(gain > 0, live.excess + (original_bits - usual_bits), 0),
            reach=next_reach(settings, live.reach, distance, jnp.where(is_reachable, -advantage, jnp.inf)),
        )

    def step(live: ActiveState[Model], batch: Batch) -> tuple[ActiveState[Model], Info]:
        info = family.info(family.adapt(live.working, batch.x, batch.mask), batch, live.stored.name[live.current])
        distance = jnp.abs(live.stored.place - live.stored.place[live.current])
        fitted = weigh_evidence(live, batch, distance)._replace(working=family.fit(live.working, batch))
        net_lead = fitted.lead - move_bits(distance)
        switch_due = net_lead.max() > settings.threshold
        # The first model is stored at once: the empty one that it grew from is of no use to return to.
        store_due = (fitted.gain > settings.threshold) | (live.stored.rows.sum() == 0)
        kept = branch(store_due & ~switch_due, lambda: store(fitted), lambda: fitted)
        return branch(switch_due, lambda: working_on(kept.stored, net_lead.argmax(), kept.reach), lambda: kept), info

    def predict(live: ActiveState[Model], x: Array) -> Prediction:
        return family.predict_alone(lambda row, mask: family.adapt(live.working, row, mask), x)

    return Learner(jax.jit(init), step, predict)
