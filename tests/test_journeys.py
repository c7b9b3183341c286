"""Each documented use from start to finish: train, save, then in a new process load, predict, continue and predict.

They use only public names and the default encoders, from a folder outside the checkout.
"""

import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from matplotlib import cbook
from PIL import Image
from sklearn.datasets import load_sample_images, load_wine

import oddl_jax

pytestmark = pytest.mark.long
downloads = pytest.mark.skipif(os.environ.get("ODDL_REAL_MODELS") != "1", reason="needs ODDL_REAL_MODELS=1")
PARTS = ("first", "first_test", "later", "later_test")


def write_classes(table):
    """The last class comes only in the later rows, and the later test has every class."""
    table = table.sample(frac=1, random_state=0)
    is_test = table.groupby("target").cumcount() % 4 == 0
    is_late = table.target == max(table.target)
    for part, chosen in zip(PARTS, [~is_test & ~is_late, is_test & ~is_late, ~is_test & is_late, is_test], strict=True):
        table[chosen].to_csv(f"{part}.csv", index=False)


def wines():
    table = load_wine(as_frame=True).frame
    write_classes(table.assign(target=table.target.map({0: "barolo", 1: "grignolino", 2: "rosé"})))


def tickets():
    subjects = {
        "billing": ["my invoice", "the refund", "a card payment", "the monthly fee"],
        "network": ["the wifi", "our router", "the VPN connection", "the internet link"],
        "printing": ["the printer", "the toner cartridge", "the paper tray", "my print job"],
    }
    forms = ["there is a problem with {}", "please look at {} today", "{} went wrong again", "who can help with {}?"]
    forms += ["I have a question about {}", "{} is not right", "we need someone to check {}", "any news of {} yet?"]
    rows = [(form.format(thing), team) for team in subjects for thing in subjects[team] for form in forms]
    write_classes(pd.DataFrame(rows, columns=["text", "target"]))


def photographs():
    """Crops of three photographs, in a folder for each class."""
    temple, flower = load_sample_images().images
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        portrait = np.asarray(Image.open(file))
    scenes = {"flower": flower, "temple": temple, "woman": portrait}
    contents = [["flower", "temple"], ["flower", "temple"], ["woman"], list(scenes)]
    rng = np.random.default_rng(0)
    for part, names in zip(PARTS, contents, strict=True):
        for name, number in itertools.product(names, range(2 if "test" in part else 6)):
            top, left, bottom, right = rng.integers(1, 90, 4)
            Path(part, name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(scenes[name][top:-bottom, left:-right]).save(f"{part}/{name}/{number}.jpg")


def write_drift(rule):
    """The rule turns round between the first rows and the later ones."""
    rng = np.random.default_rng(0)
    for part in PARTS:
        table = pd.DataFrame(rng.normal(size=(100 if "test" in part else 800, 2)).round(3), columns=["price", "heat"])
        table["shop"] = rng.choice(["north", "south"], len(table))
        table["target"] = rule(table.price * (1 if "first" in part else -1), rng)
        table.to_csv(f"{part}.csv", index=False)


def sales():
    write_drift(lambda price, rng: np.where(price > 0, "kept", "returned"))


def rides():
    write_drift(lambda price, rng: 500 + 40 * price + rng.normal(size=len(price)))


class Journey(NamedTuple):
    write: Callable[[], None]
    estimator: str
    flags: tuple[str, ...]
    encoder: str | None = None
    suffix: str = ".csv"
    method: str | None = None


TARGET = "--target=target"
JOURNEYS = [
    pytest.param(Journey(wines, "OnlineClassifier", (TARGET,)), id="table"),
    pytest.param(Journey(tickets, "OnlineClassifier", (TARGET,), "auto"), id="text", marks=downloads),
    pytest.param(Journey(photographs, "OnlineClassifier", (), "auto", ""), id="photographs", marks=downloads),
    pytest.param(
        Journey(tickets, "OnlineClassifier", (TARGET,), "auto", method="oddl_lora"), id="adapters", marks=downloads
    ),
    pytest.param(Journey(sales, "DriftClassifier", (TARGET, "--config=drift")), id="drift"),
    pytest.param(Journey(rides, "DriftRegressor", (TARGET, "--set=stream.task=regression")), id="regression"),
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Each journey encodes its rows afresh, and all share the downloads.
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{os.environ['XDG_CACHE_HOME']}/huggingface"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def read(part):
    """Rows and their targets, as a user of Python would hold them."""
    if Path(part).is_dir():
        paths = sorted(Path(part).glob("*/*.jpg"))
        return paths, np.array([path.parent.name for path in paths])
    table = pd.read_csv(f"{part}.csv")
    target = table.pop("target").to_numpy()
    return (table.text.tolist() if "text" in table else table), target


def assert_accurate(predicted, part):
    _, target = read(part)
    if target.dtype.kind == "f":
        assert np.abs(predicted - target).mean() < 0.15 * target.std()
    else:
        assert np.mean(predicted == target) >= 0.9


def assert_equal(found, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    else:
        assert found.tolist() == expected.tolist()


def learn(model, part):
    (model.partial_fit if isinstance(model, oddl_jax.OnlineClassifier) else model.learn_many)(*read(part))


def predict(model, part):
    rows, _ = read(part)
    predicted = model.predict(rows) if isinstance(model, oddl_jax.OnlineClassifier) else model.predict_many(rows)
    return np.array(predicted.tolist())


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True)


def oddl_predict(workdir, data):
    python("-m", "oddl_jax", "predict", f"--workdir={workdir}", f"--data={data}", "--output=predicted.csv")
    return pd.read_csv("predicted.csv").prediction.to_numpy()


@pytest.mark.parametrize("journey", JOURNEYS)
@pytest.mark.thorough("photographs", "adapters", "regression")
def test_on_the_command_line(journey):
    journey.write()
    first, first_test, later, later_test = (part + journey.suffix for part in PARTS)
    has_test_rows = journey.estimator == "OnlineClassifier"
    flags = [*journey.flags, f"--data={first}"]
    if journey.encoder:
        flags.append(f"--encoder={journey.encoder}")
    if journey.method:
        flags.append(f"--method={journey.method}")
    if has_test_rows:
        flags.append(f"--test_data={first_test}")
    python("-m", "oddl_jax", "train", *flags, "--workdir=run")
    predicted = oddl_predict("run", first_test)
    assert_accurate(predicted, "first_test")
    if has_test_rows:  # the run predicted them with the model that it held in memory
        assert_equal(predicted, np.load("run/predictions.npy"))

    python("-m", "oddl_jax", "train", "--continue_from=run", f"--data={later}", "--workdir=continued")
    assert_accurate(oddl_predict("continued", later_test), "later_test")


@pytest.mark.parametrize("journey", JOURNEYS)
@pytest.mark.thorough("table")
def test_in_python(journey):
    journey.write()
    model = getattr(oddl_jax, journey.estimator)(*filter(None, [journey.method]), encoder=journey.encoder)
    learn(model, "first")
    before = predict(model, "first_test")
    assert_accurate(before, "first_test")
    model.save("saved")

    python(__file__, journey.estimator)
    assert_equal(np.load("loaded.npy"), before)
    assert_accurate(np.load("continued.npy"), "later_test")
    if journey.estimator != "OnlineClassifier":  # a drift run has no test rows to compare `oddl predict` on
        assert_equal(oddl_predict("saved", "first_test.csv"), before)


def load_and_continue(estimator):
    model = getattr(oddl_jax, estimator).load("saved")
    np.save("loaded.npy", predict(model, "first_test"))
    learn(model, "later")
    np.save("continued.npy", predict(model, "later_test"))


if __name__ == "__main__":
    load_and_continue(sys.argv[1])
