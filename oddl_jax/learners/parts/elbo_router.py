"""Routing by ELBO: Eq. 19 of Ye and Bors (2025), for each example alone."""

import functools

import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.stacks import Stack, apply_where, map_stack
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Prediction
from oddl_jax.learners.parts.contracts import Router

BLOCK = 25


def affinity(model: ExpertModel, experts: Stack, x: Array) -> Array:
    """Each expert's ELBO, (P, N); −inf for padding, and for an expert that has learned nothing yet."""
    trained = experts.valid & ((experts.items.rows > 0) | (experts.size == 1))
    return jnp.where(trained[:, None], map_stack(lambda expert: model.elbo(expert, x), experts), -jnp.inf)


def consult(model: ExpertModel, experts: Stack, x: Array, asked: Array) -> Array:
    """log p(y | x) from each expert, (P, N, C), where `asked` (P, N); elsewhere its class frequencies."""

    def one_expert(expert: Expert, rows: Array) -> Array:
        prior = jnp.log((expert.class_rows + 1e-6) / (expert.rows + 1))
        default = jnp.broadcast_to(prior, (len(x), len(prior)))
        return apply_where(rows, functools.partial(model.log_probabilities, expert), x, default, BLOCK)

    return map_stack(one_expert, experts, asked)


def elbo_router(model: ExpertModel) -> Router:
    def predict(experts: Stack, x: Array) -> Prediction:
        elbos = affinity(model, experts, x)
        if not model.has_classifier:
            return Prediction(jnp.zeros((len(x), 0)), elbos.T)
        best = elbos.argmax(0)
        opinions = consult(model, experts, x, jnp.arange(experts.capacity)[:, None] == best)
        return Prediction(jnp.exp(opinions[best, jnp.arange(len(x))]), elbos.T)

    return Router(
        init=lambda key: (),
        watch=lambda state, key, batch: (state, batch.mask, jnp.bool(False)),
        tidy=lambda state: state,
        readout=lambda state, experts: experts,
        predict=predict,
    )
