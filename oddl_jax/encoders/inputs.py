"""A text's tokens or an image's pixels as float32 values, so that they can travel in a learner's row.

Every value is a whole number from 1 to 2**24, which float32 holds exactly. Zero is padding, so a row of zeros has
no input.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.encoders import transformer
from oddl_jax.encoders.rows import Framing, ImageRow, framed
from oddl_jax.encoders.text_model import TextModel
from oddl_jax.encoders.vision_model import VisionTransformer
from oddl_jax.encoders.weights import Parameters

BLOCK_TOKENS = 192  # enough for efficient matrix products, and few enough that attention stays cheap
BLOCK_TEXT_ROWS = 16
BLOCK_IMAGES = 4
_CHANNEL_SHIFTS = np.array([16, 8, 0], np.int32)


class TokenInputs:
    """The first `limit` tokens of a text. A row may have K texts, as a table with K text columns does."""

    block_rows = BLOCK_TEXT_ROWS

    def __init__(self, model: TextModel, limit: int) -> None:
        self.model = model
        self.size = min(limit, model.settings.max_tokens)
        self._module = transformer.unrolled(model.module)

    @functools.cached_property
    def weights(self) -> Parameters:
        return transformer.unstacked(self.model.variables()["params"])

    def write(self, texts: list[str], out: np.ndarray) -> int:
        """Fills `out` (N, size), and returns how many texts were cut."""
        out[:] = 0
        truncated = 0
        for row, tokens in enumerate(self.model.tokenize(texts, self.size)):
            out[row, : len(tokens.ids)] = tokens.ids + 1
            truncated += tokens.truncated
        return truncated

    def block_capacity(self, texts: int) -> int:
        return max(BLOCK_TOKENS, texts * self.size)

    def least_block_rows(self, texts: int) -> int:
        return min(self.block_capacity(texts) // (texts * self.size), self.block_rows)

    def lengths(self, inputs: Array) -> Array:
        """(N, K, size) -> (N,) how much of a block's capacity each row takes."""
        return (inputs > 0).sum((1, 2))

    def features(self, variables: Parameters, inputs: Array, *prompts: Array) -> Array:
        """One block (R, K, size), with any prompts (R × K, P, width) -> (R, K, F)."""
        ids = inputs.reshape(-1, self.size).astype(jnp.int32)
        lengths = (ids > 0).sum(1)
        one_sequence = 1, self.block_capacity(inputs.shape[1])
        starts = lengths.cumsum() - lengths
        pooled = self._module.apply(variables, jnp.maximum(ids - 1, 0), lengths, starts, one_sequence, *prompts)
        return pooled[:, : self.model.size].reshape(*inputs.shape[:2], -1)


class PixelInputs:
    """An image, framed as the model frames it but with a side of `limit` pixels. One value holds a pixel."""

    block_rows = BLOCK_IMAGES

    def __init__(self, model: Any, limit: int) -> None:
        self.model = model
        self._is_transformer = isinstance(model.module, VisionTransformer)
        self._module = transformer.unrolled(model.module) if self._is_transformer else model.module
        resize, crop, resample = model.framing
        scale = min(limit / max(crop), 1)

        def scaled(side: int) -> int:
            return max(round(scale * side), getattr(model.module, "patch", 1))

        resize = scaled(resize) if isinstance(resize, int) else (scaled(resize[0]), scaled(resize[1]))
        self._framing = Framing(resize, (scaled(crop[0]), scaled(crop[1])), resample)
        self.size = self._framing.crop[0] * self._framing.crop[1]

    @functools.cached_property
    def weights(self) -> Parameters:
        """A transformer's position embeddings are resized to the smaller grid of patches."""
        weights = self.model.variables()["params"]
        if not self._is_transformer:
            return weights
        weights = transformer.unstacked(weights)
        patch = self.model.module.patch
        of_class_token, of_patches = jnp.split(weights["positions"], [1])
        grid = of_patches.reshape(*(side // patch for side in self.model.framing.crop), -1)
        resized = jax.image.resize(grid, (*(side // patch for side in self._framing.crop), grid.shape[2]), "cubic")
        return weights | {"positions": jnp.concatenate([of_class_token, resized.reshape(-1, grid.shape[2])])}

    def write(self, images: list[ImageRow], out: np.ndarray) -> int:
        for row, image in enumerate(images):
            out[row] = 1 + (framed([image], self._framing).astype(np.int32) << _CHANNEL_SHIFTS).sum(-1).ravel()
        return 0

    def block_capacity(self, images: int) -> int:
        return BLOCK_IMAGES

    def least_block_rows(self, images: int) -> int:
        return BLOCK_IMAGES

    def lengths(self, inputs: Array) -> Array:
        return (inputs[:, 0, 0] > 0).astype(jnp.int32)

    def features(self, variables: Parameters, inputs: Array, *prompts: Array) -> Array:
        joined = jnp.maximum(inputs.astype(jnp.int32) - 1, 0).reshape(-1, *self._framing.crop, 1)
        pixels = ((joined >> _CHANNEL_SHIFTS) & 255).astype(jnp.uint8)
        return self._module.apply(variables, pixels, *prompts).reshape(*inputs.shape[:2], -1)
