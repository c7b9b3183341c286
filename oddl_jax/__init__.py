"""Learning from a stream whose distribution changes, in one pass and without task labels.

The names below, and those of `oddl_jax.parts`, are the public API. They load on first use, so that
importing the package does not import JAX.
"""

import importlib
from typing import Any

from oddl_jax import forks
from oddl_jax.settings.registry import register_built_in_methods

__version__ = "0.4.0"  # its second number is the stored format that it writes

_HOMES = {
    "Config": "settings.config",
    "DriftClassifier": "estimators.drift",
    "DriftRegressor": "estimators.drift",
    "Model": "model.model",
    "OddlError": "errors",
    "OnlineClassifier": "estimators.online",
    "function_encoder": "encoders.functions",
    "get_config": "settings.presets",
    "load": "storage.workdir",
    "load_encoder": "encoders.pretrained",
    "merge": "estimators.merging",
    "solve_analogies": "methods.mdl.analogies",
    "train": "experiment.training",
    "write_report": "report.page",
}
__all__ = list(_HOMES)

forks.watch()
register_built_in_methods()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
