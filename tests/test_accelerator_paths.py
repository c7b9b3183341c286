"""The code that only accelerators take, as far as a CPU can check it. Nothing here runs on one."""

import functools
import pkgutil

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import blobs, feed, small_config, start
from tiny_bert import reviews, spec_of

from experiments.low_precision import emulating
from oddl_jax import DriftClassifier, load_encoder, parts
from oddl_jax.core import loop
from oddl_jax.encoders.trainable import TrainableEncoder
from oddl_jax.experiment import accelerators
from oddl_jax.experts.adapters import AdapterModel
from oddl_jax.experts.stacked import log_densities
from oddl_jax.kernels import densities, devices, features, ridge
from oddl_jax.methods.oddl_plus import code_length_rule
from oddl_jax.model.predictor import Predictor
from oddl_jax.model.trainer import Trainer
from oddl_jax.settings.registry import METHODS

SPEC = parts.Spec((8, 8, 3), 4)
KEY = jax.random.PRNGKey(0)
IMAGES = np.random.default_rng(0).integers(0, 256, (130, *SPEC.shape), np.uint8)
BATCH = parts.Batch(IMAGES[:10], np.arange(10, dtype=np.int32) % 4, np.ones(10, bool))
RESNET = {"expert.classifier": "resnet18", "expert.width": 2, "expert.bfloat16": True, "expert.vae": "conv"}
BUILT_IN = [name for name, method in METHODS.items() if method.built_in and not method.trains_encoder]


@pytest.fixture
def pretend(monkeypatch):
    return lambda: monkeypatch.setattr(jax, "default_backend", lambda: "tpu")


def equations(jaxpr, scope=""):
    """Every equation of a traced program, with the names of the modules that it lies in."""
    for equation in jaxpr.eqns:
        names = f"{scope}/{equation.source_info.name_stack}"
        yield equation, names
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner, names)


def check_for_accelerators(function, *arguments):
    """It lowers for both kinds, and outside the networks it multiplies at full precision. Gives its primitives."""
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves))))
    text = jax.export.export(flat, platforms=("tpu", "cuda"))(*leaves).mlir_module()
    assert not [word for word in ("xf64>", "<f64>", "callback", "lapack") if word in text]
    found = list(equations(flat.trace(*leaves).jaxpr.jaxpr))
    rounded = [
        names
        for equation, names in found
        if equation.primitive.name in ("dot_general", "conv_general_dilated")
        and "HIGHEST" not in str(equation.params["precision"])
        and not any(network in names for network in ("WithHead", "Decoder", "Transformer", "adapter_head"))
    ]
    assert not rounded
    return {equation.primitive.name for equation, _ in found}


def traced_readout(method, learner, live):
    if hasattr(live, "router") or method == "cn_dpm":
        return parts.stack([live.prior if method == "cn_dpm" else live.trainee.best])
    return learner.readout(parts.State(live))


@pytest.mark.parametrize("method", [*BUILT_IN, "probabilistic"])
@pytest.mark.long
def test_every_methods_loop_and_prediction_suit_an_accelerator(method, pretend):
    changes = {"oddl_s2": RESNET, "probabilistic": {"mdl.family": "probabilistic"}}.get(method, {})
    method = method.replace("probabilistic", "mdl_active")
    # The name keeps this learner apart from those that other tests share.
    config = small_config(method, name="accelerator", **changes)
    spec = parts.Spec(SPEC.shape, 0 if METHODS[method].labels is False else 4)
    learner = parts.make_learner(config, spec)
    live = jax.eval_shape(learner.init, KEY).live
    # An ensemble's readout runs on the host, and a prediction needs only its shapes.
    readout = learner.readout(learner.init(KEY)) if method in ("ridge", "oddl_plus") else None
    pretend()
    if readout is None:
        check_for_accelerators(functools.partial(traced_readout, method, learner), live)
        readout = jax.eval_shape(functools.partial(traced_readout, method, learner), live)

    def chunk(live, batches):
        stepping = loop.Stepping(learner, prequential=METHODS[method].drift, skips=METHODS[method].drift)
        return loop.run_chunk(stepping, live, parts.State(None), batches, 0, 13)

    batches = parts.make_batches(IMAGES, np.zeros(len(IMAGES)), 10)
    check_for_accelerators(chunk, live, batches)
    # A GPU waits for the host at every branch, and at every turn of a loop whose length is not fixed.
    waits = check_for_accelerators(learner.step, live, BATCH) & {"while", "cond"}
    assert not waits or method == "cn_dpm"  # it waits, to train only the experts that have rows
    check_for_accelerators(learner.predict, readout, BATCH.x)


@pytest.mark.parametrize("method", ["oddl_lora", "single_lora"])
@pytest.mark.long
def test_the_adapters_suit_an_accelerator(method, bert, pretend):
    encoder = TrainableEncoder(load_encoder(bert), 16)
    spec = spec_of(encoder)
    config = small_config(method, name="accelerator")
    learner = parts.make_learner(config, spec)
    batch = parts.Batch(encoder.encode(reviews(["film"], 10)[0]).features, BATCH.y % 2, BATCH.mask)
    state = learner.init(KEY)
    readout = learner.readout(state._replace(live=learner.step(state.live, batch)[0]))
    pretend()
    assert not check_for_accelerators(learner.step, state.live, batch) & {"while", "cond"}
    check_for_accelerators(learner.predict, readout, batch.x)
    model = AdapterModel(config.adapter, spec)
    check_for_accelerators(model._trained, model.start_training(model.init(KEY)), batch, None)


def test_the_kernels_of_the_members_suit_an_accelerator(pretend):
    def solved(images, y, weights):
        filters = features.fit_patch_filters(KEY, images, weights, 4)
        x = jax.vmap(lambda image: features.image_features(filters, image, True))(images)
        h = features.projected_features(features.fit_projection(KEY, x, weights > 0, 12, True), x)
        regression = ridge.solve(ridge.accumulate(ridge.empty_sums(12, 4), h, y, weights), 0.05)
        sums = densities.accumulate(densities.empty_sums(KEY, 12, 4), h, y, weights)
        return ridge.left_out(*regression, h, y), densities.left_out(sums, densities.solve(sums), h, y, weights)

    pretend()
    assert "dot_general" in check_for_accelerators(solved, BATCH.x, BATCH.y, np.ones(10, np.float32))


@pytest.mark.parametrize("method", ["oddl_s2", "oddl_u", "oddl_plus"])
def test_a_review_suits_an_accelerator(method, pretend):
    pretend()
    spec = parts.Spec(SPEC.shape, 0 if method == "oddl_u" else 4)
    mixture = parts.make_learner(small_config(method, name="accelerator"), spec).step.__self__
    state = jax.eval_shape(mixture.init, KEY)

    def review(live, outputs):
        frozen = parts.stack([mixture._freeze(live)])
        return mixture._review(live, frozen, outputs), mixture._initialise(live, frozen), mixture._redundant(frozen)

    assert "dot_general" in check_for_accelerators(review, state.live, state.cache.outputs)


@pytest.mark.long
def test_the_kernels_give_what_the_cpu_paths_give(pretend):
    config = small_config("oddl_plus")
    model = parts.expert_model(config, SPEC)
    gate = parts.gate_member(config, SPEC)
    init = jax.jit(lambda key: model.observe(model.init(key), BATCH))
    experts = parts.stack([init(key) for key in jax.random.split(KEY, 3)])
    rows = parts.WeightedRows(BATCH.x, BATCH.y, np.ones(10, np.float32))
    solution = gate.solve(gate.learn(gate.init(KEY), rows), rows)

    def outputs():
        of_experts = functools.partial(log_densities.__wrapped__, model, 20, False)
        return jax.jit(lambda x: (gate.scores(solution, x), of_experts(experts, x)))(IMAGES)

    on_cpu = outputs()
    pretend()
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), outputs(), on_cpu)


@pytest.mark.long
def test_an_accelerators_step_learns_what_the_cpus_does(pretend):
    x, y = blobs(rows=333)
    on_cpu = start(small_config("oddl_plus"))
    feed(on_cpu, x, y)
    pretend()
    elsewhere = start(small_config("oddl_plus", name="accelerator"))
    feed(elsewhere, x, y)
    assert elsewhere.expansions == on_cpu.expansions
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-3), elsewhere.state, on_cpu.state)


def test_an_accelerator_takes_longer_chunks_and_learns_the_same(pretend):
    images = np.random.default_rng(0).integers(0, 256, (800, 32, 32, 3), np.uint8)
    config, spec = small_config("finetune"), parts.Spec(images.shape[1:], 4)

    def chunks_and_state():
        trainer = Trainer.start(config, spec)
        return [progress.rows for progress in trainer.learn(images, np.arange(800) % 4)], trainer.state

    on_cpu, expected = chunks_and_state()
    pretend()
    elsewhere, state = chunks_and_state()
    assert (on_cpu, elsewhere) == ([340, 340, 120], [800])
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), state, expected)


def test_an_accelerator_stacks_experts_without_the_host(pretend, monkeypatch):
    experts = [{"weights": jnp.full((2, 3), number)} for number in (1.0, 2.0, 3.0)]
    expected = parts.stack(experts)
    pretend()
    monkeypatch.delattr(np, "stack")
    stacked = parts.stack(experts)
    monkeypatch.undo()
    jax.tree.map(np.testing.assert_array_equal, stacked, expected)


@pytest.mark.long
def test_a_drift_method_stays_on_the_cpu(pretend, monkeypatch):
    x, y = blobs(rows=60)

    def answers():
        model = DriftClassifier()
        model.learn_many(x[:50], y[:50])
        model.learn_one(dict(enumerate(x[50])), y[50])
        return model.predict_proba_one(dict(enumerate(x[51]))), np.asarray(model.predict_proba_many(x[52:]))

    def spying(function):
        return lambda *arguments: were_on_accelerator.append(devices.on_accelerator()) or function(*arguments)

    expected = answers()
    pretend()
    were_on_accelerator = []
    for name in ("core.loop.advance", "model.row_stepper._call", "model.predictor.apply_in_chunks"):
        monkeypatch.setattr(f"oddl_jax.{name}", spying(pkgutil.resolve_name(f"oddl_jax.{name}")))
    np.testing.assert_equal(answers(), expected)
    assert len(were_on_accelerator) >= 3 and not any(were_on_accelerator) and devices.on_accelerator()


@pytest.mark.long
def test_an_accelerators_blocks_train_the_same_adapter(bert, pretend):
    encoder = TrainableEncoder(load_encoder(bert), 16)
    x = encoder.encode(reviews(["film"], 90)[0]).features
    rows = parts.Batch(x, np.arange(90, dtype=np.int32) % 2, np.arange(90) < 83)
    settings = small_config("oddl_lora", **{"adapter.minibatch": 40}).adapter

    def logits():
        model = AdapterModel(settings, spec_of(encoder))
        training, _ = model.train(model.start_training(model.init(KEY)), rows, None)
        return model.logits(parts.stack([training.latest]).items, jnp.zeros(90, int), jnp.asarray(x))

    expected = logits()
    pretend()
    np.testing.assert_allclose(logits(), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize(("precision", "error"), [("bfloat16", 2**-8), ("tf32", 2**-11)])
def test_the_emulation_rounds_the_products_that_an_accelerator_would(precision, error):
    a = jnp.full((1, 1), 1 + 0.9 * error)
    with emulating(precision):
        assert jax.jit(lambda a: jax.lax.scan(lambda _, b: (0, b @ b), 0, a[None])[1])(a).item() == 1
        assert jnp.matmul(a, a, precision="highest").item() > 1
    assert (a @ a).item() > 1


@pytest.mark.long
@pytest.mark.thorough
def test_a_changes_price_survives_bfloat16():
    """Far from the origin and nearly collinear, where a covariance from rounded sums is not even positive."""
    rng = np.random.default_rng(0)
    spec = parts.Spec((6, 6, 1), 0)
    model = parts.expert_model(small_config("oddl_plus"), spec)
    expert = model.init(KEY)
    images = 200 + 20 * rng.normal(size=(1050, 1, 1, 1)) + rng.normal(size=(1050, *spec.shape))
    images[1000:, 0] += 10

    def price():
        rule = code_length_rule.code_length_rule(model, 10**6)
        watch = jax.jit(
            lambda x: rule.watch(
                rule.init(), expert, parts.Batch(x, np.zeros(len(x), np.int32), x[:, 0, 0, 0] > 0), None
            )
        )
        return float(code_length_rule.sketch_savings(watch(images[:1000])[0].window, watch(images[1000:])[0].window))

    exact = price()
    with emulating("bfloat16"):
        assert price() == pytest.approx(exact, rel=0.01) and exact > code_length_rule.NEW_EXPERT_BITS


@pytest.mark.parametrize("method", ["oddl_plus", "mdl_mixture"])
@pytest.mark.long
@pytest.mark.thorough("oddl_plus")
def test_a_method_learns_alike_under_bfloat16(method):
    x, y = blobs(rows=400)

    def outcome(name):
        trainer = start(small_config(method, name=name))
        feed(trainer, x, y)
        return trainer.expansions, Predictor(trainer).predict(x[-400:]).probabilities

    expansions, probabilities = outcome("custom" if method == "oddl_plus" else "drift")
    with emulating("bfloat16"):
        rounded_expansions, rounded = outcome("rounded")
    assert rounded_expansions == expansions and np.abs(rounded - probabilities).mean() < 0.002


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"dev/nvidia0": ""}, "an NVIDIA GPU"),
        ({"sys/bus/pci/devices/0/vendor": "0x1ae0\n", "sys/bus/pci/devices/0/device": "0x0063\n"}, "a TPU"),
        ({"sys/bus/pci/devices/0/vendor": "0x1ae0\n", "sys/bus/pci/devices/0/device": "0x0042\n"}, None),
    ],
    ids=["gpu", "tpu", "network card"],
)
def test_an_unused_accelerator_draws_a_warning(files, found, tmp_path, monkeypatch, recwarn):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    accelerators.warn_if_unused(tmp_path)
    assert not recwarn  # the tests ask for the CPU
    monkeypatch.setattr(accelerators, "_cpu_was_chosen", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    accelerators.warn_if_unused(tmp_path)
    assert [f"has {found}," in str(warning.message) for warning in recwarn] == [True] * bool(found)
