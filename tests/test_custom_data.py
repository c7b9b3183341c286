import numpy as np
import pytest
from helpers import blobs
from PIL import Image
from streams import assert_refused, open_stream, rows_of

X, Y = blobs(rows=20)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 10, 3), "u1")


def read(location, data_dir=None):
    stream = open_stream(path=str(location), data_dir=data_dir)
    x, y = rows_of(stream)
    return x, [stream.schema.labels[number] for number in y] if stream.schema.labels else None, stream


def test_npz_and_npy_agree_and_keep_sparse_labels(tmp_path):
    arrays = {
        "x_train": X.astype(float),
        "y_train": 1000 * Y - 7,
        "X_test": X[:2],
        "y_test": np.array([Y[0] * 1000 - 7, 5]),
    }
    np.savez(tmp_path / "all.npz", **arrays)
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    for location in (tmp_path / "all.npz", tmp_path):
        x, labels, stream = read(location)
        np.testing.assert_array_equal(x, X)
        assert labels == arrays["y_train"].tolist() and stream.test.y.tolist() == [0, -1]


@pytest.mark.parametrize(
    "form", [PIXELS, PIXELS / 255, PIXELS.astype(float), PIXELS.astype(int), PIXELS.transpose(0, 3, 1, 2)], ids=range(5)
)
def test_images_in_their_usual_forms(form, tmp_path):
    np.savez(tmp_path / "d.npz", x_train=form)
    np.testing.assert_array_equal(read(tmp_path / "d.npz")[0], PIXELS)


def test_a_folder_of_images_of_mixed_sizes_and_modes(tmp_path):
    pictures = {
        "cat/10.png": Image.new("L", (20, 20), 30),
        "cat/2.PNG": Image.new("RGB", (100, 50), (10, 10, 10)),
        "dog/deep.png": Image.fromarray(np.full((9, 9), 50 * 257, np.uint16)),
        "dog/empty.png": Image.new("RGBA", (9, 9)),
    }
    for name, picture in pictures.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        picture.save(tmp_path / name)
    for stray in ("cat/._2.png", "dog/Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("not an image")
    x, labels, _ = read(tmp_path)
    assert (
        x.shape == (4, 16, 32, 3)
        and x[:, 0, 0, 0].tolist() == [10, 30, 50, 255]
        and labels == ["cat", "cat", "dog", "dog"]
    )
    (tmp_path / "dog/cut.png").write_bytes((tmp_path / "cat/2.PNG").read_bytes()[:60])
    assert_refused(r"cut\.png: not a readable image", path=str(tmp_path))


def test_a_prepared_tfds_set(tmp_path):
    import tensorflow_datasets as tfds

    class Pets(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(8, 10, 3)),
                "label": tfds.features.ClassLabel(names=["cat", "dog"]),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"train": self._generate_examples(6), "test": self._generate_examples(2)}

        def _generate_examples(self, count):
            return ((i, {"image": tmp_path / f"{i}.png", "label": i % 2}) for i in range(count))

    for i, image in enumerate(PIXELS):  # TFDS needs TensorFlow to encode an array, but not to store a file
        Image.fromarray(image).save(tmp_path / f"{i}.png")
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    Pets(data_dir=tmp_path, file_format="array_record").download_and_prepare(download_config=offline)
    x, labels, stream = read("tfds:pets", tmp_path)
    assert {image.tobytes(): label for image, label in zip(x, labels, strict=True)} == {
        image.tobytes(): ["cat", "dog"][i % 2] for i, image in enumerate(PIXELS)
    }
    assert len(stream.test.y) == 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "expected x_train.*found a, b"),
        ({"x_train": X[:0]}, "no rows"),
        ({"x_train": X[:, 0]}, "expected rows of vectors"),
        ({"x_train": X, "y_train": Y[1:]}, r"60 rows.*\(59,\)"),
        ({"x_train": X, "y_train": Y + 0.5}, "row 0.*continuous"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, 1:], "y_test": Y}, "x_test.*takes 6 features"),
        ({"x_train": np.where(np.arange(360).reshape(60, 6) == 20, np.inf, X)}, "row 3, index 2: inf"),
        ({"x_train": X.astype(str)}, "expected numbers"),
        ({"x_train": X, "y_train": Y.astype(object)}, "never unpickled"),
        ({"x_train": np.zeros((1, 30_000))}, "limit is 20,000"),
    ],
    ids=range(10),
)
def test_bad_arrays_name_the_file_the_place_and_the_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "d.npz", **arrays)
    assert_refused(f"d.npz.*{message}", path=str(tmp_path / "d.npz"))


@pytest.mark.parametrize("name", ["d.npz", "x_train.npy"])
@pytest.mark.parametrize("kept", [0, 300])
def test_empty_and_truncated_files(name, kept, tmp_path):
    (np.savez if name == "d.npz" else np.save)(tmp_path / name, X)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    assert_refused(f"{name}.*cut short", path=str(tmp_path / name))


def test_values_on_no_pixel_scale_are_kept_exactly_as_vectors(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=PIXELS / 64)
    np.testing.assert_array_equal(read(tmp_path / "d.npz")[0], PIXELS.reshape(6, -1) / 64)
