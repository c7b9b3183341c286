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
_stacked = jax.jit(jnp.stack)


class Stack(NamedTuple, Generic[Item]):
    """Pytrees of one structure, stacked on a leading axis and padded. `stack` makes one.

    The padded length P is a power of two and at least 8, so that adding an expert seldom causes a recompilation.

    Attributes:
      items: one pytree, whose leaves have a leading axis P.
      size: () the number of real entries. They come first, and the rest are padding.
    """

    items: Item
    size: Array

    @property
    def capacity(self) -> int:
        """P, the number of entries including the padding."""
        return len(jax.tree.leaves(self.items)[0])

    @property
    def valid(self) -> Array:
        """(P,) bool, True for the real entries."""
        return jnp.arange(self.capacity) < self.size

    def item(self, index: Any) -> Item:
        """Takes one entry.

        Args:
          index: its position, which may be a traced integer.

        Returns:
          That pytree, without the leading axis.
        """
        return trees.take(self.items, index)


def padded_size(count: int) -> int:
    """The next power of two from 8 up, so that recompiles are logarithmic in the number of experts."""
    return 1 << max(count - 1, 7).bit_length()


def even_block(count: int, limit: int) -> int:
    """The largest size up to `limit`, and at least 1, that cuts `count` into equal blocks."""
    return max(size for size in range(1, max(limit, 1) + 1) if count % size == 0)


def _stack_leaves(*leaves: Any) -> Array:
    if devices.on_accelerator() or trees.is_traced(leaves) or trees.is_key(leaves[0]):
        return _stacked(leaves)
    # On a CPU, compiling a concatenation for every leaf takes longer than all of a run's copying.
    return jax.device_put(np.stack(leaves))


def stack(items: Sequence[Item], size: int | None = None) -> Stack[Item]:
    """Stacks pytrees of one structure, such as experts, and pads them with copies of the first.

    Args:
      items: at least one pytree. Their leaves must agree in shape.
      size: how many of them count as real. By default all do.

    Returns:
      A stack whose length is a power of two, and at least 8.

    Examples:
      >>> stacked = stack([{"w": np.ones(2)}, {"w": np.zeros(2)}])
      >>> stacked.items["w"].shape, int(stacked.size)
      ((8, 2), 2)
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
    """Applies a function to each entry of a stack, such as each expert.

    Args:
      function: takes one entry, then that entry's slice of each of `per_expert`. Close over what all entries share, as
        in `lambda expert: model.elbo(expert, x)`.
      experts: a stack, padded to P.
      *per_expert: further arguments, each with a leading axis P.
      batched: True for one `vmap`, or False for a loop, which skips the padding and avoids slow grouped convolutions.
        By default a single CPU loops, and accelerators and meshes use `vmap`.

    Returns:
      The results, stacked on a leading axis P. Only those in `experts.valid` are meaningful.

    Examples:
      >>> stacked = stack([{"w": np.ones(2)}, {"w": np.zeros(2)}])
      >>> map_stack(lambda item: item["w"].sum(), stacked)[stacked.valid].tolist()
      [2.0, 0.0]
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
    """`old` (N, ...) with `function(x)` in the rows that are `needed`, computing only blocks of those rows."""
    block = min(block, len(x))
    (rows,) = jnp.nonzero(needed, size=len(x) + block, fill_value=len(x))

    def fill(index: Array, results: Array) -> Array:
        chosen = lax.dynamic_slice_in_dim(rows, index * block, block)
        return results.at[chosen].set(function(jnp.take(x, chosen, 0, mode="clip")), mode="drop")

    blocks = -(-needed.sum() // block)
    if devices.on_accelerator() or devices.device_count() > 1:  # under `map_stack`'s vmap, a cond would run every block
        return lax.fori_loop(0, blocks, fill, old)
    return _repeat_while_below(blocks, -(-len(x) // block), fill, old)
