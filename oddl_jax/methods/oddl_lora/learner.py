"""The members of `oddl_lora`: the gate and the class densities on frozen features, and the adapters."""

from typing import Any

from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts.adapters import AdapterModel
from oddl_jax.members.densities import density_member
from oddl_jax.members.ensemble import Ensemble
from oddl_jax.members.gate import gate_member
from oddl_jax.members.router import as_router
from oddl_jax.members.tfidf import text_members
from oddl_jax.methods.oddl.contracts import ExpansionRule, Initialiser, ReviewContext, Router
from oddl_jax.methods.oddl_lora import experts
from oddl_jax.methods.oddl_lora.adapters_member import Route, adapters_member
from oddl_jax.methods.oddl_lora.mean_shift_rule import mean_shift_rule
from oddl_jax.methods.oddl_lora.mixture import AdapterMixture
from oddl_jax.settings.config import Config


def adapter_router(config: Config, spec: Spec, route: Route | None = None) -> Router:
    """Builds the router of `oddl_lora`, which combines the gate, the class densities and one adapter for each row.

    Args:
      config: gives the settings `gate`, `adapter` and `memory`.
      spec: that of a method that trains through its encoder.
      route: `route(experts, x, probabilities)` returns (N,) the index of each row's expert, under `jit`. It is given a
        `Stack` of every `AdapterExpert`, the rows x, and the (N, C) probabilities that the frozen features give. By
        default it is the likeliest expert under those probabilities and the experts' densities.

    Returns:
      The router, for `mixture_learner` with the base `oddl_lora`.
    """
    adapters = adapters_member(AdapterModel(config.adapter, spec), route)
    members: list = [gate_member(config, spec, beside_densities=True), density_member(spec), adapters]
    members += text_members(config, spec)
    return as_router(Ensemble(config, spec, members, config.memory))


def build(
    config: Config,
    spec: Spec,
    rule: ExpansionRule | None = None,
    initialiser: Initialiser | None = None,
    router: Router | None = None,
) -> Learner:
    model = AdapterModel(config.adapter, spec)

    def pretrained(context: ReviewContext) -> Any:
        return experts.untrained(spec, model.init(context.key))

    rule = rule or mean_shift_rule(config, spec)
    if rule.compares:
        raise OddlError("the experts of oddl_lora generate no rows, so its rule cannot set `compares`")
    return AdapterMixture(
        config, model, rule, initialiser or pretrained, router or adapter_router(config, spec)
    ).as_learner()
