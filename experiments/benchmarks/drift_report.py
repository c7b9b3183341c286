"""The tables of the drift benchmarks."""

from collections.abc import Callable
from typing import Any

from oddl_jax.sweeps.table import Spread, markdown


def _speed(values: list[dict[str, Any]]) -> str:
    rows = [
        [
            run["stream"],
            run["cores"],
            f"{run['ARF']:,.0f}",
            f"{run['in bulk']:,.0f}",
            f"{run['in bulk'] / run['ARF']:.1f}×",
        ]
        for run in values
    ]
    return markdown(["Stream", "Cores", "ARF", "`learn_many`", "Speed-up"], rows)


def _single_rows(values: dict[str, dict[str, dict[str, float]]]) -> str:
    rows = [
        [name, *(f"{run['rate']:,.0f} ({run['accuracy']:.1f}%)" for run in runs.values())]
        for name, runs in values.items()
    ]
    return markdown(["Stream", *next(iter(values.values()))], rows)


def _width(values: dict[str, float]) -> str:
    rows = [[f"{int(width):,}", f"{time:,.0f}", f"{time / int(width):.1f}"] for width, time in values.items()]
    return markdown(["Columns", "µs a row", "µs a value"], rows)


def _moa(values: dict[str, dict[str, float]]) -> str:
    rows = [[name, *(f"{accuracy:.2f}" for accuracy in scores.values())] for name, scores in values.items()]
    return markdown(["Stream", "`mdl_mixture`", "MOA's ARF", "MOA's SRP", "Repeating the last label"], rows)


def _late_labels(values: dict[str, Any]) -> str:
    columns = [(delay, learner) for delay in next(iter(values.values())) for learner in ("ours", "ARF")]
    rows = [[name, *(f"{by[delay][learner]:.2f}" for delay, learner in columns)] for name, by in values.items()]
    return markdown(["Stream", *(f"Delay {int(delay):,}: {learner}" for delay, learner in columns)], rows)


def _regression(values: dict[str, dict[str, float]]) -> str:
    learners = [key for key in next(iter(values.values())) if key != "coverage"]
    rows = [
        [name, *(f"{scores[learner]:.3g}" for learner in learners), f"{scores['coverage']:.1f}"]
        for name, scores in values.items()
    ]
    return markdown(["Stream", *(name[0].upper() + name[1:] for name in learners), "Coverage (%)"], rows)


def _alerts(values: dict[str, Any]) -> str:
    rows = []
    for name, entry in values.items():
        found = [f"{count} of {entry['changes']}" if entry["changes"] else "–" for count in entry["found"].values()]
        rows.append([name, f"{entry['rows']:,}", *found, *entry["false alarms"].values()])
    return markdown(["Stream", "Rows", "Found: ours", "Found: ADWIN", "False: ours", "False: ADWIN"], rows)


def _rare_events(values: dict[str, list[dict[str, Any]]]) -> str:
    rows = []
    for name, trials in values.items():
        learners = list(trials[0]["average_precision"])
        size = Spread.of([trial["rows"] for trial in trials]).mean
        share = Spread.of([100 * trial["positives"] / trial["rows"] for trial in trials]).mean
        scores = [Spread.of([trial["average_precision"][each] for trial in trials]).text(1) for each in learners]
        rows.append([name, f"{size:,.0f}", f"{share:.1f}%", *scores])
    return markdown(["Stream", "Rows", "Positive", *(name[0].upper() + name[1:] for name in learners)], rows)


TABLES: dict[str, Callable[[Any], str]] = {
    "river": _speed,
    "single_rows": _single_rows,
    "width": _width,
    "moa": _moa,
    "late_labels": _late_labels,
    "regression": _regression,
    "alerts": _alerts,
    "rare_events": _rare_events,
    "rare_alerts": _alerts,
}
