"""The named configs of `presets.toml`, and which methods suit them. Imports no JAX, so `--help` is quick."""

import dataclasses
import re
import runpy
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from oddl_jax.errors import OddlError
from oddl_jax.files import tables_of
from oddl_jax.settings.config import Config, StreamSettings, as_given
from oddl_jax.settings.registry import METHODS, WORDS, find_method

_TABLES = tables_of(__file__)


def _preset(name: str) -> dict[str, Any]:
    """The settings of a table, with those of the tables that it extends."""
    own = dict((_TABLES["shared"] | _TABLES["configs"])[name])
    extended = {key: value for other in own.pop("extends", ()) for key, value in _preset(other).items()}
    return extended | own


CONFIGS = {name: _preset(name) for name in _TABLES["configs"]}


def get_config(name: str, changes: Mapping[str, Any] | None = None) -> Config:
    """Gets a named config, with any changes.

    Args:
      name: a config that `oddl --help` lists, such as "split_mnist", "custom" for your own data, or "drift" for your
        own data scored test-then-train. It may also be the path of a `.py` file that defines `get_config()`.
      changes: new values by dotted key. The value of "method" may be the path of a `.py` file that registers one.

    Returns:
      The config.

    Raises:
      OddlError: if the name or a key is unknown, or a value is not valid.

    Examples:
      >>> config = get_config("split_mnist", {"method": "replay", "expert.width": 100})
      >>> config.stream.dataset, config.method, config.expert.width
      ('mnist', 'replay', 100)
    """
    if name.endswith(".py"):
        config = _config_from_file(Path(name))
    elif name in CONFIGS:
        config = as_given(Config(name).override(CONFIGS[name]))
    else:
        raise OddlError(f"unknown config {name!r}. The configs are: {', '.join(CONFIGS)}; or give FILE.py")
    return with_changes(config, changes or {})


def with_changes(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config.override`, after running a method's file, and with the defaults that go with an encoder."""
    if isinstance(method := changes.get("method"), str):
        changes = {**changes, "method": load_method(method)}
    if changes.get("stream.encoder") and not config.stream.encoder:
        config = _with_defaults(config, _preset("for_features"))
    return config.override(changes)


def changes_from(defaults: Config, config: Config, left_out: Collection[str]) -> dict[str, Any]:
    """The changes that turn `defaults` into `config`, but for some keys."""
    before = defaults.flat()
    return {key: value for key, value in config.flat().items() if value != before.get(key) and key not in left_out}


def for_own_data(config: Config) -> Config:
    """A benchmark's config mirrors its own photographs. A user's are mirrored only if the user asks."""
    if config.name not in CONFIGS:
        return config
    mirroring = _preset("mirrored").keys() - config.inherited
    return _with_defaults(config, {key: Config().flat()[key] for key in mirroring})


def _with_defaults(config: Config, defaults: Mapping[str, Any]) -> Config:
    unchosen = {key: value for key, value in defaults.items() if key not in config.changed}
    return dataclasses.replace(config.override(unchosen), changed=config.changed)


def run_file(path: Path, kind: str) -> tuple[dict[str, Any], list[str]]:
    """Runs a user's Python file. Returns its globals, and the names of the methods that it registered."""
    if not path.is_file():
        raise OddlError(f"{path}: no such {kind} file")
    before = dict(METHODS)
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise OddlError(f"{path} failed: {type(error).__name__}: {error}") from error
    return names, [name for name, method in METHODS.items() if method is not before.get(name)]


def load_method(given: str) -> str:
    """A method's name, from `NAME`, `FILE.py` or `FILE.py:NAME`. A file is run, to register its methods."""
    match = re.fullmatch(r"(.+\.py)(?::(.+))?", given)
    if match is None:
        return given
    path, name = match.groups()
    _, registered = run_file(Path(path).expanduser(), "method")
    if name is None and len(registered) == 1:
        return registered[0]
    if name not in registered:
        raise OddlError(f"{path} registers {', '.join(registered) or 'no method'}. Name one, as in {path}:NAME")
    return name


def _config_from_file(path: Path) -> Config:
    names, _ = run_file(path, "config")
    if "get_config" not in names:
        raise OddlError(f"{path} defines no get_config(). If it only registers a method, give it as --method")
    try:
        config = names["get_config"]()
    except Exception as error:
        raise OddlError(f"{path}: its get_config() failed: {type(error).__name__}: {error}") from error
    if not isinstance(config, Config):
        raise OddlError(f"{path}: get_config() must return a Config, not {type(config).__name__}")
    return config.override({"name": path.stem})


def resolve_method(config: Config) -> Config:
    """Checks that the method suits the stream. A method that takes no labels is given none."""
    method = find_method(config.method)
    drift = config.stream.is_prequential
    if method.drift != drift:
        suitable = ", ".join(name for name, other in METHODS.items() if other.drift == drift)
        raise OddlError(f"{config.method} does not suit the config {config.name}. Its methods are: {suitable}")
    if config.stream.task == "regression" and not (drift and method.regression):
        suitable = " or ".join(name for name, other in METHODS.items() if other.regression)
        raise OddlError(f"stream.task=regression needs --config=drift, and the method {suitable}")
    if trains_encoder(config) and not config.stream.encoder:
        cause = config.method if method.trains_encoder else "expert.classifier=pretrained"
        raise OddlError(f"{cause} trains through a pretrained encoder. Name one with --encoder, or use --encoder=auto")
    return config.override({"stream.labelled": False}) if method.labels is False else config


def trains_encoder(config: Config) -> bool:
    method = find_method(config.method)
    return method.trains_encoder or (config.expert.classifier == "pretrained" and method.reads("expert.classifier"))


def reading_of(config: Config) -> StreamSettings:
    """The settings by which rows are read for the config's method. Networks and regressions read no n-grams."""
    stream = config.stream
    method = find_method(config.method)
    has_networks = method.built_in and method.reads("mixture.experts") and config.mixture.experts == "networks"
    has_classes = stream.labelled and stream.task != "regression"
    reads_words = WORDS in (method.uses or ()) and has_classes and not has_networks
    return dataclasses.replace(stream, words=stream.words and reads_words)


def check_labels(config: Config, labelled: bool) -> None:
    if METHODS[config.method].labels and not labelled:
        suitable = ", ".join(name for name, method in METHODS.items() if not method.labels and not method.drift)
        raise OddlError(f"{config.method} needs labels, and this stream has none. Without them use: {suitable}")
