"""A pretrained ResNet (He et al. 2016): a Flax module, what its files declare, and its weights.

Each batch norm is folded into the convolution before it.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from PIL import Image

from oddl_jax.encoders.image_model import ImageModel, pixel_moments, read_preprocessing
from oddl_jax.encoders.model_files import ModelFiles
from oddl_jax.encoders.rows import Framing
from oddl_jax.encoders.transformer import ACTIVATIONS, Linear
from oddl_jax.encoders.weights import Parameters, Weights
from oddl_jax.errors import OddlError

BATCH_NORM_EPSILON = 1e-5
BOTTLENECK_REDUCTION = 4
SMALLEST_UNCROPPED_SIDE = 384


class Convolution(NamedTuple):
    features: int
    side: int  # of the kernel
    stride: int = 1


class BlockLayout(NamedTuple):
    convolutions: tuple[Convolution, ...]
    shortcut: Convolution | None  # None is the identity


class ResNetLayout(NamedTuple):
    stem_width: int
    blocks: tuple[BlockLayout, ...]
    activation: str
    precision: str  # of the operands of convolutions; sums and the residual stream are float32


def _windows(x: Array, side: int, stride: int, fill: float = 0) -> list[Array]:
    """(N, H, W, C) -> side² arrays (N, ⌈H / stride⌉, ⌈W / stride⌉, C): the neighbours of each pixel, row by row."""
    count, height, width, channels = x.shape
    margin = (side // 2, side // 2)
    padded = jnp.pad(x, ((0, 0), margin, margin, (0, 0)), constant_values=fill)
    return [
        lax.slice(padded, (0, top, left, 0), (count, top + height, left + width, channels), (1, stride, stride, 1))
        for top in range(side)
        for left in range(side)
    ]


def _convolve(x: Array, convolution: Convolution, precision: str, name: str) -> Array:
    """As one matrix product, which can take an adapter, and whose gradient stays fast inside a loop on a CPU."""
    neighbours = jnp.concatenate(_windows(x, convolution.side, convolution.stride), -1)
    return Linear(convolution.features, precision, name=name)(neighbours)


class Block(nn.Module):
    layout: BlockLayout
    activation: str
    precision: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        activation = ACTIVATIONS[self.activation]
        shortcut = self.layout.shortcut
        residual = _convolve(x, shortcut, self.precision, "shortcut") if shortcut else x
        for index, convolution in enumerate(self.layout.convolutions):
            x = _convolve(activation(x) if index else x, convolution, self.precision, f"convolution_{index}")
        return activation(x + residual)


class ResNet(nn.Module):
    layout: ResNetLayout
    pixel_mean: tuple[float, ...]  # for each channel, on the scale of 0 to 255
    pixel_deviation: tuple[float, ...]

    @nn.compact
    def __call__(self, pixels: Array) -> Array:
        """uint8 (N, H, W, 3), of any height and width -> the mean of the last block's map (N, width)."""
        layout = self.layout
        x = (pixels.astype(jnp.float32) - jnp.array(self.pixel_mean)) / jnp.array(self.pixel_deviation)
        # Neighbouring pixels differ by less than bfloat16 resolves, so the stem is float32.
        x = nn.Conv(layout.stem_width, (7, 7), strides=2, padding=3, precision="highest", name="stem")(x)
        x = ACTIVATIONS[layout.activation](x)
        x = functools.reduce(jnp.maximum, _windows(x, side=3, stride=2, fill=-jnp.inf))  # max pooling
        for index, block in enumerate(layout.blocks):
            x = Block(block, layout.activation, layout.precision, name=f"block_{index}")(x)
        return x.mean((1, 2))


class ResNetModel(ImageModel):
    def __init__(self, files: ModelFiles, config: dict[str, Any], precision: str, crop: bool) -> None:
        preprocessing = read_preprocessing(files, config)
        self.framing = _framing(files.name, preprocessing, crop)
        self._blocks = dict(_blocks(config))
        activation = config.get("hidden_act", "relu")
        layout = ResNetLayout(config["embedding_size"], tuple(self._blocks.values()), activation, precision)
        mean, deviation = pixel_moments(preprocessing)
        super().__init__(files, ResNet(layout, mean, deviation), layout.blocks[-1].convolutions[-1].features)

    def _read_variables(self) -> Parameters:
        weights = Weights(self._files, "resnet")
        stem = _folded(weights, "embedder.embedder")
        parameters = {"stem": stem | {"kernel": stem["kernel"].reshape(7, 7, 3, -1)}}
        for index, (path, block) in enumerate(self._blocks.items()):
            names = {f"convolution_{place}": f"layer.{place}" for place in range(len(block.convolutions))}
            if block.shortcut:
                names["shortcut"] = "shortcut"
            folded = {ours: _folded(weights, f"{path}.{theirs}") for ours, theirs in names.items()}
            parameters[f"block_{index}"] = folded
        return weights.placed(parameters, self.module, self.black_images(1))


def _folded(weights: Weights, path: str) -> Parameters:
    """A convolution and its batch norm, as one kernel (side × side × inputs, outputs) and a bias."""
    norm = f"{path}.normalization"
    factors = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
    kernel = weights[f"{path}.convolution.weight"]  # (outputs, inputs, side, side)
    return {
        "kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)) * factors,
        "bias": weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factors,
    }


def _blocks(config: dict[str, Any]) -> Iterator[tuple[str, BlockLayout]]:
    """Each with the path of its tensors."""
    inputs = config["embedding_size"]
    for stage, (outputs, depth) in enumerate(zip(config["hidden_sizes"], config["depths"], strict=True)):
        downsamples = stage > 0 or config.get("downsample_in_first_stage", False)
        for index in range(depth):
            stride = 2 if downsamples and index == 0 else 1
            shortcut = Convolution(outputs, 1, stride) if inputs != outputs or stride > 1 else None
            block = BlockLayout(_convolutions(config, outputs, stride), shortcut)
            yield f"encoder.stages.{stage}.layers.{index}", block
            inputs = outputs


def _convolutions(config: dict[str, Any], outputs: int, stride: int) -> tuple[Convolution, ...]:
    layer_type = config.get("layer_type", "bottleneck")
    if layer_type == "basic":
        return Convolution(outputs, 3, stride), Convolution(outputs, 3)
    if layer_type != "bottleneck":
        raise ValueError(f"layer_type is {layer_type}, not basic or bottleneck")
    narrow = outputs // BOTTLENECK_REDUCTION
    first_stride, second_stride = (stride, 1) if config.get("downsample_in_bottleneck") else (1, stride)
    return Convolution(narrow, 1, first_stride), Convolution(narrow, 3, second_stride), Convolution(outputs, 1)


def _framing(model: str, preprocessing: dict[str, Any], crop: bool) -> Framing:
    processor = preprocessing.get("image_processor_type") or preprocessing.get("feature_extractor_type", "ConvNext")
    is_usual = processor.startswith("ConvNext") and preprocessing["do_resize"] and 0 < preprocessing["crop_pct"] <= 1
    if not is_usual or preprocessing.get("do_center_crop"):
        raise OddlError(
            f"{model}: a ResNet's preprocessor_config.json must be that of a ConvNext processor, which resizes every "
            "image and crops it only by a crop_pct of at most 1"
        )
    size = preprocessing["size"]
    side = size if isinstance(size, int) else size["shortest_edge"]
    is_cropped = crop and side < SMALLEST_UNCROPPED_SIDE
    resize = int(side / preprocessing["crop_pct"]) if is_cropped else (side, side)
    return Framing(resize, (side, side), Image.Resampling(preprocessing["resample"]))
