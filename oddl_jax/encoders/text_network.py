"""The BERT family as one Flax module, with the poolings of sentence-transformers."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.encoders.transformer import Layout, layer_norm, run_layers

RELATIVE_BUCKETS = 32
FARTHEST_BUCKETED = 128

# From tokens (N, T, width) and a mask (N, T, 1) to (N, width).
POOLINGS: dict[str, Callable[[Array, Array], Array]] = {
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: jnp.where(mask, tokens, -jnp.inf).max(1),
    "mean": lambda tokens, mask: tokens.sum(1, where=mask) / mask.sum(1),
    "mean_sqrt_len_tokens": lambda tokens, mask: tokens.sum(1, where=mask) / jnp.sqrt(mask.sum(1)),
}


def _relative_buckets(length: int) -> np.ndarray:
    """(T, T): MPNet's bucket for each query and key. Short distances have one each, and long ones share."""
    offsets = np.arange(length) - np.arange(length)[:, None]
    distances = np.abs(offsets)
    per_direction = RELATIVE_BUCKETS // 2
    exact = per_direction // 2
    growth = np.log2(np.maximum(distances, exact) / exact) / np.log2(FARTHEST_BUCKETED / exact)
    shared = np.minimum(exact + (growth * (per_direction - exact)).astype(int), per_direction - 1)
    return np.where(distances < exact, distances, shared) + per_direction * (offsets > 0)


def _sequences(ids: Array, places: Array, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """For each token of (S, T) sequences: its id, its position in its text, and its text's number, or −1 for padding.

    `places` (N, L) says where each of `ids` goes, counting through the sequences. One beyond them is left out.
    """
    texts, positions = jnp.indices(ids.shape)

    def placed(values: Array, padding: int) -> Array:
        return jnp.full(shape[0] * shape[1], padding).at[places].set(values, mode="drop").reshape(shape)

    return placed(ids, 0), placed(positions, 0), placed(texts, -1)


class TextTransformer(nn.Module):
    layout: Layout
    vocabulary: int
    positions: int
    relative_attention: bool
    poolings: tuple[str, ...]
    unit_length: bool

    @nn.compact
    def __call__(
        self, ids: Array, lengths: Array, starts: Array, shape: tuple[int, int], prompts: Array | None = None
    ) -> Array:
        """Token ids (N, L), of which the first `lengths` (N,) count -> (N, width × poolings).

        The texts are packed into `shape`, S sequences of T tokens, so that no work is spent on the padding of each. A
        text begins at its one of the `starts` (N,), counting through the sequences, and must end in the same one. The
        features of a text without tokens mean nothing. If S is 1, each text may have `prompts` (N, P, width): further
        tokens, which have no position and are not pooled.
        """
        length = ids.shape[1]
        places = starts[:, None] + jnp.arange(length)
        is_token = jnp.arange(length) < lengths[:, None]
        ids, in_text, texts = _sequences(ids, jnp.where(is_token, places, shape[0] * shape[1]), shape)

        layout = self.layout
        initialiser = nn.initializers.normal(0.02)
        words = self.param("words", initialiser, (self.vocabulary, layout.width))
        positions = self.param("position_table", initialiser, (self.positions, layout.width))
        tokens = layer_norm(layout, "norm")(words[ids] + positions[in_text])

        if prompts is not None:
            tokens = jnp.concatenate([tokens, prompts.reshape(1, -1, layout.width)], 1)
            texts = jnp.concatenate([texts, np.arange(len(prompts)).repeat(prompts.shape[1])[None]], 1)

        bias = jnp.where(texts[:, None, :, None] == texts[:, None, None, :], 0.0, -1e30)
        if self.relative_attention:
            by_bucket = self.param("relative_bias", initialiser, (RELATIVE_BUCKETS, layout.heads))
            of_prompts = (0, tokens.shape[1] - shape[1])
            bias += jnp.pad(by_bucket[_relative_buckets(shape[1])].transpose(2, 0, 1), ((0, 0), of_prompts, of_prompts))
        tokens = run_layers(layout, tokens, bias)

        tokens = tokens.reshape(-1, layout.width).at[places].get(mode="clip")
        mask = is_token.at[:, 0].set(True)  # pooling over no tokens would put NaN into the gradient
        pooled = jnp.concatenate([POOLINGS[pooling](tokens, mask[..., None]) for pooling in self.poolings], 1)
        if self.unit_length:
            return pooled / jnp.maximum(jnp.linalg.norm(pooled, axis=1, keepdims=True), 1e-12)
        return pooled
