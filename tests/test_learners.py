"""One set of checks, run over every learner."""

import jax
import numpy as np
import pytest
from helpers import assert_same, blobs, feed, long, small_config, start

from experiments.suites import OLDER_BASELINES
from oddl_jax import Model, load
from oddl_jax.data.stream import Schema
from oddl_jax.model.predictor import Predictor
from oddl_jax.parts import Batch
from oddl_jax.settings.presets import METHODS
from oddl_jax.storage.workdir import Workdir

ON_VECTORS = [name for name, method in METHODS.items() if method.built_in and not method.trains_encoder]
CONFIGS = {name: small_config(name) for name in ON_VECTORS if name != "shuffled"}
CONFIGS["oddl_s"] = small_config("oddl_s", seed=2)  # with this tiny memory, seed 0 freezes an expert of one class
CONFIGS |= {
    f"{name}-probabilistic": small_config(name, mdl__family="probabilistic") for name in ("mdl_passive", "mdl_active")
}
X, Y = blobs(rows=400)
AS_BENCHMARKED = {"stream.class_weight": "balanced", "gate.rescale": False}  # no benchmark has rows that are rescaled
# What each method answers after one small, seeded run.
PROBES = {
    "cn_dpm": 0.3568, "derpp": 0.4132, "er_ace": 0.5100, "er_aug": 0.4216, "finetune": 0.3654, "gdumb": 0.6078,
    "mdl_active": 0.6357, "mdl_active-probabilistic": 0.7437, "mdl_mixture": 0.7278, "mdl_passive": 0.7242,
    "mdl_passive-probabilistic": 0.7292, "mir": 0.4500, "oddl": 0.3345, "oddl_plus": 0.6665, "oddl_random": 0.3317,
    "oddl_s": 0.2603, "oddl_s2": 0.3225, "oddl_u": -13.3162, "replay": 0.4216, "ridge": 0.6397, "vae_replay": -12.0391,
    "agem": 0.3649, "ewc": 0.3709, "icarl": 0.5316, "lwf": 0.3969, "slda": 0.6248,
}  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore:er_aug can shift")


@pytest.fixture(scope="module", params=[long(name) if name in OLDER_BASELINES else name for name in CONFIGS])
def config(request):
    return CONFIGS[request.param]


@pytest.fixture(scope="module")
def trained(config):
    trainer = start(config)
    feed(trainer, X, Y)
    return trainer


def test_it_learns_the_latest_task(config, trained):
    x, y = blobs([2], 100, seed=1)
    prediction = Predictor(trained).predict(x)
    if METHODS[config.method].labels is False:
        assert prediction.affinity.max(1).mean() > Predictor(trained).predict(x + 10).affinity.max(1).mean() + 5
    else:
        np.testing.assert_allclose(prediction.probabilities.sum(1), 1, rtol=1e-5)
        assert (prediction.probabilities.argmax(1) == y).mean() > 0.9


def test_it_computes_what_its_recorded_runs_computed(config):
    as_benchmarked = config.method in ("ridge", "oddl_plus", "gdumb")
    trainer = start(config.override(AS_BENCHMARKED) if as_benchmarked else config)
    feed(trainer, X[300:600], Y[300:600])
    x, y = blobs([0, 1], 100, seed=1)
    prediction = Predictor(trainer).predict(0.3 * x)
    is_labelled = METHODS[config.method].labels is not False
    probe = prediction.probabilities[np.arange(len(y)), y].mean() if is_labelled else prediction.affinity.max(1).mean()
    name = config.method + "-probabilistic" * (config.mdl.family == "probabilistic")
    advice = "Unless only its random draws differ, raise its number in experiments/staleness.py"
    assert probe == pytest.approx(PROBES[name], rel=5e-3), f"{name} has changed, to {probe:.4f}. {advice}"


def test_the_seed_decides_and_the_cut_of_the_rows_does_not(config, trained):
    again = start(config)
    for rows in np.split(np.arange(len(Y)), [3, 4, 257, 1001]):
        feed(again, X[rows], Y[rows])
    assert_same(again.state, trained.state)
    if not METHODS[config.method].drift and config.method != "slda":  # the others draw no random numbers
        other = start(config.override({"seed": 1}))
        feed(other, X, Y)
        assert any(
            (a != b).any()
            for a, b in zip(*(jax.tree.leaves(Predictor(t).predict(X[:5])) for t in (other, trained)), strict=True)
        )


def test_resuming_changes_nothing(config, trained, tmp_path):
    first = Model.start(config, Schema([], [X.shape[1]]), None, trained.spec)
    feed(first.trainer, X[:707], Y[:707])
    Workdir(tmp_path).save_model(first, {})
    resumed = load(tmp_path).trainer
    feed(resumed, X[707:], Y[707:])
    assert_same(resumed.state, trained.state)
    assert resumed.expansions == trained.expansions


def test_the_pure_functions_take_numpy_arrays(trained):
    learner, state = trained.learner, trained.state
    batch = Batch(X[:10], Y[:10] * (trained.spec.num_classes > 0), np.ones(10, bool))
    assert jax.eval_shape(lambda live: learner.step(live, batch), state.live)[1].signal.shape == ()
    prediction = jax.eval_shape(lambda readout: learner.predict(readout, X[:5]), learner.readout(state))
    assert prediction.probabilities.shape == (5, trained.spec.num_classes)


@pytest.mark.long
@pytest.mark.thorough(but=("replay", "oddl_s2", "ridge", "mdl_mixture"))
def test_jit_equals_eager(config, trained):
    batch = Batch(X[-10:], Y[-10:] * (trained.spec.num_classes > 0), np.ones(10, bool))
    eager, compiled = (
        step(trained.state.live, jax.device_put(batch))
        for step in (trained.learner.step, jax.jit(trained.learner.step))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), eager, compiled)


def test_a_short_last_batch_is_learned_by_a_copy(config, trained):
    trainer = start(config)
    feed(trainer, X[:23], Y[:23])
    before = jax.tree.map(np.array, trainer.state)
    settled, progress = trainer.flushed()
    assert (trainer.learned, trainer.samples_seen, settled.learned, progress.rows) == (20, 23, 23, 3)
    assert_same(trainer.state, before)
    assert not np.isnan(Predictor(trainer).predict(X[:5]).probabilities).any()


def test_a_prediction_does_not_depend_on_the_rest_of_its_batch(trained):
    predictor, order = Predictor(trained), np.random.default_rng(0).permutation(len(X))[:150]
    together = jax.tree.map(lambda values: values[order], predictor.predict(X))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6), together, predictor.predict(X[order])
    )


@pytest.mark.long
@pytest.mark.thorough(but=("replay", "oddl_s2", "oddl_plus", "mdl_mixture"))
def test_batch_size_one(config):
    trainer = start(config.override({"stream.batch_size": 1}))
    progress = feed(trainer, X[:60], Y[:60])
    assert trainer.learned == sum(step.rows for step in progress) == 60
    assert all(np.isfinite(leaf).all() for step in progress for leaf in step.metrics.values())
