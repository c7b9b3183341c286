"""Models stored by released versions must keep opening. Never rewrite the archives in tests/stored.

Each holds one workdir per learner layout, with rows `x` and the `answers` that its release gave.
"""

import shutil

import numpy as np
import pytest
from helpers import ROOT

import oddl_jax

LAYOUTS = ["oddl_s2", "oddl_u", "oddl_plus", "replay", "ridge", "mdl_passive", "mdl_active", "mdl_mixture"]


@pytest.fixture(scope="module", params=["format1"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    shutil.unpack_archive(ROOT / "tests" / "stored" / f"{request.param}.zip", folder)
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_opens_and_answers_as_it_did(stored, layout):
    model, recorded = oddl_jax.load(stored / layout), np.load(stored / layout / "recorded.npz")
    answers = model.predict_proba(recorded["x"]) if model.labels else model.reconstruct(recorded["x"]) / 255
    np.testing.assert_allclose(answers, recorded["answers"], atol=0.01)


def test_it_learns_on(stored):
    model, x = oddl_jax.DriftClassifier.load(stored / "mdl_mixture"), {"x1": 0.5}
    model.learn_one(x, 7)
    assert set(model.predict_proba_one(x)) == {0, 1, 7}
