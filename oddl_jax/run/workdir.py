"""A run's folder: its config, its lock, and the logs that are rolled back with its checkpoints."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError
from oddl_jax.files import write_json
from oddl_jax.learners.methods import make_learner
from oddl_jax.run import processes
from oddl_jax.run.checkpoint import FORMAT_VERSION, Checkpoints, check_version
from oddl_jax.run.trainer import Trainer
from oddl_jax.settings import Config

METRICS = "metrics.jsonl"
OUTCOMES = "outcomes.bin"  # little-endian int32 pairs: a row's class number, and the one predicted
TRACE = "trace.bin"  # little-endian float32 pairs: `Info.trace` of each batch
_ROLLED_BACK = (METRICS, OUTCOMES, TRACE)
# These say where data lies or how often to save. They cannot change a result.
_MAY_DIFFER = {"stream.path", "run.checkpoint_seconds", "run.tensorboard"}


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when a process dies, so none is ever stale."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            with lock if processes.is_leader() else contextlib.nullcontext():
                try:
                    yield
                finally:
                    self.checkpoints.wait()
        except filelock.Timeout:
            raise OddlError(f"another process is using {self.path}. Wait for it, or choose another --workdir") from None

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.path / name
        try:
            return dict(json.loads(path.read_text(encoding="utf-8")))
        except FileNotFoundError:
            raise OddlError(f"{self.path} holds no run: it has no {name}") from None
        except (ValueError, TypeError):
            raise OddlError(f"{path} is damaged: it is not a JSON object") from None

    def read_record(self) -> dict[str, Any]:
        record = self.read_json("config.json")
        check_version(record, self.path / "config.json")
        if not {"settings", "schema", "data"} <= set(record):
            raise OddlError(f"{self.path / 'config.json'} is damaged: a section is missing")
        return record

    def read_config(self) -> Config:
        return Config().override(self.read_record()["settings"])

    def read_schema(self) -> Schema:
        return Schema(**self.read_record()["schema"])

    def claim(self, config: Config, schema: Schema, data: dict[str, Any]) -> None:
        """Records what runs here, or checks that it is what already does. `data` identifies the rows."""
        if (self.path / "config.json").exists():
            old, new = self.read_config().flat(), config.flat()
            changes = [
                f"{key} is {old[key]!r} there and {new[key]!r} here"
                for key in new
                if old[key] != new[key] and key not in _MAY_DIFFER
            ]
            if not changes and self.read_record()["data"] != data:
                changes = [
                    "its data or --continue_from was not the same (to learn on from new data, use --continue_from)"
                ]
            if changes:
                raise OddlError(f"{self.path} holds a different run: {'; '.join(changes)}. Choose another --workdir")
        elif any(
            (self.path / name).exists() for name in (*_ROLLED_BACK, "checkpoints", "results.json", "predictions.npy")
        ):
            raise OddlError(f"{self.path} holds a run's files but no config.json. Choose another --workdir")
        else:
            self.write_record(config, schema, data)

    def write_record(self, config: Config, schema: Schema, data: dict[str, Any]) -> None:
        if processes.is_leader():
            record = {
                "format_version": FORMAT_VERSION,
                "settings": config.flat(),
                "schema": vars(schema),
                "data": data,
            }
            write_json(self.path / "config.json", record)

    def restore(self) -> tuple[Config, Trainer, dict[str, Any]]:
        config = self.read_config()
        if not self.checkpoints.manifests():
            raise OddlError(f"{self.path} has no checkpoint yet")
        return config, *self.checkpoints.restore(functools.partial(make_learner, config))

    def log(self, record: dict[str, Any]) -> None:
        self._append(METRICS, (json.dumps(_finite(record)) + "\n").encode())

    def log_outcomes(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        self._append(OUTCOMES, np.stack([labels, predictions], 1).astype("<i4").tobytes())

    def log_trace(self, trace: np.ndarray) -> None:
        self._append(TRACE, trace.astype("<f4").tobytes())

    def read_trace(self) -> np.ndarray:
        """(batches, 2)."""
        batches = self.log_sizes()[TRACE] // 8
        return np.memmap(self.path / TRACE, "<f4", "r", shape=(batches, 2)) if batches else np.zeros((0, 2))

    def read_metrics(self) -> list[dict[str, Any]]:
        """A last line that is still being written is left out."""
        path = self.path / METRICS
        lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError:
            raise OddlError(f"{path} is damaged: a line is not JSON") from None

    def read_outcomes(self, chunk: int = 2**18) -> Iterator[np.ndarray]:
        """(N, 2) chunks."""
        for start in range(0, self.log_sizes()[OUTCOMES] // 8 * 8, 8 * chunk):
            values = np.fromfile(self.path / OUTCOMES, "<i4", 2 * chunk, offset=start)
            yield values[: len(values) // 2 * 2].reshape(-1, 2)

    def log_sizes(self) -> dict[str, int]:
        return {name: (self.path / name).stat().st_size if (self.path / name).exists() else 0 for name in _ROLLED_BACK}

    def roll_back_logs(self, sizes: dict[str, int]) -> None:
        """Drops what was logged after the checkpoint that recorded `sizes`."""
        now = self.log_sizes()
        for name in _ROLLED_BACK:
            if now[name] < sizes.get(name, 0):
                raise self.checkpoints.damaged(f"{name} is shorter than when it was saved")
        for name in _ROLLED_BACK:
            if now[name] and processes.is_leader():
                with (self.path / name).open("r+b") as file:
                    file.truncate(sizes.get(name, 0))

    def _append(self, name: str, content: bytes) -> None:
        if processes.is_leader():
            with (self.path / name).open("ab") as file:
                file.write(content)
