"""`oddl_plus` with neural experts: ODDL's mixture, whose router is the gate."""

from typing import Any

from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.experts.factories import expert_model, unused_settings
from oddl_jax.experts.model import ExpertModel
from oddl_jax.members.ensemble import Ensemble
from oddl_jax.members.gate import gate_member
from oddl_jax.members.router import as_router
from oddl_jax.methods.oddl import initialisers, policies
from oddl_jax.methods.oddl.elbo_router import elbo_router
from oddl_jax.methods.oddl.learner import assemble
from oddl_jax.methods.oddl.replay_mixture import Parts
from oddl_jax.methods.oddl_plus.code_length_rule import code_length_rule
from oddl_jax.methods.oddl_plus.experts_member import experts_member
from oddl_jax.methods.oddl_plus.trial import on_trial
from oddl_jax.settings.config import Config

MOST_WITHHELD_ROWS = 500


def with_networks(config: Config, spec: Spec, model: ExpertModel | None, replacements: dict[str, Any]) -> Learner:
    """`replacements` are parts by their names. Without labels there is no gate, and rows are routed by ELBO."""
    model = model or expert_model(config, spec)
    rule = code_length_rule(model, config.mixture.window)
    parts = Parts(rule, policies.evict_random(), initialisers.copy_nearest(model), elbo_router(model))
    parts = parts._replace(**replacements)
    withheld_rows = min(max(config.memory // 4, 1), MOST_WITHHELD_ROWS) * model.has_classifier
    capacity = max(config.memory - withheld_rows, 1)
    if not model.has_classifier or "router" in replacements:
        return assemble(config, model, parts, capacity)

    trial_rows = config.mixture.trial_rows
    members: list = [gate_member(config, model.spec), experts_member(model, withheld_rows)]
    router = as_router(Ensemble(config, model.spec, members), on_trial=trial_rows > 0)
    learner = assemble(config, model, parts._replace(router=router), capacity)._replace(unused=unused_settings(model))
    return on_trial(learner, router, trial_rows) if trial_rows else learner
