"""An adapter on the stream's frozen encoder, with its own head: how it is trained, and how it predicts."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts import blocks
from oddl_jax.experts.pretrained import Weights, block_features, new_adapters, require_encoder
from oddl_jax.kernels import compiling, trees
from oddl_jax.settings.config import AdapterSettings

UNKNOWN_CLASS_LOGIT = -1e4


class Adapter(NamedTuple):
    low_rank: Weights  # the encoder's collection "adapters"
    head: Array  # (F, C)
    bias: Array  # (C,)


class AdapterTraining(NamedTuple):
    latest: Adapter
    average: Adapter  # a moving average of the weights, which is what predicts
    optimizer: optax.OptState
    updates: Array


Head = Callable[[Adapter, Array], Array]


def linear_head(adapter: Adapter, features: Array) -> Array:
    return features @ adapter.head + adapter.bias


class AdapterModel:
    """The pure functions that all adapters of one encoder share. `head` turns features (R, F) into logits (R, C)."""

    def __init__(self, settings: AdapterSettings, spec: Spec, head: Head = linear_head) -> None:
        require_encoder(spec)
        self.settings = settings
        self.spec = spec
        self._head = head
        self._optimizer = optax.adam(settings.learning_rate)
        self._train = compiling.jit(self._trained)

    def init(self, key: Array) -> Adapter:
        """An adapter that leaves the encoder as it is, with a head of zeros."""
        features = sum(stop - start for start, stop in self.spec.pretrained)
        classes = self.spec.num_classes
        low_rank = new_adapters(self.spec, key, self.settings.rank)
        return Adapter(low_rank, jnp.zeros((features, classes)), jnp.zeros(classes))

    def start_training(self, adapter: Adapter) -> AdapterTraining:
        return AdapterTraining(adapter, adapter, self._optimizer.init(adapter), jnp.int32(0))

    def logits(self, adapters: Adapter, chosen: Array, x: Array) -> Array:
        """Rows x (N, D), each through the one of the stacked `adapters` that `chosen` (N,) numbers: (N, C)."""
        inputs = blocks.inputs_of(self.spec, x)

        def of_block(slots: Array) -> Array:
            return self._block_logits(trees.take(adapters, chosen[slots[0]]), blocks.take(inputs, slots))

        return blocks.map_blocks(self.spec, of_block, inputs, chosen)

    def train(self, training: AdapterTraining, rows: Batch, rivals: np.ndarray | None) -> tuple[AdapterTraining, float]:
        """One pass over the masked rows, on the host. Returns their mean loss too.

        A row's class competes with the `rivals` (C,), or if they are None with the classes of its own update.
        """
        training, loss = self._train(training, rows, rivals)
        if not math.isfinite(loss):
            raise OddlError("an adapter's loss is not finite. Try a smaller adapter.learning_rate")
        return training, float(loss)

    def _block_logits(self, adapter: Adapter, inputs: Array) -> Array:
        features = block_features(self.spec, inputs, adapter.low_rank, self.spec.encoder.weights)
        with jax.named_scope("adapter_head"):
            return self._head(adapter, features)

    def _trained(self, training: AdapterTraining, rows: Batch, rivals: Array | None) -> tuple[AdapterTraining, Array]:
        """One loop for all the rows, since each call pays for mapping its hundred megabytes of activations."""
        inputs = jnp.where(rows.mask[:, None, None], blocks.inputs_of(self.spec, rows.x), 0)
        packed = blocks.pack(self.spec, inputs, jnp.zeros_like(rows.y))
        count = len(inputs)
        at_once = blocks.at_once(self.settings.minibatch)
        update_of_block = _updates(packed, self.settings.minibatch)
        update_of_row = update_of_block.at[packed.block].get(mode="fill", fill_value=-1)

        def update(number: Array, carry: tuple[AdapterTraining, Array]) -> tuple[AdapterTraining, Array]:
            training, total = carry
            is_member = update_of_row == number
            competing = jnp.zeros(self.spec.num_classes, bool).at[rows.y].max(is_member) if rivals is None else rivals

            first = (update_of_block == number).argmax()
            stop = first + (update_of_block == number).sum()

            def block_loss(adapter: Adapter, slots: Array) -> Array:
                logits = self._block_logits(adapter, blocks.take(inputs, slots))
                logits = jnp.where(competing, logits, UNKNOWN_CLASS_LOGIT)
                losses = optax.softmax_cross_entropy_with_integer_labels(logits, blocks.take(rows.y, slots))
                return losses.sum(where=slots < count)

            def summed_loss(adapter: Adapter, slots: Array) -> Array:
                return blocks.together(functools.partial(block_loss, adapter), slots).sum()

            def add_blocks(turn: Array, sums: Any) -> Any:
                numbers = first + turn * at_once + jnp.arange(at_once)
                slots = jnp.where(numbers[:, None] < stop, packed.rows[numbers], count)
                return optax.tree.add(sums, jax.value_and_grad(summed_loss)(training.latest, slots))

            zeros = jnp.zeros(()), optax.tree.zeros_like(training.latest)
            loss, gradient = jax.lax.fori_loop(0, -((first - stop) // at_once), add_blocks, zeros)
            return self._updated(training, gradient, is_member.sum()), total + loss

        training, total = jax.lax.fori_loop(0, update_of_block.max() + 1, update, (training, jnp.zeros(())))
        return training, total / jnp.maximum(rows.mask.sum(), 1)

    def _updated(self, training: AdapterTraining, summed_gradient: Adapter, rows: Array) -> AdapterTraining:
        changes, optimizer = self._optimizer.update(optax.tree.scale(1 / rows, summed_gradient), training.optimizer)
        latest: Any = optax.apply_updates(training.latest, changes)
        updates = training.updates + 1
        # Early on, the average spans the latest tenth of the updates, so the initial weights soon drop out.
        rate = 1 - jnp.minimum(self.settings.average, updates / (updates + 10))
        average: Any = optax.incremental_update(latest, training.average, rate)
        return AdapterTraining(latest, average, optimizer, updates)


def _updates(packed: blocks.Blocks, least_rows: int) -> Array:
    """Each block's update, (N,), or −1 if it is empty. An update takes blocks until it has `least_rows`.

    A shorter rest joins the last update.
    """

    def assign(open_update: tuple[Array, Array], rows: Array) -> tuple[tuple[Array, Array], Array]:
        number, held = open_update
        is_full = held + rows >= least_rows
        return (number + is_full, jnp.where(is_full, 0, held + rows)), number

    sizes = (packed.rows < len(packed.rows)).sum(1)
    (full_updates, _), numbers = jax.lax.scan(assign, (jnp.int32(0), jnp.int32(0)), sizes)
    return jnp.where(sizes > 0, jnp.minimum(numbers, jnp.maximum(full_updates - 1, 0)), -1)
