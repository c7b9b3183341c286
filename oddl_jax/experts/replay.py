"""One network and a reservoir: the `replay`, `vae_replay`, `shuffled` and `finetune` baselines, and their variants."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from oddl_jax.core.batch import Batch, join_batches
from oddl_jax.core.learner import Info, Learner, Prediction, State
from oddl_jax.core.memory import Memory, empty_memory, reservoir_update, sample_memory
from oddl_jax.experts import optimisation
from oddl_jax.experts.model import Expert, ExpertModel
from oddl_jax.experts.optimisation import ExpertTrainState
from oddl_jax.experts.scoring import Experts
from oddl_jax.kernels import trees

Update = Callable[..., tuple[ExpertTrainState, Array]]
"""`update(training, key, batch, memory) -> training, loss`: one gradient update for a batch that has just arrived."""
Extras = Callable[[Expert, Array], Any]
"""`extras(expert, x)`: a pytree of (N, ...) arrays to store with the rows x."""


class ReplayState(NamedTuple):
    key: Array
    trainee: ExpertTrainState
    memory: Memory
    teacher: Expert | None = None


def replayed_rows(model: ExpertModel, batch: Batch) -> int:
    """Counts the rows to replay so that, with the new batch, they fill a minibatch.

    Args:
      model: `model.settings.minibatch` is the size to fill.
      batch: the new rows. Padding counts too.

    Returns:
      The minibatch's size less the batch's, and at least 1.
    """
    return max(model.settings.minibatch - len(batch.y), 1)


def replay(
    model: ExpertModel,
    capacity: int,
    update: Update | None = None,
    extras: Extras | None = None,
    balanced: bool = False,
    teacher_period: int = 0,
) -> Learner[ReplayState, Expert]:
    """By default each update takes the new batch, and fills the minibatch from memory. Capacity 0 is fine-tuning.

    A reservoir has the stream's class frequencies. With `balanced`, predictions are divided by them.
    """

    def extras_of(expert: Expert, x: Array) -> Any:
        return extras(expert, x) if extras else None

    @jax.jit
    def init(key: Array) -> State[ReplayState]:
        key, weights_key = jax.random.split(key)
        expert = model.init(weights_key)
        one_row = empty_memory(1, model.spec).x
        example = trees.take(trees.zeros_like_result(extras_of, expert, one_row), 0)
        memory = empty_memory(max(capacity, 1), model.spec, example)
        teacher = expert if teacher_period else None
        return State(ReplayState(key, optimisation.start_training(model, expert), memory, teacher))

    def step(live: ReplayState, batch: Batch) -> tuple[ReplayState, Info]:
        train_key, memory_key = jax.random.split(jax.random.fold_in(live.key, live.trainee.expert.rows))
        expert = model.observe(live.trainee.expert, batch)
        # Storing first lets XLA update the memory in place; drawing first makes it copy the memory.
        memory = live.memory
        if capacity:
            memory = reservoir_update(memory, memory_key, batch, extras_of(expert, batch.x))

        def one_update(training: ExpertTrainState, keys: Array) -> tuple[ExpertTrainState, Array]:
            update_key, draw_key = keys
            if update:
                return update(training, update_key, batch, memory, *[live.teacher] * bool(teacher_period))
            replayed, _ = sample_memory(memory, draw_key, replayed_rows(model, batch) if capacity else 0)
            return optimisation.train_step(model, training, update_key, join_batches(batch, replayed))

        trainee, loss = optimisation.repeat_update(model, live.trainee._replace(expert=expert), train_key, one_update)
        teacher = live.teacher
        if teacher_period:
            is_due = expert.rows // teacher_period > live.trainee.expert.rows // teacher_period
            teacher = optax.tree.where(is_due, trainee.best, teacher)
        return ReplayState(live.key, trainee, memory, teacher), Info(jnp.bool(False), {"loss": loss})

    def predict(expert: Expert, x: Array) -> Prediction:
        if not model.has_classifier:
            return Prediction(jnp.zeros((len(x), 0)), model.elbo(expert, x)[:, None])
        log_probabilities = model.log_probabilities(expert, x)
        if balanced:
            return Prediction(jax.nn.softmax(log_probabilities - jnp.log(jnp.maximum(expert.class_rows, 1))))
        return Prediction(jnp.exp(log_probabilities))

    def readout(state: State[ReplayState]) -> Expert:
        return state.live.trainee.best

    view = Experts(model, members=lambda state: (readout(state),), evidence=lambda state: [state.live.memory.rows])
    return Learner(init, step, predict, readout, experts=view)
