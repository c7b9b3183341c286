"""The tables of `waiting`."""

from collections.abc import Callable
from typing import Any

from oddl_jax.sweeps.table import markdown

SIDES = {
    "peer": "`sentence-transformers` with logistic regression",
    "cold": "Ours, cold",
    "warm": "Ours, warm",
}


def _first_prediction(values: dict[str, dict[str, float]]) -> str:
    def timed(run: dict[str, float], key: str) -> str:
        return f"{run[key]:.1f} ({values['peer'][key] / run[key]:.2f}×)"

    rows = [
        [SIDES[side], timed(run, "first"), timed(run, "all"), f"{run['accuracy']:.1f}"] for side, run in values.items()
    ]
    return markdown(["Library", "First prediction (s)", "All 800 (s)", "Accuracy"], rows)


def _first_adapter(values: dict[str, dict[str, float]]) -> str:
    rows = [
        [
            name,
            f"{run['seconds']:.1f}",
            f"{run['seconds'] / values['`peft`']['seconds']:.1f}×",
            f"{run['accuracy']:.0f}",
        ]
        for name, run in values.items()
    ]
    return markdown(["Library", "Seconds", "Times as long", "Accuracy"], rows)


def _first_run(values: dict[str, dict[str, float]]) -> str:
    rows = [[SIDES[side], f"{run['seconds']:.1f}"] for side, run in values.items()]
    return markdown(["`split_digits`", "Seconds"], rows)


def _many_classes(values: dict[str, dict[str, float]]) -> str:
    rows = [[f"`{method}`", f"{run['seconds']:.0f}", f"{run['peak_mb']:,.0f}"] for method, run in values.items()]
    return markdown(["Method", "Seconds", "Peak memory (MB)"], rows)


def _shard(values: dict[str, Any]) -> str:
    rows = []
    for method, runs in values.items():
        plain, sharded = runs["plain"]["seconds"], runs["sharded"]["seconds"]
        accuracies = " and ".join(f"{run['accuracy']:.2f}" for run in runs.values())
        rows.append([f"`{method}`", f"{plain:.1f}", f"{sharded:.1f}", f"{plain / sharded:.2f}×", accuracies])
    return markdown(["Method", "One device (s)", "`--shard` (s)", "Speed-up", "Accuracies"], rows)


TABLES: dict[str, Callable[[Any], str]] = {
    "first_prediction": _first_prediction,
    "first_adapter": _first_adapter,
    "first_run": _first_run,
    "many_classes": _many_classes,
    "shard": _shard,
}
