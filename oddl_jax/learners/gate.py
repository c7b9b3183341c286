"""A classifier that cannot forget: streaming ridge regression on fixed features. Alone, it is `ridge`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels import combination, devices, features, ridge
from oddl_jax.learners import memory
from oddl_jax.learners.batch import Batch
from oddl_jax.learners.interface import Info, Learner, Prediction, State
from oddl_jax.settings import GateSettings
from oddl_jax.spec import Spec

ROWS_AT_ONCE = 1000


class Extractor(NamedTuple):
    filters: Any  # `PatchFilters` for images, a `Projection` or a `BalancedProjection` for vectors
    centre: Array  # subtracting a rough mean keeps float32 sums accurate


class GateState(NamedTuple):
    key: Array
    extractor: Extractor
    sums: ridge.Sums
    waiting: memory.Memory  # rows not yet in the sums: one large product is far cheaper than many small ones


class GateReadout(NamedTuple):
    extractor: Extractor
    solution: ridge.Solution


class Gate:
    def __init__(self, settings: GateSettings, spec: Spec, batch_size: int) -> None:
        self.settings = settings
        self.spec = spec
        whole_row = () if spec.is_image else ((0, spec.size),)
        self.pretrained = {"auto": spec.pretrained, "yes": spec.pretrained or whole_row, "no": ()}[settings.features]
        self.filters = settings.filters or (512 if spec.is_colour or self.pretrained else 256)
        self.mirror = spec.is_image and {"auto": spec.is_colour, "yes": True, "no": False}[settings.mirror]
        self.batch_size = batch_size
        self.capacity = -(-ROWS_AT_ONCE // batch_size) * batch_size
        self._fit_compiled = devices.jit_gathered(self._fit)
        self._add_compiled = devices.jit_gathered(self._add)
        self._solve_compiled = devices.jit_gathered(self._solve)

    def init(self, key: Array) -> GateState:
        waiting = memory.empty_memory(self.capacity, self.spec)
        extractor = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._fit, key, waiting.rows))
        return GateState(key, extractor, ridge.empty_sums(len(extractor.centre), self.spec.num_classes), waiting)

    def receive(self, state: GateState, batch: Batch) -> tuple[GateState, Array]:
        """Also says whether `absorb` must run before the next batch."""
        waiting = memory.append(state.waiting, batch)
        return state._replace(waiting=waiting), waiting.offered + self.batch_size > self.capacity

    def absorb(self, state: GateState) -> GateState:
        """Moves the waiting rows into the sums. The first rows also fix the features."""
        if not state.waiting.offered:
            return state
        extractor = state.extractor
        if not jax.device_get(state.sums.counts).any():
            extractor = self._fit_compiled(state.key, state.waiting.rows)
        sums = self._add_compiled(state.sums, extractor, state.waiting.rows)
        return GateState(state.key, extractor, sums, state.waiting.cleared())

    def solve(self, state: GateState, learned: Batch | None = None) -> tuple[GateReadout, Array | None]:
        """The readout, and for rows already `learned` the scores that they would get had they not been."""
        state = self.absorb(state)
        solution, left_out = self._solve_compiled(state.sums, state.extractor, learned)
        return GateReadout(state.extractor, solution), left_out

    def scores(self, readout: GateReadout, x: Array) -> Array:
        outputs = ridge.fitted(readout.solution, self._features(readout.extractor, x))
        return ridge.class_scores(readout.solution, outputs)

    def _fit(self, key: Array, rows: Batch) -> Extractor:
        if self.spec.is_image:
            filters: Any = features.fit_patch_filters(key, rows.x, rows.mask, self.filters)
        elif self.pretrained:
            filters = features.fit_balanced_projection(key, rows.x, rows.mask, 8 * self.filters, self.pretrained)
        else:
            filters = features.fit_projection(key, rows.x, rows.mask, 8 * self.filters)
        sample = self._features(Extractor(filters, jnp.zeros(())), rows.x[:200])
        return Extractor(filters, sample.mean(0, where=rows.mask[:200, None]))

    def _features(self, extractor: Extractor, x: Array) -> Array:
        def of_image(image: Array) -> Array:
            # Averaging with the mirror image does the work of flip augmentation with half the features.
            plain = features.patch_features(extractor.filters, image)
            return (plain + features.patch_features(extractor.filters, image[:, ::-1])) / 2 if self.mirror else plain

        if self.pretrained:
            return features.balanced_features(extractor.filters, x, self.pretrained) - extractor.centre
        if not self.spec.is_image:
            return features.projected_features(extractor.filters, x) - extractor.centre
        # One image's responses fit a CPU's cache; an accelerator wants many at once.
        at_once = 125 if devices.on_accelerator() else None
        uncentred = devices.on_each_share(lambda share: jax.lax.map(of_image, share, batch_size=at_once), x)
        return uncentred - extractor.centre

    def _add(self, sums: ridge.Sums, extractor: Extractor, rows: Batch) -> ridge.Sums:
        h = devices.spread(self._features(extractor, rows.x))
        return ridge.accumulate(sums, h, rows.y, rows.mask)

    def _solve(self, sums: ridge.Sums, extractor: Extractor, learned: Batch | None) -> tuple[ridge.Solution, Any]:
        solution, factor = ridge.solve(sums, self.settings.ridge)
        if learned is None:
            return solution, None
        outputs = ridge.left_out(solution, factor, self._features(extractor, learned.x), learned.y)
        return solution, ridge.class_scores(solution, outputs)


def ridge_learner(gate: Gate) -> Learner[GateState, GateReadout]:
    def step(live: GateState, batch: Batch) -> tuple[GateState, Info]:
        live, full = gate.receive(live, batch)
        return live, Info(full, {})

    def predict(readout: GateReadout, x: Array) -> Prediction:
        return Prediction(jax.nn.softmax(combination.GATE_WEIGHT * gate.scores(readout, x)))

    return Learner(
        init=jax.jit(lambda key: State(gate.init(key))),
        step=step,
        predict=predict,
        readout=lambda state: gate.solve(state.live)[0],
        grow=lambda state: (State(gate.absorb(state.live)), {}),
    )
