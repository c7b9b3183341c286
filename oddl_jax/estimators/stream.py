"""What the two river estimators share: named features that may change, and labels that may come late."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from oddl_jax import model
from oddl_jax.changes.monitor import Alert, Monitor
from oddl_jax.data import given_rows
from oddl_jax.data.tables import chunks, layout, targets
from oddl_jax.data.tables.cells import Notation, is_missing
from oddl_jax.data.tables.chunks import Chunk
from oddl_jax.data.tables.encoder import RowEncoder, feature_names, quoted
from oddl_jax.data.tables.familiar_rows import FamiliarRows
from oddl_jax.data.tables.recent import RecentRows, same_features
from oddl_jax.encoders.choice import EncoderChoice, EncoderLike, new_choice, with_encoder
from oddl_jax.errors import OddlError, warn
from oddl_jax.estimators.live_rows import LiveRows
from oddl_jax.estimators.weights import Repeats
from oddl_jax.files import PathLike
from oddl_jax.presets import get_config, resolve_method
from oddl_jax.settings import Config

Row = Mapping[Any, Any]
_OF_THE_RUN = ("name", "method", "stream.path", "stream.dataset", "stream.target", "stream.encoder", "stream.task")


def _label_list(y: Any) -> list[Any]:
    if getattr(y, "ndim", 1) == 1:
        return list(y)
    if y.shape[1:] != (1,):
        raise OddlError(f"y must be one column of labels, and its shape is {y.shape}")
    return np.asarray(y, object)[:, 0].tolist()


class StreamEstimator:
    _TASK = "classification"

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
        self._familiar: FamiliarRows | None = None
        self._live: LiveRows | None = None
        self._recent: RecentRows | None = RecentRows()  # None once the features are fixed

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

    @property
    def changes(self) -> list[Alert]:
        """The alerts so far, as in `results.json`. Rows are numbered as they are first predicted or learned."""
        if self._model is None:
            return []
        if self._live:
            self._live.tell_monitor()
        monitor = self._monitor()
        return monitor.changes(feature_names(self._model._schema), 0, monitor.rows)

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """If x was predicted earlier, however long ago, the members are charged for what they said then."""
        if w != 1 or not self._learn_familiar(x, y):
            self._learn(chunks.from_record(x), [y], None if w == 1 else w, record=x)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """The rows of a DataFrame, an array or a list of dicts, in order."""
        self._learn(chunks.from_rows(X), _label_list(y), w)

    def save(self, path: PathLike) -> None:
        """Writes a folder that `load`, `oddl predict` and `--continue_from` can open. Nothing is pickled."""
        if self._model is None:
            raise OddlError("nothing has been learned yet")
        self._settle()
        self._model._save(path, {})

    @classmethod
    def load(cls, path: PathLike, *, encoder: EncoderLike | None = None) -> Self:
        """A saved estimator, or the workdir of a drift run on a table."""
        loaded = model.load(path, encoder=encoder)
        if loaded.config.stream.order != "drift" or loaded._schema.columns is None:
            raise OddlError(f"{path} does not hold a drift model of a table")
        if loaded.config.stream.task != cls._TASK:
            other = "DriftRegressor" if loaded._schema.regression else "DriftClassifier"
            raise OddlError(f"{path} holds a model for {loaded.config.stream.task}: open it with {other}.load")
        loaded._trainer = loaded._trainer.with_every_label()  # from here on, the caller decides when labels come
        loaded.config = loaded._trainer.config
        encoder = encoder or loaded.config.stream.encoder or None
        defaults = with_encoder(get_config("drift"), encoder).flat()
        changes = {
            key: value
            for key, value in loaded.config.flat().items()
            if value != defaults.get(key) and key not in _OF_THE_RUN
        }
        estimator = cls(loaded.config.method, changes or None, encoder)
        estimator._choice = loaded._choice
        estimator._recent = None
        estimator._adopt(loaded, given_rows.table_encoder(loaded._schema, loaded.config.stream))
        return estimator

    def _adopt(self, learned: model.Model, encoder: RowEncoder) -> None:
        self._model = learned
        self._encoder = encoder
        self._familiar = FamiliarRows(encoder)
        self._live = LiveRows(learned._trainer) if LiveRows.suits(learned._trainer) else None

    def _settle(self) -> None:
        if self._live:
            self._live.settle()

    def _monitor(self) -> Monitor:
        assert self._model is not None and self._model._trainer.monitor is not None
        return self._model._trainer.monitor

    def _answer_one(self, x: Row) -> np.ndarray:
        """Probabilities, with room for classes to come; or a number and its interval."""
        assert self._model is not None and self._familiar is not None
        row = self._familiar.encode(x)
        if row is None:
            row = self._rows_to_predict(chunks.from_record(x))[0]
        return self._live.predict_one(row) if self._live else self._model._answers(row[None], 1)[0]

    def _answer_many(self, X: Any) -> tuple[pd.Index, np.ndarray | None]:
        """None if there are no rows, or nothing has been learned."""
        chunk = chunks.from_rows(X)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(len(chunk))
        if self._model is None or not len(chunk):
            return index, None
        rows = self._rows_to_predict(chunk)
        answers = self._live.predict_many(rows) if self._live else self._model._answers(rows, 50)
        return index, answers.astype(float)

    def _rows_to_predict(self, chunk: Chunk) -> np.ndarray:
        assert self._encoder is not None
        self._encoder.warn_of_columns(chunk, new_ones=self._recent is None)
        return given_rows.encode_chunk(self._encoder, chunk, self._choice, extend=False)

    def _learn_familiar(self, x: Row, y: Any) -> bool:
        """Whether the row was of the kind that needs no checks."""
        if not (self._live and self._familiar and self._model) or (self._recent and self._recent.review_is_due(1)):
            return False
        number = self._model._familiar_label(y)
        row = None if number is None else self._familiar.encode(x)
        if row is None:
            return False
        self._live.learn_one(row, number)
        if self._recent:
            self._recent.add_record(x, y)
        return True

    def _learn(self, chunk: Chunk, labels: list[Any], weights: Any, record: Row | None = None) -> None:
        """Bad input leaves the estimator as it was. `record` is the chunk's only row, if it came as a dict."""
        if len(chunk) != len(labels):
            raise OddlError(f"{len(chunk)} rows and {len(labels)} labels")
        repeats = self._repeats
        if weights is not None:
            groups = [""] * len(labels) if self._TASK == "regression" else list(map(str, labels))
            chosen, repeats = repeats.after(groups, weights)
            chunk = chunks.take_rows(chunk, chosen.tolist())
            labels = [labels[row] for row in chosen]
        labels = self._with_none_for_no_label(labels)
        if any(label is not None for label in labels):
            self._learn_labelled(chunk, labels, record)
        elif labels and self._live and self._model:
            rows = self._rows_to_predict(chunk)
            for row, number in zip(rows, self._model._label_numbers(labels).tolist(), strict=True):
                self._live.learn_one(row, number)
        self._repeats = repeats

    def _learn_labelled(self, chunk: Chunk, labels: list[Any], record: Row | None) -> None:
        recent = self._recent
        widening = bool(recent and self._encoder and recent.lacks_room(self._encoder, chunk))
        reviewing = recent and (widening or self._encoder is None or recent.review_is_due(len(chunk)))
        if not (reviewing and self._relearn(chunk, labels, widening)):
            self._learn_on(chunk, labels, record)
        if recent:
            recent.add(chunk, labels)
            recent.widenings += widening

    def _learn_on(self, chunk: Chunk, labels: list[Any], record: Row | None) -> None:
        assert self._model is not None and self._encoder is not None and self._familiar is not None
        self._encoder.warn_of_columns(chunk)
        with self._encoder.undoing_on_error():
            rows = given_rows.encode_chunk(self._encoder, chunk, self._choice, extend=True)
            if self._live is None:
                self._model._learn(rows, labels)
                return
            numbers = self._model._label_numbers(labels)
        if record is None or len(rows) > 1:
            self._live.learn_many(rows, numbers)
        else:
            self._familiar.note(record, rows[0])
            self._live.learn_one(rows[0], numbers.item())

    def _with_none_for_no_label(self, labels: list[Any]) -> list[Any]:
        if not any(map(is_missing, labels)):
            return labels
        known = self._model.labels if self._model else []
        words = self._TASK != "regression" and targets.are_words([*known, *labels], Notation())
        return [None if targets.is_unlabelled(label, known, words) else label for label in labels]

    def _config(self) -> Config:
        settings = {"stream.task": self._TASK, **(self.settings or {}), "method": self.method}
        config = resolve_method(with_encoder(get_config("drift", settings), self.encoder))
        if config.stream.task != self._TASK:
            raise OddlError("stream.task is no setting of an estimator: choose DriftClassifier or DriftRegressor")
        if config.stream.label_delay:
            raise OddlError("stream.label_delay is no setting of an estimator: call learn_one when a label arrives")
        return config

    def _relearn(self, chunk: Chunk, labels: Sequence[Any], widening: bool) -> bool:
        """Guesses the columns afresh. If they differ, starts a model on the recent rows and these, and is true."""
        assert self._recent is not None
        config = self._config()
        self._choice = self._choice or new_choice(config.stream, self.encoder, progress=False)
        entries, guesses = self._recent.lay_out(chunk, config.stream, self._encoder, widening, self._choice)
        if self._encoder and same_features(self._encoder.entries, entries):
            self._encoder.revise(entries)
            return False
        learning = model.Model._start(config, layout.table_schema(entries, "", "X", self._choice), self._choice)
        encoder = RowEncoder(entries, others=layout.listed(config.stream, "ignore"))
        batches = [*self._recent.batches(), (chunk, labels)]
        rows = np.concatenate(
            [given_rows.encode_chunk(encoder, some, self._choice, extend=True) for some, _ in batches]
        )
        alerts = self.changes
        rows_seen = self._monitor().rows if self._model else 0
        monitor = learning._trainer.monitor = Monitor.start(rows.shape[1], max(rows_seen - self._recent.kept, 0))
        learning._learn(rows, [label for _, some in batches for label in some])
        monitor.alerts = alerts + [alert for alert in monitor.alerts if alert["row"] >= rows_seen]
        given_rows.warn_of_unused(guesses, config.stream)
        if self._recent.seen > self._recent.kept:
            warn(
                f"there are new features among {quoted(chunk.names)}, so the model starts again from its last "
                f"{self._recent.kept:,} rows"
            )
        self._adopt(learning, encoder)
        return True
