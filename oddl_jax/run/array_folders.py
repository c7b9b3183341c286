"""Named arrays in an Orbax folder."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from oddl_jax import files
from oddl_jax.run import processes

Arrays = dict[str, np.ndarray]


def digest(arrays: Arrays) -> str:
    hashed = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name} {array.dtype} {array.shape}".encode())
        hashed.update(np.ascontiguousarray(array).view(np.uint8).data)
    return hashed.hexdigest()[:24]


def import_orbax() -> Any:
    """It takes a second, so it is put off until it is needed."""
    import orbax.checkpoint

    return orbax.checkpoint


def _checkpointer(together: bool = False) -> Any:
    """For all processes together, or for this one alone."""
    ocp = import_orbax()
    options = ocp.options.MultiprocessingOptions()
    if not together:
        me = jax.process_index()
        options = ocp.options.MultiprocessingOptions(me, active_processes={me}, barrier_sync_key_prefix="oddl")
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def write(folder: Path, arrays: Arrays) -> None:
    """Replaces `folder`, and returns once it is on disk."""
    files.make_folder(folder.parent)
    try:
        _checkpointer().save(folder, arrays, force=True)
    except (OSError, ValueError):  # TensorStore raises ValueError for a failed file operation
        # Orbax locks files and renames a folder. A mounted drive or bucket may allow neither, but takes a plain copy.
        with tempfile.TemporaryDirectory() as local:
            staged = Path(local).resolve() / folder.name
            _checkpointer().save(staged, arrays)
            _copy_tree(staged, folder)
    files.sync_tree(folder)


def _copy_tree(source: Path, target: Path) -> None:
    """Unlike `shutil.copytree` it sets no permissions or times, which such mounts refuse too."""
    if target.exists():
        shutil.rmtree(target)
    target.mkdir()
    for child in source.iterdir():
        copy = _copy_tree if child.is_dir() else shutil.copyfile
        copy(child, target / child.name)


def write_together(folder: Path, arrays: Arrays) -> None:
    """Orbax's multi-host save: all processes call it, and share the writing of the arrays that Orbax can split."""
    with jax.set_mesh(None):
        _checkpointer(together=True).save(folder, processes.replicated(arrays), force=True)
    if processes.is_leader():
        files.sync_tree(folder)


def read(folder: Path) -> Arrays:
    """As NumPy arrays, whatever devices wrote them."""
    reader = _checkpointer()
    names = reader.metadata(folder).item_metadata.tree
    as_numpy = dict.fromkeys(names, import_orbax().RestoreArgs(restore_type=np.ndarray))
    return {name: np.asarray(value) for name, value in reader.restore(folder, restore_args=as_numpy).items()}
