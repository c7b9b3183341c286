"""Forked processes. JAX's threads do not survive a fork, so a child that used them would hang. Imports no JAX.

So loading a model puts off all that needs JAX, and a child of a process that had started it gets an error.
"""

import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from oddl_jax.errors import OddlError

Value = TypeVar("Value")
_started_in: list[int] = []  # the process that started JAX, once it has forked
_building = threading.RLock()


def jax_has_started() -> bool:
    """JAX has no public way to ask that does not start it."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return hasattr(bridge, "backends_are_initialized") and cast(Any, bridge).backends_are_initialized()


def default_backend() -> str:
    """`jax.default_backend()`, which starts JAX only if it may have an accelerator."""
    import jax

    has_plugin = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    may_accelerate = has_plugin and jax.config.values["jax_platforms"] != "cpu"
    return jax.default_backend() if may_accelerate or jax_has_started() else "cpu"


def _note_fork() -> None:
    if not _started_in and jax_has_started():
        _started_in.append(os.getpid())


def watch() -> None:
    """Notes later forks. An earlier one shows on Linux, where a JAX that has started then has no threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_note_fork)
    if sys.platform == "linux" and jax_has_started() and len(os.listdir("/proc/self/task")) <= threading.active_count():
        _started_in.append(os.getppid())


def check() -> None:
    """Raises where JAX would hang."""
    if _started_in and _started_in[0] != os.getpid():
        raise OddlError(
            "this process was forked after JAX had started, and JAX cannot work in it. Before the fork, only load a "
            "model: do not train, predict or use JAX. Or start the workers without a fork, as with "
            "multiprocessing.get_context('spawn'), or gunicorn without --preload"
        )


class checked_property(functools.cached_property[Value]):
    """A `cached_property` that holds JAX's arrays, and so cannot be read where JAX would hang."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        check()
        return super().__get__(instance, owner)

    def __set__(self, instance: Any, value: Value) -> None:
        vars(instance)[self.attrname] = value


class _Deferred:
    """It turns into the object that it stands for, as a module of `importlib.util.LazyLoader` does."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self.build = build

    def __getattribute__(self, name: str) -> Any:
        check()
        with _building:
            if type(self) is _Deferred:
                built = object.__getattribute__(self, "build")()
                self.__dict__, self.__class__ = vars(built), type(built)
        return getattr(self, name)


def deferred(build: Callable[[], Value]) -> Value:
    """`build()`, which needs JAX. If JAX has not started, it is called only when the result is first read."""
    check()
    return build() if jax_has_started() else cast(Value, _Deferred(build))
