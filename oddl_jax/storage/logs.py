"""A run's logs. They only grow, and are rolled back with its checkpoints."""

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from oddl_jax.errors import OddlError
from oddl_jax.files import naming
from oddl_jax.storage import migrations
from oddl_jax.storage.layout import LOGS, METRICS, NUMBERS, OUTCOMES, PROBABILITY_LOG, TRACE

PAIR_BYTES = 8
OUTCOMES_AT_ONCE = 2**16
_OUTCOME_TYPES = {OUTCOMES: np.dtype(("<i4", 2)), NUMBERS: np.dtype(("<f4", 4))}


@dataclasses.dataclass
class Logs:
    folder: Path
    writes: bool = False  # of the processes that share a run, only one does

    def add_record(self, record: dict[str, Any]) -> None:
        finite = json.loads(json.dumps(record), parse_constant=lambda name: None)  # JSON has no NaN
        self._append(METRICS, (json.dumps(finite) + "\n").encode())

    def add_outcomes(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        name = NUMBERS if labels.dtype.kind == "f" else OUTCOMES
        self._append(name, np.column_stack([labels, predictions]).astype(_OUTCOME_TYPES[name].base).tobytes())

    def add_probabilities(self, probabilities: np.ndarray) -> None:
        """(N, C), of the last N outcomes. Earlier outcomes that came without any get NaN."""
        rows, classes = probabilities.shape
        missing = max((self.outcome_count - rows) * classes - self.sizes()[PROBABILITY_LOG] // 4, 0)
        self._append(PROBABILITY_LOG, np.append(np.full(missing, np.nan, "f"), probabilities).astype("<f4").tobytes())

    def add_trace(self, trace: np.ndarray) -> None:
        self._append(TRACE, trace.astype("<f4").tobytes())

    def records(self) -> list[dict[str, Any]]:
        """A last line that is still being written is left out."""
        path = self.folder / METRICS
        lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError:
            raise OddlError(f"{path} is damaged: a line is not JSON") from None

    def accuracy_records(self, order: str) -> list[dict[str, Any]]:
        """The evaluations along a stream with labels, whose `stream.order` this is."""
        records = [record for record in self.records() if "by_group" in record and "accuracy" in record]
        return [migrations.upgrade_evaluation(record, order) for record in records]

    @property
    def outcome_count(self) -> int:
        return sum(self.sizes()[name] // row.itemsize for name, row in _OUTCOME_TYPES.items())

    def probabilities(self, first: int, rows: int, classes: int) -> np.ndarray:
        """(rows, classes), of the outcomes from `first` on; NaN where there are none."""
        values = np.full(rows * classes, np.nan, np.float32)
        count = min(self.sizes()[PROBABILITY_LOG] // 4 - first * classes, len(values))
        if count > 0:
            values[:count] = np.fromfile(self.folder / PROBABILITY_LOG, "<f4", count, offset=4 * first * classes)
        return values.reshape(rows, classes)

    def outcomes(self, first: int = 0) -> Iterator[np.ndarray]:
        """Chunks of (N, 2) classes or (N, 4) numbers, the label first."""
        path = self.folder / (NUMBERS if self.sizes()[NUMBERS] else OUTCOMES)
        row = _OUTCOME_TYPES[path.name]
        count = self.outcome_count
        for start in range(first, count, OUTCOMES_AT_ONCE):
            yield np.fromfile(path, row, min(OUTCOMES_AT_ONCE, count - start), offset=row.itemsize * start)

    def trace(self) -> np.ndarray:
        """(batches, 2); NaN for a batch that had no label."""
        batches = self.sizes()[TRACE] // PAIR_BYTES
        return np.memmap(self.folder / TRACE, "<f4", "r", shape=(batches, 2)) if batches else np.zeros((0, 2))

    def paths(self) -> list[Path]:
        return [self.folder / name for name in LOGS if (self.folder / name).exists()]

    def sizes(self) -> dict[str, int]:
        return dict.fromkeys(LOGS, 0) | {path.name: path.stat().st_size for path in self.paths()}

    def shorter_than(self, sizes: dict[str, int]) -> list[str]:
        return [name for name, size in self.sizes().items() if size < sizes.get(name, 0)]

    def roll_back(self, sizes: dict[str, int]) -> None:
        """Drops what was logged after the checkpoint that recorded `sizes`."""
        for path in self.paths() if self.writes else []:
            os.truncate(path, sizes.get(path.name, 0))

    def _append(self, name: str, content: bytes) -> None:
        if self.writes:
            with naming(self.folder / name), (self.folder / name).open("ab") as file:
                file.write(content)
