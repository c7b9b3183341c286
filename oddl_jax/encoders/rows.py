"""The rows that encoders take: checking them, knowing them by their content, and resizing images."""

import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from oddl_jax import images
from oddl_jax.errors import OddlError

KINDS = ("image", "text", "array")
ImageRow = Path | Image.Image | np.ndarray
LARGEST_RESIZED_PIXELS = 2**22
# A file's features are cached under its bytes. Raise this when the same bytes come to give other pixels.
DECODING_VERSION = 2


class Framing(NamedTuple):
    """A resize, then a crop of the centre. Sizes are (height, width)."""

    resize: int | tuple[int, int]  # one number is the shorter edge, and keeps the proportions
    crop: tuple[int, int]
    resample: int = Image.Resampling.BICUBIC


def checked(kind: str, row: Any) -> Any:
    """A row of one of the `KINDS`. That of an array goes to a user's function as it is.

    A text loses the space around it, as in sentence-transformers, and a missing one is "".
    """
    if kind != "text":
        return np.asarray(row) if kind == "array" else _checked_image(row)
    if isinstance(row, str):
        return row.strip()
    if pd.api.types.is_scalar(row) and pd.isna(row):
        return ""
    raise OddlError(f"texts must be strings, not the {type(row).__name__} {row!r:.60}")


def _checked_image(row: Any) -> ImageRow:
    """A path, a Pillow image, or a uint8 array (H, W, C)."""
    if isinstance(row, str | os.PathLike):
        return Path(row)
    if isinstance(row, Image.Image):
        return row
    pixels = np.asarray(row)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise OddlError(
            "an image encoder takes paths, Pillow images, or uint8 arrays (height, width) or (height, width, 1 to 4 "
            f"channels), not {pixels.dtype} of shape {np.shape(row)}"
        )
    return pixels


def content_key(kind: str, row: ImageRow | str) -> bytes:
    """A file is known by its bytes, so that a cached photograph is never decoded."""
    if isinstance(row, str):
        try:
            return hashlib.sha256(row.encode()).digest()
        except UnicodeEncodeError as error:
            raise OddlError(f"the text {row!r:.60} is not valid Unicode ({error.reason})") from None
    if isinstance(row, Path):
        try:
            with row.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise OddlError(f"{row}: not a readable image ({error.strerror})") from None
    if isinstance(row, np.ndarray):
        form = f"{row.dtype} {row.shape}" if kind == "array" else str(row.shape)
        return hashlib.sha256(form.encode() + row.tobytes()).digest()
    image = _upright_rgb(row)
    hashed = hashlib.sha256(str((image.height, image.width, 3)).encode())
    for _, band in images.bands(image):
        hashed.update(band.tobytes())
    return hashed.digest()


def framed(rows: Sequence[ImageRow], framing: Framing) -> np.ndarray:
    """uint8 (N, *framing.crop, 3). One image at a time is held at its full size."""
    return np.stack([_frame(_upright_rgb(row), framing) for row in rows])


def _upright_rgb(row: ImageRow) -> Image.Image:
    if isinstance(row, Path | io.BytesIO):
        image = images.open_image(row)
    elif isinstance(row, np.ndarray):
        image = images.from_array(row)
    else:
        image = images.decoded(row, getattr(row, "filename", "") or "a Pillow image")
    return images.flattened(image, "RGB")


def _frame(image: Image.Image, framing: Framing) -> np.ndarray:
    if isinstance(framing.resize, int):
        height = framing.resize * image.height // min(image.size)
        width = framing.resize * image.width // min(image.size)
    else:
        height, width = framing.resize
    crop_height, crop_width = framing.crop
    top = (height - crop_height) // 2
    left = (width - crop_width) // 2
    if height * width <= LARGEST_RESIZED_PIXELS:
        resized = image.resize((width, height), framing.resample)
        return np.asarray(resized.crop((left, top, left + crop_width, top + crop_height)))
    # A long thin strip would become gigabytes. Resizing only what the crop keeps rounds a few pixels otherwise.
    box = (
        left * image.width / width,
        top * image.height / height,
        (left + crop_width) * image.width / width,
        (top + crop_height) * image.height / height,
    )
    return np.asarray(image.resize((crop_width, crop_height), framing.resample, box))
