"""The members of `oddl_plus`: the gate with neural experts, or with class densities, words and trees."""

from oddl_jax.core.learner import Learner, Unused
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.members.combined import combined
from oddl_jax.members.densities import density_member
from oddl_jax.members.forests import trees_member
from oddl_jax.members.gate import NARROW_FILTERS, gate_member, is_narrow
from oddl_jax.members.intake import other_columns
from oddl_jax.members.tfidf import text_members
from oddl_jax.settings.config import Config


def build(config: Config, spec: Spec) -> Learner:
    if spec.inputs:
        raise OddlError("oddl_plus reads only frozen features. To train through the encoder, use oddl_lora")
    experts = config.mixture.experts
    if experts == "networks" or not spec.num_classes or (experts == "auto" and spec.is_image):
        from oddl_jax.methods.oddl_plus.networks import with_networks  # Flax and Optax take a while to import

        learner = with_networks(config, spec, None, {})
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
