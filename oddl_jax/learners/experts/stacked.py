"""Pure kernels over a stack of experts. Equation numbers are those of Ye and Bors (2025).

P is the padded number of experts; `experts.valid` marks the results that mean something. The three public kernels
work under `jit`, `vmap` and `grad`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels import devices, likelihood
from oddl_jax.kernels.discrepancy import discrepancy
from oddl_jax.kernels.stacks import Stack, apply_where, map_stack
from oddl_jax.learners.experts.model import Expert, ExpertModel

SCREENING_SAMPLES = 10
SCREENING_NATS = 6.0
REFINED_ROWS = 8


def stacked_elbo(model: ExpertModel, experts: Stack, x: Array, noise: Array | None = None) -> Array:
    """Minus Eq. 26 of rows x (N, ...) under each expert: (P, N).

    With standard normal `noise` (S, N or 1, L) it averages S samples; without, it decodes the posterior mean.
    """
    return map_stack(lambda expert: model.elbo(expert, x, noise), experts)


def stacked_iwelbo(model: ExpertModel, experts: Stack, x: Array, noise: Array) -> Array:
    """The importance-weighted bound of rows x (N, ...) under each expert, from `noise` (S, N or 1, L): (P, N)."""
    return map_stack(lambda expert: model.iwelbo(expert, x, noise), experts)


def stacked_discrepancy(
    outputs: Callable[[Any, Array], Array],
    loss: Callable[[Array, Array], Array],
    experts: Stack,
    evaluator: Expert,
    generated: Array,
    x: Array,
    mask: Array,
) -> Array:
    """Eq. 29 or 36: the discrepancy between each expert's generated rows and the memory, (P,).

    Args:
      outputs: `outputs(expert, rows)`, such as `model.classify` or `model.reconstruct`.
      loss: between two such outputs, row by row, such as `class_distance` or `reconstruction_distance`.
      experts: the frozen experts.
      evaluator: the expert that each is compared with.
      generated: (P, G, ...) rows from each expert.
      x: (M, ...) the memory's rows.
      mask: (M,) which of those are filled.
    """
    evaluator_on_memory = outputs(evaluator, x)

    def losses(expert: Expert, own_rows: Array) -> tuple[Array, Array]:
        on_generated = loss(outputs(expert, own_rows), outputs(evaluator, own_rows))
        return on_generated, loss(outputs(expert, x), evaluator_on_memory)

    on_generated, on_memory = map_stack(losses, experts, generated)
    return discrepancy(on_generated, on_memory, mask)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def log_densities(model: ExpertModel, samples: int, by_rows: bool, experts: Stack, x: Array) -> tuple[Array, Array]:
    """IWELBO of x under the normalised mixture, and under its best expert: (N,) each.

    An expert that trails by `SCREENING_NATS` on a row after a few samples adds next to nothing to it, and keeps
    that rough bound: the result is still a lower bound. All rows share one draw of noise, so none depends on its place.
    Devices share out the experts or, with `by_rows`, the rows.
    """
    noise = jax.random.normal(jax.random.PRNGKey(0), (samples, 1, model.settings.latents))
    usable = experts.valid & (experts.items.rows > 0)
    each_expert = functools.partial(map_stack, batched=False if by_rows else None)
    block = REFINED_ROWS * (devices.device_count() if by_rows else 1)

    def iwelbo(expert: Expert, noise: Array, rows: Array) -> Array:
        return model.iwelbo(expert, devices.spread(rows) if by_rows else rows, noise)

    def refine(expert: Expert, is_close: Array, rough_bound: Array) -> Array:
        return apply_where(is_close, functools.partial(iwelbo, expert, noise), x, rough_bound, block)

    rough = each_expert(lambda expert: iwelbo(expert, noise[:SCREENING_SAMPLES], x), experts)
    rough = jnp.where(usable[:, None], rough, -jnp.inf)
    refined = each_expert(refine, experts, rough > rough.max(0) - SCREENING_NATS, rough)
    refined = jnp.where(usable[:, None], refined, -jnp.inf)
    mixed = likelihood.mixture_log_likelihood(refined, experts.items.rows * usable)
    return devices.gathered((mixed, refined.max(0)))
