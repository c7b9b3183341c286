"""Labels that come late. The runner holds each row back, so that no learner can use a label before it arrives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Info, Learner, State
from oddl_jax.core.prequential import Step, predict_in_loop, unless_unlabelled
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels import trees

MOST_QUEUE_BYTES = 2**31


class Queue(NamedTuple):
    """A ring of rows that have been predicted and not learned."""

    rows: Batch
    records: Array | None  # each row's `Prediction.record`
    position: Array  # of the next row


class Delayed(NamedTuple):
    live: Any
    queue: Queue


def empty_queue(learner: Learner, spec: Spec, batch_size: int, delay: int) -> Queue:
    size = (-(-delay // batch_size) + 1) * batch_size  # whole batches, so that none wraps round
    x = jax.ShapeDtypeStruct((size, *spec.shape), spec.dtype)
    records = None
    if learner.abilities.forecasting:
        live = jax.eval_shape(learner.init, jax.random.PRNGKey(0)).live
        records = jax.eval_shape(learner.predict, live, x).record
    rows = Batch._make([x, jax.ShapeDtypeStruct((size,), spec.target_dtype), jax.ShapeDtypeStruct((size,), bool)])
    shapes = Queue._make([rows, records, jax.ShapeDtypeStruct((), jnp.int32)])
    if 4 * sum(leaf.size for leaf in jax.tree.leaves(shapes)) > MOST_QUEUE_BYTES:
        raise OddlError(f"with rows this wide, a stream.label_delay of {delay:,} needs over 2 GB. Choose a shorter one")
    return trees.zeros_like_shapes(shapes)


def predict_then_learn_late(
    learner: Learner, step: Step, state: State[Delayed], batch: Batch, delay: int
) -> tuple[Delayed, Info]:
    """Predicts `batch`, then learns the rows that came `delay` before it."""
    live, queue = state.live
    prediction = predict_in_loop(learner, state._replace(live=live), batch.x)
    size = len(queue.rows.y)

    def write(ring: Array, new: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(ring, new.astype(ring.dtype), queue.position, 0)

    arriving = (batch, prediction.record if learner.abilities.forecasting else None)
    rows, records = jax.tree.map(write, (queue.rows, queue.records), arriving)
    due, due_records = trees.take((rows, records), (queue.position - delay + jnp.arange(len(batch.y))) % size)
    if learner.abilities.forecasting:
        live, info = learner.abilities.forecasting.step_late(live, due, due_records, None)
    else:
        live, info = unless_unlabelled(step, live, due)
    later = Queue(rows, records, (queue.position + len(batch.y)) % size)
    metrics = info.metrics | {"rows_learned": due.mask.sum()}
    return Delayed(live, later), info.answered(prediction)._replace(metrics=metrics)
