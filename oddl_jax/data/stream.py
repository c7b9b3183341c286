"""A stream as the runner sees it. Tasks are here for scoring only."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oddl_jax.core.spec import Spans, Spec
from oddl_jax.errors import OddlError

Rows = tuple[np.ndarray, np.ndarray]  # x, and class numbers or in regression numbers; see `has_label`
CHUNK_BYTES = 2**22


def fingerprinted(array: np.ndarray) -> bytes:
    """The bytes by which stored runs know their rows, which are those of float32."""
    return (array.astype(np.float32) if array.dtype.kind == "f" else array).tobytes()


def chunk_rows(shape: tuple[int, ...]) -> int:
    return int(np.clip(CHUNK_BYTES // np.prod(shape), 10, 5000))


@dataclasses.dataclass(frozen=True)
class Schema:
    """How a user's data maps to a learner's rows and class numbers. It is stored as JSON."""

    labels: list[Any]  # by class number; empty without labels
    shape: list[int]  # of a learner's row
    pixel_range: float = 0  # the value of white in arrays of images; 0 for vectors
    columns: list[dict[str, Any]] | None = None  # a table's features
    target: str = ""
    encoder: dict[str, Any] | None = None  # the identity of the encoder that rows, or a table's texts, go through
    regression: bool = False  # the target is a number, and `labels` is empty
    learned_files: list[str] = dataclasses.field(default_factory=list)  # the fingerprints of the latest tables learned

    @property
    def is_labelled(self) -> bool:
        return self.regression or bool(self.labels)

    def spec(self, num_classes: int) -> Spec:
        spans = [(entry["start"], entry["start"] + entry["width"]) for entry in self.columns or [] if "start" in entry]
        if self.columns is None and self.encoder:
            spans = [(0, self.shape[0])]
        carried = (self.encoder or {}).get("inputs", 0)
        pretrained = tuple((start, stop - carried) for start, stop in spans)
        inputs = tuple((stop - carried, stop) for _, stop in spans if carried)
        classes = 0 if self.regression else num_classes
        return Spec(tuple(self.shape), classes, pretrained, self.regression, inputs=inputs, words=self._word_spans())

    def _word_spans(self) -> tuple[Spans, ...]:
        spans: dict[str, Spans] = {}
        for entry in self.columns or []:
            if entry["kind"] == "words":
                span = entry["first"], entry["first"] + entry["width"]
                spans[entry["name"]] = (*spans.get(entry["name"], ()), span)
        return tuple(spans.values())


class Examples(NamedTuple):
    """Rows that can be read in any order."""

    take: Callable[[np.ndarray], np.ndarray]  # row numbers -> rows
    y: np.ndarray  # class numbers
    tasks: np.ndarray | None = None  # a user's own task numbers, from 0

    def subset(self, rows: np.ndarray) -> "Examples":
        tasks = None if self.tasks is None else self.tasks[rows]
        return Examples(lambda places: self.take(rows[places]), self.y[rows], tasks)


@dataclasses.dataclass(frozen=True)
class TestSet:
    __test__ = False

    take: Callable[[np.ndarray], np.ndarray]  # rising row numbers -> rows
    y: np.ndarray | None  # class numbers; -1 for a class that the stream lacks
    groups: np.ndarray  # each row's task or, where there are no tasks, its class
    has_tasks: bool
    domain_names: tuple[str, ...] = ()  # by task, where the tasks are domains


@dataclasses.dataclass(frozen=True)
class Stream:
    spec: Spec
    schema: Schema
    length: int
    read: Callable[[int], Iterator[Rows]]  # chunks, from a row number onwards
    fingerprint: str  # changes when the data does
    test: TestSet | None = None
    task_ends: tuple[int, ...] = ()  # offsets
    remarks: tuple[str, ...] = ()  # what the user should know about how the data was read
    ended_tasks: tuple[int, ...] = ()  # the task that ends at each of those offsets
    test_fingerprint: str = ""  # changes when a user's test rows or task numbers do
    examples: Examples | None = None  # the same rows, from a source that can read them in any order
    domains: np.ndarray | None = None  # each row's domain, as a user's source names it
    test_domains: np.ndarray | None = None
    whole_test: Examples | None = None  # every test row, if some have no label and so are not in `test`
    was_edited: Callable[[], bool] = lambda: False  # whether its files have changed since it was opened


def read_by_index(
    take: Callable[[np.ndarray], Rows], length: int, shape: tuple[int, ...]
) -> Callable[[int], Iterator[Rows]]:
    """A `Stream.read` for data with random access."""
    size = chunk_rows(shape)
    return lambda offset: (take(np.arange(start, min(start + size, length))) for start in range(offset, length, size))


def edited_error(source: str) -> OddlError:
    return OddlError(
        f"{source} changed while it was being learned. Put it back as it was to resume, or choose another --workdir"
    )


def leading_rows(rows: int, fraction: float) -> int:
    """How many of its first rows a stream keeps."""
    return min(max(1, int(fraction * rows)), rows)
