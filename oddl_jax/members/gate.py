"""The gate: ridge regression on fixed random features, from running sums, so that it cannot forget."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import SHORT, WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.kernels import chunks, devices, features, ridge, ridge_updates, trees
from oddl_jax.kernels.precise import largest
from oddl_jax.members import class_sample, intake
from oddl_jax.members.contract import Evidence, Member, MemberEditing
from oddl_jax.settings.config import Config, GateSettings

GATE_WEIGHT = 8.0  # turns its scores into logits
CENTRE_ROWS = 200
USUAL_RIDGE = 0.05
RIDGE_FACTOR = 10  # from one candidate for the penalty to the next
LARGEST_RIDGE = 5e3
LEAST_GAIN = 0.1  # a larger penalty lowers the squared error for longer than it helps accuracy
MOST_PENALTY_FACTOR = 2  # by which that of an updated solution may be off
NARROW_ROW = 512
NARROW_FILTERS = 128  # half of the usual number, for a quarter of the work


class Extractor(NamedTuple):
    filters: Any  # `PatchFilters` for images, and a `Projection` for vectors
    centre: Array  # subtracting a rough mean keeps float32 sums accurate. It is zero until the filters are fitted


@dataclasses.dataclass(frozen=True)
class FeatureMap:
    """It does not depend on the classes, so its compiled code is kept when there is room for more of them."""

    settings: GateSettings  # with `filters` and `sparse` as they apply to these rows
    with_bias: bool

    def __call__(self, extractor: Extractor, x: Array) -> Array:
        """Scaled rows (N, ...) -> (N, F)."""
        if x.ndim == 2:
            return features.projected_features(extractor.filters, x) - extractor.centre

        def of_image(image: Array) -> Array:
            # Averaging with the mirror image does the work of flip augmentation with half the features.
            views = [image, image[:, ::-1]] if self.settings.mirror == "yes" else [image]
            found = [features.image_features(extractor.filters, view, self.settings.tones) for view in views]
            return sum(found[1:], found[0]) / len(views)

        # One image's responses fit a CPU's cache; an accelerator wants many at once.
        at_once = 125 if devices.on_accelerator() else None
        by_share = devices.on_each_share(lambda share: jax.lax.map(of_image, share, batch_size=at_once), x)
        return by_share - extractor.centre

    def fit(self, key: Array, x: Array, mask: Array) -> Extractor:
        if x.ndim == 2:
            filters: Any = features.fit_projection(key, x, mask, 8 * self.settings.filters, self.with_bias)
        else:
            filters = features.fit_patch_filters(key, x, mask, self.settings.filters)
        if self.settings.sparse:
            filters = features.sparse_projection(key, filters, x, mask)
        first = self(Extractor(filters, jnp.zeros(())), x[:CENTRE_ROWS])
        return Extractor(filters, first.mean(0, where=mask[:CENTRE_ROWS, None]))


class GateState(NamedTuple):
    key: Array
    extractor: Extractor
    sums: ridge.Sums


class LastSolve(NamedTuple):
    inverse: ridge_updates.Inverse
    ridge: float
    penalty: float


class GateSolution(NamedTuple):
    extractor: Extractor
    regression: ridge.Solution
    last_solve: trees.Memo[LastSolve]


def gate_member(config: Config, spec: Spec, beside_densities: bool = False) -> Member:
    """Builds the gate: ridge regression on random features, whose leave-one-out scores are exact.

    Args:
      config: gives the settings `gate`.
      spec: the shape of a row, and the number of classes.
      beside_densities: whether the ensemble has `density_member` too. The gate's usual weight is then halved, and minus
        its best score counts towards the model's novelty.

    Returns:
      The member "gate", for `combined`.
    """
    gate = _Gate(config, spec, with_novelty=beside_densities)
    editing = MemberEditing(gate.forget, _relabel, _merge, _emptied, lambda state: _is_possible(state.sums))
    return Member(
        name="gate",
        solve=gate.solve,
        scores=gate.scores,
        held_out=gate.held_out,
        init=gate.init,
        learn=gate.learn,
        usual_weight=GATE_WEIGHT / 2 if beside_densities else GATE_WEIGHT,
        editing=editing,
        update=gate.update,
    )


def is_narrow(spec: Spec) -> bool:
    return not spec.is_image and not spec.pretrained and spec.without_inputs.first_size <= NARROW_ROW


def _feature_map(config: Config, spec: Spec) -> FeatureMap:
    is_encoded = bool(intake.encoded_spans(config, spec.without_inputs))
    is_sketch = spec.words and spec.pretrained and not config.stream.encoder  # which is too noisy to gain from more
    usual_filters = 512 if spec.is_colour or (is_encoded and not is_sketch) else 256
    is_sparse = config.gate.sparse and is_narrow(spec) and not is_encoded
    filters = config.gate.filters or (NARROW_FILTERS if is_sparse else usual_filters)
    settings = dataclasses.replace(config.gate, filters=filters, sparse=is_sparse, ridge=0.0)
    return FeatureMap(settings, with_bias=not is_encoded)


_fit = devices.jit_gathered(FeatureMap.fit, static_argnums=0)


@functools.partial(devices.jit_gathered, static_argnums=0)
def _add(features_of: FeatureMap, sums: ridge.Sums, extractor: Extractor, rows: WeightedRows) -> ridge.Sums:
    return ridge.accumulate(sums, devices.spread(features_of(extractor, rows.x)), rows.y, rows.weights)


class _Gate:
    """Functions that share their settings. Nothing here changes after `__init__`."""

    def __init__(self, config: Config, spec: Spec, with_novelty: bool) -> None:
        self.settings = config.gate
        self.spec = spec.without_inputs
        self.with_novelty = with_novelty
        self.block_rows = intake.block_rows(config)
        self.features = _feature_map(config, spec)

    def init(self, key: Array) -> GateState:
        one_row = jnp.zeros((1, *self.spec.shape), self.spec.dtype)
        extractor = trees.zeros_like_result(self.features.fit, key, one_row, jnp.ones(1, bool))
        if not self.spec.is_image:  # a feature that is appended later takes its weights from here
            weights = jax.random.normal(jax.random.fold_in(key, 1), extractor.filters.weights.shape)
            extractor = extractor._replace(filters=extractor.filters._replace(weights=weights))
        return GateState(key, extractor, ridge.empty_sums(len(extractor.centre), self.spec.num_classes))

    def learn(self, state: GateState, rows: WeightedRows) -> GateState:
        """The first rows determine the features. A few rows are less work as a short block, and only one more shape."""
        block = rows.in_chunks(SHORT if len(rows.y) <= SHORT else self.block_rows)[0]
        is_fitted = any(array.any() for array in jax.device_get((state.sums.counts, state.extractor.centre)))
        extractor = state.extractor if is_fitted else _fit(self.features, state.key, block.x, block.weights > 0)
        return GateState(state.key, extractor, _add(self.features, state.sums, extractor, block))

    def forget(self, state: GateState, rows: WeightedRows) -> GateState:
        later = self.learn(state, rows._replace(weights=-rows.weights))
        counts = class_sample.remaining(*jax.device_get((state.sums.counts, later.sums.counts)))
        by_class = np.where(counts[:, None] > 0, later.sums.by_class, 0)
        return later._replace(sums=ridge.Sums(later.sums.gram, *jax.device_put((by_class, counts))))

    def solve(self, state: GateState, sample: WeightedRows) -> GateSolution:
        """Without a given penalty, it is raised for as long as that clearly lowers the sample's leave-one-out error."""
        unit = _penalty_unit(sample.weights)
        best = _solved(state, self.settings.ridge or unit * USUAL_RIDGE)
        if self.settings.ridge or self.spec.is_image or not len(sample.y):  # an image's many features take seconds
            return best
        rows = sample.take(slice(intake.ROWS_AT_ONCE))
        least_error = self._squared_error(best, rows)
        while (larger := RIDGE_FACTOR * _last_solve(best).ridge) <= unit * LARGEST_RIDGE:
            candidate = _solved(state, larger)
            error = self._squared_error(candidate, rows)
            if error >= (1 - LEAST_GAIN) * least_error:
                break
            best, least_error = candidate, error
        return best

    def scores(self, solution: GateSolution, x: Array) -> Evidence:
        outputs = ridge.fitted(solution.regression, self.features(solution.extractor, x))
        return self._evidence(solution, outputs)

    def held_out(self, solution: GateSolution, rows: WeightedRows) -> Evidence:
        return self._all_left_out(solution, rows)[1]

    def update(self, solution: GateSolution, rows: WeightedRows) -> GateSolution | None:
        """The penalty stays that of the last solve."""
        last = _last_solve(solution)
        h = chunks.apply_in_chunks(self.features, solution.extractor, rows.x, chunks.size_for(len(rows.y)))
        try:
            regression, inverse = ridge_updates.update(solution.regression, last.inverse, h, rows.y, rows.weights)
        except np.linalg.LinAlgError:
            return None
        penalty = ridge.penalty(inverse.scatter_trace, regression.counts.sum(), last.ridge)
        if not 1 / MOST_PENALTY_FACTOR < float(penalty) / last.penalty < MOST_PENALTY_FACTOR:
            return None
        return GateSolution(solution.extractor, jax.device_put(regression), trees.Memo(last._replace(inverse=inverse)))

    def _evidence(self, solution: GateSolution, outputs: Array) -> Evidence:
        scores = ridge.class_scores(solution.regression, outputs)
        return Evidence(scores, -largest(scores) if self.with_novelty else None)

    def _left_out(self, solved: tuple[GateSolution, Array], rows: WeightedRows) -> tuple[Array, Evidence]:
        solution, factor = solved
        outputs = ridge.left_out(solution.regression, factor, self.features(solution.extractor, rows.x), *rows[1:])
        return outputs, self._evidence(solution, outputs)

    def _all_left_out(self, solution: GateSolution, rows: WeightedRows) -> tuple[np.ndarray, Evidence]:
        """The regression's outputs (N, C), and the scores that they give."""
        return chunks.apply_in_chunks(self._left_out, (solution, _last_solve(solution).inverse.factor), rows)

    def _squared_error(self, solution: GateSolution, rows: WeightedRows) -> float:
        """Of the leave-one-out outputs, with each class counting by its share of the stream."""
        counts = np.asarray(solution.regression.counts)
        errors = np.square(self._all_left_out(solution, rows)[0] - np.eye(len(counts))[rows.y]).sum(1)
        return np.average(errors, weights=counts[rows.y] / np.bincount(rows.y)[rows.y])


@devices.jit_gathered
def _solve(sums: ridge.Sums, strength: Any) -> tuple[ridge.Solution, Array, Array]:
    return *ridge.solve(sums, strength), ridge.scatter_trace(sums)


def _solved(state: GateState, strength: float) -> GateSolution:
    """After a very heavy row, rounding can leave the sums indefinite. The penalty is then raised to cover that."""
    regression, factor, trace = _solve(state.sums, np.float32(strength))
    counts, recall = jax.device_get((regression.counts, regression.recall))
    if strength < LARGEST_RIDGE and not ((recall[counts > 0] > 0) & (recall[counts > 0] < 1.01)).all():
        return _solved(state, RIDGE_FACTOR * strength)
    inverse = ridge_updates.Inverse(factor, np.zeros((0, len(factor)), np.float32), trace)
    penalty = float(ridge.penalty(float(trace), np.maximum(counts.sum(), ridge.TINY), strength))
    return GateSolution(state.extractor, regression, trees.Memo(LastSolve(inverse, strength, penalty)))


def _penalty_unit(weights: np.ndarray) -> int:
    """1 unless a tenth of the rows are heavy. The usual penalty would fit those too closely to be left out."""
    heavy = np.quantile(weights, 0.9) if len(weights) else 1
    return RIDGE_FACTOR ** int(np.log10(max(heavy / 3, 1)))


def _last_solve(solution: GateSolution) -> LastSolve:
    assert solution.last_solve.value is not None
    return solution.last_solve.value


_is_possible = jax.jit(ridge.is_possible)


def _relabel(state: GateState, numbers: np.ndarray) -> GateState:
    return state._replace(sums=jax.jit(ridge.relabel)(state.sums, numbers))


def _merge(state: GateState, other: GateState) -> GateState | None:
    if not trees.are_close(state.extractor.filters, other.extractor.filters):
        return None
    shift = other.extractor.centre - state.extractor.centre
    return state._replace(sums=jax.jit(ridge.merge)(state.sums, other.sums, shift))


def _emptied(state: GateState) -> GateState:
    return state._replace(sums=trees.zeros_like_shapes(state.sums))
