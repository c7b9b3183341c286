"""Whole processes that a user waits for: a first prediction, a first run, many classes, and `--shard`."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.timing import ROOT, cold_and_warm, timed_process, timed_run
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets

ROUNDS = 3
Measured = dict[str, float]


def _medians(one_round: Callable[[], dict[str, Measured]]) -> dict[str, Measured]:
    """The sides take turns, so that a change in the machine's speed affects all alike."""
    rounds = [one_round() for _ in range(ROUNDS)]
    return {side: pd.DataFrame([each[side] for each in rounds]).median().to_dict() for side in rounds[0]}


def first_prediction(peer_python: str) -> dict[str, Measured]:
    """The model's files have been downloaded, and no feature is ever cached."""
    from huggingface_hub.constants import HF_HUB_CACHE

    table = pd.read_csv(text_sets.table_path("banking77", "train", sources.resolve_data_dir(None)), na_filter=False)
    texts = table[table["label"].isin(table["label"].unique()[:10])].sample(900, random_state=0)
    script = str(Path(__file__).with_name("first_prediction.py"))

    def timed(python: str, side: str, compiled: str) -> Measured:
        with tempfile.TemporaryDirectory() as folder:
            texts[["text", "label"]].to_csv(f"{folder}/texts.csv", header=False, index=False)
            environment = {"PYTHONPATH": str(ROOT), "HF_HUB_CACHE": HF_HUB_CACHE, "XDG_CACHE_HOME": folder}
            environment |= {"JAX_COMPILATION_CACHE_DIR": compiled, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}
            return json.loads(timed_process([python, script, f"{folder}/texts.csv", side], environment)[1])

    def one_round() -> dict[str, Measured]:
        with tempfile.TemporaryDirectory() as compiled:
            return {
                "peer": timed(peer_python, "peer", ""),
                "cold": timed(sys.executable, "ours", compiled),
                "warm": timed(sys.executable, "ours", compiled),
            }

    return _medians(one_round)


def first_adapter(peer_python: str) -> dict[str, Measured]:
    """The model's files have been downloaded, and every other cache is empty."""
    from huggingface_hub.constants import HF_HUB_CACHE

    table = pd.read_csv(text_sets.table_path("clinc150", "train", sources.resolve_data_dir(None)), na_filter=False)
    texts = table[table["label"].isin(table["label"].unique()[:10])].sample(700, random_state=0)

    def timed(python: str, side: str) -> Measured:
        with tempfile.TemporaryDirectory() as folder:
            texts[["text", "label"]].to_csv(f"{folder}/texts.csv", header=False, index=False)
            command = [python, "-m", "experiments.benchmarks.first_adapter", f"{folder}/texts.csv", side]
            measured, accuracy = timed_process(command, {"HF_HUB_CACHE": HF_HUB_CACHE, "XDG_CACHE_HOME": folder})
        return measured | {"accuracy": float(accuracy)}

    return _medians(lambda: {"`peft`": timed(peer_python, "peer"), "`oddl_lora`": timed(sys.executable, "ours")})


def first_run() -> dict[str, Measured]:
    return _medians(lambda: cold_and_warm(["--config=split_digits"]))


def many_classes() -> dict[str, Measured]:
    """A text has three of its class's five words, and six at random."""
    random = np.random.default_rng(0)
    classes = random.integers(0, 500, 3000)

    def text(number: int) -> str:
        return " ".join(f"w{word}" for word in [*5 * number + random.integers(0, 5, 3), *random.integers(0, 3000, 6)])

    table = pd.DataFrame({column: list(map(text, classes)) for column in ("title", "body", "reply")})
    with tempfile.TemporaryDirectory() as folder:
        table.assign(target=[f"class {number}" for number in classes]).to_csv(f"{folder}/table.csv", index=False)
        runs = {"mdl_mixture": ["--config=drift"], "ridge": ["--config=custom", "--method=ridge"]}
        return {name: timed_run([*flags, f"--data={folder}/table.csv"], "") for name, flags in runs.items()}


def shard() -> dict[str, Any]:
    """On a CPU, each core is made a device."""
    cores = len(os.sched_getaffinity(0))
    measured = {}
    for method in ("replay", "ridge"):
        flags = ["--config=split_mnist", f"--method={method}", "--set=stream.fraction=0.2", "--set=run.evaluations=0"]
        measured[method] = {
            "plain": timed_run(flags, ""),
            "sharded": timed_run([*flags, "--shard"], "", {"JAX_NUM_CPU_DEVICES": str(cores)}),
        }
    return measured
