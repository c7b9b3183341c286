"""Adam, arranged for steps so small that passes over the weights are a quarter of their time."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

B1 = 0.9
B2 = 0.999
EPSILON = 1e-8
ROOT_EPSILON = 1e-30  # too small to change a step, but the root of zero has no finite gradient


def adam(learning_rate: float) -> optax.GradientTransformation:
    """`optax.adam`, with its state. The bias corrections scale two scalars instead of dividing every weight."""

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        moments, *rest = state
        count = optax.safe_increment(moments.count)
        mu = optax.tree.update_moment(gradients, moments.mu, B1, 1)
        nu = optax.tree.update_moment(gradients, moments.nu, B2, 2)
        # Adding this zero makes the writes wait for the backward pass. Otherwise XLA copies the weights that it reads.
        after_backward = 0 * sum(leaf[0] for leaf in jax.tree.leaves(gradients) if leaf.ndim == 1 and leaf.size)
        correction = jnp.sqrt(-jnp.expm1(count * math.log(B2)))  # 1 - B2**count would lose three digits
        step = learning_rate * correction / (1 - B1**count) + after_backward
        changes = jax.tree.map(lambda m, v: -step * m / (jnp.sqrt(v + ROOT_EPSILON) + EPSILON * correction), mu, nu)
        return changes, (optax.ScaleByAdamState(count, mu, nu), *rest)

    return optax.GradientTransformation(optax.adam(learning_rate).init, update)
