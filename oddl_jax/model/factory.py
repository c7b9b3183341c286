"""From a config to the learner of its method."""

import functools
from contextlib import AbstractContextManager

from oddl_jax import forks
from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels.compiling import keep_compiled_code
from oddl_jax.kernels.devices import on_cpu
from oddl_jax.kernels.trees import is_traced
from oddl_jax.settings.config import Config
from oddl_jax.settings.registry import Method, find_method


def make_learner(config: Config, spec: Spec) -> Learner:
    """Builds the learner of any registered method.

    Args:
      config: names the method, and has its settings.
      spec: the shape of a row, and the number of classes.

    Returns:
      The learner. Its randomness comes from the key given to `init`, not from `config.seed`.
    """
    forks.check()
    keep_compiled_code()
    method = find_method(config.method)
    is_shared = method.built_in and not is_traced(config.flat())
    build = _call_built_in_factory if is_shared else _call_factory
    return build(method, config.override({"seed": 0}), spec)


def device_for(config: Config) -> AbstractContextManager:
    """Keeps a drift method on the CPU. Its steps are tiny, and it would wait for an accelerator at every row."""
    return on_cpu(find_method(config.method).drift)


def _call_factory(method: Method, config: Config, spec: Spec) -> Learner:
    own_settings = () if method.settings is None else (config.method_settings(config.method),)
    learner = method.factory(config, spec, *own_settings)
    if not isinstance(learner, Learner):
        raise OddlError(f"the factory of {config.method} must return a Learner, not {type(learner).__name__}")
    return learner


# Built-in learners hold no state and depend on these arguments alone, so equal ones may share their compiled code.
_call_built_in_factory = functools.lru_cache(maxsize=8)(_call_factory)
