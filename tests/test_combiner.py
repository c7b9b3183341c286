"""The combiner against a plain float64 reference."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special

from oddl_jax.kernels import combiner

pytestmark = pytest.mark.core
COUNTS = np.float32([200, 40, 5, 2])


def labelled(seed, rows=500):
    """Labels that follow two members' scores, and the classes' frequencies."""
    rng = np.random.default_rng(seed)
    scores = dict(zip(("first", "second", "noise"), rng.normal(size=(3, rows, 4, 1)) / 3, strict=True))
    logits = (9 * scores["first"] + 4 * scores["second"])[..., 0] + 0.6 * np.log(COUNTS)
    return scores, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def test_the_fit_has_the_shortest_code():
    scores, y = labelled(0)
    importance = np.random.default_rng(1).uniform(0.5, 1.5, len(y))

    def nats(parameters):
        first, second, power, *biases = parameters
        logits = (first * scores["first"] + second * scores["second"])[..., 0] + power * np.log(COUNTS) + biases
        of_label = np.logaddexp(scipy.special.log_softmax(logits, 1)[np.arange(len(y)), y], -12)
        prior = combiner.WEIGHT_PRIOR_STRENGTH * np.log1p(np.square([first / 8 - 1, second - 1])).sum()
        prior += (
            combiner.COUNT_PRIOR_STRENGTH * (power - 1) ** 2 + combiner.BIAS_PRIOR_STRENGTH * np.square(biases).sum()
        )
        return prior - importance @ of_label

    best = scipy.optimize.minimize(nats, [8, 1, 1, 0, 0, 0, 0])
    fitted, length = combiner.fit(combiner.unfitted({"first": [8], "second": [1]}, 1, COUNTS), scores, y, importance)
    found = np.hstack([fitted.weights["first"], fitted.weights["second"], fitted.count_power, fitted.biases])
    np.testing.assert_allclose(found, best.x, rtol=0.01, atol=0.01)
    assert length == pytest.approx(best.fun, abs=0.01)


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("seed", range(3))
def test_only_the_members_that_help_are_selected_whatever_their_scale(seed, scale):
    scores, y = labelled(seed)
    scores["second"] *= scale
    usual = combiner.unfitted(dict.fromkeys(scores, (1,)), 1, COUNTS)
    weights = combiner.select(usual, scores, y, np.ones(len(y))).weights
    assert list(weights) == ["first", "second"] and weights["second"] * scale == pytest.approx(4, rel=0.3)


def test_without_held_out_rows_every_member_keeps_its_usual_weight():
    scores, y = labelled(0)
    usual = combiner.unfitted(dict.fromkeys(scores, (2,)), 1, COUNTS)
    assert combiner.select(usual, scores, y, np.zeros(len(y))) is usual


def test_importance_follows_the_shares_and_no_one_row_decides():
    y, weights = np.array([0] * 9 + [1, 1]), np.arange(11) < 10
    np.testing.assert_allclose(np.bincount(y, combiner.importance(y, weights, np.ones(2))), [1.8, 1.8])
    heavy = combiner.importance(y, np.r_[1e6, np.ones(10)], np.array([1e6 + 8, 2]))
    np.testing.assert_allclose(heavy / heavy[-1], [combiner.LARGEST_IMPORTANCE, *[1] * 10])
    assert not combiner.importance(y, np.zeros(11), np.ones(2)).any()


def test_with_many_classes_the_fit_hardly_depends_on_which_rows_were_sampled():
    y = np.arange(4000) % 80
    scores = 3 * (np.random.default_rng(0).normal(size=(4000, 80)) + 3 * np.eye(80)[y])[..., None]
    usual = combiner.unfitted({"only": [1]}, 1, np.full(80, 50, "f"))
    fits = [combiner.fit(usual, {"only": scores[part]}, y[part], np.ones(800)) for part in np.split(np.arange(1600), 2)]
    first, second = (combiner.logits(fitted, {"only": scores[1600:]}).argmax(1) for fitted, _ in fits)
    assert np.mean(first != second) < 0.008
