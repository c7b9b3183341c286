"""Against river's stream learners, test-then-train on rows already in memory."""

import collections
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from experiments.benchmarks.timing import seconds_of
from experiments.suites import DRIFT_STREAMS
from oddl_jax.data import sources
from oddl_jax.presets import get_config
from oddl_jax.run.trainer import Trainer

TURN_ROWS = 2000
Turn = Callable[[slice], Any]  # predicts, then learns, each of those rows


def _peers() -> dict[str, Any]:
    from river import ensemble, forest, linear_model, preprocessing, tree

    return {
        "ARF": forest.ARFClassifier(n_models=10, seed=0),
        "SRP": ensemble.SRPClassifier(n_models=10, seed=0),
        "HAT": tree.HoeffdingAdaptiveTreeClassifier(seed=0),
        "ALMA": preprocessing.StandardScaler() | linear_model.ALMAClassifier(),
    }


def _river(model: Any, x: np.ndarray, y: np.ndarray) -> Turn:
    rows = list(zip((dict(enumerate(row)) for row in x.tolist()), y.astype(bool).tolist(), strict=True))

    def turn(some: slice) -> list[Any]:
        predictions = []
        for row, label in rows[some]:
            predictions.append(model.predict_one(row))
            model.learn_one(row, label)
        return predictions

    return turn


def _ours(trainer: Trainer, x: np.ndarray, y: np.ndarray) -> Turn:
    return lambda some: np.concatenate([np.asarray(step.predictions) for step in trainer.learn(x[some], y[some])])


def _taking_turns(learners: dict[str, Turn], y: np.ndarray) -> dict[str, dict[str, float]]:
    """So that a change in the machine's speed affects all alike."""
    seconds, predictions = dict.fromkeys(learners, 0.0), collections.defaultdict(list)
    for first in range(0, len(y), TURN_ROWS):
        for name, turn in learners.items():
            started = time.perf_counter()
            predictions[name].append(turn(slice(first, first + TURN_ROWS)))
            seconds[name] += time.perf_counter() - started
    return {
        name: {
            # The first row counts as wrong for all: river has no answer before any label.
            "accuracy": 100 * int((np.concatenate(predictions[name]) == y)[1:].sum()) / len(y),
            "rows_per_second": len(y) / seconds[name],
        }
        for name in learners
    }


def _on_stream(name: str) -> dict[str, dict[str, float]]:
    config = get_config(name)
    stream = sources.open_stream(config.stream, 0, sources.resolve_data_dir(None))
    x, y = map(np.concatenate, zip(*stream.read(0), strict=True))
    start = functools.partial(Trainer.start, config, stream.spec)
    compiling, trainer = seconds_of(lambda: list(start().learn(x[:2], y[:2]))), start()
    peers = {peer: _river(model, x, y) for peer, model in _peers().items()}
    measured = _taking_turns({"ours": _ours(trainer, x, y), **peers}, y)
    measured["ours"] |= {"compile_seconds": compiling, "state_bytes": trainer.state_bytes}
    if name == "weather":
        trainer, x, y = start(), np.tile(x, (10, 1)), np.tile(y, 10)
        measured |= _taking_turns({"ours, ten times over": _ours(trainer, x, y)}, y)
        measured["ours, ten times over"]["state_bytes"] = trainer.state_bytes
    return measured


def measure() -> dict[str, Any]:
    return {name: _on_stream(name) for name in DRIFT_STREAMS}
