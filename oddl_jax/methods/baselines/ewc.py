"""Online EWC: elastic weight consolidation with one running Fisher matrix (Chaudhry et al. 2018; Schwarz et al. 2018).

Each weight is pulled towards its anchor, the more so the larger its squared gradients had been by then. There are no
task boundaries, so the anchor moves at fixed intervals.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    import optax
    from jax import Array

    from oddl_jax.parts import Batch, ExpertTrainState, Learner, Memory, Spec
    from oddl_jax.settings.config import Config


@dataclasses.dataclass(frozen=True)
class Settings:
    strength: float = setting(100.0, "weight of the pull towards the anchor")
    decay: float = setting(0.999, "of the moving average of the squared gradients", high=1)
    period: int = setting(200, "updates between moves of the anchor", low=1)


class Consolidation(NamedTuple):
    updates: Array
    running_fisher: Any
    fisher: Any  # as it was when the anchor last moved
    anchor: Any


def consolidation(settings: Settings) -> optax.GradientTransformation:
    """Adds the gradient of strength / 2 × Σ fisher × (weight − anchor)²."""
    import jax
    import jax.numpy as jnp
    import optax

    def init(params: Any) -> Consolidation:
        zeros = optax.tree.zeros_like(params)
        return Consolidation(jnp.int32(0), zeros, zeros, zeros)

    def pulled(gradient: Array, fisher: Array, weight: Array, anchor: Array) -> Array:
        return gradient + settings.strength * fisher * (weight - anchor)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        running = optax.tree.update_moment(gradients, state.running_fisher, settings.decay, 2)
        is_due = (state.updates + 1) % settings.period == 0
        fisher, anchor = optax.tree.where(is_due, (running, params), (state.fisher, state.anchor))
        later = Consolidation(state.updates + 1, running, fisher, anchor)
        return jax.tree.map(pulled, gradients, fisher, params, anchor), later

    return optax.GradientTransformation(init, update)


def build(config: Config, spec: Spec, settings: Settings) -> Learner:
    import optax

    from oddl_jax import parts

    optimizer = optax.chain(consolidation(settings), optax.adam(config.expert.learning_rate))
    model = parts.expert_model(config, spec, optimizer=optimizer, vae=False)

    def update(training: ExpertTrainState, key: Array, batch: Batch, memory: Memory) -> tuple[ExpertTrainState, Array]:
        return parts.train_step(model, training, key, batch)

    return parts.replay_learner(config.override({"memory": 1}), spec, model=model, update=update)


register_method("ewc", build, settings=Settings, about="online EWC: no memory", labels=True, uses=("expert",))
