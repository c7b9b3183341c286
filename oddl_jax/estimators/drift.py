"""The river estimators. river itself is optional."""

import importlib.util
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from oddl_jax.encoders.choice import EncoderLike
from oddl_jax.estimators import decisions
from oddl_jax.estimators.locks import lock_of
from oddl_jax.estimators.stream import Row, StreamEstimator
from oddl_jax.model.decision import RecentProbabilities
from oddl_jax.model.model import Model

_river: Any = importlib.import_module("river.base") if importlib.util.find_spec("river") else None
Classifier: Any = _river.Classifier if _river else object
Regressor: Any = _river.Regressor if _river else object


class DriftClassifier(StreamEstimator, Classifier):
    """A river classifier for rows of named features, under concept drift.

    Values may be numbers, categories, dates or text, and are read as in a table's file. A feature or a class may first
    appear at any time, and rows may be sparse. Calls from several threads run one at a time.

    Args:
      method: any method that suits the `drift` config.
      settings: changes to that config, such as `{"mdl.trees": False}`.
      encoder: a pretrained model's name or folder, or a function, for free text. Without one, words are hashed.
      positive: the label that `threshold` and `alert_budget` are about. These three may be changed at any time.
      threshold: that label is predicted where its probability is at least this, and nowhere else.
      alert_budget: that label is predicted where its probability is in this top share of the recent predictions.

    Examples:
      >>> model = DriftClassifier()
      >>> for load in range(40):
      ...     model.learn_one({"load": load % 10}, "busy" if load % 10 > 4 else "quiet")
      >>> model.predict_one({"load": 9})
      'busy'
    """

    _multiclass = True  # river's tag

    def __init__(
        self,
        method: str = "mdl_mixture",
        settings: Mapping[str, Any] | None = None,
        encoder: EncoderLike | None = None,
        positive: Any = None,
        threshold: float | None = None,
        alert_budget: float | None = None,
    ) -> None:
        super().__init__(method, settings, encoder)
        self.positive = positive
        self.threshold = threshold
        self.alert_budget = alert_budget
        self._recent = RecentProbabilities()

    def __getstate__(self) -> dict[str, Any]:
        with lock_of(self):
            return super().__getstate__() | {"_recent": RecentProbabilities(self._recent.in_order)}

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Predicts the class probabilities of one row.

        Args:
          x: the row's features, by name.

        Returns:
          The probability of each label seen so far. It is empty before anything has been learned.
        """
        labels, outputs = self._answer_one(x)
        probabilities = [] if outputs is None else outputs[: len(labels)].tolist()
        total = sum(probabilities)
        return {label: probability / total for label, probability in zip(labels, probabilities, strict=True)}

    def predict_one(self, x: Row) -> Any:
        """Predicts the label of one row.

        Args:
          x: the row's features, by name.

        Returns:
          The most probable label, or the one that `threshold` or `alert_budget` picks. It is None before anything has
            been learned.
        """
        labels, outputs = self._answer_one(x)
        if outputs is None:
            return None
        probabilities = outputs[: len(labels)]
        if self.threshold or self.alert_budget:
            return self._decided(labels, probabilities[None] / probabilities.sum(dtype=float))[0]
        return labels[probabilities.argmax()]

    def predict_proba_many(self, X: Any) -> pd.DataFrame:
        """Predicts the class probabilities of several rows, each as if it were the next of the stream.

        Args:
          X: N rows, as any library's data frame, an array or a list of dicts.

        Returns:
          A frame of N rows, with a column for each label seen so far. It keeps a DataFrame's index.
        """
        index, labels, outputs = self._answer_many(X)
        if outputs is None:
            return pd.DataFrame(index=index)
        probabilities = outputs[:, : len(labels)]
        return pd.DataFrame(probabilities / probabilities.sum(1, keepdims=True), index, labels)

    def predict_many(self, X: Any) -> pd.Series:
        """Predicts the labels of several rows, each as if it were the next of the stream.

        Args:
          X: N rows, as any library's data frame, an array or a list of dicts.

        Returns:
          The N labels, as from `predict_one`. They are missing values before anything has been learned.
        """
        probabilities = self.predict_proba_many(X)
        if not probabilities.size:
            return pd.Series(None, probabilities.index, object)
        return pd.Series(self._decided(probabilities.columns.tolist(), probabilities.to_numpy()), probabilities.index)

    def _decided(self, labels: list[Any], probabilities: np.ndarray) -> list[Any]:
        with lock_of(self):
            classes = decisions.decision_of(self, labels).classes(probabilities, self._recent)
        return [labels[number] for number in classes]

    def _to_save(self, model: Model) -> tuple[Model, dict[str, Any]]:
        return decisions.with_decision(model, self), {"recent_probabilities": list(self._recent.in_order)}

    def _restore(self, model: Model, about: dict[str, Any]) -> None:
        for name, value in decisions.arguments_of(model).items():
            setattr(self, name, value)
        self._recent = RecentProbabilities(about.get("recent_probabilities", ()))


class DriftRegressor(StreamEstimator, Regressor):
    """A river regressor for rows of named features, under concept drift, with 90% prediction intervals.

    It reads rows as `DriftClassifier` does. Before anything has been learned it predicts 0, as river's regressors do,
    with an infinite interval.

    Args:
      method: any method that suits the `drift` config and supports regression.
      settings: changes to that config, such as `{"mdl.trees": False}`.
      encoder: a pretrained model's name or folder, or a function, for free text. Without one, words are hashed.

    Examples:
      >>> model = DriftRegressor(settings={"mdl.trees": False})
      >>> for step in range(100):
      ...     model.learn_one({"load": step % 10}, 2.0 * (step % 10) + 1)
      >>> round(model.predict_one({"load": 4}))
      9
      >>> lower, upper = model.predict_interval_one({"load": 4})
      >>> lower < upper
      True
    """

    _TASK = "regression"
    _UNLEARNED = (0.0, -math.inf, math.inf)

    def predict_one(self, x: Row) -> float:
        """Predicts the target of one row.

        Args:
          x: the row's features, by name.

        Returns:
          The predicted number.
        """
        return self._numbers_one(x)[0]

    def predict_interval_one(self, x: Row) -> tuple[float, float]:
        """Predicts an interval for one row that should hold its target 90% of the time.

        Args:
          x: the row's features, by name.

        Returns:
          The lower and upper ends of the interval.
        """
        _, lower, upper = self._numbers_one(x)
        return lower, upper

    def predict_many(self, X: Any) -> pd.Series:
        """Predicts the targets of several rows, each as if it were the next of the stream.

        Args:
          X: N rows, as any library's data frame, an array or a list of dicts.

        Returns:
          The N predicted numbers. They keep a DataFrame's index.
        """
        return self.predict_interval_many(X)["prediction"]

    def predict_interval_many(self, X: Any) -> pd.DataFrame:
        """Predicts the targets and 90% intervals of several rows, each as if it were the next of the stream.

        Args:
          X: N rows, as any library's data frame, an array or a list of dicts.

        Returns:
          A frame of N rows, with the columns `prediction`, `lower` and `upper`.
        """
        index, _, answers = self._answer_many(X)
        numbers = np.tile(self._UNLEARNED, (len(index), 1)) if answers is None else answers
        return pd.DataFrame(numbers, index, ["prediction", "lower", "upper"])

    def _numbers_one(self, x: Row) -> list[float]:
        _, outputs = self._answer_one(x)
        return list(self._UNLEARNED) if outputs is None else outputs.tolist()
