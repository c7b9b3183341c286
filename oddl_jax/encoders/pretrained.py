"""From a name on the Hugging Face hub, or a folder, to an encoder."""

import functools
import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from oddl_jax import forks
from oddl_jax.encoders import resnet_model, text_model, transformer, vision_model
from oddl_jax.encoders.encoder import CacheChoice, Computed, Encoder, digest
from oddl_jax.encoders.image_model import ImageModel
from oddl_jax.encoders.model_files import FORMATS, ModelFiles
from oddl_jax.errors import OddlError
from oddl_jax.kernels.compiling import keep_compiled_code

REQUIRED_PACKAGES = ("huggingface_hub", "safetensors", "tokenizers")
Model = ImageModel | text_model.TextModel
IMAGE_MODELS = {"dinov2": vision_model.VisionModel, "vit": vision_model.VisionModel, "resnet": resnet_model.ResNetModel}


class Request(NamedTuple):
    """The arguments of `load_encoder`."""

    name: str | os.PathLike
    revision: str | None = None
    prompt: str | None = None
    crop: bool = True
    precision: str = "auto"
    cache: CacheChoice = True


class PretrainedEncoder(Encoder):
    """`stored` is a run's identity: the model's files are read as they were for that run.

    It may list `readings`, options of `_read`, of which one gives its digest of `settings`.
    """

    def __init__(self, request: Request, stored: Mapping[str, Any] | None = None) -> None:
        forks.check()
        if missing := [package for package in REQUIRED_PACKAGES if importlib.util.find_spec(package) is None]:
            raise OddlError(f"pretrained encoders need {', '.join(missing)}: pip install 'oddl_jax[encoders]'")
        precision = transformer.fastest_precision() if request.precision == "auto" else request.precision
        if precision not in transformer.PRECISIONS:
            raise OddlError(f"an encoder's precision is auto, {' or '.join(transformer.PRECISIONS)}, not {precision!r}")
        self.precision = precision
        self._request = request._replace(precision=precision)

        keep_compiled_code()
        files = ModelFiles(request.name, request.revision)
        for reading in (stored or {}).get("readings", [{}]):
            self.model, settings = _read(files, self._request, **reading)
            if stored and settings == stored["settings"]:
                break
        identity: dict[str, Any] = {
            "source": "folder" if files.revision is None else "hub",
            "name": files.name,
            "revision": files.revision,
            "kind": self.model.kind,
            "size": self.model.size,
            "weights": files.fetch_weights(),
            "settings": settings,
            "prompt": self.model.prompt,
            "crop": request.crop,
        }
        identity |= {"readings": [reading]} if reading else {}
        super().__init__(identity, self._compute_here, request.cache, precision)

    def _compute_here(self, rows: list[Any]) -> Iterator[Computed]:
        forks.check()
        return self.model.compute(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the model, and holds no weights."""
        return functools.partial(restore_encoder, precision=self.precision, cache=self._request.cache), (self.identity,)

    def for_run(self, stored: Mapping[str, Any]) -> Encoder:
        if stored["settings"] == self.identity["settings"]:
            return self
        request = self._request._replace(name=self.identity["name"], revision=self.identity["revision"])
        return PretrainedEncoder(request, stored)


def load_encoder(
    name: str | os.PathLike,
    revision: str | None = None,
    *,
    prompt: str | None = None,
    crop: bool = True,
    precision: str = "auto",
    cache: CacheChoice = True,
) -> Encoder:
    """Loads a pretrained image or text model as an encoder. It needs the extra `oddl_jax[encoders]`.

    The network is built only when a row's features are missing from the cache.

    Args:
      name: a model on the Hugging Face hub, such as "facebook/dinov2-small", or a folder that holds one.
      revision: a branch, tag or commit of the hub's model.
      prompt: a prefix for every text, in place of the model's own.
      crop: whether to crop an image's margin as the model's own preprocessing does. With False, the whole image is
        resized to the network's input size.
      precision: the type of the operands of matrix products: "float32", "bfloat16", or "auto" for the faster on this
        hardware.
      cache: where features are cached: True for the user's cache folder, another folder, or False for nowhere.

    Returns:
      The encoder, to pass as `encoder` to `train` or an estimator.
    """
    return PretrainedEncoder(Request(name, revision, prompt, crop, precision, cache))


def restore_encoder(stored: Mapping[str, Any], *, precision: str = "auto", cache: CacheChoice = True) -> Encoder:
    """The encoder whose identity a run stored, at the revision it had then, or an OddlError that says why not."""
    if stored["source"] == "function":
        raise OddlError(f"the run's encoder is the Python function {stored['name']}: pass it again, from Python")
    if stored["source"] == "folder" and not os.path.isdir(stored["name"]):
        raise OddlError(f"the run's encoder was in {stored['name']}, which is gone: put it back, or name a copy of it")
    request = Request(stored["name"], stored["revision"], stored["prompt"], stored["crop"], precision, cache)
    encoder = PretrainedEncoder(request, stored)
    encoder.check(stored)
    return encoder


def _read(files: ModelFiles, request: Request, options: bool = True, unhashed: Sequence[str] = ()) -> tuple[Model, str]:
    """The model, and the digest of all that decides its features, beside its weights and the `unhashed` files.

    For `options`, see `sentence_settings.read`.
    """
    try:
        model = _supported_model(files, request, options)
    except OddlError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise OddlError(f"{files.name}: a setting in its JSON files is missing or malformed ({error!r})") from None
    hashed = {file: content for file, content in files.digests.items() if file not in unhashed}
    # The same files can give two sets of features: with their options, and without. Stored runs depend on this digest.
    deciding = [2 if model.has_options else 1, hashed]
    return model, digest(deciding if request.crop else [*deciding, "uncropped"])


def _supported_model(files: ModelFiles, request: Request, options: bool) -> Model:
    config = files.json("config.json")
    if config.get("auto_map"):
        raise OddlError(f"{files.name}: it runs code of its own (auto_map in config.json), and remote code is refused")
    architecture = config.get("model_type")
    model: Model
    if architecture in IMAGE_MODELS:
        if request.prompt:
            raise OddlError(f"{files.name} encodes images, and takes no prompt")
        model = IMAGE_MODELS[architecture](files, config, request.precision, request.crop)
    elif architecture in FORMATS["text"]:
        if not request.crop:
            raise OddlError(f"{files.name} encodes texts, and `crop` is for images")
        model = text_model.TextModel(files, config, request.precision, request.prompt, options)
    else:
        raise OddlError(
            f"{files.name}: its architecture is {architecture or 'not named in config.json'}. Those supported are "
            f"{', '.join(IMAGE_MODELS)} for images, and {', '.join(FORMATS['text'])} for text"
        )
    if (activation := model.module.layout.activation) not in transformer.ACTIVATIONS:
        supported = ", ".join(transformer.ACTIVATIONS)
        raise OddlError(f"{files.name}: its activation is {activation}. Those supported are {supported}")
    return model
