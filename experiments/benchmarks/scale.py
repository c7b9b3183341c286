"""How our own cost grows: with the method's overhead, with experts, and with rows."""

import collections
import functools
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from experiments.benchmarks.timing import cold_and_warm, timed_process, timed_run
from oddl_jax.core.memory import Memory, sample_memory
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import drift_sets
from oddl_jax.experts.factories import expert_model
from oddl_jax.experts.optimisation import ExpertTrainState, train_step
from oddl_jax.model.trainer import Trainer
from oddl_jax.settings.config import Config
from oddl_jax.settings.presets import get_config

TURN_ROWS = 1000
OVERHEAD_RUNS = {
    "`oddl_s2`": {},
    "`oddl` `mixture.reference=labels`": {"method": "oddl", "mixture.reference": "labels"},
}


def _start(config: Config) -> tuple[Trainer, Any]:
    stream = sources.open_stream(config.stream, 0, sources.resolve_data_dir(None))
    return Trainer.start(config, stream.spec), stream


def _counting_compiles() -> dict[str, int]:
    """Counts compiles from now on, by function. Not a Counter, which would give 0 for a renamed one."""
    counts: dict[str, int] = {}

    def note(event: str, duration_secs: float, **details: Any) -> None:
        if event.endswith("backend_compile_duration"):
            name = details["fun_name"]
            counts[name] = counts.get(name, 0) + 1

    jax.monitoring.register_event_duration_secs_listener(note)
    return counts


def defaults() -> dict[str, dict[str, float]]:
    """What a new user waits for: the help and the main run, with nothing compiled yet."""
    measured = {"oddl --help": timed_process([sys.executable, "-m", "oddl_jax", "--help"])[0]}
    return measured | {"split_mnist": timed_run(["--config=split_mnist"], "")}


def overhead() -> dict[str, dict[str, float]]:
    return {name: _against_bare_updates(get_config("split_mnist", changes)) for name, changes in OVERHEAD_RUNS.items()}


def _against_bare_updates(config: Config) -> dict[str, float]:
    """A pass over the stream, when all is compiled, against as many bare updates.

    The two take turns every thousand rows, so that a change in the machine's speed affects both alike.
    """
    trainer, stream = _start(config)
    x, y = map(np.concatenate, zip(*stream.read(0), strict=True))
    collections.deque(trainer.learn(x, y), 0)
    model = expert_model(config, stream.spec)
    live = trainer.state.live

    @functools.partial(jax.jit, donate_argnums=0)
    def bare(current: ExpertTrainState, stored: Memory) -> ExpertTrainState:
        def one(state: ExpertTrainState, key: jax.Array) -> tuple[ExpertTrainState, None]:
            return train_step(model, state, key, sample_memory(stored, key, config.expert.minibatch)[0])[0], None

        return jax.lax.scan(one, current, jax.random.split(live.key, TURN_ROWS // config.stream.batch_size))[0]

    trainer, _ = _start(config)
    current = jax.block_until_ready(bare(live.trainee, live.memory))
    seconds = {"run_seconds": 0.0, "bare_seconds": 0.0}
    for first in range(0, len(y), TURN_ROWS):
        started = time.perf_counter()
        collections.deque(trainer.learn(x[first : first + TURN_ROWS], y[first : first + TURN_ROWS]), 0)
        jax.block_until_ready(trainer.state)
        between = time.perf_counter()
        current = jax.block_until_ready(bare(current, live.memory))
        seconds["run_seconds"] += between - started
        seconds["bare_seconds"] += time.perf_counter() - between
    return seconds


def growth() -> list[dict[str, float]]:
    """600,000 rows of Permuted MNIST. λ = 0 adds an expert each time that the memory fills."""
    changes = {"mixture.threshold": 0.0, "expert.width": 100, "expert.vae_width": 50}
    trainer, stream = _start(get_config("permuted_mnist", changes))
    compiles = _counting_compiles()
    grow = trainer.learner.grow
    checks = []
    steps = []
    stages = []

    def timed_grow(state: Any) -> Any:
        started = time.perf_counter()
        grown = jax.block_until_ready(grow(state))
        checks.append(time.perf_counter() - started)
        return grown

    trainer.learner = trainer.learner._replace(grow=timed_grow)
    for x, y in stream.read(0):
        started = time.perf_counter()
        for progress in trainer.learn(x, y):
            if not progress.notes:
                steps.append((time.perf_counter() - started) / progress.rows * trainer.batch_size)
            elif len(trainer.state.frozen) in (7, 15, 30, 60):
                stages.append(
                    {
                        "rows": trainer.learned,
                        "experts": len(trainer.state.frozen) + 1,
                        "step_ms": 1000 * statistics.median(steps[-30:]),
                        "check_ms": 1000 * statistics.median(checks[-3:]),
                        "step_compiles": compiles["jit(_chunk)"],
                        "check_compiles": compiles["jit(_review)"],
                        "state_mb": trainer.state_bytes / 1e6,
                        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
                    }
                )
            started = time.perf_counter()
    return stages


def streaming() -> dict[str, list[dict[str, float]]]:
    """Whole processes on a user's files, at two lengths ten times apart, with a warm compilation cache."""
    measured: dict[str, list[dict[str, float]]] = {"CSV": [], ".npy": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rng = np.random.default_rng(0)
        for rows in (3000, 30_000, 300_000):  # the first only fills the cache
            x, y = drift_sets.sea(rng, rows)
            pd.DataFrame(x).assign(target=y).to_csv(folder / "rows.csv", index=False)
            np.save(
                folder / "x_train.npy", rng.standard_normal((rows, 256), np.float32) + y[:, None].astype(np.float32)
            )
            np.save(folder / "y_train.npy", y)
            small = ["--set=expert.width=32", "--set=expert.vae_width=32", "--set=gate.filters=64"]
            commands = {"CSV": ["--config=drift", f"--data={folder}/rows.csv"], ".npy": [f"--data={folder}", *small]}
            for kind, arguments in commands.items():
                measured[kind].append({"rows": rows} | timed_run(arguments, f"{folder}/cache"))
    return {kind: runs[1:] for kind, runs in measured.items()}


def paper_times() -> dict[str, Any] | None:
    """The rows that are set against the paper's GPU times. Nothing is recorded on a CPU."""
    if jax.default_backend() == "cpu":
        return None
    full_resnet = ["--set=expert.width=64", "--set=expert.stem_stride=1"]
    quiet = "--set=run.evaluations=0"
    return {
        "split_mnist oddl_s2": cold_and_warm(["--config=split_mnist", quiet]),
        "split_cifar10 oddl_s2, the paper's ResNet-18": cold_and_warm(["--config=split_cifar10", *full_resnet, quiet]),
        "split_cifar10 oddl_plus": cold_and_warm(["--config=split_cifar10", "--method=oddl_plus", quiet]),
    }
