"""A trained model, in the terms of its user's data."""

import dataclasses
import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from oddl_jax.data import arrays
from oddl_jax.data.labels import FIRST_CLASS_CAPACITY, Vocabulary
from oddl_jax.data.stream import Schema
from oddl_jax.errors import OddlError
from oddl_jax.learners.methods import make_learner
from oddl_jax.run.predictor import CHUNK, Predictor
from oddl_jax.run.trainer import Progress, Trainer
from oddl_jax.run.training import PathLike
from oddl_jax.run.workdir import Workdir
from oddl_jax.settings import Config
from oddl_jax.spec import Spec

NOVELTY_SAMPLES = 20
_SAVED = "saved model"


class Model:
    """What `load` returns. Rows are arrays like those it was trained on."""

    def __init__(self, config: Config, schema: Schema, trainer: Trainer) -> None:
        self.config, self._schema, self._trainer = config, schema, trainer
        self._vocabulary = Vocabulary(schema.labels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    @property
    def labels(self) -> list[Any]:
        """The classes, in the order of `predict_proba`'s columns."""
        return list(self._vocabulary.labels)

    @property
    def num_experts(self) -> int:
        return len(self._predictor.members)

    @property
    def expansions(self) -> list[int]:
        return list(self._trainer.expansions)

    def predict_proba(self, x: Any) -> np.ndarray:
        return self._probabilities(x, CHUNK)

    def predict(self, x: Any) -> np.ndarray:
        return np.array(self.labels)[self.predict_proba(x).argmax(1)]

    def score_samples(self, x: Any) -> np.ndarray:
        """A lower bound on each row's log-density under the mixture. Low means novel."""
        return self._predictor.log_densities(self._rows(x), NOVELTY_SAMPLES)[0]

    def sample(self, count: int, *, seed: int = 0, expert: int | None = None) -> np.ndarray:
        """Rows from one expert, or from the mixture. Images are uint8 (N, H, W, C)."""
        return self._predictor.sample(count, seed, expert)

    def reconstruct(self, x: Any) -> np.ndarray:
        return self._predictor.reconstruct(self._rows(x))

    # What follows serves the estimators, and is not public.

    @classmethod
    def _start(cls, config: Config, schema: Schema) -> "Model":
        spec = Spec(tuple(schema.shape), FIRST_CLASS_CAPACITY)
        return cls(
            config,
            schema,
            Trainer.start(functools.partial(make_learner, config), spec, config.stream.batch_size, config.seed),
        )

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._trainer)

    def _rows(self, x: Any) -> np.ndarray:
        return arrays.to_rows(np.asarray(x), self._schema, "X")

    def _probabilities(self, x: Any, chunk: int) -> np.ndarray:
        if not self.labels:
            raise OddlError("this model was trained without labels; use score_samples")
        probabilities = np.asarray(self._predictor.predict(self._rows(x), chunk).probabilities, float)[
            :, : len(self.labels)
        ]
        return probabilities / probabilities.sum(1, keepdims=True)

    def _learn(self, x: Any, labels: Any) -> list[Progress]:
        """Checks all rows and labels first, so that bad input leaves the model as it was."""
        rows, vocabulary = self._rows(x), Vocabulary(self.labels)
        numbers = vocabulary.encode(labels, "y, row")
        if len(numbers) != len(rows):
            raise OddlError(f"{len(rows)} rows and {len(numbers)} labels")
        self._vocabulary = vocabulary
        self.__dict__.pop("_predictor", None)
        return list(self._trainer.learn(rows, numbers))

    def _save(self, path: PathLike, estimator: dict[str, Any]) -> None:
        """Writes a workdir. It replaces an earlier saved model only once the new one is whole."""
        target = Path(path).expanduser().resolve()
        saved_before = (target / "config.json").exists() and Workdir(target).read_record()["data"].get("kind") == _SAVED
        if target.exists() and not saved_before and (target.is_file() or any(target.iterdir())):
            raise OddlError(f"{target} exists and is not a saved model, so it will not be overwritten")
        target.mkdir(parents=True, exist_ok=True)
        with Workdir(target).locked():
            scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}-", dir=target.parent))
            folder = Workdir(scratch / "new")
            folder.write_record(
                self.config,
                dataclasses.replace(self._schema, labels=self.labels),
                {"kind": _SAVED, **estimator},
            )
            folder.checkpoints.save(self._trainer, {"complete": True})
            folder.checkpoints.wait()
            ours = {"config.json", "checkpoints", ".lock"}
            for other in [child for child in target.iterdir() if child.name not in ours]:
                other.rename(folder.path / other.name)
            target.rename(scratch / "old")
            folder.path.rename(target)
        shutil.rmtree(scratch)


def load(workdir: PathLike) -> Model:
    """The newest checkpoint of a run, or a saved estimator."""
    folder = Workdir(Path(workdir))
    config, trainer, _ = folder.restore()
    return Model(config, folder.read_schema(), trainer)
