"""Running a compiled function over any number of rows, in chunks of one shape."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from oddl_jax.kernels import compiling, devices

CHUNK = 200
FEW_ROWS = 8


def size_for(rows: int) -> int:
    """A chunk size under which a few rows are not padded to many."""
    return 1 if rows <= FEW_ROWS else CHUNK


def in_chunks(function: Callable[[Any], Any], x: np.ndarray, size: int = CHUNK) -> Any:
    """`function` over the rows of x, padded to `size` at a time. Its results come to the host."""

    def one_chunk(rows: np.ndarray) -> Any:
        padding = np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)
        results = jax.device_get(function(np.concatenate([rows, padding])))
        return jax.tree.map(lambda result: result[: len(rows)], results)

    results = [one_chunk(x[start : start + size]) for start in range(0, max(len(x), 1), size)]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *results)


def _apply(function: Callable[[Any, Array], Any], weights: Any, x: Array) -> Any:
    return devices.gathered(function(weights, devices.spread(x)))


_compiled = compiling.jit(_apply, static_argnums=0)


def apply_in_chunks(function: Callable[[Any, Array], Any], weights: Any, x: np.ndarray, size: int = CHUNK) -> Any:
    """`function(weights, x)`, compiled once for each function, with its rows shared among the devices."""
    return in_chunks(functools.partial(_compiled, function, weights), x, size)
