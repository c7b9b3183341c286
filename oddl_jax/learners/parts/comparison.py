"""The losses inside Eq. 29 and 33 (Ye and Bors 2025), from cached classifier outputs."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.discrepancy import LOSSES
from oddl_jax.kernels.stacks import apply_where, map_stack
from oddl_jax.learners.expert import ExpertModel
from oddl_jax.learners.parts.contracts import Comparison, Frozen, Scene
from oddl_jax.settings import MixtureSettings

LEAST_BLOCK, LARGEST_BLOCK = 50, 250
REFRESH_PERIOD = 10


class Opinions(NamedTuple):
    """The class that each expert gives each row of the memory."""

    frozen: Array  # (P, M)
    active: Array  # (M,)
    covered: Array  # rows that had been offered to the memory at the last review
    reviews: Array


def no_opinions(experts: int, rows: int) -> Opinions:
    return Opinions(jnp.zeros((experts, rows), jnp.int32), jnp.zeros(rows, jnp.int32), jnp.int32(0), jnp.int32(0))


def compare(
    model: ExpertModel, settings: MixtureSettings, opinions: Opinions, scene: Scene
) -> tuple[Opinions, Comparison]:
    """A frozen expert classifies each row once. The active one does the new rows and a tenth of the rest."""
    memory, loss = scene.memory, LOSSES[settings.loss]
    block = min(max(settings.check_every, LEAST_BLOCK), LARGEST_BLOCK)  # the new rows make whole blocks
    new = memory.filled & (memory.arrival >= opinions.covered)
    due = new | (jnp.arange(memory.capacity) % REFRESH_PERIOD == opinions.reviews % REFRESH_PERIOD)
    active = apply_where(due, functools.partial(model.classify, scene.active), memory.x, opinions.active, block)

    def one_expert(frozen: Frozen, cached: Array) -> tuple[Array, Array]:
        own = apply_where(new, functools.partial(model.classify, frozen.expert), memory.x, cached, block)
        return own, loss(frozen.probe_outputs, model.classify(scene.active, frozen.probes))

    by_frozen, on_generated = map_stack(one_expert, scene.frozen, opinions.frozen)
    comparison = Comparison(on_generated, loss(by_frozen, active))
    return Opinions(by_frozen, active, memory.offered, opinions.reviews + 1), comparison
