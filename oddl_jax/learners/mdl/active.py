"""An ordered memory of models: section III-C of Murena et al. (2017).

A copy of one stored model is updated, and predicts. The bits by which it beats its original, and by
which each other model beats it, add up as in a CUSUM test. Enough of the first stores the copy;
enough of the second switches to that model.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.stacks import choose, put, repeat, take
from oddl_jax.learners.interface import Batch, Info, Learner, Prediction, State
from oddl_jax.learners.mdl.family import Family, first_reach, next_reach
from oddl_jax.settings import MdlSettings

INPUT_BITS = 0.1  # most evidence that a row's K(X | M) may give: it is far noisier than that of its label


class Shelf(NamedTuple):
    """One entry per slot."""

    models: Any
    place: Array  # in the order of Eq. 14; -1 for a free slot
    name: Array  # models are numbered as they are inserted
    rows: Array  # rows that it has served
    bits: Array  # their labels' code length under it


class Live(NamedTuple):
    shelf: Shelf
    current: Array  # the slot that `working` was copied from
    working: Any
    lead: Array  # (slots,) bits by which each model has lately beaten `working`
    gain: Array  # bits by which `working` has lately beaten its original
    excess: Array  # bits that the original has spent above its usual rate meanwhile
    reach: Array


def move_bits(distance: Array) -> Array:
    """Eq. 14."""
    return jnp.log2(1.0 + distance)


def _insert(shelf: Shelf, after: Array, model: Any) -> tuple[Shelf, Array]:
    """Puts `model` just after slot `after` in the order, in a free slot or else the least used one."""
    slot = jnp.where(shelf.place < 0, -1, shelf.rows).at[after].set(jnp.inf).argmin()
    place = shelf.place - ((shelf.place[slot] >= 0) & (shelf.place > shelf.place[slot]))
    entry = Shelf(model, place[after] + 1, shelf.name.max() + 1, jnp.zeros(()), jnp.zeros(()))
    return put(shelf._replace(place=place + (place > place[after])), slot, entry), slot


def active(family: Family, settings: MdlSettings) -> Learner:
    """Its trace holds the number of the model in use."""
    slots = jnp.arange(settings.capacity)

    def using(shelf: Shelf, slot: Array, reach: Array) -> Live:
        return Live(shelf, slot, take(shelf.models, slot), jnp.zeros(len(slots)), jnp.zeros(()), jnp.zeros(()), reach)

    def init(key: Array) -> State:
        zeros = jnp.zeros(len(slots))
        shelf = Shelf(repeat(family.empty(), len(slots)), jnp.where(slots == 0, 0, -1), 0 * slots, zeros, zeros)
        return State(using(shelf, jnp.int32(0), jnp.int32(first_reach(settings))))

    def store(live: Live) -> Live:
        """An established model that no longer fits is kept, since its concept may return. Others are replaced."""
        shelf, slot = live.shelf, live.current
        drifted = (shelf.rows[slot] >= settings.patience) & (live.excess > settings.threshold)
        replaced = shelf._replace(models=put(shelf.models, slot, live.working)), slot
        shelf, slot = choose(drifted, _insert(shelf, slot, live.working), replaced)
        stored = using(shelf, slot, live.reach)
        return stored._replace(lead=live.lead.at[stored.current].set(0))

    def step(live: Live, batch: Batch) -> tuple[Live, Info]:
        shelf, slot, rows = live.shelf, live.current, batch.mask.sum()

        def lengths(stored: Any) -> tuple[Array, Array, Array]:
            model = family.adapt(stored, batch.x, batch.mask)
            return (
                family.input_bits(model, batch.x, batch.mask),
                family.label_bits(model, batch),
                family.predict(model, batch.x),
            )

        own_input, own_label, prediction = lengths(live.working)
        input_bits, bits, _ = jax.vmap(lengths)(shelf.models)
        advantage = own_label - bits + jnp.clip(own_input - input_bits, -INPUT_BITS * rows, INPUT_BITS * rows)
        per_row = (own_input + own_label) / rows
        info = Info(jnp.bool(False), {"loss": per_row}, prediction, jnp.stack([per_row, shelf.name[slot]]))
        distance = jnp.abs(shelf.place - shelf.place[slot])
        reachable = (shelf.place >= 0) & (distance <= live.reach)
        gain = jnp.maximum(live.gain - advantage[slot], 0)
        above_usual = bits[slot] - rows * shelf.bits[slot] / jnp.maximum(shelf.rows[slot], 1)
        live = live._replace(
            shelf=shelf._replace(rows=shelf.rows.at[slot].add(rows), bits=shelf.bits.at[slot].add(bits[slot])),
            lead=jnp.where(reachable & (slots != slot), jnp.maximum(live.lead + advantage, 0), 0),
            gain=gain,
            excess=jnp.where(gain > 0, live.excess + above_usual, 0),
            reach=next_reach(settings, live.reach, distance, jnp.where(reachable, -advantage, jnp.inf)),
        )
        net = live.lead - move_bits(distance)
        # The first model is stored at once: the empty one that it grew from is of no use to return to.
        due = (gain > settings.threshold) | (shelf.rows.sum() == 0)
        live = live._replace(working=family.fit(live.working, batch))
        live = jax.lax.cond(due & (net.max() <= settings.threshold), store, lambda same: same, live)
        return jax.lax.cond(
            net.max() > settings.threshold, lambda: using(live.shelf, net.argmax(), live.reach), lambda: live
        ), info

    def predict(live: Live, x: Array) -> Prediction:
        def alone(row: Array) -> Array:
            return family.probabilities(family.adapt(live.working, row[None], jnp.ones(1, bool)), row[None])[0]

        return Prediction(jax.lax.map(alone, x))

    return Learner(jax.jit(init), step, predict)
