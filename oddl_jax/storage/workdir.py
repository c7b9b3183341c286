"""A run's folder, or a saved model's: its record of what ran, its lock, and its checkpoints."""

import contextlib
from collections.abc import Iterator
from typing import Any

import filelock

from oddl_jax import files, forks
from oddl_jax.core import processes
from oddl_jax.data.preprocessing.preprocessor import Preprocessor
from oddl_jax.data.stream import Schema
from oddl_jax.encoders.choice import EncoderLike, stored_choice
from oddl_jax.errors import OddlError, warn
from oddl_jax.model.model import Model
from oddl_jax.settings.config import Config, stored_config
from oddl_jax.settings.presets import reading_of
from oddl_jax.storage import layout, provenance
from oddl_jax.storage.checkpoint import Checkpoints

SAVED_MODEL = "saved model"
LOCK_SECONDS = 1  # a reader may hold the lock for a moment
_MAY_DIFFER = {"stream.path", "stream.test_path", *layout.WITHOUT_EFFECT_ON_RESULTS}  # the data is checked by itself
Record = dict[str, Any]


def make_record(config: Config, schema: Schema, data: dict[str, Any]) -> Record:
    return {
        "format_version": layout.FORMAT_VERSION,
        "settings": config.flat(),
        "inherited": sorted(config.inherited),
        "schema": vars(schema),
        "data": data,
        "code": provenance.code_of(config.method),
    }


class Workdir:
    def __init__(self, path: files.PathLike) -> None:
        forks.check()
        self.path = files.local_path(path)
        self.checkpoints = Checkpoints(self.path)
        self._restored_record: Record | None = None
        # A lock that is only a file would outlive a lost machine, and block the resume.
        self._lock = filelock.FileLock(self.path / layout.LOCK, timeout=LOCK_SECONDS, fallback_to_soft=False)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when a process dies, so none is ever stale."""
        files.make_folder(self.path)
        with contextlib.ExitStack() as held:
            if processes.is_leader():
                self._take_lock(held)
            held.callback(self.checkpoints.wait)
            yield

    def _take_lock(self, held: contextlib.ExitStack) -> None:
        try:
            held.enter_context(self._lock)
        except filelock.Timeout:
            raise OddlError(f"another process is using {self.path}. Wait for it, or choose another --workdir") from None
        except OSError as error:
            if error.errno not in files.UNSUPPORTED:
                raise
            warn(f"{self.path} is on a file system without locks. Make sure that no other process writes there")

    def read_record(self) -> Record:
        """After `restore`, the record that goes with the model restored."""
        if self._restored_record:
            return self._restored_record
        record = layout.read_record(self.path)
        if record["data"].get("kind") == SAVED_MODEL and self.checkpoints.manifests():
            return self.checkpoints.read_manifest()["extra"].get("record", record)
        return record

    def read_config(self) -> Config:
        record = self.read_record()
        return stored_config(record["settings"], record["inherited"])

    def read_schema(self) -> Schema:
        return Schema(**self.read_record()["schema"])

    def predates(self, key: str, config: Config) -> bool:
        """Whether the run began before this built-in setting had today's default, and the user has not changed it.

        The run then keeps the behaviour that it had, whatever value its named config has today.
        """
        return key in self.read_record()["inherited"] and key not in config.changed

    def is_complete(self) -> bool:
        """Whether the newest checkpoint has learned the whole stream."""
        return bool(self.checkpoints.manifests()) and self.checkpoints.read_manifest()["extra"]["complete"]

    def claim(self, config: Config, schema: Schema, data: dict[str, Any]) -> None:
        """Records what runs here, or checks that it is what already does. `data` identifies the rows."""
        provenance.check_method(self.path, config.method)
        if (self.path / layout.RECORD).exists():
            if differences := self._differences(config, data):
                listing = "; ".join(differences)
                raise OddlError(f"{self.path} holds a different run: {listing}. Choose another --workdir")
        elif any((self.path / name).exists() for name in layout.WRITTEN_BY_A_RUN):
            raise OddlError(f"{self.path} holds a run's files but no config.json. Choose another --workdir")
        if processes.is_leader() and not self.checkpoints.manifests():
            files.write_json(self.path / layout.RECORD, make_record(config, schema, data))

    def _differences(self, config: Config, data: dict[str, Any]) -> list[str]:
        record = self.read_record()
        there = self.read_config().flat()
        here = config.flat()
        differences = [
            f"{key} is {there.get(key, 'unset')!r} there and {here.get(key, 'unset')!r} here"
            for key in here | there
            if there.get(key) != here.get(key) and key not in _MAY_DIFFER and not self.predates(key, config)
        ]
        if differences:
            return differences
        for key in here.keys() - record["settings"].keys():
            if key.startswith(f"{config.method}."):
                warn(f"{key} did not exist when the run in {self.path} began. It counts as {here[key]!r} there")
        if any(data.get(key) != value for key, value in record["data"].items()):
            return ["its data or --continue_from was not the same (to learn on from new data, use --continue_from)"]
        return []

    def restore(self, encoder: EncoderLike | None = None, *, warn_if_unfinished: bool = True) -> tuple[Model, Record]:
        """The newest model, and the `extra` that it was saved with. Another process may be saving meanwhile."""
        record = layout.read_record(self.path)
        if not self.checkpoints.manifests():
            raise OddlError(f"{self.path} has no checkpoint yet")
        snapshot = self.checkpoints.read()
        extra = snapshot.manifest["extra"]
        self._restored_record = extra.get("record", record)
        if "record" in extra:
            self._finish_a_killed_save()
        config = self.read_config()
        schema = self.read_schema()
        preprocessor = Preprocessor(schema, reading_of(config), stored_choice(schema.encoder, encoder))
        model = self.checkpoints.restore(config, preprocessor, snapshot)
        if warn_if_unfinished and not extra["complete"]:
            warn(
                f"the run in {self.path} is unfinished: this is its model after {snapshot.samples_seen:,} rows. "
                "Unless it is still running, its training command finishes it"
            )
        return model, extra

    def save_model(self, model: Model, about: dict[str, Any]) -> None:
        """Writes a saved model, in place of an earlier one if there is one. The user's own files here are untouched.

        The record goes into the manifest, so that one rename replaces labels, settings and weights together.
        `config.json` is then a copy of it.
        """
        if not self._may_hold_a_saved_model():
            raise OddlError(f"{self.path} exists and is not a saved model, so it will not be overwritten")
        record = make_record(model.config, model.schema, {"kind": SAVED_MODEL, **about})
        with self.locked():
            if not (self.path / layout.RECORD).exists():
                files.write_json(self.path / layout.RECORD, record)
            self.checkpoints.save(model, {"complete": True, "record": record}, replace_all=True)
            self.checkpoints.wait()
            self._erase_earlier_model()

    def _erase_earlier_model(self) -> None:
        """It may hold rows or labels that the new one has forgotten. Its manifest stays until `config.json` is new."""
        try:
            record = self.checkpoints.read_manifest()["extra"]["record"]
            files.write_json(self.path / layout.RECORD, record | {"format_version": layout.FORMAT_VERSION})
        finally:
            for partial in self.path.glob(f"{files.PARTIAL}*-{layout.RECORD}"):
                partial.unlink()
            self.checkpoints.remove_retired(kept=1)
            files.sync(self.checkpoints.folder)

    def _finish_a_killed_save(self) -> None:
        try:
            if self.checkpoints.retired(kept=1):
                with self._lock.acquire(timeout=0):
                    self._erase_earlier_model()
        except (filelock.Timeout, FileNotFoundError):
            pass  # that save is still under way
        except OSError as error:
            warn(f"{self.path} may still hold an earlier model, which saving it again erases ({error})")

    def _may_hold_a_saved_model(self) -> bool:
        if not self.path.is_dir():
            return not self.path.exists()
        if layout.is_workdir(self.path):
            return layout.read_record(self.path)["data"].get("kind") == SAVED_MODEL
        # A first save that died early leaves only these.
        return all(child.name.startswith((layout.LOCK, files.PARTIAL)) for child in self.path.iterdir())


def load(workdir: files.PathLike, *, encoder: EncoderLike | None = None) -> Model:
    """Opens the newest checkpoint of a run, or a saved estimator. It warns if the run is unfinished.

    Loading does not start JAX, so a process may load a model and then fork workers that use it.

    Args:
      workdir: the folder that `train` or an estimator's `save` wrote.
      encoder: the function that the model was trained with, which cannot be stored, or a copy of its pretrained
        encoder. By default a pretrained encoder is found by its stored name.

    Returns:
      The model, which can predict and go on learning.

    Examples:
      >>> import tempfile
      >>> from oddl_jax import OnlineClassifier
      >>> estimator = OnlineClassifier("ridge").fit([[0.0], [0.1], [5.0], [5.1]], ["low", "low", "high", "high"])
      >>> with tempfile.TemporaryDirectory() as folder:
      ...     estimator.save(folder)
      ...     model = load(folder)
      >>> model.predict([[5.05]]).tolist()
      ['high']
    """
    return Workdir(workdir).restore(encoder)[0]
