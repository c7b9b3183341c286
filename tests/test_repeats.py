"""Copies of rows count as weights do, so that they cannot pass for evidence about new rows."""

import itertools

import numpy as np
import pytest
from helpers import long
from sklearn.metrics import log_loss

from oddl_jax import OnlineClassifier

SMALL = {"gate.filters": 8, "memory": 200}


def noisy(count, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 8))
    return x, (x[:, 0] + random.logistic(size=count) > 1).astype(int)


X, Y = noisy(400, seed=0)
TEST_X, TEST_Y = noisy(1000, seed=1)
COPIES = {
    "two epochs": np.full(400, 2),
    "a class three times": np.where(Y, 3, 1),
    "a class at random": 1 + Y * np.random.default_rng(0).poisson(3, 400),
}


@pytest.mark.parametrize("kind", ["two epochs", long("a class three times"), long("a class at random")])
def test_copies_give_what_weights_give(kind):
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(400), COPIES[kind]))
    copied = OnlineClassifier(settings=SMALL).fit(X[rows], Y[rows]).predict_proba(TEST_X)
    weighted = OnlineClassifier(settings=SMALL).fit(X, Y, COPIES[kind]).predict_proba(TEST_X)
    assert np.abs(copied - weighted).mean() < 0.04
    assert log_loss(TEST_Y, copied) < 1.03 * log_loss(TEST_Y, weighted)


@pytest.mark.long
def test_copies_that_the_sample_lacks_are_left_out_too():
    model = OnlineClassifier(settings=SMALL | {"gate.filters": 64, "memory": 100}, encoder=np.asarray)
    losses = [log_loss(TEST_Y, model.partial_fit(X, Y).predict_proba(TEST_X)) for _ in range(5)]
    assert max(losses) < 1.1 * losses[0]


@pytest.mark.long
def test_rows_that_must_recur_are_memorised():
    x = np.array(list(itertools.product([0.0, 1.0], repeat=8)))
    parity = x.sum(1).astype(int) % 2
    assert OnlineClassifier(settings=SMALL).fit(np.tile(x, (8, 1)), np.tile(parity, 8)).score(x, parity) == 1


@pytest.mark.long
@pytest.mark.parametrize("share", [1, 0.3])
def test_heavy_rows_are_not_fitted_too_closely_to_be_left_out(share):
    x, test_x = (np.hstack([rows, np.random.default_rng(2).normal(size=(len(rows), 60))]) for rows in (X, TEST_X))
    weights = np.where(np.arange(400) < share * 400, 1e4, 1)
    model = OnlineClassifier("ridge").fit(x, Y, weights)
    assert log_loss(TEST_Y, model.predict_proba(test_x)) < np.log(2)
