"""Users' paths, and writing a file so that it is either whole and on disk, or as it was."""

import contextlib
import errno
import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oddl_jax.errors import OddlError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial-"
UNSUPPORTED = {errno.ENOSYS, errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK}
"""How a mounted drive or bucket says that it lacks an operation."""
_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def local_path(path: PathLike) -> Path:
    """`path` with ~ expanded. A URL is refused, since it would quietly name a local folder such as `gs:`."""
    # pathlib turns // into /, so one slash counts. A scheme has two letters or more, unlike a Windows drive.
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:/", os.fspath(path)):
        raise OddlError(
            f"{path} is a URL, and only paths can be used. Mount the bucket or drive (with gcsfuse, or on Colab with "
            "drive.mount), and give a path inside the mount"
        )
    return Path(path).expanduser()


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "oddl_jax"


def tables_of(module_file: str) -> dict[str, Any]:
    """The content of the TOML file that is packaged beside a module, under the same name."""
    return tomllib.loads(Path(module_file).with_suffix(".toml").read_text(encoding="utf-8"))


def sync(path: Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on disk."""
    is_folder = path.is_dir()
    if is_folder and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    """`sync` for a new folder, all that is in it, and its name in its parent."""
    for path in [*folder.rglob("*"), folder, folder.parent]:
        sync(path)


def make_folder(folder: Path) -> None:
    """Creates it and any missing parent, so that a power cut cannot lose them."""
    missing = [path for path in [folder, *folder.parents] if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync(path.parent)


@contextlib.contextmanager
def naming(path: Path, alias: Path | None = None) -> Iterator[None]:
    """Gives the name that the user knows to an error in writing `path`. That of a full disk would have none."""
    try:
        yield
    except OSError as error:
        is_its_own = str(error.filename) == str(alias) if error.filename else error.errno in _FULL
        if is_its_own and error.errno:
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` if all goes well."""
    make_folder(path.parent)
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        with naming(path, partial):
            yield partial
            sync(partial)
            partial.replace(path)
            sync(path.parent)
    finally:
        with contextlib.suppress(OSError):  # a read-only drive refuses even if there is no such file
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")
