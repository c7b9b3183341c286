"""One network and a reservoir: the `replay`, `vae_replay`, `shuffled` and `finetune` baselines."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.learners.batch import Batch
from oddl_jax.learners.experts import optimisation
from oddl_jax.learners.experts.model import Expert, ExpertModel
from oddl_jax.learners.interface import Experts, Info, Learner, Prediction, State
from oddl_jax.learners.memory import Memory, empty_memory, reservoir_update, sample_memory


class Live(NamedTuple):
    key: Array
    trainee: optimisation.ExpertTrainState
    memory: Memory


def replay(model: ExpertModel, capacity: int) -> Learner[Live, Expert]:
    """Each update takes the new batch, and fills the minibatch from memory. A capacity of 0 is fine-tuning."""

    @jax.jit
    def init(key: Array) -> State[Live]:
        key, weights_key = jax.random.split(key)
        trainee = optimisation.start_training(model, model.init(weights_key))
        return State(Live(key, trainee, empty_memory(max(capacity, 1), model.spec)))

    def step(live: Live, batch: Batch) -> tuple[Live, Info]:
        train_key, memory_key = jax.random.split(jax.random.fold_in(live.key, live.trainee.expert.rows))
        replayed_rows = max(model.settings.minibatch - len(batch.y), 1) if capacity else 0
        # Storing first lets XLA update the memory in place; drawing first makes it copy the memory.
        memory = reservoir_update(live.memory, memory_key, batch) if capacity else live.memory

        def draw(key: Array) -> Batch:
            replayed, _ = sample_memory(memory, key, replayed_rows)
            return jax.tree.map(lambda new, old: jnp.concatenate([new, old]), batch, replayed)

        trainee = live.trainee._replace(expert=model.observe(live.trainee.expert, batch))
        trainee, loss = optimisation.train(model, trainee, train_key, draw)
        return Live(live.key, trainee, memory), Info(jnp.bool(False), {"loss": loss})

    def predict(expert: Expert, x: Array) -> Prediction:
        if not model.has_classifier:
            return Prediction(jnp.zeros((len(x), 0)), model.elbo(expert, x)[:, None])
        return Prediction(jnp.exp(model.log_probabilities(expert, x)))

    def readout(state: State[Live]) -> Expert:
        return state.live.trainee.best

    view = Experts(model, members=lambda state: (readout(state),), evidence=lambda state: [state.live.memory.rows])
    return Learner(init, step, predict, readout, experts=view)
