"""The code that only accelerators take, as far as a CPU can check it. Nothing here runs on one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import small_config

from oddl_jax.kernels.stacks import stack
from oddl_jax.learners.gate import Gate
from oddl_jax.learners.interface import Batch
from oddl_jax.learners.methods import expert_model, make_learner
from oddl_jax.run.predictor import log_densities
from oddl_jax.spec import Spec

SPEC, KEY = Spec((8, 8, 3), 4), jax.random.PRNGKey(0)
IMAGES = np.random.default_rng(0).integers(0, 256, (130, *SPEC.shape), np.uint8)
BATCH = Batch(IMAGES[:10], np.arange(10, dtype=np.int32) % 4, np.ones(10, bool))
RESNET = {"expert.classifier": "resnet18", "expert.width": 2, "expert.bfloat16": True}


@pytest.fixture
def pretend(monkeypatch):
    return lambda: monkeypatch.setattr(jax, "default_backend", lambda: "tpu")


def assert_lowers_for_a_tpu(function, *arguments):
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    assert not [word for word in ("xf64>", "<f64>", "callback", "lapack") if word in text]


def test_they_give_what_the_cpu_paths_give(pretend):
    config = small_config("oddl_plus")
    model, gate = expert_model(config, SPEC), Gate(config.gate, SPEC, 10)
    experts = stack([jax.jit(lambda key: model.meet(model.init(key), BATCH))(key) for key in jax.random.split(KEY, 3)])
    extractor = jax.jit(gate._fit)(KEY, BATCH)

    def outputs():
        densities = functools.partial(log_densities.__wrapped__, model, 20, False)
        return jax.jit(lambda x: (gate._features(extractor, x), densities(experts, x)))(IMAGES)

    on_cpu = outputs()
    pretend()
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), outputs(), on_cpu)


@pytest.mark.parametrize("method", ["oddl_s2", "oddl_plus", "mdl_active", "mdl_mixture"])
def test_a_step_uses_only_what_a_tpu_has(method, pretend):
    pretend()
    # The name keeps this learner apart from those that other tests share.
    learner = make_learner(small_config(method, name="tpu", **(RESNET if method == "oddl_s2" else {})), SPEC)
    assert_lowers_for_a_tpu(learner.step, jax.eval_shape(learner.init, KEY).live, BATCH)


def test_the_gate_uses_only_what_a_tpu_has(pretend):
    pretend()
    gate = Gate(small_config("ridge").gate, SPEC, 10)

    def fit_and_solve(rows):
        extractor = gate._fit(KEY, rows)
        return gate._solve(gate._add(gate.init(KEY).sums, extractor, rows), extractor, rows)

    assert_lowers_for_a_tpu(fit_and_solve, jax.tree.map(jnp.asarray, BATCH))
