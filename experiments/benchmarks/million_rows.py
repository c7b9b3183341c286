"""The rate of `partial_fit` on a long, generated table of 20 numbers."""

import concurrent.futures
import multiprocessing
import os
import time
from typing import Any

from sklearn.datasets import make_classification

from oddl_jax import OnlineClassifier

ROWS = 1_000_000
EARLY_ROWS = 200_000
TEST_ROWS = 20_000
CHUNK_ROWS = 50_000
# By name: the method, its settings, and how many rows it learns. The first is the one that the others are set against.
MODELS: dict[str, tuple[str, dict[str, Any], int]] = {
    "`ridge`, `gate.sparse=false`": ("ridge", {"gate.sparse": False}, EARLY_ROWS),
    "`ridge`": ("ridge", {}, ROWS),
    "`oddl_plus`": ("oddl_plus", {}, ROWS),
}


def _learn(name: str) -> dict[str, Any]:
    """Compiling is timed too, and scoring is not."""
    method, settings, rows = MODELS[name]
    x, y = make_classification(ROWS + TEST_ROWS, 20, n_informative=10, n_classes=5, random_state=0)
    model = OnlineClassifier(method, settings=settings)
    seconds = 0.0
    accuracies = {}
    for stop in range(CHUNK_ROWS, rows + 1, CHUNK_ROWS):
        started = time.perf_counter()
        model.partial_fit(x[stop - CHUNK_ROWS : stop], y[stop - CHUNK_ROWS : stop])
        seconds += time.perf_counter() - started
        if stop in (EARLY_ROWS, rows):
            accuracies[stop] = 100 * model.score(x[ROWS:], y[ROWS:])
    scores = {"early_accuracy": accuracies[EARLY_ROWS], "accuracy": accuracies[rows]}
    return {"model": name, "cores": len(os.sched_getaffinity(0)), "rows": rows, "rate": rows / seconds, **scores}


def measure() -> list[dict[str, Any]]:
    measured: list[dict[str, Any]] = []
    for cores, names in {1: list(MODELS), 2: list(MODELS)[1:]}.items():
        pinned = (0, sorted(os.sched_getaffinity(0))[:cores])
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context, os.sched_setaffinity, pinned) as process:
            measured += process.map(_learn, names)
    return measured
