"""Each way of compiling a step, end to end, with XLA's optimiser on. The other tests turn it off to save time."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.long]

ONE_KERNEL = """
import numpy as np
import oddl_jax
from oddl_jax.kernels import devices

x = np.random.default_rng(0).normal(size=(900, 4))
y = x[:, 0] * x[:, 1] > 0
singly, in_bulk = oddl_jax.DriftClassifier(), oddl_jax.DriftClassifier()
for row, label in zip(x[:700].tolist(), y.tolist()):
    singly.predict_one(dict(enumerate(row)))
    singly.learn_one(dict(enumerate(row)), label)
in_bulk.learn_many(x[:700], y[:700])
assert not devices.NOT_ONE_KERNEL, "XLA refused to compile a step as one kernel"
one, other = (model.predict_proba_many(x[700:]) for model in (singly, in_bulk))
assert (one - other).abs().mean().max() < 0.02 and np.mean(one.idxmax(axis=1) == y[700:]) > 0.9
"""
QUICK_COMPILE = """
import oddl_jax

assert oddl_jax.train(oddl_jax.get_config("split_digits"), "run", quiet=True)["accuracy"] > 80
"""
OPTIMISED_LOOP = """
import sys
from sklearn.datasets import load_digits
import oddl_jax

x, y = load_digits(return_X_y=True)
order = y[:1400].argsort(kind="stable")
assert oddl_jax.OnlineClassifier().fit(x[order], y[order]).score(x[1400:], y[1400:]) > 0.94
assert not {"flax", "optax"} & set(sys.modules), "a table's first fit would wait for them"
"""


@pytest.mark.parametrize("script", [ONE_KERNEL, QUICK_COMPILE, OPTIMISED_LOOP], ids=["one kernel", "quick", "loop"])
def test_it_learns_with_the_compilers_own_settings(script, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"} | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
