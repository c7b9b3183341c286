"""The tables of docs/performance.md and some of docs/results.md, from results/benchmarks.json."""

import json
from collections.abc import Callable
from typing import Any

from experiments.benchmarks import drift_report, own_report, race, service_report, waiting_report
from experiments.records import RESULTS, mean_and_deviation
from oddl_jax.sweeps.table import markdown

RECORDED = RESULTS / "benchmarks.json"
ON_ACCELERATOR = "_accelerator"  # ends the names of such entries, so that they leave the CPU's in place


def load() -> dict[str, Any]:
    return json.loads(RECORDED.read_text(encoding="utf-8")) if RECORDED.exists() else {}


def _defaults(values: dict[str, Any]) -> str:
    rows = [
        [
            name,
            f"{run['seconds']:.1f}",
            f"{run['peak_mb']:,.0f}",
            f"{run['accuracy']:.2f}" if "accuracy" in run else "–",
        ]
        for name, run in values.items()
    ]
    return markdown(["Run", "Seconds", "Peak memory (MB)", "Accuracy"], rows)


def _race(values: dict[str, Any]) -> str:
    def row(name: str, run: dict[str, float], ours: dict[str, float]) -> list[str]:
        cold = f"{run['cold_seconds']:.1f}" if "cold_seconds" in run else "–"
        ratio = "" if run is ours else f"{run['seconds'] / ours['seconds']:.2f}×"
        return [name, cold, f"{run['seconds']:.1f}", ratio, f"{run['accuracy']:.2f}", f"{run['peak_mb']:,.0f}"]

    rows = []
    for method, kind in race.RIVALS.items():
        ours = values[f"{method} ours"]
        rows.append(row(f"**`{method}`**", ours, ours))
        rows += [row(f"PyTorch {kind}, {mode}", values[f"{method} {mode}"], ours) for mode in ("eager", "compiled")]
        rows.append(row("Avalanche online replay", values["avalanche"], ours))
    return markdown(["Run", "Cold (s)", "Warm (s)", "Our speed-up, warm", "Accuracy", "Peak memory (MB)"], rows)


def _resnet(values: list[dict[str, Any]]) -> str:
    rows = []
    for value in values:
        times = [f"{1000 * value[side]:.1f}" for side in ("ours", "eager", "compiled")]
        ratio = min(value["eager"], value["compiled"]) / value["ours"]
        rows.append([value["stem_stride"], value["precision"], *times, f"{ratio:.2f}×"])
    header = ["First stride", "Precision", "Ours (ms)", "Eager (ms)", "Compiled (ms)", "Speed-up over the faster"]
    return markdown(header, rows)


def _kernels(values: list[dict[str, Any]]) -> str:
    rows = [
        [v["work"], f"{1000 * v['ours']:,.0f}", f"{1000 * v['torch']:,.0f}", f"{v['torch'] / v['ours']:.2f}×"]
        for v in sorted(values, key=lambda v: v["work"].rstrip("0123456789").lower())
    ]
    return markdown(["Work, and experts", "Ours (ms)", "PyTorch (ms)", "Speed-up"], rows)


def _overhead(values: dict[str, dict[str, float]]) -> str:
    def cells(run_seconds: float, bare_seconds: float) -> list[str]:
        return [f"{run_seconds:.1f}", f"{bare_seconds:.1f}", f"{run_seconds / bare_seconds:.2f}"]

    rows = [[name, *cells(**seconds)] for name, seconds in values.items()]
    return markdown(["Method", "Run (s)", "Its bare updates (s)", "Ratio"], rows)


def _growth(stages: list[dict[str, float]]) -> str:
    header = [
        "Rows",
        "Experts",
        "Step (ms)",
        "Check (ms)",
        "Step compiles",
        "Check compiles",
        "State (MB)",
        "Peak memory (MB)",
    ]
    return markdown(
        header,
        [
            [f"{value:,.2f}" if key == "step_ms" else f"{value:,.0f}" for key, value in stage.items()]
            for stage in stages
        ],
    )


def _streaming(values: dict[str, Any]) -> str:
    rows = [
        [kind, f"{run['rows']:,}", f"{run['seconds']:.1f}", f"{run['peak_mb']:,.0f}"]
        for kind, runs in values.items()
        for run in runs
    ]
    return markdown(["Input", "Rows", "Seconds", "Peak memory (MB)"], rows)


def _paper_times(values: dict[str, Any]) -> str:
    rows = [
        [name, f"{runs['cold']['seconds']:.1f}", f"{runs['warm']['seconds']:.1f}", f"{runs['warm']['accuracy']:.2f}"]
        for name, runs in values.items()
    ]
    return markdown(["Run", "Cold cache (s)", "Warm cache (s)", "Accuracy"], rows)


def _transformers(values: list[dict[str, Any]]) -> str:
    rows = []
    for model in values:
        peer_rate = model["rows"] / model["transformers"]["seconds"]
        for precision in filter(model.__contains__, ("float32", "bfloat16")):
            rate = model["rows"] / model[precision]["seconds"]
            figures = [f"{rate:.1f}", f"{peer_rate:.1f}", f"{rate / peer_rate:.2f}×"]
            rows.append([f"`{model['model']}`", precision, *figures, f"{model[precision]['relative_error']:.0e}"])
    header = ["Model", "Our products", "Ours (rows/s)", "`transformers` (rows/s)", "Speed-up", "Relative difference"]
    return markdown(header, rows)


def _peft(values: list[dict[str, Any]]) -> str:
    rows = [
        [
            v["data"],
            f"{v['peft']:.1f}",
            f"{v['ours']:.1f}",
            f"{v['peft'] / v['ours']:.2f}",
            f"{v['rows_in_an_update']:.0f}",
        ]
        for v in values
    ]
    return markdown(["Texts", "`peft`, ms a row", "Ours, ms a row", "Ratio", "Rows in our update"], rows)


def _precision(values: dict[str, Any]) -> str:
    def cells(run: dict[str, Any]) -> list[str]:
        return [f"{run['accuracy']:.2f}", ", ".join(map(str, run["expansions"])) or "–"]

    rows = [[f"`{name}`", *cells(runs["float32"]), *cells(runs["bfloat16"])] for name, runs in values.items()]
    return markdown(["Run", "Accuracy", "New experts at rows", "Under bfloat16", "New experts at rows"], rows)


def _novelty(values: dict[str, list[dict[str, float]]]) -> str:
    keys = ("auroc", "false_alarms", "found")
    rows = [[name, *(mean_and_deviation(trials, key, 1) for key in keys)] for name, trials in values.items()]
    return markdown(["Set", "AUROC", "False alarms, asked for 5%", "Unseen rows flagged"], rows)


def _shortcuts(values: list[dict[str, Any]]) -> str:
    rows = [
        [v["shortcut"], v["work"], f"{v['with']:.2f}", f"{v['without']:.2f}", f"{v['without'] / v['with']:.2f}×"]
        for v in values
    ]
    return markdown(["Shortcut", "Work", "With (s)", "Without (s)", "Speed-up"], rows)


_TABLES: dict[str, Callable[[Any], str]] = {
    "defaults": _defaults,
    **waiting_report.TABLES,
    "race": _race,
    "resnet": _resnet,
    "kernels": _kernels,
    **drift_report.TABLES,
    "transformers": _transformers,
    "peft": _peft,
    "novelty": _novelty,
    **own_report.TABLES,
    **service_report.TABLES,
    "precision": _precision,
    "shortcuts": _shortcuts,
    "overhead": _overhead,
    "growth": _growth,
    "streaming": _streaming,
    "paper_times": _paper_times,
}


def all_tables() -> dict[str, str]:
    tables = {name + ending: "Not measured." for name in _TABLES for ending in ("", ON_ACCELERATOR)}
    for name, entry in load().items():
        hardware = (
            f"{entry['cpu']}, {entry['cores']} core{'s' * (entry['cores'] > 1)}"
            if entry["device"] == "cpu"
            else entry["device"]
        )
        table = _TABLES[name.removesuffix(ON_ACCELERATOR)](entry["values"])
        tables[name] = f"{table}\n\nMeasured on {hardware}, with JAX {entry['jax']}, at commit {entry['commit']}."
    return tables | {"own_headline": own_report.headline(load())}
