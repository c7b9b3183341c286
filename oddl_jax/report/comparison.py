"""The page of `oddl compare`: the table, and each config's curves laid over one another."""

import itertools
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from oddl_jax.experiment.outcomes import Outcomes
from oddl_jax.report import drift_plots, plots
from oddl_jax.report.rendering import render
from oddl_jax.settings.config import stored_config
from oddl_jax.storage.layout import NUMBERS
from oddl_jax.storage.logs import Logs
from oddl_jax.sweeps.groups import FinishedRun, Group
from oddl_jax.sweeps.table import text_cells

LEGEND_COLUMNS = 60  # a longer line would leave the curves no room
Curve = tuple[Sequence[float], Sequence[float]]  # rows seen, and values
Titles = tuple[str, str]  # of a plot, and of its axis
_ACCURACY = ("test-then-train accuracy", "accuracy per window (%)")
_ERROR = ("test-then-train error", "mean error per window")


def _curves(run: FinishedRun) -> dict[Titles, Curve]:
    curves: dict[Titles, Curve] = {}
    is_of_interest = run.results.get("is_rare") or run.settings["decision.positive"]
    over_time = run.results.get("over_time", {}) if is_of_interest else {}
    for key, name in plots.POSITIVE_SCORES.items():
        points = zip(over_time.get("rows", ()), over_time.get(key, ()), strict=True)
        scored = [{"samples": rows, key: score} for rows, score in points]
        curves[f"{name} over the stream", f"{name} (%)"] = plots.column(scored, key)
    logs = Logs(run.folder)
    curves["accuracy over the stream", "sample of the test set (%)"] = plots.column(logs.records(), "accuracy")
    curves["likelihood over the stream", "best expert's ELBO (nats)"] = plots.column(logs.records(), "elbo")
    if logs.outcome_count:
        labels = run.results.get("classes", ())
        outcomes = Outcomes(logs, stored_config(run.settings), labels, bool(labels) and not run.data.get("continues"))
        windows = drift_plots.score_windows(outcomes, logs.outcome_count)
        curves[_ERROR if logs.sizes()[NUMBERS] else _ACCURACY] = windows.ends.tolist(), windows.model.tolist()
    return {titles: (rows, values) for titles, (rows, values) in curves.items() if rows}


def _overlay(groups: Sequence[tuple[Group, list[dict[Titles, Curve]]]], title: str, axis_label: str) -> Figure:
    """Each group's mean over its seeds, in a band of one standard deviation."""
    figure, (axis,) = plots.stream_figure(height=max(3.4, 0.22 * len(groups)))
    for index, (group, runs) in enumerate(groups):
        curves = [run[title, axis_label] for run in runs if (title, axis_label) in run]
        if not curves:
            continue
        places, _ = curves[0]  # tasks end at slightly other rows under another seed
        by_seed = np.array([np.interp(places, rows, values) for rows, values in curves])
        mean = by_seed.mean(0)
        colour = f"C{index % 10}"
        dashes = ("-", "--", ":", "-.")[index // 10 % 4]
        label = plots.literal(textwrap.fill(f"{group.method} {group.settings_text}", LEGEND_COLUMNS))
        axis.plot(places, mean, dashes, color=colour, marker="o" if len(places) < 30 else None, ms=4, label=label)
        if len(curves) > 1:
            deviation = by_seed.std(0, ddof=1)
            axis.fill_between(places, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0)
    axis.set_ylabel(axis_label)
    axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return figure


def comparison_page(groups: Sequence[Group]) -> str:
    figures = {}
    for config, of_config in itertools.groupby(groups, lambda group: group.config):
        peers = [(group, list(map(_curves, group.runs))) for group in of_config]
        for title, axis_label in dict.fromkeys(titles for _, runs in peers for run in runs for titles in run):
            figures[f"{config}: {title}"] = _overlay(peers, title, axis_label)
    header, *rows = text_cells(groups)
    return render("comparison.html", figures, header=[name.replace("_", " ") for name in header], rows=rows)
