"""`report.html`: one self-contained page about a workdir, finished or not."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from oddl_jax.data import images
from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError
from oddl_jax.files import replacing
from oddl_jax.learners.mdl.members import standard_members
from oddl_jax.learners.parts.code_length_rule import NEW_EXPERT_BITS
from oddl_jax.report import plots
from oddl_jax.report.summary import summary_rows
from oddl_jax.run.evaluation import forgetting_by_group
from oddl_jax.run.predictor import Predictor
from oddl_jax.run.training import PathLike
from oddl_jax.run.workdir import OUTCOMES, Workdir
from oddl_jax.settings import Config

SAMPLES_SHOWN = 12
CLASSES_SHOWN = 12
GROUPS_SHOWN = 40
FEATURES_SHOWN = 8


def _png(picture: Any) -> str:
    content = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(content, format="png", dpi=130)
    else:
        images.from_array(picture).save(content, "png")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _stream_plots(config: Config, metrics: plots.Records) -> dict[str, Figure]:
    figures = {}
    for key, title, label in (
        ("accuracy", "Accuracy over the stream", "sample of the test set (%)"),
        ("elbo", "Likelihood over the stream", "best expert's ELBO (nats)"),
        ("loss", "Training loss", "loss"),
    ):
        if plots.column(metrics, key)[0]:
            figures[title] = plots.curve(metrics, key, label)
    if reviews := [record for record in metrics if record["kind"] == "review"]:
        plus = config.method == "oddl_plus"
        scale = (NEW_EXPERT_BITS, "bits wasted by staying") if plus else (config.mixture.threshold, "expansion signal")
        figures["Expansion signal and expansions"] = plots.expansion_signal(reviews, metrics[-1]["samples"], *scale)
    if diagnosed := [record for record in metrics if "bounds" in record]:
        figures["Terms of the forgetting bounds"] = plots.bounds(diagnosed)
    return figures


def _drift_plots(config: Config, folder: Workdir, first_row: int) -> dict[str, Figure]:
    trace, rows, size = folder.read_trace(), folder.log_sizes()[OUTCOMES] // 8, config.stream.batch_size
    figures = (
        {"Test-then-train accuracy": plots.windowed_accuracy(folder.read_outcomes(), rows, first_row)} if rows else {}
    )
    if not len(trace):
        return figures
    figures["Code length"] = plots.code_length(trace, size, first_row)
    if config.method == "mdl_passive":
        return figures | {"Dependency graph of the latest models": plots.dependency_graph(trace)}
    groups = standard_members(1, 2, config.mdl.previous_label) if config.method == "mdl_mixture" else []
    title = "Model switches: the member with the shortest code" if groups else "Model switches"
    return figures | {
        title: plots.model_switches(trace, size, first_row, [name for group in groups for name in group.names])
    }


def _matrix(config: Config, schema: Schema, metrics: plots.Records) -> dict[str, Any] | None:
    evaluations = [record for record in metrics if "by_group" in record and "accuracy" in record]
    if not evaluations:
        return None
    history, by_class = [record["by_group"] for record in evaluations], config.stream.order == "file"
    forgotten = forgetting_by_group(history)

    def name(group: int) -> Any:
        if not by_class:
            return f"task {group + 1}"
        return schema.labels[group] if group >= 0 else "(classes never seen)"

    groups = list(history[-1])
    rows = [
        (name(int(group)), [scores[group] for scores in history], forgotten.get(group))
        for group in groups[:GROUPS_SHOWN]
    ]
    return {
        "unit": "class" if by_class else "task",
        "samples": [r["samples"] for r in evaluations],
        "rows": rows,
        "more": len(groups) - len(rows),
    }


def _experts(predictor: Predictor, schema: Schema) -> list[dict[str, Any]]:
    experts = []
    for index, expert in enumerate(predictor.members):
        counts = np.asarray(expert.class_rows)
        served = [int(c) for c in np.argsort(-counts, kind="stable") if counts[c]]
        entry: dict[str, Any] = {
            "rows": int(expert.rows),
            "classes": [(schema.labels[c], 100 * counts[c] / counts.sum()) for c in served[:CLASSES_SHOWN]],
            "more": max(len(served) - CLASSES_SHOWN, 0),
        }
        if predictor.model and predictor.model.has_vae:
            samples = predictor.sample(SAMPLES_SHOWN, expert=index)
            if predictor.spec.is_image:
                entry["picture"] = _png(np.concatenate(samples, 1))
            else:
                entry["values"] = samples[:2, :FEATURES_SHOWN].tolist()
        experts.append(entry)
    return experts


def _latest_model(folder: Workdir) -> Predictor:
    """A running job may retire a checkpoint while it is being read; then the next one is read."""
    before = folder.checkpoints.manifests()
    try:
        return Predictor(folder.restore()[1])
    except (OddlError, OSError):
        if folder.checkpoints.manifests() == before:
            raise
    return _latest_model(folder)


def write_report(workdir: PathLike) -> Path:
    """Writes `<workdir>/report.html` and returns its path."""
    folder = Workdir(Path(workdir))
    config, schema, metrics = folder.read_config(), folder.read_schema(), folder.read_metrics()
    saved, drift = bool(folder.checkpoints.manifests()), config.stream.order == "drift"
    finished = (folder.path / "results.json").exists()
    first_row = folder.checkpoints.read_manifest()["extra"].get("first_row", 0) if saved else 0
    figures = _drift_plots(config, folder, first_row) if drift else _stream_plots(config, metrics)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("oddl_jax.report", ""), autoescape=True, trim_blocks=True
    )
    page = templates.get_template("page.html").render(
        config=config,
        summary=summary_rows(folder.read_json("results.json")) if finished else None,
        logged=metrics[-1]["samples"] if metrics else 0,
        figures={title: _png(figure) for title, figure in figures.items()},
        matrix=_matrix(config, schema, metrics),
        experts=_experts(_latest_model(folder), schema) if saved and not drift else [],
    )
    with replacing(folder.path / "report.html") as partial:
        partial.write_text(page, encoding="utf-8")
    return folder.path / "report.html"
