"""The methods that `--method` can name. Imports no JAX, so `--help` is quick."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import inspect
import linecache
import pkgutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from oddl_jax.errors import OddlError
from oddl_jax.settings import fields

PACKAGE = Path(__file__).parent.parent
IMPORT_ITS_FILE = "import its file"  # the command line gives other advice
SHARED_SETTINGS = ("memory", "expert", "mixture", "gate", "adapter", "mdl")  # those that only a method reads
CLASS_WEIGHT = "stream.class_weight"  # a method that follows it lists it in `uses`
WORDS = "stream.words"  # likewise. Only such a method's rows carry n-grams
_SECTIONS = (*SHARED_SETTINGS, "stream", "run")
_BUILT_IN = [
    f"oddl_jax.methods.{module}"  # in the order of `--help`
    for module in (
        *("oddl", "oddl_plus", "oddl_lora", "ridge"),
        *(f"baselines.{name}" for name in ("replay", "er_ace", "derpp", "mir", "gdumb", "cn_dpm")),
        *(f"baselines.{name}" for name in ("agem", "ewc", "lwf", "icarl", "slda", "single_lora", "l2p", "online_lora")),
        *("mdl", "mdl_mixture"),
    )
]


class Source(NamedTuple):
    """A method's code, as it was when the method was registered."""

    files: str  # for a message
    digest: str


class Method(NamedTuple):
    """See `register_method`."""

    factory: Callable[..., Any]
    about: str
    settings: Any
    uses: tuple[str, ...] | None
    labels: bool | None
    drift: bool
    shuffled: bool
    regression: bool
    trains_encoder: bool
    source: Source
    built_in: bool = False

    def reads(self, key: str) -> bool:
        """Whether a shared setting may affect it."""
        return self.uses is None or key in self.uses or key.partition(".")[0] in self.uses


METHODS: dict[str, Method] = {}


def register_method(
    name: str,
    factory: Callable[..., Any] | str,
    *,
    drift: bool = False,
    settings: type | None = None,
    about: str = "a registered method",
    uses: Iterable[str] | None = None,
    labels: bool | None = None,
    shuffled: bool = False,
    regression: bool = False,
    trains_encoder: bool = False,
) -> None:
    """Registers a learner under a name, so that `train`, the estimators and `--method` can use it.

    Args:
      name: the value of the setting `method`. Registering a name again replaces the method, unless it is built in.
      factory: `factory(config, spec) -> Learner`, or with `settings`, `factory(config, spec, settings)`. It may also be
        the text "module:function", which is imported when it is first called.
      drift: whether the method is for the drift configs, where each batch is predicted before it is learned.
      settings: a dataclass with a default for every field. Its fields become the settings `name.field`.
      about: the method's line in `oddl --help`.
      uses: the shared settings that the method reads, as sections ("expert") or keys ("mixture.window"). Changing any
        other gives a warning. Without `uses`, none does. With "stream.words" among them, rows carry the n-grams of
        their texts, in `spec.words`.
      labels: True if the method needs labels, False if it must be given none, and None if it takes either.
      shuffled: whether its stream is shuffled first, as for an i.i.d. upper bound.
      regression: whether it can predict numbers, as `Prediction.numbers`, when `spec.regression` is true.
      trains_encoder: whether it trains through a pretrained encoder, as with `PretrainedBackbone`. Its rows then carry
        each text's tokens or each image's pixels, in `spec.inputs`.

    Examples:
      >>> import dataclasses
      >>> from oddl_jax import get_config, parts
      >>> @dataclasses.dataclass
      ... class Settings:
      ...     rows: int = parts.setting(50, "rows in the reservoir", low=1)
      >>> def build(config, spec, settings):
      ...     return parts.replay_learner(config.override({"memory": settings.rows}), spec)
      >>> register_method("small_replay", build, settings=Settings, labels=True)
      >>> config = get_config("split_digits", {"method": "small_replay", "small_replay.rows": 20})
      >>> config.method_settings("small_replay")
      Settings(rows=20)
    """
    if name in METHODS and METHODS[name].built_in:
        raise OddlError(f"{name} is a built-in method; choose another name")
    if settings is not None:
        _check_settings(name, settings)
    uses = None if uses is None else tuple(uses)
    for key in uses or ():
        if key.partition(".")[0] not in SHARED_SETTINGS and key not in (CLASS_WEIGHT, WORDS):
            raise OddlError(f"{name} uses {key!r}, which is in none of {', '.join(SHARED_SETTINGS)}")
    source = _source(sys._getframe(1).f_code.co_filename, factory)
    if isinstance(factory, str):
        factory = functools.partial(_call_by_name, factory)
    METHODS[name] = Method(factory, about, settings, uses, labels, drift, shuffled, regression, trains_encoder, source)


def _source(registering: str, factory: Any) -> Source:
    """The file or notebook cell that registers a method, and that of its factory. A built-in one may be a folder."""
    files = [Path(registering)]
    if not files[0].is_relative_to(PACKAGE):
        with contextlib.suppress(ImportError, ValueError, AttributeError, TypeError):  # its file cannot be found
            files.append(Path(_file_of(factory)))
        files = [file for file in dict.fromkeys(files) if not file.is_relative_to(PACKAGE)]
    elif files[0].name == "__init__.py":
        files = sorted(files[0].parent.glob("*.py"))
    texts = [file.read_bytes() if file.is_file() else "".join(linecache.getlines(str(file))).encode() for file in files]
    return Source(" or ".join(map(str, files)), hashlib.sha256(b"".join(texts).replace(b"\r\n", b"\n")).hexdigest())


def _file_of(factory: Any) -> str:
    if isinstance(factory, str):
        return importlib.util.find_spec(factory.partition(":")[0]).origin  # type: ignore[union-attr, return-value]
    return inspect.getfile(inspect.unwrap(getattr(factory, "func", factory)))


def _call_by_name(name: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(name)(*arguments)


def register_built_in_methods() -> None:
    for module in _BUILT_IN:
        importlib.import_module(module)
    METHODS.update({name: method._replace(built_in=True) for name, method in METHODS.items()})


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise OddlError(
            f"unknown method {name!r}. The methods are: {', '.join(METHODS)}. "
            f"One of your own must be registered first: {IMPORT_ITS_FILE}"
        )
    return METHODS[name]


def _check_settings(name: str, settings: type) -> None:
    if name in _SECTIONS:
        raise OddlError(f"{name} names built-in settings, so a method with settings needs another name")
    if not (isinstance(settings, type) and dataclasses.is_dataclass(settings)):
        raise OddlError(f"the settings of {name} must be a dataclass, not {settings!r}")
    for field in dataclasses.fields(settings):
        if field.default is dataclasses.MISSING:
            raise OddlError(f"{name}.{field.name} needs a default value")
        kind = fields.kinds_of(settings)[field.name]
        if not fields.is_storable(kind):
            raise OddlError(
                f"{name}.{field.name} must be a bool, int, float or str, or a Literal, tuple or Optional of them, "
                f"not {kind}"
            )
