"""Encoders and decoders. Rows go in and come out flat, (N, D); decoders take further leading axes too."""

import math

import flax.linen as nn
from jax import Array

from oddl_jax.networks.convolution import Conv3x3


class DenseCoder(nn.Module):
    """Two hidden layers: an encoder or a decoder, by the size of its output."""

    outputs: int
    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(2):
            x = nn.silu(nn.Dense(self.width)(x))
        return nn.Dense(self.outputs)(x)


class ConvEncoder(nn.Module):
    outputs: int
    width: int
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(-1, *self.shape)
        for stage in range(3):
            x = nn.silu(Conv3x3(self.width << stage, stride=2)(x))
        return nn.Dense(self.outputs)(x.reshape(len(x), -1))


class ConvDecoder(nn.Module):
    width: int
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, z: Array) -> Array:
        height, width, channels = self.shape
        seed_shape = (-(-height // 8), -(-width // 8), 4 * self.width)
        x = nn.Dense(math.prod(seed_shape))(z).reshape(-1, *seed_shape)
        for features in (2 * self.width, self.width, channels):
            x = _double_size(Conv3x3(4 * features)(nn.silu(x)))
        return x[:, :height, :width].reshape(*z.shape[:-1], -1)


def _double_size(x: Array) -> Array:
    """Sub-pixel upsampling: (N, H, W, 4C) -> (N, 2H, 2W, C)."""
    rows, height, width, _ = x.shape
    return x.reshape(rows, height, width, 2, 2, -1).swapaxes(2, 3).reshape(rows, 2 * height, 2 * width, -1)
