"""The adapters as a member of an ensemble. Each row goes through one of them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.experts.adapters import AdapterModel
from oddl_jax.kernels import compiling, densities
from oddl_jax.kernels.combiner import FEW_ROWS
from oddl_jax.kernels.stacks import Stack
from oddl_jax.members.contract import Evidence, TrainedMember
from oddl_jax.methods.oddl_lora.experts import AdapterExpert, unit_features

ADAPTER_WEIGHT = 0.7
DENSITY_WEIGHT = 50.0  # turns a density score into a logit
LEAST_SHARE = 0.05  # of a class's rows, or of the expert's, for the class to be one of the expert's own
FAR_BELOW = -1e4
Route = Callable[[Stack[AdapterExpert], Array, Array], Array]


class Solution(NamedTuple):
    experts: Stack[AdapterExpert]
    densities: densities.Densities  # with each expert as a class
    own_rows: Array  # (P, C) by expert and class, without the few strays that an inexact boundary gives an expert


@compiling.jit
def _solve(experts: Stack[AdapterExpert]) -> tuple[densities.Densities, Array]:
    probes, counts, means, sketches, scatters = experts.items.density
    counts, scatters = (jnp.where(experts.valid, each[:, 0], 0) for each in (counts, scatters))
    class_rows = jnp.where(experts.valid[:, None], experts.items.class_rows, 0)
    is_own = class_rows >= LEAST_SHARE * jnp.minimum(class_rows.sum(0), class_rows.sum(1, keepdims=True))
    return densities.solve(
        densities.Sums(probes[0], counts, means[:, 0], sketches[:, 0], scatters)
    ), class_rows * is_own


def _likeliest(spec: Spec, solution: Solution, x: Array, probabilities: Array) -> Array:
    """(N,) experts. Classes tell apart those that have different ones, and densities those that share theirs."""
    scores = densities.class_scores(solution.densities, densities.distances(solution.densities, unit_features(spec, x)))
    log_rows = jnp.where(solution.own_rows > 0, jnp.log(jnp.maximum(solution.own_rows, 1)), FAR_BELOW)
    given_class = jax.nn.softmax(DENSITY_WEIGHT * scores[..., None] + log_rows, 1)  # p(expert | class, x), (N, P, C)
    return (given_class * probabilities[:, None]).sum(2).argmax(1)


def adapters_member(model: AdapterModel, route: Route | None) -> TrainedMember:
    """Each expert's scores are a kind of their own, so an adapter gets a weight for its own domain."""

    def scores(solution: Solution, x: Array, probabilities: Array) -> Evidence:
        experts = solution.experts
        chosen = route(experts, x, probabilities) if route else _likeliest(model.spec, solution, x, probabilities)
        is_own = solution.own_rows[chosen] > 0
        logits = jnp.where(is_own, model.logits(experts.items.adapter, chosen, x), FAR_BELOW)
        # An adapter knows only its own classes. At a weight of 1, its probabilities replace the others' among those.
        others = jnp.where(is_own, jnp.log(probabilities + 1e-30), FAR_BELOW)
        log_ratios = jnp.where(is_own, jax.nn.log_softmax(logits) - jax.nn.log_softmax(others), 0)
        by_expert = log_ratios[..., None] * jax.nn.one_hot(chosen, experts.capacity)[:, None]
        return Evidence(by_expert, classes=logits.argmax(1))

    def solve(experts: Stack[AdapterExpert]) -> Solution:
        return Solution(experts, *_solve(experts))

    # Adapters need no memory to learn, so they are kept where too few rows may be withheld to show that they help.
    withheld = model.settings.withheld
    return TrainedMember("adapters", solve, scores, withheld, ADAPTER_WEIGHT, required=withheld < FEW_ROWS)
