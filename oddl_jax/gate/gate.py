"""A classifier that cannot forget: streaming ridge regression on random features. Alone, it is `ridge`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core import memory
from oddl_jax.core.batch import SHORT, Batch, WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.gate import class_sample, held_rows
from oddl_jax.gate.class_sample import ClassSample
from oddl_jax.gate.gate_features import Extractor, GateFeatures
from oddl_jax.kernels import calibration, chunks, devices, ridge, ridge_updates, trees
from oddl_jax.kernels.calibration import Calibration
from oddl_jax.settings.config import GateSettings

GATE_WEIGHT = 8.0  # turns its scores into logits
ROWS_AT_ONCE = 1000
CALIBRATION_ROWS = 1000
MOST_SAMPLE_ROWS = 20_000
MOST_SAMPLE_VALUES = 2**22
# The `distortion` at which the sums are computed again from the sample. That loses nothing while the sample holds
# every row. Later it loses the detail of the other rows, so it is kept for a scaling that is far off.
LOSSLESS_DISTORTION = 0.02
LOSSY_DISTORTION = 0.3
# A readout is updated until it has gained this many rows, or this share of its weight, or its penalty is this far off.
MOST_UPDATES = 500
MOST_GROWTH = 0.1
MOST_PENALTY_ERROR = 0.005


class GateState(NamedTuple):
    key: Array
    extractor: Extractor
    sums: ridge.Sums
    waiting: memory.Memory  # rows not yet in the sums: one large product is far cheaper than many small ones
    sample: ClassSample | None  # of the rows in the sums, to rescale and to calibrate by


class LastSolve(NamedTuple):
    """What `Gate.update` needs."""

    inverse: ridge_updates.Inverse
    rows: Array  # their total weight at that time
    penalty: Array


class GateReadout(NamedTuple):
    extractor: Extractor
    solution: ridge.Solution
    calibration: Calibration | None = None  # for predicting by the gate alone
    last_solve: trees.Memo[LastSolve] | None = None


class Absorption(NamedTuple):
    """How rows enter the sums, or leave them."""

    extractor: Extractor
    sample: ClassSample | None
    restarts: bool  # whether the sums are emptied first, because the features have changed
    rows: list[WeightedRows]
    counts: np.ndarray | None = None  # (C,) the classes' weights afterwards, where adding up would round them


class Gate:
    """A classifier that does not forget: streaming ridge regression on fixed random features.

    It keeps running sums in place of trained weights. `oddl_plus` routes with it, and the method `ridge` is the gate
    alone. Rows go through `receive` into a buffer, and `absorb` adds that to the sums. To predict, call `solve`,
    `scores` and `probabilities`. `init`, `receive`, `scores` and `probabilities` work under `jit`, and the other
    methods run on the host.

    Args:
      settings: `config.gate`.
      spec: the shape of a row, and the number of classes.
      batch_size: the most rows that one call of `receive` is given.
      keeps_sample: whether to keep a sample of the stream, by which `solve_alone` calibrates. A gate that rescales
        vectors keeps one in any case.
    """

    def __init__(self, settings: GateSettings, spec: Spec, batch_size: int, keeps_sample: bool = False) -> None:
        if spec.inputs:
            raise OddlError(
                "the gate reads only frozen features. For experts that train through the encoder use oddl_lora, or "
                "give the gate spec.without_inputs"
            )
        self.settings = settings
        self.spec = spec
        self.features = GateFeatures(settings, spec)
        self.batch_size = batch_size
        self.capacity = -(-ROWS_AT_ONCE // batch_size) * batch_size
        self._sample_rows = CALIBRATION_ROWS * keeps_sample
        if self.features.rescales:
            self._sample_rows = int(np.clip(MOST_SAMPLE_VALUES // spec.first_size, 2 * ROWS_AT_ONCE, MOST_SAMPLE_ROWS))
        self._fit = devices.jit_gathered(self.features.fit)
        self._with_late_features = devices.jit_gathered(self.features.with_late_features)
        self._looks_shifted = devices.jit_gathered(self.features.looks_shifted)
        self._distortion = devices.jit_gathered(self.features.distortion)
        self._add_compiled = devices.jit_gathered(self._add)
        self._solve_compiled = devices.jit_gathered(self._solve)
        self._calibrate = devices.jit_gathered(calibration.fit)

    def init(self, key: Array) -> GateState:
        """Makes the state of a gate that has seen no rows.

        Args:
          key: a random key for the features. They are fitted when the first rows are absorbed.

        Returns:
          The initial state.
        """
        waiting = held_rows.empty(self.capacity, self.spec)
        extractor = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.features.fit, key, waiting.rows))
        sums = ridge.empty_sums(len(extractor.centre), self.spec.num_classes)
        sample = class_sample.empty_sample(self._sample_rows, self.spec) if self._sample_rows else None
        return GateState(key, extractor, sums, waiting, sample)

    def receive(self, state: GateState, batch: Batch, weights: Array | None = None) -> tuple[GateState, Array]:
        """Appends a batch to the buffer.

        Args:
          state: the gate's state.
          batch: at most `batch_size` rows. Those outside `batch.mask` are ignored.
          weights: (B,) how many rows each counts as, above zero. By default 1.

        Returns:
          The new state, and a () bool that is True if `absorb` must run before the next batch.
        """
        waiting = memory.append(state.waiting, batch, jnp.ones(len(batch.y)) if weights is None else weights)
        return state._replace(waiting=waiting), waiting.offered + self.batch_size > self.capacity

    def plan(self, state: GateState) -> Absorption:
        """Works out how the buffered rows will enter the sums, without adding them.

        The first rows determine the features. If later ones show that the scaling of vectors no longer fits, the
        features are fitted again, and the sums are rebuilt from the gate's sample of the stream.

        Args:
          state: the gate's state.

        Returns:
          The features to use, the updated sample, whether to empty the sums first, and the weighted rows to add.
        """
        rows = jax.device_get(state.waiting.rows)
        if not rows.mask.any():
            return Absorption(state.extractor, state.sample, False, [])
        counts = jax.device_get(state.sums.counts)
        new_rows = held_rows.rows_of(state.waiting)
        sample = state.sample
        if sample is not None:
            random = np.random.default_rng([*trees.to_host(state.key), int(counts.sum())])
            sample = class_sample.offer(sample, new_rows, random.random(len(new_rows.y), np.float32))
        extractor = state.extractor
        is_fitted = has_features(state)
        arriving = new_rows.in_chunks(self.capacity if is_fitted or len(new_rows.y) > SHORT else SHORT)
        if sample is None or not self.features.rescales:
            if not is_fitted:
                extractor = self._fit(state.key, rows)
            elif self.spec.added:  # the new columns need weights, and keep the scale of one that never varied
                extractor = self._with_late_features(
                    state.key, extractor, self.features.moments_of(rows.x[:1] * np.nan)
                )
            return Absorption(extractor, sample, False, arriving)

        starts_to_vary, may_not_suit = jax.device_get(self._looks_shifted(extractor, rows))
        if starts_to_vary and is_fitted:
            extractor = self._with_late_features(state.key, extractor, self.features.moments_of(rows.x[rows.mask]))
        counts = counts + new_rows.by_class(len(counts))
        sampled, _ = class_sample.contents(sample)
        is_whole = class_sample.whole_classes(sampled, counts).all() and not sample.is_of_a_part
        if is_fitted and not (may_not_suit or (starts_to_vary and is_whole)):
            return Absorption(extractor, sample, False, arriving)

        some = class_sample.first_rows(sample, 2 * ROWS_AT_ONCE)
        if is_fitted:
            distortion = self._distortion(extractor, self.features.moments_of(some.x[some.mask]), some)
            if distortion < (LOSSLESS_DISTORTION if is_whole else LOSSY_DISTORTION):
                return Absorption(extractor, sample, False, arriving)
        extractor = self._fit(state.key, some, self.features.moments_of(sampled.x))
        rebuilding = class_sample.standing_for(sample, counts).in_chunks(self.capacity)
        return Absorption(extractor, sample._replace(stood_in=jnp.bool(not is_whole)), True, rebuilding, counts)

    def absorb(self, state: GateState, plan: Absorption | None = None) -> GateState:
        """Adds the buffered rows to the running sums.

        Args:
          state: the gate's state.
          plan: the result of `plan(state)`, if it has been computed already.

        Returns:
          The new state, whose buffer is empty.
        """
        plan = plan or self.plan(state)
        sums = trees.zeros_like_shapes(state.sums) if plan.restarts else state.sums
        for rows in plan.rows:
            sums = self._add_compiled(sums, plan.extractor, rows)
        if plan.counts is not None:
            by_class = np.where(plan.counts[:, None] > 0, sums.by_class, 0)
            sums = ridge.Sums(sums.gram, *jax.device_put((by_class, plan.counts.astype(np.float32))))
        # Zeros, so that no copy of a row stays behind in a slot.
        return GateState(state.key, plan.extractor, sums, trees.zeros_like_shapes(state.waiting), plan.sample)

    def solve(self, state: GateState, learned: Batch | WeightedRows | None = None) -> tuple[GateReadout, Array | None]:
        """Solves the ridge regression over all rows received, including those still in the buffer.

        Args:
          state: the gate's state.
          learned: N rows that the gate has received, for which to compute leave-one-out scores. If they were received
            with weights, those take the place of the mask.

        Returns:
          The readout for `scores`, and the (N, C) scores that the `learned` rows would get if each had been left out.
            Those are None without `learned`.
        """
        state = self.absorb(state)
        solution, left_out, last_solve = self._solve_compiled(state.sums, state.extractor, learned)
        return GateReadout(state.extractor, solution, last_solve=trees.Memo(last_solve)), left_out

    def solve_alone(self, state: GateState, calibrated: bool) -> GateReadout:
        """Solves the regression for a gate that predicts without experts.

        Args:
          state: the gate's state.
          calibrated: whether to calibrate the probabilities to the stream's class frequencies. It has no effect on a
            gate that keeps no sample. Without calibration, every class counts equally.

        Returns:
          The readout for `scores` and `probabilities`.
        """
        state = self.absorb(state)
        if not calibrated or state.sample is None:
            return self.solve(state)[0]
        rows = class_sample.fair_share(state.sample, CALIBRATION_ROWS).trimmed()
        readout, scores = self.solve(state, rows)
        assert scores is not None
        fitted = self._calibrate(GATE_WEIGHT * scores, readout.solution.counts, rows.y, rows.weights)
        return readout._replace(calibration=fitted)

    def update(self, readout: GateReadout, rows: WeightedRows) -> GateReadout | None:
        """Adds a few rows to a solution, in far less time than `solve` takes. The gate must `receive` them too.

        The features, the penalty and the fit of the calibration stay those of the last solve.

        Args:
          readout: from `solve`, `solve_alone` or an earlier update.
          rows: NumPy arrays `x`, `y` and positive `weights`.

        Returns:
          The new readout, or None if a row is of a new class or if so much has changed that it is time to solve again.
        """
        last = readout.last_solve.value if readout.last_solve else None
        counts = np.asarray(readout.solution.counts)
        if last is None or rows.y.max() >= len(counts) or not counts[rows.y].all():
            return None
        total = float(counts.sum() + rows.weights.sum())
        if len(last.inverse.corrections) + len(rows.y) > MOST_UPDATES or total > (1 + MOST_GROWTH) * float(last.rows):
            return None
        h = chunks.apply_in_chunks(self.features, readout.extractor, rows.x, chunks.size_for(len(rows.y)))
        try:
            solution, inverse = ridge_updates.update(readout.solution, last.inverse, h, rows.y, rows.weights)
        except np.linalg.LinAlgError:
            return None
        penalty = float(ridge.penalty(inverse.scatter_trace, total, self.settings.ridge))
        if not abs(penalty / float(last.penalty) - 1) < MOST_PENALTY_ERROR:
            return None
        recounted = calibration.recounted(readout.calibration, counts, solution.counts)
        memo = trees.Memo(last._replace(inverse=inverse))
        return GateReadout(readout.extractor, jax.device_put(solution), recounted, memo)

    def scores(self, readout: GateReadout, x: Array) -> Array:
        """Scores each class for each row.

        Args:
          readout: from `solve` or `solve_alone`.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, C) scores, corrected for the sizes of the classes. They are far below zero for a class never seen.
        """
        outputs = ridge.fitted(readout.solution, self.features(readout.extractor, x))
        return ridge.class_scores(readout.solution, outputs)

    def probabilities(self, readout: GateReadout, scores: Array) -> Array:
        """Turns scores into probabilities.

        Args:
          readout: from `solve` or `solve_alone`. Its calibration is applied, if it has one.
          scores: (N, C), from `scores`.

        Returns:
          (N, C) class probabilities.
        """
        return calibration.probabilities(readout.calibration, GATE_WEIGHT * scores)

    def _add(self, sums: ridge.Sums, extractor: Extractor, rows: WeightedRows) -> ridge.Sums:
        h = devices.spread(self.features(extractor, rows.x))
        return ridge.accumulate(sums, h, rows.y, rows.weights)

    def _solve(self, sums: ridge.Sums, extractor: Extractor, learned: Any) -> tuple[ridge.Solution, Any, LastSolve]:
        solution, factor = ridge.solve(sums, self.settings.ridge)
        trace = ridge.scatter_trace(sums)
        rows = sums.counts.sum()
        inverse = ridge_updates.Inverse(factor, np.zeros((0, len(factor)), np.float32), trace)
        last_solve = LastSolve(inverse, rows, ridge.penalty(trace, rows, self.settings.ridge))
        if learned is None:
            return solution, None, last_solve
        x, y, weights = learned
        outputs = ridge.left_out(solution, factor, self.features(extractor, x), y, weights)
        return solution, ridge.class_scores(solution, outputs), last_solve


def has_features(state: GateState) -> bool:
    """Whether they have been fitted. A gate that was emptied keeps them."""
    return any(array.any() for array in jax.device_get((state.sums.counts, state.extractor.centre)))


def receiving_part(state: GateState) -> GateState:
    """The state with None for all that `Gate.receive` does not use."""
    return GateState._make(part if part is state.waiting else None for part in state)
