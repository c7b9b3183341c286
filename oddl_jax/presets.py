"""The named configs, and what each method needs. Imports no JAX, so `--help` is quick."""

import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oddl_jax.errors import OddlError
from oddl_jax.settings import Config


class Method(NamedTuple):
    about: str
    labels: bool | None = True  # whether it takes labels; None for either
    drift: bool = False  # whether it predicts each row before learning it
    shuffled: bool = False


METHODS = {
    "oddl": Method("ODDL; a full memory evicts its oldest rows"),
    "oddl_random": Method("ODDL with random eviction"),
    "oddl_s": Method("ODDL with sample selection (Eq. 33-35)"),
    "oddl_s2": Method("ODDL-S, with new experts copied from the nearest (Eq. 32)"),
    "oddl_u": Method("ODDL without labels (Eq. 36-37)", labels=False),
    "oddl_plus": Method("expansion by description length, and the ridge gate", labels=None),
    "ridge": Method("the ridge gate alone"),
    "finetune": Method("one network and no memory: the lower bound", labels=None),
    "replay": Method("one classifier and a reservoir"),
    "shuffled": Method("replay on the shuffled stream: the upper bound", labels=None, shuffled=True),
    "vae_replay": Method("one VAE and a reservoir", labels=False),
    "mdl_passive": Method("MDL, continuous adaptation", drift=True),
    "mdl_active": Method("MDL, ordered memory of models", drift=True),
    "mdl_mixture": Method("models of several kinds, weighted by code length", drift=True),
}

_MNIST = {"stream.dataset": "mnist"}
_PHOTOS = {
    "expert.classifier": "resnet18",
    "expert.width": 20,
    "expert.stem_stride": 2,
    "expert.minibatch": 32,
    "expert.vae_width": 64,
    "expert.latents": 3,
    "mixture.check_every": 500,
    "mixture.probes": 32,
    "run.evaluations": 5,
    "run.evaluation_rows": 1000,
    "run.checkpoint_seconds": 300.0,
}
_CIFAR10 = _PHOTOS | {"stream.dataset": "cifar10", "memory": 1000, "mixture.threshold": 0.05}
_CIFAR100 = _PHOTOS | {"stream.dataset": "cifar100", "stream.classes_per_task": 5, "memory": 5000}
_MINI_IMAGENET = _CIFAR100 | {"stream.dataset": "mini_imagenet", "stream.image_size": 84, "memory": 10_000}
_FUZZY = {"stream.order": "fuzzy"}
_DENSITY = {
    "method": "oddl_u",
    "stream.labelled": False,
    "stream.classes_per_task": 1,
    "memory": 1500,
    "expert.latents": 20,
    "expert.updates": 6,
    "mixture.threshold": 1.5,
}
_DRIFT = {"method": "mdl_mixture", "stream.order": "drift", "stream.batch_size": 1}

CONFIGS: dict[str, Mapping[str, Any]] = {
    "split_digits": {
        "memory": 120,
        "mixture.check_every": 20,
        "expert.updates": 8,
        "expert.width": 100,
        "expert.vae_width": 100,
        "expert.latents": 8,
    },
    "split_mnist": _MNIST,
    "split_fashion": {"stream.dataset": "fashion_mnist"},
    "split_cifar10": _CIFAR10,
    "split_cifar100": _CIFAR100,
    "split_mini_imagenet": _MINI_IMAGENET,
    "permuted_mnist": _MNIST
    | {
        "stream.order": "permuted",
        "memory": 10_000,
        "expert.width": 100,
        "expert.vae_width": 100,
        "mixture.threshold": 0.05,
        "mixture.check_every": 1000,
    },
    "fuzzy_mnist": _MNIST | _FUZZY,
    "fuzzy_cifar10": _CIFAR10 | _FUZZY,
    "fuzzy_mini_imagenet": _MINI_IMAGENET | _FUZZY,
    "recurring_mnist": _MNIST | {"method": "oddl_plus", "stream.visits": 3},
    "stationary_mnist": _MNIST | {"method": "oddl_plus", "stream.order": "shuffled"},
    "density_mnist": _DENSITY | _MNIST,
    "density_fashion": _DENSITY | {"stream.dataset": "fashion_mnist", "mixture.threshold": 1.0},
    "density_mnist_fashion": _DENSITY | {"stream.dataset": "mnist+fashion_mnist", "memory": 1900},
    "density_cross_domain": _DENSITY | {"stream.dataset": "mnist+fashion_mnist+omniglot", "memory": 2000},
    **{name: _DRIFT | {"stream.dataset": name} for name in ("sea", "weather", "electricity")},
    **{f"{name}_drift": _DRIFT | {"stream.dataset": name} for name in ("abrupt", "incremental", "recurring")},
    "custom": {
        "method": "oddl_plus",
        "stream.dataset": "",
        "stream.order": "file",
        "mixture.max_experts": 64,
    },
    "drift": _DRIFT | {"stream.dataset": ""},
}


def get_config(name: str, changes: Mapping[str, Any] | None = None) -> Config:
    """A named config, or that of a Python file's `get_config()`, with `{"dotted.key": value}` changes."""
    if name.endswith(".py"):
        config = _from_file(Path(name))
    elif name in CONFIGS:
        config = Config(name).override(CONFIGS[name])
    else:
        raise OddlError(f"unknown config {name!r}. The configs are: {', '.join(CONFIGS)}; or give FILE.py")
    return config.override(changes or {})


def _from_file(path: Path) -> Config:
    if not path.is_file():
        raise OddlError(f"{path}: no such config file")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        raise OddlError(f"{path}: its get_config() is missing or failed: {type(error).__name__}: {error}") from error
    if not isinstance(config, Config):
        raise OddlError(f"{path}: get_config() must return a Config, not {type(config).__name__}")
    return config.override({"name": path.stem})


def resolve_method(config: Config) -> Config:
    """Checks that the method suits the stream. A method that takes no labels is given none."""
    if config.method not in METHODS:
        raise OddlError(f"unknown method {config.method!r}. The methods are: {', '.join(METHODS)}")
    method, drift = METHODS[config.method], config.stream.order == "drift"
    if method.drift != drift:
        suitable = ", ".join(name for name, other in METHODS.items() if other.drift == drift)
        raise OddlError(f"{config.method} does not suit the config {config.name}. Its methods are: {suitable}")
    if method.shuffled and config.stream.path:
        raise OddlError("your own rows are learned in file order; shuffle the file and use --method=replay")
    return config.override({"stream.labelled": False}) if method.labels is False else config


def check_labels(config: Config, labelled: bool) -> None:
    if METHODS[config.method].labels and not labelled:
        suitable = ", ".join(name for name, method in METHODS.items() if not method.labels)
        raise OddlError(f"{config.method} needs labels, and this stream has none. Without them use: {suitable}")
