"""Dense layers, and the linear one that the library puts on a backbone."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from oddl_jax.errors import OddlError

# A uniform draw compiles in a fraction of the time of Flax's default, a truncated normal of the same variance.
dense = functools.partial(nn.Dense, kernel_init=nn.initializers.lecun_uniform())


def two_layers(x: Array, width: int, activation: Callable[[Array], Array], dtype: DTypeLike | None = None) -> Array:
    """Two dense layers, which belong to the compact module that calls this."""
    for _ in range(2):
        x = activation(dense(width, dtype=dtype)(x))
    return x


class WithHead(nn.Module):
    """`backbone(x, train)`, then float32 outputs (N, outputs): class logits, or a posterior's mean and log-scale."""

    backbone: nn.Module
    outputs: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return dense(self.outputs, name="head")(self.features(x, train))

    def features(self, x: Array, train: bool) -> Array:
        features = self.backbone(x, train)
        if getattr(features, "ndim", None) != 2:
            found = getattr(features, "shape", type(features).__name__)
            raise OddlError(f"{type(self.backbone).__name__} must return features of shape (N, F), not {found}")
        return features.astype(jnp.float32)
