"""The text of `oddl --help`."""

import textwrap

from absl import flags

from oddl_jax.presets import CONFIGS, METHODS
from oddl_jax.settings import Config, walk

USAGE = """usage: oddl train [--config=NAME] [--method=NAME] [--data=PATH] [--set=KEY=VALUE] ...
       oddl predict --workdir=DIR --data=PATH --output=FILE.csv
       oddl report --workdir=DIR"""


def _section(title: str, rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join([title, *(f"  {name:{width}}  {text}" for name, text in rows.items())])


def help_text(values: flags.FlagValues) -> str:
    settings = {
        f"{key}={value}": field.metadata["about"]
        + (f" [{', '.join(field.metadata['choices'])}]" if field.metadata["choices"] else "")
        for key, field, value in walk(Config())
        if field.metadata
    }
    sections = [
        USAGE,
        _section("flags:", {f"--{name}": values[name].help for name in values}),
        "configs:\n" + textwrap.fill(", ".join(CONFIGS), 100, initial_indent="  ", subsequent_indent="  "),
        _section("methods:", {name: method.about for name, method in METHODS.items()}),
        _section("settings for --set, with the values that configs start from:", settings),
    ]
    return "\n\n".join(sections)
