"""A-GEM: averaged gradient episodic memory (Chaudhry et al. 2019), with a reservoir in place of a memory for each task.

The new batch's gradient loses any component that would raise the loss of rows from the memory. They are not trained on.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.parts import Batch, ExpertTrainState, Learner, Memory, Spec
    from oddl_jax.settings.config import Config


def projected(gradients: Any, reference: Any) -> Any:
    """The nearest gradients whose product with the reference is not negative."""
    import jax.numpy as jnp
    import optax

    conflict = jnp.minimum(optax.tree.vdot(gradients, reference), 0)
    return optax.tree.add_scale(gradients, -conflict / (optax.tree.vdot(reference, reference) + 1e-20), reference)


def build(config: Config, spec: Spec) -> Learner:
    import jax

    from oddl_jax import parts

    model = parts.expert_model(config, spec, vae=False)

    def update(training: ExpertTrainState, key: Array, batch: Batch, memory: Memory) -> tuple[ExpertTrainState, Array]:
        draw_key, old_key, new_key = jax.random.split(key, 3)
        old, _ = parts.sample_memory(memory, draw_key, parts.replayed_rows(model, batch))
        reference, training, _ = parts.train_gradients(model, training, old_key, old)
        gradients, training, loss = parts.train_gradients(model, training, new_key, batch)
        return parts.apply_gradients(model, training, projected(gradients, reference)), loss

    return parts.replay_learner(config, spec, model=model, update=update)


register_method("agem", build, about="A-GEM: gradients that spare the memory", labels=True, uses=("memory", "expert"))
