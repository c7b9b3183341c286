"""iCaRL (Rebuffi et al. 2017), with a reservoir in place of herding and a teacher that is renewed at fixed intervals.

Each class has a sigmoid output, trained on the labels if it is in the new batch or unknown to the teacher, and
otherwise on the teacher's outputs. A row is classified by the nearest mean of the memory's features.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.parts import Batch, Expert, ExpertTrainState, Learner, Memory, Prediction, Spec, State
    from oddl_jax.settings.config import Config

SHARPNESS = 20.0  # turns a cosine into a logit


@dataclasses.dataclass(frozen=True)
class Settings:
    period: int = setting(2000, "rows between renewals of the teacher", low=1)


def build(config: Config, spec: Spec, settings: Settings) -> Learner:
    import jax
    import jax.numpy as jnp
    from optax import sigmoid_binary_cross_entropy

    from oddl_jax import parts

    model = parts.expert_model(config, spec, vae=False)

    def update(
        training: ExpertTrainState, key: Array, batch: Batch, memory: Memory, teacher: Expert
    ) -> tuple[ExpertTrainState, Array]:
        draw_key, step_key = jax.random.split(key)
        old, _ = parts.sample_memory(memory, draw_key, parts.replayed_rows(model, batch))
        rows = parts.join_batches(batch, old)
        is_in_batch = (batch.y[:, None] == jnp.arange(spec.num_classes)).any(0, where=batch.mask[:, None])
        taught = jax.nn.sigmoid(model.logits(teacher, rows.x))
        targets = jnp.where(teacher.known & ~is_in_batch, taught, jax.nn.one_hot(rows.y, spec.num_classes))

        def row_loss(logits: Array) -> Array:
            return sigmoid_binary_cross_entropy(logits, targets).sum(1, where=training.expert.known)

        return parts.train_step(model, training, step_key, rows, row_loss)

    def unit_length(vectors: Array) -> Array:
        return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(1, keepdims=True) + 1e-12)

    @parts.jit
    def readout(state: State) -> tuple[Expert, Array]:
        expert, memory = state.live.trainee.best, state.live.memory
        features = unit_length(model.features(expert, memory.x)) * memory.filled[:, None]
        return expert, unit_length(jax.ops.segment_sum(features, memory.y, spec.num_classes))

    def predict(solved: tuple[Expert, Array], x: Array) -> Prediction:
        expert, means = solved
        cosines = jnp.matmul(unit_length(model.features(expert, x)), means.T, precision="highest")
        return parts.Prediction(jnp.exp(model.normalise(expert, SHARPNESS * cosines)))

    learner = parts.replay_learner(config, spec, model=model, update=update, teacher_period=settings.period)
    return learner._replace(readout=readout, predict=predict)


register_method(
    "icarl", build, settings=Settings, about="iCaRL: nearest mean of exemplars", labels=True, uses=("memory", "expert")
)
