"""Applying one function to many experts."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from oddl_jax.kernels import devices


class Stack(NamedTuple):
    """Pytrees stacked on a leading axis P, a power of two, of which the first `size` are real."""

    items: Any
    size: Array

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.items)[0])

    @property
    def valid(self) -> Array:
        return jnp.arange(self.capacity) < self.size

    def item(self, index: Any) -> Any:
        return take(self.items, index)


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Any, index: Any, item: Any) -> Any:
    return jax.tree.map(lambda leaf, new: leaf.at[index].set(new), tree, item)


def choose(condition: Array, when_true: Any, when_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), when_true, when_false)


def repeat(item: Any, times: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (times, *jnp.shape(leaf))), item)


def zeros_like_result(function: Callable[..., Any], *args: Any, leading: tuple[int, ...] = ()) -> Any:
    shapes = jax.eval_shape(function, *args)
    return jax.tree.map(lambda leaf: jnp.zeros((*leading, *leaf.shape), leaf.dtype), shapes)


def padded_size(count: int) -> int:
    """The next power of two from 8 up, so that recompiles are logarithmic in the number of experts."""
    return 1 << max(count - 1, 7).bit_length()


def even_block(count: int, limit: int) -> int:
    """The largest size up to `limit`, and at least 1, that cuts `count` into equal blocks."""
    return max(size for size in range(1, max(limit, 1) + 1) if count % size == 0)


def stack(items: Sequence[Any], size: int | None = None) -> Stack:
    """Stacks and pads `items`, outside jit. `size` says how many are real, if not all."""
    padded = [*items, *[items[0]] * (padded_size(len(items)) - len(items))]
    # On the host: compiling a concatenation for every leaf takes longer than all of a run's copying.
    leaves = jax.tree.map(lambda *same: np.stack(same), *padded)
    return Stack(*jax.device_put((leaves, np.int32(len(items) if size is None else size))))


def map_stack(function: Callable[..., Any], experts: Stack, *per_expert: Any, batched: bool | None = None) -> Any:
    """`function(expert, *per_expert[i])` for each expert -> (P, ...). Results for padding mean nothing.

    Accelerators and meshes get one vmap. One CPU gets a loop, which skips the padding and avoids
    grouped convolutions.
    """
    if batched is None:
        batched = jax.default_backend() != "cpu" or devices.device_count() > 1
    arguments = (experts.items, *per_expert)
    if batched:
        return jax.vmap(function)(*devices.spread(arguments))
    function = jax.jit(function, inline=True)  # traced once, for its shapes and for the loop
    results = zeros_like_result(function, *take(arguments, 0), leading=(experts.capacity,))
    return lax.fori_loop(0, experts.size, lambda i, out: put(out, i, function(*take(arguments, i))), results)


def apply_where(needed: Array, function: Callable[[Array], Array], x: Array, old: Array, block: int) -> Array:
    """`old` (N, ...) with `function(x)` in the rows that are `needed`, paying only for those rows."""
    block = min(block, len(x))
    (rows,) = jnp.nonzero(needed, size=len(x) + block, fill_value=len(x))

    def fill(index: Array, out: Array) -> Array:
        chosen = lax.dynamic_slice_in_dim(rows, index * block, block)
        return out.at[chosen].set(function(x.at[chosen].get(mode="clip")), mode="drop")

    return lax.fori_loop(0, -(-needed.sum() // block), fill, old)
