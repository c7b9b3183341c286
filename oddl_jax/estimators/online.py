"""The scikit-learn interface."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from oddl_jax.data.preprocessing.frames import as_labels, as_rows
from oddl_jax.data.preprocessing.layout import KIND_SETTINGS
from oddl_jax.data.preprocessing.preprocessor import first_string, infer_schema, is_numeric_frame, is_table
from oddl_jax.encoders.choice import EncoderLike, new_choice, with_encoder
from oddl_jax.errors import OddlError
from oddl_jax.estimators import decisions
from oddl_jax.estimators.locks import lock_of
from oddl_jax.files import PathLike
from oddl_jax.kernels.trees import is_traced
from oddl_jax.model.ineffective import warn_of_ineffective_settings
from oddl_jax.model.model import Model, refuse_tracers
from oddl_jax.model.weights import checked_weights
from oddl_jax.settings.config import Config
from oddl_jax.settings.presets import changes_from, get_config, reading_of, resolve_method
from oddl_jax.storage.workdir import Workdir

PREFIX = "settings__"  # the setting `gate.ridge` is the parameter `settings__gate__ridge`, or `settings__gate.ridge`
_ACCEPTED: dict[str, Any] = {"allow_nd": True, "ensure_all_finite": "allow-nan"}


class OnlineClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that learns in one pass over the rows, in the order given.

    It takes vectors (N, D), images (N, H, W) or (N, H, W, C), a sparse matrix, any library's data frame, or a list of
    texts or dicts. Threads may predict while one learns. A call that fails or is interrupted leaves the estimator as it
    was. The methods that change it return it.

    Args:
      method: any method that suits the `custom` config and learns from labels.
      settings: changes to that config, such as `{"memory": 500}`. `set_params` reaches one as `settings__memory`.
      encoder: a pretrained model's name or folder, "auto", or a function from a batch to features. Texts go through it,
        and X may then be image files or Pillow images too.
      class_weight: None for probabilities that follow the stream's class frequencies, "balanced" for every class to
        count equally, or a dict from labels to weights, which multiply their rows' sample weights.
      random_state: the seed, an integer.
      positive: the label that `threshold` and `alert_budget` are about. These three may be changed after fitting.
      threshold: `predict` gives that label where its probability is at least this, and nowhere else.
      alert_budget: the most that `predict` may give that label, as a share of each call's rows.

    Attributes:
      model_: the fitted `Model`.
      classes_: (C,) the labels seen or declared so far, sorted.

    Examples:
      >>> model = OnlineClassifier("ridge").partial_fit([[0.0], [0.1]], ["low", "low"])
      >>> model.partial_fit([[5.0], [5.1]], ["high", "high"]).predict([[0.05], [5.05]]).tolist()
      ['low', 'high']
    """

    model_: Model
    classes_: np.ndarray

    def __init__(
        self,
        method: str = "oddl_plus",
        *,
        settings: Mapping[str, Any] | None = None,
        encoder: EncoderLike | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        random_state: int = 0,
        positive: Any = None,
        threshold: float | None = None,
        alert_budget: float | None = None,
    ) -> None:
        self.method = method
        self.settings = settings
        self.encoder = encoder
        self.class_weight = class_weight
        self.random_state = random_state
        self.positive = positive
        self.threshold = threshold
        self.alert_budget = alert_budget

    @property
    def encoder_(self) -> str | None:
        """The name of the fitted model's encoder, such as the one that "auto" chose."""
        return (self.model_.schema.encoder or {}).get("name")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Lists the estimator's parameters.

        Args:
          deep: whether to list each entry of `settings` too, as `settings__KEY`.

        Returns:
          Each value by its name.
        """
        params = super().get_params(deep)
        for key, value in self.settings.items() if deep and isinstance(self.settings, Mapping) else ():
            params[PREFIX + key] = params[PREFIX + key.replace(".", "__")] = value
        return params

    def set_params(self, **params: Any) -> Self:
        """Changes parameters. A changed setting takes effect at the next `fit`.

        Args:
          **params: new values by name. `settings__KEY` changes one setting, in a copy of the `settings` dict.

        Returns:
          This estimator.
        """
        nested = {name: params.pop(name) for name in list(params) if name.startswith(PREFIX)}
        super().set_params(**params)
        if nested:
            before = self.settings or {}
            entries = [(name.removeprefix(PREFIX).replace("__", "."), value) for name, value in nested.items()]
            # `get_params` gives a setting under two names, and the one that was left as it was must not win.
            changes = {key: value for key, value in entries if key not in before or before[key] is not value}
            self.settings = {**before, **changes}
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Discards anything learned before, and learns the rows in one pass.

        Args:
          X: N rows, in the order in which to learn them.
          y: (N,) labels.
          sample_weight: (N,) how many rows each counts as. If all are below 1, they are scaled up.

        Returns:
          This estimator.
        """
        return self._learn(X, y, None, sample_weight, restart=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns more rows, and keeps what was learned before.

        Args:
          X: N rows, in the order in which to learn them.
          y: (N,) labels. New classes may appear in any call.
          classes: labels to add to `classes_` before they appear. Unlike in scikit-learn, it is never required.
          sample_weight: (N,) weights, as in `fit`.

        Returns:
          This estimator.
        """
        return self._learn(X, y, classes, sample_weight, restart=False)

    def rename_labels(self, names: Mapping[Any, Any]) -> Self:
        """As `Model.rename_labels`, in place. `positive` and the keys of `class_weight` are renamed too."""
        self._correct(lambda model: self._renamed(model, names))
        self.positive = names.get(self.positive, self.positive)
        if isinstance(self.class_weight, Mapping):
            self.class_weight = {names.get(label, label): weight for label, weight in self.class_weight.items()}
        return self

    def drop_labels(self, labels: Iterable[Any]) -> Self:
        """As `Model.drop_labels`, in place."""
        return self._correct(lambda model: model.drop_labels(labels))

    def forget(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """As `Model.forget`, in place. The sample weights are multiplied by `class_weight`, as in `fit`."""
        y = as_labels(y)
        weights = self._weights(y, sample_weight)
        return self._correct(lambda model: model.forget(self._checked(X), y, sample_weight=weights))

    def predict_proba(self, X: Any) -> np.ndarray:
        """As `Model.predict_proba`, with a column for each of `classes_`. A class that was only declared gets 0."""
        self = self._as_it_stands()
        probabilities = self.model_.predict_proba(self._checked(X))
        # A class that was declared and has not come yet has no column of the model's.
        columns = {label: index for index, label in enumerate(self.model_.labels)}
        order = np.array([columns.get(label, -1) for label in self.classes_.tolist()])
        return probabilities[:, order] * (order >= 0)

    def predict(self, X: Any) -> np.ndarray:
        """As `Model.predict`, by this estimator's `threshold` and `alert_budget`."""
        refuse_tracers(X, "predict", "predict_proba(X).argmax(1), which numbers `classes_`")
        self = self._as_it_stands()
        # The model's own order breaks ties, since that of `classes_` depends on how the labels are spelled.
        decision = decisions.decision_of(self, self.model_.labels)
        return self.model_.answers(self._checked(X), decision).astype(self.classes_.dtype)

    def score_samples(self, X: Any) -> np.ndarray:
        """As `Model.score_samples`."""
        self = self._as_it_stands()
        return self.model_.score_samples(self._checked(X))

    def novelty(self, X: Any) -> np.ndarray:
        """As `Model.novelty`."""
        self = self._as_it_stands()
        return self.model_.novelty(self._checked(X))

    def novelty_threshold(self, false_alarms: float = 0.05, X: Any = None) -> float:
        """As `Model.novelty_threshold`."""
        self = self._as_it_stands()
        return self.model_.novelty_threshold(false_alarms, None if X is None else self._checked(X))

    def save(self, path: PathLike) -> None:
        """Saves the estimator as a folder that `load`, `oddl predict` and `--continue_from` can open.

        Args:
          path: the folder. An earlier saved model there is replaced. Nothing is pickled.

        Raises:
          OddlError: if the folder holds something other than a saved model.
        """
        self = self._as_it_stands()
        names = getattr(self, "feature_names_in_", None)
        fitted = {
            "classes": self.classes_.tolist(),
            "n_features": getattr(self, "n_features_in_", None),
            "feature_names": None if names is None else names.tolist(),
        }
        if isinstance(self.class_weight, Mapping):  # as pairs, since JSON's keys are text
            fitted["class_weight"] = [(np.asarray(label).item(), float(w)) for label, w in self.class_weight.items()]
        Workdir(path).save_model(decisions.with_decision(self.model_, self), fitted)

    @classmethod
    def load(cls, path: PathLike, *, encoder: EncoderLike | None = None) -> Self:
        """Opens a saved estimator, or a run's workdir.

        Args:
          path: its folder.
          encoder: the function that the model was trained with, which cannot be stored, or a copy of its pretrained
            encoder. By default a pretrained encoder is found by its stored name.

        Returns:
          A fitted estimator, which `partial_fit` can train further.
        """
        folder = Workdir(path)
        loaded = folder.restore(encoder)[0]
        config = loaded.config
        fitted = folder.read_record()["data"]
        encoder = encoder or config.stream.encoder or None
        defaults = with_encoder(get_config("custom", {"method": config.method}), encoder)
        as_arguments = ("method", "seed", "stream.encoder", "stream.class_weight", *decisions.KEYS)
        changes = changes_from(defaults, config, as_arguments)
        class_weight = "balanced" if config.stream.class_weight == "balanced" else None
        estimator = cls(
            config.method,
            settings=changes or None,
            encoder=encoder,
            class_weight=dict(fitted.get("class_weight", ())) or class_weight,
            random_state=config.seed,
            **decisions.arguments_of(loaded),
        )
        estimator.model_ = loaded
        estimator.classes_ = np.unique(fitted.get("classes", loaded.labels))
        if features := fitted.get("n_features", loaded.schema.shape[0]):
            estimator.n_features_in_ = features
        if fitted.get("feature_names"):
            estimator.feature_names_in_ = np.array(fitted["feature_names"], object)
        return estimator

    def _is_plain_array(self, X: Any, restart: bool) -> bool:
        """Whether scikit-learn's own checks apply. Anything else is checked as it is encoded."""
        if restart:
            has_encoder = self.encoder is not None or (self.settings or {}).get("stream.encoder")
            reads_columns = any(f"stream.{name}" in (self.settings or {}) for name in KIND_SETTINGS)
            is_numeric = not is_table(X) or (is_numeric_frame(X) and not reads_columns)
            return is_numeric and not has_encoder and first_string(X) is None
        schema = self.model_.schema
        has_only_numbers = all(entry["kind"] == "number" for entry in schema.columns or [])
        is_numeric = not is_table(X) or is_numeric_frame(X)
        was_checked = hasattr(self, "feature_names_in_") or schema.columns is None or not is_table(X)
        return is_numeric and has_only_numbers and was_checked and not schema.encoder

    def _as_it_stands(self) -> Self:
        """A shallow copy, which learning in another thread cannot change."""
        check_is_fitted(self)
        return copy.copy(self)

    def _checked(self, X: Any) -> Any:
        X = as_rows(X)
        if is_traced(X) or not self._is_plain_array(X, restart=False):
            return X
        return validate_data(self, X, reset=False, **_ACCEPTED)

    def _learn(self, X: Any, y: Any, declared: Any, weights: Any, restart: bool) -> Self:
        with lock_of(self):
            later = copy.copy(self)
            later._learn_in_place(X, y, declared, weights, restart or not hasattr(self, "model_"))
            if restart and isinstance(self.class_weight, Mapping):  # refuses a mistyped label
                compute_class_weight(dict(self.class_weight), classes=later.classes_, y=later.classes_)
            self.__dict__ = later.__dict__  # one assignment, so that no thread or interruption meets half of a change
        return self

    def _correct(self, correction: Callable[[Model], Model]) -> Self:
        with lock_of(self):
            later = self._as_it_stands()
            later.model_ = correction(self.model_)
            labels = later.model_.labels
            # Classes that were only declared stay, unless the labels have changed their kind.
            declared = set(self.classes_.tolist()) - set(self.model_.labels)
            is_text = isinstance(labels[0], str)
            later.classes_ = np.unique(labels + [label for label in declared if isinstance(label, str) == is_text])
            self.__dict__ = later.__dict__
        return self

    def _renamed(self, model: Model, names: Mapping[Any, Any]) -> Model:
        renamed = model.rename_labels(names)
        weights = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        if len({(names.get(label, label), weights.get(label, 1)) for label in model.labels}) > len(renamed.labels):
            raise OddlError("the classes to join differ in their class_weight. Give them one with set_params first")
        return renamed

    def _learn_in_place(self, X: Any, y: Any, declared: Any, weights: Any, restart: bool) -> None:
        if restart:
            self._config()  # a setting that is wrong explains more than the rows that it makes unreadable
        if len(missing := np.flatnonzero(pd.isna(as_labels(y)))):
            raise OddlError(f"Input y contains NaN or None in row {missing[0]}. Leave out the rows without a label")
        X, y = as_rows(X), as_rows(y)
        if self._is_plain_array(X, restart):
            X, y = validate_data(self, X, y, reset=restart, **_ACCEPTED)
        else:
            y = column_or_1d(y, warn=True)
            for name in ("n_features_in_", "feature_names_in_") if restart else ():
                self.__dict__.pop(name, None)
        check_classification_targets(y)
        known = [] if restart else [self.classes_]
        self.classes_ = unique_labels(y, *known, *([] if declared is None else [np.asarray(as_rows(declared))]))
        model = self._new_model(X) if restart else self.model_
        self.model_ = model.learn(X, y, sample_weight=self._weights(y, weights))
        if not self.model_.labels:
            raise OddlError("the sample weights are all zero, so there is no row to learn")

    def _weights(self, y: np.ndarray, sample_weight: Any) -> Any:
        if not isinstance(self.class_weight, Mapping):
            return sample_weight
        by_class = checked_weights([self.class_weight.get(label, 1) for label in y.tolist()], len(y))
        return by_class * checked_weights(sample_weight, len(y))

    def _config(self) -> Config:
        if not isinstance(self.random_state, int | np.integer):
            raise OddlError(f"random_state must be an integer, not {self.random_state!r}")
        if not isinstance(self.class_weight, Mapping) and self.class_weight not in (None, "balanced"):
            raise OddlError(f'class_weight must be None, "balanced" or a dict, not {self.class_weight!r}')
        decisions.refuse_as_settings(self.settings)
        weighting = {"stream.class_weight": "balanced"} if self.class_weight == "balanced" else {}
        changes = {**(self.settings or {}), **weighting, "method": self.method, "seed": int(self.random_state)}
        config = resolve_method(with_encoder(get_config("custom", changes), self.encoder))
        if not config.stream.labelled:
            raise OddlError(f"{self.method} learns without labels, so it cannot classify")
        return config

    def _new_model(self, X: Any) -> Model:
        config = self._config()
        choice = new_choice(config, self.encoder)
        schema = infer_schema(X, reading_of(config), choice)
        if hasattr(self, "feature_names_in_"):  # lets `oddl predict` match a table's columns by name
            # Each is empty until it has held a number, since pandas gives a blank column of words as floats.
            columns = [{"name": name, "kind": "number", "empty": True} for name in self.feature_names_in_]
            schema = dataclasses.replace(schema, columns=columns)
        model = Model.start(config, schema, choice)
        trainer = model.trainer
        warn_of_ineffective_settings(config, trainer.spec, trainer.learner, is_table=schema.columns is not None)
        return model
