"""Estimators saved by commit 9d43f2b open with all that they learned. Never rewrite tests/stored/format3.zip.

A folder `MODEL-DATA` learned the rows `first-DATA`. It has that release's `answers` for `test-DATA`, and those after it
had `continued` with `second-DATA`. The weights of the members are fitted anew, so probabilities may differ a little.
"""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, long

from oddl_jax import DriftClassifier, OddlError, OnlineClassifier

SUMS = ["ridge-vectors", "ridge-images", "widened-table"]
MORE_SUMS = ["ridge-table", "balanced-images", "features-long", "fixed-vectors", "weighted-vectors", "densities-texts"]
TRAINED = [
    "networks-vectors",
    "networks-table",
    "trial-images",
    "oddl_s2-vectors",
    "oddl_lora-texts",
    "single_lora-texts",
]
NOISY = ["networks-vectors", "networks-table"]  # their release calibrated them on 100 rows, and today's on all


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format3")
    shutil.unpack_archive(ROOT / "tests" / "stored" / "format3.zip", folder)
    return folder


def rows(stored, name, part):
    (path,) = stored.glob(f"{part}-{name.split('-')[1]}.*")
    if path.suffix == ".npz":
        return tuple(np.load(path).values())
    table = pd.read_csv(path)
    return table.drop(columns="label"), table["label"].to_numpy()


def opened(stored, name):
    return OnlineClassifier.load(stored / name, encoder=stored / "bert" if name.endswith("texts") else None)


def agreement(probabilities, recorded):
    return np.mean(np.asarray(probabilities).argmax(1) == recorded.argmax(1))


@pytest.mark.parametrize("name", [*SUMS, *map(long, MORE_SUMS + TRAINED)])
@pytest.mark.thorough("networks-vectors")
def test_it_gives_the_same_labels_and_continues(stored, name, tmp_path):
    recorded = np.load(stored / name / "recorded.npz")
    x, y = rows(stored, name, "test")
    model = opened(stored, name)
    assert agreement(model.predict_proba(x), recorded["answers"]) >= (0.97 if name in NOISY else 0.98)

    model.partial_fit(*rows(stored, name, "second")).save(tmp_path)
    continued = OnlineClassifier.load(tmp_path, encoder=model.encoder)
    assert continued.score(x, y) > np.mean(model.classes_[recorded["continued"].argmax(1)] == y) - 0.02


@pytest.mark.long
def test_a_drift_model_answers_and_continues_as_it_did(stored):
    recorded = np.load(stored / "drift-table" / "recorded.npz")
    x, _ = rows(stored, "drift-table", "test")
    model = DriftClassifier.load(stored / "drift-table")
    np.testing.assert_allclose(model.predict_proba_many(x), recorded["answers"], atol=0.005)
    model.learn_many(*rows(stored, "drift-table", "second"))
    assert agreement(model.predict_proba_many(x), recorded["continued"]) > 0.95


@pytest.mark.parametrize("name", ["features-long", long("ridge-vectors")])
def test_rows_that_were_learned_without_fingerprints_are_forgotten_once(stored, name):
    x, y = rows(stored, name, "first")
    model = opened(stored, name)
    for row in range(4):
        model.forget(x[[row]], y[[row]])
        with pytest.raises(OddlError, match="forgotten already"):
            model.forget(x[[row]], y[[row]])
    assert model.score(*rows(stored, name, "test")) > 0.85
