"""`Model`: what a user can do with a trained model. Every interface learns and predicts through it."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.learner import Prediction
from oddl_jax.data.preprocessing.frames import as_labels, as_rows
from oddl_jax.errors import OddlError
from oddl_jax.kernels.trees import is_traced
from oddl_jax.model import corrections
from oddl_jax.model.decision import Decision, class_named
from oddl_jax.model.novelty import required_novelty
from oddl_jax.model.pipeline import Pipeline, check_lengths
from oddl_jax.model.targets import Classes, Numbers
from oddl_jax.model.weights import checked_weights, in_place_of_shares

NOVELTY_SAMPLES = 20


class Model(Pipeline):
    """A trained model that takes and returns data in your own terms. `load` returns one.

    It takes rows like those that it was trained on: arrays, sparse matrices, any library's data frame, texts or
    images. On arrays, `predict_proba` and `score_samples` also work under `jax.jit`, `vmap` and `grad`, where values
    are not checked.

    Attributes:
      config: the settings that it was trained with.

    Examples:
      >>> import tempfile
      >>> from oddl_jax import get_config, load, train
      >>> x, y = np.array([[0.0], [0.1], [5.0], [5.1]]), np.array(["low", "low", "high", "high"])
      >>> with tempfile.TemporaryDirectory() as workdir:
      ...     _ = train(get_config("custom", {"method": "ridge"}), workdir, data=(x, y), quiet=True)
      ...     model = load(workdir)
      >>> later = model.learn([[-5.0], [-5.1]], ["negative", "negative"])
      >>> model.labels, later.labels
      (['low', 'high'], ['low', 'high', 'negative'])
      >>> later.predict_proba(x).shape
      (4, 3)
    """

    @property
    def labels(self) -> list[Any]:
        """The class labels, in the order of `predict_proba`'s columns."""
        return list(self.target.labels)

    @property
    def num_experts(self) -> int:
        """The number of neural experts, which is 0 for a method without them."""
        return self.predictor.num_experts

    @property
    def expansions(self) -> list[int]:
        """For each time that an expert was added, the number of rows learned by then."""
        return list(self.trainer.expansions)

    def learn(self, x: Any, y: Any, *, chosen: Any = slice(None), sample_weight: Any = None) -> Self:
        """Learns more rows, in order. New classes may appear among them.

        Args:
          x: N rows, of the kind that the model was trained on.
          y: their N labels. A row whose label is None or NaN is not learned.
          chosen: the indices of the rows to learn, which may repeat. By default all are learned.
          sample_weight: (N,) how many rows each counts as. Weights that sum to 1 are scaled up: see the how-to page
            on scikit-learn for the rule.

        Returns:
          A new model. This one is not modified, so it can go on predicting meanwhile, and survives an interruption.
        """
        y = as_labels(y)
        given = checked_weights(sample_weight, len(y))
        chosen = np.arange(len(y))[chosen][given[chosen] > 0]
        weights = given[chosen]
        model, rows, labels = self.prepared(x, y, chosen)
        if self.config.stream.is_prequential:
            weights = in_place_of_shares(weights)
        elif sample_weight is not None:
            repeats = self.trainer.learner.weighted_step is None
            model.weighting = self.weighting.with_unit(weights, self.trainer.samples_seen, repeats)
            weights = model.weighting.counts(weights)
        model.learn_weighted(rows, labels, weights)
        has_readout = "predictor" in vars(self) and rows.shape[1:] == self.trainer.spec.shape
        if self.trainer.learner.abilities.updating and has_readout:
            model.predictor = self.predictor.after(model.trainer, model.weighted_rows(rows, labels, weights))
        return model

    def rename_labels(self, names: Mapping[Any, Any]) -> Self:
        """Renames classes. Those that come to share a name become one class.

        Every method can rename. Joining classes needs `ridge`, or `oddl_plus` without neural experts.

        Args:
          names: the new label for each old one that is to change.

        Returns:
          A new model. This one is not modified.
        """
        if not isinstance(names, Mapping):
            raise OddlError(f"rename_labels takes a dict from old labels to new ones, not {type(names).__name__}")
        new_names = dict(zip(corrections.class_numbers(self.labels, names), names.values(), strict=True))
        renamed = self.corrected(*corrections.rename(self.trainer, self.labels, new_names))
        positive = class_named(self.config.decision.positive, self.labels)
        if positive in new_names:
            renamed.config = self.config.override({"decision.positive": str(new_names[positive])})
        return renamed

    def drop_labels(self, labels: Iterable[Any]) -> Self:
        """Removes classes, and the copies of their rows. It needs `ridge`, or `oddl_plus` without neural experts.

        How the rows varied within their class may stay in the sums. To erase that too, `forget` them.

        Args:
          labels: the labels to remove.

        Returns:
          A new model. This one is not modified.
        """
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise OddlError(f"drop_labels takes a list of labels, such as [{labels!r}]")
        return self.corrected(*corrections.drop(self.trainer, self.labels, labels))

    def forget(self, x: Any, y: Any, *, sample_weight: Any = None) -> Self:
        """Takes learned rows out again. It needs `ridge`, or `oddl_plus` without neural experts.

        The rows leave the sums, every buffer and sample, and the encoder's cache. A class with no rows left is removed.

        Args:
          x: N rows that were learned.
          y: the N labels that they were learned with.
          sample_weight: the (N,) weights that they were learned with, if any.

        Returns:
          A new model. This one is not modified.

        Raises:
          OddlError: if a row was not learned with this label and weight, or was forgotten already.
        """
        corrections.editing_of(self.trainer, "forget rows")
        x, y = as_rows(x), as_labels(y)
        rows = self.encoded(x)
        if choice := self.preprocessor.choice:  # even if they are refused, or a second call would leave them cached
            dataclasses.replace(self.preprocessor, choice=choice.evicting()).transform(x)
        check_lengths(rows, y)
        target, labels = self.target.extended(y)
        weights = checked_weights(sample_weight, len(y))
        counts = weights if sample_weight is None else self.weighting.counts(weights)
        return self.forget_rows(rows, labels, target.labels, counts)

    def predict(self, x: Any) -> np.ndarray:
        """Predicts labels. It needs a model that was trained with them.

        Args:
          x: N rows, of the kind that the model was trained on.

        Returns:
          (N,) the most probable labels, or those that the config's `decision` picks, or in regression the predicted
            numbers.
        """
        refuse_tracers(x, "predict", "predict_proba(x).argmax(1), which numbers `labels`")
        return self.answers(x, Decision.of(self.config.decision, self.labels, may_come_later=True))

    def predict_proba(self, x: Any) -> Any:
        """Predicts class probabilities. It needs a model that was trained on classes.

        Args:
          x: N rows, of the kind that the model was trained on.

        Returns:
          (N, C) probabilities, with a column for each of `labels`.
        """
        if not isinstance(self.target, Classes):
            raise OddlError(self.target.without_classes)
        if not is_traced(x):
            return self.target.probabilities(self.predict_rows(self.encoded(x)).probabilities.astype(float))
        return self.target.probabilities(self._traced_prediction(x).probabilities)

    def predict_interval(self, x: Any) -> np.ndarray:
        """Predicts intervals that should hold the target 90% of the time. It needs a model for regression.

        Args:
          x: N rows, of the kind that the model was trained on.

        Returns:
          (N, 2) the lower and upper ends of each row's interval.
        """
        if not isinstance(self.target, Numbers):
            raise OddlError("only a model for regression has intervals")
        return np.asarray(self.predict_rows(self.encoded(x)).outputs, float)[:, 1:]

    def score_samples(self, x: Any) -> Any:
        """Scores how like the learned data each row is. It needs a method that models the density of rows.

        Args:
          x: N rows, of the kind that the model was trained on.

        Returns:
          (N,) scores, low for a novel row. With VAEs they are importance-weighted lower bounds on the log-density, in
            nats. Otherwise they are minus the `novelty`.
        """
        with jax.core.eval_context():
            has_vaes = self.predictor.has_vaes
        if not has_vaes:
            return -(required_novelty(self._traced_prediction(x)) if is_traced(x) else self.novelty(x))
        if not is_traced(x):
            return self.predictor.vaes.log_densities(self._learner_rows(x), NOVELTY_SAMPLES)[0]
        with jax.core.eval_context():
            log_densities = self.predictor.vaes.density_function(NOVELTY_SAMPLES)
        return log_densities(self._traced_rows(x))[0]

    def novelty(self, x: Any) -> np.ndarray:
        """Scores how unlike the learned data each row is. It needs a method that models the density of rows.

        Args:
          x: N rows, of the kind that the model was trained on.

        Returns:
          (N,) scores, higher for more novel rows. For neural experts a score is minus the highest ELBO.
        """
        refuse_tracers(x, "novelty", "score_samples")
        return self.predictor.novelty(self._learner_rows(x))

    def novelty_threshold(self, false_alarms: float = 0.05, x: Any = None) -> float:
        """Finds the `novelty` above which to flag a row, for a given false-alarm rate.

        Args:
          false_alarms: the share of familiar rows that may exceed the threshold, between 0 and 1.
          x: familiar rows that were not learned. `oddl_plus` with labels keeps a sample of its stream, and does not
            need them.

        Returns:
          The threshold, a conformal quantile of those rows' novelty.

        Raises:
          OddlError: if there are too few rows for that rate, which takes about `1 / false_alarms` of them.
        """
        return self.predictor.novelty_threshold(false_alarms, None if x is None else self._learner_rows(x))

    def sample(self, count: int, *, seed: int = 0, expert: int | None = None) -> np.ndarray:
        """Generates rows. It needs a method whose experts have VAEs.

        Args:
          count: the number of rows.
          seed: the seed of the random draws.
          expert: the index of the expert that generates them. By default each row's expert is drawn in proportion to
            the rows that it has learned.

        Returns:
          Vectors (count, D), or uint8 images (count, H, W, C). For a table or a pretrained encoder they are the encoded
            features.
        """
        refuse_tracers((count, seed, expert), "sample", "parts.ExpertModel.generate")
        return self.origins.restore(self.predictor.vaes.sample(count, seed, expert))

    def reconstruct(self, x: Any) -> np.ndarray:
        """Passes each row through the VAE that gives it the highest ELBO.

        Args:
          x: N rows, of the kind that the model was trained on.

        Returns:
          Vectors (N, D), or uint8 images (N, H, W, C). For a table or a pretrained encoder they are the encoded
            features.
        """
        refuse_tracers(x, "reconstruct", "parts.ExpertModel.round_trip")
        return self.origins.restore(self.predictor.vaes.reconstruct(self._learner_rows(x)))

    def _learner_rows(self, x: Any) -> np.ndarray:
        return self.origins.centre(self.encoded(x))

    def _traced_prediction(self, x: Array) -> Prediction:
        with jax.core.eval_context():  # what the predictor keeps must not belong to the caller's trace
            readout = self.predictor.readout
        return self.predictor.learner.predict(readout, self._traced_rows(x))

    def _traced_rows(self, x: Array) -> Array:
        """`_learner_rows` without the checks of values, and without rounding pixels, which would end a gradient."""
        shape = tuple(self.schema.shape)
        pixel_range = self.schema.pixel_range
        fits = x.shape[1:] in (shape, shape[:2]) if pixel_range else x.ndim > 1
        if not fits or math.prod(x.shape[1:]) != math.prod(shape):
            raise OddlError(f"under jit, rows must have the model's own shape {shape}, not {x.shape[1:]}")
        rows = x.reshape(len(x), *shape)
        if not pixel_range:
            return (rows - self.origins.shifts(rows, jnp.where)).astype(jnp.float32)
        return rows if x.dtype == jnp.uint8 else rows * (255 / pixel_range)


def refuse_tracers(arguments: Any, method: str, pure_alternative: str) -> None:
    if is_traced(arguments):
        raise OddlError(f"{method} runs on the host, so it cannot be traced. Use {pure_alternative}")
