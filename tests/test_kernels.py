"""Kernels against plain float64 references."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import Ridge

from oddl_jax.kernels import discrepancy, likelihood, ridge, scaling, stacks

pytestmark = pytest.mark.core
seeds = pytest.mark.parametrize("seed", range(3))


@seeds
@pytest.mark.parametrize(
    ("name", "loss"), [("class_distance", lambda a, b: abs(a - b)), ("disagreement", lambda a, b: a != b)]
)
def test_discrepancy_and_novelty(seed, name, loss):
    rng = np.random.default_rng(seed)
    own, active_generated, frozen, active = (rng.integers(0, 10, shape) for shape in [(4, 7), (4, 7), (4, 20), 20])
    filled, valid, partner = np.arange(20) < 13, np.arange(4) < 3, rng.integers(0, 7, 20)
    losses = discrepancy.LOSSES[name](own, active_generated), discrepancy.LOSSES[name](frozen, active)
    expected = [
        abs(np.mean(loss(own[t], active_generated[t])) - np.mean(loss(frozen[t, :13], active[:13]))) for t in range(4)
    ]
    np.testing.assert_allclose(jax.jit(discrepancy.discrepancy)(*losses, filled), expected, atol=1e-6)
    novelty = [
        np.mean(
            [
                abs(float(loss(frozen[t, m], active[m])) - loss(own[t, partner[m]], active_generated[t, partner[m]]))
                for t in range(3)
            ]
        )
        for m in range(20)
    ]
    np.testing.assert_allclose(jax.jit(discrepancy.novelty)(*losses, partner, valid), novelty, atol=1e-6)


def test_expansion_test_ignores_padding():
    values, valid = jnp.array([0.5, 0.25, 0.0]), jnp.array([True, True, False])
    assert tuple(discrepancy.expansion_test(values, valid, 0.25)) == (True, 0.25)
    assert not discrepancy.expansion_test(values, valid, 0.26)[0]


def test_most_redundant_is_the_covered_one_of_the_closest_pair():
    costs = jnp.array([[0.0, 9, 9, 0], [9, 0, 1, 0], [9, 3, 0, 0], [0, 0, 0, 0]])
    assert discrepancy.most_redundant(costs, jnp.arange(4) < 3) == 2


@seeds
def test_likelihoods_and_elbo(seed):
    rng = np.random.default_rng(seed)
    x, logits = rng.random((5, 8)), 20 * rng.normal(size=(5, 8))
    expected = (x * special.log_expit(logits) + (1 - x) * special.log_expit(-logits)).sum(1)
    np.testing.assert_allclose(likelihood.bernoulli_log_likelihood(x, logits), expected, rtol=1e-5)
    weights, mean, log_scale, noise = (rng.normal(size=shape) for shape in [(2, 8), (5, 2), (5, 2), (3, 5, 2)])
    z, scale = mean + np.exp(log_scale) * noise, np.exp(log_scale)
    divergence = (np.log(1 / scale) + (scale**2 + mean**2) / 2 - 0.5).sum(1)
    expected = stats.norm.logpdf(x, z @ weights, 0.5).sum(-1).mean(0) - divergence
    found = likelihood.elbo(
        lambda z: likelihood.gaussian_log_likelihood(x, z @ weights, np.log(0.5)), mean, log_scale, noise
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_iwelbo_reaches_the_known_likelihood_of_linear_gaussian_experts():
    rng = np.random.default_rng(0)
    experts, x = rng.normal(size=(3, 2, 5)), rng.normal(size=(6, 5))
    exact = np.array([stats.multivariate_normal(cov=w.T @ w + np.eye(5)).logpdf(x) for w in experts])

    def bound(weights, samples):
        mean = x @ weights.T @ jnp.linalg.inv(weights @ weights.T + jnp.eye(2)) + 0.3  # a poor posterior on purpose
        noise = jax.random.normal(jax.random.PRNGKey(0), (samples, 6, 2))
        return likelihood.iwelbo(
            lambda z: likelihood.gaussian_log_likelihood(x, z @ weights, 0.0), mean, 0 * mean - 0.3, noise
        )

    close = jax.jit(jax.vmap(lambda w: bound(w, 1000)))(experts)
    np.testing.assert_allclose(close, exact, atol=0.15)
    assert jax.vmap(lambda w: bound(w, 1))(experts).mean() < exact.mean() - 0.3
    mixed = likelihood.mixture_log_likelihood(exact, jnp.array([30, 10, 0]))
    np.testing.assert_allclose(mixed, np.log(0.75 * np.exp(exact[0]) + 0.25 * np.exp(exact[1])), rtol=1e-5)


@seeds
def test_ridge_equals_the_batch_solution_in_any_order_and_leaves_out_exactly(seed):
    rng = np.random.default_rng(seed)
    h, y = rng.normal(size=(60, 13)), rng.integers(0, 3, 60)
    sums = ridge.empty_sums(13, 4)
    for rows in rng.permutation(60).reshape(3, 20):
        sums = ridge.accumulate(sums, h[rows], y[rows], rows < 50)
    h, y = h[:50], y[:50]
    solution, factor = ridge.solve(sums, 0.3)
    reference, targets = Ridge(alpha=0.3 * h.var(0).sum()), np.eye(4)[y]
    np.testing.assert_allclose(ridge.fitted(solution, h), reference.fit(h, targets).predict(h), atol=1e-4)
    without_first = reference.fit(h[1:], targets[1:]).predict(h[:1])
    np.testing.assert_allclose(ridge.left_out(solution, factor, h[:1], y[:1]), without_first, atol=1e-4)
    assert (ridge.class_scores(solution, ridge.fitted(solution, h)).argmax(1) < 3).all()


@pytest.mark.parametrize("unit", [1e-20, 1.0, 1e25])
def test_moments_match_numpy_at_any_scale_with_missing_values(unit):
    rng = np.random.default_rng(0)
    x = (unit * (5 + rng.normal(size=(40, 3)))).astype(np.float32)
    x[:, 2] = unit
    x[rng.random(x.shape) < 0.2] = np.nan
    moments = scaling.empty_moments(3)
    for rows in np.arange(40).reshape(10, 4):
        moments = scaling.update_moments(moments, x[rows], rows < 38)
    np.testing.assert_allclose(moments.mean, np.nanmean(x[:38].astype(float), 0), rtol=1e-5)
    np.testing.assert_allclose(moments.deviation, np.nanstd(x[:38].astype(float), 0), rtol=1e-4)
    row = np.float32(unit) * np.array([[9, 2, 3]], np.float32)
    squashed = scaling.squash(moments, row)
    np.testing.assert_allclose(scaling.unsquash(moments, squashed), row, rtol=1e-4)
    slopes = (scaling.squash(moments, 1.001 * row) - squashed) / 0.001
    expected = np.log(np.asarray(slopes, float) / row.astype(float)).sum()
    np.testing.assert_allclose(scaling.squash_log_jacobian(moments, squashed), [expected], atol=0.02)


@pytest.mark.parametrize("count", [1, 3, 9])
def test_vmap_and_loop_over_a_stack_agree(count):
    stacked = stacks.stack([{"w": jnp.full(2, i + 1.0)} for i in range(count)])
    assert stacked.capacity == (8 if count <= 8 else 16)
    for batched in (True, False):
        found = stacks.map_stack(lambda expert: expert["w"].sum(), stacked, batched=batched)
        np.testing.assert_array_equal(found[:count], 2 * np.arange(1, count + 1))


@seeds
def test_apply_where_touches_only_the_needed_rows(seed):
    needed, x = np.random.default_rng(seed).random(23) < seed / 2, jnp.arange(23.0)
    np.testing.assert_array_equal(stacks.apply_where(needed, jnp.square, x, -x, 5), np.where(needed, x**2, -x))
