"""Nearest-prototype models: section IV-C of Murena et al. (2017). Rows are standardised.

One batch can seldom pay for a prototype. So each model keeps a ledger of the bits that each prototype,
and one candidate, have saved over recent batches, and Eq. 21 and 22 are set against that.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.stacks import choose, put
from oddl_jax.learners.interface import Batch
from oddl_jax.learners.mdl.family import PRECISION, Family, real_bits

ROW_SCALE = 0.35  # of a row about its prototype
LOCAL_SCALE = 0.06  # of δ(p)
GLOBAL_SCALE = 0.01  # of δ
VOTE_DISCOUNT = 0.97
LEDGER_DISCOUNT = 0.999
CANDIDATE_ROWS = 300
EM_ROUNDS = 2


class Prototypes(NamedTuple):
    """K slots. The last is the candidate, which is not yet part of the model."""

    positions: Array  # (K, D)
    votes: Array  # (K, C) discounted labels of the rows nearest to each
    used: Array  # (K,) bool
    ledger: Array  # (K,) bits
    candidate_rows: Array

    @property
    def classes(self) -> Array:
        return self.votes.argmax(1)


def _row_bits(model: Prototypes, x: Array) -> Array:
    """K(x − p) for every slot, (N, K)."""
    return real_bits(x[:, None] - model.positions, ROW_SCALE)


def _nearest(model: Prototypes, x: Array) -> Array:
    return jnp.where(model.used, _row_bits(model, x), jnp.inf).argmin(1)


def input_bits(model: Prototypes, x: Array, mask: Array) -> Array:
    """Eq. 18 and 19, with the prototype's index."""
    linked = jnp.where(model.used, _row_bits(model, x), jnp.inf).min(1) + jnp.log2(jnp.maximum(model.used.sum(), 1))
    return jnp.where(model.used.any(), linked, real_bits(x, 1.0)).sum(where=mask)


def predict(model: Prototypes, x: Array) -> Array:
    return model.classes[_nearest(model, x)]


def probabilities(model: Prototypes, x: Array) -> Array:
    votes = model.votes[_nearest(model, x)] + 1e-9
    return votes / votes.sum(1, keepdims=True)


def _correction_bits(model: Prototypes, mask: Array) -> Array:
    return jnp.log2(jnp.maximum(mask.sum(), 1)) + jnp.log2(jnp.maximum((model.votes.sum(0) > 0).sum(), 2))


def label_bits(model: Prototypes, batch: Batch) -> Array:
    """Eq. 20."""
    return _correction_bits(model, batch.mask) * (batch.mask & (predict(model, batch.x) != batch.y)).sum()


def addition_bits(position: Array, count: Array) -> Array:
    """Eq. 21, for a model of `count` prototypes."""
    return real_bits(position, 1.0) + count * jnp.log2(count + 1.0)


def removal_bits(count: Array) -> Array:
    """Eq. 22, with a constant K(i)."""
    return jnp.log2(jnp.maximum(count, 1)) + count * jnp.log2(jnp.maximum(count - 1, 1))


def transfer_bits(model: Prototypes, predecessor: Prototypes) -> Array:
    """Eq. 21–23, less what the ledger has already paid.

    Only local shifts that reach the precision are sent, each with its prototype's index.
    """
    kept, count = model.used & predecessor.used, predecessor.used.sum()
    shifts = model.positions - predecessor.positions
    lengths = jnp.where(kept, jnp.square(shifts).sum(1), jnp.inf)
    common = jnp.where(kept.any(), shifts[lengths.argmin()], 0)
    moved = kept & (jnp.abs(shifts - common).max(1) >= PRECISION / 2)
    index = jnp.log2(count + 1.0)
    return (
        real_bits(common, GLOBAL_SCALE)
        + (index + real_bits(shifts - common, LOCAL_SCALE)).sum(where=moved)
        + (kept & (model.classes != predecessor.classes)).sum() * (index + math.log2(model.votes.shape[1]))
        + jnp.maximum(addition_bits(model.positions, count) - predecessor.ledger[-1], 0).sum(
            where=model.used & ~predecessor.used
        )
        + jnp.maximum(removal_bits(count) + predecessor.ledger, 0).sum(where=predecessor.used & ~model.used)
    )


def adapt(model: Prototypes, x: Array, mask: Array) -> Prototypes:
    """The E step, repeated: link rows to prototypes, then take the δ and δ(p) of least total length."""
    moved = model
    for _ in range(EM_ROUNDS):
        links = jax.nn.one_hot(_nearest(moved, x), len(model.used)) * (mask & model.used.any())[:, None]
        counts = links.sum(0)[:, None]
        pull = links.T @ x - counts * model.positions
        stiffness = (ROW_SCALE / LOCAL_SCALE) ** 2
        slack = stiffness / (stiffness + counts)
        common = (slack * pull).sum(0) / ((slack * counts).sum() + (ROW_SCALE / GLOBAL_SCALE) ** 2)
        moved = model._replace(positions=model.positions + common + (pull - counts * common) / (counts + stiffness))
    return moved


def _place(model: Prototypes, slot: Array | int, position: Array, votes: Array, used: bool) -> Prototypes:
    return Prototypes._make([*put(model[:4], slot, (position, votes, used, 0.0)), model.candidate_rows])


def _spare_slot(model: Prototypes) -> Array:
    """A free slot, else the prototype that has saved least."""
    return jnp.where(model.used, model.ledger, -jnp.inf)[:-1].argmin()


def _add_new_classes(model: Prototypes, batch: Batch) -> Prototypes:
    """A class that the model has never met must get a prototype."""

    def one_row(current: Prototypes, row: Batch) -> tuple[Prototypes, None]:
        unmet = row.mask & (current.votes[:, row.y].sum(where=current.used) == 0)
        votes = jax.nn.one_hot(row.y, current.votes.shape[1])
        return choose(unmet, _place(current, _spare_slot(current), row.x, votes, True), current), None

    return jax.lax.scan(one_row, model, batch)[0]


def _vote_and_account(model: Prototypes, batch: Batch) -> Prototypes:
    """The M step's classes, and each slot's savings against the model without it."""
    slots, count, rows = len(model.used), model.used.sum(), batch.mask.sum()
    lengths = _row_bits(model, batch.x)
    total = lengths + _correction_bits(model, batch.mask) * (model.classes != batch.y[:, None])
    in_model = jnp.where(model.used, lengths, jnp.inf)
    first = jax.nn.one_hot(in_model.argmin(1), slots, dtype=bool)
    second = jax.nn.one_hot(jnp.where(first, jnp.inf, in_model).argmin(1), slots, dtype=bool)
    captured = (jnp.arange(slots) == slots - 1) & (lengths < in_model.min(1, keepdims=True))
    own, fallback = (total.sum(1, where=chosen, keepdims=True) for chosen in (first, second))
    savings = (first * (fallback - own) + captured * (own - total)).sum(0, where=batch.mask[:, None])
    others = jnp.maximum(count - model.used, 1)
    links = ((first | captured) & batch.mask[:, None]).astype(jnp.float32)
    votes = VOTE_DISCOUNT ** links.sum(0)[:, None] * model.votes + links.T @ jax.nn.one_hot(
        batch.y, model.votes.shape[1]
    )
    pull = links[:, -1] @ (batch.x - model.positions[-1]) / (links[:, -1].sum() + 5)
    return Prototypes(
        model.positions.at[-1].add(pull),
        jnp.where(votes > 0, jnp.maximum(votes, 1e-6), 0),  # a class once met stays met
        model.used,
        LEDGER_DISCOUNT**rows * model.ledger + savings - rows * jnp.log2(1 + 1 / others),
        model.candidate_rows + rows,
    )


def _add_and_remove(model: Prototypes, batch: Batch) -> Prototypes:
    count = model.used.sum()
    weakest = jnp.where(model.used, model.ledger, jnp.inf).argmin()
    remove = (count > 2) & (model.ledger[weakest] < -removal_bits(count))
    add = (count < len(model.used) - 1) & (model.ledger[-1] > addition_bits(model.positions[-1], count))
    grown = _place(model, _spare_slot(model), model.positions[-1], model.votes[-1], True)
    model = choose(add, grown, model._replace(used=model.used.at[weakest].set(model.used[weakest] & ~remove)))
    worst = jnp.where(batch.mask, jnp.where(model.used, _row_bits(model, batch.x), jnp.inf).min(1), -jnp.inf).argmax()
    recruited = _place(model, -1, batch.x[worst], jax.nn.one_hot(batch.y[worst], model.votes.shape[1]), False)
    failing = (model.ledger[-1] < 0) & (model.candidate_rows > CANDIDATE_ROWS / 10)
    return choose(
        add | failing | (model.candidate_rows > CANDIDATE_ROWS),
        recruited._replace(candidate_rows=jnp.int32(0)),
        model,
    )


def fit(model: Prototypes, batch: Batch) -> Prototypes:
    model = adapt(_add_new_classes(model, batch), batch.x, batch.mask)
    return _add_and_remove(_vote_and_account(model, batch), batch)


def prototype_family(features: int, num_classes: int, most: int) -> Family:
    slots = max(most, num_classes) + 1

    def empty() -> Prototypes:
        return Prototypes(
            jnp.zeros((slots, features)),
            jnp.zeros((slots, num_classes)),
            jnp.zeros(slots, bool),
            jnp.zeros(slots),
            jnp.int32(0),
        )

    return Family(empty, input_bits, label_bits, transfer_bits, fit, adapt, predict, probabilities)
