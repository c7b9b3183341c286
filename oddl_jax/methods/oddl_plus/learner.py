"""The members of `oddl_plus`: the gate with neural experts, or with class densities, words and trees."""

from typing import Any

from oddl_jax.core.learner import Learner, Unused
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts.factories import expert_model, unused_settings
from oddl_jax.experts.model import ExpertModel
from oddl_jax.members.combined import as_router, combined
from oddl_jax.members.densities import density_member
from oddl_jax.members.ensemble import Ensemble
from oddl_jax.members.forests import trees_member
from oddl_jax.members.gate import NARROW_FILTERS, gate_member, is_narrow
from oddl_jax.members.intake import other_columns
from oddl_jax.members.tfidf import text_members
from oddl_jax.methods.oddl import initialisers, policies
from oddl_jax.methods.oddl.elbo_router import elbo_router
from oddl_jax.methods.oddl.learner import assemble
from oddl_jax.methods.oddl.replay_mixture import Parts
from oddl_jax.methods.oddl_plus.code_length_rule import code_length_rule
from oddl_jax.methods.oddl_plus.experts_member import experts_member
from oddl_jax.methods.oddl_plus.trial import on_trial
from oddl_jax.settings.config import Config

MOST_WITHHELD_ROWS = 500


def with_networks(config: Config, model: ExpertModel, replacements: dict[str, Any]) -> Learner:
    """`replacements` are parts by their names. Without labels there is no gate, and rows are routed by ELBO."""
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


def build(config: Config, spec: Spec) -> Learner:
    if spec.inputs:
        raise OddlError("oddl_plus reads only frozen features. To train through the encoder, use oddl_lora")
    experts = config.mixture.experts
    if experts == "networks" or not spec.num_classes or (experts == "auto" and spec.is_image):
        learner = with_networks(config, expert_model(config, spec), {})
        return learner._replace(unused=(*learner.unused, Unused("mixture.trees stream.words", "with neural experts")))
    has_trees = config.mixture.trees and len(other_columns(config, spec)) > 0
    # Trees read single columns already, so dense features add more to them.
    beside_trees = {"gate.filters": config.gate.filters or NARROW_FILTERS, "gate.sparse": False}
    for_gate = config.override(beside_trees) if has_trees and is_narrow(spec) else config
    members = [gate_member(for_gate, spec, beside_densities=True), density_member(spec)._replace(name="experts")]
    members += text_members(config, spec)
    members += [trees_member(config, spec)] if has_trees else []
    of_networks = "expert mixture.window mixture.probes mixture.max_experts mixture.trial_rows"
    unused = Unused(of_networks, "without neural experts. For those, set mixture.experts=networks")
    return combined(config, spec, members, config.memory)._replace(unused=(unused,))
