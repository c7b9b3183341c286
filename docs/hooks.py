"""An MkDocs hook that writes the lists of names, flags and settings from the package's definitions.

Each replaces the text from `<!-- generated: NAME -->` to `<!-- end -->`, which is for readers of the plain Markdown.
"""

import dataclasses
import inspect
import json
import math
import re
import textwrap
from typing import Any

import oddl_jax
from oddl_jax import parts
from oddl_jax.cli.flags import COMMANDS, USAGE, define_flags
from oddl_jax.encoders.encoder import Encoder
from oddl_jax.model.pipeline import Pipeline
from oddl_jax.settings.config import Config, own_fields, walk
from oddl_jax.settings.registry import METHODS

_MARKER = re.compile(r"<!-- generated: (\w+) -->.*?<!-- end -->", re.DOTALL)
_INTERNAL_MARK = "# The rest is for the package's own interfaces"  # the methods below it in a class are left out


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = [[cell.replace("|", "&#124;").replace("<", "&lt;") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def api() -> str:
    sections = []
    for module in (oddl_jax, parts):
        sections += [f"## `{module.__name__}`", *(_entry(getattr(module, name)) for name in module.__all__)]
    sections += ["## Returned by `load_encoder` and `function_encoder`", _entry(Encoder)]
    return "\n\n".join(sections)


def _entry(item: Any) -> str:
    """It names the module that defines the item, since `oddl_jax` imports its names lazily."""
    internal = re.findall(r"def (\w+)", inspect.getsource(item).partition(_INTERNAL_MARK)[2])
    internal += dir(Pipeline) if item is oddl_jax.Model else []
    filters = ["!^_", *(f"!^{name}$" for name in internal)]
    return f"::: {item.__module__}.{item.__name__}\n    options:\n      filters: {json.dumps(filters)}"


def commands() -> str:
    flags = define_flags()
    users = {flag: [name for name, command in COMMANDS.items() if flag in command.flags] for flag in flags}
    in_order = dict.fromkeys(flag for command in COMMANDS.values() for flag in command.flags)
    rows = [[f"`--{flag}`", ", ".join(users[flag]), _flag_help(flags[flag].help)] for flag in in_order]
    usage = textwrap.dedent(USAGE.replace("usage:", " " * len("usage:")))
    return f"```text\n{usage}\n```\n\n" + _table(["Flag", "Commands", "Meaning"], rows)


def _flag_help(text: str) -> str:
    """Without a leading command name, and without what absl adds to a flag with choices or repeats."""
    return re.sub(rf"^(<.*>: )?({'|'.join(COMMANDS)}): ", "", text).partition(";\n")[0]


def _allowed(field: dataclasses.Field) -> str:
    limits = field.metadata
    if limits["choices"]:
        return ", ".join(f"`{choice}`" for choice in limits["choices"])
    if type(field.default) not in (int, float):
        return ""
    return f"from {limits['low']:,}" + ("" if limits["high"] == math.inf else f" to {limits['high']:,}")


def settings() -> str:
    methods = [[f"`{name}`", method.about] for name, method in METHODS.items()]
    fields = {key: field for key, field, _ in walk(Config()) if field.metadata}
    for method in METHODS:
        fields |= own_fields(method)
    by_section: dict[str, list[list[str]]] = {}
    for key, field in fields.items():
        default = str(field.default).lower() if isinstance(field.default, bool) else str(field.default)
        row = [f"`{key}`", default and f"`{default}`", field.metadata["about"], _allowed(field)]
        by_section.setdefault(key.rpartition(".")[0] or "General", []).append(row)
    sections = ["### Methods", _table(["Method", "Description"], methods)]
    sections.append("The defaults below apply unless the config sets another value.")
    for section, rows in by_section.items():
        sections += [f"### {section}", _table(["Setting", "Default", "Meaning", "Allowed"], rows)]
    return "\n\n".join(sections)


def on_page_markdown(markdown: str, **_: Any) -> str:
    generators = {"api": api, "commands": commands, "settings": settings}
    return _MARKER.sub(lambda marker: generators[marker[1]](), markdown)
