"""The benchmark image sets: where they come from, their formats, and their cache as `<name>.npz`."""

import contextlib
import gzip
import io
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from oddl_jax import images
from oddl_jax.data.benchmarks.downloads import fetch, published
from oddl_jax.data.readers import image_folders, numpy_files
from oddl_jax.data.streams.orders import Dataset, hold_out
from oddl_jax.errors import OddlError, warn
from oddl_jax.files import replacing

DOWNLOADS = published("images")
OMNIGLOT_TRAINING_DRAWINGS = 15


def parse_idx(files: list[bytes]) -> Dataset:
    def parse(packed: bytes) -> np.ndarray:
        content = gzip.decompress(packed)
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)

    return Dataset(*map(parse, files))


def parse_cifar(files: list[bytes], label_bytes: int) -> Dataset:
    """A record is its labels (CIFAR-100 has a coarse one first), then three 32×32 planes."""
    splits: dict[bool, list[bytes]] = {False: [], True: []}
    with tarfile.open(fileobj=io.BytesIO(files[0])) as archive:
        for member in sorted(archive, key=lambda entry: entry.name):
            if member.name.endswith(".bin") and (content := archive.extractfile(member)):
                splits[Path(member.name).name.startswith("test")].append(content.read())
    columns = []
    for pieces in splits.values():
        records = np.frombuffer(b"".join(pieces), np.uint8).reshape(-1, label_bytes + 3072)
        planes = records[:, label_bytes:].reshape(-1, 3, 32, 32)
        columns += [planes.transpose(0, 2, 3, 1), records[:, label_bytes - 1]]
    return Dataset(*columns)


def parse_omniglot(files: list[bytes]) -> Dataset:
    """White strokes on black at 28×28. The label is the alphabet; each character's last drawings are the test set."""
    drawings = {}
    for content in files:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                if name.endswith(".png"):
                    alphabet, character, file = name.split("/")[-3:]
                    pixels = images.read_image(io.BytesIO(archive.read(name)), (28, 28, 1))
                    drawings[alphabet, character, file] = 255 - pixels
    names = sorted(drawings)
    x = np.stack([drawings[name] for name in names])
    _, y = np.unique([alphabet for alphabet, _, _ in names], return_inverse=True)
    drawers = np.array([int(file[-6:-4]) for _, _, file in names])  # as in 0108_13.png
    train = drawers <= OMNIGLOT_TRAINING_DRAWINGS
    return Dataset(x[train], y[train], x[~train], y[~train])


PARSERS: dict[str, Callable[[list[bytes]], Dataset]] = {
    "mnist": parse_idx,
    "fashion_mnist": parse_idx,
    "cifar10": lambda files: parse_cifar(files, 1),
    "cifar100": lambda files: parse_cifar(files, 2),
    "omniglot": parse_omniglot,
}


def _digits() -> Dataset:
    """The rows of scikit-learn's `load_digits`, whose import would take a tenth of the default run."""
    with np.load(Path(__file__).parents[1] / "digits.npz") as digits:
        x = np.round(digits["images"] / 16 * 255).astype(np.uint8)
        y = digits["labels"].astype(np.int64)
    return hold_out(Dataset(x, y, x[:0], y[:0]), 0.2)


def _mini_imagenet(folder: Path, side: int) -> Dataset:
    if not folder.is_dir():
        raise OddlError(
            f"mini-ImageNet cannot be downloaded. Put it in {folder}, as <class>/<image> or "
            "{train,test}/<class>/<image>"
        )
    listings = image_folders.list_splits(folder, levels=1)
    labels = [label for listing in listings for label in listing.labels or ()]
    paths = [path for listing in listings for path in listing.paths]
    if len(labels) < len(paths):
        raise OddlError(f"{folder}: the images must be in a folder for each class")
    _, y = np.unique(labels, return_inverse=True)
    x = np.stack([images.read_image(path, (side, side, 3)) for path in paths])
    ends = np.cumsum([len(listing.paths) for listing in listings])
    is_learned = np.isin(y, y[: ends[0]])
    if is_learned[ends[0] :].any():
        if not is_learned.all():
            raise OddlError(f"{folder}: every test image must be in the folder of a class that has training images")
        return Dataset(x[: ends[0]], y[: ends[0]], x[ends[0] : ends[1]], y[ends[0] : ends[1]])
    if len(listings) > 1:  # the few-shot split, of 64, 16 and 20 classes. Here all 100 are learned
        warn(f"{folder}: its splits hold different classes, so all are joined, and a sixth becomes the test set")
    # The customary split is 500 training and 100 test images a class.
    return hold_out(Dataset(x, y, x[:0], y[:0]), 1 / 6)


def load(name: str, data_dir: Path, image_size: int = 32) -> Dataset:
    """Images are uint8 (N, H, W, C). A file `<data_dir>/<name>.npz` is used as it is."""
    cache = data_dir / f"{name}.npz"
    if name == "digits":
        data = _digits()
    elif cache.exists():
        data = _read_cache(cache)
    elif name == "mini_imagenet":
        data = _mini_imagenet(data_dir / name, image_size)
    elif name in DOWNLOADS:
        data = PARSERS[name](fetch(DOWNLOADS[name], data_dir / name, cache))
        # Nothing is cached in a read-only folder.
        with contextlib.suppress(OSError), replacing(cache) as partial:
            np.savez(partial, **data._asdict())
    else:
        raise OddlError(
            f"unknown data set {name!r}: use digits, mini_imagenet, {', '.join(DOWNLOADS)}, or put {cache} there"
        )
    x_train, x_test = (x[..., None] if x.ndim == 3 else x for x in (data.x_train, data.x_test))
    return Dataset(x_train, data.y_train.astype(np.int32), x_test, data.y_test.astype(np.int32))


def _read_cache(path: Path) -> Dataset:
    found = numpy_files.read_npz(path)
    if set(Dataset._fields) - set(found):
        raise OddlError(f"{path} must hold {', '.join(Dataset._fields)}")
    data = Dataset(*(found[name] for name in Dataset._fields))
    for x, y in (data[:2], data[2:]):
        are_images = x.dtype == np.uint8 and x.ndim in (3, 4) and x.shape[1:] == data.x_train.shape[1:]
        has_labels = y.dtype.kind in "iu" and y.shape == x.shape[:1] and len(y) > 0
        if not (are_images and has_labels and 0 <= y.min() <= y.max() <= data.y_train.max()):
            raise OddlError(
                f"{path} must hold uint8 images of one size, each with a class number; for other data use "
                "--config=custom"
            )
    return data
