"""Checkpoints: Orbax folders named by their content, and small manifests that list them.

A checkpoint exists once its manifest has been renamed into place, which happens after all that it lists is on disk.
So a kill or a power cut at any moment leaves the one before it whole, and no folder needs to be renamed atomically.
A frozen expert's content never changes, so it is written once.
"""

import concurrent.futures
import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oddl_jax import files, forks
from oddl_jax.changes.monitor import Monitor
from oddl_jax.core import processes
from oddl_jax.core.learner import State
from oddl_jax.core.spec import Spec
from oddl_jax.data.preprocessing.centring import Origins
from oddl_jax.data.preprocessing.preprocessor import Preprocessor
from oddl_jax.encoders.choice import with_trainable_encoder
from oddl_jax.errors import OddlError
from oddl_jax.model.factory import make_learner
from oddl_jax.model.model import Model
from oddl_jax.model.resizing import template
from oddl_jax.model.targets import target_of
from oddl_jax.model.trainer import Trainer, WaitingRows, new_queue, no_rows
from oddl_jax.model.weights import Weighting
from oddl_jax.settings.config import Config
from oddl_jax.settings.registry import find_method
from oddl_jax.storage import array_folders, array_reader, layout, migrations
from oddl_jax.storage.array_reader import Arrays, Read, in_another_process
from oddl_jax.storage.layout import FORMAT_VERSION

KEPT = 2
READ_ATTEMPTS = 50
_OF_THE_SPEC = ("shape", "num_classes", "pretrained", "regression", "added")  # the rest follows from the schema
Manifest = dict[str, Any]


class Snapshot(NamedTuple):
    """A checkpoint, read and verified."""

    manifest: Manifest
    changing: Arrays
    frozen: list[Arrays]

    @property
    def samples_seen(self) -> int:
        return self.manifest["learned"] + len(self.changing.get("waiting-1", ()))


def _seal(manifest: Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:24]


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _lists(manifest: Path, folder_name: str) -> bool:
    """Matching text also serves for a manifest that is damaged."""
    return f'"{folder_name}"' in manifest.read_text(encoding="utf-8", errors="replace")


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        self.workdir = workdir.resolve()  # Orbax refuses relative paths
        self.folder = self.workdir / layout.CHECKPOINTS
        self._written: list[tuple[Any, str]] = []  # frozen entries, and the folders that hold them
        self._writer = concurrent.futures.ThreadPoolExecutor(1)
        self._saving: concurrent.futures.Future | None = None

    def manifests(self) -> list[Path]:
        return layout.manifests(self.workdir)

    def prepare(self) -> None:
        """Imports Orbax in the background, so that the first save need not wait for that."""
        self._writer.submit(array_folders.import_orbax)

    def save(self, model: Model, extra: Manifest, *, logs: Sequence[Path] = (), replace_all: bool = False) -> None:
        """Copies the state, and writes it in the background. Processes that share a run must all call this.

        Args:
          model: what to save, but for its schema and config.
          extra: any JSON that belongs with it.
          logs: files that must be on disk before the checkpoint is committed.
          replace_all: whether it supersedes every checkpoint here, whatever rows they have learned.
        """
        self.wait()
        trainer = model.trainer
        manifest = {
            "format_version": FORMAT_VERSION,
            **{name: getattr(trainer.spec, name) for name in _OF_THE_SPEC},
            "batch_size": trainer.batch_size,
            "learned": trainer.learned,
            "expansions": list(trainer.expansions),
            "weighting": model.weighting._asdict(),
            "extra": extra,
        }
        state = trainer.state
        # The count is there because Orbax refuses to write nothing, and a state may be empty.
        rows = {"learned": trainer.learned, "waiting": tuple(trainer.waiting), "queue": trainer.queue}
        changing = array_folders.flatten({"live": state.live, "cache": state.cache, **rows})
        changing["origins"] = model.origins.to_array()
        if model.monitor:
            changing |= model.monitor.to_arrays()
            manifest["alerts"] = model.monitor.alerts
        number = trainer.samples_seen
        if replace_all:
            number = max([number, *(int(path.stem) + 1 for path in self.manifests())])
        path = self.folder / f"{number:012d}.json"
        if processes.sharing_a_run():  # not in the background, where its barriers would cross those of the training
            folders = self._store_all(self._store_together, changing, state.frozen)
            with processes.failing_together("save the checkpoint"):
                self._commit(path, manifest | folders, logs)
        elif processes.is_leader():
            self._saving = self._writer.submit(
                lambda: self._commit(path, manifest | self._store_all(self._store_alone, changing, state.frozen), logs)
            )

    def wait(self) -> None:
        """Returns once the last save is committed, or raises its error."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def read_manifest(self) -> Manifest:
        path = self.manifests()[-1]
        try:
            manifest = json.loads(path.read_text(encoding="utf-8"))
            seal = manifest.pop("seal")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self.damaged(f"{path.name} is not a manifest") from None
        layout.check_version(manifest, path)
        if seal != _seal(manifest):
            raise self.damaged(f"{path.name} has the wrong checksum")
        return migrations.upgrade_manifest(manifest)

    def read(self) -> Snapshot:
        """The newest checkpoint. One that is deleted while it is read looks damaged, and then there is a newer one."""
        is_too_late_to_fork = forks.jax_has_started()
        with contextlib.nullcontext(array_reader.read) if is_too_late_to_fork else in_another_process() as read:
            for _ in range(READ_ATTEMPTS):
                before = self._newest_manifest()
                try:
                    return self._read_newest(read)
                except (OddlError, FileNotFoundError):
                    if before is not None and self._newest_manifest() == before:
                        raise
        raise OddlError(f"{self.folder} is saved faster than it can be read. Raise run.checkpoint_seconds")

    def restore(self, config: Config, preprocessor: Preprocessor, snapshot: Snapshot) -> Model:
        """The model that was saved. It starts JAX only when it is first used, so that a process may fork till then."""
        find_method(config.method)
        manifest = snapshot.manifest
        stored = {name: _with_tuples(manifest[name]) for name in _OF_THE_SPEC}
        implied = preprocessor.schema.spec(0)
        spec = Spec(**stored, inputs=implied.inputs, words=implied.words)
        monitor = None
        if config.stream.is_prequential:
            features = spec.without_inputs.size
            monitor = Monitor.from_arrays(snapshot.changing, manifest["alerts"], features, manifest["learned"])
        trainer = forks.deferred(lambda: self._restore_trainer(config, spec, preprocessor, snapshot))
        origins = Origins.from_array(snapshot.changing["origins"])
        target = target_of(preprocessor.schema, has_classes=spec.num_classes > 0)
        return Model(config, preprocessor, target, origins, trainer, monitor, Weighting(**manifest["weighting"]))

    def _restore_trainer(self, config: Config, spec: Spec, preprocessor: Preprocessor, snapshot: Snapshot) -> Trainer:
        """On whatever devices there are now."""
        manifest = snapshot.manifest
        spec = with_trainable_encoder(spec, preprocessor.schema.encoder, preprocessor.choice)
        learner = make_learner(config, spec)
        like = template(learner, len(snapshot.frozen))
        changing = {"live": like.live, "cache": like.cache, "queue": new_queue(config, spec, learner)}
        try:
            changing = array_folders.unflatten(changing, snapshot.changing)
            frozen = [array_folders.unflatten(like.frozen[0], arrays) for arrays in snapshot.frozen]
        except KeyError as error:
            raise OddlError(f"{self.folder} was written by another learner: it lacks {error}") from None
        waiting = WaitingRows._make(
            snapshot.changing.get(f"waiting-{place}", empty) for place, empty in enumerate(no_rows(spec))
        )
        if manifest["format_version"] == FORMAT_VERSION:  # or else the experts are written again, as upgraded
            self._written = list(zip(frozen, manifest["frozen"], strict=True))
        state = State(changing["live"], tuple(frozen), changing["cache"])
        counts = (manifest["learned"], manifest["expansions"])
        return Trainer(config, spec, learner, state, waiting, *counts, changing["queue"])

    def retired(self, kept: int) -> list[Path]:
        """What the newest `kept` checkpoints do not need: older manifests, then folders and unfinished writing."""
        manifests = self.manifests()
        others = [path for start in (files.PARTIAL, "state-", "expert-") for path in self.folder.glob(f"{start}*")]
        unlisted = [path for path in others if not any(_lists(manifest, path.name) for manifest in manifests[-kept:])]
        return manifests[:-kept] + unlisted

    def remove_retired(self, kept: int = KEPT) -> None:
        for path in self.retired(kept):
            if path.is_dir():
                # Windows refuses while a reader has a file open. A run's next save tries again.
                shutil.rmtree(path, ignore_errors=kept == KEPT)
            else:
                path.unlink()

    def damaged(self, cause: str, folder_name: str | None = None) -> OddlError:
        """The newest checkpoint is damaged, and so is any other that lists the folder of that name."""
        *earlier, newest = self.manifests()
        also_damaged = [path for path in earlier if folder_name and _lists(path, folder_name)]
        whole = [path for path in earlier if path not in also_damaged]
        listing = " and ".join(map(str, [newest, *also_damaged]))
        if whole:
            remedy = f"To go back to {whole[-1].name}, move {listing} away, and run the training command again"
        else:
            remedy = f"Restore it from a copy. Or move {listing} away, and train again from the start"
        return OddlError(f"the checkpoint in {self.folder} is damaged: {cause}. Nothing was changed. {remedy}")

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OddlError:
            raise
        except (OSError, ValueError, RuntimeError) as error:  # Orbax and TensorStore raise all three
            self._written = []
            if processes.is_leader():
                with contextlib.suppress(OSError):
                    self.remove_retired()  # or what was half written would take up the last of the space
            number = array_folders.error_number(error)
            cause = os.strerror(number) if number else str(error).partition("[source locations")[0][:300]
            survivor = "The last one there is whole" if self.manifests() else "Nothing has been saved there"
            raise OddlError(
                f"could not write a checkpoint in {self.folder}: {cause}. {survivor}. "
                "Free some space or mend the drive, and try again"
            ) from error

    def _store_all(self, store: Callable[[str, Arrays], None], changing: Arrays, frozen: tuple) -> Manifest:
        """The manifest's names of folders."""

        def named(kind: str, arrays: Arrays) -> str:
            name = f"{kind}-{array_folders.digest(arrays)}"
            with self._explaining_failure():
                store(name, arrays)
            return name

        names = {id(entry): name for entry, name in self._written}
        frozen_names = [names.get(id(entry)) or named("expert", array_folders.flatten(entry)) for entry in frozen]
        self._written = list(zip(frozen, frozen_names, strict=True))
        return {"state": named("state", changing), "frozen": frozen_names}

    def _store_alone(self, name: str, arrays: Arrays) -> None:
        if processes.is_leader() and not self._holds(name):
            array_folders.write(self.folder / name, arrays)

    def _store_together(self, name: str, arrays: Arrays) -> None:
        if not processes.all_agree(name):  # unlike machines may round differently, and their slices would not match
            with processes.failing_together("save the checkpoint"):
                self._store_alone(name, arrays)
        # Only the leader's view counts: on a network file system, another's may lack the newest manifest.
        elif processes.anyone(processes.is_leader() and not self._holds(name)):
            array_folders.write_together(self.folder / name, arrays)

    def _holds(self, name: str) -> bool:
        """Whether a checkpoint has this folder already, and whole."""
        is_listed = any(_lists(path, name) for path in self.manifests())
        return is_listed and name.endswith(array_folders.digest(array_reader.read(str(self.folder / name))))

    def _commit(self, path: Path, manifest: Manifest, logs: Sequence[Path]) -> None:
        if processes.is_leader():
            with self._explaining_failure():
                for written in [*logs, self.workdir]:
                    files.sync(written)
                files.write_json(path, manifest | {"seal": _seal(manifest)})
                self.remove_retired()

    def _newest_manifest(self) -> bytes | None:
        try:
            return self.manifests()[-1].read_bytes()
        except (FileNotFoundError, IndexError):
            return None

    def _read_newest(self, read: Read) -> Snapshot:
        """Its changing part is read first, since a running job soon deletes that."""
        manifest = self.read_manifest()
        folders = []
        for name in (manifest["state"], *manifest["frozen"]):
            arrays = read(str(self.folder / name))
            if not name.endswith(array_folders.digest(arrays)):
                raise self.damaged(f"{name} has the wrong checksum" if arrays else f"{name} cannot be read", name)
            folders.append(arrays)
        changing, *frozen = migrations.upgrade_folders(folders, manifest)
        return Snapshot(manifest, changing, frozen)
