"""The tables of `edited_models` and `in_service`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oddl_jax.sweeps.table import markdown


def _corrections(values: dict[str, list[dict[str, list[float]]]]) -> str:
    rows = []
    for method, trials in values.items():
        for change in trials[0]:
            changed, direct = np.array([trial[change] for trial in trials]).T
            by_seed = ", ".join(f"{difference:+.2f}" for difference in changed - direct)
            rows.append([method, change, f"{changed.mean():.2f}", f"{direct.mean():.2f}", by_seed])
    return markdown(["Method", "Change", "Accuracy", "Learned directly", "Difference, by seed"], rows)


def _updates(values: list[dict[str, Any]]) -> str:
    rows = [
        [
            f"`{value['method']}`" + ", balanced" * bool(value["class_weight"]),
            f"{value['rows']:,}",
            *(f"{value[key]:.1e}" for key in ("mean_difference", "largest_difference")),
            f"{value['same_label']:.2f}",
        ]
        for value in values
    ]
    return markdown(["Method", "Rows", "Mean difference", "Largest difference", "Same label (%)"], rows)


def _after_each_label(values: dict[str, dict[str, Any]]) -> str:
    rows = [
        [
            name,
            *(f"{1000 * seconds:,.0f}" for seconds in (run["learning"], *run["prediction"])),
            f"{run['late_compiling']} ({run['late_compiling_in_old_shapes']})",
            f"{run['bytes'] / 1e6:.0f}",
        ]
        for name, run in values.items()
    ]
    predicting = ["Predicting, median (ms)", "99th percentile (ms)", "Longest (ms)"]
    return markdown(["Model", "Learning, median (ms)", *predicting, "Rounds that compile", "Saved (MB)"], rows)


def _workers(values: dict[str, Any]) -> str:
    one, two = values["seconds"]
    row = [f"{values['rows']:,}", f"{one:.0f}", f"{two:.0f}", f"{one / two:.2f}×"]
    return markdown(["Texts", "One worker on one core (s)", "Two on two cores (s)", "Speed-up"], [row])


TABLES: dict[str, Callable[[Any], str]] = {
    "corrections": _corrections,
    "updates": _updates,
    "after_each_label": _after_each_label,
    "workers": _workers,
}
