"""Writes the lists of names, flags and settings from the package's definitions.

`python docs/hooks.py` puts each into the Markdown, from `<!-- generated: NAME -->` to `<!-- end -->`. As an MkDocs
hook, it gives the site the whole docstrings in place of the list of names.
"""

import dataclasses
import inspect
import json
import math
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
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


def _internal_names(item: Any) -> list[str]:
    internal = re.findall(r"def (\w+)", inspect.getsource(item).partition(_INTERNAL_MARK)[2])
    return internal + (dir(Pipeline) if item is oddl_jax.Model else [])


def _sections(describe: Callable[[list[Any]], str]) -> str:
    items = {f"`{module.__name__}`": [getattr(module, name) for name in module.__all__] for module in (oddl_jax, parts)}
    items["Returned by `load_encoder` and `function_encoder`"] = [Encoder]
    return "\n\n".join(f"## {title}\n\n{describe(some)}" for title, some in items.items())


def _docstring(item: Any) -> str:
    """It names the module that defines the item, since `oddl_jax` imports its names lazily."""
    filters = ["!^_", *(f"!^{name}$" for name in _internal_names(item))]
    return f"::: {item.__module__}.{item.__name__}\n    options:\n      filters: {json.dumps(filters)}"


def _is_callable(item: Any) -> bool:
    return inspect.isfunction(item) or inspect.ismethod(item)


def _summary(name: str, item: Any) -> list[str]:
    arguments = list(inspect.signature(item).parameters) if _is_callable(item) else None
    call = "" if arguments is None else f"({', '.join(each for each in arguments if each != 'self')})"
    return [f"`{name}{call}`", " ".join(str(inspect.getdoc(item)).partition("\n\n")[0].split())]


def _summaries(item: Any) -> list[list[str]]:
    """Of a function, or of a class and those of its public methods that this package has written and described."""
    methods = [
        _summary(f"{item.__name__}.{name}", method)
        for name, method in inspect.getmembers(item, _is_callable)
        if method.__module__.startswith("oddl_jax") and method.__doc__
        if not name.startswith("_") and name not in _internal_names(item)
    ]
    return [_summary(item.__name__, item), *methods]


def api() -> str:
    return _sections(lambda items: _table(["Name", "Purpose"], [row for item in items for row in _summaries(item)]))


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
    built_in = [name for name, method in METHODS.items() if method.built_in]
    methods = [[f"`{name}`", METHODS[name].about] for name in built_in]
    fields = {key: field for key, field, _ in walk(Config()) if field.metadata}
    for method in built_in:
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


def fresh_pages() -> dict[Path, str]:
    generators = {"api": api, "commands": commands, "settings": settings}

    def written(marker: re.Match) -> str:
        return f"<!-- generated: {marker[1]} -->\n\n{generators[marker[1]]()}\n\n<!-- end -->"

    paths = [Path(__file__).parent / "reference" / f"{name}.md" for name in generators]
    return {path: _MARKER.sub(written, path.read_text(encoding="utf-8")) for path in paths}


def on_page_markdown(markdown: str, **_: Any) -> str:
    if "<!-- generated: api -->" not in markdown:
        return markdown
    docstrings = _sections(lambda items: "\n\n".join(map(_docstring, items)))
    return _MARKER.sub(lambda _: docstrings, markdown)


if __name__ == "__main__":
    for path, text in fresh_pages().items():
        path.write_text(text, encoding="utf-8")
