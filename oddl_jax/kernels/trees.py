"""Operations on whole pytrees, whose leaves may be typed PRNG keys."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Tree = TypeVar("Tree")
Value = TypeVar("Value")


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Tree, index: Any, item: Any) -> Tree:
    return jax.tree.map(lambda leaf, new: leaf.at[index].set(new), tree, item)


def where(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


def repeat(item: Tree, times: int) -> Tree:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (times, *jnp.shape(leaf))), item)


def copy(tree: Tree) -> Tree:
    return jax.tree.map(jnp.copy, tree)


def zeros_like_result(function: Callable[..., Tree], *arguments: Any, leading: tuple[int, ...] = ()) -> Tree:
    shapes = jax.eval_shape(function, *arguments)
    return jax.tree.map(lambda leaf: jnp.zeros((*leading, *leaf.shape), leaf.dtype), shapes)


def zeros_unless(condition: Array, function: Callable[..., Tree], *arguments: Any) -> Tree:
    """The function's result if the condition holds. Otherwise it is not computed."""
    traced_once = jax.jit(function, inline=True)
    return jax.lax.cond(condition, traced_once, functools.partial(zeros_like_result, traced_once), *arguments)


def zeros_like_shapes(shapes: Tree) -> Tree:
    """From `ShapeDtypeStruct`s, compiling nothing."""
    return jax.tree.map(lambda leaf: jax.device_put(np.zeros(leaf.shape, leaf.dtype)), shapes)


def are_close(first: Any, second: Any) -> bool:
    """Whether two trees of arrays differ only as much as the same random draws do on two machines."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.allclose(a, b, rtol=0, atol=1e-5 * np.abs(np.asarray(a)).max(initial=0)) for a, b in pairs)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_host(leaf: Any) -> np.ndarray:
    """A NumPy copy in the dtype that JAX computes in. A typed key becomes its integers."""
    array = np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def to_device(array: np.ndarray, like: Any) -> Array:
    """The inverse of `to_host`. `like` is a leaf of the same kind, or its `ShapeDtypeStruct`."""
    placed = jax.device_put(array, may_alias=False)  # jnp.array would compile a program for each shape
    return jax.random.wrap_key_data(placed, impl=_key_implementation(like)) if is_key(like) else placed


def _key_implementation(like: Any) -> Any:
    # `key_impl` takes a key but not its ShapeDtypeStruct, so it is asked while tracing.
    found = []
    jax.eval_shape(lambda key: found.append(jax.random.key_impl(key)), like)
    return found[0]


def rebuilt(tree: Tree) -> Tree:
    """A copy whose every leaf is an array with a buffer of its own. It costs far less compiling than `copy`."""
    return jax.tree.map(lambda leaf: to_device(to_host(leaf), leaf), tree)


@jax.tree_util.register_pytree_node_class
class Memo(Generic[Value]):
    """A value in a state that can be computed again from the rest of it.

    It has no leaves, so checkpoints, copies and sizes leave it out, and any tree operation empties it.
    """

    def __init__(self, value: Value | None = None) -> None:
        self.value = value

    def tree_flatten(self) -> tuple[tuple[()], None]:
        return (), None

    @classmethod
    def tree_unflatten(cls, structure: None, leaves: tuple[()]) -> "Memo[Value]":
        return cls()
