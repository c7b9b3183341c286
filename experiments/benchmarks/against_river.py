"""Against river's learners: speed, late labels and regression."""

import concurrent.futures
import functools
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.drift_streams import (
    CLASSIFICATION,
    Pair,
    our_results,
    pairs_of,
    river_predictions,
    table_of,
)
from experiments.benchmarks.timing import seconds_of
from oddl_jax import DriftClassifier, DriftRegressor

TIMED_STREAMS = ("electricity", "weather", "sea", "random_tree")
TURN_ROWS = 5000
SINGLE_ROWS = 15_000
DELAYS = (48, 1000)
WIDTHS = (20, 200, 2000)
WIDE_ROWS = 3000
EMBEDDED_SETS = ("AirlinePassengers", "ChickWeights", "TrumpApproval", "WaterFlow")


def _arf(trees: int = 10) -> Any:
    from river import forest

    return forest.ARFClassifier(n_models=trees, seed=0)


def _rates(name: str) -> dict[str, float]:
    """Rows a second. The learners take turns, so that a change in the machine's speed affects all alike."""
    table = table_of(name)
    pairs = pairs_of(table)
    x = table.drop(columns="target")

    def singly(model: Any) -> Callable[[slice], Any]:
        return lambda rows: river_predictions(model, pairs[rows])

    def in_bulk(model: Any) -> Callable[[slice], Any]:
        return lambda rows: model.learn_many(x[rows], table["target"][rows])

    in_bulk(DriftClassifier())(slice(TURN_ROWS // 2))  # compiles
    turns = {"ARF": singly(_arf()), "in bulk": in_bulk(DriftClassifier())}
    seconds = dict.fromkeys(turns, 0.0)
    for first in range(0, len(table), TURN_ROWS):
        for learner, turn in turns.items():
            seconds[learner] += seconds_of(functools.partial(turn, slice(first, first + TURN_ROWS)))
    return {learner: len(table) / spent for learner, spent in seconds.items()}


def speed() -> list[dict[str, Any]]:
    measured = []
    for cores in (1, 2):
        pinned = (0, sorted(os.sched_getaffinity(0))[:cores])
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context, os.sched_setaffinity, pinned) as process:
            rates = dict(zip(TIMED_STREAMS, process.map(_rates, TIMED_STREAMS), strict=True))
        measured += [{"stream": name, "cores": len(pinned[1]), **rate} for name, rate in rates.items()]
    return measured


def single_rows() -> dict[str, dict[str, dict[str, float]]]:
    """By stream and learner: rows per second of CPU time, and accuracy. The learners take turns."""
    from river import ensemble

    measured = {}
    for name in TIMED_STREAMS:
        pairs = pairs_of(table_of(name)[:SINGLE_ROWS])
        river_predictions(DriftClassifier(), pairs[:TURN_ROWS])  # compiles
        models = {"Ours": DriftClassifier(), "ARF, 10 trees": _arf(), "ARF, 30 trees": _arf(30)}
        models["SRP, 10 trees"] = ensemble.SRPClassifier(seed=0)
        seconds = dict.fromkeys(models, 0.0)
        predictions: dict[str, list[Any]] = {learner: [] for learner in models}
        for first, (learner, model) in itertools.product(range(0, len(pairs), TURN_ROWS), models.items()):
            started = time.process_time()
            predictions[learner] += river_predictions(model, pairs[first : first + TURN_ROWS])
            seconds[learner] += time.process_time() - started
        labels = np.array([label for _, label in pairs], object)
        measured[name] = {
            learner: {"rate": len(pairs) / seconds[learner], "accuracy": 100 * float(np.mean(labels == said))}
            for learner, said in predictions.items()
        }
    return measured


def width() -> dict[str, float]:
    """Microseconds a row through `learn_many`, by the number of columns."""
    rng = np.random.default_rng(0)
    measured = {}
    for columns in WIDTHS:
        x = rng.normal(size=(WIDE_ROWS, columns))
        y = x[:, 0] > x[:, 1]
        model = DriftClassifier()
        model.learn_many(x, y)
        measured[str(columns)] = 1e6 * seconds_of(functools.partial(model.learn_many, x, y)) / WIDE_ROWS
    return measured


def late_labels() -> dict[str, Any]:
    def scores(name: str, delay: int) -> dict[str, float]:
        table = table_of(name)
        predictions = np.array(river_predictions(_arf(), pairs_of(table), delay), object)
        ours = our_results(name, {"stream.label_delay": delay})
        return {"ours": ours["accuracy"], "ARF": 100 * float(np.mean(predictions == table["target"].to_numpy(object)))}

    return {name: {str(delay): scores(name, delay) for delay in DELAYS} for name in CLASSIFICATION}


def _regression_streams() -> dict[str, list[Pair]]:
    """river's learners take only numbers, so all get a date as numbers."""
    from river import datasets

    def numbers(x: dict[str, Any]) -> dict[str, Any]:
        dates = {name: pd.Timestamp(value) for name, value in x.items() if hasattr(value, "toordinal")}
        parts = {f"{name}_{part}": getattr(date, part) for name, date in dates.items() for part in ("month", "hour")}
        return {str(name): value for name, value in x.items() if name not in dates} | parts

    friedman = datasets.synth.FriedmanDrift
    streams = {
        "bikes": pairs_of(table_of("bikes")),
        "Friedman, global abrupt": friedman("gra", position=(7000, 14_000), seed=0).take(20_000),
        "Friedman, local abrupt": friedman("lea", position=(5000, 10_000, 15_000), seed=0).take(20_000),
        "Friedman, gradual": friedman("gsg", position=(7000, 14_000), transition_window=2000, seed=0).take(20_000),
        **{name: getattr(datasets, name)() for name in EMBEDDED_SETS},
    }
    return {name: [(numbers(x), y) for x, y in stream] for name, stream in streams.items()}


def _regressors() -> dict[str, Any]:
    from river import forest, linear_model, neighbors, preprocessing, tree

    models = {
        "ARF": forest.ARFRegressor(seed=0),
        "adaptive tree": tree.HoeffdingAdaptiveTreeRegressor(seed=0),
        "neighbours": neighbors.KNNRegressor(),
        "linear": linear_model.LinearRegression(intercept_lr=0.1),
    }
    return {name: preprocessing.StandardScaler() | model for name, model in models.items()}


def regression() -> dict[str, Any]:
    measured = {}
    for name, pairs in _regression_streams().items():
        y = np.array([target for _, target in pairs], float)
        model = DriftRegressor()
        answers = []
        for x, target in pairs:
            answers.append((model.predict_one(x), *model.predict_interval_one(x)))
            model.learn_one(x, target)
        predictions, lower, upper = np.transpose(answers)
        by_learner = {"ours": predictions, "no change": np.append(0, y[:-1])}
        by_learner |= {peer: river_predictions(model, pairs) for peer, model in _regressors().items()}
        measured[name] = {learner: float(np.abs(y - said).mean()) for learner, said in by_learner.items()}
        measured[name]["coverage"] = 100 * float(np.mean((lower <= y) & (y <= upper)))
    return measured
