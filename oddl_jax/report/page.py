"""`report.html`: one self-contained page about a workdir, finished or not."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from oddl_jax.core.learner import Legend
from oddl_jax.data.stream import Schema
from oddl_jax.evaluation import rare_events
from oddl_jax.experiment.outcomes import Outcomes
from oddl_jax.experiment.results import changes_of
from oddl_jax.files import PathLike, write_text
from oddl_jax.metrics.accuracy import forgetting_by_group
from oddl_jax.model.model import Model
from oddl_jax.report import drift_plots, plots
from oddl_jax.report.rendering import inline_png, render
from oddl_jax.report.summary import summary_rows
from oddl_jax.settings.registry import METHODS
from oddl_jax.storage import layout
from oddl_jax.storage.logs import Logs
from oddl_jax.storage.workdir import Workdir

SAMPLES_SHOWN = 12
CLASSES_SHOWN = 12
GROUPS_SHOWN = 40
_CURVES = {
    "accuracy": ("Accuracy over the stream", "sample of the test set (%)"),
    "anytime_accuracy": ("Anytime accuracy", "on the classes seen so far (%)"),
    "elbo": ("Likelihood over the stream", "best expert's ELBO (nats)"),
    "loss": ("Training loss", "loss"),
}


def _stream_plots(records: plots.Records, legend: Legend) -> dict[str, Figure]:
    figures = {}
    for key, (title, axis_label) in _CURVES.items():
        samples, values = plots.column(records, key)
        if values:
            figures[title] = plots.curve(samples, values, axis_label)
    if reviews := [record for record in records if record["kind"] == "review" and "experts" in record]:
        end = records[-1]["samples"]
        figures["Expansion signal and expansions"] = plots.expansion_signal(
            reviews, end, legend.threshold, legend.score
        )
    if diagnosed := [record for record in records if "bounds" in record]:
        figures["Terms of the forgetting bounds"] = plots.bounds(diagnosed)
    return figures


def _drift_plots(outcomes: Outcomes, legend: Legend, first_row: int, changes: list, origin: float) -> dict[str, Figure]:
    logs = outcomes.logs
    stream = outcomes.config.stream
    figures = {}
    is_regression = stream.task == "regression"
    if rows := logs.outcome_count:
        windows = drift_plots.score_windows(outcomes, rows, stream.label_delay)
        title, score = ("error", "mean error") if is_regression else ("accuracy", "% right")
        figures[f"Test-then-train {title}"] = drift_plots.windowed_scores(windows, first_row, score, changes)
    if rows and is_regression:
        latest = next(logs.outcomes(max(rows - drift_plots.LATEST_ROWS, 0)))
        figures["The latest predictions"] = drift_plots.latest_intervals(
            latest.astype(float) + origin, first_row + rows
        )
    trace = logs.trace()
    if np.isnan(trace).all():
        return figures
    figures["Code length"] = drift_plots.code_length(trace, stream.batch_size, first_row)
    if legend.trace == "predecessor":
        figures["Dependency graph of the latest models"] = drift_plots.dependency_graph(trace)
    else:
        figures["Model switches"] = drift_plots.model_switches(trace, stream.batch_size, first_row, legend.model_names)
    return figures


def _accuracy_by_group(evaluations: plots.Records, schema: Schema) -> dict[str, Any] | None:
    if not evaluations:
        return None
    history = [record["by_group"] for record in evaluations]
    by_class = evaluations[-1]["groups"] == "classes"
    falls = forgetting_by_group(history)

    def name(group: int) -> Any:
        if domains := evaluations[-1].get("domains"):
            return domains[group]
        if not by_class:
            return f"task {group + 1}"
        return schema.labels[group] if group >= 0 else "(classes never seen)"

    groups = [group for group in history[-1] if all(group in scores for scores in history)]
    rows = [(name(int(group)), [scores[group] for scores in history], falls.get(group)) for group in groups]
    return {
        "unit": "class" if by_class else "task",
        "samples": [record["samples"] for record in evaluations],
        "rows": rows[:GROUPS_SHOWN],
        "more": len(rows[GROUPS_SHOWN:]),
    }


def _class_table(results: dict[str, Any]) -> dict[str, Any] | None:
    """With few classes, all and their confusion matrix; with many, those of lowest recall."""
    if "confusion_matrix" not in results:
        return None
    labels = results["classes"]
    recall = results["recall_per_class"]
    order = sorted(range(len(labels)), key=labels.__getitem__)
    columns = order if len(labels) <= CLASSES_SHOWN else []
    if len(labels) > GROUPS_SHOWN:
        order = sorted(order, key=lambda index: np.inf if recall[index] is None else recall[index])[:GROUPS_SHOWN]
    rows = []
    for index in order:
        counts = [results["confusion_matrix"][index][column] for column in columns]
        rows.append((labels[index], results["precision_per_class"][index], recall[index], counts))
    return {"columns": [labels[column] for column in columns], "rows": rows, "more": len(labels) - len(rows)}


def _experts(model: Model) -> list[dict[str, Any]]:
    predictor = model.predictor
    entries = []
    for index, expert in enumerate(predictor.experts.members if predictor.experts else ()):
        counts = np.asarray(expert.class_rows)
        shares = [(model.labels[number], 100 * counts[number] / counts.sum()) for number in np.flatnonzero(counts)]
        entry = {"rows": int(expert.rows), "classes": shares}
        if predictor.has_vaes:
            samples = model.sample(SAMPLES_SHOWN, expert=index)
            if predictor.spec.is_image:
                entry["picture"] = inline_png(np.concatenate(samples, 1))
            else:
                entry["samples"] = samples.tolist()
        entries.append(entry)
    return entries


def write_report(workdir: PathLike) -> Path:
    """Writes a self-contained HTML page with a run's results and plots.

    Args:
      workdir: the run's folder. The run need not have finished.

    Returns:
      The path of the page, `report.html` in that folder.
    """
    folder = Workdir(workdir)
    config = folder.read_config()
    schema = folder.read_schema()
    logs = Logs(folder.path)
    records = logs.records()
    is_drift = config.stream.is_prequential

    model = None
    position: dict[str, Any] = {}
    if folder.checkpoints.manifests() and is_drift and config.method not in METHODS:
        position = folder.checkpoints.read_manifest()["extra"]  # its logs can be drawn without its code
    elif folder.checkpoints.manifests():
        model, position = folder.restore(warn_if_unfinished=False)
    legend = model.trainer.learner.legend if model else Legend()

    is_finished = position.get("complete") and (folder.path / layout.RESULTS).exists()
    results = layout.read_json(folder.path, layout.RESULTS) if is_finished else {}
    first_row = position.get("first_row", 0) if is_drift else 0
    changes = results.get("changes", changes_of(model, first_row) if model else [])
    if is_drift:
        begins_blind = bool(schema.labels) and not folder.read_record()["data"].get("continues")
        outcomes = Outcomes(logs, config, schema.labels, begins_blind)
        figures = _drift_plots(outcomes, legend, first_row, changes, model.origins.target_shift if model else 0.0)
        positive = results if "over_time" in results else outcomes.positive_metrics()
    else:
        figures = _stream_plots(records, legend)
        positive = {"is_rare": True} | results | rare_events.score_history(records)
    if "over_time" in positive:
        title = f"Detecting {positive.get('positive_class', 'the positive class')}"
        detecting = {title: plots.positive_scores(positive["over_time"], first_row, changes)}
        figures = detecting | figures if positive["is_rare"] else figures | detecting
    page = render(
        "page.html",
        figures,
        config=config,
        summary=summary_rows(results) if results else None,
        logged=records[-1]["samples"] if records else 0,
        matrix=_accuracy_by_group(logs.accuracy_records(config.stream.order), schema),
        classes=_class_table(results),
        experts=_experts(model) if model and model.trainer.learner.experts else [],
        changes=changes,
    )
    write_text(folder.path / layout.REPORT, page)
    return folder.path / layout.REPORT
