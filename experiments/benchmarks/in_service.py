"""The time from a few labels to the next prediction, and the speed-up from a second worker."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from experiments.benchmarks import own_data, own_texts
from experiments.benchmarks.timing import timed_process
from oddl_jax import OnlineClassifier, load_encoder
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets
from oddl_jax.encoders.language import FOR_ENGLISH

ROUNDS = 3000
MOST_LABELS = 7
MOST_PREDICTIONS = 50
WARM_UP_ROUNDS = 750  # by then the code for a small model has been replaced by optimised code
_COMPILATION = "/jax/core/compile/backend_compile_duration"
_compilations: list[str] = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: _compilations.append(event))


def _with_arriving_classes(table: pd.DataFrame) -> pd.DataFrame:
    """The classes arrive evenly over the first four fifths of the rows, and then stay."""
    random = np.random.default_rng(0)
    table = table.sample(ROUNDS * (MOST_LABELS + 1) // 2 + 10 * MOST_PREDICTIONS, random_state=0)
    numbers, classes = pd.factorize(table["label"])
    arrivals = 0.8 * numbers / len(classes)
    return table.iloc[np.argsort(arrivals + (1 - arrivals) * random.random(len(table)) ** 2)]


def _rounds(model: OnlineClassifier, x: Any, y: np.ndarray) -> dict[str, Any]:
    """Starts from no rows. Each round predicts the rows that come next."""
    random = np.random.default_rng(0)
    rounds = []
    stop = 0
    for labels, predictions in random.integers(1, [MOST_LABELS + 1, MOST_PREDICTIONS + 1], (ROUNDS, 2)):
        start, stop = stop, stop + labels
        _compilations.clear()
        started = time.perf_counter()
        model.partial_fit(x[start:stop], y[start:stop])
        learned = time.perf_counter()
        is_right = model.predict(x[stop : stop + predictions]) == y[stop : stop + predictions]
        seconds = {"learning": learned - started, "prediction": time.perf_counter() - learned}
        shape = model.model_.trainer.spec.num_classes, model.model_.trainer.spec.size
        rounds.append(seconds | {"compiles": _COMPILATION in _compilations, "shape": shape, "right": is_right.mean()})
    table = pd.DataFrame(rounds)
    age_of_shapes = table.groupby("shape").cumcount()
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        saved_bytes = sum(file.stat().st_size for file in Path(folder).rglob("*"))
    return {
        "learning": table["learning"].median(),
        "prediction": table["prediction"].quantile([0.5, 0.99, 1]).tolist(),
        "late_compiling": int(table["compiles"][WARM_UP_ROUNDS:].sum()),
        "late_compiling_in_old_shapes": int((table["compiles"] & (age_of_shapes > 250))[WARM_UP_ROUNDS:].sum()),
        "accuracy": 100 * table["right"].mean(),
        "bytes": saved_bytes,
    }


def after_each_label() -> dict[str, dict[str, Any]]:
    """The encoder's features are looked up in a dict, so that its time is left out."""
    intents = _with_arriving_classes(own_texts.intents("clinc150")[0])
    texts, labels = intents.text.str.strip().tolist(), np.array(intents.label.tolist())
    features = dict(zip(texts, load_encoder(FOR_ENGLISH).encode(texts).features, strict=True))

    def looked_up(batch: list[str]) -> np.ndarray:
        return np.stack([features[text if text in features else texts[0]] for text in batch])

    flights = _with_arriving_classes(own_data.read("flights"))
    airlines = np.array(flights.pop("label").tolist())
    return {
        "`ridge` on CLINC150 with MiniLM": _rounds(OnlineClassifier("ridge", encoder=looked_up), texts, labels),
        "`oddl_plus` on CLINC150 with MiniLM": _rounds(OnlineClassifier(encoder=looked_up), texts, labels),
        "`oddl_plus` on `flights`": _rounds(OnlineClassifier(), flights, airlines),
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
