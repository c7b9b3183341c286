import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from oddl_jax import get_config
from oddl_jax.model.trainer import Trainer
from oddl_jax.parts import Spec
from oddl_jax.settings.registry import METHODS

ROOT = Path(__file__).parent.parent
ODDL = [sys.executable, "-m", "oddl_jax"]
SMALL = {
    "memory": 80,
    "expert.width": 16,
    "expert.vae_width": 16,
    "expert.latents": 2,
    "expert.minibatch": 16,
    "expert.learning_rate": 0.01,
    "mixture.check_every": 20,
    "mixture.probes": 16,
    "gate.filters": 8,
}
SMALL_OWN = {
    "er_ace": {"expert.updates": 3},
    "gdumb": {"gdumb.updates": 100},
    "cn_dpm": {"cn_dpm.sleep_updates": 50},
    "ewc": {"ewc.period": 20, "expert.updates": 3},
    "lwf": {"lwf.period": 100, "expert.updates": 3},
    "icarl": {"icarl.period": 100},
    "agem": {"expert.updates": 3},
    "oddl_plus": {"mixture.experts": "networks"},  # as on raw images
}
SMALL_FLAGS = [f"--set={key}={value}" for key, value in SMALL.items()]
FEATURES = 6


def blobs(tasks=(0, 1, 2), rows=300, seed=0):
    """Task t is two Gaussian classes, 2t and 2t + 1, about fixed centres."""
    rng = np.random.default_rng(seed)
    y = np.concatenate([2 * task + rng.integers(0, 2, rows) for task in tasks]).astype(np.int32)
    centres = 4 * np.random.default_rng(99).normal(size=(200, FEATURES))
    return (centres[y] + rng.normal(size=(len(y), FEATURES))).astype(np.float32), y


def small_config(method, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    if METHODS[method].drift:
        return get_config("drift", {"method": method, "stream.batch_size": 10} | changes)
    return get_config("custom", SMALL | SMALL_OWN.get(method, {}) | {"method": method} | changes)


def start(config, classes=16, shape=(FEATURES,)):
    spec = Spec(shape, 0 if METHODS[config.method].labels is False else classes)
    return Trainer.start(config, spec)


def feed(trainer, x, y):
    return list(trainer.learn(x, y * (trainer.spec.num_classes > 0)))


def long(*values):
    """A case of a parametrised test that `make test` leaves to CI."""
    return pytest.param(*values, marks=pytest.mark.long)


def assert_same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    jax.tree.map(np.testing.assert_array_equal, a, b)


def oddl(*arguments):
    """The exit status of `python -m oddl_jax`, run in this process."""
    with mock.patch.object(sys, "argv", ["oddl", *map(str, arguments)]), pytest.raises(SystemExit) as ended:
        runpy.run_module("oddl_jax", run_name="__main__")
    return ended.value.code


def built_in(kind):
    """The names of each "config" or "method", as a new process lists them when it is given an unknown one."""
    message = subprocess.run([*ODDL, "train", f"--{kind}=unknown"], cwd=ROOT, capture_output=True, text=True).stderr
    return re.search(rf"The {kind}s are: ([\w, ]+)", message)[1].split(", ")


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
