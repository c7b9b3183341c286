"""Either algorithm on either family, behind an online standardisation."""

from typing import Any

from oddl_jax.core.learner import Learner, Unused
from oddl_jax.core.spec import Spec
from oddl_jax.methods.mdl.active import active
from oddl_jax.methods.mdl.passive import passive
from oddl_jax.methods.mdl.probabilistic import probabilistic_family
from oddl_jax.methods.mdl.prototypes import prototype_family
from oddl_jax.methods.mdl.scaled import standardised
from oddl_jax.settings.config import Config


def build(config: Config, spec: Spec) -> Learner:
    settings = config.mdl
    unused = [Unused("mdl.window", "unless mdl.association is window")] * (settings.association != "window")
    family: Any
    if settings.family == "prototypes":
        family = prototype_family(spec.size, spec.num_classes, settings.prototypes)
    else:
        family = probabilistic_family(spec.size, spec.num_classes)
        unused.append(Unused("mdl.prototypes", "unless mdl.family is prototypes"))
    algorithm = active if config.method == "mdl_active" else passive
    return standardised(algorithm(family, settings), spec.size)._replace(unused=tuple(unused))
