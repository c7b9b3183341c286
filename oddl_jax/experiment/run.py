"""One pass over a stream, with its evaluations and checkpoints."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Iterator

import numpy as np

from oddl_jax.core import processes
from oddl_jax.core.spec import has_label
from oddl_jax.data.stream import Rows, Stream
from oddl_jax.errors import OddlError
from oddl_jax.evaluation import anytime, rare_events, scoring
from oddl_jax.experiment import sharing
from oddl_jax.experiment.journal import Journal
from oddl_jax.experiment.workers import Workers
from oddl_jax.model.decision import Decision
from oddl_jax.model.model import Model
from oddl_jax.model.targets import for_labels
from oddl_jax.model.trainer import Progress
from oddl_jax.settings.config import Config
from oddl_jax.storage import layout
from oddl_jax.storage.logs import Logs
from oddl_jax.storage.workdir import Workdir


@dataclasses.dataclass
class Position:
    """How far a run has come. It is stored with each checkpoint."""

    first_row: int = 0  # rows that the model had been given by earlier files
    carried: int = 0  # of those, the ones still short of a batch
    evaluated: int = 0  # no evaluation is due up to this offset
    complete: bool = False
    seconds: float = 0.0
    logs: dict[str, int] = dataclasses.field(default_factory=dict)  # their sizes
    highest_class: int = -1  # a user's classes are numbered as they arrive, so all up to this have been seen
    classes_seen: list[int] = dataclasses.field(default_factory=list)  # kept only for the anytime accuracy
    unlabelled: int = 0
    milestones: dict[str, int] = dataclasses.field(default_factory=dict)  # rows learned at each `milestone` note


class Stopped(KeyboardInterrupt):
    """A signal ended the run after its state was saved."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.number = number


@contextlib.contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM in a list. Only the main thread can."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda received, _: caught.append(received)) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _cut_at(chunks: Iterator[Rows], offset: int, points: list[int]) -> Iterator[Rows]:
    for x, y in chunks:
        cuts = [point - offset for point in points if offset < point < offset + len(y)]
        yield from zip(np.split(x, cuts), np.split(y, cuts), strict=True)
        offset += len(y)


@dataclasses.dataclass(eq=False)
class Run:
    config: Config
    stream: Stream
    folder: Workdir
    model: Model
    position: Position
    started: float  # by `time.monotonic`, less the time that the run had taken before it resumed

    def __post_init__(self) -> None:
        self.trainer = self.model.trainer
        self.decision = Decision.of(self.config.decision, self.model.labels)
        self.logs = Logs(self.folder.path, writes=processes.is_leader())
        self._anytime_points = anytime.evaluation_points(self.stream, self.config)
        self._last_save = time.monotonic()
        self._go_back_to_the_checkpoint()
        self.journal = Journal(self.logs, self.offset, self.stream.length, tensorboard=self.config.run.tensorboard)
        for remark in self.stream.remarks:
            self.journal.say(remark)
        if self.offset:
            self.journal.say(f"resuming at row {self.offset:,}")

    @property
    def offset(self) -> int:
        """Rows of this stream that the trainer has been given."""
        return self.trainer.samples_seen - self.position.first_row

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def learn(self, workers: Workers | None = None) -> None:
        points = scoring.evaluation_points(self.stream, self.config.run, self.trainer.batch_size)
        self.folder.checkpoints.prepare()
        with _catching_signals() as signals:
            self._evaluate_if_due(points)
            for steps in self._steps_by_chunk(sorted({*points, *self._anytime_points}), workers):
                for progress in steps:
                    self._count(progress)
                    self._save_or_stop("event" in progress.notes, signals)
                self._evaluate_if_due(points)
            if self.offset != self.stream.length:
                raise OddlError(f"{self.config.stream.path} changed while it was being read")
            self._save_or_stop(True, signals)
            self.folder.checkpoints.wait()

    def centred_stream(self) -> Stream:
        """The stream and its test set as the learner takes them, for scoring."""
        stream = self.stream
        centre = self.model.origins.centre
        test = stream.test
        centred_test = test and dataclasses.replace(test, take=lambda places: centre(test.take(places)))
        return dataclasses.replace(
            stream, test=centred_test, read=lambda at: ((centre(x), y) for x, y in stream.read(at))
        )

    def evaluate(self) -> None:
        stream = self.centred_stream()
        predictor = self.model.predictor
        assert stream.test is not None
        classes_seen = np.arange(self.trainer.waiting.y.max(initial=self.position.highest_class) + 1)
        rows = self.config.run.evaluation_rows
        values = scoring.score_sample(predictor, stream.test, rows, classes_seen)
        if self.stream.task_ends:  # a benchmark's classes are not numbered as they arrive
            values.pop("accuracy_on_classes_seen", None)
            values |= scoring.on_tasks_ended(values, self.stream, self.offset)
        values |= rare_events.score_sample(predictor, stream.test, rows, len(self.model.labels), self.decision)
        if self.config.run.diagnostics:
            from oddl_jax.evaluation.diagnostics import diagnose

            values |= diagnose(predictor, stream, self.offset)
        self.journal.record("evaluation", self.trainer.samples_seen, values)

    def _steps_by_chunk(self, points: list[int], workers: Workers | None) -> Iterator[Iterator[Progress]]:
        """The learning of each chunk of the stream. One ends at each of the `points`."""
        offset = self.offset
        chunks = self.stream.read(offset)
        if workers is None or self.trainer.learner.abilities.editing is None:
            return (self.model.learn_rows(x, y) for x, y in _cut_at(chunks, offset, points))
        ends = sorted({*points, *sharing.shard_ends(self.trainer, offset, self.stream.length, workers.count)})
        return sharing.learn_in_shards(
            self.model, _cut_at(chunks, offset, ends), offset, ends, workers, self.journal.say
        )

    def _go_back_to_the_checkpoint(self) -> None:
        """Removes all that was written after it, results included: they may be those of a model that is gone."""
        if short := self.logs.shorter_than(self.position.logs):
            raise self.folder.checkpoints.damaged(f"{short[0]} is shorter than when it was saved")
        processes.anyone(False)  # every process has read the workdir before the first changes it
        self.logs.roll_back(self.position.logs)
        for name in (layout.RESULTS, layout.PREDICTIONS, layout.PROBABILITIES) if processes.is_leader() else ():
            (self.folder.path / name).unlink(missing_ok=True)

    def _count(self, progress: Progress) -> None:
        if not self.trainer.spec.regression:
            self.position.highest_class = int(progress.labels.max(initial=self.position.highest_class))
        if self._anytime_points:
            self.position.classes_seen = self._classes_seen_with(progress.labels)
        self.position.unlabelled += int((~has_label(progress.labels)).sum())
        if milestone := progress.notes.get("milestone"):
            self.position.milestones[milestone] = self.trainer.learned
        self.journal.note(self.trainer, progress)
        if progress.probabilities is not None:
            self.logs.add_probabilities(for_labels(progress.probabilities, len(self.model.labels)))
        elif progress.predictions is not None and self.decision.has_limit:
            raise OddlError(f"a threshold or a budget needs Info.probabilities from the step of {self.config.method}")

    def _classes_seen_with(self, labels: np.ndarray) -> list[int]:
        return sorted({*self.position.classes_seen, *labels[has_label(labels)].tolist()})

    def _evaluate_if_due(self, points: list[int]) -> None:
        if self.offset <= self.position.evaluated:
            return
        if self.offset in self._anytime_points:
            test = self.centred_stream().test
            assert test is not None
            classes = self._classes_seen_with(self.trainer.waiting.y)
            values = anytime.score_classes_seen(self.model.predictor, test, self.config.run.evaluation_rows, classes)
            self.journal.record("anytime", self.trainer.samples_seen, values)
        if self.offset in points:
            self.evaluate()
        self.position.evaluated = self.offset

    def _save_or_stop(self, is_event: bool, signals: list[int]) -> None:
        is_overdue = time.monotonic() - self._last_save >= self.config.run.checkpoint_seconds
        if not processes.anyone(is_event or is_overdue or bool(signals)):
            return
        self._last_save = time.monotonic()
        self.position.complete = self.offset == self.stream.length
        self.position.seconds = self.seconds
        self.position.logs = self.logs.sizes()
        self.folder.checkpoints.save(self.model, dataclasses.asdict(self.position), logs=self.logs.paths())
        if processes.anyone(bool(signals)):
            self.folder.checkpoints.wait()
            number = signals[0] if signals else signal.SIGTERM
            raise Stopped(number, f"stopped and saved at row {self.offset:,}. The same command resumes")
