"""The river estimators. river itself is optional."""

import importlib.util
import math
from typing import Any

import numpy as np
import pandas as pd

from oddl_jax.estimators.stream import Row, StreamEstimator

_river: Any = importlib.import_module("river.base") if importlib.util.find_spec("river") else None
Classifier: Any = _river.Classifier if _river else object
Regressor: Any = _river.Regressor if _river else object


class DriftClassifier(StreamEstimator, Classifier):
    """Learns rows of named features one at a time, under concept drift.

    Values are read as in a table's file. A feature may first appear late, and rows may be sparse: when the
    features change, the model is learned again from the last 2,000 rows. A loaded model keeps its features.
    A row whose label is None, NaN or empty is not learned. `settings` are changes to the `drift` config.
    Free text is hashed, or goes through `encoder`. A row of weight `w` is learned that many times.
    """

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Empty before anything has been learned."""
        if self._model is None:
            return {}
        labels = self._model.labels
        probabilities = self._answer_one(x)[: len(labels)].tolist()
        total = sum(probabilities)
        return {label: probability / total for label, probability in zip(labels, probabilities, strict=True)}

    def predict_one(self, x: Row) -> Any:
        if self._model is None:
            return None
        labels = self._model.labels
        return labels[self._answer_one(x)[: len(labels)].argmax()]

    def predict_proba_many(self, X: Any) -> pd.DataFrame:
        """Each row as if it were the next of the stream."""
        index, answers = self._answer_many(X)
        if self._model is None or answers is None:
            return pd.DataFrame(index=index)
        probabilities = answers[:, : len(self._model.labels)]
        return pd.DataFrame(probabilities / probabilities.sum(1, keepdims=True), index, self._model.labels)

    def predict_many(self, X: Any) -> pd.Series:
        probabilities = self.predict_proba_many(X)
        return probabilities.idxmax(axis=1) if probabilities.size else pd.Series(None, probabilities.index, object)


class DriftRegressor(StreamEstimator, Regressor):
    """`DriftClassifier` for a target that is a number. Each prediction has an interval that should hold 90% of them.

    Before anything has been learned it predicts 0, as river's regressors do, with an interval of all numbers.
    """

    _TASK = "regression"
    _UNLEARNED = (0.0, -math.inf, math.inf)

    def predict_one(self, x: Row) -> float:
        return self._numbers_one(x)[0]

    def predict_interval_one(self, x: Row) -> tuple[float, float]:
        _, lower, upper = self._numbers_one(x)
        return lower, upper

    def predict_many(self, X: Any) -> pd.Series:
        """Each row as if it were the next of the stream."""
        return self.predict_interval_many(X)["prediction"]

    def predict_interval_many(self, X: Any) -> pd.DataFrame:
        """The columns `prediction`, `lower` and `upper`."""
        index, answers = self._answer_many(X)
        numbers = np.tile(self._UNLEARNED, (len(index), 1)) if answers is None else answers
        return pd.DataFrame(numbers, index, ["prediction", "lower", "upper"])

    def _numbers_one(self, x: Row) -> list[float]:
        return list(self._UNLEARNED) if self._model is None else self._answer_one(x).tolist()
