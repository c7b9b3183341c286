"""Running a compiled function over any number of rows, in chunks of one shape."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from oddl_jax.kernels import compiling, devices, trees

CHUNK = 200
SMALL_CHUNK = 16


def size_for(rows: int) -> int:
    """A chunk size under which a few rows are not padded to many."""
    if rows <= 2:
        return 1
    return SMALL_CHUNK if rows <= CHUNK // 2 else CHUNK


def padded(column: np.ndarray, length: int) -> np.ndarray:
    if len(column) == length:
        return column
    return np.concatenate([column, np.zeros((length - len(column), *column.shape[1:]), column.dtype)])


def in_chunks(function: Callable[[Any], Any], x: Any, size: int = CHUNK) -> Any:
    """`function` over the rows of x, which may be a pytree, padded to `size` at a time. Results are on the host."""
    count = len(jax.tree.leaves(x)[0])

    def one_chunk(start: int) -> Any:
        chunk = jax.tree.map(lambda column: padded(column[start : start + size], size), x)
        return trees.take(jax.device_get(function(chunk)), slice(count - start))

    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *map(one_chunk, range(0, max(count, 1), size)))


def _apply(function: Callable[[Any, Array], Any], weights: Any, x: Array) -> Any:
    return devices.gathered(function(weights, devices.spread(x)))


_compiled = compiling.jit(_apply, static_argnums=0)


def apply_in_chunks(function: Callable[[Any, Any], Any], weights: Any, x: Any, size: int = CHUNK) -> Any:
    """`function(weights, x)`, compiled once for each function, with its rows shared among the devices."""
    return in_chunks(functools.partial(_compiled, function, weights), x, size)
