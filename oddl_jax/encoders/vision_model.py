"""A pretrained image model: what its files declare, its weights, and its batches."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from PIL import Image

from oddl_jax.encoders import image_rows
from oddl_jax.encoders.encoder import Computed
from oddl_jax.encoders.model_files import ModelFiles
from oddl_jax.encoders.transformer import Layout
from oddl_jax.encoders.vision_network import VisionTransformer
from oddl_jax.encoders.weights import Parameters, Weights
from oddl_jax.errors import OddlError

CPU_BATCH = 4  # larger batches are no faster
ACCELERATOR_BATCH = 64

_ATTENTION = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "attention_out": "attention.output.dense",
}
LAYER_NAMES = {
    "dinov2": _ATTENTION
    | {"attention_norm": "norm1", "feed_forward_norm": "norm2", "up": "mlp.fc1", "down": "mlp.fc2"},
    "vit": _ATTENTION
    | {
        "attention_norm": "layernorm_before",
        "feed_forward_norm": "layernorm_after",
        "up": "intermediate.dense",
        "down": "output.dense",
    },
}
GATED_NAMES = {"up": "mlp.weights_in", "down": "mlp.weights_out"}
# What `transformers` assumes for what preprocessor_config.json omits.
PREPROCESSING_DEFAULTS: dict[str, dict[str, Any]] = {
    "dinov2": {
        "size": {"shortest_edge": 224},
        "resample": Image.Resampling.BICUBIC,
        "do_center_crop": True,
        "crop_size": 224,
        "image_mean": (0.48145466, 0.4578275, 0.40821073),
        "image_std": (0.26862954, 0.26130258, 0.27577711),
    },
    "vit": {"size": 224, "resample": Image.Resampling.BILINEAR, "image_mean": 0.5, "image_std": 0.5},
}


class VisionModel:
    kind = "image"
    prompt = ""
    has_options = False

    def __init__(self, files: ModelFiles, config: dict[str, Any], precision: str, crop: bool) -> None:
        self._files = files
        self._architecture = config["model_type"]
        self._qkv_bias = config.get("qkv_bias", True)
        if config.get("num_channels", 3) != 3:
            raise OddlError(f"{files.name}: only models of three colour channels are supported")
        declared = files.json("preprocessor_config.json")
        preprocessing = PREPROCESSING_DEFAULTS[self._architecture].copy()
        preprocessing.update((key, value) for key, value in declared.items() if value is not None)
        if self._architecture == "dinov2" and isinstance(preprocessing["size"], int):
            preprocessing["size"] = {"shortest_edge": preprocessing["size"]}
        self.framing = _framing(files.name, preprocessing)
        if not crop:
            self.framing = self.framing._replace(resize=self.framing.crop)

        scale = preprocessing.get("rescale_factor", 1 / 255) if preprocessing.get("do_rescale", True) else 1
        normalised = preprocessing.get("do_normalize", True)
        mean = np.broadcast_to(preprocessing["image_mean"] if normalised else 0, 3)
        deviation = np.broadcast_to(preprocessing["image_std"] if normalised else 1, 3)
        # Each model's features are those that its own classification head reads.
        with_mean_patch = self._architecture == "dinov2"
        self.module = VisionTransformer(
            layout=_layout(config, precision),
            patch=int(config["patch_size"]),
            pixel_mean=tuple(mean / scale),
            pixel_deviation=tuple(deviation / scale),
            with_mean_patch=with_mean_patch,
        )
        self.size = self.module.layout.width * (2 if with_mean_patch else 1)
        self._loading = threading.Lock()
        self._apply = jax.jit(self.module.apply)

    def compute(self, rows: list[image_rows.ImageRow]) -> Iterator[Computed]:
        batch_size = CPU_BATCH if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            pixels = np.zeros((batch_size, *self.framing.crop, 3), np.uint8)
            pixels[: len(batch)] = image_rows.framed(batch, self.framing)
            with self._loading:  # or each thread would load weights of its own
                variables = self.variables
            features = np.asarray(self._apply(variables, pixels))
            yield Computed(range(start, start + len(batch)), features[: len(batch)], [False] * len(batch))

    @functools.cached_property
    def variables(self) -> Parameters:
        weights = Weights(self._files, self._architecture)
        kernel = weights["embeddings.patch_embeddings.projection.weight"]  # (width, 3, patch, patch)
        grid = [side // self.module.patch for side in self.framing.crop]
        parameters = {
            "patches": {
                "kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)),
                "bias": weights["embeddings.patch_embeddings.projection.bias"],
            },
            "class_token": weights["embeddings.cls_token"].ravel(),
            "positions": _resized_positions(weights["embeddings.position_embeddings"][0], *grid),
            "layers": [self._layer(weights, f"encoder.layer.{index}") for index in range(self.module.layout.depth)],
            "norm": weights.norm("layernorm"),
        }
        return weights.placed(parameters, self.module, np.zeros((1, *self.framing.crop, 3), np.uint8))

    def _layer(self, weights: Weights, path: str) -> Parameters:
        names = LAYER_NAMES[self._architecture] | (GATED_NAMES if self.module.layout.gated else {})
        layer = weights.layer(path, names, qkv_bias=self._qkv_bias)
        if self._architecture == "dinov2":
            # LayerScale multiplies each output of a linear map by a constant, so it folds into that map.
            for part, factors in _layer_scales(weights, path).items():
                layer[part] = {name: values * factors for name, values in layer[part].items()}
        return layer

    def layer_scales(self) -> dict[tuple[str, str], np.ndarray]:
        """The factors that are folded into a linear map's outputs, by its path in the unrolled network."""
        if self._architecture != "dinov2":
            return {}
        weights = Weights(self._files, self._architecture)
        return {
            (f"block_{index}", part): factors
            for index in range(self.module.layout.depth)
            for part, factors in _layer_scales(weights, f"encoder.layer.{index}").items()
        }


def _layer_scales(weights: Weights, path: str) -> dict[str, np.ndarray]:
    names = {"attention_out": "layer_scale1", "down": "layer_scale2"}
    return {part: weights[f"{path}.{name}.lambda1"] for part, name in names.items()}


def _layout(config: dict[str, Any], precision: str) -> Layout:
    is_dinov2 = config["model_type"] == "dinov2"
    gated = is_dinov2 and config.get("use_swiglu_ffn", False)
    hidden = int(config["hidden_size"] * config.get("mlp_ratio", 4)) if is_dinov2 else config["intermediate_size"]
    if gated:
        hidden = 8 * math.ceil(hidden * 2 // 3 / 8)
    return Layout(
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        hidden=hidden,
        activation="silu" if gated else config.get("hidden_act", "gelu"),
        epsilon=config.get("layer_norm_eps", 1e-6 if is_dinov2 else 1e-12),
        precision=precision,
        norm_first=True,
        gated=gated,
    )


def _height_and_width(size: int | dict[str, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


def _framing(model: str, preprocessing: dict[str, Any]) -> image_rows.Framing:
    size = preprocessing["size"]
    keeps_proportions = isinstance(size, dict) and size.get("shortest_edge") is not None
    resize = size["shortest_edge"] if keeps_proportions else _height_and_width(size)
    crop = _height_and_width(preprocessing["crop_size"]) if preprocessing.get("do_center_crop") else resize
    if not preprocessing.get("do_resize", True) or isinstance(crop, int) or np.any(np.greater(crop, resize)):
        raise OddlError(f"{model}: its preprocessor_config.json must resize every image to fill one fixed size")
    return image_rows.Framing(resize, crop, Image.Resampling(preprocessing["resample"]))


def _bicubic_matrix(old: int, new: int) -> np.ndarray:
    """(new, old): PyTorch's bicubic interpolation. Its kernel (a = −0.75) and edges differ from JAX's and Pillow's."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    distance = np.abs(taps - centres[:, None])
    near = (1.25 * distance - 2.25) * distance**2 + 1
    far = -0.75 * (((distance - 5) * distance + 8) * distance - 4)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), np.where(distance <= 1, near, far))
    return matrix


def _resized_positions(positions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """(1 + side², width) -> (1 + rows × columns, width); the first is the class token's."""
    side = math.isqrt(len(positions) - 1)
    grid = positions[1:].reshape(side, side, -1)
    resized = np.einsum(
        "ri,cj,ijw->rcw", _bicubic_matrix(side, rows), _bicubic_matrix(side, columns), grid, optimize=True
    )
    return np.concatenate([positions[:1], resized.reshape(rows * columns, -1)])
