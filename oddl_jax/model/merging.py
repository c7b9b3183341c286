"""Joining models that learned different rows into the one that would have learned them all.

Models with the same features are merged by adding their sums. One whose features were fitted on other rows can be
merged only while it still holds all of its rows, which are then learned under the first model's features.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oddl_jax.core.batch import WeightedRows
from oddl_jax.data.preprocessing import alignment
from oddl_jax.data.preprocessing.centring import Origins
from oddl_jax.encoders.encoder import DECIDING
from oddl_jax.errors import OddlError, warn
from oddl_jax.model import corrections
from oddl_jax.model.model import Model
from oddl_jax.model.resizing import room_for
from oddl_jax.model.trainer import Progress, Trainer, no_rows

_MUST_AGREE = ("method", "seed", "gate.", "stream.batch_size", "stream.class_weight")


def add_sums(trainer: Trainer, other: Trainer) -> bool:
    """Adds the state of `other`, whose classes have the same numbers. It returns False if their features differ."""
    capacity = max(trainer.spec.num_classes, other.spec.num_classes)
    if trainer.spec != other.spec:
        for each in (trainer, other):
            each.make_room(np.array([room_for(capacity) - 1]))
    merge = corrections.editing_of(trainer, "be merged").merge
    if trainer.spec != other.spec or (state := merge(trainer.state, other.state)) is None:
        return False
    trainer.state = state
    trainer.learned += other.learned
    return True


def empty_shard(model: Model) -> Trainer:
    """A trainer with the model's features and no rows, for `add_shard`."""
    trainer = model.trainer
    state = corrections.editing_of(trainer, "be merged").emptied(trainer.state)
    return dataclasses.replace(corrections.with_state(trainer, state), waiting=no_rows(trainer.spec), learned=0)


def add_shard(
    model: Model, shard: Trainer, origins: Origins, x: np.ndarray, y: np.ndarray
) -> Iterator[Progress] | None:
    """`model.learn_rows(x, y)`, from an emptied trainer that has learned those rows as these origins centre them.

    It is None, and nothing is learned, if the rows call for other features than the model's.
    """
    own_origins = model.origins.after(x, y)
    if not (own_origins.centre_alike(origins) and add_sums(model.trainer, shard)):
        return None
    model.origins = own_origins
    rows = shard.learned  # the others are short of a batch
    added = Progress(x[:rows], {}, {}, y[:rows], None, None, None)
    return itertools.chain([added], model.learn_rows(x[rows:], y[rows:]))


def merge_models(models: Sequence[Model]) -> Model:
    """The models are not modified."""
    if not models:
        raise OddlError("merge needs at least one model")
    for model in models:
        corrections.editing_of(model.trainer, "be merged")
        _check_alike(models[0], model)
    preprocessors = [model.preprocessor for model in models]
    copies = [model.corrected(corrections.settled(model.trainer), model.labels) for model in models]
    copies = [copy.continued(alignment.with_room_of(copy.preprocessor, preprocessors), copy.target) for copy in copies]
    # A model that no longer holds its rows cannot take on other features, so it goes first.
    merged, *others = sorted(copies, key=lambda model: _all_rows(model) is not None)
    with_other_features = []
    for other in others:
        merged.target, numbers = merged.target.extended(other.labels)
        merged.weighting = merged.weighting if merged.weighting.unit else other.weighting
        if not _added(merged, other, numbers):
            with_other_features.append((other, numbers))
    for other, numbers in with_other_features:
        merged = _with_rows_of(merged, other, numbers)
    return _remembering_files(merged, models)


def _settings(model: Model) -> dict[str, Any]:
    must_agree = (*_MUST_AGREE, f"{model.config.method}.")
    settings = {key: value for key, value in model.config.flat().items() if key.startswith(must_agree)}
    del settings["gate.ridge"]  # it matters only when solving
    encoder = model.schema.encoder or {}
    return settings | {f"encoder's {words}": encoder.get(field) for field, words in DECIDING.items()}


def _check_alike(first: Model, second: Model) -> None:
    theirs = _settings(second)
    for key, value in _settings(first).items():
        if theirs.get(key) != value:
            raise OddlError(f"models to merge must have the same {key}, not {value!r:.40} and {theirs.get(key)!r:.40}")
    if isinstance(first.labels[0], str) != isinstance(second.labels[0], str):
        raise OddlError("one model's labels are text and another's are numbers. Rename them first")
    alignment.check_alike(first.preprocessor, second.preprocessor)


def _all_rows(model: Model) -> WeightedRows | None:
    return corrections.editing_of(model.trainer, "be merged").all_rows(model.trainer.state)


def _added(model: Model, other: Model, numbers: np.ndarray) -> bool:
    """Adds the sums of `other` in place if it can. `numbers` are those of its classes in `model`."""
    same_origins = model.origins.centre_alike(other.origins)
    same_unit = other.weighting.unit in (0, model.weighting.unit)
    if not (same_origins and same_unit and alignment.have_same_rows(model.schema, other.schema)):
        return False
    trainer = other.trainer.copy()
    trainer.make_room(numbers)
    return add_sums(model.trainer, corrections.relabelled(trainer, numbers))


def _with_rows_of(model: Model, other: Model, numbers: np.ndarray) -> Model:
    rows = _all_rows(other)
    scale = other.weighting.unit / model.weighting.unit if other.weighting.unit else 1.0
    if rows is None and scale != 1:
        raise OddlError(
            "these models scaled their sample weights differently, and more than one is too large to hold its rows. "
            "Multiply all the weights by one number, so that they are about 1, and fit again"
        )
    if rows is None:
        raise OddlError(
            "these models fitted their features to different rows, and more than one is too large to hold its rows, so "
            "their sums cannot be added. Models of any size merge if they read only texts, an encoder's features, or "
            "vectors under gate.features=yes. For other data, train one model with oddl train --workers"
        )
    preprocessor, x = alignment.aligned(model.preprocessor, other.preprocessor, other.origins.restore(rows.x))
    model = model.continued(preprocessor, model.target)
    model.learn_weighted(x, numbers[rows.y], scale * rows.weights.astype(float))
    return model


def _remembering_files(merged: Model, models: Sequence[Model]) -> Model:
    files = collections.Counter(file for model in models for file in model.schema.learned_files)
    if max(files.values(), default=0) > 1:
        warn("some of these models learned the same file, whose rows now count more than once")
    schema = dataclasses.replace(merged.preprocessor.schema, learned_files=list(files))
    return dataclasses.replace(merged, preprocessor=dataclasses.replace(merged.preprocessor, schema=schema))
