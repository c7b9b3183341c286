"""Any Flax module and any Optax optimizer, through `parts.expert_model`."""

import functools
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import FEATURES, SMALL, assert_same, blobs, feed, small_config, start

import oddl_jax
from oddl_jax import OddlError, parts
from oddl_jax.networks.convolution import Conv3x3

KEY = jax.random.PRNGKey(0)
SPEC = parts.Spec((FEATURES,), 4)
X, Y = blobs([0, 1, 2], 200)
BATCH = parts.Batch(X[:16], Y[:16], np.ones(16, bool))


class Stateful(nn.Module):
    outputs: int = 16

    @nn.compact
    def __call__(self, x, train):
        calls = self.variable("counters", "calls", lambda: jnp.int32(0))
        if train and not self.is_initializing():
            calls.value += 1
            x += 0.01 * jax.random.normal(self.make_rng("jitter"), x.shape)
        x = nn.BatchNorm(use_running_average=not train, momentum=0.8)(nn.Dense(16)(x))
        self.sow("intermediates", "hidden", x)
        x = nn.Dropout(0.05, deterministic=not train)(nn.relu(nn.LayerNorm()(x)))
        return nn.Dense(self.outputs, bias_init=nn.initializers.constant(0.25))(x)


def nnx_and_a_class():
    """Flax 0.12.12's NNX cannot be imported under JAX 0.12.2, though its Linen can."""
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class FromNnx(nnx.Module):
        def __init__(self, rngs):
            self.linear = nnx.Linear(FEATURES, 16, rngs=rngs)
            self.norm = nnx.BatchNorm(16, momentum=0.8, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x, train):
            x = self.norm(self.linear(x), use_running_average=not train)
            return self.dropout(nnx.relu(x), deterministic=not train)

    return nnx, FromNnx


KINDS = ("linen", "nnx")


@functools.cache
def networks(kind):
    if kind == "linen":
        return {"backbone": Stateful(), "encoder": Stateful(), "decoder": Stateful(FEATURES)}
    nnx, module = nnx_and_a_class()
    return {"backbone": nnx.bridge.to_linen(module)}


def model_of(**given):
    return parts.expert_model(small_config("oddl_s2"), SPEC, **given)


def started(model):
    return jax.jit(lambda: parts.start_training(model, model.observe(model.init(KEY), BATCH)))()


@pytest.mark.core
def test_initialisers_are_honoured():
    params = jax.jit(model_of(**networks("linen")).init)(KEY).params
    for layers in (params["classifier"]["params"]["backbone"], params["decoder"]["params"]):
        assert (layers["LayerNorm_0"]["scale"] == 1).all() and (layers["Dense_1"]["bias"] == 0.25).all()
    first_kernels = [params[name]["params"]["backbone"]["Dense_0"]["kernel"] for name in ("classifier", "encoder")]
    assert (first_kernels[0] != first_kernels[1]).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.core
def test_training_draws_fresh_noise_and_evaluation_draws_none(kind):
    model = model_of(**networks(kind))
    expert = started(model).expert
    in_training = jax.jit(lambda key: model.training_logits(expert, key, BATCH.x)[0])
    assert_same(in_training(KEY), in_training(KEY))
    assert (in_training(KEY) != in_training(jax.random.PRNGKey(1))).any()
    np.testing.assert_allclose(model.logits(expert, BATCH.x)[:1], model.logits(expert, BATCH.x[:1]), atol=1e-5)


def test_collections_follow_the_real_rows_alone():
    model = model_of(**networks("linen"))
    state = started(model)
    update = jax.jit(lambda batch: parts.train_step(model, state, KEY, batch)[0])
    half = np.arange(16) < 8
    updated = update(BATCH._replace(mask=half))
    assert_same(updated, update(parts.Batch(np.where(half[:, None], BATCH.x, 1e6), BATCH.y, half)))
    assert updated.best.collections["decoder"]["counters"]["calls"] == 1
    means = [e.collections["decoder"]["batch_stats"]["BatchNorm_0"]["mean"] for e in (updated.expert, updated.best)]
    np.testing.assert_allclose(means[1], 10 / 11 * means[0], rtol=1e-5)  # the moving average's first step, from zeros
    assert_same(update(BATCH._replace(mask=np.zeros(16, bool))).expert.collections, state.expert.collections)


OPTIMIZERS = {
    "adamw": optax.adamw(optax.cosine_decay_schedule(0.01, 10), weight_decay=0.1),
    "momentum": optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, momentum=0.9)),
    "plateau": optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau()),
    "accumulating": optax.MultiSteps(optax.sgd(0.1), 2).gradient_transformation(),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_takes_the_steps_that_optax_would(name):
    optimizer = optax.with_extra_args_support(OPTIMIZERS[name])
    model = model_of(optimizer=OPTIMIZERS[name], vae=False)
    state = started(model)

    def loss(params):
        log_probabilities = model.log_probabilities(state.expert.replace(params=params), BATCH.x)
        return -log_probabilities[np.arange(16), BATCH.y].mean()

    @jax.jit
    def by_hand(params, optimizer_state):
        value, gradients = jax.value_and_grad(loss)(params)
        changes, optimizer_state = optimizer.update(gradients, optimizer_state, params, value=value)
        return optax.apply_updates(params, changes), optimizer_state

    ours = jax.jit(lambda state: parts.train_step(model, state, KEY, BATCH)[0])
    expected = state.expert.params, optimizer.init(state.expert.params)
    trained = state
    for _ in range(4):
        expected = by_hand(*expected)
        trained = ours(trained)
    assert loss(trained.expert.params) < loss(state.expert.params)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), trained.expert.params, expected[0])


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough("nnx")
def test_a_mixture_of_them_grows_gains_classes_resumes_and_samples(kind, tmp_path):
    def factory(config, spec):
        model = parts.expert_model(config, spec, optimizer=optax.adamw(0.01), **networks(kind))
        return parts.mixture_learner(config, spec, model=model)

    parts.register_method(kind, factory)
    settings = SMALL | {"expert.updates": 4, "expert.importance_samples": 2}
    model = oddl_jax.OnlineClassifier(kind, settings=settings).fit(X[:355], Y[:355])
    model.save(tmp_path)
    resumed = oddl_jax.OnlineClassifier.load(tmp_path)
    for each in (model, resumed):
        each.partial_fit(X[355:], Y[355:])
    np.testing.assert_array_equal(resumed.predict_proba(X), model.predict_proba(X))
    assert model.model_.expansions and len(model.classes_) == 6 and model.score(X, Y) > 0.9
    assert model.model_.sample(3).shape == (3, FEATURES)


def test_replay_trains_the_classifier_alone():
    model = model_of(backbone=Stateful())
    state = jax.eval_shape(parts.replay_learner(small_config("replay"), SPEC, model=model).init, KEY)
    assert set(state.live.trainee.expert.params) == set(state.live.trainee.expert.collections) == {"classifier"}


class Pair(nn.Module):
    def __call__(self, x, train):
        return x, x


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"backbone": Stateful}, "instance of a Flax Linen module"),
        ({"backbone": Pair()}, r"features of shape \(N, F\)"),
        ({"decoder": Stateful(FEATURES + 1)}, "decoder must return rows"),
    ],
    ids=range(3),
)
def test_a_network_that_does_not_fit_is_named(given, message, tmp_path):
    def factory(config, spec):
        return parts.mixture_learner(config, spec, model=parts.expert_model(config, spec, **given))

    parts.register_method("misfit", factory)
    with pytest.raises(OddlError, match=message):
        oddl_jax.train(oddl_jax.get_config("custom", SMALL | {"method": "misfit"}), tmp_path, data=(X, Y), quiet=True)


@pytest.mark.parametrize(("own", "rows_per_call"), [(True, 10), (False, 30)])
@pytest.mark.core
def test_only_a_users_convolutions_are_stepped_outside_the_cpus_loop(own, rows_per_call):
    class Convolutional(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return (nn.Conv if own else Conv3x3)(2, *[(3, 3)] * own)(x).mean((1, 2))

    def factory(config, spec):
        return parts.replay_learner(config, spec, model=parts.expert_model(config, spec, backbone=Convolutional()))

    parts.register_method("convolutional", factory)
    trainer = start(small_config("convolutional"), shape=(6, 6, 1))
    progress = feed(trainer, np.zeros((30, 6, 6, 1), np.uint8), np.zeros(30, np.int32))
    assert {stretch.rows for stretch in progress} == {rows_per_call} and trainer.learned == 30


@pytest.mark.parametrize(
    ("assemble", "updates"), [(parts.replay_learner, 1), (parts.replay_learner, 2), (parts.mixture_learner, 1)]
)
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the layouts are those of XLA for a CPU")
def test_a_users_convolutions_are_compiled_in_the_cpus_fast_layout(assemble, updates):
    class Convolutional(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Conv(2, (3, 3))(x).mean((1, 2))

    config = small_config("oddl_s2").override({"expert.updates": updates})
    spec = parts.Spec((6, 6, 1), 2)
    learner = assemble(config, spec, model=parts.expert_model(config, spec, backbone=Convolutional()))
    batch = parts.Batch(np.zeros((10, 6, 6, 1), np.uint8), np.zeros(10, np.int32), np.ones(10, bool))
    compiled = jax.jit(learner.step).lower(jax.eval_shape(learner.init, KEY).live, batch).compile()
    assert set(re.findall(r"dim_labels=(\w+)", compiled.as_text())) == {"b01f_01io"}


def test_an_nnx_module_without_its_bridge_is_refused():
    nnx, module = nnx_and_a_class()
    with pytest.raises(OddlError, match="to_linen"):
        started(model_of(backbone=module(nnx.Rngs(0))))
