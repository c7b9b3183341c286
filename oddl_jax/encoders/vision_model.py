"""ViT and DINOv2: one Flax module, what their files declare, and their weights."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from oddl_jax.encoders.image_model import ImageModel, pixel_moments, read_preprocessing
from oddl_jax.encoders.model_files import FORMATS, ModelFiles
from oddl_jax.encoders.rows import Framing
from oddl_jax.encoders.transformer import Layout, Linear, layer_norm, run_layers
from oddl_jax.encoders.weights import Parameters, Weights
from oddl_jax.errors import OddlError

LAYER_SCALES = {"attention_out": "layer_scale1", "down": "layer_scale2"}


class VisionTransformer(nn.Module):
    layout: Layout
    patch: int
    pixel_mean: tuple[float, ...]  # for each channel, on the scale of 0 to 255
    pixel_deviation: tuple[float, ...]
    with_mean_patch: bool

    @nn.compact
    def __call__(self, pixels: Array, prompts: Array | None = None) -> Array:
        """uint8 (N, H, W, 3) -> the class token (N, width), or that and the mean patch (N, 2 width).

        `prompts` (N, P, width) are further tokens, which have no position and are not pooled.
        """
        width = self.layout.width
        count = len(pixels)
        rows = pixels.shape[1] // self.patch
        columns = pixels.shape[2] // self.patch
        x = pixels[:, : rows * self.patch, : columns * self.patch].astype(jnp.float32)
        x = (x - jnp.array(self.pixel_mean)) / jnp.array(self.pixel_deviation)
        patches = x.reshape(count, rows, self.patch, columns, self.patch, 3).swapaxes(2, 3)
        # Neighbouring pixels differ by less than bfloat16 resolves, and this product is small.
        tokens = Linear(width, "float32", name="patches")(patches.reshape(count, rows * columns, -1))

        class_token = self.param("class_token", nn.initializers.normal(0.02), (width,))
        positions = self.param("positions", nn.initializers.normal(0.02), (1 + rows * columns, width))
        tokens = jnp.concatenate([jnp.broadcast_to(class_token, (count, 1, width)), tokens], 1) + positions
        if prompts is not None:
            tokens = jnp.concatenate([tokens, prompts], 1)
        tokens = layer_norm(self.layout, "norm")(run_layers(self.layout, tokens))[:, : len(positions)]
        if self.with_mean_patch:
            return jnp.concatenate([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
        return tokens[:, 0]


class VisionModel(ImageModel):
    def __init__(self, files: ModelFiles, config: dict[str, Any], precision: str, crop: bool) -> None:
        self._architecture = config["model_type"]
        self._qkv_bias = config.get("qkv_bias", True)
        is_dinov2 = self._architecture == "dinov2"
        preprocessing = read_preprocessing(files, config)
        if is_dinov2 and isinstance(preprocessing["size"], int):
            preprocessing["size"] = {"shortest_edge": preprocessing["size"]}
        self.framing = _framing(files.name, preprocessing, crop)
        layout = _dinov2_layout(config, precision) if is_dinov2 else Layout.of(config, precision, norm_first=True)
        mean, deviation = pixel_moments(preprocessing)
        # Each model's features are those that its own classification head reads.
        module = VisionTransformer(layout, int(config["patch_size"]), mean, deviation, with_mean_patch=is_dinov2)
        super().__init__(files, module, layout.width * (2 if is_dinov2 else 1))

    def _read_variables(self) -> Parameters:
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
            "layers": [self._layer(weights, index) for index in range(self.module.layout.depth)],
            "norm": weights.norm("layernorm"),
        }
        return weights.placed(parameters, self.module, self.black_images(1))

    def _layer(self, weights: Weights, index: int) -> Parameters:
        path = f"encoder.layer.{index}"
        gated_names = FORMATS["layer_names"]["gated"] if self.module.layout.gated else {}
        layer = weights.layer(path, FORMATS["layer_names"][self._architecture] | gated_names, qkv_bias=self._qkv_bias)
        if self._architecture == "dinov2":
            # LayerScale multiplies each output of a linear map by a constant, so it folds into that map.
            for part, scale in LAYER_SCALES.items():
                factors = self._layer_scales[f"block_{index}", part] = weights[f"{path}.{scale}.lambda1"]
                layer[part] = {name: values * factors for name, values in layer[part].items()}
        return layer


def _dinov2_layout(config: dict[str, Any], precision: str) -> Layout:
    hidden = int(config["hidden_size"] * config.get("mlp_ratio", 4))
    config = {"layer_norm_eps": 1e-6} | config | {"intermediate_size": hidden}
    if gated := config.get("use_swiglu_ffn", False):
        config |= {"intermediate_size": 8 * math.ceil(hidden * 2 // 3 / 8), "hidden_act": "silu"}
    return Layout.of(config, precision, norm_first=True, gated=gated)


def _height_and_width(size: int | dict[str, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


def _framing(model: str, preprocessing: dict[str, Any], crops: bool) -> Framing:
    size = preprocessing["size"]
    keeps_proportions = isinstance(size, dict) and size.get("shortest_edge") is not None
    resize = size["shortest_edge"] if keeps_proportions else _height_and_width(size)
    crop = _height_and_width(preprocessing["crop_size"]) if preprocessing.get("do_center_crop") else resize
    if not preprocessing["do_resize"] or isinstance(crop, int) or np.any(np.greater(crop, resize)):
        raise OddlError(f"{model}: its preprocessor_config.json must resize every image to fill one fixed size")
    return Framing(resize if crops else crop, crop, Image.Resampling(preprocessing["resample"]))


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
