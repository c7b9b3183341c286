"""The `oddl` command, and its help. JAX is imported only once the flags are known to be good."""

import atexit
import contextlib
import gc
import importlib
import io
import sys
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import tqdm
from absl import flags

from oddl_jax import __version__, terminal
from oddl_jax.cli import commands
from oddl_jax.cli.flags import COMMANDS, USAGE, define_flags, parse
from oddl_jax.errors import OddlError
from oddl_jax.settings import fields
from oddl_jax.settings.config import Config, own_fields, walk
from oddl_jax.settings.presets import CONFIGS
from oddl_jax.settings.registry import IMPORT_ITS_FILE, METHODS

_HELP = {"--help", "-h", "--helpfull"}


def _show_warning(message: Any, *where: Any) -> None:
    tqdm.tqdm.write(f"oddl: warning: {message}", file=sys.stderr)


def _section(title: str, rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join([title, *(f"  {name:{width}}  {text}".rstrip() for name, text in rows.items())])


def _help_text(values: flags.FlagValues, arguments: Sequence[str]) -> str:
    """A file among the `arguments` is run, so that its methods and their settings are listed too."""
    with contextlib.suppress(flags.Error):  # help is most wanted when the flags are wrong
        values(["oddl", *arguments], known_only=True)
    commands.register_own_methods(values)
    settings = {f"{key}={value}": fields.describe(field) for key, field, value in walk(Config()) if field.metadata}
    for method in METHODS:
        settings |= {f"{key}={field.default}": fields.describe(field) for key, field in own_fields(method).items()}
    sections = [
        USAGE,
        _section("flags:", {f"--{name}": values[name].help for name in values}),
        "configs:\n" + textwrap.fill(", ".join(CONFIGS), 100, initial_indent="  ", subsequent_indent="  "),
        _section("methods:", {name: method.about for name, method in METHODS.items()}),
        _section("settings for --set, with the values that configs start from:", settings),
    ]
    return "\n\n".join(sections)


def _run(arguments: Sequence[str]) -> None:
    values = define_flags()
    if not arguments or arguments[0] == "help" or _HELP & set(arguments):
        print(_help_text(values, [argument for argument in arguments if argument not in _HELP]))
    elif "--version" in arguments:
        print(f"oddl_jax {__version__}")
    else:
        name, folders = parse(arguments, values)
        # Importing and tracing make many lasting objects. Searching them for garbage adds a second to a run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        command = getattr(importlib.import_module(f"oddl_jax.cli.{COMMANDS[name].module}"), name)
        with terminal.reporting(not values.quiet):
            command(values, *folders)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal lacks is printed as an escape, as it is on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            _run(sys.argv[1:] if arguments is None else arguments)
        return 0
    except (OddlError, OSError) as error:
        message = str(error).replace(IMPORT_ITS_FILE, "give its file as --method or --config")
        print(f"oddl: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"oddl: {stop.args[0] if stop.args else 'stopped'}", file=sys.stderr)
        return 128 + getattr(stop, "number", 2)
