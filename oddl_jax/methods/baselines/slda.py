"""Streaming linear discriminant analysis (Hayes and Kanan 2020): a mean for each class, and one covariance for all."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.parts import Batch, Info, Learner, Prediction, Spec, State
    from oddl_jax.settings.config import Config


@dataclasses.dataclass(frozen=True)
class Settings:
    shrinkage: float = setting(1e-4, "share of the identity matrix in the covariance", low=1e-9, high=1)


class Sums(NamedTuple):
    counts: Array  # (C,)
    means: Array  # (C, D)
    scatter: Array  # (D, D) about each row's own class mean


def build(config: Config, spec: Spec, settings: Settings) -> Learner:
    import jax
    import jax.numpy as jnp

    from oddl_jax import parts

    def features(x: Array) -> Array:
        """A missing value counts as zero."""
        return x.reshape(len(x), -1) / 255 if spec.is_image else jnp.nan_to_num(x)

    def init(key: Array) -> State[Sums]:
        classes, size = spec.num_classes, spec.size
        return parts.State(Sums(jnp.zeros(classes), jnp.zeros((classes, size)), jnp.zeros((size, size))))

    def add_row(moments: tuple[Array, Array], row: Batch) -> tuple[tuple[Array, Array], Array]:
        """Welford's update. It also gives the vector whose square the scatter gains."""
        counts, means = moments
        before = counts[row.y]
        offset = jnp.where(row.mask, row.x - means[row.y], 0)
        later = counts.at[row.y].add(row.mask), means.at[row.y].add(offset / (before + 1))
        return later, offset * jnp.sqrt(before / (before + 1))

    def step(live: Sums, batch: Batch) -> tuple[Sums, Info]:
        (counts, means), offsets = jax.lax.scan(add_row, live[:2], batch._replace(x=features(batch.x)))
        scatter = live.scatter + jnp.matmul(offsets.T, offsets, precision="highest")
        return Sums(counts, means, scatter), parts.Info(jnp.bool(False), {})

    @jax.jit
    def readout(state: State[Sums]) -> tuple[Array, Array]:
        counts, means, scatter = state.live
        covariance = scatter / jnp.maximum(counts.sum(), 1)
        shrunk = (1 - settings.shrinkage) * covariance + settings.shrinkage * jnp.eye(spec.size)
        weights = jnp.linalg.solve(shrunk, means.T)
        return weights, jnp.where(counts > 0, -(means.T * weights).sum(0) / 2, -1e30)

    def predict(solved: tuple[Array, Array], x: Array) -> Prediction:
        weights, biases = solved
        return parts.Prediction(jax.nn.softmax(jnp.matmul(features(x), weights, precision="highest") + biases))

    return parts.Learner(init, step, predict, readout)


register_method("slda", build, settings=Settings, about="streaming linear discriminant analysis", labels=True, uses=())
