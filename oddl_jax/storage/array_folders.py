"""Any pytree as arrays named by their paths, and those as an Orbax folder."""

import errno
import hashlib
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from oddl_jax import files, terminal
from oddl_jax.core import processes
from oddl_jax.errors import OddlError
from oddl_jax.kernels import trees
from oddl_jax.storage.array_reader import Arrays

_LAYOUT = {"use_ocdbt": True, "use_zarr3": False}  # what `array_reader` reads
UNUSED_SHARE = 0.05
LACKING = files.UNSUPPORTED | {errno.EXDEV, errno.EPERM}
REFUSED_RENAME = {errno.EACCES, errno.EMFILE}  # from a rename, these too mean that a folder cannot be moved


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-") or "array"


def flatten(tree: Any) -> Arrays:
    """Host copies, since the originals may be donated. Orbax refuses empty arrays, so they are left out."""
    arrays = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        if _name(path) in arrays:
            raise OddlError(f"two arrays of the state would both be stored as {_name(path)}. Rename a key of one")
        arrays[_name(path)] = trees.to_host(leaf)
    return {name: array for name, array in arrays.items() if array.size}


def unflatten(like: Any, arrays: Arrays) -> Any:
    """The structure of `like`, on the devices. Raises KeyError for an array that was not stored."""

    def restore(path: tuple, shape: Any) -> jax.Array:
        name = _name(path)
        if name not in arrays and not shape.size:
            return trees.to_device(np.zeros(shape.shape, shape.dtype), shape)
        return trees.to_device(arrays[name], shape)

    return jax.tree.map_with_path(restore, like)


def digest(arrays: Arrays) -> str:
    hashed = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name} {array.dtype} {array.shape}".encode())
        hashed.update(np.ascontiguousarray(array).view(np.uint8).data)
    return hashed.hexdigest()[:24]


@terminal.without_absl_logs("orbax")
def import_orbax() -> Any:
    """It takes a second, so it is put off until it is needed."""
    import orbax.checkpoint

    return orbax.checkpoint


def _has_unused_room(arrays: Arrays) -> bool:
    """Room for more classes or rows is zeros, and compresses to nothing. Learned weights would not repay the time."""
    zeros = sum(array.itemsize * np.count_nonzero(array == 0) for array in arrays.values() if array.dtype.kind == "f")
    return bool(zeros > UNUSED_SHARE * sum(array.nbytes for array in arrays.values()))


def _save_alone(folder: Path, arrays: Arrays) -> None:
    """Without the other processes, if there are any."""
    ocp = import_orbax()
    failures: list[ValueError] = []

    # Orbax would raise at the first write that fails. The others then print tracebacks, and go on filling the folder.
    class Patient(ocp.type_handlers.NumpyHandler):  # type: ignore[name-defined]
        async def _open_and_write(self, *arguments: Any) -> None:
            try:
                await super()._open_and_write(*arguments)
            except ValueError as error:
                failures.append(error)

    me = jax.process_index()
    options = ocp.options.MultiprocessingOptions(me, active_processes={me}, barrier_sync_key_prefix="oddl")
    handler = ocp.PyTreeCheckpointHandler(
        use_compression=_has_unused_room(arrays),
        multiprocessing_options=options,
        type_handler_registry=ocp.type_handlers.create_type_handler_registry((np.ndarray, Patient())),
        **_LAYOUT,
    )
    try:
        ocp.Checkpointer(handler, multiprocessing_options=options).save(folder, arrays, force=True)
    finally:
        if failures:
            raise failures[0]


@terminal.without_absl_logs("orbax")
def write(folder: Path, arrays: Arrays) -> None:
    """Replaces `folder`, and returns once it is on disk."""
    files.make_folder(folder.parent)
    try:
        _save_alone(folder, arrays)
    except (OSError, ValueError) as error:
        if not _is_unsupported(error):
            raise
        # Orbax locks files and renames a folder. A mounted drive or bucket may allow neither, but takes a plain copy.
        with tempfile.TemporaryDirectory() as local:
            staged = Path(local).resolve() / folder.name
            _save_alone(staged, arrays)
            _copy_tree(staged, folder)
    files.sync_tree(folder)


def error_number(error: Exception) -> int | None:
    """TensorStore raises ValueError for a failed file operation, with the number in its text."""
    found = re.search(r"os_error_code='(\d+)'", str(error))
    return int(found[1]) if found else getattr(error, "errno", None)


def _is_unsupported(error: OSError | ValueError) -> bool:
    """Whether the file system lacks an operation, rather than failed at one."""
    lacking = LACKING | REFUSED_RENAME if getattr(error, "filename2", None) else LACKING
    return error_number(error) in lacking or str(error).startswith("UNIMPLEMENTED")


def _copy_tree(source: Path, target: Path) -> None:
    """Unlike `shutil.copytree` it sets no permissions or times, which such mounts refuse too."""
    if target.exists():
        shutil.rmtree(target)
    target.mkdir()
    for child in source.iterdir():
        copy = _copy_tree if child.is_dir() else shutil.copyfile
        copy(child, target / child.name)


@terminal.without_absl_logs("orbax")
def write_together(folder: Path, arrays: Arrays) -> None:
    """Orbax's multi-host save: all processes call it, and share the writing of the arrays that Orbax can split."""
    # A device would round 64-bit values to 32 bits, so those stay on the host, and the first process writes them.
    narrow = {name: array for name, array in arrays.items() if array.itemsize <= 4}
    ocp = import_orbax()
    with jax.set_mesh(None):
        checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_compression=False, **_LAYOUT))
        checkpointer.save(folder, arrays | processes.replicated(narrow), force=True)
    if processes.is_leader():
        files.sync_tree(folder)
