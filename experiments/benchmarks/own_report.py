"""The tables of `own_texts` and `own_tables`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oddl_jax.sweeps.table import Spread, markdown

Trials = dict[str, list[dict[str, Any]]]


def _means(values: Trials, columns: dict[str, tuple[str, str, int]]) -> str:
    """A column is a side, one of its figures, and the digits to show. The last row is the mean of the others."""
    means = {
        f"`{name}`": [np.mean([trial[side][figure] for trial in trials]) for side, figure, _ in columns.values()]
        for name, trials in values.items()
    }
    means["Mean"] = np.mean(list(means.values()), 0).tolist()
    digits = [each for _, _, each in columns.values()]
    rows = [[name, *(f"{value:.{n}f}" for value, n in zip(row, digits, strict=True))] for name, row in means.items()]
    return markdown(["Data", *columns], rows)


def _texts(values: Trials) -> str:
    names = {"tfidf": "TF-IDF", "ours": "Ours", "auto": "Ours with `auto`"}
    columns = {title: (side, "accuracy", 1) for side, title in names.items()}
    return _means(values, columns | {"TF-IDF (s)": ("tfidf", "seconds", 1), "Ours (s)": ("ours", "seconds", 1)})


def _few_examples(values: Trials) -> str:
    rows = [
        [shots, *(Spread.of([trial[side] for trial in trials]).text(1) for side in ("without", "with"))]
        for shots, trials in values.items()
    ]
    return markdown(["Examples of each class", "Encoder alone", "With the n-grams"], rows)


def _text_streams(values: dict[str, dict[str, dict[str, float]]]) -> str:
    rows = [
        [f"`{name}`", *(f"{kinds[kind][side]:.1f}" for kind in ("steady", "changing") for side in ("ours", "river"))]
        for name, kinds in values.items()
    ]
    return markdown(["Data", "Steady: ours", "Steady: river", "Changing: ours", "Changing: river"], rows)


def _tables(values: Trials) -> str:
    names = {"ours": "Ours", "sorted": "Ours, sorted", "forest": "Forest", "boosting": "Boosting"}
    columns = {title: (side, "accuracy", 2) for side, title in names.items()}
    losses = {f"Log loss: {side}": (side, "log_loss", 3) for side in names if side != "sorted"}
    return _means(values, columns | losses)


def _large_tables(values: Trials) -> str:
    rows = []
    for name, trials in values.items():
        sides = ("ours", "reservoir", "river", "boosting")
        accuracies = [Spread.of([trial[side]["accuracy"] for trial in trials]).text(2) for side in sides]
        sizes = trials[0]["ours"]["bytes"]
        seconds = np.median([trial["ours"]["seconds"] for trial in trials])
        rows.append([f"`{name}`", *accuracies, f"{sizes[2] / 1e6:.1f}", f"{sizes[-1] / 1e6:.1f}", f"{seconds:.0f}"])
    peers = ["Forest on a reservoir", "river's ARF", "Boosting on all rows"]
    return markdown(["Data", "Ours", *peers, "MB at 30,000 rows", "MB at the end", "Our seconds"], rows)


def _first_fit(values: dict[str, float]) -> str:
    row = [f"{values['forest']:.1f}", f"{values['ours']:.1f}", f"{values['ours'] / values['forest']:.1f}×"]
    return markdown(["Random forest (s)", "Ours, cold (s)", "Ours takes"], [row])


def _million_rows(values: list[dict[str, Any]]) -> str:
    rows = [
        [
            run["model"],
            run["cores"],
            f"{run['rows']:,}",
            f"{run['rate']:,.0f} ({run['rate'] / values[0]['rate']:.1f}×)",
            f"{run['early_accuracy']:.2f}",
            f"{run['accuracy']:.2f}",
        ]
        for run in values
    ]
    return markdown(["Model", "Cores", "Rows", "Rows per second", "Accuracy at 200,000 rows", "At the end"], rows)


def headline(recorded: dict[str, Any]) -> str:
    def mean(benchmark: str, side: str) -> str:
        if benchmark not in recorded:
            return "not run"
        trials = [trial for some in recorded[benchmark]["values"].values() for trial in some]
        return f"{np.mean([trial[side]['accuracy'] for trial in trials]):.1f}"

    rows = [
        ["Six sets of texts, in six languages", mean("texts", "ours"), f"{mean('texts', 'tfidf')}, TF-IDF"],
        ["The same, with a pretrained encoder", mean("texts", "auto"), f"{mean('texts', 'tfidf')}, TF-IDF"],
        ["Ten tables", mean("tables", "ours"), f"{mean('tables', 'forest')}, random forest"],
    ]
    return markdown(["Data", "`oddl_plus`", "scikit-learn"], rows)


TABLES: dict[str, Callable[[Any], str]] = {
    "texts": _texts,
    "few_examples": _few_examples,
    "text_streams": _text_streams,
    "tables": _tables,
    "large_tables": _large_tables,
    "million_rows": _million_rows,
    "first_fit": _first_fit,
}
