"""Online standardisation in front of a learner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.learner import Batch, Info, Learner, Prediction, State
from oddl_jax.kernels import scaling


class ScaledState(NamedTuple):
    moments: scaling.Moments
    inner: Any


def _flat(x: Array) -> Array:
    return x.reshape(len(x), -1).astype(jnp.float32)


def standard_scores(moments: scaling.Moments, x: Array) -> Array:
    # Until a feature has a spread, its sign against the mean is all that is known of it.
    return scaling.standardise(moments, x, limit=jnp.minimum(jnp.sqrt(moments.rows), 6.0))


def standardised(inner: Learner, features: int) -> Learner:
    """Each batch is scaled by the rows before it. `inner` must neither grow nor have a readout."""

    def init(key: Array) -> State:
        return State(ScaledState(scaling.empty_moments(features), inner.init(key).live))

    def step(live: ScaledState, batch: Batch) -> tuple[ScaledState, Info]:
        batch = jax.tree.map(jnp.asarray, batch)
        stepped, info = inner.step(live.inner, batch._replace(x=standard_scores(live.moments, _flat(batch.x))))
        return ScaledState(scaling.follow_moments(live.moments, _flat(batch.x), batch.mask), stepped), info

    def predict(live: ScaledState, x: Array) -> Prediction:
        return inner.predict(live.inner, standard_scores(live.moments, _flat(x)))

    return inner._replace(init=jax.jit(init), step=step, predict=predict)
