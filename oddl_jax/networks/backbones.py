"""The classifiers of the ODDL paper (section 6.1), without their heads: rows (N, ...) -> features (N, F)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from oddl_jax.networks.convolution import Conv3x3
from oddl_jax.networks.heads import dense, two_layers


class Mlp(nn.Module):
    """A classifier backbone of two dense layers with ReLU.

    Called as `module(x, train)`, it flattens rows (N, ...) and returns features (N, width).

    Attributes:
      width: the number of units in each layer.
      dtype: the type that the layers compute in. The parameters stay float32.
    """

    width: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return two_layers(x.reshape(len(x), -1), self.width, nn.relu, self.dtype)


class ExampleNorm(nn.Module):
    """Group normalisation with one group. Unlike batch normalisation, no example affects another."""

    initial_scale: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.initial_scale + self.param("scale_offset", nn.initializers.zeros, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        flat = x.reshape(len(x), -1).astype(jnp.float32)
        mean = flat.mean(1).reshape(-1, 1, 1, 1)
        mean_square = jnp.square(flat).mean(1).reshape(-1, 1, 1, 1)
        # Folded into one gain and one shift, so that the large array is passed over as few times as possible.
        gain = scale * lax.rsqrt(jnp.maximum(mean_square - mean**2, 0) + 1e-5)
        return (x * gain + (bias - mean * gain)).astype(x.dtype)


def _normalise(x: Array, norm: str, train: bool, initial_scale: float = 1.0) -> Array:
    if norm == "example":
        return ExampleNorm(initial_scale)(x)
    scale_init = nn.initializers.constant(initial_scale)
    return nn.BatchNorm(not train, momentum=0.9, dtype=x.dtype, scale_init=scale_init)(x)


class ResidualBlock(nn.Module):
    features: int
    stride: int
    dtype: DTypeLike
    norm: str

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        y = Conv3x3(self.features, self.stride, False, self.dtype)(x)
        y = nn.relu(_normalise(y, self.norm, train))
        y = Conv3x3(self.features, 1, False, self.dtype)(y)
        # A block that starts near the identity learns faster, which matters in one pass.
        y = _normalise(y, self.norm, train, initial_scale=0.1)
        if self.stride > 1:
            sampled = x[:, :: self.stride, :: self.stride]
            x = _normalise(dense(self.features, use_bias=False, dtype=self.dtype)(sampled), self.norm, train)
        return nn.relu(x + y)


class ResNet18(nn.Module):
    """A classifier backbone: ResNet-18 for small images, with a 3×3 first layer and no max pooling.

    Called as `module(x, train)` on images (N, H, W, C) with values from 0 to 1, it returns features (N, 8 × width).

    Attributes:
      width: the first stage's channels. 64 gives the full network, and 20 the reduced one that is usual in online
        continual learning.
      dtype: the type that the layers compute in. The parameters stay float32.
      stem_stride: the first layer's stride, 1 or 2. With 2 the network does a quarter of the work.
      norm: "batch" for batch normalisation, or "example" for group normalisation with one group.
    """

    width: int
    dtype: DTypeLike = jnp.float32
    stem_stride: int = 1
    norm: str = "example"

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = Conv3x3(self.width, self.stem_stride, False, self.dtype)(4 * x - 2)
        x = nn.relu(_normalise(x, self.norm, train))
        for stage in range(4):
            x = ResidualBlock(self.width << stage, 2 if stage else 1, self.dtype, self.norm)(x, train)
            x = ResidualBlock(self.width << stage, 1, self.dtype, self.norm)(x, train)
        return x.astype(jnp.float32).mean((1, 2))
