"""The names of a workdir's files, and its format version. Imports no JAX."""

import json
from pathlib import Path
from typing import Any

from oddl_jax.errors import OddlError
from oddl_jax.files import PathLike, local_path
from oddl_jax.storage import migrations

FORMAT_VERSION = 4

RECORD = "config.json"
CHECKPOINTS = "checkpoints"
LOCK = ".lock"
METRICS = "metrics.jsonl"
OUTCOMES = "outcomes.bin"  # little-endian int32 pairs: a row's class number, and the one predicted
NUMBERS = "numbers.bin"  # in regression, little-endian float32 fours: the target, the prediction, and its interval
PROBABILITY_LOG = "probabilities.bin"  # little-endian float32: each class's probability, for each row
TRACE = "trace.bin"  # little-endian float32 pairs: `Info.trace` of each batch
RESULTS = "results.json"
PREDICTIONS = "predictions.npy"
PROBABILITIES = "probabilities.npy"
REPORT = "report.html"
TENSORBOARD = "tensorboard"

WITHOUT_EFFECT_ON_RESULTS = ("run.checkpoint_seconds", "run.tensorboard")

LOGS = (METRICS, OUTCOMES, NUMBERS, TRACE, PROBABILITY_LOG)
WRITTEN_BY_A_RUN = (CHECKPOINTS, *LOGS, RESULTS, PREDICTIONS, PROBABILITIES)
_RESERVED = (RECORD, LOCK, REPORT, TENSORBOARD, *WRITTEN_BY_A_RUN)


def check_version(stored: dict[str, Any], path: Path) -> None:
    if stored.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise OddlError(
            f"{path} has format version {stored.get('format_version')}, "
            f"and this release reads up to {FORMAT_VERSION}. Upgrade oddl_jax"
        )


def read_json(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_text(encoding="utf-8")))
    except (FileNotFoundError, NotADirectoryError):
        raise OddlError(f"{folder} holds no run: it has no {name}") from None
    except (ValueError, TypeError):
        raise OddlError(f"{folder / name} is damaged: it is not a JSON object") from None


def read_record(folder: Path) -> dict[str, Any]:
    """The content of `config.json`, in today's format."""
    record = read_json(folder, RECORD)
    check_version(record, folder / RECORD)
    if not {"settings", "schema", "data"} <= set(record):
        raise OddlError(f"{folder / RECORD} is damaged: a section is missing")
    return migrations.upgrade_record(record)


def manifests(folder: Path) -> list[Path]:
    """One for each checkpoint, the newest last."""
    return sorted((folder / CHECKPOINTS).glob("[0-9]*.json"))


def is_workdir(folder: Path) -> bool:
    try:
        return {"format_version", "settings"} <= set(read_json(folder, RECORD))
    except (OddlError, OSError):
        return False


def output_path(given: PathLike) -> Path:
    """Where `--output` may be written: anywhere but over a folder, or a file of any run or saved model."""
    path = local_path(given)
    if path.is_dir():
        raise OddlError(f"--output must name a file, and {path} is a folder")
    target = path.resolve()
    for part in [target, *target.parents]:
        # Some file systems ignore case.
        if part.name.casefold() in _RESERVED and is_workdir(part.parent):
            raise OddlError(f"--output would write into {part}, which belongs to a run. Choose another name")
    return path
