"""The river interface. river itself is optional."""

import copy
import dataclasses
import importlib.util
import numbers
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from oddl_jax import model
from oddl_jax.data import cells, tables
from oddl_jax.errors import OddlError
from oddl_jax.files import PathLike
from oddl_jax.presets import get_config, resolve_method

Base: Any = importlib.import_module("river.base").Classifier if importlib.util.find_spec("river") else object
Row = Mapping[Any, Any]


def _records(X: Any) -> list[Row]:
    return list(pd.DataFrame(X).to_dict("records"))


def _columns(rows: list[Row]) -> list[dict[str, Any]]:
    """Text is a category and a date is left out. Names are sorted, so a dict's order is of no account."""
    columns: list[dict[str, Any]] = []
    for name in sorted({name for row in rows for name in row}, key=str):
        first = next((row[name] for row in rows if not pd.isna(row.get(name))), 0.0)
        if isinstance(first, str):
            columns.append({"name": str(name), "kind": "category", "values": []})
        elif isinstance(first, numbers.Number | np.bool_):
            columns.append({"name": str(name), "kind": "number"})
    return columns


def _encode(rows: list[Row], columns: list[dict[str, Any]], extend: bool) -> np.ndarray:
    named, blocks = [{str(name): value for name, value in row.items()} for row in rows], []
    for column in columns:
        values = [None if pd.isna(value := row.get(column["name"])) else value for row in named]
        if column["kind"] == "category":
            texts = [cells.tidy_one("" if value is None else str(value)) for value in values]
            blocks.append(cells.encode_categories(texts, column["values"], extend))
            continue
        try:
            blocks.append(np.array(values, float)[:, None])
        except (TypeError, ValueError) as error:
            raise OddlError(f"the feature {column['name']!r} must be a number: {error}") from None
    return np.concatenate(blocks, 1)


class DriftClassifier(Base):
    """Learns rows of named features one at a time, under concept drift.

    The first rows learned fix the features. One that is absent or NaN later is a missing value.
    `settings` are changes to the `drift` config.
    """

    def __init__(self, method: str = "mdl_mixture", settings: Mapping[str, Any] | None = None) -> None:
        self.method, self.settings = method, settings
        self._model: model.Model | None = None
        self._met: set[str] = set()

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Row, y: Any) -> None:
        self._learn([x], [y])

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Empty before anything has been learned."""
        if self._model is None:
            return {}
        return dict(zip(self._model.labels, self._probabilities([x], chunk=1)[0].tolist(), strict=True))

    def predict_one(self, x: Row) -> Any:
        probabilities = self.predict_proba_one(x)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def learn_many(self, X: Any, y: Any) -> None:
        """The rows of a DataFrame or array, in order. Far faster than `learn_one` on each."""
        self._learn(_records(X), list(y))

    def predict_proba_many(self, X: Any) -> pd.DataFrame:
        """Each row as if it were the next of the stream."""
        index = pd.DataFrame(X).index
        if self._model is None or not len(index):
            return pd.DataFrame(index=index)
        return pd.DataFrame(self._probabilities(_records(X), chunk=50), index, self._model.labels)

    def predict_many(self, X: Any) -> pd.Series:
        probabilities = self.predict_proba_many(X)
        return probabilities.idxmax(axis=1) if probabilities.size else pd.Series(None, probabilities.index, object)

    def save(self, path: PathLike) -> None:
        """Writes a folder that `load`, `oddl predict` and `--continue_from` can open. Nothing is pickled."""
        if self._model is None:
            raise OddlError("nothing has been learned yet")
        self._model._save(path, {})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """A saved estimator, or the workdir of a drift run on a table."""
        loaded = model.load(path)
        if loaded.config.stream.order != "drift" or loaded._schema.columns is None:
            raise OddlError(f"{path} does not hold a drift model of a table")
        estimator = cls(loaded.config.method)
        estimator._model, estimator._met = loaded, {column["name"] for column in loaded._schema.columns}
        return estimator

    def _probabilities(self, rows: list[Row], chunk: int) -> np.ndarray:
        assert self._model is not None
        return self._model._probabilities(_encode(rows, self._model._schema.columns or [], extend=False), chunk)

    def _learn(self, rows: list[Row], labels: list[Any]) -> None:
        if not rows and not labels:
            return
        learning = self._model
        if learning is None:
            config = resolve_method(get_config("drift", {**(self.settings or {}), "method": self.method}))
            learning = model.Model._start(config, tables.table_schema(_columns(rows), "", "the first rows"))
        columns = copy.deepcopy(learning._schema.columns or [])
        learning._learn(_encode(rows, columns, extend=True), labels)
        learning._schema = dataclasses.replace(learning._schema, columns=columns)
        names = {str(name) for row in rows for name in row}
        if unused := names - self._met - {column["name"] for column in columns}:
            warnings.warn(
                f"not used, being dates or absent from the first rows: {', '.join(sorted(unused))}",
                stacklevel=3,
            )
        self._model, self._met = learning, self._met | names
