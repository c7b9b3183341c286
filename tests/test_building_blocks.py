"""The public kernels and the scan, with no config and no workdir, under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FEATURES, SMALL, assert_same, blobs, feed, small_config, start
from scipy import special

import oddl_jax
from oddl_jax import OddlError, parts

KEY = jax.random.PRNGKey(0)
SPEC = parts.Spec((4, 3, 1), 3)
MODEL = parts.ExpertModel(parts.ExpertSettings(width=8, vae_width=8, latents=2), SPEC, classifier=True, vae=True)
IMAGES = np.random.default_rng(0).uniform(0, 255, (5, *SPEC.shape)).astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=(60, 5, 2)).astype(np.float32)
X, Y = blobs(rows=100)


@pytest.fixture(scope="module")
def experts():
    init = jax.jit(MODEL.init)
    return [init(key) for key in jax.random.split(KEY, 3)]


def reference_bounds(params, x, noise):
    """The ELBO and the IWELBO of the dense Bernoulli VAE, in float64."""

    def network(layers, values):
        for layer in layers[:-1]:
            values = values @ layer["kernel"] + layer["bias"]
            values = values * special.expit(values)
        return values @ layers[-1]["kernel"] + layers[-1]["bias"]

    encoder = params["encoder"]["params"]
    x = x.reshape(len(x), -1) / 255
    mean, log_scale = np.split(network([*encoder["backbone"].values(), encoder["head"]], x), 2, -1)
    z = mean + np.exp(log_scale) * noise
    logits = network(list(params["decoder"]["params"].values()), z)
    fit = (x * special.log_expit(logits) + (1 - x) * special.log_expit(-logits)).sum(-1)
    divergence = 0.5 * (mean**2 + np.exp(2 * log_scale) - 1 - 2 * log_scale).sum(-1)
    log_weights = fit + (0.5 * (noise**2 - z**2) + log_scale).sum(-1)
    return {
        "stacked_elbo": fit.mean(0) - divergence,
        "stacked_iwelbo": special.logsumexp(log_weights, 0) - np.log(len(noise)),
    }


@pytest.mark.parametrize("name", ["stacked_elbo", "stacked_iwelbo"])
def test_stacked_bounds_and_their_gradients_against_float64(name, experts):
    def bounds(params, x):
        stacked = parts.stack([expert.replace(params=own) for expert, own in zip(experts, params, strict=True)])
        return getattr(parts, name)(MODEL, stacked, x, NOISE)[:3]

    def reference(params, x):
        return np.stack([reference_bounds(own, x, NOISE.astype(float))[name] for own in params])

    point = [expert.params for expert in experts], IMAGES
    exact_point = jax.tree.map(lambda leaf: np.asarray(leaf, float), point)
    np.testing.assert_allclose(jax.jit(bounds)(*point), reference(*exact_point), rtol=1e-5)
    by_pair = jax.jit(jax.vmap(bounds, (None, 0)))(point[0], np.stack([IMAGES, 255 - IMAGES]))
    np.testing.assert_allclose(by_pair[1], reference(exact_point[0], 255 - exact_point[1]), rtol=1e-5)

    gradients = jax.jit(jax.grad(lambda point: bounds(*point).sum()))(point)
    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), point)
    ahead, behind = (jax.tree.map(lambda p, d, h=h: p + h * d, exact_point, direction) for h in (1e-6, -1e-6))
    slope = (reference(*ahead).sum() - reference(*behind).sum()) / 2e-6
    assert sum(jax.tree.leaves(jax.tree.map(np.vdot, gradients, direction))) == pytest.approx(slope, rel=1e-3)


def test_the_bernoulli_gradient_is_right_everywhere():
    logits = np.array([[0.0, -0.0, 1e-9, -3, 3, 90, -90]], np.float32)
    x = np.full_like(logits, 0.2)
    slope = jax.grad(lambda logits: parts.bernoulli_log_likelihood(x, logits).sum())
    np.testing.assert_allclose(slope(logits), 0.2 - special.expit(logits.astype(float)), atol=1e-6)
    assert jax.grad(lambda logits: slope(logits).sum())(logits)[0, 0] == pytest.approx(-0.25)


def test_the_stacked_discrepancy_and_its_gradient(experts):
    *frozen, evaluator = experts
    generated = np.broadcast_to(255 - IMAGES, (8, *IMAGES.shape))

    def measure(params, mask):
        arguments = parts.stack(frozen), evaluator.replace(params=params), generated, IMAGES, mask
        return parts.stacked_discrepancy(MODEL.reconstruct, parts.reconstruction_distance, *arguments)[:2]

    def plainly(params, mask):
        def gap(expert, rows):
            outputs = (MODEL.reconstruct(each, rows) for each in (expert, evaluator.replace(params=params)))
            return jnp.square(next(outputs) - next(outputs)).sum(1).mean()

        return jnp.stack([jnp.abs(gap(expert, 255 - IMAGES) - gap(expert, IMAGES[:4])) for expert in frozen])

    with_gradient = [jax.jit(jax.value_and_grad(lambda *given, f=f: f(*given).sum())) for f in (measure, plainly)]
    found, expected = (function(evaluator.params, np.arange(5) < 4) for function in with_gradient)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, expected)
    assert all(
        np.isfinite(leaf).all() for leaf in jax.tree.leaves(with_gradient[0](evaluator.params, np.zeros(5, bool)))
    )


@pytest.mark.long
def test_map_stack_applies_an_experts_function_to_the_frozen_ones():
    trainer = start(small_config("oddl_s2"))
    feed(trainer, X, Y)
    frozen, model = trainer.state.frozen, trainer.learner.experts.model
    found = parts.map_stack(lambda expert: model.code_length(expert, X[:7], Y[:7]), parts.stack(frozen))
    np.testing.assert_allclose(found[0], model.code_length(frozen[0].expert, X[:7], Y[:7]), rtol=1e-5)
    with pytest.raises(OddlError, match="Close over"):
        parts.map_stack(model.elbo, parts.stack(frozen), X[:7])


def test_a_memory_gives_each_row_with_its_extras():
    memory = parts.empty_memory(8, parts.Spec((FEATURES,), 4), {"sum": 0.0})
    batch = parts.Batch(X[:5], Y[:5], np.array([1, 0, 1, 1, 0], bool))
    memory = parts.priority_update(memory, batch, jnp.zeros(8), {"sum": batch.x.sum(1)})
    rows, extras = parts.sample_memory(memory, KEY, 30)
    np.testing.assert_allclose(extras["sum"], rows.x.sum(1), rtol=1e-5)
    assert set(rows.x[:, 0].tolist()) == set(X[[0, 2, 3], 0].tolist())
    with pytest.raises(OddlError, match="extras of shapes"):
        parts.reservoir_update(memory, KEY, batch)


@pytest.mark.long
@pytest.mark.parametrize("method", ["replay", "oddl_s2"])
def test_the_scan_equals_the_runner_and_leaves_its_state_alone(method):
    trainer = start(small_config(method))
    first = trainer.learner.init(KEY)
    scanned, infos = parts.scan_learner(trainer.learner, first, parts.make_batches(X, Y, 10))
    feed(trainer, X, Y)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), scanned, trainer.state)
    assert infos.metrics["loss"].shape == (30,) and bool(scanned.frozen) == (method == "oddl_s2")
    assert_same(first, trainer.learner.init(KEY))


@pytest.mark.long
def test_the_scan_maps_over_seeds_unless_the_learner_grows():
    batches = parts.make_batches(X[:95], Y[:95], 10)

    def losses(method):
        learner = parts.make_learner(small_config(method), parts.Spec((FEATURES,), 16))
        return lambda key: parts.scan_learner(learner, learner.init(key), batches)[1].metrics["loss"]

    keys = jax.random.split(KEY, 2)
    together = jax.jit(jax.vmap(losses("replay")))(keys)
    np.testing.assert_allclose(together[1], losses("replay")(keys[1]), atol=1e-4)
    assert (together[0] != together[1]).all()
    with pytest.raises(OddlError, match="this learner grows"):
        jax.vmap(losses("oddl_s2"))(keys)


@pytest.mark.long
def test_a_fitted_model_works_under_jit_and_grad():
    estimator = oddl_jax.OnlineClassifier(settings=SMALL).fit(X[:295], Y[:295])
    for function in (estimator.score_samples, estimator.predict_proba, estimator.model_.score_samples):
        traced = jax.jit(function)(X[:7])  # first, so that the model's lazy parts are made while tracing
        np.testing.assert_allclose(traced, function(X[:7]), rtol=1e-4, atol=1e-5)
    slope = jax.jit(jax.grad(lambda x: estimator.score_samples(x).sum()))(X[:7])
    assert (estimator.score_samples(X[:7] + 0.01 * np.asarray(slope)) > estimator.score_samples(X[:7])).all()
    for function in (estimator.predict, estimator.model_.reconstruct):
        with pytest.raises(OddlError, match="cannot be traced"):
            jax.jit(function)(X[:7])


def test_a_memory_keeps_the_numbers_of_a_regression():
    memory = parts.empty_memory(2, parts.Spec((1,), 0, regression=True))
    batch = parts.Batch(np.zeros((2, 1), "f"), np.float32([0.5, 1.75]), np.ones(2, bool))
    assert parts.reservoir_update(memory, jax.random.key(0), batch).y.tolist() == [0.5, 1.75]


def test_too_few_batches_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        parts.make_batches(np.zeros((5, 1)), np.zeros(5), 2, count=2)


@pytest.mark.parametrize("count", [6, 5])
def test_batches_keep_their_rows_when_the_caller_reuses_its_array(count):
    x = np.ones((count, 2), np.float32)
    batches = parts.make_batches(x, np.zeros(count, np.int32), 3)
    x[:] = 0
    assert batches.x.sum() == 2 * count
