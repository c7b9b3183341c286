"""A model's files, in a user's folder or in the Hugging Face hub's cache. Nothing in them is ever run or unpickled."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from oddl_jax import terminal
from oddl_jax.errors import OddlError
from oddl_jax.files import tables_of

FORMATS = tables_of(__file__)
WEIGHTS_FILES = ["model.safetensors", "model-*-of-*.safetensors"]


class ModelFiles:
    """Fetches the settings at once, and the weights only when asked, so an unsupported model fails early."""

    def __init__(self, name: str | os.PathLike, revision: str | None) -> None:
        self.digests: dict[str, str] = {}  # of the settings that were read
        self.revision: str | None = None
        path = Path(name).expanduser()
        if os.path.isdir(path):
            if revision is not None:
                raise OddlError(f"{name} is a folder, and only a model of the hub has a revision")
            self.folder = path.resolve()
            self.name = str(self.folder)
        elif not isinstance(name, str) or os.path.exists(path) or name.startswith((".", "/", "~")):
            raise OddlError(f"{name}: not a folder. An encoder is a model's folder, or its name on the hub")
        else:
            self.name = name
            self.folder = _download(name, revision, FORMATS["settings_files"])
            self.revision = self.folder.name

    def fetch(self, patterns: list[str]) -> None:
        """Downloads more of a hub model's files, if it has them."""
        if self.revision is not None:
            _download(self.name, self.revision, patterns)

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def read(self, file: str) -> bytes:
        try:
            content = (self.folder / file).read_bytes()
        except OSError as error:
            raise OddlError(f"{self.name}: an encoder needs its {file} ({error.strerror})") from None
        self.digests[file] = hashlib.sha256(content).hexdigest()
        return content

    def json(self, file: str, *, optional: bool = False) -> Any:
        if optional and not self.has(file):
            return {}
        content = self.read(file)
        try:
            return json.loads(content)
        except ValueError as error:
            raise OddlError(f"{self.name}: {file} is not JSON ({error})") from None

    def fetch_weights(self) -> str:
        """Their SHA-256: that of the one file, or of the shards end to end."""
        if not self.has(WEIGHTS_FILES[0]):
            self.fetch(WEIGHTS_FILES)
        total = hashlib.sha256()
        for path in self._weights_paths():
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: total)
        return total.hexdigest()

    def tensors(self) -> dict[str, np.ndarray]:
        import safetensors.numpy

        tensors: dict[str, np.ndarray] = {}
        for path in self._weights_paths():
            try:
                tensors |= safetensors.numpy.load_file(path)
            except safetensors.SafetensorError as error:
                raise OddlError(f"{path}: not a whole safetensors file ({error})") from None
        return tensors

    def _weights_paths(self) -> list[Path]:
        for pattern in WEIGHTS_FILES:
            if paths := sorted(self.folder.glob(pattern)):
                return paths
        cause = "it has none" if self.revision is None else "it has none, or its download did not finish"
        raise OddlError(
            f"{self.name}: an encoder needs its weights as model.safetensors, and {cause}. Pickled weights, such as "
            "pytorch_model.bin, are refused, because opening them can run code"
        )


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """The snapshot's folder, named by its commit. With no network, it comes from the hub's cache."""
    import huggingface_hub
    from huggingface_hub import errors
    from huggingface_hub.utils import tqdm

    class HiddenBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    def download(local_files_only: bool) -> str:
        bar = None if terminal.is_reporting() else HiddenBar
        return huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=patterns, local_files_only=local_files_only, tqdm_class=bar
        )

    try:
        return Path(download(local_files_only=False))
    except errors.HFValidationError:
        raise OddlError(f"{name}: neither a folder nor a name on the hub, such as facebook/dinov2-small") from None
    except Exception as error:  # the client's HTTP library, and so its errors, differ between its releases
        # The client turns to its cache when the network is down, but not when a proxy fails.
        with contextlib.suppress(OSError):
            return Path(download(local_files_only=True))
        wanted = name if revision is None else f"{name} at revision {revision}"
        reason = " ".join(str(error).split())[:300]
        raise OddlError(f"{wanted}: not a folder, not downloaded, and not to be had from the hub ({reason})") from None
