"""Encoders, which give features (N, F) as a backbone does, and decoders, from latents (N, L) to rows."""

import math

import flax.linen as nn
from jax import Array

from oddl_jax.networks.convolution import Conv3x3
from oddl_jax.networks.heads import dense, two_layers


class DenseEncoder(nn.Module):
    """A VAE encoder of two dense layers with SiLU.

    Called as `module(x, train)`, it flattens rows (N, ...) and returns features (N, width). `ExpertModel` adds the
    linear layer that gives the posterior.

    Attributes:
      width: the number of units in each layer.
    """

    width: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return two_layers(x.reshape(len(x), -1), self.width, nn.silu)


class DenseDecoder(nn.Module):
    """A VAE decoder of two dense layers with SiLU, and a linear output layer.

    Called as `module(z, train)` on latents (N, L), it returns flat rows (N, outputs). For images they are logits.

    Attributes:
      width: the number of units in each hidden layer.
      outputs: the number of values in a row, `spec.size`.
    """

    width: int
    outputs: int

    @nn.compact
    def __call__(self, z: Array, train: bool) -> Array:
        hidden = two_layers(z, self.width, nn.silu)
        return dense(self.outputs)(hidden)


class ConvEncoder(nn.Module):
    """A VAE encoder of three 3×3 convolutions with stride 2 and SiLU.

    Called as `module(x, train)` on images (N, H, W, C), it returns the last feature map, flattened to (N, F).
    `ExpertModel` adds the linear layer that gives the posterior.

    Attributes:
      width: the first layer's channels. Each later layer doubles them.
    """

    width: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for stage in range(3):
            x = nn.silu(Conv3x3(self.width << stage, stride=2)(x))
        return x.reshape(len(x), -1)


class ConvDecoder(nn.Module):
    """A VAE decoder of a dense layer and three 3×3 convolutions, each with sub-pixel upsampling by 2.

    Called as `module(z, train)` on latents (N, L), it returns the logits of images, (N, *shape).

    Attributes:
      width: the channels of the last hidden feature map. Each earlier one has twice as many as the next.
      shape: an image's (height, width, channels), `spec.shape`.
    """

    width: int
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, z: Array, train: bool) -> Array:
        height, width, channels = self.shape
        smallest = (-(-height // 8), -(-width // 8), 4 * self.width)
        x = dense(math.prod(smallest))(z).reshape(-1, *smallest)
        for features in (2 * self.width, self.width, channels):
            x = _double_size(Conv3x3(4 * features)(nn.silu(x)))
        return x[:, :height, :width]


def _double_size(x: Array) -> Array:
    """Sub-pixel upsampling: (N, H, W, 4C) -> (N, 2H, 2W, C)."""
    rows, height, width, _ = x.shape
    return x.reshape(rows, height, width, 2, 2, -1).swapaxes(2, 3).reshape(rows, 2 * height, 2 * width, -1)
