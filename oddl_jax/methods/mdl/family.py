"""What a model family supplies. Equation numbers are those of Murena et al. (2017); lengths are in bits."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Info, Prediction
from oddl_jax.settings.config import MdlSettings

PRECISION = 1 / 16  # of a real number, in standard deviations of its feature
ADAPTIVE_SLACK_BITS = 2.0
Model = TypeVar("Model")


class Family(NamedTuple, Generic[Model]):
    """M is a model: any pytree of arrays of fixed shapes. K(β | M, X) is 0, as in the paper's families."""

    empty: Callable[[], Model]
    input_bits: Callable[[Model, Array, Array], Array]  # (M, x, mask) -> K(X | M)
    label_bits: Callable[[Model, Batch], Array]  # K(Y | M, X, β)
    transfer_bits: Callable[[Model, Model], Array]  # (M, M') -> K(M | M')
    fit: Callable[[Model, Batch], Model]  # (M', batch) -> the M that lowers Eq. 11
    adapt: Callable[[Model, Array, Array], Model]  # (M', x, mask) -> the M that lowers Eq. 12
    predict: Callable[[Model, Array], Array]  # (M, x) -> β(x)
    probabilities: Callable[[Model, Array], Array]  # (M, x) -> (N, C)

    def data_bits(self, model: Model, batch: Batch) -> Array:
        """Eq. 3."""
        return self.input_bits(model, batch.x, batch.mask) + self.label_bits(model, batch)

    def labelled_step(self, predecessor: Model, batch: Batch) -> tuple[Model, Array]:
        """The fitted model and its φ₁ (Eq. 11)."""
        model = self.fit(predecessor, batch)
        return model, self.transfer_bits(model, predecessor) + self.data_bits(model, batch)

    def unlabelled_step(self, predecessor: Model, x: Array, mask: Array) -> tuple[Model, Array]:
        """The adapted model and its φ₂ (Eq. 12)."""
        model = self.adapt(predecessor, x, mask)
        return model, self.transfer_bits(model, predecessor) + self.input_bits(model, x, mask)

    def info(self, model: Model, batch: Batch, number: Array) -> Info:
        """Of a step in which `model` predicts the batch. `number` goes into the trace."""
        bits_per_row = self.data_bits(model, batch) / batch.mask.sum()
        prediction = self.predict(model, batch.x)
        trace = jnp.stack([bits_per_row, number])
        return Info(jnp.bool(False), {"loss": bits_per_row}, prediction, trace, self.probabilities(model, batch.x))

    def predict_alone(self, adapted: Callable[[Array, Array], Model], x: Array) -> Prediction:
        """Each row as if it were the next, under the model `adapted(row, mask)`."""
        return Prediction(
            jax.lax.map(lambda row: self.probabilities(adapted(row, jnp.ones(1, bool)), row)[0], x[:, None])
        )


def real_bits(values: Array, scale: Array | float) -> Array:
    """The Shannon code of numbers rounded to `PRECISION`, under a centred normal; summed over the last axis."""
    distance_bits = 0.5 * jnp.square(values / scale) / math.log(2)
    normaliser_bits = jnp.log2(scale * math.sqrt(2 * math.pi) / PRECISION)
    return (distance_bits + normaliser_bits).sum(-1)


def first_reach(settings: MdlSettings) -> int:
    """The association function Δ (Eq. 5), as how many models away a predecessor may be."""
    return {"none": 0, "all": settings.capacity, "window": settings.window, "adaptive": 1}[settings.association]


def next_reach(settings: MdlSettings, reach: Array, distances: Array, bits: Array) -> Array:
    """The adaptive window ends one past the farthest model that coded the batch nearly as well as the best."""
    if settings.association != "adaptive":
        return reach
    useful = jnp.isfinite(bits) & (bits <= bits.min() + ADAPTIVE_SLACK_BITS)
    return jnp.minimum(jnp.where(useful, distances, 0).max() + 1, settings.capacity)
