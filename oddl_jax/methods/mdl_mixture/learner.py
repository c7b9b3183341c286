"""The ensemble, with the members and the mixing for classes or for numbers."""

from oddl_jax.core.learner import Learner, Unused
from oddl_jax.core.spec import Spec
from oddl_jax.methods.mdl_mixture.class_members import class_members
from oddl_jax.methods.mdl_mixture.class_mixing import class_mixing
from oddl_jax.methods.mdl_mixture.ensemble import Mixing, code_length_ensemble
from oddl_jax.methods.mdl_mixture.number_members import number_members
from oddl_jax.methods.mdl_mixture.number_mixing import number_mixing
from oddl_jax.settings.config import Config


def build(config: Config, spec: Spec) -> Learner:
    mixing: Mixing
    if spec.regression:
        mixing = number_mixing(number_members(spec, config.mdl), spec.size, config.mdl.previous_label)
    else:
        balanced = config.stream.class_weight == "balanced"
        members = class_members(spec, config.mdl)
        mixing = class_mixing(members, spec.without_inputs.size, spec.num_classes, balanced, config.mdl.rare_classes)
    unused = Unused("run.quick_compile", "on mdl_mixture, whose step is compiled as one kernel")
    of_classes = [Unused("mdl.rare_classes", "in regression")] if spec.regression else []
    return code_length_ensemble(mixing, spec)._replace(unused=(unused, *of_classes))
