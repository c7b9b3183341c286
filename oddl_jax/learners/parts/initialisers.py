"""Where a new expert's weights come from."""

import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.stacks import choose, map_stack
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.parts.contracts import Initialiser, Scene


def random_weights(model: ExpertModel) -> Initialiser:
    """A fresh network, except that the second expert copies the first (section 5.5 of Ye and Bors 2025)."""

    def initialise(scene: Scene) -> Expert:
        fresh = model.init(scene.key).replace(moments=scene.active.moments)
        return choose(scene.frozen.size == 0, scene.active, fresh)

    return initialise


def copy_nearest(model: ExpertModel) -> Initialiser:
    """Eq. 32, with nearness as the code length of the latest rows.

    Read literally, Eq. 32 compares the expert being frozen with itself, and so always picks it.
    """

    def initialise(scene: Scene) -> Expert:
        def bits(expert: Expert) -> Array:
            return model.code_length(expert, scene.recent.x, scene.recent.y).sum(where=scene.recent.mask)

        stored = jnp.where(scene.frozen.valid, map_stack(lambda entry: bits(entry.expert), scene.frozen), jnp.inf)
        return choose(stored.min() < bits(scene.active), scene.frozen.item(stored.argmin()).expert, scene.active)

    return initialise
