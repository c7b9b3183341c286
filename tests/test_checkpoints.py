import json
import os
import shutil
import signal
import subprocess
import sys
import time

import filelock
import jax
import numpy as np
import pytest
from helpers import ODDL, ROOT, SMALL_FLAGS, assert_same, blobs, contents, oddl, results

import oddl_jax

# Runs the command line, and dies by SIGKILL at the Nth call of a function that a save goes through.
DYING = """
import os, pathlib, runpy, shutil, signal, sys
owner, name = {"commit": (pathlib.Path, "replace"), "sweep": (shutil, "rmtree")}.get(sys.argv[1], (None, None))
if sys.argv[1] == "orbax":
    from orbax.checkpoint import PyTreeCheckpointHandler as owner
    name = "finalize"
original, calls = getattr(owner, name), []
def dying(*args, **kwargs):
    calls.append(1)
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*args, **kwargs)
setattr(owner, name, dying)
del sys.argv[1]
runpy.run_module("oddl_jax", run_name="__main__")
"""


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "blobs.npz"
    (x, y), (x_test, y_test) = blobs([0, 1] * 2, 301), blobs([0, 1], 50, seed=1)
    np.savez(path, x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    return [
        "train",
        "--config=custom",
        "--method=oddl_s2",
        f"--data={path}",
        "--quiet",
        *SMALL_FLAGS,
        "--set=mixture.threshold=0.05",
    ]


@pytest.fixture(scope="module")
def finished(arguments, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    assert oddl(*arguments, f"--workdir={workdir}") == 0
    return workdir


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def events(workdir):
    records = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if record["kind"] != "progress"]


def assert_finishes_as_if_never_stopped(arguments, workdir, finished):
    assert oddl(*arguments, f"--workdir={workdir}") == 0
    assert (workdir / "predictions.npy").read_bytes() == (finished / "predictions.npy").read_bytes()
    assert results(workdir) | {"seconds": 0} == results(finished) | {"seconds": 0}
    assert_same(oddl_jax.load(workdir).trainer.state, oddl_jax.load(finished).trainer.state)
    assert events(workdir) == events(finished)


@pytest.mark.long
@pytest.mark.slow
def test_kill_9_at_each_stage_of_a_save(arguments, finished, tmp_path):
    for stage in ("orbax", "commit", "sweep"):
        died = subprocess.run([sys.executable, "-c", DYING, stage, *arguments, f"--workdir={tmp_path}"], cwd=ROOT)
        assert died.returncode == -signal.SIGKILL
    assert_finishes_as_if_never_stopped(arguments, tmp_path, finished)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.long
@pytest.mark.thorough("2")
def test_a_signal_saves_and_stops(number, arguments, finished, tmp_path):
    with subprocess.Popen(
        [*ODDL, *arguments, f"--workdir={tmp_path}"], cwd=ROOT, stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not (tmp_path / "metrics.jsonl").exists():
            time.sleep(0.01)
        process.send_signal(number)
        message = process.stderr.read()
    assert process.returncode == 128 + number and "stopped and saved" in message and "Traceback" not in message
    assert oddl("report", f"--workdir={tmp_path}") == 0
    assert_finishes_as_if_never_stopped(arguments, tmp_path, finished)


@pytest.mark.long
def test_each_frozen_expert_is_stored_once(finished):
    assert len(list((finished / "checkpoints").glob("expert-*"))) == results(finished)["num_experts"] - 1 > 2
    assert len(list((finished / "checkpoints").glob("state-*"))) == 2


def test_a_finished_run_is_reported_again_and_not_touched(arguments, copy):
    before = contents(copy)
    assert oddl(*arguments, f"--workdir={copy}") == 0
    assert contents(copy) == before


def test_another_config_other_data_or_a_second_process_is_refused(arguments, copy, capsys, tmp_path):
    before = contents(copy)
    assert oddl(*arguments, f"--workdir={copy}", "--set=memory=81") == 1
    assert "memory is 80 there and 81 here" in capsys.readouterr().err
    np.savez(tmp_path / "other.npz", **dict(zip(("x_train", "y_train"), blobs(), strict=True)))
    assert oddl(*arguments, f"--workdir={copy}", f"--data={tmp_path}/other.npz") == 1
    assert "its data" in capsys.readouterr().err
    with filelock.FileLock(copy / ".lock"):
        second = subprocess.run([*ODDL, *arguments, f"--workdir={copy}"], cwd=ROOT, capture_output=True, text=True)
    assert second.returncode == 1 and "another process" in second.stderr
    assert contents(copy) == before


@pytest.mark.long
@pytest.mark.parametrize("damage", ["flipped", "truncated", "removed", "manifest", "edited"])
def test_damage_is_reported_and_the_advice_works(damage, arguments, finished, copy, capsys):
    manifest = max((copy / "checkpoints").glob("*.json"))
    state = copy / "checkpoints" / json.loads(manifest.read_text())["state"]
    for file in (path for path in state.rglob("d/*") if damage in ("flipped", "truncated")):
        content = file.read_bytes()
        file.write_bytes(content[:50] if damage == "truncated" else content[:200] + bytes(b ^ 1 for b in content[200:]))
    if damage == "removed":
        shutil.rmtree(state)
    if damage in ("manifest", "edited"):
        manifest.write_text(
            "{" if damage == "manifest" else manifest.read_text().replace('"learned": 1', '"learned": 7')
        )
    (copy / "results.json").unlink()
    before = contents(copy)
    assert oddl(*arguments, f"--workdir={copy}") == 1
    assert f"move {manifest} away" in capsys.readouterr().err and contents(copy) == before
    manifest.unlink()
    assert_finishes_as_if_never_stopped(arguments, copy, finished)


def test_a_newer_format_is_refused(copy):
    record = copy / "config.json"
    record.write_text(record.read_text().replace('"format_version": 4', '"format_version": 99'))
    with pytest.raises(oddl_jax.OddlError, match="format version 99"):
        oddl_jax.load(copy)


@pytest.mark.core
@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs an accelerator: make gpu")
def test_a_checkpoint_moves_between_an_accelerator_and_a_cpu(arguments, finished, tmp_path):
    on_cpu = {"cwd": ROOT, "env": os.environ | {"JAX_PLATFORMS": "cpu"}, "check": True}
    subprocess.run([*ODDL, "train", arguments[3], f"--continue_from={finished}", f"--workdir={tmp_path}"], **on_cpu)
    assert results(tmp_path)["device"] == "cpu" != results(finished)["device"]
    back_here = oddl_jax.load(tmp_path).predict(blobs([0, 1], 50, seed=1)[0])
    assert (back_here == np.load(tmp_path / "predictions.npy")).mean() > 0.98
