"""Plots of a run. Each takes plain data and returns a Matplotlib figure; none needs a display."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

Records = list[dict[str, Any]]
POINTS = 200
POSITIVE_SCORES = {
    "average_precision": "average precision",
    "roc_auc": "ROC-AUC",
    "recall": "recall",
    "precision": "precision",
}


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


def curve(samples: list[int], values: list[float], label: str) -> Figure:
    figure, (axis,) = stream_figure()
    axis.plot(samples, values, marker="o" if len(values) < 30 else None)
    axis.set_ylabel(label)
    return figure


def mark_changes(axis: Axes, changes: Records, first_row: int) -> None:
    for kind, colour, style in (("rule", "C3", "-"), ("inputs", "C1", ":")):
        if rows := [first_row + change["row"] for change in changes if change["kind"] == kind]:
            height = axis.get_xaxis_transform()
            axis.vlines(rows, 0, 1, colour, linestyle=style, linewidth=1, transform=height, label=f"change of {kind}")


def positive_scores(over_time: dict[str, list[Any]], first_row: int, changes: Records) -> Figure:
    """Above, the scores of the probabilities. Below, those of the predicted labels."""
    figure, axes = stream_figure(2, 2.2)
    rows = [first_row + end for end in over_time["rows"]]
    for place, (key, name) in enumerate(POSITIVE_SCORES.items()):
        if any(score is not None for score in over_time[key]):
            axes[place // 2].plot(rows, over_time[key], ".-", color=("C0", "C2")[place % 2], label=name, clip_on=False)
    for axis in axes:
        mark_changes(axis, changes, first_row)
        axis.set(ylabel="%", ylim=(0, 100))
        if axis.lines:
            axis.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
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
