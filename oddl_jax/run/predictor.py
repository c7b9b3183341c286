"""Asking a trained learner about any number of rows, in chunks of one compiled shape."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.errors import OddlError
from oddl_jax.kernels import devices, likelihood
from oddl_jax.kernels.stacks import Stack, apply_where, map_stack, stack
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Prediction
from oddl_jax.run.trainer import Trainer

CHUNK = 200
SCREENING_SAMPLES = 10
SCREENING_NATS = 6.0
REFINED_ROWS = 8


def in_chunks(function: Callable[[Any], Any], x: np.ndarray, size: int = CHUNK) -> Any:
    """`function` over the rows of x, padded to `size` at a time."""

    def one_chunk(rows: np.ndarray) -> Any:
        padded = np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])
        return jax.tree.map(lambda result: result[: len(rows)], jax.device_get(function(padded)))

    results = [one_chunk(x[start : start + size]) for start in range(0, max(len(x), 1), size)]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *results)


@functools.partial(jax.jit, static_argnums=0)
def _apply(function: Callable, first: Any, x: Array) -> Any:
    return devices.gathered(function(first, devices.spread(x)))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def log_densities(model: ExpertModel, samples: int, by_rows: bool, experts: Stack, x: Array) -> tuple[Array, Array]:
    """IWELBO of x under the normalised mixture, and under its best expert: (N,) each.

    An expert that trails by `SCREENING_NATS` on a row after a few samples adds next to nothing to it, and keeps
    that rough bound: the result is still a lower bound. All rows share one draw of noise, so none depends on its place.
    Devices share out the experts or, with `by_rows`, the rows.
    """
    noise = jax.random.normal(jax.random.PRNGKey(0), (samples, 1, model.settings.latents))
    usable = (experts.valid & (experts.items.rows > 0))[:, None]
    each_expert = functools.partial(map_stack, batched=False if by_rows else None)
    block = REFINED_ROWS * (devices.device_count() if by_rows else 1)

    def iwelbo(expert: Expert, noise: Array, rows: Array) -> Array:
        return model.iwelbo(expert, devices.spread(rows) if by_rows else rows, noise)

    def refine(expert: Expert, close: Array, bound: Array) -> Array:
        return apply_where(close, functools.partial(iwelbo, expert, noise), x, bound, block)

    rough = each_expert(lambda expert: iwelbo(expert, noise[:SCREENING_SAMPLES], x), experts)
    rough = jnp.where(usable, rough, -jnp.inf)
    bounds = jnp.where(usable, each_expert(refine, experts, rough > rough.max(0) - SCREENING_NATS, rough), -jnp.inf)
    return devices.gathered(
        (likelihood.mixture_log_likelihood(bounds, experts.items.rows * usable[:, 0]), bounds.max(0))
    )


class Predictor:
    """A trainer's model as it stands. It is void once that trainer learns more."""

    def __init__(self, trainer: Trainer) -> None:
        settled, self.last_progress = trainer.settled()
        self.learner, self.state, self.spec = settled.learner, settled.state, settled.spec

    @functools.cached_property
    def readout(self) -> Any:
        return self.learner.readout(self.state)

    @functools.cached_property
    def members(self) -> tuple[Expert, ...]:
        return self.learner.experts.members(self.state) if self.learner.experts else ()

    @property
    def model(self) -> ExpertModel | None:
        return self.learner.experts.model if self.learner.experts else None

    @property
    def generative_model(self) -> ExpertModel:
        if self.model is None or not self.model.has_vae:
            raise OddlError("this method has no VAE, so it cannot score, sample or reconstruct rows")
        return self.model

    def predict(self, x: np.ndarray, chunk: int = CHUNK) -> Prediction:
        return in_chunks(functools.partial(_apply, self.learner.predict, self.readout), x, chunk)

    def classify_with(self, expert: int, x: np.ndarray) -> np.ndarray:
        assert self.model is not None
        return in_chunks(functools.partial(_apply, self.model.classify, self.members[expert]), x)

    def log_densities(self, x: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
        model, experts, shares = self.generative_model, stack(self.members), devices.device_count()
        by_rows = len(self.members) < shares or experts.capacity % shares > 0
        return in_chunks(functools.partial(log_densities, model, samples, by_rows, experts), x)

    def sample(self, count: int, seed: int = 0, expert: int | None = None) -> np.ndarray:
        """Rows from one expert, or from each in proportion to the rows that it has learned."""
        model, rng = self.generative_model, np.random.default_rng(seed)
        if expert is not None and not 0 <= expert < len(self.members):
            raise OddlError(f"expert must be from 0 to {len(self.members) - 1}, not {expert}")
        rows = np.array([float(member.rows) for member in self.members])
        sources = rng.choice(len(rows), count, p=rows / rows.sum()) if expert is None else np.full(count, expert)
        z = rng.normal(size=(count, model.settings.latents)).astype(np.float32)
        return self._by_expert(model.generate, sources, z)

    def reconstruct(self, x: np.ndarray) -> np.ndarray:
        """Each row through the VAE of its best expert."""
        model = self.generative_model
        return self._by_expert(model.round_trip, np.argmax(np.asarray(self.predict(x).affinity), 1), x)

    def _by_expert(self, function: Callable, sources: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        out = np.zeros((len(inputs), *self.spec.shape), self.spec.dtype)
        for index in np.unique(sources):
            out[sources == index] = in_chunks(
                functools.partial(_apply, function, self.members[index]), inputs[sources == index]
            )
        return out
