"""What pretrained image models share: their preprocessor_config.json, and their batches."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from oddl_jax.encoders.encoder import Computed, in_batches
from oddl_jax.encoders.model_files import FORMATS, ModelFiles
from oddl_jax.encoders.rows import Framing, ImageRow, framed
from oddl_jax.encoders.weights import PretrainedModel
from oddl_jax.errors import OddlError

CPU_BATCH = 4  # larger batches are no faster
ACCELERATOR_BATCH = 64
# What `transformers` assumes for what preprocessor_config.json omits, unless an architecture has its own.
_DEFAULTS = {"rescale_factor": 1 / 255, "image_mean": 0.5, "image_std": 0.5}
_DEFAULTS |= dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True)


def read_preprocessing(files: ModelFiles, config: dict[str, Any]) -> dict[str, Any]:
    if config.get("num_channels", 3) != 3:
        raise OddlError(f"{files.name}: only models of three colour channels are supported")
    declared = files.json("preprocessor_config.json")
    defaults = _DEFAULTS | FORMATS["image"][config["model_type"]]
    return defaults | {key: value for key, value in declared.items() if value is not None}


def pixel_moments(preprocessing: dict[str, Any]) -> list[tuple[float, ...]]:
    """The mean and the deviation of each channel, on the scale of 0 to 255."""
    scale = preprocessing["rescale_factor"] if preprocessing["do_rescale"] else 1
    moments = (preprocessing["image_mean"], preprocessing["image_std"]) if preprocessing["do_normalize"] else (0, 1)
    return [tuple(np.full(3, moment) / scale) for moment in moments]


class ImageModel(PretrainedModel):
    kind = "image"
    framing: Framing

    def compute(self, rows: list[ImageRow]) -> Iterator[Computed]:
        batch_size = CPU_BATCH if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        return in_batches(functools.partial(self._features, batch_size), batch_size, rows)

    def _features(self, batch_size: int, rows: list[ImageRow]) -> np.ndarray:
        pixels = self.black_images(batch_size)
        pixels[: len(rows)] = framed(rows, self.framing)
        return self.run(pixels)[: len(rows)]

    def black_images(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.framing.crop, 3), np.uint8)
