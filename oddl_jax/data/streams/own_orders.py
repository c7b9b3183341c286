"""A user's rows under `stream.order`, `stream.validation` and `stream.fraction`, whatever their source."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing.encoded import spooled
from oddl_jax.data.preprocessing.labels import FIRST_CLASS_CAPACITY
from oddl_jax.data.preprocessing.vectorizer import quoted
from oddl_jax.data.stream import Examples, Stream
from oddl_jax.data.streams import domains, orders
from oddl_jax.errors import OddlError, warn
from oddl_jax.settings.config import StreamSettings


def arrange(source: Stream, settings: StreamSettings, seed: int, shuffled: bool, known_labels: list[Any]) -> Stream:
    """`source` is in file order. `known_labels` are those of a model that goes on learning; they keep their numbers."""
    if not source.length or settings.is_prequential:  # an empty day's file, or a stream that is in its order already
        return source
    in_file_order = settings.order == "file" and not shuffled
    has_tasks = source.domains is not None or (source.examples is not None and source.examples.tasks is not None)
    if in_file_order and not (settings.validation or settings.fraction < 1 or has_tasks):
        return source

    train = source.examples or spooled(source.read(0), source.length, source.spec.shape)
    test = _test_examples(source)
    found = _domains(source, settings, train, test)
    if found:
        train = train._replace(tasks=found.train)
        test = test and test._replace(tasks=found.test)
        source = _noting_domains(source, found, train.y)
    if train.tasks is not None and settings.order == "si_blurry":
        warn("stream.order=si_blurry makes its tasks from the classes, so the rows' own tasks or domains are not used")
        train = train._replace(tasks=None)
        test = test and test._replace(tasks=None)
        found = None
    arranges_classes = settings.groups_classes and (settings.first_task_classes or settings.has_class_order_seed)
    if train.tasks is not None and arranges_classes:
        warn("stream.first_task_classes and stream.class_order_seed have no effect on rows that name their own tasks")
    remarks = source.remarks
    if settings.validation:
        train, test = _hold_out(train, settings.validation)
        remarks += (f"validation: scoring on {len(test.y):,} of the training rows, which are not learned",)
    if test is not None and train.tasks is not None and test.tasks is None:
        lacking = "the test rows name no domain, so they" if found else "there is no task_test, so the test rows"
        warn(f"{lacking} are not scored by task")
    if in_file_order:
        plan = _file_plan(train, settings.fraction, seed, len(source.schema.labels))
    else:
        train = _labelled_rows(train, settings.order)
        plan = _task_plan(source, train, settings, seed, shuffled)

    labelled = settings.labelled and bool(source.schema.labels)
    labels: list[Any] = []
    if labelled:
        plan, labels = _numbered_on_arrival(plan, train, source.schema.labels, known_labels, settings.renumber_classes)
    is_split = settings.groups_classes and train.tasks is None
    test_set = None if test is None else orders.planned_test_set(plan, test, labelled, is_split, found)
    schema = dataclasses.replace(source.schema, labels=labels)
    stream = orders.planned_stream(plan, train, test_set, schema, FIRST_CLASS_CAPACITY * labelled, source.fingerprint)
    return dataclasses.replace(
        stream, remarks=remarks, test_fingerprint=source.test_fingerprint, whole_test=source.whole_test
    )


def _domains(
    source: Stream, settings: StreamSettings, train: Examples, test: Examples | None
) -> domains.Domains | None:
    if source.domains is not None:
        return domains.numbered(source.domains, source.test_domains if test else None)
    if settings.order == "domains":
        return domains.from_labels(source.schema.labels, train.y, test.y if test else None)
    return None


def _noting_domains(source: Stream, found: domains.Domains, y: np.ndarray) -> Stream:
    """The domains are named to the user, and a run does not resume with other ones."""
    learned = [found.names[number] for number in np.unique(found.train[y >= 0])]
    numbers = found.train.tobytes() + (b"" if found.test is None else found.test.tobytes())
    return dataclasses.replace(
        source,
        remarks=(*source.remarks, f"the domains are {quoted(learned)}"),
        test_fingerprint=hashlib.sha256(source.test_fingerprint.encode() + numbers).hexdigest(),
    )


def _test_examples(source: Stream) -> Examples | None:
    test = source.test
    if test is None:
        return None
    y = np.zeros(len(test.groups), np.int32) if test.y is None else test.y
    return Examples(test.take, y, test.groups if test.has_tasks else None)


def _hold_out(train: Examples, share: float) -> tuple[Examples, Examples]:
    """The rows to learn, and that share of the labelled ones to score. They are the same for every seed."""
    candidates = np.flatnonzero(train.y >= 0)
    count = round(share * len(candidates))
    if not 0 < count < len(candidates):
        raise OddlError(f"stream.validation={share} of {len(candidates)} rows leaves none to score or none to learn")
    is_held = np.zeros(len(train.y), bool)
    is_held[candidates] = orders.validation_rows(len(candidates), share, exactly=True)
    return train.subset(np.flatnonzero(~is_held)), train.subset(np.flatnonzero(is_held))


def _labelled_rows(train: Examples, order: str) -> Examples:
    if unlabelled := int((train.y < 0).sum()):
        warn(f"{unlabelled:,} rows have no label, and are left out of the order {order}")
    return train.subset(np.flatnonzero(train.y >= 0))


def _file_plan(train: Examples, fraction: float, seed: int, classes: int) -> orders.Plan:
    """A random `fraction` of the rows, in their order. A task ends after its last row."""
    count = len(train.y)
    rows = np.sort(np.random.default_rng(seed).choice(count, max(1, round(fraction * count)), replace=False))
    tasks = np.zeros(len(rows), int) if train.tasks is None else train.tasks[rows]
    present, from_the_end = np.unique(tasks[::-1], return_index=True)
    by_end = np.argsort(-from_the_end)
    return orders.Plan(
        rows=rows,
        tasks=tasks,
        task_ends=tuple((len(rows) - from_the_end[by_end]).tolist()),
        ended_tasks=tuple(present[by_end].tolist()),
        task_of_class=np.zeros(max(classes, 1), int),
        permutations=None,
        class_numbers=np.arange(max(classes, 1), dtype=np.int32),
    )


def _task_plan(source: Stream, train: Examples, settings: StreamSettings, seed: int, shuffled: bool) -> orders.Plan:
    """Without task numbers, tasks take the classes in the order of their labels: 0 and 1 first, or ant and bee."""
    labels = source.schema.labels
    if settings.groups_classes and not labels and train.tasks is None:
        needed = "labels" if settings.order == "si_blurry" else "labels or task_train"
        raise OddlError(f"stream.order={settings.order} needs {needed}, to make tasks from")
    rank = np.argsort(np.argsort(labels)) if labels else np.zeros(1, int)
    ranked = train._replace(y=rank[train.y])
    plan = orders.plan(settings, seed, ranked, source.spec.size, [orders.ClassSet(len(rank))], shuffled)
    return plan._replace(task_of_class=plan.task_of_class[rank], class_numbers=plan.class_numbers[rank])


def _numbered_on_arrival(
    plan: orders.Plan, train: Examples, labels: list[Any], known_labels: list[Any], renumber: bool
) -> tuple[orders.Plan, list[Any]]:
    """Numbers the new classes in order of appearance, so that a number reveals nothing about later rows."""
    classes, first_rows = np.unique(train.y[plan.rows], return_index=True)
    is_new = classes >= len(known_labels)
    rank = plan.class_numbers[classes] if renumber else first_rows
    in_order = [*range(len(known_labels)), *classes[is_new][np.argsort(rank[is_new])].tolist()]
    class_numbers = np.full(len(labels), -1, np.int32)
    class_numbers[in_order] = np.arange(len(in_order))
    return plan._replace(class_numbers=class_numbers), [labels[index] for index in in_order]
