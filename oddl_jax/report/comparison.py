"""The figures of `oddl compare`, on a page beside the table or as files for a paper."""

import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from oddl_jax.errors import OddlError
from oddl_jax.experiment.outcomes import Outcomes
from oddl_jax.files import replacing
from oddl_jax.report import drift_plots, plots
from oddl_jax.report.rendering import render
from oddl_jax.settings.config import stored_config
from oddl_jax.storage.layout import NUMBERS
from oddl_jax.storage.logs import Logs
from oddl_jax.sweeps.groups import FinishedRun, Group
from oddl_jax.sweeps.table import text_cells

LEGEND_COLUMNS = 60  # a longer line would leave the curves no room
COLUMN_INCHES = 3.25
MOST_WRITTEN_TASKS = 10  # a larger matrix has no room for its numbers
# Publishers refuse Matplotlib's default Type 3 fonts.
_FOR_PRINT: Any = {"font.size": 8, "lines.linewidth": 1.2, "pdf.fonttype": 42}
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
    units = "tasks" if run.settings["stream.order"] in ("permuted", "domains") else "classes"
    on_seen = plots.column(logs.records(), "accuracy_on_classes_seen")
    curves["accuracy over the stream", f"accuracy on {units} seen (%)"] = on_seen
    if not on_seen[0]:  # a run of format 3 or earlier
        curves["accuracy on all test rows", "accuracy (%)"] = plots.column(logs.records(), "accuracy")
    curves["likelihood over the stream", "best expert's ELBO (nats)"] = plots.column(logs.records(), "elbo")
    if logs.outcome_count:
        labels = run.results.get("classes", ())
        outcomes = Outcomes(logs, stored_config(run.settings), labels, bool(labels) and not run.data.get("continues"))
        windows = drift_plots.score_windows(outcomes, logs.outcome_count)
        curves[_ERROR if logs.sizes()[NUMBERS] else _ACCURACY] = windows.ends.tolist(), windows.model.tolist()
    return {titles: (rows, values) for titles, (rows, values) in curves.items() if rows}


def _name(group: Group) -> str:
    return f"{group.method} {group.settings_text}".strip()


def _overlay(groups: Sequence[tuple[Group, list[dict[Titles, Curve]]]], titles: Titles, for_print: bool) -> Figure:
    """Each group's mean over its seeds, in a band of one standard deviation."""
    figure, (axis,) = plots.stream_figure(height=max(3.4, 0.22 * len(groups)))
    for index, (group, runs) in enumerate(groups):
        curves = [run[titles] for run in runs if titles in run]
        if not curves:
            continue
        places, _ = curves[0]  # tasks end at slightly other rows under another seed
        by_seed = np.array([np.interp(places, rows, values) for rows, values in curves])
        mean = by_seed.mean(0)
        colour = f"C{index % 10}"
        dashes = ("-", "--", ":", "-.")[index // 10 % 4]
        label = plots.literal(textwrap.fill(_name(group), LEGEND_COLUMNS * 3 // 4 if for_print else LEGEND_COLUMNS))
        axis.plot(places, mean, dashes, color=colour, marker="o" if len(places) < 30 else None, ms=3, label=label)
        if len(curves) > 1:
            deviation = by_seed.std(0, ddof=1)
            axis.fill_between(places, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0)
    axis.set_ylabel(titles[1])
    if not for_print:
        axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
        return figure
    labels = axis.get_legend_handles_labels()[1]
    columns = min(max(LEGEND_COLUMNS * 3 // 4 // (max(map(len, labels)) + 6), 1), 3)
    legend = figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=7)
    axis.locator_params("x", nbins=5)
    figure.set_size_inches(COLUMN_INCHES, 2.3 + legend.get_window_extent().height / figure.dpi)
    return figure


def _mean_matrix(matrices: list[Any]) -> Figure:
    mean = np.array(matrices, float).mean(0)
    figure = Figure(figsize=(COLUMN_INCHES, 0.8 * COLUMN_INCHES), layout="constrained")
    axis = figure.subplots()
    rows, tasks = mean.shape
    cells = axis.pcolormesh(np.arange(tasks) + 1, np.arange(rows) + 1, mean, cmap="Blues", vmin=0, vmax=100)
    for (row, task), score in np.ndenumerate(mean if max(mean.shape) <= MOST_WRITTEN_TASKS else ()):
        text = "" if np.isnan(score) else f"{score:.0f}"
        axis.text(task + 1, row + 1, text, ha="center", va="center", fontsize=7, color="w" if score > 60 else "k")
    axis.set(xlabel="tested on task", ylabel="tasks learned", ylim=(rows + 0.5, 0.5))
    axis.locator_params(integer=True)
    figure.colorbar(cells, label="accuracy (%)")
    return figure


def _figures(groups: Sequence[Group], for_print: bool) -> dict[str, Figure]:
    """By title: each config's curves, and then each group's matrix."""
    figures = {}
    for config, of_config in itertools.groupby(groups, lambda group: group.config):
        peers = [(group, list(map(_curves, group.runs))) for group in of_config]
        for titles in dict.fromkeys(titles for _, runs in peers for run in runs for titles in run):
            figures[f"{config}: {titles[0]}"] = _overlay(peers, titles, for_print)
    for group in groups:
        matrices = [run.results["accuracy_matrix"] for run in group.runs if "accuracy_matrix" in run.results]
        if len({np.shape(matrix) for matrix in matrices}) == 1:
            figures[f"{group.config}: accuracy matrix of {_name(group)}"] = _mean_matrix(matrices)
    return figures


def comparison_page(groups: Sequence[Group]) -> str:
    header, *rows = text_cells(groups)
    header = [name.replace("_", " ") for name in header]
    return render("comparison.html", _figures(groups, for_print=False), header=header, rows=rows)


def write_figures(groups: Sequence[Group], path: Path) -> dict[Path, str]:
    """The first goes to `path`, and the others beside it with their numbers. Returns each file's title."""
    written = {}
    with matplotlib.rc_context(_FOR_PRINT):
        for number, (title, figure) in enumerate(_figures(groups, for_print=True).items(), 1):
            file = path.with_stem(f"{path.stem}-{number}") if number > 1 else path
            with replacing(file) as partial:
                figure.savefig(partial, format=path.suffix[1:].lower())
            written[file] = title
    if not written:
        raise OddlError("these runs were not scored along their streams, so there is no figure. See run.evaluations")
    return written
