"""Eight virtual devices, and two real processes on loopback, against one device."""

import os
import shutil
import signal
import socket
import subprocess
import time

import filelock
import numpy as np
import pytest
from helpers import ODDL, ROOT, SMALL_FLAGS, oddl, results

import oddl_jax
from oddl_jax.core import processes
from oddl_jax.data.benchmarks import image_sets

pytestmark = [pytest.mark.slow, pytest.mark.long]
PATIENCE = 400  # seconds
COMMON = [
    "train",
    "--quiet",
    *SMALL_FLAGS,
    "--set=expert.updates=1",
    "--set=expert.learning_rate=0.002",
    "--set=run.evaluations=0",
]
RUNS = {
    "gate": [*COMMON, "--method=oddl_plus"],
    "density": [
        *COMMON,
        "--method=oddl_u",
        "--set=mixture.threshold=0",
        "--set=run.likelihood_samples=40",
        "--set=stream.fraction=0.3",
    ],
}


def launch(arguments, devices, **variables):
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
    return subprocess.Popen(
        [*ODDL, *map(str, arguments), "--shard"], cwd=ROOT, env=os.environ | {"XLA_FLAGS": flags} | variables
    )


def wait_for(*launched, status=0):
    try:
        assert [process.wait(timeout=PATIENCE) for process in launched] == [status] * len(launched)
    finally:
        for process in launched:
            process.kill()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for name, arguments in RUNS.items():
        assert oddl(*arguments, f"--workdir={folder / name}") == 0
    return folder


def assert_equal_within_rounding(workdir, reference):
    """Loading it here also opens a checkpoint on another number of devices."""
    assert results(workdir)["expansions"] == results(reference)["expansions"] != []
    for key in {"accuracy", "log_likelihood"} & set(results(reference)):
        assert results(workdir)[key] == pytest.approx(results(reference)[key], abs=0.3 if key == "accuracy" else 0.01)
    x = image_sets.load("digits", workdir).x_test
    np.testing.assert_allclose(*(oddl_jax.load(folder).score_samples(x) for folder in (workdir, reference)), atol=0.02)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.thorough("gate")
def test_eight_devices(name, alone, tmp_path):
    wait_for(launch([*RUNS[name], f"--workdir={tmp_path}"], 8))
    assert_equal_within_rounding(tmp_path, alone / name)


@pytest.mark.parametrize("devices", [2, 3], ids=["by experts", "by rows"])
@pytest.mark.thorough("by rows")
def test_likelihoods_on_several_devices(devices, alone, tmp_path):
    shutil.copytree(alone / "density", tmp_path, dirs_exist_ok=True)
    (tmp_path / "results.json").unlink()
    wait_for(launch([*RUNS["density"], f"--workdir={tmp_path}"], devices))
    assert results(tmp_path)["log_likelihood"] == pytest.approx(results(alone / "density")["log_likelihood"], abs=1e-3)


def launch_two(workdir, *flags):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        coordinator = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    arguments = [*RUNS["gate"], *flags, f"--workdir={workdir}", coordinator]
    return [launch(arguments, 1, ODDL_NUM_PROCESSES="2", ODDL_PROCESS_ID=index) for index in "01"]


def test_two_processes_stop_save_and_resume_together(alone, tmp_path):
    first, second = launch_two(tmp_path)
    deadline = time.monotonic() + PATIENCE
    while first.poll() is None and time.monotonic() < deadline and not any(tmp_path.glob("checkpoints/[0-9]*.json")):
        time.sleep(0.02)
    second.terminate()
    wait_for(first, second, status=128 + signal.SIGTERM)
    wait_for(*launch_two(tmp_path))
    writers = {path.name for path in tmp_path.glob("checkpoints/state-*/ocdbt.process_*")}
    assert writers == {"ocdbt.process_0", "ocdbt.process_1"}
    assert_equal_within_rounding(tmp_path, alone / "gate")


@pytest.mark.thorough
def test_two_processes_learn_a_table_with_text(tmp_path):
    rows = [f"{n % 7},{'the wifi is down' if n % 2 else 'my invoice is wrong'} on day {n},{n % 2}" for n in range(1100)]
    (tmp_path / "rows.csv").write_text("\n".join(["floor,note,label", *rows]))
    data = [f"--data={tmp_path}/rows.csv", f"--test_data={tmp_path}/rows.csv", "--set=gate.rescale=false"]
    wait_for(*launch_two(tmp_path / "run", *data))
    assert results(tmp_path / "run")["accuracy"] == 100


def test_the_first_process_saves_alone_when_the_states_differ(alone, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "sharing_a_run", lambda: True)
    monkeypatch.setattr(processes, "all_agree", lambda text: False)
    monkeypatch.delattr(processes, "replicated")
    assert oddl(*RUNS["gate"], f"--workdir={tmp_path}") == 0
    assert_equal_within_rounding(tmp_path, alone / "gate")


def test_a_refusal_in_one_process_ends_both(tmp_path, capfd):
    with filelock.FileLock(tmp_path / ".lock"):
        wait_for(*launch_two(tmp_path), status=1)
    said = capfd.readouterr().err
    assert "another process is using" in said and "could not start" in said and "Traceback" not in said


@pytest.mark.parametrize(
    ("address", "count", "index"),
    [("127.0.0.1:1", "two", "0"), ("127.0.0.1:1", "", "0"), ("127.0.0.1:1", "2", "2"), ("127.0.0.1", "2", "0")],
)
def test_a_bad_launch_is_refused_before_connecting(address, count, index, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("ODDL_NUM_PROCESSES", count)
    monkeypatch.setenv("ODDL_PROCESS_ID", index)
    assert oddl("train", "--shard", f"--coordinator={address}", f"--workdir={tmp_path}") == 1
    assert ("ODDL_PROCESS_ID" if ":" in address else "HOST:PORT") in capsys.readouterr().err


@pytest.mark.thorough
def test_a_checkpoint_of_one_device_predicts_on_four(alone, tmp_path):
    np.save(tmp_path / "x.npy", image_sets.load("digits", tmp_path).x_test)
    wait_for(
        launch(["predict", f"--workdir={alone}/gate", f"--data={tmp_path}/x.npy", f"--output={tmp_path}/p.csv"], 4)
    )
    predicted = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1)[:, 0]
    assert (predicted == np.load(alone / "gate/predictions.npy")).mean() > 0.995
