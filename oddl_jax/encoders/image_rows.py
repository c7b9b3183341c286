"""Images as users hand them over, and their way to the one size that a network takes."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from oddl_jax.data import images
from oddl_jax.errors import OddlError

ImageRow = Path | Image.Image | np.ndarray
LARGEST_RESIZED_PIXELS = 2**22


class Framing(NamedTuple):
    """A resize, then a crop of the centre. Sizes are (height, width)."""

    resize: int | tuple[int, int]  # one number is the shorter edge, and keeps the proportions
    crop: tuple[int, int]
    resample: int = Image.Resampling.BICUBIC


def checked(row: Any) -> ImageRow:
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


def content_key(row: ImageRow) -> bytes:
    """A file is known by its bytes, so that a cached photograph is never decoded."""
    if isinstance(row, Path):
        try:
            with row.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise OddlError(f"{row}: not a readable image ({error.strerror})") from None
    pixels = row if isinstance(row, np.ndarray) else _upright_rgb(row)
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).digest()


def framed(rows: Sequence[ImageRow], framing: Framing) -> np.ndarray:
    """uint8 (N, *framing.crop, 3). One image at a time is held at its full size."""
    return np.stack([_frame(Image.fromarray(_upright_rgb(row)), framing) for row in rows])


def _upright_rgb(row: ImageRow) -> np.ndarray:
    if isinstance(row, Path):
        image = images.open_image(row)
    elif isinstance(row, np.ndarray):
        image = images.from_array(row)
    else:
        image = ImageOps.exif_transpose(row)
    return images.conform(image, (image.height, image.width, 3))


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
