"""Encoded rows as they come in production: predicted singly, and labelled later or never."""

from typing import Any

import numpy as np

from oddl_jax.changes.evidence import BLOCK_ROWS
from oddl_jax.estimators.awaiting import Awaiting
from oddl_jax.kernels.chunks import apply_in_chunks
from oddl_jax.run.row_stepper import RowStepper, Said
from oddl_jax.run.trainer import Trainer

PREDICTED_AT_ONCE = 50


class LiveRows:
    """Drives a forecasting learner's trainer, whose state and monitor are up to date only after `settle`.

    The monitor sees a row's inputs once: when it is predicted, or else when it is learned.
    """

    def __init__(self, trainer: Trainer) -> None:
        assert trainer.monitor is not None
        self._trainer = trainer
        self._monitor = trainer.monitor
        self._stepper: RowStepper | None = None
        self._awaiting = Awaiting()
        self._inputs: list[np.ndarray] = []
        self._outcomes: list[tuple[np.ndarray, Any, Any, int]] = []

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        return trainer.learner.forecasting is not None and trainer.batch_size == 1

    def predict_one(self, x: np.ndarray) -> np.ndarray:
        said = self._stepping().predict(x)
        if self._awaiting.add(x.tobytes(), said):
            self._see_inputs(x)
        return said.answer

    def learn_one(self, x: np.ndarray, y: Any) -> None:
        """y is a number, or a class's number; NaN or −1 for no label."""
        spec = self._trainer.spec
        if y != y if spec.regression else y < 0:
            if x.tobytes() not in self._awaiting:
                self._see_inputs(x)
            return
        if not spec.regression and y >= spec.num_classes:
            self.settle()
            self._trainer.make_room(np.array([y]))
        said = self._awaiting.take(x.tobytes())
        if said is None:
            said = self._stepping().predict(x)
            self._see_inputs(x)
        self._stepping().learn(x, y, said.record)
        answer = said.answer if spec.regression else said.answer.argmax()
        self._outcomes.append((x, y, answer, self._monitor.rows + len(self._inputs) - 1))
        if len(self._outcomes) == BLOCK_ROWS:
            self.tell_monitor()

    def predict_many(self, x: np.ndarray) -> np.ndarray:
        self.settle()
        prediction = apply_in_chunks(self._trainer.learner.predict, self._trainer.state.live, x, PREDICTED_AT_ONCE)
        answers = prediction.outputs
        for row, answer, record in zip(x, answers, prediction.record, strict=True):
            self._awaiting.add(row.tobytes(), Said(answer.copy(), record.copy()), may_repeat=True)
        self._monitor.see_inputs(x)
        return answers

    def learn_many(self, x: np.ndarray, y: np.ndarray) -> None:
        if len(self._awaiting) and any(row.tobytes() in self._awaiting for row in x):
            for row, label in zip(x, y.tolist(), strict=True):
                self.learn_one(row, label)
            return
        self.settle()
        for _ in self._trainer.learn(x, y):
            pass

    def settle(self) -> None:
        self.tell_monitor()
        if self._stepper:
            self._stepper.release()
            self._stepper = None

    def _stepping(self) -> RowStepper:
        if self._stepper is None:
            self._stepper = RowStepper(self._trainer)
        return self._stepper

    def _see_inputs(self, x: np.ndarray) -> None:
        self._inputs.append(x)
        if len(self._inputs) == BLOCK_ROWS:
            self.tell_monitor()

    def tell_monitor(self) -> None:
        if self._inputs:
            self._monitor.see_inputs(np.array(self._inputs))
        if self._outcomes:
            x, y, answers, rows = map(np.array, zip(*self._outcomes, strict=True))
            self._monitor.see_outcomes(x, y.astype(self._trainer.spec.target_dtype), answers, rows)
        self._inputs = []
        self._outcomes = []
