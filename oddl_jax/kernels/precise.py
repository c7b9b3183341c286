"""Operations that must not suffer from rounding.

By default a TPU rounds a product's operands to bfloat16, and a GPU to TF32. Networks tolerate that. Covariances,
solves and code lengths do not, so every product outside a network goes through here.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    return jnp.matmul(a, b, precision="highest")


def largest(x: Array) -> Array:
    """`x.max(1)`, whose gradient is NaN if XLA computes x twice and the two differ in their rounding."""
    return jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1)[:, 0]
