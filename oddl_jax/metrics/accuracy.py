"""The accuracy and forgetting metrics of `results.json`, from plain arrays."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

LEAST_PROBABILITY = 1e-15


def percent(correct: np.ndarray) -> float:
    return 100 * float(correct.mean())


def with_nulls(values: np.ndarray) -> list[Any]:
    """As nested lists with None for NaN, which JSON lacks."""
    return np.where(np.isnan(values), np.array(None), values).tolist()


def task_metrics(matrix: np.ndarray, ended_tasks: Sequence[int]) -> dict[str, Any]:
    """From the accuracy on each task (columns) at each task's end (rows). NaN is a score that was not measured.

    `ended_tasks` gives, for each row, the column of the task that ended there. A task that returns has several rows.
    """
    latest_end = {task: row for row, task in enumerate(ended_tasks)}
    earlier_tasks = sorted(set(ended_tasks) - {ended_tasks[-1]})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a mean or maximum of no measured score is NaN
        on_tasks_seen = [np.nanmean(scores[sorted(set(ended_tasks[: row + 1]))]) for row, scores in enumerate(matrix)]
        falls = [np.nanmax(matrix[:-1, task]) - matrix[-1, task] for task in earlier_tasks]
        transfers = [matrix[-1, task] - matrix[latest_end[task], task] for task in earlier_tasks]
        first_ends = {task: ended_tasks.index(task) for task in ended_tasks}
        ahead = [matrix[row - 1, task] for task, row in first_ends.items() if row]
        means = {
            "anytime_accuracy": np.nanmean(on_tasks_seen),
            "forgetting": np.nanmean(falls),
            "backward_transfer": np.nanmean(transfers),
            "forward_transfer": np.nanmean(ahead),
        }
    return {"accuracy_matrix": with_nulls(matrix)} | {key: float(mean) for key, mean in means.items() if mean == mean}


def within_tasks(y: np.ndarray, probabilities: np.ndarray, tasks: np.ndarray) -> float:
    """The accuracy when each row is given only the classes that the rows of its own task have."""
    is_right = np.zeros(len(y), bool)
    for task in np.unique(tasks[y >= 0]):
        rows = np.flatnonzero((tasks == task) & (y >= 0))
        classes = np.unique(y[rows])
        is_right[rows] = classes[probabilities[np.ix_(rows, classes)].argmax(1)] == y[rows]
    return percent(is_right)


def forgetting_by_group(history: list[dict[str, float]]) -> dict[str, float]:
    """Without tasks: the best earlier score less the last, for groups that were learned before the last evaluation.

    A group counts as learned once it has scored over half of its last score.
    """
    *earlier, final = history
    falls = {}
    for group, last in final.items():
        best = max((scores.get(group, 0) for scores in earlier), default=0)
        if best > last / 2:
            falls[group] = best - last
    return falls


def confusion_counts(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """(C + 1, C + 1): true classes by predicted ones. The last of each is for any number that is not a class."""
    size = classes + 1
    true, predicted = (np.where((some >= 0) & (some < classes), some, classes) for some in (labels, predictions))
    return np.bincount(true.astype(np.int64) * size + predicted, minlength=size * size).reshape(size, size)


def class_metrics(confusion: np.ndarray, labels: Sequence[Any]) -> dict[str, Any]:
    """From `confusion_counts`. Rows of classes that were never learned count as one more class, with a recall of 0."""
    hits = np.diag(confusion)[:-1]
    rows = confusion.sum(1)
    with np.errstate(invalid="ignore"):
        precision = 100 * hits / confusion.sum(0)[:-1]
        recall = 100 * hits / rows[:-1]
    return {
        "balanced_accuracy": float(np.nansum(recall) / np.count_nonzero(rows)),
        "classes": list(labels),
        "precision_per_class": with_nulls(precision),
        "recall_per_class": with_nulls(recall),
        "confusion_matrix": confusion[:-1, :-1].tolist(),
    }


def log_loss(y: np.ndarray, probabilities: np.ndarray) -> float:
    """In nats, from classes y (N,) and probabilities (N, C). The class −1 was never learned, and has none."""
    of_label = np.where(y >= 0, probabilities[np.arange(len(y)), y], 0)
    return float(-np.log(np.maximum(of_label, LEAST_PROBABILITY)).mean())
