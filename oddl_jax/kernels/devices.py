"""Where arrays live when work is spread over devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

AXIS = "devices"


def device_count() -> int:
    """Devices in the mesh now in force; 1 without a mesh."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def spread(tree: Any) -> Any:
    """Inside jit, splits the leading axis of each array over the mesh. Without a mesh, does nothing."""
    if device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(AXIS))


def gathered(tree: Any) -> Any:
    """Inside jit, gives every device the whole of each array, so that any process can read it."""
    if device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec())


def on_each_share(function: Callable[[Array], Array], rows: Array) -> Array:
    """A row-wise `function` that loops over its rows, run by each device on its own share of them."""
    shares = device_count()
    if shares == 1:
        return function(rows)
    padded = jnp.pad(rows, ((0, -len(rows) % shares), *[(0, 0)] * (rows.ndim - 1)))
    results = jax.vmap(function)(spread(padded.reshape(shares, -1, *rows.shape[1:])))
    return results.reshape(-1, *results.shape[2:])[: len(rows)]
