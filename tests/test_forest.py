"""The trees of `mdl_mixture`."""

import jax
import numpy as np
import pytest
from helpers import feed, small_config, start

from oddl_jax.kernels import devices


@pytest.mark.long
def test_trees_learn_a_chequered_rule_and_bring_it_back_at_once():
    x = np.random.default_rng(0).random((6200, 6)).astype("f")
    first = (x[:, 0] * 3).astype(int) + (x[:, 1] > 0.3) & 1
    second = (x[:, 2] * 3).astype(int) + (x[:, 3] > 0.7) & 1
    y = np.where(np.arange(len(x)) // 3000 == 1, second, first)

    def hits(trees):
        trainer = start(small_config("mdl_mixture", stream__batch_size=1, mdl__trees=trees), 4, (6,))
        return np.concatenate([progress.predictions for progress in feed(trainer, x, y)]) == y

    with_trees, without = hits(True), hits(False)
    assert with_trees[2000:3000].mean() > max(0.95, without[2000:3000].mean() + 0.05)
    assert with_trees[6040:].mean() > 0.9 > 0.75 > without[6040:].mean()


def test_what_cannot_be_one_kernel_is_compiled_as_usual():
    def function(scale, state, places):
        return scale * jax.numpy.sort(state.at[places].add(1.0))

    call = devices.jit_as_one_kernel(function)
    for _ in range(2):
        assert call(2, jax.numpy.zeros(3), np.array([0, 0, 2])).tolist() == [0, 2, 4]
    assert (function, 2) in devices.NOT_ONE_KERNEL
