"""Training on Ray workers gives the model that one process gives, also when a worker dies."""

import os
import pickle
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ODDL, SMALL, oddl, results
from PIL import Image
from summing import assert_same_sums, rows

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier
from oddl_jax.experiment import sharing
from oddl_jax.experiment.workers import Workers, local_ray

pytestmark = pytest.mark.slow
SETTINGS = {"gate.filters": 16, "stream.class_weight": "balanced", "run.evaluations": 3}


@pytest.fixture(scope="module")
def cluster():
    """The address of a Ray on the loopback interface, which this process has joined."""
    with local_ray(2) as context:
        yield context.address_info["gcs_address"]


def dying_once(folder):
    """An encoder that kills the first worker to call it, and leaves a file for each that it serves."""
    trainer = os.getpid()

    def encode(batch):
        if os.getpid() != trainer:
            if not (folder / "died").exists():
                (folder / "died").touch()
                os._exit(1)
            assert (os.environ["JAX_PLATFORMS"], os.environ["CUDA_VISIBLE_DEVICES"]) == ("cpu", "")
            assert os.environ["http_proxy"] != "http://"
            (folder / f"worker-{os.getpid()}").touch()
        return batch

    return encode


@pytest.mark.long
@pytest.mark.parametrize("method", ["ridge", "oddl_plus", "replay"])
@pytest.mark.thorough("ridge", "replay")
def test_workers_give_the_same_model_and_one_that_dies_costs_no_rows(cluster, method, tmp_path):
    x, y = rows(7003 if method != "replay" else 300, classes=6)
    order = np.argsort(y, kind="stable")
    data = {"x_train": x[order], "y_train": y[order], "x_test": x[:200], "y_test": y[:200]}
    config = oddl_jax.get_config("custom", (SMALL if method == "replay" else SETTINGS) | {"method": method})
    encoder = dying_once(tmp_path)
    for name, workers in {"alone": None, "shared": 2}.items():
        found = oddl_jax.train(config, tmp_path / name, data=data, encoder=encoder, workers=workers, quiet=True)
        assert found["samples_seen"] == len(y)
    assert (tmp_path / "died").exists() and list(tmp_path.glob("worker-*"))
    shared, alone = (OnlineClassifier.load(tmp_path / name, encoder=encoder) for name in ("shared", "alone"))
    if method == "replay":
        np.testing.assert_array_equal(shared.predict_proba(x), alone.predict_proba(x))
    else:
        assert_same_sums(shared, alone)


@pytest.mark.long
def test_a_joined_ray_with_spare_cpus_gets_no_more_tasks_than_workers(cluster):
    drawn = []
    tasks = (drawn.append(number) or (-number,) for number in range(1, 4))
    with Workers(1, None) as workers:
        assert [(result, len(drawn)) for result in workers.map(abs, tasks)] == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.long
def test_a_workers_error_is_the_runs(cluster, tmp_path):
    def misshapen(batch):
        return batch[:1]

    config = oddl_jax.get_config("custom", SETTINGS | {"method": "ridge"})
    with pytest.raises(OddlError, match=r"^the encoder .* must return the shape"):
        oddl_jax.train(config, tmp_path, data=rows(50), encoder=misshapen, workers=2, quiet=True)


@pytest.mark.long
@pytest.mark.parametrize("changes_late", [False, True])
@pytest.mark.thorough("False")
def test_the_command_shares_a_table_on_a_cluster(cluster, changes_late, tmp_path):
    x, y = rows(6005)
    table = pd.DataFrame(x).add_prefix("x").assign(label=y, shop="north")
    table.loc[::50, "label"] = None
    if changes_late:
        table.loc[5000:, ["shop", "label"]] = "south", "z"
    table.to_csv(tmp_path / "rows.csv", index=False)
    command = [
        "train",
        f"--data={tmp_path}/rows.csv",
        "--method=ridge",
        *(f"--set={k}={v}" for k, v in SETTINGS.items()),
    ]
    command.append(f"--test_data={tmp_path}/rows.csv")
    shared = [*ODDL, *command, f"--ray={cluster}", f"--workdir={tmp_path}/shared"]
    done = subprocess.run(shared, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert ("without the workers" in done.stderr) == changes_late
    assert not oddl(*command, f"--workdir={tmp_path}/alone")
    for key in ("samples_seen", "unlabelled_rows", "accuracy"):
        assert results(tmp_path / "shared")[key] == pytest.approx(results(tmp_path / "alone")[key], abs=0.5)


@pytest.mark.long
def test_the_command_starts_a_ray_of_its_own(tmp_path):
    x, y = rows(3000)
    np.savez(tmp_path / "rows.npz", x_train=x, y_train=y)
    arguments = [f"--data={tmp_path}/rows.npz", "--method=ridge", "--set=gate.filters=16", f"--workdir={tmp_path}/run"]
    done = subprocess.run([*ODDL, "train", *arguments, "--workers=1", "--quiet"], capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert results(tmp_path / "run")["samples_seen"] == 3000


def test_a_worker_needs_no_access_to_image_files(tmp_path):
    def on_another_machine(function, tasks):
        sent = [pickle.dumps(task) for task in tasks]
        shutil.rmtree(tmp_path)
        return (function(*pickle.loads(task)) for task in sent)

    encoder = oddl_jax.function_encoder(lambda images: images.mean((1, 2)), "image", side=4, cache=False)
    shared = sharing.encoding_on(SimpleNamespace(count=2, map=on_another_machine), encoder)
    paths = [tmp_path / f"{level}.png" for level in range(70)]
    for level, path in enumerate(paths):
        Image.new("L", (4, 4), level).save(path)
    np.testing.assert_array_equal(shared.encode(paths).features[:, 0], np.arange(70))
    tmp_path.mkdir()
    paths[0].write_text("not an image")
    with pytest.raises(OddlError, match=r"0\.png: not a readable image"):
        shared.encode(paths[:1])


def test_a_ray_that_would_listen_on_the_network_is_not_started(monkeypatch):
    imported_earlier = SimpleNamespace(util=SimpleNamespace(get_node_ip_address=lambda: "192.0.2.1"))
    monkeypatch.setitem(sys.modules, "ray", imported_earlier)
    with pytest.raises(OddlError, match="would now listen on the network"), local_ray(1):
        pass


def test_workers_that_cannot_help_are_refused(tmp_path, capsys):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        refused = {
            "at least 1": ["--workers=0"],
            "nothing to do": ["--workers=2", "--method=replay"],
            "does not go with": ["--workers=2", "--shard"],
            "HOST:PORT": ["--ray=6379"],
            "no Ray cluster answers": [f"--ray=127.0.0.1:{unanswered.getsockname()[1]}"],
        }
        for message, arguments in refused.items():
            assert oddl("train", *arguments, f"--workdir={tmp_path}/run") == 1
            assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
