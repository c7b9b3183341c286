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


class Metric(NamedTuple):
    header: str
    decimals: int
    best_sign: int  # 0 if no value is better than another


_TABLES = tables_of(__file__)
METRICS = {key: Metric(*row) for key, row in (_TABLES["metrics"] | _TABLES["positive_metrics"]).items()}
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
    keys = list(_TABLES["metrics"])
    if any(run.results.get("is_rare") for run in runs):
        keys[:0] = _TABLES["positive_metrics"]
    elif any(run.settings["decision.positive"] for run in runs):
        keys[1:1] = _TABLES["positive_metrics"]
    return [key for key in keys if any(key in run.results for run in runs)]


def _spread(group: Group, key: str) -> Spread:
    return Spread.of([run.results[key] for run in group.runs if key in run.results])


def _names(group: Group) -> list[str]:
    return [group.config, group.method, group.settings_text, str(len(group.runs))]


def text_cells(groups: Sequence[Group]) -> list[list[str]]:
    """The header, then a row for each group."""
    keys = _metrics_in(groups)
    rows = [[*_names(group), *(_spread(group, key).text(METRICS[key].decimals) for key in keys)] for group in groups]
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


def _is_best(group: Group, groups: Sequence[Group], key: str) -> bool:
    """Among those of its config, as the means are shown. If they are all equal, none is."""
    _, decimals, sign = METRICS[key]

    def merit(each: Group) -> float | None:
        mean = _spread(each, key).mean
        return None if mean is None else sign * round(mean, decimals)

    merits = [value for peer in groups if peer.config == group.config and (value := merit(peer)) is not None]
    return len(set(merits)) > 1 and merit(group) == max(merits)


def as_latex(groups: Sequence[Group]) -> str:
    """A `tabular` that needs the package booktabs."""
    escapes = str.maketrans(_TABLES["latex_escapes"])
    columns = []
    for key, *cells in zip(*text_cells(groups), strict=True):
        cells = [cell.translate(escapes) for cell in cells]
        if key == "forward_transfer" and not any(_spread(group, key).mean for group in groups):
            continue  # it is always zero where tasks share no class
        if key in METRICS:
            pairs = zip(groups, cells, strict=True)
            cells = [rf"\textbf{{{cell}}}" if _is_best(group, groups, key) else cell for group, cell in pairs]
            columns.append(["r", METRICS[key].header, *cells])
        elif any(cells):
            columns.append(["r" if key == "seeds" else "l", key.capitalize(), *cells])
    alignment, *lines = zip(*columns, strict=True)
    header, *rows = (" & ".join(line) + r" \\" for line in lines)
    opening = rf"\begin{{tabular}}{{{''.join(alignment)}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
