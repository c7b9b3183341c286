"""What the two river estimators share: named features that may change, and labels that may come late."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from oddl_jax import forks
from oddl_jax.changes.monitor import Alert
from oddl_jax.data.preprocessing import growth, label_columns
from oddl_jax.data.preprocessing.frames import as_labels, as_rows
from oddl_jax.data.preprocessing.preprocessor import infer_table_schema
from oddl_jax.data.readers import chunks
from oddl_jax.data.readers.cells import Notation, has_words, is_missing, to_number
from oddl_jax.data.readers.chunks import Chunk
from oddl_jax.encoders.choice import EncoderLike, new_choice, with_encoder
from oddl_jax.errors import OddlError
from oddl_jax.estimators import decisions
from oddl_jax.estimators.first_rows import FirstRows
from oddl_jax.estimators.locks import lock_of
from oddl_jax.files import PathLike
from oddl_jax.model.ineffective import warn_of_ineffective_settings
from oddl_jax.model.model import Model
from oddl_jax.model.pipeline import check_lengths
from oddl_jax.model.row_by_row import RowByRow
from oddl_jax.model.weights import checked_weights, in_place_of_shares
from oddl_jax.settings.config import Config
from oddl_jax.settings.presets import changes_from, get_config, reading_of, resolve_method
from oddl_jax.storage.workdir import Workdir

Row = Mapping[Any, Any]
_OF_THE_RUN = ("name", "method", "stream.path", "stream.dataset", "stream.target", "stream.encoder", "stream.task")


def _is_number(label: Any) -> bool:
    return not is_missing(label) and to_number(label, Notation()) is not None


class StreamEstimator:
    """Calls hold a lock. After an interruption or bad input, a call's rows are all learned or none is."""

    _TASK = "classification"

    def __init__(
        self, method: str = "mdl_mixture", settings: Mapping[str, Any] | None = None, encoder: EncoderLike | None = None
    ) -> None:
        self.method = method
        self.settings = settings
        self.encoder = encoder
        self._fitted: RowByRow | None = None
        self._first_rows = FirstRows()

    def __getstate__(self) -> dict[str, Any]:
        with lock_of(self):
            return vars(self) | {"_fitted": self._fitted and self._fitted.snapshot()}

    @property
    def changes(self) -> list[Alert]:
        """The drift alerts so far, oldest first, as in `results.json`.

        Each is a dict with the `row` at which the change was detected, its `kind`, the `features` that changed most,
        and the evidence in `bits`. If an earlier concept has returned, `returns_to` is the row at which that began.
        Rows are numbered as they are first predicted or learned.
        """
        with lock_of(self):
            return self._fitted.changes() if self._fitted else []

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """Learns one row. Its label may arrive any time after the row was predicted.

        Args:
          x: the row's features, by name. If the row was predicted earlier, each ensemble member is scored on the
            prediction that it made then.
          y: its label. A row whose label is None, NaN or empty is not learned.
          w: how much it counts, relative to the stream's first rows. It is still one row in time.
        """
        with lock_of(self):
            is_plain_weight = isinstance(w, int | float) and 0 < w < math.inf
            if not (is_plain_weight and self._learn_known(x, y, w)):
                self._learn(chunks.from_record(x), as_labels([y]), w)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learns several rows, in order.

        Args:
          X: N rows, as any library's data frame, an array or a list of dicts.
          y: their N labels.
          w: a weight for each row, or one for all, as in `learn_one`. Weights that sum to 1 are scaled to average 1.
        """
        with lock_of(self):
            self._learn(chunks.from_rows(as_rows(X)), as_labels(y), w)

    def save(self, path: PathLike) -> None:
        """Saves the estimator as a folder that `load`, `oddl predict` and `--continue_from` can open.

        Args:
          path: the folder. An earlier saved model there is replaced. Nothing is pickled.

        Raises:
          OddlError: if nothing has been learned, or the folder holds something other than a saved model.
        """
        with lock_of(self):
            if self._fitted is None:
                raise OddlError("nothing has been learned yet")
            Workdir(path).save_model(*self._to_save(self._fitted.model()))

    @classmethod
    def load(cls, path: PathLike, *, encoder: EncoderLike | None = None) -> Self:
        """Opens a saved estimator, or the workdir of a drift run on a table.

        Args:
          path: its folder.
          encoder: the function that the model was trained with, which cannot be stored, or a copy of its pretrained
            encoder. By default a pretrained encoder is found by its stored name.

        Returns:
          An estimator that can predict, and go on learning.
        """
        folder = Workdir(path)
        model, _ = folder.restore(encoder)
        if not model.config.stream.is_prequential or model.schema.columns is None:
            raise OddlError(f"{path} does not hold a drift model of a table")
        if model.config.stream.task != cls._TASK:
            other = "DriftClassifier" if model.labels else "DriftRegressor"
            raise OddlError(f"{path} holds a model for {model.config.stream.task}: open it with {other}.load")
        delayed = model.trainer
        config = model.config.override({"stream.label_delay": 0})  # from here on, the caller decides when labels come
        model = dataclasses.replace(model, config=config, trainer=forks.deferred(lambda: delayed.with_every_label()))
        encoder = encoder or model.config.stream.encoder or None
        changes = changes_from(with_encoder(get_config("drift"), encoder), model.config, _OF_THE_RUN + decisions.KEYS)
        estimator = cls(model.config.method, changes or None, encoder)
        estimator._first_rows = FirstRows(are_over=True)
        estimator._fitted = forks.deferred(lambda: RowByRow(model))
        estimator._restore(model, folder.read_record()["data"])
        return estimator

    def _to_save(self, model: Model) -> tuple[Model, dict[str, Any]]:
        """The model, and any JSON that `_restore` needs."""
        return model, {}

    def _restore(self, model: Model, about: dict[str, Any]) -> None:
        pass

    def _answer_one(self, x: Row) -> tuple[Any, np.ndarray | None]:
        """The model's labels and its outputs, which are None if nothing has been learned."""
        with lock_of(self):
            if (live := self._fitted) is None:
                return (), None
            row = live.familiar.encode(x)
            if row is None:
                row = live.preprocessor.encode(chunks.from_record(x), extend=False)[0]
            return live.target.labels, live.predict_one(row)

    def _answer_many(self, X: Any) -> tuple[pd.Index, Any, np.ndarray | None]:
        """The rows' index, then as `_answer_one`."""
        X = as_rows(X)
        chunk = chunks.from_rows(X)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(len(chunk))
        with lock_of(self):
            if (live := self._fitted) is None or not len(chunk):
                return index, (), None
            return index, live.target.labels, live.predict_many(live.preprocessor.encode(chunk, extend=False))

    def _learn_known(self, x: Row, y: Any, w: float) -> bool:
        """Learns the row in place if the model has room for all of it, and says whether it did."""
        live = self._fitted
        if live is None or not live.is_stepped or self._first_rows.review_is_due(1):
            return False
        if (label := live.target.familiar(y)) is None:
            return False
        row = live.familiar.encode(x)
        if row is None:
            chunk = chunks.from_record(x)
            if growth.widened(live.preprocessor.table, chunk, live.preprocessor.settings, rows_before=1):
                return False
            row = live.preprocessor.encode(chunk, extend=True)[0]
            live.familiar.note(x, row)
        live.learn_one(row, label, w)
        self._first_rows.add(dict(x), [y], [w])
        return True

    def _learn(self, chunk: Chunk, labels: Any, weights: Any) -> None:
        check_lengths(chunk, labels)
        weights = in_place_of_shares(checked_weights(weights, len(labels)))
        if not weights.all():
            chosen = np.flatnonzero(weights)
            chunk, labels, weights = chunks.take_rows(chunk, chosen.tolist()), labels[chosen], weights[chosen]
        known = self._fitted.target.labels if self._fitted else []
        if known and all(map(is_missing, known)) and any(map(_is_number, labels)):
            # So `NA` and the like were no classes after all, and no labelled row has been learned.
            fresh = type(self)(self.method, self.settings, self.encoder)
            fresh._learn(chunk, labels, weights)
            self.__dict__ = fresh.__dict__
            return
        labels = self._with_none_for_no_label(labels, known)
        if any(label is not None for label in labels):
            self._fitted = self._after(chunk, labels, weights)
            self._first_rows.add(chunk, labels, weights)
        elif labels and self._fitted:
            for row in self._fitted.preprocessor.encode(chunk, extend=False):
                self._fitted.see_unlabelled(row)

    def _after(self, chunk: Chunk, labels: list[Any], weights: Any) -> RowByRow:
        live = self._fitted if self._fitted else RowByRow(self._new_model(chunk))
        model = live.model()
        if relearned := self._first_rows.reviewed(model, chunk, labels, weights):
            return RowByRow(relearned)
        return live.after(*model.prepared(chunk, np.array(labels, object), new_columns=True), weights)

    def _with_none_for_no_label(self, labels: list[Any], known: Sequence[Any]) -> list[Any]:
        if not any(map(is_missing, labels)):
            return list(labels)
        present = [label for label in [*known, *labels] if not is_missing(label)]
        words = self._TASK != "regression" and (not present or has_words(present))
        return [None if label_columns.is_unlabelled(label, known, words) else label for label in labels]

    def _config(self) -> Config:
        decisions.refuse_as_settings(self.settings)
        settings = {"stream.task": self._TASK, **(self.settings or {}), "method": self.method}
        config = resolve_method(with_encoder(get_config("drift", settings), self.encoder))
        if config.stream.task != self._TASK:
            raise OddlError("stream.task is no setting of an estimator: choose DriftClassifier or DriftRegressor")
        if config.stream.label_delay:
            raise OddlError("stream.label_delay is no setting of an estimator: call learn_one when a label arrives")
        return config

    def _new_model(self, chunk: Chunk) -> Model:
        config = self._config()
        choice = new_choice(config, self.encoder, progress=False)
        model = Model.start(config, infer_table_schema([chunk], reading_of(config), choice, by_position=False), choice)
        warn_of_ineffective_settings(config, model.trainer.spec, model.trainer.learner, is_table=True)
        return model
