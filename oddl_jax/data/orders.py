"""Arranging a labelled data set into tasks (sections 6.1 to 6.4 of Ye and Bors 2025)."""

import hashlib
from typing import NamedTuple

import numpy as np

from oddl_jax.data.stream import Rows, Schema, Stream, TestSet, read_by_index
from oddl_jax.errors import OddlError
from oddl_jax.settings import StreamSettings
from oddl_jax.spec import Spec


class Dataset(NamedTuple):
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def hold_out(data: Dataset, share: float) -> Dataset:
    """Replaces the test set by a share of the training rows, the same for every seed."""
    # A permutation could undo one with the same seed that shuffled the file, and pick whole classes.
    held = np.random.default_rng(2025).random(len(data.y_train)) < share
    return Dataset(data.x_train[~held], data.y_train[~held], data.x_train[held], data.y_train[held])


def class_tasks(settings: StreamSettings, rng: np.random.Generator, domains: list[tuple[int, bool]]) -> np.ndarray:
    """Each class's task. A domain is (classes, whether they form a single task)."""
    tasks: list[int] = []
    for classes, single in domains:
        place = rng.permutation(classes) if settings.shuffle_classes else np.arange(classes)
        tasks.extend(max(tasks, default=-1) + 1 + place // (classes if single else settings.classes_per_task))
    return np.array(tasks)


def blur(rng: np.random.Generator, tasks: list[np.ndarray]) -> list[np.ndarray]:
    """Fuzzy boundaries (section 6.3): the second half of each task is mixed with the first half of the next."""
    halves = [half for task in tasks for half in np.array_split(task, 2)]
    mixed = [rng.permutation(np.concatenate(halves[i : i + 2])) for i in range(1, len(halves) - 1, 2)]
    rows = np.concatenate([halves[0], *mixed, halves[-1]])
    return np.split(rows, np.cumsum([len(task) for task in tasks])[:-1])


def _kept_rows(settings: StreamSettings, rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    """Row numbers in random order, thinned by `fraction` and `imbalance`."""
    shares = settings.fraction * settings.imbalance ** -rng.permutation(np.linspace(0, 1, y.max() + 1))
    return rng.permutation(np.flatnonzero(rng.random(len(y)) < shares[y]))


def arrange(
    settings: StreamSettings, seed: int, data: Dataset, domains: list[tuple[int, bool]], shuffled: bool
) -> Stream:
    """`shuffled` mixes all tasks, for the upper bound."""
    rng, classes, shape = (
        np.random.default_rng(seed),
        sum(count for count, _ in domains),
        data.x_train.shape[1:],
    )
    rows, task_of_class = _kept_rows(settings, rng, data.y_train), class_tasks(settings, rng, domains)
    if not len(rows):
        raise OddlError("stream.fraction and stream.imbalance leave no rows")
    test_rows, test_tasks, pixel_orders = np.arange(len(data.y_test)), task_of_class[data.y_test], None
    if settings.order == "permuted":
        count = settings.permutations
        pixel_orders = np.stack([rng.permutation(data.x_train[0].size) for _ in range(count)])
        tasks = [rng.permutation(rows) for _ in range(count)]
        test_rows, test_tasks = np.tile(test_rows, count), np.repeat(np.arange(count), len(test_rows))
    else:
        tasks = [rows[task_of_class[data.y_train[rows]] == task] for task in range(task_of_class.max() + 1)]
    parts = [np.array_split(task, settings.visits)[visit] for visit in range(settings.visits) for task in tasks]
    part_tasks = np.repeat(np.arange(len(parts)) % len(tasks), [len(part) for part in parts])
    order = np.concatenate(blur(rng, parts) if settings.order == "fuzzy" else parts)
    ends = tuple(np.cumsum([len(part) for part in parts]).tolist())
    if shuffled or settings.order == "shuffled":
        mixing = rng.permutation(len(order))
        order, part_tasks, ends = order[mixing], part_tasks[mixing], ()
    number = (rng.permutation(classes) if settings.renumber_classes else np.arange(classes)).astype(np.int32)

    def images(x: np.ndarray, task: np.ndarray) -> np.ndarray:
        if pixel_orders is None:
            return x
        return np.take_along_axis(x.reshape(len(x), -1), pixel_orders[task], 1).reshape(x.shape)

    def take(places: np.ndarray) -> Rows:
        chosen = order[places]
        return images(data.x_train[chosen], part_tasks[places]), number[data.y_train[chosen]] * np.int32(
            settings.labelled
        )

    test = TestSet(
        take=lambda places: images(data.x_test[test_rows[places]], test_tasks[places]),
        y=number[data.y_test[test_rows]] if settings.labelled else None,
        groups=test_tasks,
        has_tasks=settings.order != "shuffled",
    )
    labels = np.argsort(number).tolist() if settings.labelled else []
    fingerprint = hashlib.sha256(np.ascontiguousarray(data.x_train).data).hexdigest()
    read = read_by_index(take, len(order), shape)
    return Stream(Spec(shape, len(labels)), Schema(labels, list(shape), 255), len(order), read, fingerprint, test, ends)
