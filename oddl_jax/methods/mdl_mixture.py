"""Models of several kinds and time scales, mixed by code length."""

from typing import TYPE_CHECKING

from oddl_jax.registry import register_method
from oddl_jax.settings import Config
from oddl_jax.spec import Spec

if TYPE_CHECKING:
    from oddl_jax.learners.interface import Learner


def build(config: Config, spec: Spec) -> "Learner":
    from oddl_jax.learners.interface import Legend
    from oddl_jax.learners.mdl.ensemble import code_length_ensemble
    from oddl_jax.learners.mdl.members import standard_members
    from oddl_jax.learners.mdl.scaled import standardised

    groups = standard_members(spec.size, spec.num_classes, config.mdl.previous_label)
    ensemble = code_length_ensemble(groups, spec.size, spec.num_classes, config.stream.batch_size)
    names = tuple(name for group in groups for name in group.names)
    return standardised(ensemble, spec.size)._replace(legend=Legend(model_names=names))


register_method(
    "mdl_mixture",
    build,
    about="models of several kinds, weighted by code length",
    labels=True,
    drift=True,
    uses=("mdl.previous_label",),
)
