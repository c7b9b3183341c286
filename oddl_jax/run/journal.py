"""What a run tells the world as it goes: `metrics.jsonl`, the terminal, and TensorBoard."""

import collections
import sys
from typing import Any

import tqdm

from oddl_jax.errors import OddlError
from oddl_jax.run import processes
from oddl_jax.run.trainer import Progress, Trainer
from oddl_jax.run.workdir import Workdir

MOST_PROGRESS_RECORDS = 400


class Journal:
    def __init__(self, workdir: Workdir, done: int, total: int, *, quiet: bool, tensorboard: bool) -> None:
        self.workdir, self.quiet = workdir, quiet or not processes.is_leader()
        self.every = max(total // MOST_PROGRESS_RECORDS, 1)
        self.sums: collections.Counter[str] = collections.Counter()
        self.rows = 0
        self.board = _open_board(workdir) if tensorboard and processes.is_leader() else None
        # Into a file or a pipe, the bar is redrawn rarely.
        interval = 0.2 if sys.stderr.isatty() else 15
        self.bar = tqdm.tqdm(
            total=total, initial=done, unit=" rows", disable=self.quiet, mininterval=interval, maxinterval=15
        )

    def say(self, message: str) -> None:
        if not self.quiet:
            self.bar.write(message, file=sys.stderr)

    def record(self, kind: str, samples: int, values: dict[str, Any]) -> None:
        self.workdir.log({"kind": kind, "samples": samples, **values})
        if self.board:
            for name, value in values.items():
                if isinstance(value, int | float):
                    self.board.add_scalar(f"{kind}/{name}", value, samples)

    def note(self, trainer: Trainer, progress: Progress) -> None:
        view = trainer.learner.experts
        if progress.predictions is not None:
            self.workdir.log_outcomes(progress.labels, progress.predictions)
        if progress.trace is not None:
            self.workdir.log_trace(progress.trace)
        self.rows += progress.rows
        self.sums.update({name: value * progress.rows for name, value in progress.metrics.items()})
        if self.rows >= self.every:
            self.record("progress", trainer.learned, {name: total / self.rows for name, total in self.sums.items()})
            self.sums, self.rows = collections.Counter(), 0
        if view:
            experts = len(view.members(trainer.state))
            self.bar.set_postfix(experts=experts, refresh=False)
            if progress.notes:
                self.record("review", trainer.learned, progress.notes | {"experts": experts})
            if "event" in progress.notes:
                self.say(_describe(trainer.learned, progress.notes, experts))
        self.bar.update(progress.rows)

    def close(self) -> None:
        self.bar.close()
        if self.board:
            self.board.close()


def _describe(rows: int, notes: dict[str, Any], experts: int) -> str:
    what = f"resuming expert {notes['expert']}" if notes["event"] == "resume" else f"expanding to {experts} experts"
    signal = f" (signal {notes['score']:.3g})" if notes["score"] == notes["score"] else ""
    discarded = f"; expert {notes['discarded']} makes room" if "discarded" in notes else ""
    return f"row {rows:,}: {what}{signal}{discarded}"


def _open_board(workdir: Workdir) -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise OddlError("run.tensorboard needs the `tensorboard` extra: pip install tensorboardX") from None
    return SummaryWriter(str(workdir.path / "tensorboard"))
