"""Arranging labelled rows into tasks (sections 6.1 to 6.4 of Ye and Bors 2025)."""

import dataclasses
import hashlib
import math
from typing import NamedTuple

import numpy as np

from oddl_jax.data.preprocessing.encoded import encode_array
from oddl_jax.data.stream import Examples, Rows, Schema, Stream, TestSet, read_by_index
from oddl_jax.data.streams.domains import Domains
from oddl_jax.encoders.choice import EncoderChoice
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.config import StreamSettings

VALIDATION_SEED = 2025


class Dataset(NamedTuple):
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


class ClassSet(NamedTuple):
    """Classes that no task shares with another set's."""

    classes: int
    is_one_task: bool = False


class Plan(NamedTuple):
    """A stream as row numbers. The draws behind it must keep their order, or stored runs could not resume."""

    rows: np.ndarray
    tasks: np.ndarray  # of each of those rows
    task_ends: tuple[int, ...]
    ended_tasks: tuple[int, ...]
    task_of_class: np.ndarray
    permutations: np.ndarray | None  # (tasks, D): each task's order of the pixels or features
    class_numbers: np.ndarray  # what the learner calls each class


def validation_rows(count: int, share: float, exactly: bool) -> np.ndarray:
    """Marks that share of `count` rows, the same for every seed: `exactly`, or each row with that chance."""
    # A permutation could undo one with the same seed that shuffled the file, and pick whole classes.
    draws = np.random.default_rng(VALIDATION_SEED).random(count)
    return draws.argsort().argsort() < round(share * count) if exactly else draws < share


def hold_out(data: Dataset, share: float) -> Dataset:
    """Replaces a benchmark's test set by its `validation_rows`."""
    held = validation_rows(len(data.y_train), share, exactly=False)
    return Dataset(data.x_train[~held], data.y_train[~held], data.x_train[held], data.y_train[held])


def class_tasks(settings: StreamSettings, rng: np.random.Generator, class_sets: list[ClassSet]) -> np.ndarray:
    """Each class's task."""
    if settings.first_task_classes > class_sets[0].classes:
        raise OddlError(f"stream.first_task_classes exceeds the data set's {class_sets[0].classes} classes")
    tasks: list[int] = []
    for classes, is_one_task in class_sets:
        places = _class_places(settings, rng, classes)
        classes_per_task = classes if is_one_task else settings.classes_per_task
        first_size = classes_per_task if tasks else settings.first_task_classes or classes_per_task
        first_task = max(tasks, default=-1) + 1
        tasks.extend(first_task + np.where(places < first_size, 0, 1 + (places - first_size) // classes_per_task))
    return np.array(tasks)


def _class_places(settings: StreamSettings, rng: np.random.Generator, classes: int) -> np.ndarray:
    """Each class's place in the order of the classes."""
    if settings.has_class_order_seed:
        # Papers take their orders from NumPy's legacy generator, whose draws never change.
        return np.random.RandomState(settings.class_order_seed).permutation(classes).argsort()
    return rng.permutation(classes) if settings.shuffle_classes else np.arange(classes)


def _random_runs(rng: np.random.Generator, count: int, tasks: int) -> np.ndarray:
    """The tasks of `count` items in a row, cut at uniformly drawn places. A task may get none."""
    cuts = np.sort(rng.integers(max(count, 1), size=tasks - 1))
    return np.searchsorted(cuts, np.arange(count), side="right")


def _si_blurry_tasks(
    settings: StreamSettings, rng: np.random.Generator, y: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Si-Blurry (Moon et al., ICCV 2023): tasks of random sizes, some of whose classes also appear in other tasks.

    It gives the task of each class, and that of each row with the labels `y`.
    """
    tasks = min(settings.blurry_tasks, classes)
    if tasks < settings.blurry_tasks:
        warn(f"stream.blurry_tasks is lowered from {settings.blurry_tasks} to {tasks}, the number of classes")
    class_rng = np.random.default_rng(settings.class_order_seed) if settings.has_class_order_seed else rng
    disjoint = round(settings.disjoint_ratio * classes)
    task_at_place = np.concatenate([_random_runs(class_rng, count, tasks) for count in (disjoint, classes - disjoint)])
    for empty in np.setdiff1d(np.arange(tasks), task_at_place):  # a task without a class could not be scored
        largest = np.bincount(task_at_place).argmax()
        task_at_place[np.flatnonzero(task_at_place == largest)[0]] = empty
    places = class_rng.permutation(classes)

    task_of_class = task_at_place[places]
    task_of_row = task_of_class[y]
    of_blurry_classes = np.flatnonzero(places[y] >= disjoint)
    blurred = rng.choice(of_blurry_classes, round(settings.blurry_ratio * len(of_blurry_classes)), replace=False)
    task_of_row[blurred] = _random_runs(rng, len(blurred), tasks)
    return task_of_class, task_of_row


def _tasks(
    settings: StreamSettings, rng: np.random.Generator, train: Examples, class_sets: list[ClassSet]
) -> tuple[np.ndarray, np.ndarray]:
    """The task of each class, and that of each row."""
    if settings.order == "si_blurry":
        return _si_blurry_tasks(settings, rng, train.y, sum(each.classes for each in class_sets))
    if train.tasks is not None or not settings.groups_classes:
        settings = dataclasses.replace(settings, first_task_classes=0, class_order_seed=-1)
    if settings.order == "domains":
        settings = dataclasses.replace(settings, shuffle_classes=False)
    task_of_class = class_tasks(settings, rng, class_sets)
    return task_of_class, task_of_class[train.y] if train.tasks is None else train.tasks


def blur(rng: np.random.Generator, tasks: list[np.ndarray]) -> list[np.ndarray]:
    """Fuzzy boundaries (section 6.3): the second half of each task is mixed with the first half of the next."""
    halves = [half for task in tasks for half in np.array_split(task, 2)]
    mixed = [rng.permutation(np.concatenate(halves[i : i + 2])) for i in range(1, len(halves) - 1, 2)]
    rows = np.concatenate([halves[0], *mixed, halves[-1]])
    return np.split(rows, np.cumsum([len(task) for task in tasks])[:-1])


def _kept_rows(settings: StreamSettings, rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    """Row numbers in random order, thinned by `fraction` and `imbalance`."""
    rarity = rng.permutation(np.linspace(0, 1, y.max() + 1))
    shares = settings.fraction * settings.imbalance**-rarity
    rows = rng.permutation(np.flatnonzero(rng.random(len(y)) < shares[y]))
    if not len(rows):
        raise OddlError("stream.fraction and stream.imbalance leave no rows")
    return rows


def plan(
    settings: StreamSettings, seed: int, train: Examples, row_size: int, class_sets: list[ClassSet], shuffled: bool
) -> Plan:
    """Tasks are those of `train`, or else groups of classes. `shuffled` mixes them all, for the upper bound."""
    rng = np.random.default_rng(seed)
    rows = _kept_rows(settings, rng, train.y)
    task_of_class, task_of_row = _tasks(settings, rng, train, class_sets)
    permutations = None
    if settings.order == "permuted":
        permutations = np.stack([rng.permutation(row_size) for _ in range(settings.permutations)])
        by_task = [rng.permutation(rows) for _ in permutations]
    else:
        by_task = [rows[task_of_row[rows] == task] for task in range(task_of_row.max() + 1)]

    visits = [np.array_split(task, settings.visits)[visit] for visit in range(settings.visits) for task in by_task]
    lengths = [len(visit) for visit in visits]
    ended_tasks = np.arange(len(visits)) % len(by_task)
    tasks = np.repeat(ended_tasks, lengths)
    rows = np.concatenate(blur(rng, visits) if settings.order == "fuzzy" else visits)
    has_end = np.array(lengths) > 0
    if shuffled or settings.order == "shuffled":
        mixing = rng.permutation(len(rows))
        rows = rows[mixing]
        tasks = tasks[mixing]
        has_end[:] = False

    classes = len(task_of_class)
    class_numbers = rng.permutation(classes) if settings.renumber_classes else np.arange(classes)
    return Plan(
        rows=rows,
        tasks=tasks,
        task_ends=tuple(np.cumsum(lengths)[has_end].tolist()),
        ended_tasks=tuple(ended_tasks[has_end].tolist()),
        task_of_class=task_of_class,
        permutations=permutations,
        class_numbers=class_numbers.astype(np.int32),
    )


def _permuted(x: np.ndarray, permutations: np.ndarray | None, tasks: np.ndarray) -> np.ndarray:
    if permutations is None:
        return x
    return np.take_along_axis(x.reshape(len(x), -1), permutations[tasks], 1).reshape(x.shape)


def _numbered(plan: Plan, classes: np.ndarray) -> np.ndarray:
    return np.where(classes >= 0, plan.class_numbers[classes], np.int32(-1))


def planned_stream(
    plan: Plan, train: Examples, test: TestSet | None, schema: Schema, num_classes: int, fingerprint: str
) -> Stream:
    """`num_classes` is 0 for a learner that is given no labels. Tasks end only where they are scored."""

    def take(places: np.ndarray) -> Rows:
        rows = plan.rows[places]
        x = _permuted(train.take(rows), plan.permutations, plan.tasks[places])
        return x, _numbered(plan, train.y[rows]) if num_classes else np.zeros(len(rows), np.int32)

    spec = schema.spec(num_classes)
    stream = Stream(spec, schema, len(plan.rows), read_by_index(take, len(plan.rows), spec.shape), fingerprint, test)
    if test is None or not test.has_tasks:
        return stream
    return dataclasses.replace(stream, task_ends=plan.task_ends, ended_tasks=plan.ended_tasks)


def planned_test_set(plan: Plan, test: Examples, labelled: bool, is_split: bool, domains: Domains | None) -> TestSet:
    """Grouped by task if there are any, else by class. A permuted stream is tested under every permutation.

    `is_split` says whether the plan's groups of classes are tasks.
    """
    has_tasks = is_split or plan.permutations is not None or test.tasks is not None
    rows = np.arange(len(test.y))
    if plan.permutations is not None:
        tasks = np.repeat(np.arange(len(plan.permutations)), len(rows))
        rows = np.tile(rows, len(plan.permutations))
    elif test.tasks is not None:
        tasks = test.tasks
    else:
        # Classes that the stream lacks make a group of their own, after the last task.
        tasks = np.where(test.y >= 0, plan.task_of_class[test.y], plan.task_of_class.max() + 1)
    y = _numbered(plan, test.y[rows]) if labelled else np.zeros(len(rows), np.int32)
    return TestSet(
        take=lambda places: _permuted(test.take(rows[places]), plan.permutations, tasks[places]),
        y=y if labelled else None,
        groups=tasks if has_tasks else y,
        has_tasks=has_tasks,
        domain_names=domains.names if domains and has_tasks and plan.permutations is None else (),
    )


def _encoded(choice: EncoderChoice, x: np.ndarray, y: np.ndarray, needed: np.ndarray) -> tuple[Examples, Schema]:
    """Only the rows `needed`, which rise, are encoded."""
    features = encode_array(choice, x, "the benchmark", needed)
    return Examples(lambda rows: features.values[np.searchsorted(needed, rows)], y), features.schema


def benchmark_stream(
    settings: StreamSettings,
    seed: int,
    data: Dataset,
    class_sets: list[ClassSet],
    shuffled: bool,
    choice: EncoderChoice | None = None,
    domains: Domains | None = None,
) -> Stream:
    train = Examples(data.x_train.__getitem__, data.y_train)
    test = Examples(data.x_test.__getitem__, data.y_test)
    schema = Schema([], list(data.x_train.shape[1:]), 255)
    if choice:
        test, schema = _encoded(choice, data.x_test, data.y_test, np.arange(len(data.y_test)))
    if domains:
        train, test = train._replace(tasks=domains.train), test._replace(tasks=domains.test)
    planned = plan(settings, seed, train, math.prod(schema.shape), class_sets, shuffled)
    if choice:
        train, _ = _encoded(choice, data.x_train, data.y_train, np.unique(planned.rows))
    labels = np.argsort(planned.class_numbers).tolist() if settings.labelled else []
    test_set = planned_test_set(planned, test, settings.labelled, settings.order != "shuffled", domains)
    fingerprint = hashlib.sha256(np.ascontiguousarray(data.x_train).data).hexdigest()
    schema = dataclasses.replace(schema, labels=labels)
    return planned_stream(planned, train, test_set, schema, len(labels), fingerprint)
