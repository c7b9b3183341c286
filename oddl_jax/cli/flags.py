"""Reading the commands and flags that `flags.toml` lists."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from absl import flags

from oddl_jax.errors import OddlError, warn
from oddl_jax.files import tables_of


class Command(NamedTuple):
    module: str  # of `cli`, which has a function of the command's name
    flags: Sequence[str]
    required: Sequence[str] = ()
    takes_folders: bool = False


_TABLES = tables_of(__file__)
USAGE = _TABLES["usage"]
COMMANDS = {name: Command(**fields) for name, fields in _TABLES["commands"].items()}
_FLAGS = _TABLES["flags"]
_PARSERS = {"integer": flags.IntegerParser, "number": flags.FloatParser}


class _SingleFlag(flags.Flag):
    """Keeps every value that it is given, where absl keeps the last alone."""

    given: tuple[str, ...] = ()

    def parse(self, argument: str | None) -> None:
        super().parse(argument)
        self.given += (str(argument),)


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for kind in ("path", "text", *_PARSERS):
        parser: Any = _PARSERS.get(kind, flags.ArgumentParser)()
        for name, text in _FLAGS[kind].items():
            values[name] = _SingleFlag(parser, flags.ArgumentSerializer(), name, None, text)
    for name, text in _FLAGS["switch"].items():
        flags.DEFINE_boolean(name, False, text, flag_values=values)
    for name, text in _FLAGS["repeatable"].items():
        flags.DEFINE_multi_string(name, [], text, flag_values=values)
    flags.DEFINE_enum("launcher", "local", ["local", "slurm"], "sweep: local or slurm", flag_values=values)
    return values


def parse(arguments: Sequence[str], values: flags.FlagValues) -> tuple[str, list[str]]:
    """Fills `values`. Returns the command, and the folders that `compare` or `merge` is given."""
    try:
        name, *folders = values(["oddl", *arguments])[1:] or ["train"]
    except flags.Error as error:
        raise OddlError(f"{error}. See oddl --help") from None
    command = COMMANDS.get(name)
    if command is None or (folders and not command.takes_folders):
        raise OddlError(f"unknown command {' '.join([name, *folders])!r}\n{USAGE}")
    for flag in (values[key] for key in values):
        if flag.present and flag.name not in command.flags:
            raise OddlError(f"--{flag.name} does not go with oddl {name}")
        if flag.name in command.required and not flag.value:
            raise OddlError(f"oddl {name} needs --{flag.name}")
        given = getattr(flag, "given", [])
        if name == "compare" and flag.name == "workdir":
            folders += given
        elif len(set(given)) > 1:
            advice = " To set runs side by side, use oddl compare" if flag.name == "workdir" else ""
            warn(f"--{flag.name} was given {len(given)} times, and only the last is used: {given[-1]}.{advice}")
        if flag.name in _FLAGS["path"] and flag.value:  # a shell leaves the ~ in --flag=~/file
            flag.value = os.path.expanduser(flag.value)
    return name, folders
