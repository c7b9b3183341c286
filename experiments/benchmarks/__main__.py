"""Measures oddl_jax and its peers side by side, and records the figures in results/benchmarks.json."""

import os
import sys
from collections.abc import Callable
from typing import Any

import jax
from absl import app, flags, logging

from experiments import records
from experiments.benchmarks import (
    against_moa,
    against_peft,
    against_river,
    against_torch,
    against_transformers,
    alerts,
    edited_models,
    in_service,
    million_rows,
    novelty,
    own_tables,
    own_texts,
    precision,
    race,
    rare_events,
    report,
    scale,
    shortcuts,
    waiting,
)
from oddl_jax.files import write_json

PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "a Python that has torch and the peer in question")
MOA_JAR = flags.DEFINE_string("moa_jar", "", "the path of moa.jar")
BENCHMARKS: dict[str, Callable[[], Any]] = {
    "growth": scale.growth,  # first, because it reads this process's peak memory
    "defaults": scale.defaults,
    "first_prediction": lambda: waiting.first_prediction(PEER_PYTHON.value),
    "first_adapter": lambda: waiting.first_adapter(PEER_PYTHON.value),
    "first_run": waiting.first_run,
    "many_classes": waiting.many_classes,
    "shard": waiting.shard,
    "race": lambda: race.measure(PEER_PYTHON.value),
    "resnet": lambda: against_torch.resnet(PEER_PYTHON.value),
    "kernels": lambda: against_torch.kernels(PEER_PYTHON.value),
    "river": against_river.speed,
    "single_rows": against_river.single_rows,
    "width": against_river.width,
    "late_labels": against_river.late_labels,
    "regression": against_river.regression,
    "rare_events": rare_events.measure,
    "rare_alerts": alerts.in_a_rare_class,
    "moa": lambda: against_moa.measure(MOA_JAR.value),
    "alerts": alerts.measure,
    "transformers": lambda: against_transformers.measure(PEER_PYTHON.value),
    "peft": lambda: against_peft.measure(PEER_PYTHON.value),
    "novelty": novelty.measure,
    "texts": own_texts.accuracy,
    "few_examples": own_texts.few_examples,
    "text_streams": own_texts.streams,
    "tables": own_tables.accuracy,
    "large_tables": own_tables.large,
    "million_rows": million_rows.measure,
    "first_fit": own_tables.first_fit,
    "corrections": edited_models.corrections,
    "updates": edited_models.updates,
    "after_each_label": in_service.after_each_label,
    "workers": in_service.workers,
    "precision": precision.measure,
    "shortcuts": shortcuts.measure,
    "overhead": scale.overhead,
    "streaming": scale.streaming,
    "paper_times": scale.paper_times,
}
ONLY = flags.DEFINE_list("only", list(BENCHMARKS), "the benchmarks to run")


def main(argv: list[str]) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the processes started here share a GPU
    logging.set_verbosity(logging.ERROR)  # Orbax logs every save
    if len(argv) > 1 or set(ONLY.value) - set(BENCHMARKS):
        raise app.UsageError(f"--only takes some of: {', '.join(BENCHMARKS)}")
    for name in filter(ONLY.value.__contains__, BENCHMARKS):
        if (values := BENCHMARKS[name]()) is not None:
            entry = records.provenance() | {"device": jax.devices()[0].device_kind, "values": values}
            key = name if jax.default_backend() == "cpu" else name + report.ON_ACCELERATOR
            write_json(report.RECORDED, report.load() | {key: entry})
            print(key, report.all_tables()[key], sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    app.run(main)
