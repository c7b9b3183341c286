"""The scikit-learn interface."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from oddl_jax import model
from oddl_jax.data import arrays
from oddl_jax.errors import OddlError
from oddl_jax.files import PathLike
from oddl_jax.kernels.trees import is_traced
from oddl_jax.presets import get_config, resolve_method
from oddl_jax.run.workdir import Workdir

_ACCEPTED: dict[str, Any] = {"allow_nd": True, "ensure_all_finite": "allow-nan"}


class OnlineClassifier(ClassifierMixin, BaseEstimator):
    """Learns vectors (N, D) or images (N, H, W[, C]) in one pass, in the order given.

    `settings` are changes to the `custom` config, such as `{"memory": 500}`. NaN is a missing value.
    """

    model_: model.Model
    classes_: np.ndarray

    def __init__(
        self, method: str = "oddl_plus", *, settings: Mapping[str, Any] | None = None, random_state: int = 0
    ) -> None:
        self.method = method
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Forgets everything, then learns."""
        return self._learn(X, y, None, restart=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learns on. `classes` is optional: new ones may come at any time."""
        return self._learn(X, y, classes, restart=not hasattr(self, "model_"))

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

    def save(self, path: PathLike) -> None:
        """Writes a folder that `load`, `oddl predict` and `--continue_from` can open. Nothing is pickled."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        fitted = {
            "classes": self.classes_.tolist(),
            "n_features": self.n_features_in_,
            "feature_names": None if names is None else names.tolist(),
        }
        self.model_._save(path, fitted)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """A saved estimator, or a run's workdir."""
        folder = Workdir(path)
        config, trainer, _ = folder.restore()
        loaded = model.Model(config, folder.read_schema(), trainer)
        fitted = folder.read_record()["data"]
        defaults = get_config("custom", {"method": config.method}).flat()
        changes = {
            key: value
            for key, value in config.flat().items()
            if value != defaults.get(key) and key not in ("method", "seed")
        }
        estimator = cls(config.method, settings=changes or None, random_state=config.seed)
        estimator.model_ = loaded
        estimator.classes_ = np.unique(fitted.get("classes", loaded.labels))
        estimator.n_features_in_ = fitted.get("n_features", loaded._schema.shape[0])
        if fitted.get("feature_names"):
            estimator.feature_names_in_ = np.array(fitted["feature_names"], object)
        return estimator

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return X if is_traced(X) else validate_data(self, X, reset=False, **_ACCEPTED)

    def _learn(self, X: Any, y: Any, declared: Any, restart: bool) -> Self:
        before = dict(vars(self))
        try:
            X, y = validate_data(self, X, y, reset=restart, **_ACCEPTED)
            check_classification_targets(y)
            known = [] if restart else [self.classes_]
            classes = unique_labels(y, *known, *([] if declared is None else [np.asarray(declared)]))
            if restart:
                self.model_ = self._new_model(X)
            self.model_._learn(X, y)
        except Exception:
            self.__dict__ = before  # a failed fit leaves the estimator as it was
            raise
        self.classes_ = classes
        return self

    def _new_model(self, X: np.ndarray) -> model.Model:
        if not isinstance(self.random_state, int | np.integer):
            raise OddlError(f"random_state must be an integer, not {self.random_state!r}")
        changes = {**(self.settings or {}), "method": self.method, "seed": int(self.random_state)}
        config = resolve_method(get_config("custom", changes))
        if not config.stream.labelled:
            raise OddlError(f"{self.method} learns without labels, so it cannot classify")
        schema = arrays.describe(X, "X", config.stream.image_size)
        if hasattr(self, "feature_names_in_"):  # lets `oddl predict` match a table's columns by name
            schema = dataclasses.replace(
                schema, columns=[{"name": name, "kind": "number"} for name in self.feature_names_in_]
            )
        return model.Model._start(config, schema)
