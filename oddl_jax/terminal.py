"""Progress bars, remarks and other libraries' logs. Nothing is printed unless it was asked for, or on a terminal."""

import contextlib
import contextvars
import logging
import sys
from collections.abc import Iterator
from typing import Any

import absl.logging
import tqdm

_ASKED: contextvars.ContextVar[bool | None] = contextvars.ContextVar("asked", default=None)


def is_terminal() -> bool:
    """A service may have no standard error, or a logger in its place."""
    with contextlib.suppress(AttributeError, ValueError):
        return sys.stderr.isatty()
    return False


def is_reporting() -> bool:
    asked = _ASKED.get()
    return is_terminal() if asked is None else asked


@contextlib.contextmanager
def reporting(asked: bool) -> Iterator[None]:
    token = _ASKED.set(asked)
    try:
        yield
    finally:
        _ASKED.reset(token)


def progress_bar(shown: bool | None = None, **options: Any) -> tqdm.tqdm:
    return tqdm.tqdm(disable=not (is_reporting() if shown is None else shown), **options)


@contextlib.contextmanager
def without_absl_logs(package: str) -> Iterator[None]:
    """Drops what that package logs meanwhile, in any thread. Its errors are raised as well as logged."""

    def is_kept(record: logging.LogRecord) -> bool:
        return package not in record.pathname

    with contextlib.ExitStack() as undoing:
        absl.logging.get_absl_logger().addFilter(is_kept)
        undoing.callback(absl.logging.get_absl_logger().removeFilter, is_kept)
        if not logging.root.handlers:  # absl would configure logging, and so disable the user's own `basicConfig`
            stand_in = logging.StreamHandler()
            stand_in.setLevel(logging.WARNING)
            logging.root.addHandler(stand_in)
            undoing.callback(logging.root.removeHandler, stand_in)
        yield
