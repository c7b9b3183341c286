"""Fixed features for the gate, fitted without labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.kernels.precise import matmul

PATCH_SIDE = 6
POOLS_PER_SIDE = 3
MOST_POSITIONS_PER_SIDE = 32
THRESHOLD = 0.5
CONTRAST_FLOOR = 10 / 255**2
WHITENING_FLOOR = 0.1
PATCHES_PER_IMAGE = 40
TONE_LEVELS = 6
TONE_WEIGHT = 0.15  # the length of an image's tones, beside filter responses of length 1


class PatchFilters(NamedTuple):
    weights: Array  # (patch size, K), whitening included
    bias: Array  # (K,)


class Projection(NamedTuple):
    weights: Array  # (D, K), with a mean square of 1
    gain: Array  # () on those weights
    bias: Array  # (K,)


def _windows(image: Array) -> Array:
    """uint8 (H, W, C) -> its patches with values from 0 to 1, (rows, columns, patch size). Channels vary fastest."""
    height, width, _ = image.shape
    side = max(1, min(PATCH_SIDE, min(height, width) // 2))
    stride = -(-(max(height, width) - side + 1) // MOST_POSITIONS_PER_SIDE)
    strips = jnp.concatenate([image[:, j : width - side + 1 + j : stride] / 255 for j in range(side)], -1)
    return jnp.concatenate([strips[i : height - side + 1 + i : stride] for i in range(side)], -1)


def patches(image: Array) -> Array:
    """uint8 (H, W, C) -> contrast-normalised patches, (rows, columns, patch size)."""
    values = _windows(image)
    centred = values - values.mean(-1, keepdims=True) if values.shape[-1] > image.shape[-1] else values
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + CONTRAST_FLOOR)


def tones(image: Array) -> Array:
    """What the normalisation of `patches` removes: each patch's brightness in each channel, and its contrast.

    uint8 (H, W, C) -> (positions, (C + 1) × TONE_LEVELS). Each value is shared between the two nearest levels.
    """
    values = _windows(image)
    by_channel = values.reshape(values.shape[0] * values.shape[1], -1, image.shape[-1])
    contrast = jnp.sqrt(2 * jnp.sqrt(by_channel.var(1).mean(1, keepdims=True)))  # most patches have little
    levels = (TONE_LEVELS - 1) * jnp.concatenate([by_channel.mean(1), contrast], 1)
    return jax.nn.relu(1 - jnp.abs(levels[..., None] - np.arange(TONE_LEVELS))).reshape(len(levels), -1)


def fit_patch_filters(key: Array, images: Array, mask: Array, count: int) -> PatchFilters:
    """`count` random whitened patches of the masked (N, H, W, C) images."""
    place_key, choice_key = jax.random.split(key)

    def draw(image_and_key: tuple[Array, Array]) -> Array:
        image, image_key = image_and_key
        found = patches(image)
        return jax.random.choice(image_key, found.reshape(-1, found.shape[-1]), (PATCHES_PER_IMAGE,))

    sample = jax.lax.map(draw, (images, jax.random.split(place_key, len(images))), batch_size=20)
    sample = sample.reshape(-1, sample.shape[-1])
    share = jnp.repeat(mask, PATCHES_PER_IMAGE) / (PATCHES_PER_IMAGE * jnp.maximum(mask.sum(), 1))
    mean = matmul(share, sample)
    covariance = matmul((sample - mean).T * share, sample - mean)
    variances, axes = jnp.linalg.eigh(covariance)
    whitening = matmul(axes * jax.lax.rsqrt(variances + WHITENING_FLOOR), axes.T)
    # Blank patches would all make the same filter, so the draw favours contrast.
    odds = share * jnp.square(sample).mean(1) + 1e-12
    chosen = jax.random.choice(choice_key, sample, (count,), p=odds / odds.sum())
    filters = unit_length(matmul(chosen - mean, whitening))
    weights = matmul(whitening, filters.T)
    return PatchFilters(weights, -matmul(mean, weights))


def _pooling(positions: int) -> np.ndarray:
    """(3, positions): overlapping bell-shaped weights, so a small shift changes features little."""
    places = (np.arange(positions) + 0.5) / positions
    centres = (np.arange(POOLS_PER_SIDE) + 0.5) / POOLS_PER_SIDE
    weights = np.exp(-0.5 * ((places - centres[:, None]) * POOLS_PER_SIDE / 0.4) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def image_features(filters: PatchFilters, image: Array, with_tones: bool) -> Array:
    """One uint8 (H, W, C) image -> pooled responses to K filters, (18 K,) of unit length, then pooled `tones`."""
    found = patches(image)
    pooling = np.kron(_pooling(found.shape[0]), _pooling(found.shape[1]))
    responses = matmul(found.reshape(-1, found.shape[-1]), filters.weights) + filters.bias
    pooled = [matmul(pooling, jax.nn.relu(sign * responses - THRESHOLD)) for sign in (1, -1)]
    shapes = unit_length(jnp.sqrt(jnp.concatenate(pooled).ravel()))
    if not with_tones:
        return shapes
    return jnp.concatenate([shapes, TONE_WEIGHT * unit_length(matmul(pooling, tones(image)).ravel())])


def fit_projection(key: Array, x: Array, mask: Array, count: int, with_bias: bool) -> Projection:
    """`count` random hyperplanes, for rows like the masked ones of x (N, D). Without a bias they meet at the origin."""
    if not with_bias:
        return Projection(jax.random.normal(key, (x.shape[1], count)), jnp.ones(()), jnp.zeros(count))
    weight_key, bias_key = jax.random.split(key)
    gain = 1 / jnp.maximum(jnp.sqrt(jnp.square(x).sum(1).mean(where=mask)), 0.5)
    return Projection(jax.random.normal(weight_key, (x.shape[1], count)), gain, jax.random.normal(bias_key, (count,)))


def sparse_projection(key: Array, projection: Projection, x: Array, mask: Array) -> Projection:
    """Each hyperplane keeps from one to all of the columns that vary in the masked rows of x (N, D), log-uniformly.

    A column that has not varied yet stays in all of them.
    """
    share_key, choice_key = jax.random.split(jax.random.fold_in(key, 2))
    varies = (x != x[0]).any(0, where=mask[:, None])[:, None]
    columns = jnp.maximum(varies.sum(), 1)
    shares = columns ** -jax.random.uniform(share_key, projection.bias.shape)
    draws = jnp.where(varies, jax.random.uniform(choice_key, projection.weights.shape), 1)
    is_kept = draws <= jnp.maximum(shares, draws.min(0))
    factors = jnp.where(varies, is_kept * jnp.sqrt(columns / is_kept.sum(0)), 1)
    return projection._replace(weights=factors * projection.weights)


def projected_features(projection: Projection, x: Array) -> Array:
    """Scaled rows (N, D) -> (N, K) of unit length."""
    return unit_length(jax.nn.relu(matmul(projection.gain * x, projection.weights) + projection.bias))


def unit_length(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)
