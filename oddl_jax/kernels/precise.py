"""Products at float32's full precision.

By default a TPU rounds a product's operands to bfloat16, and a GPU to TF32. Networks tolerate that. Covariances,
solves and code lengths do not, so every product outside a network goes through here.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    return jnp.matmul(a, b, precision="highest")
