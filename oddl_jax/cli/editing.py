"""The commands that make a saved model from stored ones: rename, drop, forget and merge."""

import contextlib
import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import flags

from oddl_jax.cli import commands
from oddl_jax.data import sources
from oddl_jax.errors import OddlError
from oddl_jax.model import corrections
from oddl_jax.model.merging import merge_models
from oddl_jax.model.model import Model
from oddl_jax.settings.presets import with_changes
from oddl_jax.storage.workdir import SAVED_MODEL, Workdir

_OF_AN_ESTIMATOR = ("n_features", "feature_names")


def _save(model: Model, source: Workdir, target: Workdir) -> None:
    about = source.read_record()["data"]
    target.save_model(model, {key: about[key] for key in _OF_AN_ESTIMATOR if key in about})
    print(f"a model of {len(model.labels):,} classes: {target.path}")


def _correct(values: flags.FlagValues, correction: Callable[[Model], Model]) -> bool:
    """Returns whether the model was changed in place."""
    commands.prepare_to_open(values)
    source = Workdir(values.workdir)
    is_in_place = not values.output or Workdir(values.output).path.resolve() == source.path.resolve()
    if source.read_record()["data"].get("kind") != SAVED_MODEL and is_in_place:
        raise OddlError(f"{source.path} is a run, and its results belong to its model. Name a new folder with --output")
    # The lock is taken before reading, or a correction that was made meanwhile would be lost.
    with source.locked() if is_in_place else contextlib.nullcontext():
        model, _ = source.restore(values.encoder)
        _save(correction(model), source, source if is_in_place else Workdir(values.output))
    return is_in_place


def _old_and_new(text: str, labels: list[Any]) -> tuple[str, Any]:
    """A label may itself hold an equals sign."""
    places = [found.start() for found in re.finditer("=", text)]
    if not places:
        raise OddlError(f"oddl rename takes --label=OLD=NEW, not {text!r}")
    place = next((place for place in places if text[:place] in labels), places[0])
    new = text[place + 1 :]
    is_number = not any(isinstance(label, str) for label in labels) and re.fullmatch(r"-?[0-9]+", new)
    return text[:place], int(new) if is_number else new


def rename(values: flags.FlagValues) -> None:
    def renamed(model: Model) -> Model:
        names = dict(_old_and_new(text, model.labels) for text in values.label)
        if len(names) < len(set(values.label)):
            raise OddlError("--label gives one label two new names")
        return model.rename_labels(names)

    _correct(values, renamed)


def drop(values: flags.FlagValues) -> None:
    _correct(values, lambda model: model.drop_labels(values.label))


def forget(values: flags.FlagValues) -> None:
    def without_rows(model: Model) -> Model:
        corrections.editing_of(model.trainer, "forget rows")
        settings = with_changes(commands.continued_config(values.workdir), commands.given_changes(values)).stream
        if (settings.order, settings.fraction, settings.validation) != ("file", 1, 0):
            raise OddlError(
                "oddl forget takes every row of --data, so it cannot set an order, a fraction or validation"
            )

        def opened(choice: Any) -> Any:
            schema = dataclasses.replace(model.schema, learned_files=[])
            return sources.open_stream(settings, 0, sources.resolve_data_dir(values.data_dir), schema, choice=choice)

        choice = model.preprocessor.choice
        stream = opened(choice)
        chunks = list(stream.read(0))
        if choice:  # even if the rows are refused, or a second call would leave them cached
            opened(choice.evicting())
        if not chunks or stream.spec.shape != model.trainer.spec.shape:
            raise OddlError(f"{settings.path} has no rows, or has categories that the model never learned")
        x, y = map(np.concatenate, zip(*chunks, strict=True))
        later = model.forget_rows(x, y, stream.schema.labels, np.ones(len(y)))
        files = later.preprocessor.schema.learned_files
        files[:] = [file for file in files if file not in stream.schema.learned_files]
        return later

    if not _correct(values, without_rows):
        print(f"{values.workdir} is unchanged, and still holds these rows. To erase them, delete it")


def merge(values: flags.FlagValues, *folders: str) -> None:
    commands.prepare_to_open(values)
    inputs = [Workdir(folder) for folder in folders]
    target = Workdir(values.workdir)
    if len(inputs) < 2:
        raise OddlError("oddl merge needs the folders of two or more models")
    if len({folder.path.resolve() for folder in [*inputs, target]}) <= len(inputs):
        raise OddlError("oddl merge needs each folder once, and a --workdir that is none of them")
    _save(merge_models([folder.restore()[0] for folder in inputs]), inputs[0], target)
