"""Any pytree as arrays named by their paths, and back."""

from typing import Any

import jax
import numpy as np

from oddl_jax.errors import OddlError
from oddl_jax.kernels import trees
from oddl_jax.storage.array_reader import Arrays


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-") or "array"


def flatten(tree: Any) -> Arrays:
    """Host copies, since the originals may be donated. Orbax refuses empty arrays, so they are left out."""
    arrays = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        if _name(path) in arrays:
            raise OddlError(f"two arrays of the state would both be stored as {_name(path)}. Rename a key of one")
        arrays[_name(path)] = trees.to_host(leaf)
    return {name: array for name, array in arrays.items() if array.size}


def unflatten(like: Any, arrays: Arrays) -> Any:
    """The structure of `like`, on the devices. Raises KeyError for an array that was not stored."""

    def restore(path: tuple, shape: Any) -> jax.Array:
        name = _name(path)
        if name not in arrays and not shape.size:
            return trees.to_device(np.zeros(shape.shape, shape.dtype), shape)
        return trees.to_device(arrays[name], shape)

    return jax.tree.map_with_path(restore, like)
