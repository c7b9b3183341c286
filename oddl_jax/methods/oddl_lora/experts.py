"""An expert of `oddl_lora`: an adapter, and a linear VAE of its rows' frozen features."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.spec import Spec
from oddl_jax.experts.adapters import Adapter, AdapterTraining
from oddl_jax.kernels import densities
from oddl_jax.kernels.features import unit_length


class AdapterExpert(NamedTuple):
    """An expert of `oddl_lora`, as its rule, its initialiser and its route see it.

    Attributes:
      adapter: its weights: `low_rank` for the encoder, and the `head` (F, C) and `bias` (C,) of its classifier.
      density: running sums of its rows' frozen features, each text's or image's at unit length. Among them are their
        `counts` (1,), `means` (1, F) and `scatters` (1,), the sum of their squared distances from the mean.
      class_rows: (C,) the number of rows of each class that it has learned.
    """

    adapter: Adapter
    density: densities.Sums
    class_rows: Array

    @property
    def rows(self) -> Array:
        """The number of rows that it has learned."""
        return self.class_rows.sum(-1)


class Trainee(NamedTuple):
    training: AdapterTraining
    density: densities.Sums
    class_rows: Array

    @property
    def best(self) -> AdapterExpert:
        return AdapterExpert(self.training.average, self.density, self.class_rows)


def unit_features(spec: Spec, x: Any) -> Array:
    """Rows (N, D) -> the encoder's frozen features (N, F), each text's or image's at unit length."""
    return jnp.concatenate([unit_length(jnp.nan_to_num(x[:, start:stop])) for start, stop in spec.pretrained], 1)


def untrained(spec: Spec, adapter: Adapter) -> AdapterExpert:
    # All densities share their probes, so that they can be solved as the classes of one.
    density = densities.empty_sums(jax.random.PRNGKey(0), len(adapter.head), 1)
    return AdapterExpert(adapter, density, jnp.zeros(spec.num_classes))


def observe(spec: Spec, density: densities.Sums, class_rows: Array, rows: Batch) -> tuple[densities.Sums, Array]:
    weights = rows.mask.astype(jnp.float32)
    density = densities.accumulate(density, unit_features(spec, rows.x), jnp.zeros_like(rows.y), weights)
    return density, class_rows.at[rows.y].add(weights)
