"""The `oddl` command. JAX is imported only once the flags are known to be good."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import tqdm

from oddl_jax import __version__, terminal
from oddl_jax.cli.flags import define_flags, parse
from oddl_jax.cli.help import help_text
from oddl_jax.errors import OddlError
from oddl_jax.settings.registry import IMPORT_ITS_FILE

_HELP = {"--help", "-h", "--helpfull"}


def _show_warning(message: Any, *where: Any) -> None:
    tqdm.tqdm.write(f"oddl: warning: {message}", file=sys.stderr)


def _run(arguments: Sequence[str]) -> int:
    values = define_flags()
    if not arguments or arguments[0] == "help" or _HELP & set(arguments):
        print(help_text(values, [argument for argument in arguments if argument not in _HELP]))
        return 0
    if "--version" in arguments:
        print(f"oddl_jax {__version__}")
        return 0
    command, folders = parse(arguments, values)
    from oddl_jax.cli import commands, sweeping

    if command == "compare":
        sweeping.compare(folders, values.output)
    elif command == "sweep":
        sweeping.sweep(values)
    elif command in ("rename", "drop", "forget", "merge"):
        commands.start_jax()
        from oddl_jax.cli import editing

        editing.run(command, values, folders)
    else:
        with terminal.reporting(not values.quiet):
            getattr(commands, command)(values)
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal lacks is printed as an escape, as it is on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            return _run(sys.argv[1:] if arguments is None else arguments)
    except (OddlError, OSError) as error:
        message = str(error).replace(IMPORT_ITS_FILE, "give its file as --method or --config")
        print(f"oddl: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"oddl: {stop.args[0] if stop.args else 'stopped'}", file=sys.stderr)
        return 128 + getattr(stop, "number", 2)
