"""A 3×3 convolution that stays fast inside compiled loops on a CPU.

XLA's CPU backend rewrites convolutions into the layout of its fast routine only outside loops. The
gradients that JAX derives use other layouts, so inside a loop they run 10 to 30 times slower. Here
the input's gradient is written in the fast layout from the start, and the kernel's as matrix products.
That routine also declines a map smaller than the kernel, so the smallest maps are one matrix product.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from oddl_jax.kernels.devices import FAST_LAYOUT, on_accelerator
from oddl_jax.kernels.stacks import even_block

PIXELS_AT_ONCE = 1024  # their shifted copies fit a core's cache
SMALL_SIDE = 8
FEW_CHANNELS = 8
ALL_TAPS = [(down, across) for down in range(3) for across in range(3)]

# This release runs a convolution on one thread, and a matrix product on all.
PREFERS_PRODUCTS = jax.__version_info__[:2] == (0, 10)


def plain_convolution(x: Array, kernel: Array, stride: int = 1) -> Array:
    return lax.conv_general_dilated(x, kernel, (stride, stride), ((1, 1), (1, 1)), dimension_numbers=FAST_LAYOUT)


def _taps(x: Array, offsets: list[tuple[int, int]], stride: int = 1) -> Array:
    """(N, H, W, C) -> (pixels, offsets × C): each output pixel's neighbours, counted from its top left one."""
    rows, height, width, channels = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifted = [
        lax.slice(padded, (0, i, j, 0), (rows, i + height, j + width, channels), (1, stride, stride, 1))
        for i, j in offsets
    ]
    return jnp.concatenate(shifted, -1).reshape(-1, len(offsets) * channels)


def _as_one_product(x: Array, kernel: Array, stride: int) -> Array:
    products = _taps(x, ALL_TAPS, stride) @ kernel.reshape(-1, kernel.shape[-1])
    return products.reshape(len(x), -(-x.shape[1] // stride), -(-x.shape[2] // stride), -1)


def _convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    """`plain_convolution`, in the fastest way."""
    rows, height, width, inputs = x.shape
    if not PREFERS_PRODUCTS:
        return plain_convolution(x, kernel, stride)
    if stride > 1 or height <= SMALL_SIDE or inputs < FEW_CHANNELS:
        return _as_one_product(x, kernel, stride)
    # Nine copies of a large map would cost more than the product. So each row of the kernel is applied to three.
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    across = jnp.concatenate([padded[:, :, left : left + width] for left in range(3)], -1)
    kernel_rows = kernel.reshape(3, 3 * inputs, -1).swapaxes(0, 1).reshape(3 * inputs, -1)
    products = (across.reshape(-1, 3 * inputs) @ kernel_rows).reshape(rows, height + 2, width, 3, -1)
    return products[:, :-2, :, 0] + products[:, 1:-1, :, 1] + products[:, 2:, :, 2]


def _kernel_gradient(x: Array, upstream: Array) -> Array:
    """All nine taps from one product: x shifted three ways down, against `upstream` shifted three ways across."""
    rows, height, width, inputs = x.shape
    at_once = even_block(rows, PIXELS_AT_ONCE // (height * width))

    def add(total: Array, images: tuple[Array, Array]) -> tuple[Array, None]:
        some_x, some_upstream = images
        down = _taps(some_x, [(0, 1), (1, 1), (2, 1)])
        across = _taps(some_upstream, [(1, 2), (1, 1), (1, 0)])
        return total + jnp.matmul(down.T, across, preferred_element_type=jnp.float32), None

    groups = x.reshape(-1, at_once, *x.shape[1:]), upstream.reshape(-1, at_once, *upstream.shape[1:])
    total = lax.scan(add, jnp.zeros((3 * inputs, 3 * upstream.shape[-1])), groups)[0]
    return total.reshape(3, inputs, 3, -1).swapaxes(1, 2).astype(x.dtype)


def _unstrided_gradients(x: Array, kernel: Array, upstream: Array) -> tuple[Array, Array]:
    # The barrier stops XLA from folding the flip back into a slow layout.
    flipped = lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    return _convolve(upstream, flipped), _kernel_gradient(x, upstream)


def _halving_gradients(x: Array, kernel: Array, upstream: Array) -> tuple[Array, Array]:
    """Each 2×2 cell of x feeds 2×2 outputs, so its gradient is a 2×2 convolution with four times the channels."""
    rows, height, width, outputs = upstream.shape
    cells = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))).reshape(2, 2, 2, 2, -1, outputs)[::-1, :, ::-1]
    cells = cells.transpose(0, 2, 5, 1, 3, 4).reshape(4 * outputs, -1)
    spread = _taps(upstream, [(1, 1), (1, 2), (2, 1), (2, 2)]) @ lax.optimization_barrier(cells)
    spread = spread.reshape(rows, height, width, 2, -1).swapaxes(2, 3).reshape(rows, 2 * height, 2 * width, -1)
    patches = _taps(x, ALL_TAPS, 2)
    kernel_gradient = patches.T @ upstream.reshape(-1, outputs)
    return spread[:, : x.shape[1], : x.shape[2]], kernel_gradient.reshape(kernel.shape)


def _gradients(stride: int, inputs: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    return _unstrided_gradients(*inputs, upstream) if stride == 1 else _halving_gradients(*inputs, upstream)


_with_own_gradients = jax.custom_vjp(_convolve, nondiff_argnums=(2,))
_with_own_gradients.defvjp(lambda x, kernel, stride: (_convolve(x, kernel, stride), (x, kernel)), _gradients)


def loop_safe_convolution(x: Array, kernel: Array, stride: int = 1) -> Array:
    """x (N, H, W, I), kernel (3, 3, I, O) -> (N, ceil(H / stride), ceil(W / stride), O); stride 1 or 2."""
    if min(x.shape[1:3]) <= 2 * stride:
        return _as_one_product(x, kernel, stride)
    return _with_own_gradients(x, kernel, stride)


class Conv3x3(nn.Module):
    features: int
    stride: int = 1
    use_bias: bool = True
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_uniform(), (3, 3, x.shape[-1], self.features))
        convolve = plain_convolution if on_accelerator() else loop_safe_convolution
        x = convolve(x.astype(self.dtype), kernel.astype(self.dtype), self.stride)
        return x + self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else x
