"""Against river's stream learners, test-then-train on rows already in memory."""

import functools
import time
from typing import Any

import numpy as np

from experiments.suites import DRIFT_STREAMS
from oddl_jax.data import sources
from oddl_jax.learners.methods import make_learner
from oddl_jax.presets import get_config
from oddl_jax.run.trainer import Trainer
from oddl_jax.settings import Config
from oddl_jax.spec import Spec


def _peers() -> dict[str, Any]:
    from river import ensemble, forest, linear_model, preprocessing, tree

    return {
        "ARF": forest.ARFClassifier(n_models=10, seed=0),
        "SRP": ensemble.SRPClassifier(n_models=10, seed=0),
        "HAT": tree.HoeffdingAdaptiveTreeClassifier(seed=0),
        "ALMA": preprocessing.StandardScaler() | linear_model.ALMAClassifier(),
    }


def _river(model: Any, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    rows, right, started = [dict(enumerate(row)) for row in x.tolist()], 0, time.perf_counter()
    for row, label in zip(rows, y.astype(bool).tolist(), strict=True):
        right += model.predict_one(row) == label
        model.learn_one(row, label)
    return {"accuracy": 100 * right / len(y), "rows_per_second": len(y) / (time.perf_counter() - started)}


def _ours(config: Config, spec: Spec, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    started = time.perf_counter()
    trainer = Trainer.start(functools.partial(make_learner, config), spec, 1, 0)
    # The first row counts as wrong, as it does for river, which has no answer before any label.
    right = int((np.concatenate([np.asarray(step.predictions) for step in trainer.learn(x, y)]) == y)[1:].sum())
    seconds = time.perf_counter() - started
    return {
        "accuracy": 100 * right / len(y),
        "rows_per_second": len(y) / seconds,
        "seconds": seconds,
        "state_bytes": trainer.state_bytes,
    }


def measure() -> dict[str, Any]:
    measured: dict[str, Any] = {}
    for name in DRIFT_STREAMS:
        config = get_config(name)
        stream = sources.open_stream(config.stream, 0, sources.resolve_data_dir(None))
        x, y = map(np.concatenate, zip(*stream.read(0), strict=True))
        compiling = _ours(config, stream.spec, x[:2], y[:2])["seconds"]
        measured[name] = {"ours": _ours(config, stream.spec, x, y) | {"compile_seconds": compiling}}
        if name == "weather":
            measured[name]["ours, ten times over"] = _ours(config, stream.spec, np.tile(x, (10, 1)), np.tile(y, 10))
        measured[name] |= {peer: _river(model, x, y) for peer, model in _peers().items()}
    return measured
