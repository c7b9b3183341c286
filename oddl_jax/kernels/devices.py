"""What depends on the kind and the number of devices."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from oddl_jax.kernels.trees import choose

AXIS = "devices"
Result = TypeVar("Result")


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def branch(condition: Array, when_true: Callable[[], Result], when_false: Callable[[], Result]) -> Result:
    """`lax.cond` for a learner's step. A GPU would wait for the host to read the condition, so it computes both."""
    if on_accelerator():
        return choose(condition, when_true(), when_false())
    return jax.lax.cond(condition, when_true, when_false)


def call_once(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls `function`. If it is jitted for a CPU, without optimising it, which would cost far more than it saves."""
    if on_accelerator() or not isinstance(function, jax.stages.Wrapped):
        return function(*arguments)
    options: dict[str, Any] = {"xla_backend_optimization_level": 0}
    return function.lower(*arguments).compile(options)(*arguments)


def device_count() -> int:
    """Devices in the mesh now in force; 1 without a mesh."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def spread(tree: Any) -> Any:
    """Inside jit, splits over the mesh the leading axis of each array that it divides evenly."""

    def split(leaf: Array) -> Array:
        even = len(leaf) % device_count() == 0
        return jax.lax.with_sharding_constraint(leaf, PartitionSpec(AXIS)) if even else leaf

    return tree if device_count() == 1 else jax.tree.map(split, tree)


def gathered(tree: Any) -> Any:
    """Inside jit, gives every device the whole of each array, so that any process can read it."""
    if device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec())


def jit_gathered(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, for results that go into a state or to the host."""
    return jax.jit(functools.wraps(function)(lambda *arguments: gathered(function(*arguments))))


def on_each_share(function: Callable[[Array], Array], rows: Array) -> Array:
    """A row-wise `function` that loops over its rows, run by each device on its own share of them."""
    shares = device_count()
    if shares == 1:
        return function(rows)
    padded = jnp.pad(rows, ((0, -len(rows) % shares), *[(0, 0)] * (rows.ndim - 1)))
    results = jax.vmap(function)(spread(padded.reshape(shares, -1, *rows.shape[1:])))
    return results.reshape(-1, *results.shape[2:])[: len(rows)]
