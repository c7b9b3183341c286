"""Evaluating a learner's experts on any number of rows, from the host."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import State
from oddl_jax.errors import OddlError
from oddl_jax.experts.model import Expert, ExpertModel
from oddl_jax.experts.stacked import log_densities
from oddl_jax.kernels import devices
from oddl_jax.kernels.chunks import apply_in_chunks, in_chunks
from oddl_jax.kernels.stacks import stack


class Experts(NamedTuple):
    """A view of a neural learner's experts, which gives it likelihoods, samples and diagnostics.

    Attributes:
      model: the experts' functions.
      members: `members(state)` returns the experts that predict, as a tuple.
      evidence: `evidence(state)` returns a list of batches that represent what has been learned, such as the memory and
        generated samples. The diagnostics use them as the source distribution.
    """

    model: ExpertModel
    members: Callable[[State], tuple[Expert, ...]]
    evidence: Callable[[State], list[Batch]]

    # The rest is for the package's own interfaces.

    def scorer(self, state: State) -> "ExpertScorer":
        return ExpertScorer(self.model, self.members(state))


class ExpertScorer:
    """Trained experts, and the model whose functions they go through."""

    def __init__(self, model: ExpertModel, members: tuple[Expert, ...]) -> None:
        self.model = model
        self.members = members

    def classify(self, expert: int, x: np.ndarray) -> np.ndarray:
        """The classes that one expert gives."""
        return apply_in_chunks(self.model.classify, self.members[expert], x)

    def elbos(self, x: np.ndarray) -> np.ndarray:
        """(N, experts); −inf for an expert that has learned nothing."""
        elbos = np.stack([apply_in_chunks(self.model.elbo, member, x) for member in self.members], 1)
        return np.where([member.rows > 0 for member in self.members], elbos, -np.inf)

    def density_function(self, samples: int) -> Callable[[Array], tuple[Array, Array]]:
        """A pure function from rows to their log-densities under the mixture and under its best expert."""
        experts = stack(self.members)
        shares = devices.device_count()
        by_rows = len(self.members) < shares or experts.capacity % shares > 0
        return functools.partial(log_densities, self.model, samples, by_rows, experts)

    def log_densities(self, x: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
        return in_chunks(self.density_function(samples), x)

    def sample(self, count: int, seed: int = 0, expert: int | None = None) -> np.ndarray:
        """Rows from one expert, or from each in proportion to the rows that it has learned."""
        if expert is not None and not 0 <= expert < len(self.members):
            raise OddlError(f"expert must be from 0 to {len(self.members) - 1}, not {expert}")
        rng = np.random.default_rng(seed)
        rows = np.array([float(member.rows) for member in self.members])
        sources = rng.choice(len(rows), count, p=rows / rows.sum()) if expert is None else np.full(count, expert)
        z = rng.normal(size=(count, self.model.settings.latents)).astype(np.float32)
        return self._rows_by_expert(self.model.generate, sources, z)

    def reconstruct(self, x: np.ndarray) -> np.ndarray:
        """Each row through the VAE that gives it the best ELBO, of those that have learned anything."""
        return self._rows_by_expert(self.model.round_trip, self.elbos(x).argmax(1), x)

    def _rows_by_expert(self, function: Callable, sources: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(inputs), *self.model.spec.shape), self.model.spec.dtype)
        for index in np.unique(sources):
            chosen = sources == index
            rows[chosen] = apply_in_chunks(function, self.members[index], inputs[chosen])
        return rows
