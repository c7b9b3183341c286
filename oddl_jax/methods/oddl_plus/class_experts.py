"""`oddl_plus` on an encoder's features: the gate, and as experts a linear VAE for each class.

Both parts are running sums, so neither forgets, and a row can be taken out of both again. The weights of their
combination minimise the log loss on a sample of the stream, each row scored as if it had never been learned.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch, WeightedRows
from oddl_jax.core.learner import Info, Learner, Prediction, State
from oddl_jax.core.memory import reservoir_update
from oddl_jax.core.protocols import Updating
from oddl_jax.gate import held_rows
from oddl_jax.gate.gate import Gate, GateReadout, receiving_part
from oddl_jax.gate.gate_features import Extractor
from oddl_jax.kernels import calibration, devices, trees
from oddl_jax.kernels.calibration import Calibration
from oddl_jax.methods.oddl_plus import class_densities, class_state, combination
from oddl_jax.methods.oddl_plus.class_densities import Densities, Sums
from oddl_jax.methods.oddl_plus.class_state import ClassExpertsState

CLASSES_AT_ONCE = 16  # an updated readout has loadings for a multiple of this, so that new classes seldom recompile


class SolvedSums(NamedTuple):
    """The sums behind a readout's densities."""

    at_last_solve: Sums
    updated: dict[int, Sums]  # those of each class that has gained rows since, alone

    def of_class(self, label: int) -> Sums:
        probes, *by_class = self.at_last_solve
        return self.updated.get(label) or Sums._make([probes, *(np.asarray(part)[[label]] for part in by_class)])


class Readout(NamedTuple):
    gate: GateReadout
    densities: Densities
    weights: Array
    calibration: Calibration | None
    usual_novelty: Array  # of the sample; NaN for an empty slot
    sums: trees.Memo[SolvedSums] | None = None


def left_out(gate: Gate, live: ClassExpertsState, solved: Readout, rows: Batch) -> Array:
    """The probabilities (N, C) that learned rows would get, had each been left out. No row may wait at the gate."""
    weighted = WeightedRows(rows.x, rows.y, rows.mask.astype(np.float32))
    _, gate_scores = gate.solve(live.gate, weighted)
    x = gate.features.inputs(solved.gate.extractor.filters, rows.x)
    return _left_out_probabilities(live.sums, solved, gate_scores, weighted._replace(x=x))


@jax.jit
def _left_out_probabilities(sums: Sums, solved: Readout, gate_scores: Array, rows: WeightedRows) -> Array:
    distances = class_densities.left_out(sums, solved.densities, *rows)
    scores = class_densities.class_scores(solved.densities, distances)
    log_probabilities = class_densities.combine(solved.weights, gate_scores, scores, sums.counts)
    return calibration.probabilities(solved.calibration, log_probabilities)


def class_experts(gate: Gate, sample_rows: int, calibrated: bool) -> Learner[ClassExpertsState, Readout]:
    spec = gate.spec

    def scaled(extractor: Extractor, x: Array) -> Array:
        return gate.features.inputs(extractor.filters, x)

    @jax.jit
    def init(key: Array) -> State[ClassExpertsState]:
        probes_key, sample_key = jax.random.split(jax.random.fold_in(key, 1))
        rank = min(class_densities.RANK, spec.first_size)
        sums = class_densities.empty_sums(probes_key, spec.size, spec.num_classes, rank)
        # The gate gets the key that `ridge` would, so that the two can be compared.
        return State(ClassExpertsState(sample_key, gate.init(key), sums, held_rows.empty(sample_rows, spec)))

    def step(live: ClassExpertsState, batch: Batch, weights: Array | None = None) -> tuple[ClassExpertsState, Info]:
        weights = jnp.ones(len(batch.y)) if weights is None else weights
        gate_state, is_full = gate.receive(live.gate, batch, weights)
        sample = reservoir_update(live.sample, jax.random.fold_in(live.key, live.sample.offered), batch, weights)
        return live._replace(gate=gate_state, sample=sample), Info(is_full, {})

    @devices.jit_gathered
    def calibrate(sums: Sums, solved: GateReadout, gate_scores: Array, rows: WeightedRows) -> Readout:
        densities = class_densities.solve(sums)
        distances = class_densities.left_out(sums, densities, scaled(solved.extractor, rows.x), rows.y, rows.weights)
        scores = class_densities.class_scores(densities, distances)
        importance = combination.balancing_importance(sums.counts, rows.y, rows.weights)
        is_familiar = (rows.weights > 0) & calibration.has_other_rows(sums.counts, rows.y, rows.weights)
        weights = class_densities.fit_weights(gate_scores, scores, sums.counts, rows.y, importance * is_familiar)
        log_probabilities = class_densities.combine(weights, gate_scores, scores, sums.counts)
        fitted = calibration.fit(log_probabilities, sums.counts, rows.y, rows.weights) if calibrated else None
        novelty = jnp.where(is_familiar, class_densities.novelty(distances, gate_scores), jnp.nan)
        return Readout(solved, densities, weights, fitted, novelty)

    def readout(state: State[ClassExpertsState]) -> Readout:
        live = class_state.absorb(gate, state.live)
        sample = held_rows.weighted(live.sample).trimmed()
        solved, left_out_scores = gate.solve(live.gate, sample)
        fitted = calibrate(live.sums, solved, left_out_scores, sample)
        return fitted._replace(gate=solved, sums=trees.Memo(SolvedSums(live.sums, {})))

    @jax.jit
    def add_row(sums: Sums, extractor: Extractor, spread: Array, row: WeightedRows) -> tuple[Sums, Densities]:
        """To the sums of its class alone."""
        sums = class_densities.accumulate(sums, scaled(extractor, row.x), jnp.zeros_like(row.y), row.weights)
        return sums, class_densities.solve(sums, spread=spread)

    def update(solved: Readout, rows: WeightedRows) -> Readout | None:
        """The noise level of the densities and the weights of the combination stay those of the last solve."""
        sums = solved.sums.value if solved.sums else None
        if sums is None or (gate_readout := gate.update(solved.gate, rows)) is None:
            return None
        sums = sums._replace(updated=dict(sums.updated))
        counts, means, loadings, log_volumes, spread = map(np.asarray, solved.densities)
        in_use = (np.flatnonzero(counts)[-1] // CLASSES_AT_ONCE + 1) * CLASSES_AT_ONCE
        by_class = [part.copy() for part in (counts, means, loadings[:in_use], log_volumes)]
        for place, label in enumerate(rows.y.tolist()):
            sums.updated[label], one = add_row(sums.of_class(label), solved.gate.extractor, spread, rows.take([place]))
            for part, new in zip(by_class, one, strict=False):
                part[label] = np.asarray(new)[0]
        densities = jax.device_put(Densities._make([*by_class, spread]))
        recounted = calibration.recounted(solved.calibration, counts, densities.counts)
        return solved._replace(gate=gate_readout, densities=densities, calibration=recounted, sums=trees.Memo(sums))

    def stepped(live: ClassExpertsState) -> ClassExpertsState:
        return ClassExpertsState._make([live.key, receiving_part(live.gate), None, live.sample])

    def predict(solved: Readout, x: Array) -> Prediction:
        gate_scores = gate.scores(solved.gate, x)
        distances = class_densities.distances(solved.densities, scaled(solved.gate.extractor, x))
        scores = class_densities.class_scores(solved.densities, distances)
        log_probabilities = class_densities.combine(solved.weights, gate_scores, scores, solved.densities.counts)
        return Prediction(
            probabilities=calibration.probabilities(solved.calibration, log_probabilities),
            parts={"gate": gate_scores.argmax(1), "experts": scores.argmax(1)},
            novelty=class_densities.novelty(distances, gate_scores),
        )

    return Learner(
        init=init,
        step=step,
        predict=predict,
        readout=readout,
        grow=lambda state: (State(class_state.absorb(gate, state.live)), {}),
        usual_novelty=lambda solved: solved.usual_novelty,
        weighted_step=step,
        editing=class_state.editing_of(gate),
        updating=Updating(stepped, update),
    )
