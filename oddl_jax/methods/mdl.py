"""The two algorithms of Murena et al. (2017), each over either family of models."""

from typing import TYPE_CHECKING

from oddl_jax.registry import register_method
from oddl_jax.settings import Config
from oddl_jax.spec import Spec

if TYPE_CHECKING:
    from oddl_jax.learners.interface import Learner
    from oddl_jax.learners.mdl.family import Family

_SHARED = ("mdl.family", "mdl.prototypes", "mdl.association", "mdl.window", "mdl.capacity")


def _family(config: Config, spec: Spec) -> "Family":
    from oddl_jax.learners.mdl import probabilistic, prototypes

    if config.mdl.family == "prototypes":
        return prototypes.prototype_family(spec.size, spec.num_classes, config.mdl.prototypes)
    return probabilistic.probabilistic_family(spec.size, spec.num_classes)


def build_passive(config: Config, spec: Spec) -> "Learner":
    from oddl_jax.learners.interface import Legend
    from oddl_jax.learners.mdl.passive import passive
    from oddl_jax.learners.mdl.scaled import standardised

    learner = standardised(passive(_family(config, spec), config.mdl), spec.size)
    return learner._replace(legend=Legend(trace="predecessor"))


def build_active(config: Config, spec: Spec) -> "Learner":
    from oddl_jax.learners.mdl.active import active
    from oddl_jax.learners.mdl.scaled import standardised

    return standardised(active(_family(config, spec), config.mdl), spec.size)


register_method("mdl_passive", build_passive, about="MDL, continuous adaptation", labels=True, drift=True, uses=_SHARED)
register_method(
    "mdl_active",
    build_active,
    about="MDL, ordered memory of models",
    labels=True,
    drift=True,
    uses=(*_SHARED, "mdl.threshold", "mdl.patience"),
)
