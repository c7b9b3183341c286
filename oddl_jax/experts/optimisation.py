"""An expert in training, and its gradient update. Equation numbers are those of Ye and Bors (2025)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.experts.model import Collections, Expert, ExpertModel
from oddl_jax.kernels import devices
from oddl_jax.networks.augment import augment

DISTILLATION_TEMPERATURE = 2.0
Loss = Callable[[Expert], tuple[Array, Expert]]
"""An expert -> a scalar loss, and the expert with its collections updated."""
RowLoss = Callable[[Array], Array]
"""Logits (N, C) -> each row's loss (N,)."""


class ExpertTrainState(NamedTuple):
    """An expert in training, with its optimizer's state. `start_training` makes one.

    Attributes:
      expert: the expert with the latest weights.
      optimizer: the state of the model's Optax optimizer.
      average: an exponential moving average of the parameters, or None if the setting `expert.average` is 0.
      average_collections: the Flax collections that go with that average.
      updates: () the number of gradient updates so far.
    """

    expert: Expert
    optimizer: optax.OptState
    average: Any
    average_collections: Collections
    updates: Array

    @property
    def best(self) -> Expert:
        """The expert to predict with and to freeze: its moving average, if it keeps one."""
        if self.average is None:
            return self.expert
        return self.expert.replace(params=self.average, collections=self.average_collections)


def start_training(model: ExpertModel, expert: Expert) -> ExpertTrainState:
    """Prepares an expert for training.

    Args:
      model: supplies the optimizer, and says whether to keep a moving average of the weights.
      expert: a new expert from `model.init`, or one to train further.

    Returns:
      A training state with a fresh optimizer state.
    """
    averages = model.settings.average > 0
    return ExpertTrainState(
        expert=expert,
        optimizer=model.optimizer.init(expert.params),
        average=expert.params if averages else None,
        average_collections=expert.collections if averages else {},
        updates=jnp.int32(0),
    )


def gradient_step(model: ExpertModel, state: ExpertTrainState, loss: Loss) -> tuple[ExpertTrainState, Array]:
    """Takes one optimizer step on a loss of your own, and updates the moving average.

    Args:
      model: supplies the optimizer.
      state: from `start_training` or an earlier step.
      loss: `loss(expert) -> value, expert` returns a scalar, and the expert that `model.training_logits` or
        `model.training_bound` returned, so that its batch statistics are kept.

    Returns:
      The new training state, and the loss before the step.
    """
    gradients, later, value = _gradients(state, loss)

    def value_fn(params: Any) -> Array:
        return loss(state.expert.replace(params=params))[0]

    # Line searches and plateau schedules ask for these; other optimizers ignore them.
    return apply_gradients(model, later, gradients, value=value, grad=gradients, value_fn=value_fn), value


def _gradients(state: ExpertTrainState, loss: Loss) -> tuple[Any, ExpertTrainState, Array]:
    def loss_of(params: Any) -> tuple[Array, Collections]:
        value, expert = loss(state.expert.replace(params=params))
        return value, expert.collections

    (value, collections), gradients = jax.value_and_grad(loss_of, has_aux=True)(state.expert.params)
    return gradients, state._replace(expert=state.expert.replace(collections=collections)), value


def apply_gradients(model: ExpertModel, state: ExpertTrainState, gradients: Any, **extras: Any) -> ExpertTrainState:
    """Takes one optimizer step on gradients of your own, and updates the moving average.

    Args:
      model: supplies the optimizer.
      state: from `start_training` or an earlier step.
      gradients: a pytree like `state.expert.params`, such as one from `train_gradients` that you have changed.
      **extras: for an optimizer that asks for more, such as the loss's `value`.

    Returns:
      The new training state.
    """
    params = state.expert.params
    changes, optimizer = model.optimizer.update(gradients, state.optimizer, params, **extras)
    expert = state.expert.replace(params=optax.apply_updates(params, changes))
    state = state._replace(expert=expert, optimizer=optimizer, updates=state.updates + 1)
    return _update_average(state, model.settings.average)


def _update_average(state: ExpertTrainState, decay: float) -> ExpertTrainState:
    if state.average is None:
        return state
    # Early on, the average spans the latest tenth of the updates, so the initial weights soon drop out.
    rate = 1 - jnp.minimum(decay, state.updates / (state.updates + 10))

    def blend(new: Array, old: Array) -> Array:
        return (rate * new + (1 - rate) * old).astype(old.dtype)

    def follow(path: tuple, new: Array, old: Array) -> Array:
        # Batch statistics describe the weights, so they are averaged with them. Other collections are copied.
        _, collection, *_ = path
        is_statistic = collection.key == "batch_stats" and jnp.issubdtype(new.dtype, jnp.floating)
        return blend(new, old) if is_statistic else new

    return state._replace(
        average=jax.tree.map(blend, state.expert.params, state.average),
        average_collections=jax.tree.map_with_path(follow, state.expert.collections, state.average_collections),
    )


def binarise(key: Array, images: Array) -> Array:
    """Bernoulli draws: each uint8 pixel becomes 255 with probability pixel / 255, else 0."""
    return jnp.where(255 * jax.random.uniform(key, images.shape) < images, 255, 0).astype(jnp.uint8)


def classifier_loss(
    model: ExpertModel, expert: Expert, teacher: Expert, key: Array, batch: Batch, row_loss: RowLoss | None = None
) -> tuple[Array, Expert]:
    """Eq. 25 and 27 per row, (N,), or `row_loss` in their place, plus any distillation."""
    augments = model.settings.augment and model.spec.is_image
    x = augment(key, batch.x, model.settings.mirror) if augments else batch.x
    logits, expert = model.training_logits(expert, jax.random.fold_in(key, 2), x)
    log_probabilities = model.normalise(expert, logits)
    loss = row_loss(logits) if row_loss else -jnp.take_along_axis(log_probabilities, batch.y[:, None], 1)[:, 0]
    if model.settings.distillation:
        temperature = DISTILLATION_TEMPERATURE
        targets = jax.nn.softmax(model.log_probabilities(teacher, batch.x) / temperature)
        divergence = optax.softmax_cross_entropy(log_probabilities / temperature, targets)
        loss += model.settings.distillation * temperature**2 * divergence
    return loss, expert


def vae_loss(model: ExpertModel, expert: Expert, key: Array, x: Array) -> tuple[Array, Expert]:
    """Eq. 26, or minus the importance-weighted bound, per row: (N,)."""
    pixel_key, noise_key = jax.random.split(key)
    if model.likelihood == "bernoulli" and not model.has_classifier:
        x = binarise(pixel_key, x)  # density is scored on binary images
    noise = jax.random.normal(noise_key, (model.settings.importance_samples, len(x), model.settings.latents))
    bound, expert = model.training_bound(expert, jax.random.fold_in(key, 2), x, noise)
    return -bound, expert


def without_padding(batch: Batch) -> Batch:
    """Puts copies of the real rows in the masked ones, so that padding cannot enter a layer's batch statistics."""
    (real,) = jnp.nonzero(batch.mask, size=len(batch.mask))
    places = jnp.arange(len(real))
    sources = jnp.where(batch.mask, places, real[places % jnp.maximum(batch.mask.sum(), 1)])
    return batch._replace(x=batch.x[sources])


def train_step(
    model: ExpertModel, state: ExpertTrainState, key: Array, minibatch: Batch, row_loss: RowLoss | None = None
) -> tuple[ExpertTrainState, Array]:
    """Takes one optimizer step on the standard loss of an expert's classifier and VAE (Eq. 25 to 27).

    Args:
      model: supplies the optimizer. Its settings say whether to use augmentation and distillation.
      state: from `start_training` or an earlier step. Its expert must have observed these rows' classes; see
        `ExpertModel.observe`.
      key: a random key, for augmentation, dropout and the VAE's noise.
      minibatch: N rows. The loss is the mean over those in `minibatch.mask`.
      row_loss: a function from logits (N, C) to losses (N,), in place of the classifier's cross-entropy.

    Returns:
      The new training state, and the loss before the step.
    """
    return gradient_step(model, state, _standard_loss(model, state, key, minibatch, row_loss))


def train_gradients(
    model: ExpertModel, state: ExpertTrainState, key: Array, minibatch: Batch, row_loss: RowLoss | None = None
) -> tuple[Any, ExpertTrainState, Array]:
    """Computes the gradients that `train_step` would apply, for `apply_gradients`.

    Args:
      model: as for `train_step`.
      state: likewise.
      key: likewise.
      minibatch: likewise.
      row_loss: likewise.

    Returns:
      The gradients, the state with its batch statistics updated, and the loss.
    """
    return _gradients(state, _standard_loss(model, state, key, minibatch, row_loss))


def _standard_loss(
    model: ExpertModel, state: ExpertTrainState, key: Array, minibatch: Batch, row_loss: RowLoss | None
) -> Loss:
    if state.expert.collections:
        minibatch = without_padding(minibatch)
    minibatch = devices.spread(minibatch)
    classifier_key, vae_key = jax.random.split(key)

    def loss(expert: Expert) -> tuple[Array, Expert]:
        per_row = jnp.zeros(len(minibatch.x))
        if model.has_classifier:
            of_classifier, expert = classifier_loss(model, expert, state.best, classifier_key, minibatch, row_loss)
            per_row += of_classifier
        if model.has_vae:
            of_vae, expert = vae_loss(model, expert, vae_key, minibatch.x)
            per_row += of_vae
        collections = optax.tree.where(minibatch.mask.any(), expert.collections, state.expert.collections)
        mean = per_row.sum(where=minibatch.mask) / jnp.maximum(minibatch.mask.sum(), 1)
        return mean, expert.replace(collections=collections)

    return loss


def repeat_update(
    model: ExpertModel,
    state: ExpertTrainState,
    key: Array,
    update: Callable[[ExpertTrainState, Array], tuple[ExpertTrainState, Array]],
) -> tuple[ExpertTrainState, Array]:
    """The `settings.updates` updates for one batch of the stream, each given two keys. Returns their mean loss too."""
    keys = jax.random.split(key, (model.settings.updates, 2))
    # A user's convolutions would be many times slower inside a CPU's loop.
    avoids_loop = model.has_own_networks and model.spec.is_image and not devices.on_accelerator()
    unroll = len(keys) + 1 if avoids_loop else 1  # `unroll=True` would leave a single update in a loop
    state, losses = jax.lax.scan(update, state, keys, unroll=unroll)
    return state, losses.mean()


def train(
    model: ExpertModel, state: ExpertTrainState, key: Array, draw: Callable[[Array], Batch]
) -> tuple[ExpertTrainState, Array]:
    """`repeat_update`, with each update a plain one on `draw(key)`."""

    def update(current: ExpertTrainState, keys: Array) -> tuple[ExpertTrainState, Array]:
        update_key, draw_key = keys
        return train_step(model, current, update_key, draw(draw_key))

    return repeat_update(model, state, key, update)
