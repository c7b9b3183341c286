"""Each benchmark's loader, on small files in its real format, over loopback."""

import gzip
import hashlib
import io
import socket
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from streams import assert_refused, open_stream, rows_of

from oddl_jax import OddlError, get_config
from oddl_jax.data.benchmarks import drift_sets, image_sets, text_sets
from oddl_jax.settings.presets import CONFIGS, resolve_method

RNG = np.random.default_rng(0)


def serve(server, monkeypatch, table, name, files):
    folder, url = server
    downloads = []
    for real, content in zip(table[name], files, strict=True):
        (folder / real.name).write_bytes(content)
        checksum = hashlib.sha256(content).hexdigest()
        downloads.append(real._replace(sources=(url,), path=real.name, size=len(content), sha256=checksum))
    monkeypatch.setitem(table, name, downloads)


def idx(array):
    return gzip.compress(
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def grey_set(rows=200):
    return (
        RNG.integers(0, 256, (rows, 28, 28), "u1"),
        np.arange(rows) % 10,
        RNG.integers(0, 256, (20, 28, 28), "u1"),
        np.arange(20) % 10,
    )


def stream_of(name, folder, **changes):
    return open_stream(config=name, data_dir=folder, **changes)


@pytest.mark.core
@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_idx_sets_download_once_and_are_cached(name, server, monkeypatch, tmp_path):
    arrays = grey_set()
    serve(server, monkeypatch, image_sets.DOWNLOADS, name, map(idx, arrays))
    for _ in range(2):
        for found, expected in zip(image_sets.load(name, tmp_path / "data"), arrays, strict=True):
            np.testing.assert_array_equal(found.squeeze(), expected)
        for file in server[0].iterdir():
            file.unlink()
    assert [path.name for path in (tmp_path / "data").iterdir()] == [f"{name}.npz"]


@pytest.mark.long
def test_a_wrong_checksum_or_a_missing_file_caches_nothing(server, monkeypatch, tmp_path):
    serve(server, monkeypatch, image_sets.DOWNLOADS, "mnist", map(idx, grey_set()))
    (server[0] / "t10k-labels-idx1-ubyte.gz").write_bytes(b"tampered")
    assert_refused("checksum", config="split_mnist", data_dir=tmp_path)
    (server[0] / "t10k-labels-idx1-ubyte.gz").unlink()
    assert_refused("cannot download", config="split_mnist", data_dir=tmp_path)
    assert not (tmp_path / "mnist.npz").exists()


def test_without_a_network_it_says_what_to_put_where_and_that_works(server, monkeypatch, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        serve(
            (server[0], f"http://127.0.0.1:{deaf.getsockname()[1]}/"),
            monkeypatch,
            image_sets.DOWNLOADS,
            "mnist",
            map(idx, grey_set()),
        )
        with pytest.raises(OddlError) as error:
            image_sets.load("mnist", tmp_path)
        assert str(tmp_path / "mnist") in str(error.value) and "train-images-idx3-ubyte.gz" in str(error.value)
        server[0].rename(tmp_path / "mnist")
        assert image_sets.load("mnist", tmp_path).x_train.shape == (200, 28, 28, 1)


@pytest.mark.parametrize(
    ("name", "members"), [("cifar10", ["data_batch_1.bin", "test_batch.bin"]), ("cifar100", ["train.bin", "test.bin"])]
)
def test_cifar_binary_format(name, members, server, monkeypatch, tmp_path):
    x, y, packed = RNG.integers(0, 256, (2, 4, 32, 32, 3), "u1"), RNG.integers(0, 10, (2, 4)), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for member, images, labels in zip(members, x, y, strict=True):
            coarse = [19] * (name == "cifar100")
            content = b"".join(
                bytes([*coarse, label]) + image.transpose(2, 0, 1).tobytes()
                for image, label in zip(images, labels, strict=True)
            )
            entry = tarfile.TarInfo(f"cifar-binary/{member}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    serve(server, monkeypatch, image_sets.DOWNLOADS, name, [packed.getvalue()])
    for found, expected in zip(image_sets.load(name, tmp_path), (x[0], y[0], x[1], y[1]), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_omniglot_zips_and_the_cross_domain_stream(server, monkeypatch, tmp_path):
    drawing, files = io.BytesIO(), []
    Image.fromarray(np.arange(105)[:, None] + np.zeros(105) > 52).save(drawing, "png")
    for alphabet in ("Greek", "Angelic"):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for writer in range(1, 21):
                archive.writestr(f"images/{alphabet}/character01/0001_{writer:02d}.png", drawing.getvalue())
        files.append(packed.getvalue())
    serve(server, monkeypatch, image_sets.DOWNLOADS, "omniglot", files)
    data = image_sets.load("omniglot", tmp_path)
    assert (len(data.y_train), len(data.y_test), data.x_train[0, 0, 0, 0], data.x_train[0, -1, 0, 0]) == (
        30,
        10,
        255,
        0,
    )
    for name in ("mnist", "fashion_mnist"):
        np.savez(tmp_path / name, **dict(zip(data._fields, grey_set(), strict=True)))
    stream = stream_of("density_cross_domain", tmp_path)
    assert stream.task_ends == (*range(20, 401, 20), 430) and not rows_of(stream)[1].any()


def test_mini_imagenet_reads_a_folder(tmp_path):
    assert_refused("Put it in", config="split_mini_imagenet", data_dir=tmp_path)
    for split, count in (("train", 3), ("test", 1)):
        for label in range(10):
            folder = tmp_path / "mini_imagenet" / split / f"n{label:08d}"
            folder.mkdir(parents=True)
            for index in range(count):
                Image.new("RGB", (120, 90), (20 * label, 0, 0)).save(folder / f"{index}.JPEG")
    stream = stream_of("split_mini_imagenet", tmp_path)
    x, y = rows_of(stream)
    assert stream.task_ends == (15, 30) and x.shape == (30, 84, 84, 3)
    np.testing.assert_allclose(x[:, 0, 0, 0], 20 * y, atol=3)


@pytest.mark.parametrize(("name", "separator", "labels"), [("electricity", " ", [1, 0]), ("weather", ",", [0, 1])])
def test_drift_streams_download(name, separator, labels, server, monkeypatch, tmp_path):
    rows = "".join(separator.join([value] * 8) + "\n" for value in ("0.056443", "2"))
    serve(server, monkeypatch, drift_sets.DOWNLOADS, name, [rows.encode(), b"0\n1\n"])
    stream = stream_of(name, tmp_path)
    x, y = rows_of(stream)
    np.testing.assert_array_equal(x, [[0.056443] * 8, [2] * 8])
    assert [stream.schema.labels[number] for number in y] == labels


def test_sea_is_generated_when_its_file_is_absent(tmp_path):
    x, y = rows_of(stream_of("sea", tmp_path))
    assert len(y) == 50_000 and ((x[:12500, :2].sum(1) <= 8) == y[:12500]).mean() == pytest.approx(0.9, abs=0.01)


@pytest.fixture
def numbered(tmp_path):
    """A stand-in for MNIST whose first two pixels number the image."""
    x, y, *test = grey_set(1000)
    x[:, 0, 0], x[:, 0, 1] = divmod(np.arange(1000), 256)
    np.savez(tmp_path / "mnist", x_train=x, y_train=y, x_test=test[0], y_test=test[1])
    return tmp_path


@pytest.mark.parametrize("name", ["split_mnist", "fuzzy_mnist", "recurring_mnist", "stationary_mnist"])
def test_every_row_comes_once_in_its_order(name, numbered):
    stream = stream_of(name, numbered)
    x, y = rows_of(stream)
    numbers, tasks = 256 * x[:, 0, 0, 0].astype(int) + x[:, 0, 1, 0], y // 2
    assert sorted(numbers) == list(range(1000)) and (numbers % 10 == y).all()
    np.testing.assert_array_equal(rows_of(stream, 333)[1], y[333:])
    runs = tasks[np.flatnonzero(np.diff(tasks, prepend=-1))].tolist()
    if name == "fuzzy_mnist":
        assert (
            set(tasks[:100]) == {0} and np.bincount(tasks[100:300]).tolist() == [100, 100] and set(tasks[900:]) == {4}
        )
    elif name == "stationary_mnist":
        assert len(runs) > 500
    else:
        assert runs == [0, 1, 2, 3, 4] * (3 if name == "recurring_mnist" else 1)


def test_permutations_are_shared_by_training_and_test_rows(tmp_path):
    image = RNG.integers(0, 256, (1, 28, 28), "u1")
    np.savez(tmp_path / "mnist", x_train=image, y_train=[0], x_test=image, y_test=[0])
    stream = stream_of("permuted_mnist", tmp_path)
    x, _ = rows_of(stream)
    np.testing.assert_array_equal(x, stream.test.take(np.arange(10)))
    assert len(np.unique(x, axis=0)) == 10


def test_validation_rows_come_from_the_training_set_and_are_not_learned(numbered):
    stream = stream_of("split_mnist", numbered, validation=0.2)
    learned, held = rows_of(stream)[0], stream.test.take(np.arange(len(stream.test.y)))
    assert len(np.unique(np.concatenate([learned, held]), axis=0)) == len(learned) + len(held) == 1000


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_is_valid(name):
    assert resolve_method(get_config(name)).name == name


def test_an_intent_set_is_joined_from_its_published_files(server, monkeypatch, tmp_path):
    files = [b'lost "card", help\nlate\n', b"lost\nlate\n", b"late\nNA\n", b"late\nother\n"]
    serve(server, monkeypatch, text_sets.DOWNLOADS, "banking77_train", files)
    table = pd.read_csv(text_sets.table_path("banking77", "train", tmp_path), keep_default_na=False)
    assert table.to_numpy().tolist() == [['lost "card", help', "lost"], ["late", "late"], ["NA", "other"]]


def test_mini_imagenets_few_shot_splits_are_joined(tmp_path):
    for number, split in enumerate(["train", "train", "val", "test"]):
        folder = tmp_path / "mini_imagenet" / split / f"n{9 - number}"
        folder.mkdir(parents=True)
        for index in range(12):
            Image.new("RGB", (8, 8), (9 - number,) * 3).save(folder / f"{index}.png")
    with pytest.warns(UserWarning, match="different classes"):
        data = image_sets.load("mini_imagenet", tmp_path, 8)
    assert len(data.y_train) + len(data.y_test) == 48 and len(data.y_test)
    for x, y in (data[:2], data[2:]):
        np.testing.assert_array_equal(x[:, 0, 0, 0] - 6, y)


def test_the_packaged_digits_are_scikit_learns(tmp_path):
    digits = load_digits()
    x = np.round(digits.images * 255 / 16).astype(np.uint8)
    is_held = np.random.default_rng(2025).random(len(x)) < 0.2
    expected = x[~is_held], digits.target[~is_held], x[is_held], digits.target[is_held]
    for found, wanted in zip(image_sets.load("digits", tmp_path), expected, strict=True):
        np.testing.assert_array_equal(np.squeeze(found), wanted)
