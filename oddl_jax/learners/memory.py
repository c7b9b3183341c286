"""A bounded store of rows. Slots fill from the front."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.learners.interface import Batch
from oddl_jax.spec import Spec


class Memory(NamedTuple):
    x: Array  # (M, *spec.shape)
    y: Array  # (M,)
    arrival: Array  # (M,) how many rows had been offered before this one
    offered: Array  # rows offered since the memory was last emptied

    @property
    def capacity(self) -> int:
        return len(self.y)

    @property
    def size(self) -> Array:
        return jnp.minimum(self.offered, self.capacity)

    @property
    def filled(self) -> Array:
        return jnp.arange(self.capacity) < self.offered

    @property
    def rows(self) -> Batch:
        return Batch(self.x, self.y, self.filled)

    def cleared(self) -> "Memory":
        return self._replace(offered=jnp.zeros_like(self.offered))


def empty(capacity: int, spec: Spec) -> Memory:
    labels, arrival = jnp.zeros(capacity, jnp.int32), jnp.zeros(capacity, jnp.int32)
    return Memory(jnp.zeros((capacity, *spec.shape), spec.dtype), labels, arrival, jnp.int32(0))


def _turns(memory: Memory, batch: Batch) -> Array:
    """Each row's place among all the rows offered."""
    return memory.offered + jnp.cumsum(batch.mask) - 1


def _write(memory: Memory, batch: Batch, slots: Array) -> Memory:
    chex.assert_shape(batch.x, (len(slots), *memory.x.shape[1:]))
    slots = jnp.where(batch.mask, slots, memory.capacity)  # past the end: dropped on purpose
    return Memory(
        memory.x.at[slots].set(batch.x, mode="drop"),
        memory.y.at[slots].set(batch.y, mode="drop"),
        memory.arrival.at[slots].set(_turns(memory, batch), mode="drop"),
        memory.offered + batch.mask.sum(),
    )


def append(memory: Memory, batch: Batch) -> Memory:
    """Fills free slots. The caller makes sure that there are enough."""
    return _write(memory, batch, _turns(memory, batch))


def admit(memory: Memory, batch: Batch, worth: Array) -> Memory:
    """Fills free slots, then evicts the rows of least `worth` (M,)."""
    eagerness = jnp.where(memory.filled, -worth, jnp.inf)
    _, slots = jax.lax.top_k(eagerness, min(len(batch.y), memory.capacity))
    return _write(memory, batch, slots.at[jnp.cumsum(batch.mask) - 1].get(mode="fill", fill_value=memory.capacity))


def reservoir(memory: Memory, key: Array, batch: Batch) -> tuple[Memory, Array]:
    """Keeps a uniform sample of all rows offered (Vitter's algorithm R). Also says which rows it took."""
    turns = _turns(memory, batch)
    slots = jnp.where(turns < memory.capacity, turns, jax.random.randint(key, turns.shape, 0, turns + 1))
    # Where two rows draw one slot the later wins; a scatter alone might mix one's x with the other's y.
    overwritten = jnp.triu((slots[:, None] == slots) & batch.mask, 1).any(1)
    slots = jnp.where(overwritten, memory.capacity, slots)
    return _write(memory, batch, slots), batch.mask & (slots < memory.capacity)


def draw(memory: Memory, key: Array, count: int) -> Batch:
    """`count` rows with replacement; all masked out if the memory is empty."""
    slots = jax.random.randint(key, (count,), 0, jnp.maximum(memory.size, 1))
    return Batch(memory.x[slots], memory.y[slots], jnp.full(count, memory.offered > 0))
