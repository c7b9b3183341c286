"""How rows reach the members: in blocks, scaled alike for all, with one sample of them kept."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core import memory
from oddl_jax.core.batch import Batch, WeightedRows
from oddl_jax.core.spec import Spans, Spec
from oddl_jax.kernels import chunks, devices, features, scaling, trees
from oddl_jax.members import class_sample
from oddl_jax.members.class_sample import ClassSample
from oddl_jax.settings.config import Config

ROWS_AT_ONCE = 1000
MOST_SAMPLE_ROWS = 20_000
MOST_SAMPLE_VALUES = 2**22
COLUMN_WEIGHT = 0.3  # the spread of a table's number, beside an encoder's features of length 1
OFF_CENTRE_SHARE = 0.04
LARGE_SQUARE = 2.0  # a column that its scaling suits has a mean square of about 1 at most
# The distortion at which the members learn again from the sample. That loses nothing while the sample holds every
# row. Later it loses the detail of the other rows, so it is kept for a scaling that is far off.
LOSSLESS_DISTORTION = 0.02
LOSSY_DISTORTION = 0.3


class Scaling(NamedTuple):
    moments: scaling.Moments  # of the features that are not an encoder's
    column_weight: Any  # () on those features; 0 until the scaling is fitted


class IntakeState(NamedTuple):
    key: Array
    scaling: Scaling | None  # None for images
    waiting: memory.Memory  # with weights as extras. One large product is far cheaper than many small ones
    sample: ClassSample  # of the rows that wait no longer
    counts: Array  # (C,) the total weight of those rows in each class


class Absorption(NamedTuple):
    """How the waiting rows reach the members."""

    intake: IntakeState  # afterwards
    rows: WeightedRows
    replayed: WeightedRows | None = None  # after a change of the scaling, all that the members that use it are to know


def block_rows(config: Config) -> int:
    return -(-ROWS_AT_ONCE // config.stream.batch_size) * config.stream.batch_size


def encoded_spans(config: Config, spec: Spec) -> Spans:
    """The parts of a vector that are scaled as a whole, by their length."""
    whole_row = () if spec.is_image else ((0, spec.size),)
    return {"auto": spec.pretrained, "yes": spec.pretrained or whole_row, "no": ()}[config.gate.features]


def other_columns(config: Config, spec: Spec) -> np.ndarray:
    """The places in a row of the features that lie in no such part."""
    features = spec.without_inputs
    return np.flatnonzero(~spec.is_input)[~features.lies_in(encoded_spans(config, features))]


def waiting_rows(state: IntakeState) -> WeightedRows:
    x, y, _, offered, weights = jax.device_get(state.waiting)
    return WeightedRows(x, y, weights).take(slice(offered))


def with_waiting(state: IntakeState, rows: WeightedRows) -> IntakeState:
    """The other slots are zeros, so that no copy of a row stays behind."""
    x, y, weights = (chunks.padded(column, state.waiting.capacity) for column in rows)
    waiting = memory.Memory._make([x, y, np.zeros_like(y), np.int32(len(rows.y)), weights])
    return state._replace(waiting=jax.device_put(waiting))


@dataclasses.dataclass(frozen=True)
class Scaler:
    """It does not depend on the classes, so its compiled code is kept when there is room for more of them."""

    spec: Spec
    spans: Spans  # of an encoder's features
    is_bounded: bool

    def __call__(self, fitted: Scaling | None, x: Array) -> Array:
        """Vectors (N, D) -> (N, F): each encoder's features at unit length, then the other columns, standardised.

        An encoder's features share one scale. Scaling each by its own spread would blow up those that carry nothing.
        """
        if fitted is None:
            return x
        plain = self.spec.features_of(x)
        encoded = [features.unit_length(jnp.nan_to_num(plain[:, start:stop])) for start, stop in self.spans]
        others = plain[:, ~self.spec.without_inputs.lies_in(self.spans)] if self.spans else plain
        standardise = scaling.bounded if self.is_bounded else scaling.squash
        return jnp.concatenate([*encoded, fitted.column_weight * standardise(fitted.moments, others)], 1)


_update_moments = devices.jit_gathered(scaling.update_moments)
_with_late_features = devices.jit_gathered(scaling.with_late_features)


class Intake:
    """`init`, `receive` and `scale` work under `jit`, and the other methods run on the host."""

    def __init__(self, config: Config, spec: Spec, sample_rows: int) -> None:
        self.spec = spec
        self.batch_size = config.stream.batch_size
        self.capacity = block_rows(config)
        self._features = spec.without_inputs
        self._spans = encoded_spans(config, self._features)
        self._columns = other_columns(config, spec)
        self._rescales = config.gate.rescale and not spec.is_image and len(self._columns) > 0
        affordable_rows = MOST_SAMPLE_VALUES // self._features.first_size
        to_rescale_by = int(np.clip(affordable_rows, 2 * ROWS_AT_ONCE, MOST_SAMPLE_ROWS))
        self.sample_rows = max(sample_rows, to_rescale_by * self._rescales)
        self.scale = Scaler(dataclasses.replace(spec, num_classes=0), self._spans, self._rescales)

    def init(self, key: Array) -> IntakeState:
        # A feature that was appended is a new category's, so it was zero in the earlier rows, and not blank.
        rows = jnp.asarray(np.arange(len(self._columns))[::-1] < self.spec.added, jnp.float32)
        unfitted = Scaling(scaling.empty_moments(len(rows))._replace(rows=rows), jnp.zeros(()))
        waiting = memory.empty_memory(self.capacity, self.spec, extras=jnp.zeros(()))
        sample = class_sample.empty_sample(self.sample_rows, self.spec)
        counts = jnp.zeros(self.spec.num_classes)
        return IntakeState(key, None if self.spec.is_image else unfitted, waiting, sample, counts)

    def receive(self, state: IntakeState, batch: Batch, weights: Array | None) -> tuple[IntakeState, Array]:
        """Also returns whether the waiting rows must be absorbed before the next batch."""
        waiting = memory.append(state.waiting, batch, jnp.ones(len(batch.y)) if weights is None else weights)
        return state._replace(waiting=waiting), waiting.offered + self.batch_size > self.capacity

    def scaled(self, fitted: Scaling | None, rows: WeightedRows) -> WeightedRows:
        if fitted is None:
            return rows
        size = self.capacity if len(rows.y) >= self.capacity else chunks.size_for(len(rows.y))
        return rows._replace(x=chunks.apply_in_chunks(self.scale, fitted, rows.x, size))

    def starts_to_vary(self, fitted: Scaling | None, rows: WeightedRows) -> bool:
        """Whether the rows have a new value in a column that has been constant, and so is scaled to zero."""
        if not (fitted and self._rescales):
            return False
        moments = jax.device_get(fitted.moments)
        is_constant = moments.deviation == 0
        columns = rows.x[:, self._columns[is_constant]]
        return (((columns != moments.mean[is_constant]) | (moments.rows[is_constant] == 0)) & ~np.isnan(columns)).any()

    def plan(self, state: IntakeState) -> Absorption:
        """The first rows determine the scaling. It is fitted again if later ones show that it no longer suits."""
        rows = waiting_rows(state)
        if not len(rows.y):
            return Absorption(state, rows)
        counts = np.asarray(state.counts)
        draws = np.random.default_rng([*trees.to_host(state.key), int(counts.sum())]).random(len(rows.y), np.float32)
        counts = (counts + rows.by_class(len(counts))).astype(np.float32)
        sample = class_sample.offer(state.sample, rows, draws / rows.weights, self.sample_rows)
        later = with_waiting(state, rows.take(slice(0)))._replace(sample=sample, counts=jax.device_put(counts))
        if self._rescales:
            return self._rescaled(later, rows)
        if state.scaling and not state.scaling.column_weight:
            x, _, weights = rows.in_chunks(self.capacity)[0]
            moments = _update_moments(scaling.empty_moments(len(self._columns)), x[:, self._columns], weights > 0)
            later = later._replace(scaling=self._fitted(moments, rows))
        return Absorption(later, rows)

    def _rescaled(self, state: IntakeState, rows: WeightedRows) -> Absorption:
        assert state.scaling is not None
        counts = np.asarray(state.counts)
        sampled, priorities = class_sample.contents(state.sample)
        is_whole = class_sample.whole_classes(sampled, counts).all() and not state.sample.is_of_a_part
        some = sampled.take(slice(2 * ROWS_AT_ONCE))
        is_first = not state.scaling.column_weight
        if not is_first:
            starts_to_vary = self.starts_to_vary(state.scaling, rows)
            may_not_suit = self._looks_shifted(state.scaling, rows)
            if starts_to_vary:
                moments = _with_late_features(state.scaling.moments, self._moments_of(rows))
                state = state._replace(scaling=state.scaling._replace(moments=moments))
            is_suspect = may_not_suit or (starts_to_vary and is_whole)
            if not is_suspect or self._distortion(state, some) < (
                LOSSLESS_DISTORTION if is_whole else LOSSY_DISTORTION
            ):
                return Absorption(state, rows)
        sample = state.sample._replace(stood_in=jax.device_put(not is_whole))
        state = state._replace(scaling=self._fitted(self._moments_of(sampled), some), sample=sample)
        return Absorption(state, rows, None if is_first else class_sample.standing_for(sampled, priorities, counts))

    def _moments_of(self, rows: WeightedRows) -> scaling.Moments:
        return scaling.moments_of(rows.x[:, self._columns])

    def _standardised(self, moments: scaling.Moments, rows: WeightedRows) -> np.ndarray:
        return self.scaled(Scaling(moments, np.float32(1)), rows).x[:, self._features.size - len(self._columns) :]

    def _fitted(self, moments: scaling.Moments, rows: WeightedRows) -> Scaling:
        # However many the other columns are, together they count for no more than one text or image.
        length = np.sqrt(np.square(self._standardised(moments, rows)).sum(1).mean())
        weight = np.float32(1 / max(length, 1 / COLUMN_WEIGHT) if self._spans else 1)
        return jax.device_put(Scaling(jax.device_get(moments), weight))  # the moments may span several processes

    def _looks_shifted(self, fitted: Scaling, rows: WeightedRows) -> bool:
        """A quick test of whether the scaling may not suit the rows."""
        standardised = self._standardised(fitted.moments, rows)
        squares = np.square(standardised).mean(0)
        is_off_centre = np.square(standardised.mean(0)).sum() > OFF_CENTRE_SHARE * squares.sum()
        return is_off_centre or squares.max() > LARGE_SQUARE

    def _distortion(self, state: IntakeState, rows: WeightedRows) -> float:
        """How far the scaled rows are from those under their own moments, as a share of the latter's variance."""
        assert state.scaling is not None
        present = self.scaled(state.scaling, rows).x
        wanted = self.scaled(state.scaling._replace(moments=self._moments_of(rows)), rows).x
        return np.square(present - wanted).sum(1).mean() / max(wanted.var(0).sum(), 1e-6)
