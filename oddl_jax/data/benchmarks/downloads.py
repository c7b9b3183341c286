"""Checksummed downloads, which go on where they stopped."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from oddl_jax import terminal
from oddl_jax.errors import OddlError
from oddl_jax.files import cache_home, tables_of

CONNECT_SECONDS = 5
SILENT_SECONDS = 30
RETRY_PAUSES = (0.0, 0.5, 2.0)  # seconds before each round of the sources; a round that brings bytes is not counted
BLOCK_BYTES = 2**16


class Download(NamedTuple):
    sources: tuple[str, ...]  # each has the file under its `path`
    path: str
    size: int
    sha256: str
    saved_as: str = ""

    @property
    def url(self) -> str:
        return self.sources[0] + self.path

    @property
    def name(self) -> str:
        return self.saved_as or self.path

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


def published(kind: str) -> dict[str, list[Download]]:
    """The files of each data set under this heading of downloads.toml."""
    sets = tables_of(__file__)[kind]
    return {name: [Download(tuple(each["sources"]), **file) for file in each["files"]] for name, each in sets.items()}


def fetch(downloads: Sequence[Download], manual_dir: Path, alternative: Path) -> list[bytes]:
    """Each file's bytes, from `manual_dir` if it is there. `alternative` is the file that they are made into."""
    missing = [item for item in downloads if not (manual_dir / item.name).exists()]
    try:
        downloaded = _download_all(missing) if missing else {}
    except OSError as error:  # requests' errors are OSErrors
        listing = "".join(f"\n  {item.url}" + (f" as {item.saved_as}" if item.saved_as else "") for item in missing)
        raise OddlError(
            f"cannot download {alternative.stem} ({error.strerror or type(error).__name__}). The same command goes on "
            f"where this stopped. Or put these files in {manual_dir}:{listing}\n"
            f"or put a ready {alternative.name} in {alternative.parent}"
        ) from None
    contents = [downloaded[item] if item in downloaded else (manual_dir / item.name).read_bytes() for item in downloads]
    for item, content in zip(downloads, contents, strict=True):
        if not item.matches(content):
            raise OddlError(f"{manual_dir / item.name} has the wrong checksum. Get it again from {item.url}")
    return contents


def _download_all(downloads: Sequence[Download]) -> dict[Download, bytes]:
    """Files wait in the user's cache until all are whole, so that an interruption costs none of them."""
    folder = cache_home() / "downloads"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):  # a sweep's workers may want the same file
        contents = {item: _download(item, folder / item.sha256) for item in downloads}
        for item in downloads:
            (folder / item.sha256).unlink(missing_ok=True)
    return contents


def _download(item: Download, partial: Path) -> bytes:
    partial.touch()
    pauses = list(RETRY_PAUSES)
    furthest = partial.stat().st_size
    failure: Exception = ConnectionError()
    while pauses:
        time.sleep(pauses.pop(0))
        for url in (source + item.path for source in item.sources):
            try:
                _append_the_rest(url, partial, item)
            except OSError as error:
                failure = error
                continue
            if item.matches(content := partial.read_bytes()):
                return content
            failure = OddlError(f"the download from {url} has the wrong checksum")
            partial.write_bytes(b"")
        if partial.stat().st_size > furthest:
            furthest = partial.stat().st_size
            pauses = list(RETRY_PAUSES)
    raise failure


def _append_the_rest(url: str, partial: Path, item: Download) -> None:
    import requests

    done = partial.stat().st_size
    if done >= item.size:
        return
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, SILENT_SECONDS)) as response:
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:  # the server sends the whole file again
            done = 0
        bar = terminal.progress_bar(desc=item.name, total=item.size, initial=done, unit="B", unit_scale=True, delay=1)
        with bar, partial.open("ab" if done else "wb") as file:
            for block in response.iter_content(BLOCK_BYTES):
                file.write(block)
                bar.update(len(block))
                if file.tell() > item.size:  # it is not our file, and might never end
                    return
