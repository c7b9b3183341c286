"""Which rows a full memory evicts."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.discrepancy import novelty
from oddl_jax.learners.memory import Memory
from oddl_jax.learners.parts.contracts import MemoryPolicy, Scene


def _youth(state: Any, key: Array, memory: Memory) -> Array:
    return (memory.arrival - memory.offered).astype(jnp.float32)


def evict_oldest() -> MemoryPolicy:
    return MemoryPolicy(lambda memory: (), _youth, lambda state, scene: state)


def evict_random() -> MemoryPolicy:
    return evict_oldest()._replace(worth=lambda state, key, memory: jax.random.uniform(key, memory.y.shape))


def keep_novel() -> MemoryPolicy:
    """Eq. 33–35 (Ye and Bors 2025): each review scores the memory, and arrivals replace the lowest scores."""

    def init(memory: Memory) -> tuple[Array, Array]:
        return jnp.zeros(memory.capacity), jnp.int32(0)

    def worth(state: tuple[Array, Array], key: Array, memory: Memory) -> Array:
        scores, scored_before = state
        # Rows that arrived after the review outrank all scored ones, and go oldest first.
        return jnp.where(memory.arrival < scored_before, scores, 1e6 + _youth(state, key, memory))

    def review(state: tuple[Array, Array], scene: Scene) -> tuple[Array, Array]:
        assert scene.comparison is not None
        partner_key, tie_key = jax.random.split(scene.key)
        shape, generated = scene.memory.y.shape, scene.comparison.on_generated.shape[1]
        scores = novelty(*scene.comparison, jax.random.randint(partner_key, shape, 0, generated), scene.frozen.valid)
        return scores + 1e-3 * jax.random.uniform(tie_key, shape), scene.memory.offered

    return MemoryPolicy(init, worth, review, compares=True)
