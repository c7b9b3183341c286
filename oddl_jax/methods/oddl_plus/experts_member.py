"""ODDL's neural experts as a member of an ensemble."""

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.experts.model import Expert, ExpertModel
from oddl_jax.kernels.precise import matmul
from oddl_jax.kernels.stacks import Stack
from oddl_jax.members.contract import Evidence, TrainedMember
from oddl_jax.methods.oddl.elbo_router import affinity, log_probabilities_where

EXPERTS_WEIGHT = 0.3
ELBO_WEIGHT = 0.1  # an ELBO sums over a row's values as if they were independent, so its differences are too large
SHORTLIST = 0.1  # an expert is evaluated if the other members give it this share of the top expert's probability
LEAST_LOG_PROBABILITY = -10.0
LEAST_CLASS_SHARE = 0.01


def experts_member(model: ExpertModel, withheld_rows: int) -> TrainedMember:
    """It has two kinds of score: how well a class's experts model the row, and what their classifiers then say."""

    def scores(experts: Stack[Expert], x: Array, probabilities: Array) -> Evidence:
        elbos = affinity(model, experts, x)
        class_rows = jnp.where(jnp.isfinite(elbos).any(1, keepdims=True), experts.items.class_rows + 1e-3, 1e-30)
        shares = class_rows / class_rows.sum(0)  # p(expert | class), (P, C)
        routing = matmul(shares, probabilities.T)
        shortlisted = (routing >= SHORTLIST * routing.max(0)) | (elbos == elbos.max(0))
        by_expert = log_probabilities_where(model, experts, x, shortlisted)

        # As if each expert's classes had been of one size.
        sizes = jnp.maximum(class_rows / jnp.maximum(class_rows.max(1, keepdims=True), 1), LEAST_CLASS_SHARE)
        classified = jnp.logaddexp(by_expert, LEAST_LOG_PROBABILITY) - jnp.log(sizes)[:, None]
        modelled = ELBO_WEIGHT * jnp.maximum(elbos - elbos.max(0), -1e4)[..., None] + jnp.log(shares)[:, None]
        of_vaes = jax.nn.logsumexp(modelled, 0)
        of_classifiers = jax.nn.logsumexp(modelled + classified, 0) - of_vaes
        by_best_expert = by_expert[elbos.argmax(0), jnp.arange(len(x))]
        return Evidence(jnp.stack([of_classifiers, of_vaes], 2), -elbos.max(0), elbos.T, by_best_expert.argmax(1))

    return TrainedMember("experts", lambda experts: experts, scores, withheld_rows, EXPERTS_WEIGHT)
