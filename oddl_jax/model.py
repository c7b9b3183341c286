"""A trained model, in the terms of its user's data."""

import copy
import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.data import given_rows
from oddl_jax.data.labels import FIRST_CLASS_CAPACITY, Vocabulary
from oddl_jax.data.stream import Schema
from oddl_jax.data.tables.targets import LARGEST_TARGET, target_numbers
from oddl_jax.encoders.choice import EncoderChoice, EncoderLike, stored_choice
from oddl_jax.errors import OddlError
from oddl_jax.files import PathLike
from oddl_jax.kernels.chunks import CHUNK
from oddl_jax.kernels.trees import is_traced
from oddl_jax.run.ineffective import warn_of_ineffective_settings
from oddl_jax.run.predictor import Predictor
from oddl_jax.run.trainer import Trainer
from oddl_jax.run.workdir import Workdir
from oddl_jax.settings import Config

NOVELTY_SAMPLES = 20


class Model:
    """What `load` returns. Rows are like those it was trained on: arrays, a table, texts or images.

    `predict_proba` and `score_samples` also work under `jax.jit`, `vmap` and `grad`, where values cannot be checked.
    """

    def __init__(self, config: Config, schema: Schema, trainer: Trainer, choice: EncoderChoice | None = None) -> None:
        self.config = config
        self._schema = schema
        self._trainer = trainer
        self._choice = choice
        self._vocabulary = Vocabulary(schema.labels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    @property
    def labels(self) -> list[Any]:
        """The classes, in the order of `predict_proba`'s columns."""
        return list(self._vocabulary.labels)

    @property
    def num_experts(self) -> int:
        return self._predictor.num_experts

    @property
    def expansions(self) -> list[int]:
        return list(self._trainer.expansions)

    def predict_proba(self, x: Any) -> Any:
        return self._probabilities(x, CHUNK)

    def predict(self, x: Any) -> np.ndarray:
        refuse_tracers(x, "predict", "predict_proba(x).argmax(1), which numbers `labels`")
        if self._schema.regression:
            return self._answers(self._rows(x), CHUNK)[:, 0]
        return np.array(self.labels)[self.predict_proba(x).argmax(1)]

    def predict_interval(self, x: Any) -> np.ndarray:
        """(N, 2): in regression, the ends of each row's 90% interval."""
        if not self._schema.regression:
            raise OddlError("only a model for regression has intervals")
        return self._answers(self._rows(x), CHUNK)[:, 1:]

    def score_samples(self, x: Any) -> Any:
        """A lower bound on each row's log-density under the mixture. Low means novel."""
        if not is_traced(x):
            return self._predictor.vaes.log_densities(self._rows(x), NOVELTY_SAMPLES)[0]
        with jax.core.eval_context():  # what the predictor keeps must not belong to the caller's trace
            log_densities = self._predictor.vaes.density_function(NOVELTY_SAMPLES)
        return log_densities(self._traced_rows(x))[0]

    def novelty(self, x: Any) -> np.ndarray:
        """For each row; higher means less like anything learned."""
        refuse_tracers(x, "novelty", "score_samples")
        return self._predictor.novelty(self._rows(x))

    def novelty_threshold(self, false_alarms: float = 0.05, x: Any = None) -> float:
        """The `novelty` that at most about this share of familiar rows exceeds.

        `oddl_plus` keeps a sample of its stream for this. Other methods need `x`: familiar rows, not learned.
        """
        return self._predictor.novelty_threshold(false_alarms, None if x is None else self._rows(x))

    def sample(self, count: int, *, seed: int = 0, expert: int | None = None) -> np.ndarray:
        """Rows from one expert, or from the mixture. Images are uint8 (N, H, W, C)."""
        refuse_tracers((count, seed, expert), "sample", "parts.ExpertModel.generate")
        return self._predictor.vaes.sample(count, seed, expert)

    def reconstruct(self, x: Any) -> np.ndarray:
        """Each row through the VAE of its best expert."""
        refuse_tracers(x, "reconstruct", "parts.ExpertModel.round_trip")
        return self._predictor.vaes.reconstruct(self._rows(x))

    # What follows serves the estimators, and is not public.

    @classmethod
    def _start(cls, config: Config, schema: Schema, choice: EncoderChoice | None = None) -> "Model":
        schema = dataclasses.replace(schema, regression=config.stream.task == "regression")
        trainer = Trainer.start(config, schema.spec(FIRST_CLASS_CAPACITY))
        warn_of_ineffective_settings(config, trainer.spec, trainer.learner, is_table=schema.columns is not None)
        return cls(config, schema, trainer, choice)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._trainer)

    def _rows(self, x: Any) -> np.ndarray:
        return given_rows.to_rows(x, self._schema, self.config.stream, self._choice)

    def _traced_rows(self, x: Array) -> Array:
        """`_rows` without the checks of values, and without rounding pixels, which would end a gradient."""
        shape = tuple(self._schema.shape)
        is_pixels = self._schema.pixel_range > 0
        fits = x.shape[1:] in (shape, shape[:2]) if is_pixels else x.ndim > 1
        if not fits or math.prod(x.shape[1:]) != math.prod(shape):
            raise OddlError(f"under jit, rows must have the model's own shape {shape}, not {x.shape[1:]}")
        rows = x.reshape(len(x), *shape)
        if is_pixels and x.dtype != jnp.uint8:
            return rows * (255 / self._schema.pixel_range)
        return rows if is_pixels else rows.astype(jnp.float32)

    def _probabilities(self, x: Any, chunk: int) -> Any:
        if self._schema.regression:
            raise OddlError("this model predicts numbers; use predict and predict_interval")
        if not self.labels:
            raise OddlError("this model was trained without labels; use score_samples")
        if is_traced(x):
            with jax.core.eval_context():
                readout = self._predictor.readout
            probabilities: Any = self._predictor.learner.predict(readout, self._traced_rows(x)).probabilities
        else:
            probabilities = self._answers(self._rows(x), chunk)
        of_labels = probabilities[:, : len(self.labels)]
        return of_labels / of_labels.sum(1, keepdims=True)

    def _learn(self, x: Any, labels: Any, chosen: np.ndarray | None = None) -> None:
        """Learns the `chosen` rows, or all. They are checked first, so that bad input leaves the model as it was."""
        # A table's schema takes in new categories.
        schema = copy.deepcopy(self._schema) if given_rows.is_table(x) else self._schema
        rows = given_rows.to_rows(x, schema, self.config.stream, self._choice, extend=True)
        if len(labels) != len(rows):
            raise OddlError(f"{len(rows)} rows and {len(labels)} labels")
        if chosen is not None:
            rows = rows[chosen]
            labels = np.asarray(labels, object)[chosen]
        numbers = self._label_numbers(labels)
        self._schema = schema
        self.__dict__.pop("_predictor", None)
        for _ in self._trainer.learn(rows, numbers):
            pass

    def _answers(self, rows: np.ndarray, chunk: int) -> np.ndarray:
        """Probabilities, with room for classes to come; or numbers and their intervals."""
        return np.asarray(self._predictor.predict(rows, chunk).outputs, float)

    def _label_numbers(self, labels: Any) -> np.ndarray:
        """What the trainer takes. New classes are taken in, unless a label is refused."""
        if self._schema.regression:
            return target_numbers(labels, "y, row")
        vocabulary = Vocabulary(self.labels)
        numbers = vocabulary.encode(labels, "y, row")
        self._vocabulary = vocabulary
        return numbers

    def _familiar_label(self, label: Any) -> float | None:
        """`_label_numbers` for one label that needs no check, or else None."""
        if not self._schema.regression:
            return self._vocabulary.number_of(label)
        return label if isinstance(label, float | int) and abs(label) <= LARGEST_TARGET else None

    def _save(self, path: PathLike, estimator: dict[str, Any]) -> None:
        Workdir(path).save_model(self._trainer, dataclasses.replace(self._schema, labels=self.labels), estimator)


def refuse_tracers(arguments: Any, method: str, pure_alternative: str) -> None:
    if is_traced(arguments):
        raise OddlError(f"{method} runs on the host, so it cannot be traced. Use {pure_alternative}")


def restore(folder: Workdir, encoder: EncoderLike | None) -> Model:
    config, trainer, _ = folder.restore()
    schema = folder.read_schema()
    return Model(config, schema, trainer, stored_choice(schema.encoder, encoder))


def load(workdir: PathLike, *, encoder: EncoderLike | None = None) -> Model:
    """The newest checkpoint of a run, or a saved estimator. An `encoder` that was a function must be given again."""
    return restore(Workdir(workdir), encoder)
