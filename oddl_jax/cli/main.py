"""`oddl train`, `oddl predict` and `oddl report`. JAX is imported only once the flags are known to be good."""

import os
import sys
from collections.abc import Sequence

from absl import flags

from oddl_jax.cli.help import USAGE, help_text
from oddl_jax.errors import OddlError

COMMAND_FLAGS = {
    "train": "config method seed set data_dir workdir data target continue_from shard coordinator quiet",
    "predict": "workdir data output data_dir config set shard",
    "report": "workdir config",
}
PATH_FLAGS = ("config", "data_dir", "workdir", "data", "continue_from", "output")
REQUIRED = {"train": "", "predict": "workdir data output", "report": "workdir"}


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    texts = {
        "config": "a config's name, or FILE.py (default: split_digits)",
        "method": "a method's name (default: the config's)",
        "data_dir": "where benchmarks are kept (default: $ODDL_DATA_DIR, else a user cache)",
        "workdir": "the run's folder (default: runs/<config>-<method>-<seed>); the same command resumes",
        "data": "your own rows: .npz, a folder of .npy or of images, tfds:NAME, or a table",
        "target": "a table's label column",
        "continue_from": "a finished run to learn on from, in a new workdir",
        "output": "the CSV file that predict writes",
        "coordinator": "with --shard, join other processes: HOST:PORT, or auto",
    }
    for name, text in texts.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    flags.DEFINE_integer("seed", None, "the random seed (default: 0)", flag_values=values)
    flags.DEFINE_multi_string("set", [], "dotted.key=value; repeatable", flag_values=values)
    flags.DEFINE_boolean("shard", False, "spread the work over all devices", flag_values=values)
    flags.DEFINE_boolean("quiet", False, "print only the summary", flag_values=values)
    return values


def parse(arguments: Sequence[str], values: flags.FlagValues) -> str:
    """Fills `values`, and returns the command."""
    try:
        words = values(["oddl", *arguments])[1:] or ["train"]
    except flags.Error as error:
        raise OddlError(f"{error}. See oddl --help") from None
    command = " ".join(words)
    if command not in COMMAND_FLAGS:
        raise OddlError(f"unknown command {command!r}\n{USAGE}")
    for name in values:
        if values[name].present and name not in COMMAND_FLAGS[command].split():
            raise OddlError(f"--{name} does not go with oddl {command}")
        if name in REQUIRED[command].split() and not values[name].value:
            raise OddlError(f"oddl {command} needs --{name}")
        if name in PATH_FLAGS and (path := values[name].value):  # a shell leaves the ~ in --flag=~/file
            values[name].value = os.path.expanduser(path)
    return command


def main(arguments: Sequence[str] | None = None) -> int:
    arguments, values = sys.argv[1:] if arguments is None else arguments, define_flags()
    if not arguments or arguments[0] == "help" or {"--help", "-h", "--helpfull"} & set(arguments):
        print(help_text(values))
        return 0
    try:
        command = parse(arguments, values)
        from oddl_jax.cli import commands

        getattr(commands, command)(values)
    except (OddlError, OSError) as error:
        print(f"oddl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"oddl: {stop.args[0] if stop.args else 'stopped'}", file=sys.stderr)
        return 128 + getattr(stop, "number", 2)
    return 0
