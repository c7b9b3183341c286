"""Plots of a run. Each takes plain data and returns a Matplotlib figure; none needs a display."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

Records = list[dict[str, Any]]
POINTS = 200
GRAPH_MODELS = 60


def stream_figure(panels: int = 1, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, height * panels), layout="constrained")
    axes = list(figure.subplots(panels, 1, sharex=True, squeeze=False)[:, 0])
    for axis in axes:
        axis.grid(alpha=0.25)
        axis.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("rows seen")
    axes[-1].xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure, axes


def literal(text: str) -> str:
    """Users' text for a label. Matplotlib would read $…$ as mathematics, and hide a legend entry that starts with _."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))


def column(records: Records, key: str) -> tuple[list[int], list[float]]:
    found = [record for record in records if record.get(key) is not None]
    return [record["samples"] for record in found], [record[key] for record in found]


def curve(records: Records, key: str, label: str) -> Figure:
    figure, (axis,) = stream_figure()
    samples, values = column(records, key)
    axis.plot(samples, values, marker="o" if len(values) < 30 else None)
    axis.set_ylabel(label)
    return figure


def expansion_signal(reviews: Records, end: int, threshold: float | None, unit: str) -> Figure:
    figure, (signal, count) = stream_figure(2, 2.0)
    samples, scores = column(reviews, "score")
    signal.plot(samples, scores, ".-" if len(scores) > 50 else "o", markersize=4, linewidth=0.8, label="signal")
    if threshold is not None:
        signal.axhline(threshold, color="grey", linestyle="--", label="threshold")
    for event, colour in (("expansion", "C3"), ("resume", "C2")):
        if places := [record["samples"] for record in reviews if record.get("event") == event]:
            signal.vlines(places, 0, 1, colour, transform=signal.get_xaxis_transform(), linewidth=0.8, label=event)
    signal.set(ylabel=literal(unit), ylim=(min([0, *scores]), None))
    signal.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    samples, experts = column(reviews, "experts")
    count.step([0, *samples, end], [1, *experts, experts[-1]], where="post")
    count.set_ylabel("experts")
    count.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def bounds(records: Records) -> Figure:
    figure, axes = stream_figure(3 if "routing" in records[0]["bounds"] else 2, 2.2)
    samples = [record["samples"] for record in records]
    titles = {
        "seen": "Rows seen (Theorems 1, 4)",
        "test": "Test set (Theorems 2, 5)",
        "routing": "Routing (Theorem 3, Eq. 22)",
    }
    for axis, (name, title) in zip(axes, titles.items(), strict=False):
        terms = [record["bounds"][name] for record in records]
        for term in terms[0]:
            axis.plot(samples, [values[term] for values in terms], ".-", label=term.replace("_", " "))
        if "eta" in terms[0]:
            bound = [values["source_risk"] + values["discrepancy"] + values["eta"] for values in terms]
            axis.plot(samples, bound, "k--", label="bound")
        axis.set_title(title, loc="left", fontsize=10)
        axis.set_ylabel("0/1 loss")
        axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


class AccuracyWindows(NamedTuple):
    rows: int  # in each
    ends: np.ndarray
    accuracy: np.ndarray
    no_change_accuracy: np.ndarray


def accuracy_windows(outcomes: Iterable[np.ndarray], rows: int) -> AccuracyWindows:
    """From chunks of (label, prediction), `rows` in all. A row without a label is not scored."""
    window = max(-(-rows // (POINTS // 2)), 50)
    count = max(round(rows / window), 1)  # a short last window joins the one before
    scored, hits, repeats = np.zeros((3, count))
    start = 0
    previous = -1
    for chunk in outcomes:
        (places,) = np.nonzero(chunk[:, 0] >= 0)
        labels, predictions = chunk[places].T
        windows = np.minimum((start + places) // window, count - 1)
        history = np.append(previous, labels)
        scored += np.bincount(windows, minlength=count)
        hits += np.bincount(windows, labels == predictions, count)
        repeats += np.bincount(windows, labels == history[:-1], count)
        start += len(chunk)
        previous = history[-1]
    ends = np.append(window * np.arange(1, count), rows)
    shown = scored > 0
    return AccuracyWindows(window, ends[shown], 100 * hits[shown] / scored[shown], 100 * repeats[shown] / scored[shown])


def windowed_accuracy(windows: AccuracyWindows, first_row: int) -> Figure:
    figure, (axis,) = stream_figure()
    ends = first_row + windows.ends
    axis.plot(ends, windows.accuracy, ".-", markersize=3, label="model")
    baseline = "repeating the last label"
    axis.plot(ends, windows.no_change_accuracy, ".-", markersize=2, color="grey", linewidth=0.8, label=baseline)
    axis.set_ylabel(f"accuracy per {windows.rows:,} rows (%)")
    axis.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return figure


def code_length(trace: np.ndarray, batch_size: int, first_row: int) -> Figure:
    pieces = np.array_split(trace[:, 0], min(POINTS, len(trace)))
    ends = first_row + batch_size * np.cumsum([len(piece) for piece in pieces])
    means = [np.nan if np.isnan(piece).all() else np.nanmean(piece) for piece in pieces]
    figure, (axis,) = stream_figure()
    axis.plot(ends, means)
    axis.set_ylabel("bits per row")
    return figure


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
