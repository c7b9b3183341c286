"""The time from a label to the next prediction, and the speed-up from a second worker."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks import edited_models
from experiments.benchmarks.timing import ROOT, released_code, timed_process
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets
from oddl_jax.members.ensemble import MOST_UPDATES


def after_each_label() -> dict[str, Any]:
    """Today's steps include one new solve, as any stretch of that many does."""
    train, _ = edited_models.banking77()
    with tempfile.TemporaryDirectory() as folder, released_code() as release:
        np.savez(f"{folder}/rows.npz", x=train.x, y=train.y)

        def timed(method: str, source: Any, steps: int, warm_up: int) -> dict[str, float]:
            script = str(Path(__file__).with_name("label_loop.py"))
            command = [sys.executable, script, f"{folder}/rows.npz", method, str(steps), str(warm_up)]
            return json.loads(timed_process(command, {"PYTHONPATH": str(source)})[1])

        return {
            method: {"today": timed(method, ROOT, MOST_UPDATES + 1, 10), "release": timed(method, release, 3, 1)}
            for method in edited_models.METHODS
        }


def workers() -> dict[str, Any]:
    """Whole commands, each held to as many cores as it has workers, and each with an empty cache of features."""
    from huggingface_hub.constants import HF_HUB_CACHE

    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("The benchmark `workers` needs two cores")
    table = pd.read_csv(text_sets.table_path("banking77", "train", sources.resolve_data_dir(None)), na_filter=False)
    with tempfile.TemporaryDirectory() as folder:

        def seconds(name: str, rows: pd.DataFrame, count: int) -> float:
            rows.to_csv(f"{folder}/{name}.csv", index=False)
            pinned = ["taskset", "-c", ",".join(map(str, cores[:count])), sys.executable, "-m", "oddl_jax", "train"]
            flags = [
                f"--data={folder}/{name}.csv",
                "--encoder=auto",
                f"--workers={count}",
                f"--workdir={folder}/{name}",
            ]
            environment = {
                "XDG_CACHE_HOME": f"{folder}/{name}-cache",
                "HF_HUB_CACHE": HF_HUB_CACHE,
                "JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled",
            }
            return timed_process([*pinned, *flags, "--quiet"], environment)[0]["seconds"]

        seconds("compiling", table[::4], 2)
        return {"rows": len(table), "seconds": [seconds(f"run-{count}", table, count) for count in (1, 2)]}
