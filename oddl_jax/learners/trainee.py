"""An expert in training, and its gradient update. Equation numbers are those of Ye and Bors (2025)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from oddl_jax.kernels import devices
from oddl_jax.kernels.adam import adam
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Batch
from oddl_jax.networks.augment import augment

DISTILLATION_TEMPERATURE = 2.0


class Trainee(NamedTuple):
    expert: Expert
    optimizer: Any
    average: Any  # a moving average of the parameters, or None

    @property
    def best(self) -> Expert:
        """The expert to predict with and to freeze."""
        return self.expert if self.average is None else self.expert.replace(params=self.average)


def start(model: ExpertModel, expert: Expert) -> Trainee:
    optimizer = adam(model.settings.learning_rate).init(expert.params)
    return Trainee(expert, optimizer, expert.params if model.settings.average else None)


def binarise(key: Array, images: Array) -> Array:
    """Bernoulli draws: each uint8 pixel becomes 255 with probability pixel / 255, else 0."""
    return jnp.where(255 * jax.random.uniform(key, images.shape) < images, 255, 0).astype(jnp.uint8)


def classifier_loss(model: ExpertModel, expert: Expert, teacher: Expert, key: Array, batch: Batch) -> Array:
    """Eq. 25 and 27 per row, (N,), plus any distillation."""
    x = augment(key, batch.x, model.spec.is_colour) if model.settings.augment else batch.x
    log_probabilities = model.log_probabilities(expert, x)
    loss = -jnp.take_along_axis(log_probabilities, batch.y[:, None], 1)[:, 0]
    if model.settings.distillation:
        heat = DISTILLATION_TEMPERATURE
        targets = jax.nn.softmax(model.log_probabilities(teacher, batch.x) / heat)
        loss += model.settings.distillation * heat**2 * optax.softmax_cross_entropy(log_probabilities / heat, targets)
    return loss


def vae_loss(model: ExpertModel, expert: Expert, key: Array, x: Array) -> Array:
    """Eq. 26, or minus the importance-weighted bound, per row: (N,)."""
    pixel_key, noise_key = jax.random.split(key)
    if model.likelihood == "bernoulli" and not model.has_classifier:
        x = binarise(pixel_key, x)  # density is scored on binary images
    samples = model.settings.importance_samples
    noise = jax.random.normal(noise_key, (samples, len(x), model.settings.latents))
    return -(model.elbo if samples == 1 else model.iwelbo)(expert, x, noise)


def update(model: ExpertModel, trainee: Trainee, key: Array, minibatch: Batch) -> tuple[Trainee, Array]:
    """One Adam step on the masked rows. Returns the mean loss too."""
    minibatch = devices.spread(minibatch)
    classifier_key, vae_key = jax.random.split(key)

    def loss(params: Any) -> Array:
        expert, per_row = trainee.expert.replace(params=params), jnp.zeros(len(minibatch.x))
        if model.has_classifier:
            per_row += classifier_loss(model, expert, trainee.best, classifier_key, minibatch)
        if model.has_vae:
            per_row += vae_loss(model, expert, vae_key, minibatch.x)
        return per_row.sum(where=minibatch.mask) / jnp.maximum(minibatch.mask.sum(), 1)

    value, gradients = jax.value_and_grad(loss)(trainee.expert.params)
    changes, optimizer = adam(model.settings.learning_rate).update(gradients, trainee.optimizer)
    params: Any = optax.apply_updates(trainee.expert.params, changes)
    average = None
    if trainee.average is not None:
        steps = optax.tree.get(optimizer, "count")
        # A young expert averages over its latest tenth, so its starting point is soon forgotten.
        decay = jnp.minimum(model.settings.average, steps / (steps + 10))
        average = optax.incremental_update(params, trainee.average, 1 - decay)
    return Trainee(trainee.expert.replace(params=params), optimizer, average), value


def train(model: ExpertModel, trainee: Trainee, key: Array, draw: Callable[[Array], Batch]) -> tuple[Trainee, Array]:
    """The updates for one batch of the stream, each on `draw(key)`."""

    def one(current: Trainee, keys: Array) -> tuple[Trainee, Array]:
        return update(model, current, keys[0], draw(keys[1]))

    trainee, losses = jax.lax.scan(one, trainee, jax.random.split(key, (model.settings.updates, 2)))
    return trainee, losses.mean()
