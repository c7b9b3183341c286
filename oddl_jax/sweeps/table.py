"""Groups of runs as a table of means and standard deviations over seeds: CSV, Markdown or LaTeX."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from oddl_jax.files import tables_of
from oddl_jax.spreadsheets import as_text
from oddl_jax.sweeps.groups import Group

_TABLES = tables_of(__file__)
METRICS = _TABLES["metrics"]
POSITIVE_METRICS = _TABLES["positive_metrics"]
NAME_COLUMNS = ["config", "method", "settings", "seeds"]


class Spread(NamedTuple):
    mean: float | None = None
    deviation: float | None = None  # the sample standard deviation; None for one value

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        if not values:
            return cls()
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def text(self, decimals: int) -> str:
        if self.mean is None:
            return "–"
        mean = f"{self.mean:.{decimals}f}".replace("-", "−")
        return mean if self.deviation is None else f"{mean} ± {self.deviation:.{decimals}f}"


def _metrics_in(groups: Sequence[Group]) -> list[str]:
    """A positive class's scores are shown if it is rare, and then first, or if it was named."""
    runs = [run for group in groups for run in group.runs]
    keys = list(METRICS)
    if any(run.results.get("is_rare") for run in runs):
        keys[:0] = POSITIVE_METRICS
    elif any(run.settings["decision.positive"] for run in runs):
        keys[1:1] = POSITIVE_METRICS
    return [key for key in keys if any(key in run.results for run in runs)]


def _spread(group: Group, key: str) -> Spread:
    return Spread.of([run.results[key] for run in group.runs if key in run.results])


def _names(group: Group) -> list[str]:
    return [group.config, group.method, group.settings_text, str(len(group.runs))]


def text_cells(groups: Sequence[Group]) -> list[list[str]]:
    """The header, then a row for each group."""
    keys = _metrics_in(groups)
    decimals = METRICS | POSITIVE_METRICS
    rows = [[*_names(group), *(_spread(group, key).text(decimals[key]) for key in keys)] for group in groups]
    return [[*NAME_COLUMNS, *keys], *rows]


def as_csv(groups: Sequence[Group]) -> str:
    """Unrounded, with a column for each mean and each deviation."""
    keys = _metrics_in(groups)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*NAME_COLUMNS, *(name for key in keys for name in (key, f"{key}_std"))])
    for group in groups:
        figures = [figure for key in keys for figure in _spread(group, key)]
        writer.writerow([*map(as_text, _names(group)), *figures])
    return text.getvalue()


def markdown(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def as_markdown(groups: Sequence[Group]) -> str:
    header, *rows = text_cells(groups)
    escaped = [[re.sub(r"([\\|<*`\[])", r"\\\1", cell) for cell in row] for row in rows]
    return markdown(header, escaped) + "\n"


def as_latex(groups: Sequence[Group]) -> str:
    """A `tabular` that needs the package booktabs."""
    cells = text_cells(groups)
    escapes = str.maketrans(_TABLES["latex_escapes"])
    header, *rows = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in cells)
    alignment = "lll".ljust(len(cells[0]), "r")
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])
