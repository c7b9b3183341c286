"""Finished runs under some folders, grouped so that a group's runs differ only in their seeds."""

import collections
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oddl_jax.errors import OddlError, warn
from oddl_jax.files import PathLike, local_path
from oddl_jax.settings.config import Config
from oddl_jax.storage import layout

_NO_DIFFERENCE = {"seed", *layout.WITHOUT_EFFECT_ON_RESULTS}


class FinishedRun(NamedTuple):
    folder: Path
    settings: dict[str, Any]
    data: dict[str, Any]  # identifies its rows
    results: dict[str, Any]
    method_hash: str


class Group(NamedTuple):
    config: str
    method: str
    differences: dict[str, Any]  # what distinguishes it from the other groups of its config
    runs: list[FinishedRun]

    @property
    def settings_text(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.differences.items())


def _workdirs(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        raise OddlError(f"{root}: no such folder")
    for folder, children, _ in os.walk(root):
        children[:] = sorted(set(children) - {layout.CHECKPOINTS})
        if layout.is_workdir(Path(folder)):
            yield Path(folder)


def _finished_runs(roots: Sequence[PathLike]) -> Iterator[FinishedRun]:
    folders = {folder.resolve(): folder for root in roots for folder in _workdirs(local_path(root))}
    defaults = Config().flat()  # a run has the default of a setting that is newer than it
    for folder in folders.values():
        record = layout.read_record(folder)
        if (folder / layout.RESULTS).exists():
            settings = defaults | record["settings"]
            method_hash = record.get("code", {}).get("method_hash", "unknown")
            yield FinishedRun(folder, settings, record["data"], layout.read_json(folder, layout.RESULTS), method_hash)
        else:
            warn(f"{folder} has no results, and is left out")


def _identity(run: FinishedRun) -> dict[str, Any]:
    identity = {key: value for key, value in run.settings.items() if key not in _NO_DIFFERENCE}
    identity[f"{run.settings['method']}.source_hash"] = run.method_hash[:8]
    # A generated benchmark's rows change with the seed. A user's do not, and a path alone does not identify them.
    if run.settings["stream.path"] or run.data.get("test_fingerprint"):
        identity["data"] = run.data["fingerprint"][:8]
    if run.data.get("continues"):
        identity["continued"] = True
    return identity


def _distinct_values(identities: list[dict[str, Any]], key: str) -> int:
    # A method's own setting is compared only among that method's runs.
    is_own = any(key.startswith(f"{identity['method']}.") for identity in identities)
    return len({json.dumps(identity.get(key)) for identity in identities if key in identity or not is_own})


def find_groups(roots: Sequence[PathLike]) -> list[Group]:
    by_identity: dict[str, dict[int, FinishedRun]] = collections.defaultdict(dict)
    for run in _finished_runs(roots):
        by_seed = by_identity[json.dumps(_identity(run), sort_keys=True)]
        first = by_seed.setdefault(run.settings["seed"], run)
        if first is not run:
            warn(f"{run.folder} has the settings and the seed of {first.folder}, and is left out")
    if not by_identity:
        raise OddlError(f"no finished run in {', '.join(map(str, roots))}")

    identities = [json.loads(text) for text in by_identity]
    groups = []
    for identity, by_seed in zip(identities, by_identity.values(), strict=True):
        peers = [other for other in identities if other["name"] == identity["name"]]
        differences = {
            key: value
            for key, value in identity.items()
            if key not in ("method", "stream.labelled") and _distinct_values(peers, key) > 1
        }
        if "stream.path" in differences:
            differences.pop("data", None)
        runs = [by_seed[seed] for seed in sorted(by_seed)]
        groups.append(Group(identity["name"], identity["method"], differences, runs))
    return sorted(groups, key=_order)


def _order(group: Group) -> tuple:
    """Numbers sort as numbers."""
    values = [
        (key, value, "") if isinstance(value, int | float) else (key, 0, str(value))
        for key, value in group.differences.items()
    ]
    return group.config, group.method, values
