"""Checkpoints: Orbax folders named by their content, and small manifests that list them.

A checkpoint exists once its manifest has been renamed into place, so a kill at any moment leaves the
one before it whole. A frozen expert's content never changes, so it is written once.
"""

import concurrent.futures
import hashlib
import importlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oddl_jax.errors import OddlError
from oddl_jax.files import write_json
from oddl_jax.learners.interface import Learner
from oddl_jax.run import processes
from oddl_jax.run.trainer import Trainer, template
from oddl_jax.spec import Spec

FORMAT_VERSION = 1
KEPT = 2
Arrays = dict[str, np.ndarray]
Store = Callable[[str, Arrays], str]  # (kind, arrays) -> the name of their folder


def check_version(stored: dict[str, Any], path: Path) -> None:
    if stored.get("format_version") != FORMAT_VERSION:
        raise OddlError(
            f"{path} has format version {stored.get('format_version')}, "
            f"and this release reads {FORMAT_VERSION}. Upgrade oddl_jax"
        )


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _flatten(tree: Any) -> Arrays:
    """Host copies, since the originals may be donated. Orbax refuses empty arrays, so they are left out."""
    return {_name(path): np.array(leaf) for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def _unflatten(like: Any, arrays: Arrays) -> Any:
    return jax.tree.map_with_path(
        lambda path, leaf: arrays[_name(path)] if leaf.size else np.zeros(leaf.shape, leaf.dtype), like
    )


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:24]


def _seal(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:24]


def _orbax(together: bool = False) -> Any:
    """A checkpointer for all processes together, or for this one alone."""
    import orbax.checkpoint as ocp

    me, options = jax.process_index(), ocp.options.MultiprocessingOptions()
    if not together:
        options = ocp.options.MultiprocessingOptions(me, active_processes={me}, barrier_sync_key_prefix="oddl")
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _read_arrays(folder: Path) -> Arrays:
    """As NumPy arrays, whatever devices wrote them."""
    import orbax.checkpoint as ocp

    reader = _orbax()
    as_numpy = dict.fromkeys(reader.metadata(folder).item_metadata.tree, ocp.RestoreArgs(restore_type=np.ndarray))
    return {name: np.asarray(value) for name, value in reader.restore(folder, restore_args=as_numpy).items()}


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()  # Orbax refuses relative paths
        self._written: list[tuple[Any, str]] = []  # frozen entries, and the folders that hold them
        self._writer = concurrent.futures.ThreadPoolExecutor(1)
        self._saving: concurrent.futures.Future | None = None

    def manifests(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.json"))

    def prepare(self) -> None:
        """Imports Orbax in the background: it takes a second that the first save would wait for."""
        self._writer.submit(importlib.import_module, "orbax.checkpoint")

    def save(self, trainer: Trainer, extra: dict[str, Any]) -> None:
        """Copies the state, and writes it in the background. `extra` is any JSON that belongs with it.

        Processes that share a run must all call this. They write together, and return when it is done.
        """
        self.wait()
        state, frozen = trainer.state, trainer.state.frozen
        manifest = {
            "format_version": FORMAT_VERSION,
            "shape": list(trainer.spec.shape),
            "num_classes": trainer.spec.num_classes,
            "batch_size": trainer.batch_size,
            "learned": trainer.learned,
            "expansions": trainer.expansions,
            "extra": extra,
        }
        changing = _flatten({"live": state.live, "cache": state.cache, "waiting": trainer.waiting})
        path = self.folder / f"{trainer.samples_seen:012d}.json"
        if processes.sharing_a_run():  # not in the background, where its barriers would cross those of the training
            manifest |= self._store_all(self._store_together, changing, frozen)
            with processes.failing_together("save the checkpoint"):
                self._commit(path, manifest)
        elif processes.is_leader():
            manifest = json.loads(json.dumps(manifest))  # the trainer's lists go on changing
            self._saving = self._writer.submit(
                lambda: self._commit(path, manifest | self._store_all(self._store_alone, changing, frozen))
            )

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def read_manifest(self) -> dict[str, Any]:
        path = self.manifests()[-1]
        try:
            manifest = json.loads(path.read_text(encoding="utf-8"))
            seal = manifest.pop("seal")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self.damaged(f"{path.name} is not a manifest") from None
        check_version(manifest, path)
        if seal != _seal(manifest):
            raise self.damaged(f"{path.name} has the wrong checksum")
        return manifest

    def restore(self, build: Callable[[Spec], Learner]) -> tuple[Trainer, dict[str, Any]]:
        """The newest checkpoint, on whatever devices there are now."""
        manifest = self.read_manifest()
        spec = Spec(tuple(manifest["shape"]), manifest["num_classes"])
        like = template(build(spec), len(manifest["frozen"]))
        arrays, frozen = self._read(manifest["state"]), [self._read(name) for name in manifest["frozen"]]
        try:
            changing = _unflatten({"live": like.live, "cache": like.cache}, arrays)
            state = like._replace(**changing, frozen=tuple(map(_unflatten, like.frozen, frozen)))
        except KeyError as error:
            raise OddlError(f"{self.folder} was written by another learner: it lacks {error}") from None
        trainer = Trainer(build, spec, manifest["batch_size"], jax.tree.map(jnp.array, state))
        trainer.learned, trainer.expansions = manifest["learned"], manifest["expansions"]
        if "waiting-0" in arrays:
            trainer.waiting = arrays["waiting-0"], arrays["waiting-1"]
        self._written = list(zip(trainer.state.frozen, manifest["frozen"], strict=True))
        return trainer, manifest["extra"]

    def damaged(self, cause: str) -> OddlError:
        *earlier, newest = self.manifests()
        remedy = (
            f"To go back to {earlier[-1].name}, move {newest} away"
            if earlier
            else "Restore it from a copy, or use a new workdir"
        )
        return OddlError(f"the checkpoint in {self.folder} is damaged: {cause}. Nothing was changed. {remedy}")

    def _store_all(self, store: Store, changing: Arrays, frozen: tuple) -> dict[str, Any]:
        """The manifest's names of folders."""
        names = {id(entry): name for entry, name in self._written}
        self._written = [(entry, names.get(id(entry)) or store("expert", _flatten(entry))) for entry in frozen]
        return {"state": store("state", changing), "frozen": [name for _, name in self._written]}

    def _commit(self, path: Path, manifest: dict[str, Any]) -> None:
        if processes.is_leader():
            write_json(path, manifest | {"seal": _seal(manifest)})
            self._sweep()

    def _store_alone(self, kind: str, arrays: Arrays) -> str:
        name = f"{kind}-{_digest(arrays)}"
        if processes.is_leader() and name not in self._listed():
            _orbax().save(self.folder / name, arrays, force=True)
        return name

    def _store_together(self, kind: str, arrays: Arrays) -> str:
        """Orbax's multi-host save: the processes share the writing of the arrays that Orbax can split."""
        name = f"{kind}-{_digest(arrays)}"
        if not processes.all_agree(name):  # unlike machines may round differently, and their slices would not match
            with processes.failing_together("save the checkpoint"):
                return self._store_alone(kind, arrays)
        # Only the leader's view counts: on a network file system, another's may lack the newest manifest.
        if processes.anyone(processes.is_leader() and name not in self._listed()):
            with jax.set_mesh(None):
                _orbax(together=True).save(self.folder / name, processes.replicated(arrays), force=True)
        return name

    def _listed(self) -> set[str]:
        """Folders that a manifest names. Matching text also serves for a manifest that is damaged."""
        texts = " ".join(path.read_text(encoding="utf-8", errors="replace") for path in self.manifests())
        return {path.name for path in self.folder.glob("*-*") if f'"{path.name}"' in texts}

    def _sweep(self) -> None:
        for path in [*self.manifests()[:-KEPT], *self.folder.glob(".partial-*")]:
            path.unlink()
        listed = self._listed()
        for path in [*self.folder.glob("state-*"), *self.folder.glob("expert-*")]:
            if path.name not in listed:
                shutil.rmtree(path)

    def _read(self, name: str) -> Arrays:
        try:
            arrays = _read_arrays(self.folder / name)
        except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged folder
            raise self.damaged(f"{name} cannot be read ({type(error).__name__})") from error
        if not name.endswith(_digest(arrays)):
            raise self.damaged(f"{name} has the wrong checksum")
        return arrays
