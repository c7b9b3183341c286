"""An expert: a classifier and a VAE. Equation numbers are those of Ye and Bors (2025)."""

import math
from typing import Any, Protocol

import chex
import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts.networks import Collections, Networks
from oddl_jax.kernels import likelihood, scaling
from oddl_jax.settings.config import ExpertSettings

SCALING_ROWS = 1000
ROOT_EPSILON = 1e-30  # too small to change a step of Adam, but the root of zero has no finite gradient
UNKNOWN_CLASS_LOGIT = -1e4
LEAST_LABEL_PROBABILITY = 1e-4
SQUARED_ERROR_LOG_SCALE = -0.5 * math.log(2)  # makes a Gaussian's exponent the plain squared error


class Expert(flax.struct.PyTreeNode):
    """The weights and statistics of one expert. `ExpertModel` has the functions that use them.

    Attributes:
      params: what the optimizer trains. Each network ("classifier", "encoder", "decoder") has an entry
        `{"params": ...}`. A Gaussian likelihood adds its noise parameter, "log_scale".
      moments: the running statistics by which vectors are standardised. It is None for images.
      known: (C,) bool, the classes that these weights have seen, including in an expert that they were copied from.
      class_rows: (C,) the number of rows of each class that this expert has observed.
      rows: () the number of rows that this expert has observed.
      collections: each network's other Flax collections, such as `batch_stats`.
    """

    params: dict[str, Any]
    moments: scaling.Moments | None
    known: Array
    class_rows: Array
    rows: Array
    collections: Collections = flax.struct.field(default_factory=dict)


class ExpertLike(Protocol):
    """What evaluating an expert reads. An entry of a mixture's frozen stack is one too."""

    @property
    def params(self) -> dict[str, Any]: ...
    @property
    def collections(self) -> Collections: ...
    @property
    def moments(self) -> scaling.Moments | None: ...
    @property
    def known(self) -> Array: ...


class ExpertModel:
    """The pure functions shared by all experts of one architecture. `expert_model` builds one from a config.

    It holds no weights: the methods take an `Expert`, and those that only evaluate also take a `FrozenExpert`. Rows are
    raw, as the stream gives them, and are scaled inside. Only `training_logits` and `training_bound` run the networks
    in training mode. In the shapes, N counts rows, C classes, D the values in a row, L latent dimensions and S Monte
    Carlo samples. Equation numbers are those of Ye and Bors (2025).

    Args:
      settings: how to train, and which built-in network to use where no module is given.
      spec: the shape of a row, and the number of classes.
      classifier: whether an expert has a classifier.
      vae: whether an expert has a VAE.
      backbone: the classifier without its linear head. It is a Linen module, called as `backbone(x, train)` on scaled
        rows, that returns features (N, F). Rows that carry `spec.inputs` reach it unscaled: see `PretrainedBackbone`.
      encoder: the VAE's encoder, called in the same way. A linear layer on its features gives the posterior.
      decoder: the VAE's decoder, called as `decoder(z, train)` on latents (N, L). It returns a row for each, as logits
        for images.
      optimizer: any Optax transformation. By default it is Adam at `settings.learning_rate`.
    """

    def __init__(
        self,
        settings: ExpertSettings,
        spec: Spec,
        *,
        classifier: bool,
        vae: bool,
        backbone: nn.Module | None = None,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        if not spec.is_image and settings.likelihood == "bernoulli":
            raise OddlError("the bernoulli likelihood needs images, and these rows are vectors")
        self.settings = settings
        self.spec = spec
        self.has_classifier = classifier
        self.has_vae = vae
        self._scaled = spec.without_inputs  # what is standardised, and what the VAE models
        self._rescales = settings.rescale and not self._scaled.is_all_pretrained
        self.likelihood = settings.likelihood
        if self.likelihood == "auto":
            self.likelihood = "bernoulli" if spec.is_image and not spec.is_colour else "gaussian"
        optimizer = optimizer or optax.adam(settings.learning_rate, eps_root=ROOT_EPSILON)
        self.optimizer = optax.with_extra_args_support(optimizer)
        self._modules: dict[str, Any] = {"backbone": backbone, "encoder": encoder, "decoder": decoder}
        self.has_own_networks = any(module is not None for module in self._modules.values())
        self._networks = Networks(settings, spec, classifier, vae, self._modules)

    def without_vae(self) -> "ExpertModel":
        """Drops the VAE.

        Returns:
          A model with the same classifier and optimizer, whose experts have no VAE.
        """
        return ExpertModel(
            self.settings, self.spec, classifier=True, vae=False, optimizer=self.optimizer, **self._modules
        )

    def init(self, key: Array) -> Expert:
        """Initialises an expert.

        Args:
          key: a random key, used once.

        Returns:
          An expert with random weights, which has observed no rows.
        """
        params, collections = self._networks.init(key)
        if self.has_vae and self.likelihood == "gaussian":
            params["log_scale"] = jnp.zeros(self._scaled.size)
        return Expert(
            params=params,
            moments=None if self.spec.is_image else scaling.empty_moments(self._scaled.size),
            known=jnp.zeros(self.spec.num_classes, bool),
            class_rows=jnp.zeros(self.spec.num_classes, jnp.int32),
            rows=jnp.int32(0),
            collections=collections,
        )

    def observe(self, expert: Expert, batch: Batch) -> Expert:
        """Updates an expert's class counts and input scaling with new rows. It does not train the weights.

        Call it once for each arriving batch, before training on it. An expert predicts only the classes that it has
        observed.

        Args:
          expert: the expert to update.
          batch: the arriving rows. Those outside `batch.mask` are ignored.

        Returns:
          The updated expert.
        """
        one_hot = batch.y[:, None] == jnp.arange(len(expert.known))
        class_rows = expert.class_rows + one_hot.sum(0, where=batch.mask[:, None])
        moments = expert.moments
        x = self.spec.features_of(batch.x)
        if moments is not None and self._rescales:
            # To a VAE, a moving scale looks like a change in the data. A classifier alone can follow it.
            moments = scaling.settle_moments(moments, x, batch.mask, SCALING_ROWS if self.has_vae else math.inf)
        elif moments is not None:
            warming_up = moments.rows.max() < SCALING_ROWS
            moments = scaling.update_moments(moments, x, batch.mask & warming_up)
        return expert.replace(
            moments=moments,
            known=expert.known | (class_rows > 0),
            class_rows=class_rows,
            rows=expert.rows + batch.mask.sum(),
        )

    def fix_scaling(self, expert: Expert) -> Expert:
        """Ends the warm-up of the input scaling early.

        After a distribution shift, a scale that is still moving would look like another shift.

        Args:
          expert: the expert to update.

        Returns:
          The expert with its warm-up marked as over. An expert for images is unchanged.
        """
        if expert.moments is None:
            return expert
        rows = expert.moments.rows
        settled = jnp.where(self._rescales & (rows == 0), 0, rows + SCALING_ROWS)  # a blank feature has no scale yet
        return expert.replace(moments=expert.moments._replace(rows=settled))

    def inputs(self, expert: ExpertLike, x: Array) -> Array:
        """Scales raw rows for the networks.

        Pixels are divided by 255. Vectors are standardised by the expert's running statistics, and values far from the
        mean are compressed logarithmically.

        Args:
          expert: the expert whose scaling is used.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, *spec.shape) scaled rows, without any `spec.inputs`.
        """
        chex.assert_shape(x, (None, *self.spec.shape))
        return x / 255 if expert.moments is None else scaling.squash(expert.moments, self.spec.features_of(x))

    # In evaluation mode, where each row's result depends on that row alone.

    def logits(self, expert: ExpertLike, x: Array) -> Array:
        """Runs the classifier.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, C) logits, including those of classes that the expert has not seen. `normalise` masks those out.
        """
        return self._networks.evaluate("classifier", expert, self._classifier_inputs(expert, x))

    def features(self, expert: ExpertLike, x: Array) -> Array:
        """Runs the classifier's backbone.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, F) features, which the linear head turns into `logits`.
        """
        return self._networks.evaluate("classifier", expert, self._classifier_inputs(expert, x), method="features")

    def latents(self, expert: ExpertLike, x: Array) -> Array:
        """Encodes rows with the VAE.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, L) means of the posterior q(z | x).
        """
        return self._variational_terms(expert, x)[1]

    def log_probabilities(self, expert: ExpertLike, x: Array) -> Array:
        """Computes log p(y | x), the paper's log h(x).

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, C) log-probabilities, normalised over the classes that the expert has seen.
        """
        return self.normalise(expert, self.logits(expert, x))

    def normalise(self, expert: ExpertLike, logits: Array) -> Array:
        """Takes the log-softmax over the classes that an expert has seen.

        Args:
          expert: gives those classes.
          logits: (N, C), from `logits` or `training_logits`.

        Returns:
          (N, C) log-probabilities. Those of the other classes are very low, but finite.
        """
        return jax.nn.log_softmax(jnp.where(expert.known, logits, UNKNOWN_CLASS_LOGIT))

    def classify(self, expert: ExpertLike, x: Array) -> Array:
        """Predicts the most probable of the classes that an expert has seen.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N,) class numbers.
        """
        return self.log_probabilities(expert, x).argmax(-1)

    def elbo(self, expert: ExpertLike, x: Array, noise: Array | None = None) -> Array:
        """Computes the VAE's evidence lower bound (ELBO) on log p(x), which is minus Eq. 26.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.
          noise: (S, N, L) or (S, 1, L) standard normal draws to average over. Without them the posterior mean is
            decoded, which gives a deterministic approximation.

        Returns:
          (N,) values in nats.
        """
        if noise is None:
            noise = jnp.zeros((1, 1, self.settings.latents))
        return likelihood.elbo(*self._variational_terms(expert, x), noise)

    def iwelbo(self, expert: ExpertLike, x: Array, noise: Array) -> Array:
        """Computes the importance-weighted bound on log p(x), which tightens as S grows.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.
          noise: (S, N, L) standard normal draws, or (S, 1, L) to use the same draws for every row.

        Returns:
          (N,) values in nats.
        """
        return likelihood.iwelbo(*self._variational_terms(expert, x), noise)

    def code_length(self, expert: ExpertLike, x: Array, y: Array) -> Array:
        """Computes the bits needed to encode each row and, if there is a classifier, its label.

        It is minus `elbo` plus the label's log loss. The label's probability counts as at least 0.0001.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.
          y: (N,) class numbers. They are ignored without a classifier.

        Returns:
          (N,) code lengths in bits.
        """
        nats = -self.elbo(expert, x)
        if self.has_classifier:
            of_label = jnp.take_along_axis(self.log_probabilities(expert, x), y[:, None], 1)[:, 0]
            nats -= jnp.maximum(of_label, math.log(LEAST_LABEL_PROBABILITY))
        return nats / math.log(2)

    def reconstruct(self, expert: ExpertLike, x: Array) -> Array:
        """Encodes rows, and decodes their posterior means.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, D) flattened reconstructions, in the scaled units of `inputs`.
        """
        return self._row_mean(self._decode(expert, self.latents(expert, x)))

    def generate(self, expert: ExpertLike, z: Array) -> Array:
        """Decodes latents into rows.

        Args:
          expert: the expert to evaluate.
          z: (N, L) latents. Standard normal draws give samples from the expert.

        Returns:
          (N, *spec.shape) means of p(x | z), as raw rows. Images are rounded to uint8.
        """
        return self._to_raw(expert, self._row_mean(self._decode(expert, z)))

    def round_trip(self, expert: ExpertLike, x: Array) -> Array:
        """Reconstructs rows as `reconstruct` does, and undoes the scaling.

        Args:
          expert: the expert to evaluate.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, *spec.shape) raw rows. Images are rounded to uint8.
        """
        return self._to_raw(expert, self.reconstruct(expert, x))

    # In training mode: dropout is on, and the expert comes back with its collections updated.

    def training_logits(self, expert: Expert, key: Array, x: Array) -> tuple[Array, Expert]:
        """Runs the classifier in training mode, for use in a loss.

        Args:
          expert: the expert in training.
          key: a random key, for layers such as dropout.
          x: (N, *spec.shape) raw rows.

        Returns:
          (N, C) logits, and the expert with its collections, such as batch statistics, updated.
        """
        return self._networks.train("classifier", expert, key, self._classifier_inputs(expert, x))

    def training_bound(self, expert: Expert, key: Array, x: Array, noise: Array) -> tuple[Array, Expert]:
        """Runs the VAE in training mode, and computes its bound on log p(x) for use in a loss.

        Args:
          expert: the expert in training.
          key: a random key, for layers such as dropout.
          x: (N, *spec.shape) raw rows.
          noise: (S, N, L) standard normal draws. The bound is the ELBO if S is 1, and otherwise the importance-weighted
            bound.

        Returns:
          (N,) values in nats, and the expert with its collections updated.
        """
        inputs = self.inputs(expert, x)
        encoded, expert = self._networks.train("encoder", expert, jax.random.fold_in(key, 0), inputs)
        mean, log_scale = _posterior(encoded)
        z = likelihood.posterior_samples(mean, log_scale, noise)
        decoded, expert = self._networks.train(
            "decoder", expert, jax.random.fold_in(key, 1), z.reshape(-1, z.shape[-1])
        )
        log_likelihood = self._log_likelihood(expert, inputs, self._as_rows(decoded, z))
        if len(noise) == 1:
            return log_likelihood[0] - likelihood.prior_divergence(mean, log_scale), expert
        log_weights = log_likelihood + likelihood.log_prior_ratio(z, log_scale, noise)
        return jax.nn.logsumexp(log_weights, 0) - math.log(len(noise)), expert

    def _classifier_inputs(self, expert: ExpertLike, x: Array) -> Array:
        return x if self.spec.inputs else self.inputs(expert, x)

    def _decode(self, expert: ExpertLike, z: Array) -> Array:
        """z (..., L) -> (..., D)."""
        return self._as_rows(self._networks.evaluate("decoder", expert, z.reshape(-1, z.shape[-1])), z)

    def _as_rows(self, decoded: Array, z: Array) -> Array:
        if math.prod(decoded.shape[1:]) != self._scaled.size:
            raise OddlError(f"the decoder must return rows of shape {self._scaled.shape}, not {decoded.shape[1:]}")
        return decoded.reshape(*z.shape[:-1], self._scaled.size).astype(jnp.float32)

    def _row_mean(self, decoded: Array) -> Array:
        return jax.nn.sigmoid(decoded) if self.spec.is_image else decoded

    def _to_raw(self, expert: ExpertLike, flat: Array) -> Array:
        if expert.moments is not None:
            features = scaling.unsquash(expert.moments, flat)
            if not self.spec.inputs:
                return features
            return jnp.zeros((len(flat), self.spec.size)).at[:, ~self.spec.is_input].set(features)
        pixels = jnp.round(255 * jnp.clip(flat, 0, 1))
        return pixels.astype(jnp.uint8).reshape(-1, *self.spec.shape)

    def _variational_terms(self, expert: ExpertLike, x: Array) -> tuple[likelihood.LogLikelihood, Array, Array]:
        inputs = self.inputs(expert, x)
        mean, log_scale = _posterior(self._networks.evaluate("encoder", expert, inputs))
        return lambda z: self._log_likelihood(expert, inputs, self._decode(expert, z)), mean, log_scale

    def _log_likelihood(self, expert: ExpertLike, inputs: Array, decoded: Array) -> Array:
        inputs = inputs.reshape(len(inputs), -1)
        if self.likelihood == "bernoulli":
            return likelihood.bernoulli_log_likelihood(inputs, decoded)
        value = likelihood.gaussian_log_likelihood(inputs, self._row_mean(decoded), self._noise_log_scale(expert))
        if expert.moments is None:
            return value
        return value + scaling.squash_log_jacobian(expert.moments, inputs)

    def _noise_log_scale(self, expert: ExpertLike) -> Array | float:
        if self.likelihood == "squared_error":
            return SQUARED_ERROR_LOG_SCALE
        start = -0.5 if self.spec.is_image else 2
        # The factor lets the scale converge within a task. The floor stops a constant feature dominating the density.
        return -2.5 + jax.nn.softplus(5 * expert.params["log_scale"] + start)


def _posterior(encoded: Array) -> tuple[Array, Array]:
    mean, log_scale = jnp.split(encoded, 2, -1)
    return mean, jnp.clip(log_scale, -8, 3)
