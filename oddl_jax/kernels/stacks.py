"""Applying one function to many experts, and to only the rows that need it."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from oddl_jax.errors import OddlError
from oddl_jax.kernels import devices, trees

Item = TypeVar("Item")


class Stack(NamedTuple, Generic[Item]):
    """Pytrees stacked on a leading axis P, a power of two, of which the first `size` are real."""

    items: Item
    size: Array

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    @property
    def valid(self) -> Array:
        return jnp.arange(self.capacity) < self.size

    def item(self, index: Any) -> Item:
        return trees.take(self.items, index)


def padded_size(count: int) -> int:
    """The next power of two from 8 up, so that recompiles are logarithmic in the number of experts."""
    return 1 << max(count - 1, 7).bit_length()


def even_block(count: int, limit: int) -> int:
    """The largest size up to `limit`, and at least 1, that cuts `count` into equal blocks."""
    return max(size for size in range(1, max(limit, 1) + 1) if count % size == 0)


def _stack_leaves(*leaves: Any) -> Array:
    if trees.is_traced(leaves) or trees.is_key(leaves[0]):
        return jnp.stack(leaves)
    # On the host: compiling a concatenation for every leaf takes longer than all of a run's copying.
    return jax.device_put(np.stack(leaves))


def stack(items: Sequence[Item], size: int | None = None) -> Stack[Item]:
    """Stacks pytrees of one structure, such as experts, and pads them with copies of the first.

    Args:
      items: at least one pytree.
      size: how many are real, if not all.
    """
    padding = [items[0]] * (padded_size(len(items)) - len(items))
    stacked = jax.tree.map(_stack_leaves, *items, *padding)
    return Stack(stacked, jax.device_put(np.int32(len(items) if size is None else size)))


def _repeat_while_below(count: Array, most: int, body: Callable[[Array, Any], Any], start: Any) -> Any:
    """`lax.fori_loop(0, count, ...)` for a count of at most `most`, in a form that can be differentiated."""

    def turn(carry: Any, index: Array) -> tuple[Any, None]:
        return lax.cond(index < count, body, lambda _, unchanged: unchanged, index, carry), None

    return lax.scan(turn, start, jnp.arange(most))[0]


def map_stack(function: Callable[..., Any], experts: Stack, *per_expert: Any, batched: bool | None = None) -> Any:
    """`function(expert, *per_expert[i])` for each expert -> (P, ...). Results for padding mean nothing.

    Args:
      function: of one entry of the stack. Close over what all entries share: `lambda expert: model.elbo(expert, x)`.
      experts: the stack.
      per_expert: further arguments, each with a leading axis P.
      batched: one vmap, or a loop that skips the padding and avoids grouped convolutions. By default a single CPU
        loops, and accelerators and meshes vmap.
    """
    if any(jnp.shape(leaf)[:1] != (experts.capacity,) for leaf in jax.tree.leaves(per_expert)):
        raise OddlError(
            f"map_stack's further arguments need a leading axis of {experts.capacity}, one entry for each expert. "
            "Close over what they share: map_stack(lambda expert: model.elbo(expert, x), experts)"
        )
    if batched is None:
        batched = devices.on_accelerator() or devices.device_count() > 1
    arguments = jax.tree.map(jnp.asarray, (experts.items, *per_expert))
    if batched:
        return jax.vmap(function)(*devices.spread(arguments))

    @jax.jit  # traced once, for its shapes and for the loop
    def result_at(index: Array) -> Any:
        return function(*trees.take(arguments, index))

    def fill(index: Array, results: Any) -> Any:
        return trees.put(results, index, result_at(index))

    zeros = trees.zeros_like_result(result_at, jnp.int32(0), leading=(experts.capacity,))
    return _repeat_while_below(experts.size, experts.capacity, fill, zeros)


def apply_where(needed: Array, function: Callable[[Array], Array], x: Array, old: Array, block: int) -> Array:
    """`old` (N, ...) with `function(x)` in the rows that are `needed`, paying only for blocks of those rows."""
    block = min(block, len(x))
    (rows,) = jnp.nonzero(needed, size=len(x) + block, fill_value=len(x))

    def fill(index: Array, results: Array) -> Array:
        chosen = lax.dynamic_slice_in_dim(rows, index * block, block)
        return results.at[chosen].set(function(x.at[chosen].get(mode="clip")), mode="drop")

    blocks = -(-needed.sum() // block)
    if devices.on_accelerator() or devices.device_count() > 1:  # under `map_stack`'s vmap, a cond would run every block
        return lax.fori_loop(0, blocks, fill, old)
    return _repeat_while_below(blocks, -(-len(x) // block), fill, old)
