"""The scikit-learn interface."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from oddl_jax import model
from oddl_jax.data import given_rows
from oddl_jax.data.tables.layout import KIND_SETTINGS
from oddl_jax.encoders.choice import EncoderLike, new_choice, with_encoder
from oddl_jax.errors import OddlError
from oddl_jax.estimators.weights import Repeats
from oddl_jax.files import PathLike
from oddl_jax.kernels.trees import is_traced
from oddl_jax.presets import get_config, resolve_method
from oddl_jax.run.workdir import Workdir
from oddl_jax.settings import Config

_ACCEPTED: dict[str, Any] = {"allow_nd": True, "ensure_all_finite": "allow-nan"}


class OnlineClassifier(ClassifierMixin, BaseEstimator):
    """Learns in one pass, in the order given: vectors (N, D), images (N, H, W[, C]), a DataFrame or a list of dicts.

    Args:
      method: any that suits the `custom` config.
      settings: changes to that config, such as `{"memory": 500}`.
      encoder: a pretrained model's name or folder, "auto", or a function from a batch to features. X may then be
        texts, image files or Pillow images, and a table's free text goes through it.
      random_state: the seed.
    """

    model_: model.Model
    classes_: np.ndarray
    _repeats: Repeats

    def __init__(
        self,
        method: str = "oddl_plus",
        *,
        settings: Mapping[str, Any] | None = None,
        encoder: EncoderLike | None = None,
        random_state: int = 0,
    ) -> None:
        self.method = method
        self.settings = settings
        self.encoder = encoder
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forgets everything, then learns. A row of weight w is learned w times."""
        return self._learn(X, y, None, sample_weight, restart=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns on. `classes` is optional: new ones may come at any time."""
        return self._learn(X, y, classes, sample_weight, restart=not hasattr(self, "model_"))

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._checked(X)
        probabilities = self.model_.predict_proba(rows)
        # A class that was declared and has not come yet has no column of the model's.
        columns = {label: index for index, label in enumerate(self.model_.labels)}
        order = np.array([columns.get(label, -1) for label in self.classes_.tolist()])
        return probabilities[:, order] * (order >= 0)

    def predict(self, X: Any) -> np.ndarray:
        model.refuse_tracers(X, "predict", "predict_proba(X).argmax(1), which numbers `classes_`")
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score_samples(self, X: Any) -> np.ndarray:
        """A lower bound on each row's log-density. Low means novel."""
        rows = self._checked(X)
        return self.model_.score_samples(rows)

    def novelty(self, X: Any) -> np.ndarray:
        """For each row; higher means less like anything learned."""
        rows = self._checked(X)
        return self.model_.novelty(rows)

    def novelty_threshold(self, false_alarms: float = 0.05, X: Any = None) -> float:
        """The novelty that this share of familiar rows exceeds. See `Model.novelty_threshold`."""
        check_is_fitted(self)
        return self.model_.novelty_threshold(false_alarms, None if X is None else self._checked(X))

    def save(self, path: PathLike) -> None:
        """Writes a folder that `load`, `oddl predict` and `--continue_from` can open. Nothing is pickled."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        fitted = {
            "classes": self.classes_.tolist(),
            "n_features": getattr(self, "n_features_in_", None),
            "feature_names": None if names is None else names.tolist(),
        }
        self.model_._save(path, fitted)

    @classmethod
    def load(cls, path: PathLike, *, encoder: EncoderLike | None = None) -> Self:
        """A saved estimator, or a run's workdir. An `encoder` that was a function must be given again."""
        folder = Workdir(path)
        loaded = model.restore(folder, encoder)
        config = loaded.config
        fitted = folder.read_record()["data"]
        encoder = encoder or config.stream.encoder or None
        defaults = with_encoder(get_config("custom", {"method": config.method}), encoder).flat()
        changes = {
            key: value
            for key, value in config.flat().items()
            if value != defaults.get(key) and key not in ("method", "seed", "stream.encoder")
        }
        estimator = cls(config.method, settings=changes or None, encoder=encoder, random_state=config.seed)
        estimator.model_ = loaded
        estimator.classes_ = np.unique(fitted.get("classes", loaded.labels))
        estimator._repeats = Repeats()
        if features := fitted.get("n_features", loaded._schema.shape[0]):
            estimator.n_features_in_ = features
        if fitted.get("feature_names"):
            estimator.feature_names_in_ = np.array(fitted["feature_names"], object)
        return estimator

    def _is_plain_array(self, X: Any, restart: bool) -> bool:
        """Whether scikit-learn's own checks apply. Anything else is checked as it is encoded."""
        if restart:
            has_encoder = self.encoder is not None or (self.settings or {}).get("stream.encoder")
            reads_columns = any(f"stream.{name}" in (self.settings or {}) for name in KIND_SETTINGS)
            is_numeric = not given_rows.is_table(X) or (given_rows.is_numeric_frame(X) and not reads_columns)
            return is_numeric and not has_encoder
        schema = self.model_._schema
        has_only_numbers = all(entry["kind"] in ("number", "history") for entry in schema.columns or [])
        is_numeric = not given_rows.is_table(X) or given_rows.is_numeric_frame(X)
        was_checked = hasattr(self, "feature_names_in_") or schema.columns is None or not given_rows.is_table(X)
        return is_numeric and has_only_numbers and was_checked and not schema.encoder

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        if is_traced(X) or not self._is_plain_array(X, restart=False):
            return X
        return validate_data(self, X, reset=False, **_ACCEPTED)

    def _learn(self, X: Any, y: Any, declared: Any, weights: Any, restart: bool) -> Self:
        before = dict(vars(self))
        try:
            if self._is_plain_array(X, restart):
                X, y = validate_data(self, X, y, reset=restart, **_ACCEPTED)
            else:
                y = column_or_1d(y, warn=True)
                for name in ("n_features_in_", "feature_names_in_") if restart else ():
                    self.__dict__.pop(name, None)
            check_classification_targets(y)
            known = [] if restart else [self.classes_]
            classes = unique_labels(y, *known, *([] if declared is None else [np.asarray(declared)]))
            repeats = Repeats() if restart else self._repeats
            chosen = None
            if weights is not None:
                chosen, repeats = repeats.after(y.tolist(), weights)
                if restart and not len(chosen):
                    raise OddlError("the sample weights are all zero, or nearly, so there is no row to learn")
            if restart:
                self.model_ = self._new_model(X)
            self.model_._learn(X, y, chosen)
        except Exception:
            self.__dict__ = before  # a failed fit leaves the estimator as it was
            raise
        self.classes_ = classes
        self._repeats = repeats
        return self

    def _config(self) -> Config:
        if not isinstance(self.random_state, int | np.integer):
            raise OddlError(f"random_state must be an integer, not {self.random_state!r}")
        changes = {**(self.settings or {}), "method": self.method, "seed": int(self.random_state)}
        config = resolve_method(with_encoder(get_config("custom", changes), self.encoder))
        if not config.stream.labelled:
            raise OddlError(f"{self.method} learns without labels, so it cannot classify")
        return config

    def _new_model(self, X: Any) -> model.Model:
        config = self._config()
        choice = new_choice(config.stream, self.encoder)
        schema = given_rows.describe(X, config.stream, choice)
        if hasattr(self, "feature_names_in_"):  # lets `oddl predict` match a table's columns by name
            columns = [{"name": name, "kind": "number"} for name in self.feature_names_in_]
            schema = dataclasses.replace(schema, columns=columns)
        return model.Model._start(config, schema, choice)
