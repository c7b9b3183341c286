"""The headline methods in float32, and with a TPU's products emulated."""

import contextlib
import tempfile
from typing import Any

import oddl_jax
from experiments.low_precision import emulating

RUNS = (("split_mnist", "oddl_s2"), ("split_mnist", "oddl_plus"), ("electricity", "mdl_mixture"))


def _run(config_name: str, method: str, precision: str) -> dict[str, Any]:
    changes = {"method": method} | ({"run.evaluations": 0} if config_name.startswith("split") else {})
    rounding = contextlib.nullcontext() if precision == "float32" else emulating(precision)
    with rounding, tempfile.TemporaryDirectory() as workdir:
        results = oddl_jax.train(oddl_jax.get_config(config_name, changes), workdir, quiet=True)
    return {"accuracy": results["accuracy"], "expansions": results.get("expansions", [])}


def measure() -> dict[str, Any]:
    return {
        f"{config} {method}": {precision: _run(config, method, precision) for precision in ("float32", "bfloat16")}
        for config, method in RUNS
    }
