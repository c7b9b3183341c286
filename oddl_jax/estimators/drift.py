"""The river interface. river itself is optional."""

import importlib.util
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from oddl_jax import model
from oddl_jax.data.tables import chunks, dates, layout, targets
from oddl_jax.data.tables.cells import Notation, is_missing
from oddl_jax.data.tables.chunks import Chunk
from oddl_jax.data.tables.encoder import Encoder, quoted
from oddl_jax.data.tables.recent import RecentRows, same_features
from oddl_jax.errors import OddlError
from oddl_jax.files import PathLike
from oddl_jax.presets import get_config, resolve_method

Base: Any = importlib.import_module("river.base").Classifier if importlib.util.find_spec("river") else object
Row = Mapping[Any, Any]


def _label_list(y: Any) -> list[Any]:
    if getattr(y, "ndim", 1) == 1:
        return list(y)
    if y.shape[1:] != (1,):
        raise OddlError(f"y must be one column of labels, and its shape is {y.shape}")
    return np.asarray(y, object)[:, 0].tolist()


class DriftClassifier(Base):
    """Learns rows of named features one at a time, under concept drift.

    Values are read as in a table's file. A feature may first appear late, and rows may be sparse: when the
    features change, the model is learned again from the last 2,000 rows. A loaded model keeps its features.
    A row whose label is None, NaN or empty is not learned. `settings` are changes to the `drift` config.
    """

    def __init__(self, method: str = "mdl_mixture", settings: Mapping[str, Any] | None = None) -> None:
        self.method = method
        self.settings = settings
        self._model: model.Model | None = None
        self._encoder: Encoder | None = None
        self._recent: RecentRows | None = RecentRows()  # None once the features are fixed

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Row, y: Any) -> None:
        self._learn(chunks.from_record(x), [y])

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Empty before anything has been learned."""
        if self._model is None:
            return {}
        probabilities = self._probabilities(chunks.from_record(x), at_once=1)
        return dict(zip(self._model.labels, probabilities[0].tolist(), strict=True))

    def predict_one(self, x: Row) -> Any:
        probabilities = self.predict_proba_one(x)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def learn_many(self, X: Any, y: Any) -> None:
        """The rows of a DataFrame, an array or a list of dicts, in order. Far faster than `learn_one` on each."""
        self._learn(chunks.from_rows(X), _label_list(y))

    def predict_proba_many(self, X: Any) -> pd.DataFrame:
        """Each row as if it were the next of the stream."""
        chunk = chunks.from_rows(X)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(len(chunk))
        if self._model is None or not len(chunk):
            return pd.DataFrame(index=index)
        return pd.DataFrame(self._probabilities(chunk, at_once=50), index, self._model.labels)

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
        defaults = get_config("drift").flat()
        of_the_run = ("name", "method", "stream.path", "stream.dataset", "stream.target")
        changes = {
            key: value
            for key, value in loaded.config.flat().items()
            if value != defaults.get(key) and key not in of_the_run
        }
        estimator = cls(loaded.config.method, changes or None)
        estimator._model = loaded
        others = [*layout.listed(loaded.config.stream, "ignore"), *filter(None, [loaded._schema.target])]
        estimator._encoder = Encoder(loaded._schema.columns, others=others)
        estimator._recent = None
        return estimator

    def _probabilities(self, chunk: Chunk, at_once: int) -> np.ndarray:
        assert self._model is not None and self._encoder is not None
        self._encoder.warn_of_columns(chunk, new_ones=self._recent is None)
        return self._model._probabilities(self._encoder.encode(chunk, extend=False), at_once)

    def _learn(self, chunk: Chunk, labels: list[Any]) -> None:
        """Bad input leaves the estimator as it was."""
        if len(chunk) != len(labels):
            raise OddlError(f"{len(chunk)} rows and {len(labels)} labels")
        chunk, labels = self._labelled(chunk, labels)
        if not labels:
            return
        recent = self._recent
        widening = bool(recent and self._encoder and recent.lacks_room(self._encoder, chunk))
        reviewing = recent and (widening or self._encoder is None or recent.review_is_due(len(chunk)))
        if not (reviewing and self._relearn(chunk, labels, widening)):
            assert self._model is not None and self._encoder is not None
            self._encoder.warn_of_columns(chunk)
            with self._encoder.undoing_on_error():
                _settle_date_orders(self._encoder, chunk)
                self._model._learn(self._encoder.encode(chunk, extend=True), labels)
        if recent:
            recent.add(chunk, labels)
            recent.widenings += widening

    def _labelled(self, chunk: Chunk, labels: list[Any]) -> tuple[Chunk, list[Any]]:
        """Without the rows that have no label."""
        if not any(map(is_missing, labels)):
            return chunk, labels
        known = self._model.labels if self._model else []
        words = targets.are_words([*known, *labels], Notation())
        rows = [row for row, label in enumerate(labels) if not targets.is_unlabelled(label, known, words)]
        return chunks.take_rows(chunk, rows), [labels[row] for row in rows]

    def _relearn(self, chunk: Chunk, labels: Sequence[Any], widening: bool) -> bool:
        """Guesses the columns afresh. If they differ, starts a model on the recent rows and these, and is true."""
        assert self._recent is not None
        config = resolve_method(get_config("drift", {**(self.settings or {}), "method": self.method}))
        entries, guesses = self._recent.lay_out(chunk, config.stream, self._encoder, widening)
        if self._encoder and same_features(self._encoder.entries, entries):
            self._encoder.revise(entries)
            return False
        learning = model.Model._start(config, layout.table_schema(entries, "", "X"))
        encoder = Encoder(entries, others=layout.listed(config.stream, "ignore"))
        batches = [*self._recent.batches, (chunk, labels)]
        rows = np.concatenate([encoder.encode(some, extend=True) for some, _ in batches])
        learning._learn(rows, [label for _, some in batches for label in some])
        for name, guess in guesses.items():
            if guess.kind == "unused" and not layout.chosen_setting(config.stream, name, guesses):
                warnings.warn(f"the feature {name!r} is left out: {guess.reason}", stacklevel=4)
        if self._recent.seen > self._recent.kept:
            warnings.warn(
                f"there are new features among {quoted(chunk.names)}, so the model starts again from its last "
                f"{self._recent.kept:,} rows",
                stacklevel=4,
            )
        self._model = learning
        self._encoder = encoder
        return True


def _settle_date_orders(encoder: Encoder, chunk: Chunk) -> None:
    for entry in encoder.entries:
        if entry["kind"] == "date" and not entry["order"] and (column := chunk.find(entry["name"])):
            entry["order"] = dates.order_of(column.listed())
