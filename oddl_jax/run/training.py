"""One run from start to finish, or from wherever it stopped."""

import contextlib
import functools
import itertools
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from oddl_jax.data import sources
from oddl_jax.data.stream import Rows, Stream
from oddl_jax.errors import OddlError
from oddl_jax.files import replacing, write_json
from oddl_jax.learners.methods import make_learner
from oddl_jax.presets import METHODS, check_labels, resolve_method
from oddl_jax.run import evaluation, processes
from oddl_jax.run.journal import Journal
from oddl_jax.run.predictor import Predictor
from oddl_jax.run.trainer import Trainer
from oddl_jax.run.workdir import Workdir
from oddl_jax.settings import Config

PathLike = str | os.PathLike[str]


class Stopped(KeyboardInterrupt):
    """A signal ended the run after its state was saved."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.number = number


def train(
    config: Config,
    workdir: PathLike,
    *,
    data_dir: PathLike | None = None,
    continue_from: PathLike | None = None,
    shard: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Runs `config` in `workdir`, resuming if it holds this run, and returns the content of `results.json`."""
    started, config, folder = time.monotonic(), resolve_method(config), Workdir(Path(workdir))
    with contextlib.ExitStack() as held:
        with processes.failing_together("start this run"):
            parent = _finished_run(Workdir(Path(continue_from)), folder, config) if continue_from else None
            stream = _open_stream(config, data_dir, parent)
            data = {
                "rows": stream.length,
                "fingerprint": stream.fingerprint,
                "continues": parent and parent.checkpoints.read_manifest()["state"],
            }
            held.enter_context(folder.locked())
            folder.claim(config, stream.schema, data)
        held.enter_context(processes.all_devices(shard))
        if (folder.path / "results.json").exists() and folder.checkpoints.manifests():
            folder.restore()  # a finished run is reported as it was, unless its model is damaged
            return folder.read_json("results.json")
        run = _Run(config, stream, folder, parent, started, quiet)
        with contextlib.closing(run.journal):
            run.learn()
            return run.finish()


def _open_stream(config: Config, data_dir: PathLike | None, parent: Workdir | None) -> Stream:
    schema, shuffled = parent.read_schema() if parent else None, METHODS[config.method].shuffled
    stream = sources.open_stream(config.stream, config.seed, sources.resolve_data_dir(data_dir), schema, shuffled)
    check_labels(config, stream.spec.num_classes > 0)
    make_learner(config, stream.spec)  # refuses settings that do not suit the data before anything is written
    return stream


def _finished_run(parent: Workdir, folder: Workdir, config: Config) -> Workdir:
    path = parent.path
    old, new = parent.read_config().flat(), config.flat()
    if path.resolve() == folder.path.resolve():
        raise OddlError("--continue_from needs a new --workdir, so that the earlier run stays as it is")
    if not parent.checkpoints.manifests() or not parent.checkpoints.read_manifest()["extra"]["complete"]:
        raise OddlError(f"the run in {path} has not finished. Run its command again first")
    if not config.stream.path:
        raise OddlError("--continue_from needs --data, the rows to go on with")
    for key, value in new.items():
        free = key == "name" or (key.startswith(("stream.", "run.")) and key != "stream.batch_size")
        if not free and old[key] != value:
            raise OddlError(f"the model in {path} has {key}={old[key]!r}, which cannot change to {value!r}")
    return parent


@contextlib.contextmanager
def _catching_stops() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the loop can stop where the state is whole."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda received, _: caught.append(received)) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _blind_guess(labels: list[Any]) -> Any:
    """What is predicted before any label has been seen: 0, or empty text."""
    return type(labels[0])()


def _cut_at(chunks: Iterator[Rows], offset: int, points: list[int]) -> Iterator[Rows]:
    for x, y in chunks:
        cuts = [point - offset for point in points if offset < point < offset + len(y)]
        yield from zip(np.split(x, cuts), np.split(y, cuts), strict=True)
        offset += len(y)


class _Run:
    def __init__(
        self,
        config: Config,
        stream: Stream,
        folder: Workdir,
        parent: Workdir | None,
        started: float,
        quiet: bool,
    ) -> None:
        self.config, self.stream, self.folder = config, stream, folder
        saved: dict[str, Any] = {}
        if folder.checkpoints.manifests():
            _, self.trainer, saved = folder.restore()
        elif parent:
            self.trainer = parent.restore()[1]
        else:
            self.trainer = Trainer.start(
                functools.partial(make_learner, config), stream.spec, config.stream.batch_size, config.seed
            )
        processes.anyone(False)  # every process has read the checkpoint before the first moves on
        folder.roll_back_logs(saved.get("logs", {}))
        self.first_row = saved.get("first_row", self.trainer.samples_seen)  # rows learned from earlier files
        self.carried = saved.get("carried", len(self.trainer.waiting[1]))  # of those, still short of a batch
        self.evaluated = saved.get("evaluated", 0)
        self.started, self.last_save = started - saved.get("seconds", 0), time.monotonic()
        self.journal = Journal(folder, self.offset, stream.length, quiet=quiet, tensorboard=config.run.tensorboard)
        for remark in [*stream.remarks, *([f"resuming at row {self.offset:,}"] if saved else [])]:
            self.journal.say(remark)

    @property
    def offset(self) -> int:
        return self.trainer.samples_seen - self.first_row

    def learn(self) -> None:
        points = evaluation.evaluation_points(self.stream, self.config.run, self.trainer.batch_size)
        self.folder.checkpoints.prepare()
        with _catching_stops() as stops:
            self._evaluate_if_due(points)
            for x, y in _cut_at(self.stream.read(self.offset), self.offset, points):
                for progress in self.trainer.learn(x, y):
                    self.journal.note(self.trainer, progress)
                    self._save_or_stop("event" in progress.notes, stops)
                self._evaluate_if_due(points)
            if self.offset != self.stream.length:
                raise OddlError(f"{self.config.stream.path} changed while it was being read")
            self._save_or_stop(True, stops)
            self.folder.checkpoints.wait()

    def finish(self) -> dict[str, Any]:
        predictor, test = Predictor(self.trainer), self.stream.test
        scores: dict[str, Any] = {}
        predicted: Any = None
        if self.config.stream.order == "drift" and processes.is_leader():
            scores = evaluation.score_prequential(self._outcomes(predictor), len(self.stream.schema.labels))
            predicted, rows = (chunk[:, 1] for chunk in self._outcomes(predictor)), self.stream.length
        elif test is not None and test.y is not None and self.config.stream.order != "drift":
            scores, numbers = evaluation.score_classifier(predictor, test)
            predicted, rows = [numbers], len(numbers)
        elif test is not None and test.y is None:
            scores = evaluation.score_density(predictor, test, self.config.run.likelihood_samples)
        if self.evaluated:
            self._evaluate(predictor)
            history = [
                record["by_group"]
                for record in self.folder.read_metrics()
                if "by_group" in record and "accuracy" in record
            ]
            if history and (forgotten := evaluation.forgetting_by_group(history)):
                scores["forgetting"] = sum(forgotten.values()) / len(forgotten)
        results = self._describe(predictor) | scores
        if processes.is_leader():
            if predicted is not None:
                self._write_predictions(predicted, rows)
            write_json(self.folder.path / "results.json", results)
        return results

    def _describe(self, predictor: Predictor) -> dict[str, Any]:
        device = jax.devices()[0]
        growth = (
            {"num_experts": len(predictor.members), "expansions": self.trainer.expansions} if predictor.members else {}
        )
        return {
            "config": self.config.name,
            "method": self.config.method,
            "seed": self.config.seed,
            "device": device.device_kind,
            "samples_seen": self.trainer.samples_seen,
            "seconds": round(time.monotonic() - self.started, 1),
            "state_bytes": self.trainer.state_bytes,
            **growth,
        }

    def _outcomes(self, predictor: Predictor) -> Iterator[np.ndarray]:
        """(label, prediction) for this file's rows: a last short batch included, an earlier file's left out."""
        last = predictor.last_progress
        tail = [np.stack([last.labels, np.asarray(last.predictions)], 1)] if last else []
        labels = self.stream.schema.labels
        for index, chunk in enumerate(itertools.chain(self.folder.read_outcomes(), tail)):
            if index == 0 and self.first_row == self.carried:
                # Class 0 is whatever label comes first, so before any label it would be a sure guess.
                guess = _blind_guess(labels)
                chunk[: self.trainer.batch_size, 1] = labels.index(guess) if guess in labels else -1
            yield chunk[0 if index else self.carried :]

    def _write_predictions(self, chunks: Any, rows: int) -> None:
        labels = np.array([*self.stream.schema.labels, _blind_guess(self.stream.schema.labels)])
        with replacing(self.folder.path / "predictions.npy") as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": labels.dtype.str, "fortran_order": False, "shape": (rows,)}
            )
            for numbers in chunks:
                file.write(labels[numbers].tobytes())

    def _evaluate_if_due(self, points: list[int]) -> None:
        if self.offset in points and self.offset > self.evaluated:
            self._evaluate(Predictor(self.trainer))

    def _evaluate(self, predictor: Predictor) -> None:
        assert self.stream.test is not None
        values = evaluation.score_sample(predictor, self.stream.test, self.config.run.evaluation_rows)
        if self.config.run.diagnostics:
            from oddl_jax.run.diagnostics import diagnose

            values |= diagnose(predictor, self.stream, self.offset)
        self.journal.record("evaluation", self.trainer.samples_seen, values)
        self.evaluated = self.offset

    def _save_or_stop(self, event: bool, stops: list[int]) -> None:
        stopping = processes.anyone(bool(stops))
        overdue = time.monotonic() - self.last_save >= self.config.run.checkpoint_seconds
        if stopping or processes.anyone(event or overdue):
            self._save()
        if stopping:
            self.folder.checkpoints.wait()
            raise Stopped(
                stops[0] if stops else signal.SIGTERM,
                f"stopped and saved at row {self.offset:,}. The same command resumes",
            )

    def _save(self) -> None:
        self.last_save = time.monotonic()
        extra = {
            "first_row": self.first_row,
            "carried": self.carried,
            "evaluated": self.evaluated,
            "complete": self.offset == self.stream.length,
            "seconds": self.last_save - self.started,
            "logs": self.folder.log_sizes(),
        }
        self.folder.checkpoints.save(self.trainer, extra)
