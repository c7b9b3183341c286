"""Running an encoder on rows in blocks of one shape. A block holds as many rows as fit, so little is padding."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.kernels import devices, trees

ACCELERATOR_BLOCKS = 32  # at once. A CPU takes one, whose activations fit its cache


class Blocks(NamedTuple):
    """N rows in at most N blocks of R slots. A row without an input is in none."""

    rows: Array  # (N, R) the row in each slot; N for an empty one
    block: Array  # (N,) each row's block; N for a row that is in none
    slot: Array  # (N,)


def inputs_of(spec: Spec, x: Array) -> Array:
    """Rows (N, D) -> the inputs that they carry, (N, K, size), for K texts or images in each."""
    return jnp.stack([x[:, start:stop] for start, stop in spec.inputs], 1)


def take(rows: Array, slots: Array) -> Array:
    """A block's entries of `rows` (N, ...), with zeros in its empty slots."""
    return rows.at[slots].get(mode="fill", fill_value=0)


def pack(spec: Spec, inputs: Array, groups: Array) -> Blocks:
    """Fills blocks with the rows in order. Rows of different `groups` (N,) never share one."""
    network = spec.encoder.inputs
    capacity = network.block_capacity(len(spec.inputs))
    count = len(inputs)
    lengths = network.lengths(inputs)
    order = jnp.lexsort((groups, lengths == 0))

    def place(last: tuple[Array, ...], row: Array) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        block, slot, used, group = last
        fits = (groups[row] == group) & (used + lengths[row] <= capacity) & (slot + 1 < network.block_rows)
        block = jnp.where(fits, block, block + 1)
        slot = jnp.where(fits, slot + 1, 0)
        used = jnp.where(fits, used, 0) + lengths[row]
        return (block, slot, used, groups[row]), (block, slot)

    before_first: tuple[Array, ...] = jnp.int32(-1), jnp.int32(network.block_rows), jnp.int32(0), groups[0]
    _, placed = jax.lax.scan(place, before_first, order)
    block, slot = (jnp.zeros(count, jnp.int32).at[order].set(values) for values in placed)
    block = jnp.where(lengths > 0, block, count)
    rows = jnp.full((count, network.block_rows), count).at[block, slot].set(jnp.arange(count), mode="drop")
    return Blocks(rows, block, slot)


def at_once(most: int) -> int:
    """How many of `most` blocks to run together."""
    return min(most, ACCELERATOR_BLOCKS) if devices.on_accelerator() else 1


def together(function: Callable[[Array], Array], slots: Array) -> Array:
    """`function` of each block's slots, from (B, R) to (B, ...)."""
    return function(slots[0])[None] if len(slots) == 1 else jax.vmap(function)(slots)


def map_blocks(spec: Spec, function: Callable[[Array], Array], inputs: Array, groups: Array | None = None) -> Array:
    """`function(slots)`, from the (R,) rows of a block to (R, ...), over all N rows: (N, ...).

    Rows without an input get zeros. It can be differentiated, and then holds the activations of few blocks at a time.
    """
    count = len(inputs)
    blocks = pack(spec, inputs, jnp.zeros(count, jnp.int32) if groups is None else groups)
    most_blocks = -(-count // spec.encoder.inputs.least_block_rows(len(spec.inputs))) if groups is None else count
    size = at_once(most_blocks)
    slots = jnp.pad(blocks.rows[:most_blocks], ((0, -most_blocks % size), (0, 0)), constant_values=count)
    # Without this inner checkpoint, the gradient of an empty block would fill all its activations with zeros.
    run = jax.checkpoint(functools.partial(together, function))

    @jax.checkpoint
    def unless_empty(some: Array) -> Array:
        return trees.zeros_unless(some[0, 0] < count, run, some)

    outputs = jax.lax.map(unless_empty, slots.reshape(-1, size, slots.shape[1]))
    return jax.lax.collapse(outputs, 0, 2).at[blocks.block, blocks.slot].get(mode="fill", fill_value=0)
