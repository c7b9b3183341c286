"""What a drift run predicted for each row of its file, read back from its logs."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oddl_jax.core.spec import has_label
from oddl_jax.metrics import positive_class
from oddl_jax.metrics.positive_class import Detections
from oddl_jax.model.decision import Decision, RecentProbabilities
from oddl_jax.model.targets import for_labels
from oddl_jax.model.trainer import Progress
from oddl_jax.settings.config import Config
from oddl_jax.storage.logs import Logs

Chunks = Iterator[tuple[np.ndarray, np.ndarray]]
PlacedChunks = Iterator[tuple[int, np.ndarray, np.ndarray]]  # each with the number of its first row in the log


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """Iterating gives chunks like those of `Logs.outcomes`, with the run's threshold or alert budget applied."""

    logs: Logs
    config: Config
    labels: Sequence[Any]
    begins_blind: bool  # whether to take out what was predicted before any label had arrived
    carried: int = 0  # the log's first rows, which are an earlier file's
    last: Progress | None = None  # a short batch, which is not in the log

    def __iter__(self) -> Iterator[np.ndarray]:
        return (chunk for chunk, _ in self.with_probabilities())

    def with_probabilities(self) -> Chunks:
        """Each chunk, and its (N, C) probabilities, which are NaN where the log has none."""
        decision = self._decision
        recent = RecentProbabilities()
        for start, whole, all_probabilities in self._without_first_guesses() if self.begins_blind else self._logged():
            own = slice(max(self.carried - start, 0), None)
            chunk, probabilities = whole[own], all_probabilities[own]
            if decision.has_limit:
                is_predicted = has_label(chunk[:, 1]) & ~np.isnan(probabilities[:, 0])
                chunk[is_predicted, 1] = decision.classes(probabilities[is_predicted], recent)
            yield chunk, probabilities

    def positive_metrics(self) -> dict[str, Any]:
        """Over the whole stream and over time. It is empty if no class stands out as the positive one."""
        counts = np.zeros(len(self.labels), int)
        for chunk in self if self.labels else ():
            counts += np.bincount(chunk[has_label(chunk[:, 0]), 0], minlength=len(counts))
        if not counts.any():
            return {}
        positive = self._decision.positive
        if positive is None and (positive := positive_class.default_positive(counts)) is None:
            return {}
        pieces = [Detections.of(positive, chunk[:, 0], chunk[:, 1], some) for chunk, some in self.with_probabilities()]
        detections = Detections._make(map(np.concatenate, zip(*pieces, strict=True)))
        metrics = positive_class.positive_metrics(detections, positive, counts, self.labels)
        if unranked := int(np.isnan(detections.probability).sum()):
            metrics["rows_without_probabilities"] = unranked
        return metrics | {"over_time": positive_class.by_window(detections)}

    @property
    def _decision(self) -> Decision:
        return Decision.of(self.config.decision, self.labels, may_come_later=True)

    def _logged(self) -> PlacedChunks:
        classes = len(self.labels)
        start = 0
        for chunk in self.logs.outcomes():
            yield start, chunk, self.logs.probabilities(start, len(chunk), classes)
            start += len(chunk)
        if last := self.last:
            chunk = np.column_stack([last.labels, np.asarray(last.predictions)])
            unknown = np.full((last.rows, classes), np.nan, np.float32)
            yield start, chunk, unknown if last.probabilities is None else for_labels(last.probabilities, classes)

    def _without_first_guesses(self) -> PlacedChunks:
        """Those would leak later labels.

        Class 0 is whatever label comes first, and the origin of a number is chosen from the first numbers.
        """
        stream = self.config.stream
        blind_rows = None
        for start, chunk, probabilities in self._logged():
            if blind_rows is None and has_label(chunk[:, 0]).any():
                arrival = start + int(has_label(chunk[:, 0]).argmax()) + stream.label_delay
                blind_rows = (arrival // stream.batch_size + 1) * stream.batch_size
            blind = slice(None if blind_rows is None else max(blind_rows - start, 0))
            chunk[blind, 1:] = -1 if self.labels else np.nan
            probabilities[blind] *= 0  # NaN stays
            yield start, chunk, probabilities
