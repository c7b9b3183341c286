"""The variants of ODDL in Ye and Bors (2025). Each is a choice of the mixture's four parts."""

import functools
from typing import TYPE_CHECKING

from oddl_jax.registry import register_method
from oddl_jax.settings import Config
from oddl_jax.spec import Spec

if TYPE_CHECKING:
    from oddl_jax.learners.interface import Learner


_ABOUT = {
    "oddl": "ODDL; a full memory evicts its oldest rows",
    "oddl_random": "ODDL with random eviction",
    "oddl_s": "ODDL with sample selection (Eq. 33-35)",
    "oddl_s2": "ODDL-S, with new experts copied from the nearest (Eq. 32)",
}


def build(variant: str, config: Config, spec: Spec) -> "Learner":
    from oddl_jax.learners.factories import mixture_learner

    return mixture_learner(config, spec, base=variant)


for _name, _about in _ABOUT.items():
    register_method(
        _name, functools.partial(build, _name), about=_about, labels=True, uses=("memory", "expert", "mixture")
    )
register_method(
    "oddl_u",
    functools.partial(build, "oddl_u"),
    about="ODDL without labels (Eq. 36-37)",
    labels=False,
    uses=("memory", "expert", "mixture"),
)
