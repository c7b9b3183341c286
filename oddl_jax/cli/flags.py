"""The commands, and their flags."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from absl import flags

from oddl_jax.errors import OddlError, warn

USAGE = """usage: oddl train [--config=NAME] [--method=NAME] [--data=PATH] [--set=KEY=VALUE] ...
       oddl predict --workdir=DIR --data=PATH --output=FILE.csv [--keep=A,B] [--probabilities]
       oddl inspect --data=TABLE [--target=COLUMN]
       oddl report --workdir=DIR
       oddl rename --workdir=DIR --label=OLD=NEW [--output=DIR]
       oddl drop --workdir=DIR --label=NAME [--output=DIR]
       oddl forget --workdir=DIR --data=PATH [--output=DIR]
       oddl merge DIR... --workdir=DIR
       oddl sweep --configs=A,B [--methods=A,B] [--seeds=0,1,2] [--vary=KEY=A,B] --workdir=DIR
       oddl compare DIR... [--output=FILE]
       oddl --version"""


class Command(NamedTuple):
    module: str  # of `cli`, which has a function of the command's name
    flags: str
    required: str = ""
    takes_folders: bool = False


_METHOD = " config method"
_RUN = " set data_dir workdir data test_data target encoder"
_DECISION = " positive threshold alert_budget"
_PREDICTING = "workdir data output data_dir set shard encoder keep probabilities false_alarms" + _METHOD + _DECISION
COMMANDS = {
    "train": Command("commands", "seed continue_from shard coordinator quiet workers ray" + _METHOD + _RUN + _DECISION),
    "predict": Command("predictions", _PREDICTING, required="workdir data output"),
    "inspect": Command("commands", "data target set config encoder workdir", required="data"),
    "report": Command("commands", "workdir" + _METHOD, required="workdir"),
    "rename": Command("editing", "workdir label output" + _METHOD, required="workdir label"),
    "drop": Command("editing", "workdir label output" + _METHOD, required="workdir label"),
    "forget": Command("editing", "workdir data output target set encoder data_dir" + _METHOD, required="workdir data"),
    "merge": Command("editing", "workdir" + _METHOD, required="workdir", takes_folders=True),
    "sweep": Command("sweeping", "configs methods seeds vary devices launcher slurm" + _RUN + _DECISION),
    "compare": Command("sweeping", "workdir output", takes_folders=True),
}
_PATHS = ("config", "data_dir", "workdir", "data", "test_data", "encoder", "continue_from", "output")
_SINGLE = {
    "config": "a config's name, or FILE.py (default: split_digits)",
    "method": "a method's name, or FILE.py that registers one (default: the config's)",
    "data_dir": "where benchmarks are kept (default: $ODDL_DATA_DIR, else a user cache)",
    "workdir": "the run's folder (default: runs/<config>-<method>-<seed>); the same command resumes",
    "data": "your own rows: .npz, a folder of .npy or of images, tfds:NAME, or a table",
    "test_data": "rows to score on, of the same kind as --data",
    "target": "a table's label column",
    "positive": "the label to detect, such as fraud",
    "threshold": "predict the --positive label from this probability up",
    "alert_budget": "predict the --positive label for this share of the rows, those where it is most probable",
    "encoder": "a pretrained model for images or text: NAME[@REVISION] on the Hugging Face hub, a folder, or auto",
    "continue_from": "a finished run to learn on from, in a new workdir",
    "output": "the file that predict or compare (.csv, .md, .tex, .html) writes, or a corrected model's folder",
    "coordinator": "with --shard, join other processes: HOST:PORT, or auto",
    "ray": "the Ray cluster for --workers: HOST:PORT, ray://HOST:PORT, or auto (default: this machine)",
    "seed": "the random seed (default: 0)",
    "workers": "Ray workers that share the encoding and learning",
    "false_alarms": "predict: add is_novel, true for this share of familiar rows",
}
_PARSERS: dict[str, Any] = dict.fromkeys(("seed", "workers"), flags.IntegerParser) | {"false_alarms": flags.FloatParser}
_SWITCHES = {
    "shard": "spread the work over all devices",
    "probabilities": "predict: add a column for each class",
    "quiet": "print only the summary",
}
_REPEATABLE = {
    "set": "dotted.key=value; repeatable",
    "keep": "predict: a table's columns to copy to the output, separated by commas",
    "label": "rename: OLD=NEW; drop: a label; repeatable",
    "configs": "sweep: names or files, separated by commas (default: split_digits)",
    "methods": "sweep: names or files, separated by commas (default: each config's)",
    "seeds": "sweep: separated by commas (default: 0)",
    "vary": "sweep: dotted.key=value,value,...; repeatable",
    "devices": "sweep: one worker for each entry, a GPU's number or cpu (default: one worker)",
    "slurm": "sweep: an option of sbatch as name=value; repeatable",
}


class _SingleFlag(flags.Flag):
    """Keeps every value that it is given, where absl keeps the last alone."""

    given: tuple[str, ...] = ()

    def parse(self, argument: str | None) -> None:
        super().parse(argument)
        self.given += (str(argument),)


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, text in _SINGLE.items():
        parser = _PARSERS.get(name, flags.ArgumentParser)()
        values[name] = _SingleFlag(parser, flags.ArgumentSerializer(), name, None, text)
    for name, text in _SWITCHES.items():
        flags.DEFINE_boolean(name, False, text, flag_values=values)
    for name, text in _REPEATABLE.items():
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
        if flag.present and flag.name not in command.flags.split():
            raise OddlError(f"--{flag.name} does not go with oddl {name}")
        if flag.name in command.required.split() and not flag.value:
            raise OddlError(f"oddl {name} needs --{flag.name}")
        given = getattr(flag, "given", [])
        if name == "compare" and flag.name == "workdir":
            folders += given
        elif len(set(given)) > 1:
            advice = " To set runs side by side, use oddl compare" if flag.name == "workdir" else ""
            warn(f"--{flag.name} was given {len(given)} times, and only the last is used: {given[-1]}.{advice}")
        if flag.name in _PATHS and flag.value:  # a shell leaves the ~ in --flag=~/file
            flag.value = os.path.expanduser(flag.value)
    return name, folders
