"""Opening images of any depth and orientation, and bringing them to 8-bit pixels of one shape."""

import contextlib
import numbers
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from oddl_jax.errors import OddlError, warn

MOST_PIXELS = 89_000_000  # just short of where Pillow begins to warn
WHITES = (1, 255, 1023, 4095, 65535)  # of fractions, and of 8, 10, 12 and 16 bits
_BAND_PIXELS = 2**20
_OPENING = threading.Lock()  # all threads share the filters of `warnings`
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# By Pillow's mode and TIFF's SampleFormat: it reads signed bytes as unsigned, and unsigned 32-bit values as signed.
_MISREAD_TIFF_TYPES = {("L", 2): np.int8, ("I", 1): np.uint32}


def fitted_shape(height: int, width: int, channels: int, longest: int) -> tuple[int, int, int]:
    scale = min(1.0, longest / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale)), channels


def bands(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Strips from top to bottom, each with its first row, so that a conversion needs little memory."""
    rows = max(1, _BAND_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _black_and_white(lowest: float, highest: float) -> tuple[float, float]:
    """The first usual scale that holds the values and that they fill a sixteenth of, or else their own range."""
    for white in WHITES:
        if lowest >= 0 and white / 16 <= highest <= white:
            return 0, white
    if lowest < highest:
        return lowest, highest
    return 0, highest if highest > 0 else 1


def _to_eight_bits(image: Image.Image, name: object) -> Image.Image:
    """Scales integer and float images, which Pillow's own conversion would clip."""
    tags = getattr(image, "tag_v2", None)
    sample_format = 0 if tags is None else tags.get(ExifTags.Base.SampleFormat, (1,))[0]
    true_type = _MISREAD_TIFF_TYPES.get((image.mode, sample_format))
    if not image.mode.startswith(("I", "F")) and true_type is None:
        return image

    def values(band: Image.Image) -> np.ndarray:
        return np.asarray(band).astype(true_type or np.float64).astype(np.float64, copy=False)

    extremes = np.array([(part.min(), part.max()) for part in (values(band) for _, band in bands(image))])
    if not np.isfinite(extremes).all():
        raise OddlError(f"{name}: some of its pixels are NaN or infinite. Replace them with numbers")
    black, white = _black_and_white(extremes.min(), extremes.max())
    scaled = Image.new("L", image.size)
    for top, band in bands(image):
        levels = (values(band) - black) * 256 / (white - black)  # of 16 bits, this keeps exactly the upper 8
        scaled.paste(Image.fromarray(levels.clip(0, 255).astype(np.uint8)), (0, top))
    return scaled


def flattened(image: Image.Image, mode: str) -> Image.Image:
    """In the mode L or RGB, on white. An image that is so already is not copied."""
    image = _to_eight_bits(image, "an image")
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    flat = Image.new(mode, image.size)
    for top, band in bands(image):  # the colour under transparent pixels is arbitrary
        on_white = Image.alpha_composite(Image.new("RGBA", band.size, "white"), band.convert("RGBA"))
        flat.paste(on_white.convert(mode), (0, top))
    return flat


def conform(image: Image.Image, shape: Sequence[int]) -> np.ndarray:
    """uint8 of `shape`, (H, W, 1 or 3), by area averaging."""
    image = flattened(image, "L" if shape[2] == 1 else "RGB")
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BOX)).reshape(shape)


def from_array(pixels: np.ndarray) -> Image.Image:
    """(H, W, C) as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _too_large(name: object) -> OddlError:
    return OddlError(f"{name}: this image is beyond the limit of {MOST_PIXELS:,} pixels. Shrink it, or cut it up")


@contextlib.contextmanager
def _explaining_failure(name: object) -> Iterator[None]:
    try:
        yield
    except (OddlError, MemoryError, Warning):
        raise
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except Exception as error:  # Pillow's readers raise many kinds for a damaged file
        raise OddlError(f"{name}: not a readable image ({error})") from None


def _turn(image: Image.Image, name: object) -> Image.Transpose | None:
    """Reads the orientation alone. `ImageOps.exif_transpose` writes every tag again, and fails on a mistyped one."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow raises many kinds for damaged tags
        orientation = None
    if not isinstance(orientation, numbers.Number):
        warn(f"{name}: its EXIF orientation cannot be read, so the image is not turned")
    return _TURNS.get(orientation)


def decoded(image: Image.Image, name: object) -> Image.Image:
    """Upright, with 8 bits to a channel. Its size is checked before any pixel is read."""
    if image.width * image.height > MOST_PIXELS:
        raise _too_large(name)
    if not image.width or not image.height:
        raise OddlError(f"{name}: this image has no pixels")
    is_deep_colour = image.mode in ("RGB", "RGBA") and ";16" in str(getattr(image, "tile", ""))
    with _explaining_failure(name):
        image.load()
    if is_deep_colour and max(np.asarray(band)[..., :3].max() for _, band in bands(image)) < 16:
        warn(f"{name}: of 16-bit colour only the upper 8 bits are read, and they are nearly black. Save it with 8 bits")
    turn = _turn(image, name)
    image = _to_eight_bits(image, name)
    return image if turn is None else image.transpose(turn)


def open_image(source: Path | IO[bytes]) -> Image.Image:
    with _explaining_failure(source):
        # `decoded` refuses any image that Pillow would warn of.
        with _OPENING, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(source)
        with image:
            return decoded(image, source)


def read_image(source: Path | IO[bytes], shape: Sequence[int]) -> np.ndarray:
    return conform(open_image(source), shape)
