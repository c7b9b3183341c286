"""Spending less time on compiling: keeping compiled code between runs, and optimising less for short work."""

import atexit
import contextlib
import contextvars
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from oddl_jax.files import cache_home
from oddl_jax.kernels import trees

MOST_CACHE_BYTES = 2**29
BLOCK_BYTES = 512  # a write that fills a disk ends at a multiple of this, which few whole entries do
_QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
_is_quick = contextvars.ContextVar("is_quick", default=False)
_LARGE_ARRAYS: weakref.WeakValueDictionary[int, jax.Array] = weakref.WeakValueDictionary()


@functools.cache
def keep_compiled_code() -> None:
    """Turns on JAX's cache of compiled code, unless the user has set that up or turned it off."""
    settings = jax.config.values
    is_chosen = settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]
    if is_chosen or jax.distributed.is_initialized():  # only the first of several processes would find its code
        return
    folder = cache_home() / "compiled"
    with contextlib.suppress(OSError):  # a read-only home only costs time
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        _prune(folder)
        atexit.register(_prune, folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _prune(folder: Path) -> None:
    """Removes the entries that a full disk cut short, and those least recently used beyond `MOST_CACHE_BYTES`.

    JAX never replaces a broken entry. Its own limit would read the whole folder at each write, under a lock.
    """
    with contextlib.suppress(OSError):  # another process may be doing the same
        entries = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.name.endswith("-cache")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
            total += status.st_size
            if total > MOST_CACHE_BYTES or status.st_size % BLOCK_BYTES == 0:
                os.unlink(path)
                total -= status.st_size


@functools.cache
def _known_options() -> dict[str, Any]:
    """XLA's options are no public interface, and a release refuses those that it has dropped."""

    def is_known(name: str) -> bool:
        try:
            jax.jit(lambda: ()).lower().compile({name: _QUICK[name]})
        except jax.errors.JaxRuntimeError:
            return False
        return True

    return {name: _QUICK[name] for name in filter(is_known, _QUICK)}


@contextlib.contextmanager
def quickly(condition: bool = True) -> Iterator[None]:
    """If the condition holds, functions from `jit` are compiled on a CPU with little optimisation.

    They then compile several times sooner and run more slowly. Results differ in their rounding.
    """
    token = _is_quick.set(condition and jax.default_backend() == "cpu")
    try:
        yield
    finally:
        _is_quick.reset(token)


def keep_out_of_programs(arrays: Any) -> None:
    """Makes these arrays an argument of any function from `jit` that closes over them, in place of a constant."""
    _LARGE_ARRAYS.update((id(array), array) for array in jax.tree.leaves(arrays))


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compiles a function as `jax.jit` does, but passes it any weights of the stream's encoder as an argument.

    `jax.jit` would copy them into the program. The setting `run.quick_compile` applies to this one too.

    Args:
      function: a pure function of positional arguments.
      **options: those of `jax.jit`. Only the first argument may be static.

    Returns:
      The compiled function.
    """
    as_usual = jax.jit(function, **options)

    @functools.cache
    def unoptimised() -> Callable[..., Any]:
        return jax.jit(function, compiler_options=_known_options(), **options)

    @functools.lru_cache(maxsize=8)
    def taking_constants(program: Any, is_quick: bool) -> Callable[..., Any]:
        def evaluate(*arguments: Any) -> list[Any]:
            *given, large = arguments
            constants = [large.get(place, constant) for place, constant in enumerate(program.consts)]
            leaves = jax.tree.leaves(given[1:] if "static_argnums" in options else given)
            return jax.core.eval_jaxpr(program.jaxpr, constants, *leaves)

        return jax.jit(evaluate, compiler_options=_known_options() if is_quick else None, **options)

    def call(*arguments: Any) -> Any:
        # Only an outermost jit may have compiler options. Inside another, even a constant is traced.
        if not (_is_quick.get() or _LARGE_ARRAYS) or trees.is_traced((arguments, jax.device_put(0))):
            return as_usual(*arguments)
        if _LARGE_ARRAYS:
            traced = as_usual.trace(*arguments)
            large = {place: array for place, array in enumerate(traced.jaxpr.consts) if id(array) in _LARGE_ARRAYS}
            if large:
                results = taking_constants(traced.jaxpr, _is_quick.get())(*arguments, large)
                return jax.tree.unflatten(jax.tree.structure(traced.out_info), results)
        return (unoptimised() if _is_quick.get() else as_usual)(*arguments)

    return call


def call_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`. If it is jitted for a CPU, without optimising it, which would cost far more than it saves."""
    if jax.default_backend() != "cpu" or not isinstance(function, jax.stages.Wrapped):
        return function(*arguments)
    return function.lower(*arguments).compile(_known_options())(*arguments)
