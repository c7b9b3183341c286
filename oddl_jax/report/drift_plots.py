"""Plots of a drift run."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Arc
from matplotlib.ticker import MaxNLocator

from oddl_jax.core.spec import has_label
from oddl_jax.metrics.prequential_scores import with_arrivals
from oddl_jax.report.plots import POINTS, curve, literal, mark_changes, stream_figure

GRAPH_MODELS = 60
LATEST_ROWS = 200


class Windows(NamedTuple):
    """Accuracies in percent, or mean absolute errors."""

    rows: int  # in each
    ends: np.ndarray
    model: np.ndarray
    no_change: np.ndarray


def _scores(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "f":
        return np.abs(labels - np.nan_to_num(predictions))
    return 100.0 * (labels == predictions)


def score_windows(outcomes: Iterable[np.ndarray], rows: int, delay: int = 0) -> Windows:
    """From chunks of outcomes, `rows` in all. A row without a label is not scored."""
    window = max(-(-rows // (POINTS // 2)), 50)
    count = max(round(rows / window), 1)  # a short last window joins the one before
    scored, model, no_change = np.zeros((3, count))
    start = 0
    for chunk, _, latest in with_arrivals(outcomes, delay):
        (places,) = np.nonzero(has_label(chunk[:, 0]))
        windows = np.minimum((start + places) // window, count - 1)
        scored += np.bincount(windows, minlength=count)
        model += np.bincount(windows, _scores(chunk[places, 0], chunk[places, 1]), count)
        no_change += np.bincount(windows, _scores(chunk[places, 0], latest[places]), count)
        start += len(chunk)
    ends = np.append(window * np.arange(1, count), rows)
    shown = scored > 0
    return Windows(window, ends[shown], model[shown] / scored[shown], no_change[shown] / scored[shown])


def windowed_scores(windows: Windows, first_row: int, name: str, changes: list[dict[str, Any]]) -> Figure:
    figure, (axis,) = stream_figure()
    ends = first_row + windows.ends
    axis.plot(ends, windows.model, ".-", markersize=3, label="model")
    axis.plot(
        ends, windows.no_change, ".-", markersize=2, color="grey", linewidth=0.8, label="repeating the last label"
    )
    mark_changes(axis, changes, first_row)
    axis.set_ylabel(f"{name} per {windows.rows:,} rows")
    axis.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return figure


def latest_intervals(outcomes: np.ndarray, end: int) -> Figure:
    """Of (number, prediction, lower, upper) for the rows up to `end`."""
    y, predicted, lower, upper = outcomes.T
    rows = np.arange(end - len(y), end)
    figure, (axis,) = stream_figure()
    axis.fill_between(rows, lower, upper, alpha=0.25, linewidth=0, label="90% interval")
    axis.plot(rows, predicted, linewidth=1, label="prediction")
    axis.plot(rows, y, "k.", markersize=3, label="target")
    axis.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return figure


def code_length(trace: np.ndarray, batch_size: int, first_row: int) -> Figure:
    pieces = np.array_split(trace[:, 0], min(POINTS, len(trace)))
    ends = first_row + batch_size * np.cumsum([len(piece) for piece in pieces])
    means = [np.nan if np.isnan(piece).all() else np.nanmean(piece) for piece in pieces]
    return curve(ends.tolist(), means, "bits per row")


def model_switches(trace: np.ndarray, batch_size: int, first_row: int, names: Sequence[str]) -> Figure:
    steps = np.unique(np.linspace(0, len(trace) - 1, 10 * POINTS, dtype=int))
    figure, (axis,) = stream_figure(height=2.8 + 0.08 * len(names))
    axis.plot(first_row + batch_size * steps, trace[steps, 1], "|", markersize=6)
    axis.yaxis.set_major_locator(MaxNLocator(integer=True))
    if names:
        axis.set_yticks(range(len(names)), list(map(literal, names)), fontsize=8)
    else:
        axis.set_ylabel("model in use")
    return figure


def dependency_graph(trace: np.ndarray) -> Figure:
    """The latest models, each joined to its predecessor. Step t's trace is about model t − 1."""
    figure, (axis,) = stream_figure(height=2.2)
    trace = trace[~np.isnan(trace[:, 1])]
    steps = np.arange(max(len(trace) - GRAPH_MODELS, 0), len(trace))
    for model, lag in zip(steps - 1, trace[steps, 1], strict=True):
        if lag:
            axis.add_patch(Arc((model - lag / 2, 0), lag, 2 * lag, theta1=0, theta2=180, color=f"C{int(lag - 1) % 10}"))
    axis.plot(steps - 1, np.zeros(len(steps)), "ko", markersize=3)
    axis.set(xlabel="model (one per batch)", ylabel="steps back", ylim=(-0.2, max(trace[steps, 1].max(), 1) + 0.3))
    axis.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
