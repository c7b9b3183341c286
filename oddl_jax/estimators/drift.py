"""The river interface. river itself is optional."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from oddl_jax import model
from oddl_jax.data import given_rows
from oddl_jax.data.tables import chunks, layout, targets
from oddl_jax.data.tables.cells import Notation, is_missing
from oddl_jax.data.tables.chunks import Chunk
from oddl_jax.data.tables.encoder import RowEncoder, quoted
from oddl_jax.data.tables.recent import RecentRows, same_features
from oddl_jax.encoders.choice import EncoderChoice, EncoderLike, new_choice, with_encoder
from oddl_jax.errors import OddlError, warn
from oddl_jax.estimators.weights import Repeats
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
    Free text is hashed, or goes through `encoder`. A row of weight `w` is learned that many times.
    """

    def __init__(
        self, method: str = "mdl_mixture", settings: Mapping[str, Any] | None = None, encoder: EncoderLike | None = None
    ) -> None:
        self.method = method
        self.settings = settings
        self.encoder = encoder
        self._choice: EncoderChoice | None = None
        self._repeats = Repeats()
        self._model: model.Model | None = None
        self._encoder: RowEncoder | None = None
        self._recent: RecentRows | None = RecentRows()  # None once the features are fixed

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        self._learn(chunks.from_record(x), [y], None if w == 1 else w)

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        """Empty before anything has been learned."""
        if self._model is None:
            return {}
        probabilities = self._probabilities(chunks.from_record(x), at_once=1)
        return dict(zip(self._model.labels, probabilities[0].tolist(), strict=True))

    def predict_one(self, x: Row) -> Any:
        probabilities = self.predict_proba_one(x)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """The rows of a DataFrame, an array or a list of dicts, in order. Far faster than `learn_one` on each."""
        self._learn(chunks.from_rows(X), _label_list(y), w)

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
    def load(cls, path: PathLike, *, encoder: EncoderLike | None = None) -> Self:
        """A saved estimator, or the workdir of a drift run on a table."""
        loaded = model.load(path, encoder=encoder)
        if loaded.config.stream.order != "drift" or loaded._schema.columns is None:
            raise OddlError(f"{path} does not hold a drift model of a table")
        encoder = encoder or loaded.config.stream.encoder or None
        defaults = with_encoder(get_config("drift"), encoder).flat()
        of_the_run = ("name", "method", "stream.path", "stream.dataset", "stream.target", "stream.encoder")
        changes = {
            key: value
            for key, value in loaded.config.flat().items()
            if value != defaults.get(key) and key not in of_the_run
        }
        estimator = cls(loaded.config.method, changes or None, encoder)
        estimator._model = loaded
        estimator._choice = loaded._choice
        estimator._encoder = given_rows.table_encoder(loaded._schema, loaded.config.stream)
        estimator._recent = None
        return estimator

    def _probabilities(self, chunk: Chunk, at_once: int) -> np.ndarray:
        assert self._model is not None and self._encoder is not None
        self._encoder.warn_of_columns(chunk, new_ones=self._recent is None)
        rows = given_rows.encode_chunk(self._encoder, chunk, self._choice, extend=False)
        return self._model._probabilities(rows, at_once)

    def _learn(self, chunk: Chunk, labels: list[Any], weights: Any) -> None:
        """Bad input leaves the estimator as it was."""
        if len(chunk) != len(labels):
            raise OddlError(f"{len(chunk)} rows and {len(labels)} labels")
        repeats = self._repeats
        if weights is not None:
            chosen, repeats = repeats.after(list(map(str, labels)), weights)
            chunk = chunks.take_rows(chunk, chosen.tolist())
            labels = [labels[row] for row in chosen]
        chunk, labels = self._labelled(chunk, labels)
        if labels:
            self._learn_labelled(chunk, labels)
        self._repeats = repeats

    def _learn_labelled(self, chunk: Chunk, labels: list[Any]) -> None:
        recent = self._recent
        widening = bool(recent and self._encoder and recent.lacks_room(self._encoder, chunk))
        reviewing = recent and (widening or self._encoder is None or recent.review_is_due(len(chunk)))
        if not (reviewing and self._relearn(chunk, labels, widening)):
            assert self._model is not None and self._encoder is not None
            self._encoder.warn_of_columns(chunk)
            with self._encoder.undoing_on_error():
                self._model._learn(given_rows.encode_chunk(self._encoder, chunk, self._choice, extend=True), labels)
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
        config = get_config("drift", {**(self.settings or {}), "method": self.method})
        config = resolve_method(with_encoder(config, self.encoder))
        self._choice = self._choice or new_choice(config.stream, self.encoder, progress=False)
        entries, guesses = self._recent.lay_out(chunk, config.stream, self._encoder, widening, self._choice)
        if self._encoder and same_features(self._encoder.entries, entries):
            self._encoder.revise(entries)
            return False
        learning = model.Model._start(config, layout.table_schema(entries, "", "X", self._choice), self._choice)
        encoder = RowEncoder(entries, others=layout.listed(config.stream, "ignore"))
        batches = [*self._recent.batches, (chunk, labels)]
        rows = np.concatenate(
            [given_rows.encode_chunk(encoder, some, self._choice, extend=True) for some, _ in batches]
        )
        learning._learn(rows, [label for _, some in batches for label in some])
        given_rows.warn_of_unused(guesses, config.stream)
        if self._recent.seen > self._recent.kept:
            warn(
                f"there are new features among {quoted(chunk.names)}, so the model starts again from its last "
                f"{self._recent.kept:,} rows"
            )
        self._model = learning
        self._encoder = encoder
        return True
