"""LwF: learning without forgetting (Li and Hoiem 2016), with a teacher that is renewed at fixed intervals.

On the new rows, the network is also trained to give the teacher's probabilities among the teacher's classes.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.parts import Batch, Expert, ExpertTrainState, Learner, Memory, Spec
    from oddl_jax.settings.config import Config


@dataclasses.dataclass(frozen=True)
class Settings:
    weight: float = setting(1.0, "weight of the loss towards the teacher")
    temperature: float = setting(2.0, "softens both networks' probabilities in that loss", low=0.01)
    period: int = setting(2000, "rows between renewals of the teacher", low=1)


def build(config: Config, spec: Spec, settings: Settings) -> Learner:
    import jax.numpy as jnp
    from optax import softmax_cross_entropy, softmax_cross_entropy_with_integer_labels

    from oddl_jax import parts

    model = parts.expert_model(config, spec, vae=False)

    def update(
        training: ExpertTrainState, key: Array, batch: Batch, memory: Memory, teacher: Expert
    ) -> tuple[ExpertTrainState, Array]:
        softened = model.normalise(teacher, model.logits(teacher, batch.x) / settings.temperature)
        targets = jnp.where(teacher.known, jnp.exp(softened), 0)

        def row_loss(logits: Array) -> Array:
            of_labels = softmax_cross_entropy_with_integer_labels(model.normalise(training.expert, logits), batch.y)
            of_teacher = softmax_cross_entropy(model.normalise(teacher, logits / settings.temperature), targets)
            return of_labels + settings.weight * of_teacher

        return parts.train_step(model, training, key, batch, row_loss)

    without_memory = config.override({"memory": 1})
    return parts.replay_learner(without_memory, spec, model=model, update=update, teacher_period=settings.period)


register_method("lwf", build, settings=Settings, about="LwF: distillation, no memory", labels=True, uses=("expert",))
