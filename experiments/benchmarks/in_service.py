"""The time from a label to the next prediction, and the speed-up from a second worker."""

import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks import own_data, own_texts
from experiments.benchmarks.timing import seconds_of, timed_process
from oddl_jax import OnlineClassifier, load_encoder
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets
from oddl_jax.encoders.language import FOR_ENGLISH
from oddl_jax.members.ensemble import MOST_UPDATES

FIRST_ROWS = 9000
WARM_UP_STEPS = 10


def _label_loop(model: OnlineClassifier, x: Any, y: np.ndarray) -> dict[str, Any]:
    """The steps include one new solve, as any stretch of that many does."""
    model.fit(x[:FIRST_ROWS], y[:FIRST_ROWS]).predict(x[:1])
    steps = range(FIRST_ROWS, FIRST_ROWS + WARM_UP_STEPS + MOST_UPDATES + 1)

    def step(row: int) -> None:
        model.partial_fit(x[row : row + 1], y[row : row + 1]).predict(x[row + 1 : row + 2])

    seconds = [seconds_of(functools.partial(step, row)) for row in steps][WARM_UP_STEPS:]
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        saved_bytes = sum(file.stat().st_size for file in Path(folder).rglob("*"))
    return {"median": np.median(seconds), "mean": np.mean(seconds), "most": max(seconds), "bytes": saved_bytes}


def after_each_label() -> dict[str, dict[str, float]]:
    """The encoder's features are looked up in a dict, so that its time is left out."""
    train = own_texts.intents("banking77")[0].sample(frac=1, random_state=0)
    texts, labels = train.text.str.strip().tolist(), np.array(train.label.tolist())
    features = dict(zip(texts, load_encoder(FOR_ENGLISH).encode(texts).features, strict=True))

    def looked_up(batch: list[str]) -> np.ndarray:
        return np.stack([features[text if text in features else texts[0]] for text in batch])

    adult = own_data.split(own_data.read("adult"), 0)
    return {
        "`ridge` on Banking77 with MiniLM": _label_loop(OnlineClassifier("ridge", encoder=looked_up), texts, labels),
        "`oddl_plus` on Banking77 with MiniLM": _label_loop(OnlineClassifier(encoder=looked_up), texts, labels),
        "`oddl_plus` on Banking77 without an encoder": _label_loop(OnlineClassifier(), texts, labels),
        "`oddl_plus` on `adult`": _label_loop(OnlineClassifier(), adult.x, adult.y),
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
