"""ViT and DINOv2 as one Flax module."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from oddl_jax.encoders.transformer import Layout, Linear, layer_norm, run_layers


class VisionTransformer(nn.Module):
    layout: Layout
    patch: int
    pixel_mean: tuple[float, ...]  # for each channel, on the scale of 0 to 255
    pixel_deviation: tuple[float, ...]
    with_mean_patch: bool

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        """uint8 (N, H, W, 3) -> the class token (N, width), or that and the mean patch (N, 2 width)."""
        width = self.layout.width
        count = len(pixels)
        rows = pixels.shape[1] // self.patch
        columns = pixels.shape[2] // self.patch
        x = pixels[:, : rows * self.patch, : columns * self.patch].astype(jnp.float32)
        x = (x - jnp.array(self.pixel_mean)) / jnp.array(self.pixel_deviation)
        patches = x.reshape(count, rows, self.patch, columns, self.patch, 3).swapaxes(2, 3)
        # Neighbouring pixels differ by less than bfloat16 resolves, and this product is small.
        tokens = Linear(width, "float32", name="patches")(patches.reshape(count, rows * columns, -1))

        class_token = self.param("class_token", nn.initializers.normal(0.02), (width,))
        positions = self.param("positions", nn.initializers.normal(0.02), (1 + rows * columns, width))
        tokens = jnp.concatenate([jnp.broadcast_to(class_token, (count, 1, width)), tokens], 1) + positions
        tokens = layer_norm(self.layout, "norm")(run_layers(self.layout, tokens))
        if self.with_mean_patch:
            return jnp.concatenate([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
        return tokens[:, 0]
