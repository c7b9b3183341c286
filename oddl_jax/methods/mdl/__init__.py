"""Incremental learning by minimum description length (Murena et al. 2017): two algorithms, over two families."""

import functools

from oddl_jax.settings.registry import register_method

_SHARED = ("mdl.family", "mdl.prototypes", "mdl.association", "mdl.window", "mdl.capacity")
_register = functools.partial(register_method, factory=f"{__name__}.learner:build", labels=True, drift=True)

_register("mdl_passive", about="MDL, continuous adaptation", uses=_SHARED)
_register("mdl_active", about="MDL, ordered memory of models", uses=(*_SHARED, "mdl.threshold", "mdl.patience"))
