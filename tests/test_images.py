"""From a file or a Pillow image to pixels: depth, orientation and size."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

from oddl_jax import OddlError, function_encoder, images
from oddl_jax.encoders import encoder as encoder_module

pytestmark = pytest.mark.filterwarnings("error")
SIDE = 16
LEVELS = np.arange(256).reshape(SIDE, SIDE)
ORIENTATION = 274


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    monkeypatch.setattr(images, "_BAND_PIXELS", 3 * SIDE)


def pixels_encoder(**options):
    return function_encoder(lambda batch: batch[..., 0].reshape(len(batch), -1), "image", side=SIDE, **options)


def seen(path):
    """Its grey levels, which must be the same as a file and as a Pillow image, with and without an encoder."""
    plain = images.read_image(path, (SIDE, SIDE, 1))[..., 0]
    with Image.open(path) as image:
        assert (pixels_encoder().encode([path, image]).features == plain.ravel()).all()
    return plain


@pytest.mark.parametrize(
    "dtype, values, expected",
    [
        ("uint8", LEVELS // 64, LEVELS // 64),
        ("uint16", LEVELS * 257, LEVELS),
        ("uint16", LEVELS * 256 + 255, LEVELS),
        (">u2", LEVELS * 40, LEVELS * 40 >> 8),
        ("uint16", LEVELS * 16 + 15, LEVELS),
        ("uint16", LEVELS * 4, LEVELS),
        ("uint16", LEVELS, LEVELS),
        ("int32", LEVELS, LEVELS),
        ("int32", LEVELS % 2, LEVELS % 2 * 255),
        ("int32", LEVELS * 10**6, LEVELS),
        ("int32", LEVELS * 8 - 1000, LEVELS),
        ("int32", LEVELS * 0, LEVELS * 0),
        ("int32", LEVELS * 0 - 5, LEVELS * 0),
        ("float32", LEVELS / 255, LEVELS),
        ("float32", LEVELS // 2 / 255, LEVELS // 2),
        ("float32", LEVELS, LEVELS),
        ("float32", LEVELS / 200, LEVELS),
        ("float32", LEVELS * 1e-9, LEVELS),
        ("float32", LEVELS / 128 - 1, LEVELS),
    ],
)
def test_any_depth_is_scaled_by_one_rule(tmp_path, dtype, values, expected):
    Image.fromarray(values.astype(dtype)).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(seen(tmp_path / "a.tif"), expected)


@pytest.mark.parametrize("dtype, values", [("i1", LEVELS - 128), ("<i2", LEVELS * 9 - 999), ("<u4", LEVELS * 2**24)])
def test_the_sign_of_a_tiff_is_followed(tmp_path, dtype, values):
    pixels = values.astype(dtype)
    sample_format = 1 if pixels.dtype.kind == "u" else 2
    tags = {256: SIDE, 257: SIDE, 258: 8 * pixels.itemsize, 262: 1, 273: 8, 279: pixels.nbytes, 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + pixels.nbytes)
    (tmp_path / "a.tif").write_bytes(header + pixels.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4))
    np.testing.assert_array_equal(seen(tmp_path / "a.tif"), LEVELS)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_pixel_that_is_no_number_is_refused(tmp_path, value):
    Image.fromarray(np.where(LEVELS == 200, value, 0.5).astype("float32")).save(tmp_path / "a.tif")
    with pytest.raises(OddlError, match=r"a\.tif: some of its pixels are NaN or infinite"):
        pixels_encoder().encode([tmp_path / "a.tif"])


def test_features_of_an_earlier_decoding_are_not_reused(tmp_path, monkeypatch):
    Image.fromarray(LEVELS.astype("int32")).save(tmp_path / "a.tif")
    with monkeypatch.context() as patch:
        patch.setattr(encoder_module, "DECODING_VERSION", 1)
        pixels_encoder(version="1", cache=tmp_path).encode([tmp_path / "a.tif"])
    assert pixels_encoder(version="1", cache=tmp_path).encode([tmp_path / "a.tif"]).computed == 1


def save_with_tags(path, *entries):
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(entries) + bytes(4)
    Image.fromarray(LEVELS.astype("uint8")).save(path, exif=exif, quality=100, lossless=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("tag, kind", [(282, 2), (283, 7), (296, 2), (305, 3), (306, 11)])
def test_a_mistyped_tag_does_not_stop_an_image_from_being_turned(tmp_path, suffix, tag, kind):
    path = tmp_path / f"a.{suffix}"
    save_with_tags(path, struct.pack("<HHII", ORIENTATION, 3, 1, 6), struct.pack("<HHI4s", tag, kind, 1, b"9"))
    np.testing.assert_allclose(seen(path), np.rot90(LEVELS, -1), atol=2)


def test_an_unreadable_orientation_costs_a_warning(tmp_path):
    save_with_tags(tmp_path / "text.png", struct.pack("<HHI4s", ORIENTATION, 2, 3, b"up"))
    Image.fromarray(LEVELS.astype("uint8")).save(tmp_path / "noise.png", exif=b"Exif\0\0no tags here")
    for name in ("text.png", "noise.png"):
        with pytest.warns(UserWarning, match=f"{name}: its EXIF orientation cannot be read"):
            np.testing.assert_array_equal(seen(tmp_path / name), LEVELS)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_each_orientation_is_undone_once(tmp_path, suffix, orientation):
    turned = [LEVELS, LEVELS[:, ::-1], LEVELS[::-1, ::-1], LEVELS[::-1]]
    stored = [*turned, *(pixels.T for pixels in turned)][orientation - 1]
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    Image.fromarray((stored * 257).astype("uint16")).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(seen(tmp_path / f"a.{suffix}"), LEVELS)


def write_png(path, side, depth, rows=b""):
    """In colour. Without `rows` it is only a header."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, depth, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_12_bit_colour_is_not_darkened_in_silence(tmp_path):
    write_png(tmp_path / "a.png", 2, 16, (b"\0" + struct.pack(">H", 4000) * 6) * 2)
    with pytest.warns(UserWarning, match="nearly black"):
        pixels_encoder().encode([tmp_path / "a.png"])


@pytest.mark.parametrize("side", [9435, 10_000, 60_000])
def test_a_large_image_is_refused_from_its_header(tmp_path, side):
    write_png(tmp_path / "a.png", side, 8)
    with pytest.raises(OddlError, match=r"a\.png: this image is beyond the limit of 89,000,000 pixels"):
        pixels_encoder().encode([tmp_path / "a.png"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "F"])
@pytest.mark.long
def test_a_large_image_is_held_at_most_twice(tmp_path, mode):
    Image.new(mode, (5000, 5000), 1).save(tmp_path / "a.tif", compression="packbits")
    script = r"""import pathlib, re, sys
from oddl_jax import function_encoder
peak = lambda: 1024 * int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])
encoder = function_encoder(lambda batch: batch.mean((1, 2)), "image")
before = peak()
encoder.encode([sys.argv[1]], progress=False)
print(peak() - before)"""
    used = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.tif"], cwd=ROOT))
    assert used < 10 * 5000**2  # Pillow takes 4 bytes for a pixel
