"""The paper's variants, and the mixture on any parts."""

from collections.abc import Callable

from oddl_jax.core.learner import Learner, Unused
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts.factories import expert_model, unused_settings
from oddl_jax.experts.model import ExpertModel
from oddl_jax.methods.oddl import discrepancy_rules, initialisers, policies
from oddl_jax.methods.oddl.contracts import Initialiser, MemoryPolicy
from oddl_jax.methods.oddl.elbo_router import elbo_router
from oddl_jax.methods.oddl.replay_mixture import Parts, ReplayMixture
from oddl_jax.settings.config import Config

_PAPER_VARIANTS: dict[str, tuple[Callable[[], MemoryPolicy], Callable[[ExpertModel], Initialiser]]] = {
    "oddl": (policies.evict_oldest, initialisers.random_weights),
    "oddl_random": (policies.evict_random, initialisers.random_weights),
    "oddl_s": (policies.keep_novel, initialisers.random_weights),
    "oddl_s2": (policies.keep_novel, initialisers.copy_nearest),
    "oddl_u": (policies.evict_oldest, initialisers.copy_nearest),
}


def paper_parts(config: Config, model: ExpertModel, variant: str) -> Parts:
    if variant not in _PAPER_VARIANTS:
        raise OddlError(f"base must be oddl_plus, oddl_lora or one of {', '.join(_PAPER_VARIANTS)}, not {variant!r}")
    policy, initialiser = _PAPER_VARIANTS[variant]
    if variant == "oddl_u":
        rule = discrepancy_rules.reconstruction_discrepancy(config.mixture, model)
    elif config.mixture.reference == "labels":
        rule = discrepancy_rules.label_discrepancy(config.mixture, model)
    else:
        rule = discrepancy_rules.classifier_discrepancy(config.mixture)
    return Parts(rule, policy(), initialiser(model), elbo_router(model))


def assemble(config: Config, model: ExpertModel, parts: Parts, capacity: int) -> Learner:
    """The mixture with a memory of `capacity` rows."""
    unused = (*unused_settings(model), Unused("mixture.experts mixture.trial_rows", "except on oddl_plus"))
    if not (parts.rule.compares or parts.policy.compares):
        unused += (Unused("mixture.loss", "when mixture.reference is labels"),)
    return ReplayMixture(config, model, parts, capacity).as_learner()._replace(unused=unused)


def build(config: Config, spec: Spec) -> Learner:
    model = expert_model(config, spec)
    return assemble(config, model, paper_parts(config, model, config.method), config.memory)
