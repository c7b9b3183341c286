"""Scoring a learner. Only here, and in building streams, do tasks exist."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from oddl_jax.data.stream import Stream, TestSet, chunk_rows
from oddl_jax.run.predictor import CHUNK, Predictor
from oddl_jax.settings import RunSettings


def evaluation_points(stream: Stream, settings: RunSettings, batch_size: int) -> list[int]:
    """Offsets before the end at which to evaluate: the ends of tasks, or even steps."""
    if stream.test is None or not settings.evaluations:
        return []
    ends = np.array(stream.task_ends or np.linspace(0, stream.length, settings.evaluations + 1, dtype=int)[1:])
    step = -(-len(ends) // settings.evaluations)
    points = ends[step - 1 :: step] // batch_size * batch_size
    return sorted({int(point) for point in points if 0 < point <= stream.length - batch_size})


def sample_places(count: int, wanted: int) -> np.ndarray:
    """The same rising row numbers every time."""
    return np.sort(np.random.default_rng(1).choice(count, min(count, wanted), replace=False))


def _pieces(predictor: Predictor, places: np.ndarray) -> list[np.ndarray]:
    size = -(-chunk_rows(predictor.spec.shape) // CHUNK) * CHUNK
    return np.split(places, np.arange(size, len(places), size))


def _percent(correct: np.ndarray) -> float:
    return 100 * float(correct.mean())


def _density_rows(predictor: Predictor, test: TestSet, places: np.ndarray) -> np.ndarray:
    x = test.take(places)
    if predictor.generative_model.likelihood != "bernoulli":
        return x
    draws = np.random.default_rng([2, int(places[0])]).random(x.shape, np.float32)
    return np.where(255 * draws < x, np.uint8(255), np.uint8(0))


def score_sample(predictor: Predictor, test: TestSet, rows: int) -> dict[str, Any]:
    """A quick evaluation, overall and by group, on a fixed sample of the test set."""
    places = sample_places(len(test.groups), rows)
    if test.y is None:
        name, values = (
            "elbo",
            np.asarray(predictor.predict(_density_rows(predictor, test, places)).affinity).max(1),
        )
    else:
        name, values = (
            "accuracy",
            100.0 * (predictor.predict(test.take(places)).probabilities.argmax(1) == test.y[places]),
        )
    groups = test.groups[places]
    return {
        name: float(values.mean()),
        "by_group": {str(g): float(values[groups == g].mean()) for g in np.unique(groups)},
    }


def forgetting_by_group(history: list[dict[str, float]]) -> dict[str, float]:
    """The best earlier score less the last, for the groups that had been learned before the last evaluation.

    A group counts as learned once it has scored over half of its last score.
    """
    best = {group: max((earlier[group] for earlier in history[:-1]), default=0) for group in history[-1]}
    return {group: best[group] - last for group, last in history[-1].items() if best[group] > last / 2}


def score_classifier(predictor: Predictor, test: TestSet) -> tuple[dict[str, Any], np.ndarray]:
    """Results, and the predicted class numbers."""
    assert test.y is not None
    answers: dict[str, list[np.ndarray]] = {}
    groups, affinity = np.unique(test.groups), None
    for places in _pieces(predictor, np.arange(len(test.y))):
        prediction = predictor.predict(test.take(places))
        for name, labels in {"": prediction.probabilities.argmax(1), **(prediction.parts or {})}.items():
            answers.setdefault(name, []).append(np.asarray(labels))
        if prediction.affinity is not None and test.has_tasks:
            affinity = np.zeros((groups.max() + 1, prediction.affinity.shape[1])) if affinity is None else affinity
            np.add.at(affinity, test.groups[places], prediction.affinity)
    predicted = np.concatenate(answers.pop(""))
    results: dict[str, Any] = {"accuracy": _percent(predicted == test.y)}
    results |= {f"accuracy_{name}_alone": _percent(np.concatenate(part) == test.y) for name, part in answers.items()}
    if affinity is not None:
        routed = [
            predictor.classify_with(int(affinity[task].argmax()), test.take(places)) == test.y[places]
            for task in groups
            for places in _pieces(predictor, np.flatnonzero(test.groups == task))
        ]
        results["accuracy_task_routed"] = _percent(np.concatenate(routed))
    if test.has_tasks:
        results["accuracy_per_task"] = [_percent((predicted == test.y)[test.groups == task]) for task in groups]
    return results, predicted


def score_density(predictor: Predictor, test: TestSet, samples: int) -> dict[str, Any]:
    pieces = _pieces(predictor, np.arange(len(test.groups)))
    both = np.concatenate(
        [predictor.log_densities(_density_rows(predictor, test, places), samples) for places in pieces], 1
    )
    return dict(zip(("log_likelihood", "log_likelihood_best_expert"), both.mean(1, dtype=float).tolist(), strict=True))


def score_prequential(outcomes: Iterable[np.ndarray], classes: int) -> dict[str, Any]:
    """From chunks of (label, prediction). The baselines are test-then-train too, and miss the first row."""
    rows = right = unchanged = by_majority = 0
    counts, previous, leader = [0] * classes, -1, -1
    for chunk in outcomes:
        rows, right = rows + len(chunk), right + int((chunk[:, 0] == chunk[:, 1]).sum())
        for label in chunk[:, 0].tolist():
            unchanged, by_majority, previous = (
                unchanged + (label == previous),
                by_majority + (label == leader),
                label,
            )
            counts[label] += 1
            if leader < 0 or counts[label] > counts[leader]:
                leader = label
    return {
        "accuracy": 100 * right / rows,
        "no_change_accuracy": 100 * unchanged / rows,
        "majority_accuracy": 100 * by_majority / rows,
        "kappa_temporal": (right - unchanged) / (rows - unchanged),
    }
