import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from oddl_jax import OnlineClassifier
from oddl_jax.kernels import compiling

FIT = "import numpy as np, oddl_jax; oddl_jax.DriftClassifier().learn_many(np.eye(2), [0, 1])"


@pytest.mark.core
def test_quick_compiling_works_inside_other_transformations():
    square = compiling.jit(jnp.square)
    three = jnp.float32(3)
    with compiling.quickly():
        assert square(three) == jax.jit(lambda: square(three))() == 9
        assert jax.grad(square)(three) == 6


@pytest.mark.core
def test_an_option_that_xla_does_not_know_is_left_out(monkeypatch):
    monkeypatch.setattr(compiling, "_QUICK", {"xla_dropped_long_ago": False, "xla_backend_optimization_level": 1})
    assert compiling._known_options.__wrapped__() == {"xla_backend_optimization_level": 1}


@pytest.mark.long
@pytest.mark.parametrize("method", ["ridge", "oddl_plus"])
@pytest.mark.thorough("ridge")
def test_a_model_of_few_rows_is_the_same_without_its_padding(method):
    """Rows are padded to 256, or if there are more to 1,000. So copies of them change the padding alone."""
    y = np.arange(94) % 3
    x = np.random.default_rng(0).normal(size=(94, 6)) + np.eye(6)[y]

    fixed_penalty = {"gate.ridge": 0.05}  # a row that has copies cannot be left out

    def scores(copies):
        model = OnlineClassifier(method, settings=fixed_penalty, encoder=lambda rows: rows, class_weight="balanced")
        model.fit(x[:64].repeat(copies, 0), y[:64].repeat(copies), sample_weight=20 / copies)
        if method == "oddl_plus":
            return model.novelty(x[64:])
        return scipy.stats.zscore(np.diff(np.log(model.predict_proba(x[64:]))))  # whatever their calibration

    for copies in (1, 5):
        np.testing.assert_allclose(scores(copies), scores(4), rtol=1e-3, atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("chosen", "folders"),
    [({}, ["oddl_jax"]), ({"JAX_COMPILATION_CACHE_DIR": "own"}, ["own"]), ({"JAX_ENABLE_COMPILATION_CACHE": "0"}, [])],
)
def test_the_library_keeps_compiled_code_unless_the_user_has_chosen_otherwise(tmp_path, chosen, folders):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), **chosen}
    subprocess.run([sys.executable, "-c", FIT], cwd=tmp_path, env=environment, check=True)
    assert sorted({entry.relative_to(tmp_path).parts[0] for entry in tmp_path.rglob("*-cache")}) == folders


@pytest.mark.slow
def test_the_cache_of_compiled_code_loses_broken_entries_and_has_a_limit(tmp_path):
    folder = tmp_path / "oddl_jax" / "compiled"
    folder.mkdir(parents=True)
    sizes = {"newest": 100, "empty": 0, "cut": 4096, "large": 400_000_001, "oldest": 400_000_001}
    for age, (name, size) in enumerate(sizes.items()):
        with (folder / f"{name}-cache").open("wb") as file:
            file.truncate(size)
        os.utime(file.name, (1000 - age, 1000 - age))
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    program = "from oddl_jax.kernels import compiling; compiling.keep_compiled_code()"
    subprocess.run([sys.executable, "-c", program], env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert sorted(os.listdir(folder)) == ["large-cache", "newest-cache"]
