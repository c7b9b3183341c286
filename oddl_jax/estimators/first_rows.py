"""The first rows of a stream of dicts. A column's type is guessed from few values, so it is checked again later."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oddl_jax.data.preprocessing.preprocessor import infer_table_schema
from oddl_jax.data.preprocessing.vectorizer import NAMED_KINDS
from oddl_jax.data.readers import chunks
from oddl_jax.data.readers.chunks import Chunk
from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError
from oddl_jax.model.model import Model

REVIEW_ROWS = (60, 250, 1000, 2000)
Rows = tuple[Chunk | Mapping[Any, Any], Sequence[Any], Sequence[float]]  # a chunk or one dict, labels and weights


class FirstRows:
    """All rows learned, until the last review. A model that is learned again from them loses nothing."""

    def __init__(self, are_over: bool = False) -> None:
        self.batches: list[Rows] = []
        self.count = REVIEW_ROWS[-1] if are_over else 0

    def add(self, rows: Chunk | Mapping[Any, Any], labels: Sequence[Any], weights: Sequence[float]) -> None:
        self.batches.append((rows, labels, weights))
        self.count += len(labels)
        if self.count >= REVIEW_ROWS[-1]:
            self.batches = []

    def review_is_due(self, arriving: int) -> bool:
        return bool(self.batches) and any(self.count < point <= self.count + arriving for point in REVIEW_ROWS)

    def _chunks(self) -> Iterator[Chunk]:
        """Dicts that follow one another make one chunk, which is far quicker to read."""
        for is_chunk, group in itertools.groupby(
            (rows for rows, *_ in self.batches), lambda rows: isinstance(rows, Chunk)
        ):
            kept: list[Any] = list(group)
            yield from kept if is_chunk else [chunks.from_rows(kept)]

    def reviewed(self, model: Model, chunk: Chunk, labels: Sequence[Any], weights: Sequence[float]) -> Model | None:
        """A model learned afresh from these rows and the new ones, if they show that `model` misreads a column."""
        if not self.review_is_due(len(chunk)):
            return None
        tables = [*self._chunks(), chunk]
        choice = model.preprocessor.choice
        schema = infer_table_schema(tables, model.preprocessor.settings, choice, by_position=False)
        fresh = None if _kinds(schema) == _kinds(model.schema) else Model.start(model.config, schema, choice)
        preprocessor = (fresh or model).preprocessor
        try:
            x = np.concatenate([preprocessor.encode(rows, extend=fresh is not None) for rows in tables])
        except OddlError:  # such as a placeholder before numbers. It was accepted, so it must not block later rows
            return None
        calls = [*self.batches, (chunk, labels, weights)]
        target, y = model.target.extended([label for _, some, _ in calls for label in some])
        if fresh is None:
            if model.origins.suit(x, y):
                return None
            fresh = Model.start(model.config, schema, choice)
            x = np.concatenate([fresh.preprocessor.encode(rows, extend=True) for rows in tables])

        assert fresh.monitor is not None and model.monitor is not None
        fresh.target = target
        features = fresh.trainer.spec.without_inputs.size
        fresh.monitor = fresh.monitor.start(features, max(model.monitor.rows - self.count, 0))
        fresh.learn_weighted(x, y, np.concatenate([some for *_, some in calls]))
        later_alerts = [alert for alert in fresh.monitor.alerts if alert["row"] >= model.monitor.rows]
        fresh.monitor.alerts = model.changes() + later_alerts
        return fresh


def _kinds(schema: Schema) -> dict[str, tuple]:
    """How each column with features of its own is read."""
    named = [entry for entry in schema.columns or [] if entry["kind"] in NAMED_KINDS]
    return {entry["name"]: (entry["kind"], entry.get("decimal") == ",", entry.get("unit")) for entry in named}
