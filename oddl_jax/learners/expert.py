"""An expert: a classifier and a VAE. Equation numbers are those of Ye and Bors (2025)."""

import functools
import math
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.errors import OddlError
from oddl_jax.kernels import likelihood, scaling
from oddl_jax.learners.interface import Batch
from oddl_jax.networks import classifiers, vaes
from oddl_jax.settings import ExpertSettings
from oddl_jax.spec import Spec

SCALING_ROWS = 1000
UNKNOWN_CLASS_LOGIT = -1e4
LEAST_LABEL_PROBABILITY = 1e-4


class Expert(flax.struct.PyTreeNode):
    params: dict[str, Any]
    moments: scaling.Moments | None  # the scaling of vectors; None for images
    known: Array  # (C,) bool: classes that these weights have met
    class_rows: Array  # (C,) rows of each class given to this expert
    rows: Array


class ExpertModel:
    """The functions of experts of one architecture. Each takes raw rows x, (N, *spec.shape)."""

    def __init__(self, settings: ExpertSettings, spec: Spec, *, classifier: bool, vae: bool) -> None:
        if not spec.is_image and (settings.classifier, settings.vae) != ("mlp", "dense"):
            raise OddlError("resnet18 and the conv VAE need images, and these rows are vectors")
        if not spec.is_image and (settings.likelihood == "bernoulli" or settings.augment):
            raise OddlError("the bernoulli likelihood and augmentation need images, and these rows are vectors")
        self.settings, self.spec, self.has_classifier, self.has_vae = settings, spec, classifier, vae
        self.likelihood = settings.likelihood
        if self.likelihood == "auto":
            self.likelihood = "bernoulli" if spec.is_image and not spec.is_colour else "gaussian"
        dtype = jnp.bfloat16 if settings.bfloat16 else jnp.float32
        self._classifier: nn.Module = classifiers.Mlp(spec.num_classes, settings.width, dtype)
        if settings.classifier == "resnet18":
            self._classifier = classifiers.ResNet18(spec.num_classes, settings.width, dtype, settings.stem_stride)
        self._encoder: nn.Module = vaes.DenseCoder(2 * settings.latents, settings.vae_width)
        self._decoder: nn.Module = vaes.DenseCoder(spec.size, settings.vae_width)
        if settings.vae == "conv":
            self._encoder = vaes.ConvEncoder(2 * settings.latents, settings.vae_width, spec.shape)
            self._decoder = vaes.ConvDecoder(settings.vae_width, spec.shape)

    def init(self, key: Array) -> Expert:
        x, z = jnp.zeros((1, *self.spec.shape)), jnp.zeros((1, self.settings.latents))
        networks = {"classifier": (self._classifier, x)} if self.has_classifier else {}
        if self.has_vae:
            networks |= {"encoder": (self._encoder, x.reshape(1, -1)), "decoder": (self._decoder, z)}
        shapes = {name: jax.eval_shape(net.init, key, example) for name, (net, example) in networks.items()}
        params = _initial_weights(key, shapes)
        if self.has_vae and self.likelihood == "gaussian":
            params["log_scale"] = jnp.zeros(self.spec.size)
        moments = None if self.spec.is_image else scaling.empty_moments(self.spec.size)
        classes = self.spec.num_classes
        return Expert(params, moments, jnp.zeros(classes, bool), jnp.zeros(classes, jnp.int32), jnp.int32(0))

    def meet(self, expert: Expert, batch: Batch) -> Expert:
        """Counts arriving rows. The first rows of a stream also fix the scaling of vectors."""
        class_rows = expert.class_rows + (batch.y[:, None] == jnp.arange(len(expert.known))).sum(
            0, where=batch.mask[:, None]
        )
        moments = expert.moments
        if moments is not None:
            moments = scaling.update_moments(moments, batch.x, batch.mask & (moments.rows.max() < SCALING_ROWS))
        return Expert(
            expert.params,
            moments,
            expert.known | (class_rows > 0),
            class_rows,
            expert.rows + batch.mask.sum(),
        )

    def fix_scaling(self, expert: Expert) -> Expert:
        """Ends the scaling's warm-up early. Once the data has shifted, a moving scale would look like another shift."""
        if expert.moments is None:
            return expert
        return expert.replace(moments=expert.moments._replace(rows=expert.moments.rows + SCALING_ROWS))

    def inputs(self, expert: Expert, x: Array) -> Array:
        """Raw rows as the networks see them."""
        return x / 255 if expert.moments is None else scaling.squash(expert.moments, x)

    def log_probabilities(self, expert: Expert, x: Array) -> Array:
        """log h(x), (N, C)."""
        logits: Any = self._classifier.apply(expert.params["classifier"], self.inputs(expert, x))
        return jax.nn.log_softmax(jnp.where(expert.known, logits, UNKNOWN_CLASS_LOGIT))

    def classify(self, expert: Expert, x: Array) -> Array:
        return self.log_probabilities(expert, x).argmax(-1)

    def elbo(self, expert: Expert, x: Array, noise: Array | None = None) -> Array:
        """Minus Eq. 26, (N,). Without noise (S, N or 1, L) it decodes the posterior mean."""
        noise = jnp.zeros((1, 1, self.settings.latents)) if noise is None else noise
        return likelihood.elbo(*self._variational_terms(expert, x), noise)

    def iwelbo(self, expert: Expert, x: Array, noise: Array) -> Array:
        return likelihood.iwelbo(*self._variational_terms(expert, x), noise)

    def code_length(self, expert: Expert, x: Array, y: Array) -> Array:
        """Bits for each row and, if there is a classifier, its label: (N,)."""
        nats = -self.elbo(expert, x)
        if self.has_classifier:
            of_label = jnp.take_along_axis(self.log_probabilities(expert, x), y[:, None], 1)[:, 0]
            nats -= jnp.maximum(of_label, math.log(LEAST_LABEL_PROBABILITY))
        return nats / math.log(2)

    def reconstruct(self, expert: Expert, x: Array) -> Array:
        """The decoded posterior mean, flat and in the networks' units: (N, D)."""
        return self._decoded_mean(expert, self._variational_terms(expert, x)[1])

    def generate(self, expert: Expert, z: Array) -> Array:
        """Raw rows decoded from latents (N, L)."""
        return self._to_raw(expert, self._decoded_mean(expert, z))

    def round_trip(self, expert: Expert, x: Array) -> Array:
        """`reconstruct`, as raw rows."""
        return self._to_raw(expert, self.reconstruct(expert, x))

    def _to_raw(self, expert: Expert, flat: Array) -> Array:
        if expert.moments is not None:
            return scaling.unsquash(expert.moments, flat)
        return jnp.round(255 * jnp.clip(flat, 0, 1)).astype(jnp.uint8).reshape(-1, *self.spec.shape)

    def _decode(self, expert: Expert, z: Array) -> Any:
        return self._decoder.apply(expert.params["decoder"], z)

    def _decoded_mean(self, expert: Expert, z: Array) -> Array:
        decoded = self._decode(expert, z)
        return jax.nn.sigmoid(decoded) if self.spec.is_image else decoded

    def _variational_terms(self, expert: Expert, x: Array) -> tuple[likelihood.LogLikelihood, Array, Array]:
        inputs = self.inputs(expert, x).reshape(len(x), -1)
        encoded: Any = self._encoder.apply(expert.params["encoder"], inputs)
        mean, log_scale = jnp.split(encoded, 2, -1)
        return functools.partial(self._log_likelihood, expert, inputs), mean, jnp.clip(log_scale, -8, 3)

    def _log_likelihood(self, expert: Expert, inputs: Array, z: Array) -> Array:
        if self.likelihood == "bernoulli":
            return likelihood.bernoulli_log_likelihood(inputs, self._decode(expert, z))
        log_scale: Any = -0.5 * math.log(2)  # this makes the exponent the plain squared error
        if self.likelihood == "gaussian":
            # The factor lets the scale settle within a task. The floor stops a constant feature ruling the density.
            log_scale = -2.5 + jax.nn.softplus(5 * expert.params["log_scale"] + (-0.5 if self.spec.is_image else 2))
        value = likelihood.gaussian_log_likelihood(inputs, self._decoded_mean(expert, z), log_scale)
        return value if expert.moments is None else value + scaling.squash_log_jacobian(expert.moments, inputs)


def _initial_weights(key: Array, shapes: dict[str, Any]) -> dict[str, Any]:
    """LeCun-uniform kernels, cut from one draw: Flax's own draw per layer takes seconds to compile."""
    leaves, structure = jax.tree.flatten_with_path(shapes)
    sizes = [leaf.size for _, leaf in leaves]
    draw = jax.lax.optimization_barrier(jax.random.uniform(key, (sum(sizes),), minval=-1, maxval=1))
    weights = []
    for (path, leaf), values in zip(leaves, jax.lax.split(draw, sizes), strict=True):
        kernel = values.reshape(leaf.shape) * math.sqrt(3 / math.prod(leaf.shape[:-1]))
        weights.append(kernel if path[-1].key == "kernel" else jnp.zeros(leaf.shape))
    return jax.tree.unflatten(structure, weights)
