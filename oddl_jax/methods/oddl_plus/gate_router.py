"""The gate by itself, and with the experts of any mixture: parts from which to build a router."""

import dataclasses

import jax
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch, WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.experts.model import ExpertModel
from oddl_jax.kernels import combiner
from oddl_jax.members.ensemble import SAMPLE_ROWS, Ensemble, EnsembleState, Readout
from oddl_jax.members.gate import gate_member
from oddl_jax.members.intake import Absorption
from oddl_jax.members.router import as_router
from oddl_jax.methods.oddl.contracts import Router
from oddl_jax.methods.oddl_plus.experts_member import experts_member
from oddl_jax.settings.config import Config, GateSettings


class Gate:
    """The gate in separate steps, for a router or a learner of your own. `gate_member` is the same for `combined`.

    Rows go through `receive` into a buffer, and `absorb` adds that to the sums. To predict, call `solve`, `scores` and
    `probabilities`. `init`, `receive`, `scores` and `probabilities` work under `jit`, and the other methods run on the
    host.

    Args:
      settings: `config.gate`.
      spec: the shape of a row, and the number of classes.
      batch_size: the most rows that one call of `receive` is given.
      keeps_sample: whether to keep a sample of the stream, by which `solve_alone` calibrates. A gate that rescales
        vectors keeps one in any case.
    """

    def __init__(self, settings: GateSettings, spec: Spec, batch_size: int, keeps_sample: bool = False) -> None:
        self._config = dataclasses.replace(Config(), gate=settings).override({"stream.batch_size": batch_size})
        self._member = gate_member(self._config, spec)
        self._ensemble = Ensemble(self._config, spec, [self._member], SAMPLE_ROWS * keeps_sample)

    def init(self, key: Array) -> EnsembleState:
        """Makes the state of a gate that has seen no rows.

        Args:
          key: a random key for the features. They are fitted when the first rows are absorbed.

        Returns:
          The initial state.
        """
        return self._ensemble.init(key)

    def receive(self, state: EnsembleState, batch: Batch, weights: Array | None = None) -> tuple[EnsembleState, Array]:
        """Appends a batch to the buffer.

        Args:
          state: the gate's state.
          batch: at most `batch_size` rows. Those outside `batch.mask` are ignored.
          weights: (B,) how many rows each counts as, above zero. By default 1.

        Returns:
          The new state, and a () bool that is True if `absorb` must run before the next batch.
        """
        return self._ensemble.receive(state, batch, weights)

    def plan(self, state: EnsembleState) -> Absorption:
        """Works out how the buffered rows will enter the sums, and whether their scaling must be fitted again.

        Args:
          state: the gate's state.

        Returns:
          The plan, for `absorb`.
        """
        return self._ensemble.intake.plan(state.intake)

    def absorb(self, state: EnsembleState, plan: Absorption | None = None) -> EnsembleState:
        """Adds the buffered rows to the running sums.

        Args:
          state: the gate's state.
          plan: the result of `plan(state)`, if it has been computed already.

        Returns:
          The new state, whose buffer is empty.
        """
        return self._ensemble.absorb(state, plan)

    def solve(self, state: EnsembleState, learned: Batch | WeightedRows | None = None) -> tuple[Readout, Array | None]:
        """Solves the ridge regression over all rows received, with every class counting equally.

        Args:
          state: the gate's state.
          learned: N rows that the gate has received, for which to compute leave-one-out scores. If they were received
            with weights, those take the place of the mask.

        Returns:
          The readout for `scores`, and the (N, C) scores that the `learned` rows would get if each had been left out.
            Those are None without `learned`.
        """
        readout = self.solve_alone(state, calibrated=False)
        if learned is None:
            return readout, None
        rows = self._ensemble.intake.scaled(readout.scaling, WeightedRows._make(map(np.asarray, learned)))
        return readout, self._member.held_out(readout.solutions["gate"], rows).scores

    def solve_alone(self, state: EnsembleState, calibrated: bool) -> Readout:
        """Solves the regression for a gate that predicts without experts.

        Args:
          state: the gate's state.
          calibrated: whether to calibrate the probabilities to the stream's class frequencies. It has no effect on a
            gate that keeps no sample. Without calibration, every class counts equally.

        Returns:
          The readout for `scores` and `probabilities`.
        """
        readout = self._ensemble.solve(state)
        if calibrated and self._ensemble.held_out_rows:
            return readout
        weights = {"gate": [self._member.usual_weight]}
        return readout._replace(combination=combiner.unfitted(weights, 0, readout.combination.counts))

    def update(self, readout: Readout, rows: WeightedRows) -> Readout | None:
        """Adds a few rows to a solution, in far less time than `solve` takes. The gate must `receive` them too.

        Args:
          readout: from `solve`, `solve_alone` or an earlier update.
          rows: NumPy arrays `x`, `y` and positive `weights`.

        Returns:
          The new readout, or None if so much has changed that it is time to solve again.
        """
        return self._ensemble.update(readout, rows)

    def scores(self, readout: Readout, x: Array) -> Array:
        """Scores each class for each row.

        Args:
          readout: from `solve` or `solve_alone`.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, C) scores, corrected for the sizes of the classes. They are far below zero for a class never seen.
        """
        return self._member.scores(readout.solutions["gate"], self._ensemble.intake.scale(readout.scaling, x)).scores

    def probabilities(self, readout: Readout, scores: Array) -> Array:
        """Turns scores into probabilities.

        Args:
          readout: from `solve` or `solve_alone`. Its calibration is applied, if it has one.
          scores: (N, C), from `scores`.

        Returns:
          (N, C) class probabilities.
        """
        return jax.nn.softmax(combiner.logits(readout.combination, {"gate": scores[..., None]}))


def gate_router(model: ExpertModel, gate: Gate, held_out_rows: int, calibrated: bool, on_trial: bool = False) -> Router:
    """Builds the router of `oddl_plus`, which combines the gate's scores with the experts' predictions.

    The weights of the combination are fitted on a random sample of the stream that is held out from the experts.

    Args:
      model: the experts' functions, from `expert_model`.
      gate: the gate. It learns every row, including the held-out ones.
      held_out_rows: the size of the held-out sample.
      calibrated: whether probabilities follow the stream's class frequencies. Otherwise every class counts equally.
      on_trial: whether the state has the flag by which `oddl_plus` stops its experts under `mixture.trial_rows`. Once
        that is set, the gate predicts alone. The router never sets it itself.

    Returns:
      The router, for `mixture_learner`. Its predictions have the `parts` "gate" and "experts".
    """
    config = gate._config.override({"stream.class_weight": "none" if calibrated else "balanced"})
    return as_router(Ensemble(config, model.spec, [gate._member, experts_member(model, held_out_rows)]), on_trial)
