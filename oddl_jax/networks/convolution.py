"""A 3×3 convolution that stays fast inside compiled loops on a CPU.

XLA's CPU backend rewrites convolutions into the layout of its fast routine only outside loops. The
gradients that JAX derives use other layouts, so inside a loop they run 10 to 30 times slower. Here
the gradients are written in the fast layout from the start.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


def plain_convolution(x: Array, kernel: Array, stride: int = 1) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), ((1, 1), (1, 1)), dimension_numbers=layout)


@jax.custom_vjp
def _unstrided(x: Array, kernel: Array) -> Array:
    return plain_convolution(x, kernel)


def _unstrided_gradients(inputs: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    # The barriers stop XLA from folding the transposes back into a slow layout.
    by_channel = lax.optimization_barrier((x.transpose(3, 1, 2, 0), upstream.transpose(1, 2, 0, 3)))
    flipped = lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    kernel_gradient = lax.optimization_barrier(plain_convolution(*by_channel))
    return plain_convolution(upstream, flipped), kernel_gradient.transpose(1, 2, 0, 3)


_unstrided.defvjp(lambda x, kernel: (plain_convolution(x, kernel), (x, kernel)), _unstrided_gradients)


def loop_safe_convolution(x: Array, kernel: Array, stride: int = 1) -> Array:
    """x (N, H, W, I), kernel (3, 3, I, O) -> (N, ceil(H / stride), ceil(W / stride), O); stride 1 or 2."""
    if stride == 1:
        return _unstrided(x, kernel)
    rows, height, width, channels = x.shape
    height, width = -(-height // 2), -(-width // 2)
    padding = (1, 2 * height + 1 - x.shape[1]), (1, 2 * width + 1 - x.shape[2])
    cells = jnp.pad(x, ((0, 0), *padding, (0, 0))).reshape(rows, height + 1, 2, width + 1, 2, channels)
    taps = [
        cells[:, i // 2 : i // 2 + height, i % 2, j // 2 : j // 2 + width, j % 2] for i in range(3) for j in range(3)
    ]
    patches = jnp.concatenate(taps, -1).reshape(-1, 9 * channels)
    return (patches @ kernel.reshape(9 * channels, -1)).reshape(rows, height, width, -1)


class Conv3x3(nn.Module):
    features: int
    stride: int = 1
    use_bias: bool = True
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3, 3, x.shape[-1], self.features))
        convolve = loop_safe_convolution if jax.default_backend() == "cpu" else plain_convolution
        x = convolve(x.astype(self.dtype), kernel.astype(self.dtype), self.stride)
        return x + self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else x
