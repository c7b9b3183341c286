"""A model's encoded rows as they come in production: predicted singly, and labelled later or never."""

import copy
import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from oddl_jax import forks
from oddl_jax.changes.monitor import Monitor
from oddl_jax.core.spec import has_label
from oddl_jax.data.preprocessing.familiar_rows import FamiliarRows
from oddl_jax.model.model import Model
from oddl_jax.model.pending import PendingLabels
from oddl_jax.model.row_stepper import KeptPrediction, RowStepper
from oddl_jax.model.trainer import Trainer

PREDICTED_AT_ONCE = 50
WATCHED_AT_ONCE = 500  # rows


class _Watched(NamedTuple):
    """A monitor, and the rows that have not been passed to it yet."""

    monitor: Monitor
    inputs: list[np.ndarray]
    outcomes: list[tuple[np.ndarray, Any, Any, int]]


def can_step(trainer: Trainer) -> bool:
    return trainer.learner.abilities.forecasting is not None and trainer.batch_size == 1


class RowByRow:
    """Keeps a drift model up to date. Each change is one assignment, so an interruption leaves it whole.

    A forecasting learner is stepped row by row, and its predictions are kept until their labels come. The monitor sees
    a row's inputs once: when it is predicted, or else when it is learned.
    """

    def __init__(self, model: Model, pending: PendingLabels | None = None) -> None:
        assert model.monitor is not None
        self.preprocessor = model.preprocessor
        self.target = model.target
        self.is_stepped = can_step(model.trainer)
        self.familiar = FamiliarRows(model.preprocessor.table)
        self._model = dataclasses.replace(model) if self.is_stepped else model  # its origins and weighting change
        self._pending = PendingLabels() if pending is None else pending
        self._stepper = RowStepper(model.trainer) if self.is_stepped else None
        self._watched = _Watched(model.monitor, [], [])
        self._target_shift = model.origins.target_shift
        self._unsettled_values = b""  # the last ones met. A constant feature repeats them in every row

    def __reduce__(self) -> tuple:
        return forks.deferred, (functools.partial(RowByRow, self.model(), self._pending),)

    def snapshot(self) -> "RowByRow":
        """A copy that later learning does not affect."""
        model = self.model()
        preprocessor = dataclasses.replace(self.preprocessor, schema=copy.deepcopy(self.preprocessor.schema))
        return RowByRow(dataclasses.replace(model, preprocessor=preprocessor), copy.deepcopy(self._pending))

    def model(self) -> Model:
        """The model as it is now."""
        if self._stepper is None:
            return self._model
        return dataclasses.replace(self._model, trainer=self._stepper.trainer(), monitor=self._tell_monitor())

    def changes(self) -> list[dict[str, Any]]:
        return dataclasses.replace(self._model, monitor=self._tell_monitor()).changes()

    def predict_one(self, row: np.ndarray) -> np.ndarray:
        """Probabilities, with room for classes to come; or a number and its interval."""
        if self._stepper is None:
            return np.asarray(self._model.predict_rows(row[None], 1).outputs[0], float)
        x = self._model.origins.centre(row)
        kept = self._stepper.predict(x)
        if self._pending.add(row.tobytes(), kept):
            self._see_inputs(x)
        return kept.answer.astype(float) + self._target_shift if self._target_shift else kept.answer

    def predict_many(self, rows: np.ndarray) -> np.ndarray:
        prediction = self.model().predict_rows(rows, PREDICTED_AT_ONCE)
        answers = np.asarray(prediction.outputs, float)
        if self._stepper and prediction.record is not None:
            centred = (answers - self._target_shift).astype(np.float32)
            for row, answer, record in zip(rows, centred, prediction.record, strict=True):
                self._pending.add(row.tobytes(), KeptPrediction(answer.copy(), record.copy()), may_repeat=True)
            self._watched.inputs.extend(self._model.origins.centre(rows))
            self._tell_monitor()
        return answers

    def learn_one(self, row: np.ndarray, y: Any, weight: float) -> None:
        """For a stepped learner. y is a number, or the number of a class that it has room for."""
        assert self._stepper is not None
        model = self._model
        unsettled = model.origins.unsettled
        if len(unsettled) and (values := row[unsettled]).tobytes() != self._unsettled_values:
            if model.origins.is_new(values, unsettled).any():
                model.origins = model.origins.after(row[None], np.array([y]))
            self._unsettled_values = values.tobytes()
        copies = None
        if weight != 1 or model.weighting.unit:
            as_arrays = np.array([weight], float), np.array([y])
            model.weighting, copies = model.weighting.copies_in_stream(*as_arrays, self._stepper.learned)
        x = model.origins.centre(row)
        kept = self._pending.take(row.tobytes())
        if kept is None:
            kept = self._stepper.predict(x)
            self._see_inputs(x)
        y -= self._target_shift
        self._stepper.learn(x, y, kept.record, copies)
        monitor, inputs, outcomes = self._watched
        answer = kept.answer
        if self.target.labels and (added := self._model.trainer.spec.num_classes - len(answer)):
            answer = np.pad(answer, (0, added))  # there is room for more classes by now
        outcomes.append((x, y, answer, monitor.rows + len(inputs) - 1))
        if len(outcomes) >= WATCHED_AT_ONCE:
            self._tell_monitor()

    def see_unlabelled(self, row: np.ndarray) -> None:
        if self.is_stepped and row.tobytes() not in self._pending:
            self._see_inputs(self._model.origins.centre(row))

    def after(self, model: Model, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> "RowByRow":
        """A successor that has learned these rows. The first three come from `Model.prepared`."""
        is_awaited = len(self._pending) and any(row.tobytes() in self._pending for row in rows)
        if not self.is_stepped or not (is_awaited or len(rows) == 1):
            model.learn_weighted(rows, labels, weights)
            return RowByRow(model, self._pending)
        model.origins = model.origins.after(rows, labels)
        model.trainer.make_room(labels)
        later = RowByRow(model, self._pending)
        for place, row in enumerate(rows):
            if has_label(labels[place]):
                later.learn_one(row, labels[place].item(), weights[place])
            else:
                later.see_unlabelled(row)
        return later

    def _see_inputs(self, x: np.ndarray) -> None:
        self._watched.inputs.append(x)
        if len(self._watched.inputs) >= WATCHED_AT_ONCE:
            self._tell_monitor()

    def _tell_monitor(self) -> Monitor:
        monitor, inputs, outcomes = self._watched
        monitor = monitor.copy()
        spec = self._model.trainer.spec
        if inputs:
            monitor.see_inputs(spec.features_of(np.array(inputs)))
        if outcomes:
            x, y, outputs, rows = map(np.array, zip(*outcomes, strict=True))
            answers = outputs.argmax(1) if self.target.labels else outputs
            monitor.see_outcomes(spec.features_of(x), y.astype(spec.target_dtype), answers, rows, outputs)
        self._watched = _Watched(monitor, [], [])
        return monitor
