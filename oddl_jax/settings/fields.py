"""One setting as a dataclass field: its description, its limits, and its value from text or JSON."""

import dataclasses
import functools
import math
import numbers
import sys
import types
import typing
from typing import Any, Literal

from oddl_jax.errors import OddlError

_SCALARS = (bool, int, float, str)


def setting(default: Any, about: str, *, low: float = 0, high: float = math.inf, among: str = "") -> Any:
    """Declares a field of a method's settings dataclass, with its help text and its valid values.

    Args:
      default: the default value.
      about: the description that `oddl --help` shows.
      low: the smallest number allowed. It is 0 by default, so pass `-math.inf` to allow any negative number.
      high: the largest number allowed.
      among: for a text, the allowed values, separated by spaces. By default any is allowed.

    Returns:
      A `dataclasses.field`. Its limits are checked whenever a config changes the value.
    """
    metadata = {"about": about, "low": low, "high": high, "choices": among.split()}
    return dataclasses.field(default=default, metadata=metadata)


@functools.cache
def kinds_of(settings: type) -> dict[str, Any]:
    """The annotated type of each field."""
    hints = typing.get_type_hints(settings)
    return {field.name: hints[field.name] for field in dataclasses.fields(settings)}


def _is_union(kind: Any) -> bool:
    return typing.get_origin(kind) in (typing.Union, types.UnionType)


def is_storable(kind: Any) -> bool:
    """Whether values of this type can be given as text and stored as JSON."""
    arguments = [argument for argument in typing.get_args(kind) if argument not in (types.NoneType, ...)]
    if typing.get_origin(kind) is Literal:
        return all(type(choice) in _SCALARS for choice in arguments)
    if _is_union(kind):
        return len(arguments) == 1 and is_storable(arguments[0])
    if typing.get_origin(kind) is tuple:
        return len(set(arguments)) == 1 and arguments[0] in _SCALARS
    return kind in _SCALARS


def is_traced(value: Any) -> bool:
    """Whether it is a float under `jax.vmap` or `jax.grad`. Only a program that has imported JAX can have one."""
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
    return isinstance(value, tracer) and value.shape == () and value.dtype.kind == "f"


def _convert_scalar(kind: type, value: Any) -> Any:
    if kind is float and is_traced(value):
        return value
    if isinstance(value, str) and kind is bool:
        return {"true": True, "false": False}[value.lower()]
    if isinstance(value, str):
        return kind(value)
    accepted = {bool: bool, int: numbers.Integral, float: numbers.Real, str: str}[kind]
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise TypeError
    return kind(value)


def _convert(kind: Any, value: Any) -> Any:
    arguments = typing.get_args(kind)
    if _is_union(kind):
        present = next(argument for argument in arguments if argument is not types.NoneType)
        return None if str(value).lower() == "none" else _convert(present, value)
    if typing.get_origin(kind) is Literal:
        return {str(choice): choice for choice in arguments}[str(value)]
    if typing.get_origin(kind) is tuple:
        items = value.strip("()[]").replace(",", " ").split() if isinstance(value, str) else value
        return tuple(_convert_scalar(arguments[0], item) for item in items)
    return _convert_scalar(kind, value)


def convert(name: str, kind: Any, value: Any) -> Any:
    """`value` as the type `kind`. Text is parsed."""
    try:
        return _convert(kind, value)
    except (KeyError, TypeError, ValueError):
        shown = kind.__name__ if kind in _SCALARS else str(kind).replace("typing.", "")
        raise OddlError(f"{name} must be of type {shown}, not {value!r}") from None


def check_limits(name: str, field: dataclasses.Field, value: Any) -> None:
    """Enforces what `setting` declared."""
    limits = field.metadata
    if limits.get("choices") and value not in limits["choices"]:
        raise OddlError(f"{name} must be one of {', '.join(limits['choices'])}, not {value!r}")
    if "low" not in limits or type(value) not in (int, float):
        return
    if not (math.isfinite(value) and limits["low"] <= value <= limits["high"]):
        top = "" if limits["high"] == math.inf else f" and at most {limits['high']}"
        raise OddlError(f"{name} must be at least {limits['low']}{top}, not {value!r}")


def describe(field: dataclasses.Field) -> str:
    """The field's line of `--help`."""
    about = field.metadata.get("about") or field.metadata.get("help", "")
    choices = field.metadata.get("choices")
    return f"{about} [{', '.join(choices)}]" if choices else about
