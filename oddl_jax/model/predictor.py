"""Predicting any number of rows with a trained learner."""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.learner import Learner, Prediction, State
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels import compiling
from oddl_jax.kernels.chunks import CHUNK, apply_in_chunks, size_for
from oddl_jax.model.factory import device_for
from oddl_jax.model.novelty import novelty_threshold, required_novelty
from oddl_jax.model.trainer import Progress, Trainer

if TYPE_CHECKING:
    from oddl_jax.experts.scoring import ExpertScorer

MOST_LATER_ROWS = 1000  # that are kept for updating a readout
WIDE_ROW = 100  # for narrower rows padding costs little, and a row's prediction is then the same in any batch


class EarlierReadout(NamedTuple):
    """The readout of a learner with `updating`, and the rows that were learned after it."""

    learner: Learner
    readout: Any
    rows: WeightedRows


class Predictor:
    """A trainer's model as it stands. It is invalid once that trainer, and not a copy of it, learns more."""

    def __init__(self, trainer: Trainer, earlier: EarlierReadout | None = None) -> None:
        self._trainer = trainer
        self._earlier = earlier

    def after(self, trainer: Trainer, rows: WeightedRows) -> "Predictor":
        """The predictor of a copy of this one's trainer that has learned `rows`. It may update this one's readout."""
        earlier = self._earlier
        if self._trainer.learner.abilities.updating and "_learner_and_readout" in vars(self):
            earlier = EarlierReadout(*self._learner_and_readout, rows)
        elif earlier:
            earlier = earlier._replace(rows=earlier.rows.join(rows))
        is_usable = earlier and len(earlier.rows.y) <= MOST_LATER_ROWS
        return Predictor(trainer, earlier if is_usable else None)

    @functools.cached_property
    def _flushed(self) -> tuple[Trainer, Progress | None]:
        return self._trainer.flushed()

    @property
    def last_progress(self) -> Progress | None:
        return self._flushed[1]

    @property
    def learner(self) -> Learner:
        return self._flushed[0].learner

    @property
    def state(self) -> State:
        return self._flushed[0].state

    @property
    def spec(self) -> Spec:
        return self._flushed[0].spec

    @functools.cached_property
    def _learner_and_readout(self) -> tuple[Learner, Any]:
        earlier = self._earlier
        if earlier and (updating := earlier.learner.abilities.updating):
            learner, readout, rows = earlier
            updated = updating.update(readout, rows) if len(rows.y) else readout
            self._earlier = None
            if updated is not None:
                return learner, updated
        state = self._flushed[0].with_every_label().state
        with device_for(self._trainer.config), compiling.quickly(self._trainer.compiles_quickly()):
            return self.learner, self.learner.readout(state)

    @property
    def readout(self) -> Any:
        return self._learner_and_readout[1]

    @functools.cached_property
    def experts(self) -> "ExpertScorer | None":
        view = self.learner.experts
        return view.scorer(self.state) if view else None

    @property
    def num_experts(self) -> int:
        if self.learner.num_experts:
            return self.learner.num_experts(self.state)
        return len(self.experts.members) if self.experts else 0

    @property
    def has_vaes(self) -> bool:
        return self.experts is not None and self.experts.model.has_vae

    @property
    def vaes(self) -> "ExpertScorer":
        if self.experts is None or not self.has_vaes:
            raise OddlError(
                "this model has no VAE, so it cannot sample or reconstruct rows. ODDL's methods can, and so can "
                "oddl_plus with mixture.experts=networks"
            )
        return self.experts

    @property
    def member_weights(self) -> dict[str, float]:
        combining = self.learner.abilities.combining
        return combining.weights(self.readout) if combining else {}

    def predict(
        self, x: np.ndarray, chunk: int = CHUNK, *, with_novelty: bool = False, in_full: bool = False
    ) -> Prediction:
        """A member without weight is evaluated only `in_full`, or for its share of the novelty."""
        config = self._trainer.config
        learner, readout = self._learner_and_readout
        if learner.abilities.combining and not in_full:
            readout = learner.abilities.combining.in_use(readout, with_novelty)
        is_quick = config.run.quick_compile
        if learner.abilities.updating and self._trainer.spec.size >= WIDE_ROW:
            chunk = min(chunk, size_for(len(x)))
            is_quick = self._trainer.compiles_quickly(len(x))
        with device_for(config), compiling.quickly(is_quick):
            prediction = apply_in_chunks(learner.predict, readout, x, chunk)
        if not np.isfinite(prediction.outputs).all():
            raise OddlError(f"{config.method} gave a prediction that is NaN or infinite. Look for extreme values in X")
        return prediction

    def novelty(self, x: np.ndarray) -> np.ndarray:
        return required_novelty(self.predict(x, with_novelty=True)).astype(float)

    def novelty_threshold(self, false_alarms: float, x: np.ndarray | None = None) -> float:
        """From familiar rows x, or else from those that the learner keeps for this."""
        if x is not None:
            return novelty_threshold(self.novelty(x), false_alarms)
        usual: Any = self.learner.usual_novelty(self.readout) if self.learner.usual_novelty else None
        if usual is None:
            raise OddlError(
                "this method keeps no rows to set a threshold by. Use oddl_plus with labels, or in Python give "
                "novelty_threshold some familiar rows that it has not learned"
            )
        usual = np.asarray(usual, float)
        return novelty_threshold(usual[~np.isnan(usual)], false_alarms)
