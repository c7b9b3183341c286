"""Scoring a learner on test rows. Only here, and in building streams, do tasks exist."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing.encoded import on_disk
from oddl_jax.data.stream import Stream, TestSet, chunk_rows
from oddl_jax.kernels.chunks import CHUNK
from oddl_jax.metrics import accuracy
from oddl_jax.model.decision import Decision
from oddl_jax.model.predictor import Predictor
from oddl_jax.model.targets import for_labels
from oddl_jax.settings.config import RunSettings

ROWS_OF_A_MISSED_GROUP = 10
Record = dict[str, Any]


def evaluation_points(stream: Stream, settings: RunSettings, batch_size: int) -> list[int]:
    """Offsets before the end at which to evaluate: the end of every task, or even steps."""
    if stream.test is None or not settings.evaluations:
        return []
    steps = np.linspace(0, stream.length, settings.evaluations + 1, dtype=int) // batch_size * batch_size
    points = stream.task_ends or steps[steps <= stream.length - batch_size].tolist()
    return sorted({point for point in points if 0 < point < stream.length})


def sample_places(count: int, wanted: int) -> np.ndarray:
    """The same rising row numbers every time."""
    return np.sort(np.random.default_rng(1).choice(count, min(count, wanted), replace=False))


def _evaluation_sample(test: TestSet, rows: int) -> np.ndarray:
    """A fixed sample of the test set that misses no group."""
    places = sample_places(len(test.groups), rows)
    missed = np.setdiff1d(test.groups, test.groups[places])
    added = [np.flatnonzero(test.groups == group)[:ROWS_OF_A_MISSED_GROUP] for group in missed]
    return np.sort(np.concatenate([places, *added]))


def in_pieces(predictor: Predictor, places: np.ndarray) -> list[np.ndarray]:
    size = -(-chunk_rows(predictor.spec.shape) // CHUNK) * CHUNK
    return np.split(places, np.arange(size, len(places), size))


def _density_rows(predictor: Predictor, test: TestSet, places: np.ndarray) -> np.ndarray:
    x = test.take(places)
    if predictor.vaes.model.likelihood != "bernoulli":
        return x
    draws = np.random.default_rng([2, int(places[0])]).random(x.shape, np.float32)
    return np.where(255 * draws < x, np.uint8(255), np.uint8(0))


def score_sample(predictor: Predictor, test: TestSet, rows: int, classes_seen: np.ndarray) -> Record:
    """A quick evaluation on a fixed sample of the test set: overall, by group, and on the classes seen so far."""
    places = _evaluation_sample(test, rows)
    if test.y is None:
        affinity = predictor.predict(_density_rows(predictor, test, places)).affinity
        values = np.asarray(affinity).max(1)
        record: Record = {"elbo": float(values.mean())}
    else:
        values = 100.0 * (predictor.predict(test.take(places)).probabilities.argmax(1) == test.y[places])
        record = {"accuracy": float(values.mean())}
        if (is_seen := np.isin(test.y[places], classes_seen)).any():
            record["accuracy_on_classes_seen"] = float(values[is_seen].mean())
    groups = test.groups[places]
    by_group = {str(group): float(values[groups == group].mean()) for group in np.unique(groups)}
    if test.domain_names:
        record["domains"] = test.domain_names
    return record | {"groups": "tasks" if test.has_tasks else "classes", "by_group": by_group}


def on_tasks_ended(evaluation: Record, stream: Stream, offset: int) -> Record:
    """The mean accuracy on the tasks that have ended by this offset, from a record of `score_sample`."""
    ended = {str(task) for task, end in zip(stream.ended_tasks, stream.task_ends, strict=True) if end <= offset}
    scores = [score for task, score in evaluation["by_group"].items() if task in ended]
    return {"accuracy_on_classes_seen": float(np.mean(scores))} if scores and "accuracy" in evaluation else {}


def score_history(evaluations: list[Record], stream: Stream, first_row: int, batch_size: int) -> Record:
    """Forgetting and related metrics, from the records of `score_sample`. The stream began at row `first_row`."""
    if not evaluations:
        return {}
    if stream.task_ends:
        matrix = _accuracy_matrix(evaluations, [first_row + end for end in stream.task_ends], stream, batch_size)
        return accuracy.task_metrics(matrix, stream.ended_tasks)
    scores = {}
    on_classes_seen = [record.get("accuracy_on_classes_seen") for record in evaluations]
    if measured := [score for score in on_classes_seen if score is not None]:
        scores["anytime_accuracy"] = float(np.mean(measured))
    if falls := accuracy.forgetting_by_group([record["by_group"] for record in evaluations]):
        scores["forgetting"] = float(np.mean(list(falls.values())))
    return scores


def _accuracy_matrix(evaluations: list[Record], ends: list[int], stream: Stream, batch_size: int) -> np.ndarray:
    matrix = np.full((len(ends), max(stream.ended_tasks) + 1), np.nan)
    for row, end in enumerate(ends):
        near = [record for record in evaluations if end - batch_size < record["samples"] <= end]
        if near:
            matrix[row] = [near[-1]["by_group"].get(str(task), np.nan) for task in range(matrix.shape[1])]
    return matrix


def score_classifier(
    predictor: Predictor, test: TestSet, labels: Sequence[Any], decision: Decision
) -> tuple[Record, np.ndarray, np.ndarray]:
    """Results, the predicted class numbers, and the probabilities."""
    assert test.y is not None
    probabilities = on_disk((len(test.y), len(labels)))
    classes_by_part = collections.defaultdict(list)
    affinities: list[Any] = []
    for places in in_pieces(predictor, np.arange(len(test.y))):
        prediction = predictor.predict(test.take(places), in_full=True)
        probabilities[places] = for_labels(prediction.probabilities, len(labels))
        for name, part_classes in (prediction.parts or {}).items():
            classes_by_part[name].append(part_classes)
        if prediction.affinity is not None:
            affinities.append(prediction.affinity)
        elif test.has_tasks and predictor.has_vaes and not prediction.parts:  # a router that gives no affinity
            affinities.append(predictor.vaes.elbos(test.take(places)))

    predicted = decision.classes(np.asarray(probabilities))
    is_right = predicted == test.y
    results: Record = {"accuracy": accuracy.percent(is_right)}
    results["log_loss"] = accuracy.log_loss(test.y, probabilities)
    for name, pieces in classes_by_part.items():
        results[f"accuracy_{name}_alone"] = accuracy.percent(np.concatenate(pieces) == test.y)
    if test.has_tasks and affinities and predictor.experts:
        results["accuracy_task_routed"] = _task_routed_accuracy(predictor, test, np.concatenate(affinities))
    if test.has_tasks:
        tasks = np.unique(test.groups)
        results["accuracy_per_task"] = [accuracy.percent(is_right[test.groups == task]) for task in tasks]
        results["accuracy_task_incremental"] = accuracy.within_tasks(test.y, probabilities, test.groups)
        if test.domain_names:
            names = [test.domain_names[task] for task in tasks]
            results["accuracy_per_domain"] = dict(zip(names, results["accuracy_per_task"], strict=True))
    confusion = accuracy.confusion_counts(test.y, predicted, len(labels))
    return results | accuracy.class_metrics(confusion, labels), predicted, probabilities


def _task_routed_accuracy(predictor: Predictor, test: TestSet, affinity: np.ndarray) -> float:
    """One expert answers for each task's whole test set, as in the authors' code. `affinity` is (N, P)."""
    assert predictor.experts is not None and test.y is not None
    is_right = []
    for task in np.unique(test.groups):
        rows = np.flatnonzero(test.groups == task)
        expert = int(affinity[rows].sum(0, dtype=float).argmax())
        for places in in_pieces(predictor, rows):
            is_right.append(predictor.experts.classify(expert, test.take(places)) == test.y[places])
    return accuracy.percent(np.concatenate(is_right))


def score_density(predictor: Predictor, test: TestSet, samples: int) -> Record:
    pieces = [
        predictor.vaes.log_densities(_density_rows(predictor, test, places), samples)
        for places in in_pieces(predictor, np.arange(len(test.groups)))
    ]
    mixture, best_expert = np.concatenate(pieces, 1).mean(1, dtype=float).tolist()
    return {"log_likelihood": mixture, "log_likelihood_best_expert": best_expert}
