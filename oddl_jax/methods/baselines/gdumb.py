"""GDumb: a greedy sampler and a dumb learner (Prabhu et al. 2020).

The stream only fills a memory that is balanced by class. When predictions are wanted, a new network trains on that.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

from oddl_jax.settings.config import Config
from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.parts import Batch, Expert, ExpertTrainState, Info, Learner, Memory, Prediction, Spec, State

_USES = (
    "memory",
    "stream.class_weight",
    *(key for key in Config().flat() if key.startswith("expert.") and key != "expert.updates"),
)


@dataclasses.dataclass(frozen=True)
class Settings:
    updates: int = setting(4000, "gradient updates on the memory, each time that predictions are wanted", low=1)


class GdumbState(NamedTuple):
    key: Array
    untrained: Expert  # it observes the stream, for the classes and the scaling
    memory: Memory


def build(config: Config, spec: Spec, settings: Settings) -> Learner:
    import jax
    import jax.numpy as jnp

    from oddl_jax import parts

    model = parts.expert_model(config, spec, vae=False)

    @jax.jit
    def init(key: Array) -> State[GdumbState]:
        key, weights_key = jax.random.split(key)
        return parts.State(GdumbState(key, model.init(weights_key), parts.empty_memory(config.memory, spec)))

    def step(live: GdumbState, batch: Batch) -> tuple[GdumbState, Info]:
        expert = model.observe(live.untrained, batch)
        fair_share = config.memory / expert.known.sum()

        def offer(memory: Memory, row: Batch) -> tuple[Memory, None]:
            """A class below its share takes the place of a random row of the largest class."""
            counts = jnp.zeros(spec.num_classes).at[memory.y].add(memory.filled)
            is_wanted = (memory.size < memory.capacity) | (counts[row.y] < fair_share)
            tie_breaks = jax.random.uniform(jax.random.fold_in(live.key, memory.offered), memory.y.shape)
            worth = tie_breaks / 2 - counts[memory.y]
            return parts.priority_update(memory, row._replace(mask=row.mask & is_wanted), worth), None

        memory, _ = jax.lax.scan(offer, live.memory, jax.tree.map(lambda column: column[:, None], batch))
        return GdumbState(live.key, expert, memory), parts.Info(jnp.bool(False), {})

    @parts.jit
    def readout(state: State[GdumbState]) -> tuple[Expert, Array]:
        """The trained network, and what turns its log-probabilities from the memory's frequencies to the stream's."""

        def update(training: ExpertTrainState, keys: Array) -> tuple[ExpertTrainState, Array]:
            draw_key, step_key = keys
            rows, _ = parts.sample_memory(state.live.memory, draw_key, config.expert.minibatch)
            return parts.train_step(model, training, step_key, rows)

        keys = jax.random.split(state.live.key, (settings.updates, 2))
        trained, _ = jax.lax.scan(update, parts.start_training(model, state.live.untrained), keys)
        memory = state.live.memory
        kept = jnp.zeros(spec.num_classes).at[memory.y].add(memory.filled)
        shifts = jnp.log(jnp.maximum(state.live.untrained.class_rows, 1) / jnp.maximum(kept, 1))
        return trained.best, shifts * (config.stream.class_weight != "balanced")

    def predict(trained: tuple[Expert, Array], x: Array) -> Prediction:
        expert, shifts = trained
        return parts.Prediction(jax.nn.softmax(model.log_probabilities(expert, x) + shifts))

    return parts.Learner(init, step, predict, readout)


register_method(
    "gdumb", build, settings=Settings, about="GDumb: a new network on a balanced memory", labels=True, uses=_USES
)
