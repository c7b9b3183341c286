"""Reads the arrays of an Orbax folder with TensorStore, which is what Orbax stores them with.

TensorStore aborts in a forked child of a process that has used it. So this file also runs as a program, which reads
for a process that may yet fork. It imports nothing of the package, nor Orbax and JAX, and so starts quickly.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator

import numpy as np

Arrays = dict[str, np.ndarray]
Read = Callable[[str], Arrays]
_METADATA = "/.zarray"


def read(folder: str) -> Arrays:
    """A damaged folder gives no arrays or wrong ones, which its checksum shows."""
    import tensorstore

    try:
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}).result()
        keys = [key.decode() for key in store.list().result()]
        names = [key.removesuffix(_METADATA) for key in keys if key.endswith(_METADATA)]
        opening = [tensorstore.open({"driver": "zarr"}, kvstore=store / f"{name}/", read=True) for name in names]
        reading = [opened.result().read() for opened in opening]
        return {name: values.result() for name, values in zip(names, reading, strict=True)}
    except ValueError:
        return {}


@contextlib.contextmanager
def in_another_process() -> Iterator[Read]:
    """Yields `read`. The pickles pass between two processes of ours, and never come from a file."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, env=environment) as reader:

        def read_there(folder: str) -> Arrays:
            assert reader.stdin and reader.stdout
            try:
                pickle.dump(folder, reader.stdin)
                reader.stdin.flush()
                return pickle.load(reader.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise OSError(f"could not read {folder}: {sys.executable} did not run {__file__}") from None

        try:
            yield read_there
        finally:
            reader.kill()


if __name__ == "__main__":
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            pickle.dump(read(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.flush()
