"""Recorded runs: one line of `results/runs.jsonl` each."""

import json
import os
import platform
import re
import shlex
import statistics
import subprocess
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

RESULTS = Path(__file__).parent / "results"
RUNS = RESULTS / "runs.jsonl"
Record = dict[str, Any]


class Setup(NamedTuple):
    """A run, short of its seed."""

    config: str
    method: str
    settings: tuple[str, ...] = ()

    def arguments(self, seed: int) -> list[str]:
        return [
            f"--config={self.config}",
            f"--method={self.method}",
            f"--seed={seed}",
            *(f"--set={item}" for item in self.settings),
        ]

    def command(self, seed: int) -> str:
        return shlex.join(["oddl", "train", *self.arguments(seed)])

    def folder(self, seed: int) -> str:
        return re.sub(r"[^\w.=+-]", "_", "-".join([self.config, self.method, *self.settings, str(seed)]))

    def changed(self, settings: Mapping[str, Any]) -> "Setup":
        merged = dict(item.split("=", 1) for item in self.settings) | {
            key: str(value) for key, value in settings.items()
        }
        return self._replace(settings=tuple(f"{key}={value}" for key, value in sorted(merged.items())))


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], capture_output=True, text=True, cwd=RESULTS.parent).stdout.strip()


def provenance() -> dict[str, Any]:
    """The hardware that this process may use, and the code that it runs."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    changed = _git("status", "--porcelain", "--", ".", "../oddl_jax", ":!results")
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "python": platform.python_version(),
        "jax": metadata.version("jax"),
        "commit": _git("rev-parse", "--short", "HEAD") + ("-dirty" if changed else ""),
    }


def load(path: Path = RUNS) -> list[Record]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def select(records: list[Record], setup: Setup) -> list[Record]:
    """The records of a setup, by seed."""
    return sorted((r for r in records if r["command"] == setup.command(r["seed"])), key=lambda record: record["seed"])


def mean_and_deviation(records: list[Record], key: str, digits: int = 2, scale: float = 1.0) -> str:
    values = [scale * record[key] for record in records if key in record]
    if not values:
        return "–" if records else "not run"
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}".replace("-", "−")


def markdown(header: list[str], rows: list[list[Any]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])
