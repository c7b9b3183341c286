import jax
import numpy as np
import pytest

from oddl_jax.kernels import scaling

ROWS = 1000
FEATURES = 40  # independent trials


def clean(seed=0):
    return np.random.default_rng(seed).normal(50, 10, (ROWS, FEATURES)).astype(np.float32)


def fitted(update, *blocks):
    moments = scaling.empty_moments(FEATURES)
    for x in blocks:
        moments = jax.jit(update)(moments, x, np.ones(ROWS, bool))
    return moments


@pytest.mark.parametrize("update", [scaling.update_moments, scaling.follow_moments])
class TestBothUpdates:
    def test_clean_values_give_the_plain_moments(self, update):
        x = clean()
        x[:, :10] = np.random.default_rng(1).random((ROWS, 10)) < 0.01
        moments = fitted(update, x)
        np.testing.assert_allclose(moments.mean, x.astype(float).mean(0), rtol=2e-3)
        np.testing.assert_allclose(moments.deviation, x.astype(float).std(0), rtol=2e-2)

    @pytest.mark.parametrize("wild", [99999, -999, 1e20])
    @pytest.mark.parametrize("rows", [[0], [3], [100], [999], slice(7, None, 20)], ids=str)
    def test_wild_values_leave_the_scale_near_the_clean_one(self, update, wild, rows):
        x = clean()
        x[rows] = wild
        moments = fitted(update, x)
        apart = np.diff(scaling.squash(moments, np.float32([[40], [60]])), axis=0)
        assert np.all((apart > 0.8) & (apart < 2.5))  # 1.9 on clean values
        assert np.abs(moments.mean - 50).max() < 10


@pytest.mark.parametrize(("factor", "offset"), [(1000, 0), (0.001, 0), (1, 273), (1000, -50_000)])
def test_a_change_of_units_fades(factor, offset):
    moments = fitted(scaling.follow_moments, *[clean(seed) for seed in range(5)], factor * clean(5) + offset)
    scores = np.asarray(scaling.standardise(moments, factor * clean(6) + offset, 6))
    assert np.abs(scores.mean(0)).max() < 1
    assert np.all((scores.std(0) > 0.3) & (scores.std(0) < 2))
