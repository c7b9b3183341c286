"""`train`: checks a run's settings, data and workdir, then starts it, resumes it, or reports it as it ended."""

import contextlib
import dataclasses
import functools
import time
from typing import Any

from oddl_jax import terminal
from oddl_jax.core import processes
from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import has_label
from oddl_jax.data import sources
from oddl_jax.data.preprocessing.preprocessor import Preprocessor
from oddl_jax.data.stream import Schema, Stream
from oddl_jax.data.streams.array_streams import Arrays
from oddl_jax.encoders.choice import (
    EncoderChoice,
    EncoderLike,
    new_choice,
    stored_choice,
    with_encoder,
    with_trainable_encoder,
)
from oddl_jax.errors import OddlError, warn
from oddl_jax.experiment import accelerators, sharing
from oddl_jax.experiment.results import write_results
from oddl_jax.experiment.run import Position, Run
from oddl_jax.experiment.workers import Workers
from oddl_jax.files import PathLike
from oddl_jax.model.decision import Decision
from oddl_jax.model.factory import make_learner
from oddl_jax.model.ineffective import warn_of_ineffective_settings
from oddl_jax.model.model import Model
from oddl_jax.model.targets import target_of
from oddl_jax.settings.config import Config
from oddl_jax.settings.presets import check_labels, for_own_data, reading_of, resolve_method
from oddl_jax.settings.registry import METHODS
from oddl_jax.storage import layout
from oddl_jax.storage.workdir import Workdir

_OF_THE_LEARNER = {
    f"stream.{name}" for name in ("batch_size", "task", "label_delay", "class_weight", "encoder_tokens", "encoder_side")
}


def train(
    config: Config,
    workdir: PathLike,
    *,
    data: Arrays | None = None,
    encoder: EncoderLike | None = None,
    data_dir: PathLike | None = None,
    continue_from: PathLike | None = None,
    shard: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    quiet: bool | None = None,
) -> dict[str, Any]:
    """Trains a method in one pass over a stream, evaluates it, and stores the run in a folder.

    The same call resumes an interrupted run from its newest checkpoint. For a finished run it returns the stored
    results.

    Args:
      config: the settings, from `get_config`.
      workdir: the folder for the run's checkpoints, logs and results. It must not hold a different run.
      data: your own rows, in place of `stream.path`. It is a pair `(x, y)`, or a mapping with `x_train` and any of
        `y_train`, `task_train`, `x_test`, `y_test` and `task_test`. Rows are an array, a sparse matrix or any
        library's data frame.
      encoder: in place of `stream.encoder`, a pretrained model's name or folder, an `Encoder`, or a function from a
        batch of rows to their features.
      data_dir: where benchmarks are kept. By default it is `$ODDL_DATA_DIR`, or else the user's cache folder.
      continue_from: the folder of a finished run, whose model goes on learning from the new data.
      shard: whether to spread the work over all devices.
      workers: the number of Ray workers that share the encoding of rows and, for a method that can be merged, their
        learning. It needs the extra `oddl_jax[ray]`.
      ray: the address of a Ray cluster for the workers. By default they run on this machine.
      quiet: whether to hide the progress bars and remarks. By default they are shown only on a terminal.

    Returns:
      The run's metrics, as they are written to `results.json`.

    Raises:
      OddlError: if the settings, the data or the workdir are not valid, or do not suit each other.

    Examples:
      >>> import tempfile, numpy as np
      >>> from oddl_jax import get_config
      >>> x, y = np.array([[0.0], [0.1], [5.0], [5.1]]), np.array([0, 0, 1, 1])
      >>> data = {"x_train": x, "y_train": y, "x_test": x + 0.05, "y_test": y}
      >>> with tempfile.TemporaryDirectory() as workdir:
      ...     results = train(get_config("custom", {"method": "ridge"}), workdir, data=data, quiet=True)
      >>> results["accuracy"]
      100.0
    """
    started = time.monotonic()
    config = resolve_method(with_encoder(config, encoder))
    folder = Workdir(workdir)
    accelerators.warn_if_unused()
    with contextlib.ExitStack() as held:
        if quiet is not None:
            held.enter_context(terminal.reporting(not quiet))
        with processes.failing_together("start this run"):
            parent = Workdir(continue_from) if continue_from else None
            if parent:
                _check_parent(parent, folder, config, has_data=data is not None or bool(config.stream.path))
            elif data is not None or config.stream.path:
                config = for_own_data(config)
            config = _as_it_began(config, parent or folder)
            begun = folder.read_schema() if layout.is_workdir(folder.path) else None
            choice = _encoder_choice(config, encoder, begun, parent)
            pool = None
            if workers is not None or ray:
                if shard:
                    raise OddlError("--shard does not go with --workers or --ray")
                pool = held.enter_context(Workers(workers, ray))
                choice = choice and choice.adapted(functools.partial(sharing.encoding_on, pool))
            stream = sources.open_stream(
                reading_of(config),
                config.seed,
                sources.resolve_data_dir(data_dir),
                schema=parent.read_schema() if parent else None,
                shuffled=METHODS[config.method].shuffled,
                data=data,
                choice=choice,
                begun=begun,
            )
            spec = with_trainable_encoder(stream.spec, stream.schema.encoder, choice)
            stream = dataclasses.replace(stream, spec=spec)
            check_labels(config, stream.spec.is_labelled)
            Decision.of(config.decision, stream.schema.labels if stream.spec.num_classes else ())
            learner = make_learner(config, stream.spec)  # refuses what does not suit the data before any writing
            if pool and not choice and not learner.abilities.editing:
                raise OddlError(
                    f"workers would have nothing to do: there is no encoder, and this {config.method} model cannot be "
                    "merged. ridge can, and so can oddl_plus without neural experts"
                )
            warn_of_ineffective_settings(config, stream.spec, learner, is_table=stream.schema.columns is not None)
            held.enter_context(folder.locked())
            folder.claim(config, stream.schema, _identity(stream, parent))
        held.enter_context(processes.all_devices(shard))
        model, position = _starting_point(config, stream, learner, folder, parent)
        if position.complete and (folder.path / layout.RESULTS).exists():
            try:
                return layout.read_json(folder.path, layout.RESULTS)
            except OddlError as error:
                warn(f"{error}. The model is scored again")
        run = Run(config, stream, folder, model, position, started - position.seconds)
        held.callback(run.journal.close)
        run.learn(pool)
        return write_results(run)


def _as_it_began(config: Config, earlier: Workdir) -> Config:
    """A model that is older than a default keeps the behaviour that it had."""
    if not layout.is_workdir(earlier.path):
        return config
    stored = earlier.read_config()
    kept = {key: stored.flat()[key] for key in sorted(stored.inherited) if earlier.predates(key, config)}
    differing = [key for key, value in kept.items() if value != config.flat()[key]]
    if used := [f"{key}={kept[key]}" for key in differing if METHODS[config.method].reads(key)]:
        warn(f"the model in {earlier.path} is older than today's defaults, and keeps {', '.join(used)}")
    return dataclasses.replace(config.override(kept), changed=config.changed, inherited=frozenset(kept))


def _encoder_choice(
    config: Config, given: EncoderLike | None, begun: Schema | None, parent: Workdir | None
) -> EncoderChoice | None:
    """A run that resumes or continues keeps the encoder that it began with, at the same revision."""
    if parent:
        is_named = "stream.encoder" in config.changed
        return stored_choice(parent.read_schema().encoder, given or (config.stream.encoder if is_named else None))
    return new_choice(config, given, begun.encoder if begun else None)


def _identity(stream: Stream, parent: Workdir | None) -> dict[str, Any]:
    return {
        "rows": stream.length,
        "fingerprint": stream.fingerprint,
        "test_fingerprint": stream.test_fingerprint,
        "continues": parent and parent.checkpoints.read_manifest()["state"],
    }


def _check_parent(parent: Workdir, folder: Workdir, config: Config, has_data: bool) -> None:
    earlier = parent.read_config().flat()
    if parent.path.resolve() == folder.path.resolve():
        raise OddlError("--continue_from needs a new --workdir, so that the earlier run stays as it is")
    if not parent.is_complete():
        raise OddlError(f"the run in {parent.path} has not finished. Run its command again first")
    if not has_data:
        raise OddlError("--continue_from needs --data, the rows to go on with")
    if config.stream.encoder and not parent.read_schema().encoder:
        raise OddlError(f"the model in {parent.path} was trained without an encoder, so it cannot use one")
    for key, value in config.flat().items():
        may_change = key == "name" or (key.startswith(("stream.", "run.", "decision.")) and key not in _OF_THE_LEARNER)
        if not may_change and earlier.get(key, value) != value and not parent.predates(key, config):
            raise OddlError(f"the model in {parent.path} has {key}={earlier[key]!r}, which cannot change to {value!r}")


def _starting_point(
    config: Config, stream: Stream, learner: Learner, folder: Workdir, parent: Workdir | None
) -> tuple[Model, Position]:
    """The stream encodes its own rows, so the model is given no encoder."""
    encoder = stream.spec.encoder and stream.spec.encoder.frozen  # it is open already, perhaps from a copy
    if folder.checkpoints.manifests():
        model, saved = folder.restore(encoder, warn_if_unfinished=False)
        return model, Position(**saved)
    if parent is None:
        return Model.start(config, stream.schema, None, stream.spec, learner), Position()
    earlier, _ = parent.restore(encoder)
    target = target_of(stream.schema, has_classes=bool(earlier.labels))
    model = earlier.continued(Preprocessor(stream.schema, reading_of(config), None), target)
    waiting = model.trainer.waiting
    return model, Position(
        first_row=model.trainer.samples_seen,
        carried=len(waiting.y),
        highest_class=len(earlier.labels) - 1,
        classes_seen=list(range(len(earlier.labels))),
        unlabelled=-int((~has_label(waiting.y)).sum()),  # the carried rows are not this file's
    )
