"""One network and a reservoir: the `replay`, `vae_replay`, `shuffled` and `finetune` baselines."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.learners import memory, trainee
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Batch, Experts, Info, Learner, Prediction, State


class Live(NamedTuple):
    key: Array
    trainee: trainee.Trainee
    memory: memory.Memory


def replay(model: ExpertModel, capacity: int) -> Learner:
    """Each update takes the new batch, and fills the minibatch from memory. A capacity of 0 is fine-tuning."""

    @jax.jit
    def init(key: Array) -> State:
        key, weights_key = jax.random.split(key)
        return State(
            Live(key, trainee.start(model, model.init(weights_key)), memory.empty(max(capacity, 1), model.spec))
        )

    def step(live: Live, batch: Batch) -> tuple[Live, Info]:
        train_key, memory_key = jax.random.split(jax.random.fold_in(live.key, live.trainee.expert.rows))
        replayed = max(model.settings.minibatch - len(batch.y), 1) if capacity else 0
        # Storing first lets XLA update the memory in place; drawing first makes it copy the memory.
        stored = memory.reservoir(live.memory, memory_key, batch)[0] if capacity else live.memory

        def draw(key: Array) -> Batch:
            return jax.tree.map(lambda *rows: jnp.concatenate(rows), batch, memory.draw(stored, key, replayed))

        current = live.trainee._replace(expert=model.meet(live.trainee.expert, batch))
        current, loss = trainee.train(model, current, train_key, draw)
        return Live(live.key, current, stored), Info(jnp.bool(False), {"loss": loss})

    def predict(expert: Expert, x: Array) -> Prediction:
        if not model.has_classifier:
            return Prediction(jnp.zeros((len(x), 0)), model.elbo(expert, x)[:, None])
        return Prediction(jnp.exp(model.log_probabilities(expert, x)))

    view = Experts(model, lambda state: (state.live.trainee.best,), lambda state: [state.live.memory.rows])
    return Learner(init, step, predict, readout=lambda state: state.live.trainee.best, experts=view)
