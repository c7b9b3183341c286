"""Checksummed downloads through tensorflow-datasets, which needs no TensorFlow for this."""

import contextlib
import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from oddl_jax.errors import OddlError

CONNECT_SECONDS = 4


class Download(NamedTuple):
    url: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(downloads: Sequence[Download], manual_dir: Path, alternative: Path) -> list[bytes]:
    """Each file's bytes, from `manual_dir` if it is there. `alternative` is the file that they are made into."""
    missing = [item for item in downloads if not (manual_dir / item.name).exists()]
    try:
        downloaded = dict(zip(missing, _download(missing), strict=True)) if missing else {}
    except OSError as error:  # requests' errors are OSErrors
        listing = "".join(f"\n  {item.url}" for item in missing)
        raise OddlError(
            f"cannot download {alternative.stem} ({type(error).__name__}). Put these files in {manual_dir}:{listing}\n"
            f"or put a ready {alternative.name} in {alternative.parent}"
        ) from None
    contents = [downloaded[item] if item in downloaded else (manual_dir / item.name).read_bytes() for item in downloads]
    for item, content in zip(downloads, contents, strict=True):
        if hashlib.sha256(content).hexdigest() != item.sha256:
            raise OddlError(f"{manual_dir / item.name} has the wrong checksum. Get it again from {item.url}")
    return contents


def _download(downloads: Sequence[Download]) -> list[bytes]:
    import requests
    from tensorflow_datasets.core import download, utils

    # TFDS sets no time-out and retries for minutes, so first see whether the host answers at all.
    requests.head(downloads[0].url, timeout=CONNECT_SECONDS)
    known = {item.url: download.checksums.UrlInfo(utils.Size(item.size), item.sha256, item.name) for item in downloads}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        manager = download.DownloadManager(download_dir=folder, url_infos=known, force_checksums_validation=True)
        try:
            return [Path(path).read_bytes() for path in manager.download([item.url for item in downloads])]
        except download.download_manager.NonMatchingChecksumError:
            raise OddlError(f"a download from {downloads[0].url.rpartition('/')[0]} has the wrong checksum") from None
        except download.DownloadError as error:
            raise ConnectionError from error
