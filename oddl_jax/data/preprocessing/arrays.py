"""Turning a user's array into a learner's rows."""

import numpy as np

from oddl_jax import images
from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError

MOST_FEATURES = 20_000
LARGEST_VALUE = 1e30
TOO_LARGE = f"is infinite or beyond the limit of {LARGEST_VALUE:g}"


def _as_images(x: np.ndarray) -> np.ndarray | None:
    """(N, H, W, C), if the shape is that of images."""
    if x.ndim == 3:
        return x[..., None]
    if x.ndim == 4 and x.shape[3] in (1, 3, 4):
        return x
    return x.transpose(0, 2, 3, 1) if x.ndim == 4 and x.shape[1] in (1, 3) else None


def _check_numeric(x: np.ndarray, source: str) -> None:
    if x.ndim < 2 or 0 in x.shape[1:]:
        hint = ". Image files need an encoder" if x.dtype.kind in "UOT" else ""
        raise OddlError(
            f"{source}: expected rows of vectors (N, D) or images (N, H, W[, C]), and each row has shape {x.shape[1:]}"
            + hint
        )
    if x.dtype.kind not in "biuf":
        raise OddlError(f"{source}: expected numbers, not {x.dtype}")


def _white(pictures: np.ndarray) -> int:
    """1 or 255, or 0 if the values are on neither scale: rounding those to bytes would lose them."""
    if pictures.dtype == np.uint8 or (pictures.min() >= 0 and 64 <= pictures.max() <= 255):
        return 255
    return int(pictures.min() >= 0 and pictures.max() <= 1)


def describe_images(first_rows: np.ndarray, source: str, image_size: int) -> Schema | None:
    """Arrays shaped like images, with values from 0 to 1 or 255, are images."""
    _check_numeric(first_rows, source)
    pictures = _as_images(first_rows)
    if pictures is None or not (white := _white(pictures)):
        return None
    height, width, channels = pictures.shape[1:]
    return Schema([], list(images.fitted_shape(height, width, min(channels, 3), image_size)), white)


def describe(first_rows: np.ndarray, source: str, image_size: int) -> Schema:
    """What is not images is flattened to vectors."""
    if schema := describe_images(first_rows, source, image_size):
        return schema
    if first_rows[0].size > MOST_FEATURES:
        raise OddlError(f"{source}: {first_rows[0].size:,} features, and the limit is {MOST_FEATURES:,}")
    return Schema([], [first_rows[0].size])


def to_rows(x: np.ndarray, schema: Schema, source: str, first: int = 0) -> np.ndarray:
    """Checks and converts rows that start at number `first` of `source`."""
    _check_numeric(x, source)

    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            place = np.argwhere(bad)[0]
            raise OddlError(
                f"{source} row {first + place[0]}, index {', '.join(map(str, place[1:]))}: {x[tuple(place)]} {cause}"
            )

    if not schema.pixel_range:
        if np.prod(x.shape[1:]) != schema.shape[0]:
            raise OddlError(f"{source}: rows have shape {x.shape[1:]}, and the model takes {schema.shape[0]} features")
        refuse(np.abs(x) > np.float32(LARGEST_VALUE), TOO_LARGE)
        return x.reshape(len(x), schema.shape[0]).astype(np.promote_types(x.dtype, np.float32))
    if (pictures := _as_images(x)) is None:
        raise OddlError(f"{source}: rows have shape {x.shape[1:]}, and the model takes images")
    if x.dtype != np.uint8:
        refuse(~((x >= 0) & (x <= schema.pixel_range)), f"is not a pixel value from 0 to {schema.pixel_range:g}")
        pictures = np.round(pictures * (255 / schema.pixel_range)).astype(np.uint8)
    if list(pictures.shape[1:]) == schema.shape:
        return pictures
    return np.stack([images.conform(images.from_array(picture), schema.shape) for picture in pictures])
