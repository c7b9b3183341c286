"""Correcting what a trainer has learned: joining and dropping classes, and forgetting rows.

Each function returns a new trainer, and the labels that its class numbers then stand for.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.protocols import Editing
from oddl_jax.data.preprocessing.labels import Vocabulary
from oddl_jax.errors import OddlError
from oddl_jax.model.trainer import Trainer

Corrected = tuple[Trainer, list[Any]]


def editing_of(trainer: Trainer, action: str) -> Editing:
    """The learner's functions, or an error that says what it cannot do."""
    if trainer.learner.abilities.editing is None:
        raise OddlError(
            f"this {trainer.config.method} model cannot {action}, since what it has learned is not sums of rows. "
            "ridge can, and so can oddl_plus without neural experts. Nothing was changed"
        )
    return trainer.learner.abilities.editing


def settled(trainer: Trainer) -> Trainer:
    """A copy whose state has every row."""
    copy = trainer.copy()
    copy.settle()
    return copy


def with_state(trainer: Trainer, state: Any) -> Trainer:
    return dataclasses.replace(trainer.copy(), state=state)


def relabelled(trainer: Trainer, numbers: Iterable[int]) -> Trainer:
    """A settled trainer whose first classes have these new `numbers`, with −1 for one that is dropped."""
    given = list(numbers)
    for_all = np.array(given + [-1] * (trainer.spec.num_classes - len(given)), np.int32)
    return with_state(trainer, editing_of(trainer, "relabel").relabel(trainer.state, for_all))


def class_numbers(labels: list[Any], named: Iterable[Any]) -> list[int]:
    values = list(named)
    numbers = Vocabulary(labels).encode(values, "label", extend=False).tolist()
    if -1 in numbers:
        known = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
        raise OddlError(f"the model has learned no label {values[numbers.index(-1)]!r}. It has {known or 'no classes'}")
    return numbers


def rename(trainer: Trainer, labels: list[Any], new_names: Mapping[int, Any]) -> Corrected:
    """`new_names` are by class number."""
    renamed = [new_names.get(number, label) for number, label in enumerate(labels)]
    if len({isinstance(label, str) for label in renamed}) > 1:
        raise OddlError("the labels must be all text or all whole numbers. To change their kind, rename every one")
    vocabulary = Vocabulary()
    numbers = vocabulary.encode(renamed, "the new name of class")
    if (numbers < 0).any() or "" in vocabulary.labels:
        raise OddlError("a label cannot be renamed to a missing value. Drop it instead")
    if len(vocabulary.labels) == len(labels):
        return trainer.copy(), vocabulary.labels
    editing_of(trainer, "join two classes")
    return relabelled(settled(trainer), numbers), vocabulary.labels


def drop(trainer: Trainer, labels: list[Any], dropped: Iterable[Any]) -> Corrected:
    editing = editing_of(trainer, "drop a class")
    numbers = class_numbers(labels, dropped)
    trainer = settled(trainer)
    # Only by its rows can a class be taken out exactly.
    if (rows := editing.all_rows(trainer.state)) is not None:
        trainer = with_state(trainer, editing.forget(trainer.state, rows.take(np.isin(rows.y, numbers))))
    return _keeping(trainer, labels, ~np.isin(np.arange(len(labels)), numbers))


def forget(trainer: Trainer, labels: list[Any], rows: WeightedRows) -> Corrected:
    editing = editing_of(trainer, "forget rows")
    trainer = settled(trainer)
    state = editing.forget(trainer.state, rows)
    return _keeping(with_state(trainer, state), labels, editing.class_weights(state)[: len(labels)] > 0)


def _keeping(trainer: Trainer, labels: list[Any], is_kept: np.ndarray) -> Corrected:
    if not is_kept.any():
        raise OddlError("that would leave the model with no rows. Nothing was changed. Delete the model instead")
    if not is_kept.all():
        trainer = relabelled(trainer, np.where(is_kept, np.cumsum(is_kept) - 1, -1))
    return trainer, [label for label, kept in zip(labels, is_kept, strict=True) if kept]
