"""Whole runs under `vmap` and `grad`, by a setting of the config."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FEATURES, blobs, small_config

from oddl_jax import OddlError, parts

X, Y = blobs([0, 1], rows=30)


def loss(learning_rate):
    """There is room for classes that never come, whose weights get no gradient."""
    config = small_config("replay", expert__learning_rate=learning_rate)
    learner = parts.make_learner(config, parts.Spec((FEATURES,), 8))
    state, _ = parts.scan_learner(learner, learner.init(jax.random.key(0)), parts.make_batches(X, Y, 10))
    return -jnp.log(learner.predict(learner.readout(state), X).probabilities[np.arange(len(Y)), Y]).mean()


@pytest.mark.core
def test_a_learning_rate_can_be_mapped_over_and_differentiated():
    lower, middle, upper = jax.jit(jax.vmap(loss))(jnp.array([0.000999, 0.001, 0.001001])).tolist()
    assert middle == pytest.approx(float(loss(0.001)), rel=1e-4)
    assert float(jax.jit(jax.grad(loss))(0.001)) == pytest.approx((upper - lower) / 0.000002, rel=0.02)


def test_a_setting_that_decides_a_shape_cannot_be_traced():
    with pytest.raises(OddlError, match="memory must be of type int"):
        jax.vmap(lambda rows: small_config("replay", memory=rows).memory)(jnp.arange(2))
