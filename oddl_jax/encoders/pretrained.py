"""From a name on the Hugging Face hub, or a folder, to an encoder."""

import importlib.util
import os
from collections.abc import Mapping
from typing import Any

from oddl_jax.encoders import text_model, transformer, vision_model
from oddl_jax.encoders.encoder import CacheChoice, Encoder, digest
from oddl_jax.encoders.model_files import ModelFiles
from oddl_jax.errors import OddlError

REQUIRED_PACKAGES = ("huggingface_hub", "safetensors", "tokenizers")
# Raise it if the same files come to give other features: caches and stored runs then stop matching.
FEATURES_VERSION = 1


def load_encoder(
    name: str | os.PathLike,
    revision: str | None = None,
    *,
    prompt: str | None = None,
    crop: bool = True,
    precision: str = "auto",
    cache: CacheChoice = True,
) -> Encoder:
    """A pretrained encoder. Its network is built only when a row is missing from the cache.

    Args:
        name: a model of the Hugging Face hub, such as "facebook/dinov2-small", or a folder that holds one.
        revision: a branch, tag or commit of the hub's model.
        prompt: put before every text, in place of the model's own.
        crop: False resizes the whole of an image to the network's size, where the model would cut off its margin.
        precision: of the operands of products: "float32", "bfloat16", or "auto" for the faster on this hardware.
        cache: False for none, or a folder in place of the user's cache folder.
    """
    if missing := [package for package in REQUIRED_PACKAGES if importlib.util.find_spec(package) is None]:
        raise OddlError(f"pretrained encoders need {', '.join(missing)}: pip install 'oddl_jax[encoders]'")
    if precision == "auto":
        precision = transformer.fastest_precision()
    if precision not in transformer.PRECISIONS:
        raise OddlError(f"an encoder's precision is auto, {' or '.join(transformer.PRECISIONS)}, not {precision!r}")
    files = ModelFiles(name, revision)
    try:
        model = _model(files, precision, prompt, crop)
    except OddlError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise OddlError(f"{files.name}: a setting in its JSON files is missing or malformed ({error!r})") from None
    settings = [FEATURES_VERSION, files.digests]
    if not crop:
        settings.append("uncropped")
    identity = {
        "source": "folder" if files.revision is None else "hub",
        "name": files.name,
        "revision": files.revision,
        "kind": model.kind,
        "size": model.size,
        "weights": files.fetch_weights(),
        "settings": digest(settings),
        "prompt": model.prompt,
        "crop": crop,
    }
    return Encoder(identity, model.compute, cache, precision)


def restore_encoder(stored: Mapping[str, Any], *, precision: str = "auto", cache: CacheChoice = True) -> Encoder:
    """The encoder whose identity a run stored, at the revision it had then, or an OddlError that says why not."""
    if stored["source"] == "function":
        raise OddlError(f"the run's encoder is the Python function {stored['name']}: pass it again, from Python")
    if stored["source"] == "folder" and not os.path.isdir(stored["name"]):
        raise OddlError(f"the run's encoder was in {stored['name']}, which is gone: put it back, or name a copy of it")
    encoder = load_encoder(
        stored["name"],
        stored["revision"],
        prompt=stored["prompt"],
        crop=stored["crop"],
        precision=precision,
        cache=cache,
    )
    encoder.check(stored)
    return encoder


def _model(
    files: ModelFiles, precision: str, prompt: str | None, crop: bool
) -> vision_model.VisionModel | text_model.TextModel:
    config = files.json("config.json")
    if config.get("auto_map"):
        raise OddlError(f"{files.name}: it runs code of its own (auto_map in config.json), and remote code is refused")
    architecture = config.get("model_type")
    model: vision_model.VisionModel | text_model.TextModel
    if architecture in vision_model.LAYER_NAMES:
        if prompt:
            raise OddlError(f"{files.name} encodes images, and takes no prompt")
        model = vision_model.VisionModel(files, config, precision, crop)
    elif architecture in text_model.ARCHITECTURES:
        if not crop:
            raise OddlError(f"{files.name} encodes texts, and `crop` is for images")
        model = text_model.TextModel(files, config, precision, prompt)
    else:
        raise OddlError(
            f"{files.name}: its architecture is {architecture or 'not named in config.json'}. Those supported are "
            f"{', '.join(vision_model.LAYER_NAMES)} for images, and {', '.join(text_model.ARCHITECTURES)} for text"
        )
    if (activation := model.module.layout.activation) not in transformer.ACTIVATIONS:
        supported = ", ".join(transformer.ACTIVATIONS)
        raise OddlError(f"{files.name}: its activation is {activation}. Those supported are {supported}")
    return model
