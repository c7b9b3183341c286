"""The public API for research: write a learner or one part of the mixture, and register it as a method."""

from oddl_jax.errors import OddlError
from oddl_jax.kernels.stacks import map_stack
from oddl_jax.learners.expert import ExpertModel
from oddl_jax.learners.interface import Batch, Info, Learner, Prediction, State
from oddl_jax.learners.methods import FACTORIES, Factory, expert_model, make_learner, mixture_learner
from oddl_jax.learners.parts.contracts import ExpansionRule, MemoryPolicy, Router, Scene, Verdict, Watch
from oddl_jax.presets import METHODS, Method
from oddl_jax.spec import Spec

__all__ = [
    "Batch",
    "ExpansionRule",
    "ExpertModel",
    "Info",
    "Learner",
    "MemoryPolicy",
    "Prediction",
    "Router",
    "Scene",
    "Spec",
    "State",
    "Verdict",
    "Watch",
    "expert_model",
    "make_learner",
    "map_stack",
    "mixture_learner",
    "register_method",
]
_BUILT_IN = frozenset(METHODS)


def register_method(name: str, factory: Factory, *, drift: bool = False) -> None:
    """Makes `factory(config, spec)` available as `method=name`. A `drift` method predicts in its step."""
    if name in _BUILT_IN:
        raise OddlError(f"{name} is a built-in method; choose another name")
    METHODS[name], FACTORIES[name] = Method("a registered method", labels=None, drift=drift), factory
