"""Workers that are forked, as by gunicorn's --preload: they use a model that was only loaded, and they never hang."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, blobs
from test_features import bert  # noqa: F401

from oddl_jax import DriftClassifier, DriftRegressor, OnlineClassifier

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks")]
SETUP = """
import multiprocessing, os, pickle, shutil, sys, numpy as np
os.chdir(sys.argv[1])
x, y = np.load("x.npy"), np.load("y.npy")
row = dict(zip("abcdef", x[0].tolist()))

def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(200)
    child.kill()
    assert child.exitcode == 0

def refuses(*calls):
    import oddl_jax, pytest
    for call in calls:
        with pytest.raises(oddl_jax.OddlError, match="forked after JAX had started.*spawn"):
            call()
"""


@pytest.fixture
def run(tmp_path, bert):  # noqa: F811
    """Runs a program among some saved models."""
    x, y = blobs(rows=20)
    frame = pd.DataFrame(x, columns=list("abcdef"))
    online = OnlineClassifier("ridge", settings={"gate.filters": 8}).fit(x, y)
    online.save(tmp_path / "online")
    encoded = OnlineClassifier("ridge", settings={"gate.filters": 8}, encoder=bert).fit(
        ["card", "loan"] * 5, [0, 1] * 5
    )
    encoded.save(tmp_path / "encoded")
    drift = DriftClassifier(settings={"mdl.trees": False})
    regressor = DriftRegressor(settings={"mdl.trees": False})
    for name, estimator in {"drift": drift, "regressor": regressor}.items():
        estimator.learn_many(frame, y)
        estimator.save(tmp_path / name)
    (tmp_path / "both.pickle").write_bytes(pickle.dumps((online, drift)))
    for name, array in {"x": x, "y": y, "probabilities": online.predict_proba(x)}.items():
        np.save(tmp_path / name, array)
    return lambda program: subprocess.run([sys.executable, "-c", SETUP + program, tmp_path], cwd=ROOT, check=True)


@pytest.mark.long
@pytest.mark.core
def test_loaded_models_work_in_a_child_and_used_ones_refuse(run):
    run("""
import oddl_jax, pytest
from oddl_jax import DriftClassifier, DriftRegressor, OnlineClassifier
model, online = oddl_jax.load("online"), OnlineClassifier.load("online")
encoded = OnlineClassifier.load("encoded")
encoder = oddl_jax.load_encoder(encoded.encoder, cache=False)
with_open_encoder = oddl_jax.load("encoded", encoder=encoder)
drift, regressor = DriftClassifier.load("drift"), DriftRegressor.load("regressor")
unpickled_online, unpickled_drift = pickle.load(open("both.pickle", "rb"))
shutil.rmtree(next(entry for entry in os.scandir("online/checkpoints") if entry.is_dir()))
with pytest.raises(oddl_jax.OddlError, match="damaged"):
    oddl_jax.load("online")

def work():
    for each in (model, online, unpickled_online):
        np.testing.assert_allclose(each.predict_proba(x).max(1), np.load("probabilities.npy").max(1), atol=1e-5)
    for each in (encoded, with_open_encoder):
        assert each.predict(["my card", "my loan"]).tolist() == [0, 1]
    assert drift.predict_proba_one(row) == unpickled_drift.predict_proba_one(row)
    regressor.learn_one(row, regressor.predict_one(row))
    online.partial_fit(x, y).save("later")
    assert OnlineClassifier.load("later").score(x, y) == 1
in_child(work)

model.predict(x), drift.predict_one(row)
in_child(lambda: refuses(
    lambda: model.predict(x), lambda: model.learn(x, y), lambda: model.forget(x[:1], y[:1]), lambda: model.sample(1),
    lambda: online.predict(x), lambda: online.fit(x, y), lambda: online.save("other"), lambda: oddl_jax.load("drift"),
    lambda: drift.predict_one(row), lambda: DriftRegressor().learn_one(row, 1), lambda: oddl_jax.merge([model, model]),
    lambda: oddl_jax.train(oddl_jax.get_config("split_digits"), "run"), lambda: oddl_jax.load_encoder("drift"),
    lambda: oddl_jax.solve_analogies([("a", "b")]), lambda: oddl_jax.write_report("drift"),
    lambda: encoder.encode(["fee"]), lambda: encoded.predict(["cash"]),
))
in_child(lambda: None)
""")


@pytest.mark.long
def test_a_child_that_is_the_first_to_import_the_package_refuses_too():
    program = """
import jax, multiprocessing
jax.numpy.ones(1).block_until_ready()
multiprocessing.get_context("fork").Process(target=lambda: __import__("oddl_jax").load("anything")).start()"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert "forked after JAX had started" in done.stderr
