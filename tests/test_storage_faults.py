"""A death or an error at every file operation, and file systems that can do less than a local disk."""

import contextlib
import errno
import fcntl
import io
import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import contents, oddl

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier, files, parts
from oddl_jax.storage import array_folders, array_reader
from oddl_jax.storage.checkpoint import Checkpoints

CHANGING = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "fsync"}
WATCHERS = []
X = np.zeros((40, 1), np.float32)
Y = np.arange(40) % 2


def counting(config, spec):
    """Its answer tells how many rows it has learned. It freezes an entry after 20."""

    def step(rows, batch):
        rows += batch.mask.sum()
        return rows, parts.Info(rows == 20, {})

    def predict(rows, x):
        return parts.Prediction(jnp.zeros((len(x), spec.num_classes)).at[:, :2].set(jnp.array([rows, 100 - rows])))

    def grow(state):
        return state._replace(frozen=(state.live + 0,)), {"event": "freeze"}

    return parts.Learner(lambda key: parts.State(jnp.int32(0)), step, predict, grow=grow, freeze=lambda rows: rows)


LEARNERS = {}
parts.register_method("counting", lambda config, spec: LEARNERS.setdefault(spec, counting(config, spec)), uses=())


def rows_learned(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the run is unfinished
        return round(100 * oddl_jax.load(folder).predict_proba(X[:1])[0, 0])


def train(workdir, **changes):
    config = oddl_jax.get_config("custom", {"method": "counting", "run.evaluations": 0} | changes)
    return oddl_jax.train(config, workdir, data={"x_train": X, "y_train": Y, "x_test": X, "y_test": Y}, quiet=True)


sys.addaudithook(lambda event, arguments: WATCHERS and event in CHANGING and WATCHERS[0](event, arguments))


@contextlib.contextmanager
def at_each_operation(folder, action, monkeypatch):
    """Calls `action` before each operation that Python makes to change `folder`. TensorStore's own are not seen."""
    busy = threading.local()

    def watch(event, arguments):
        is_reading = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        path = str(arguments[0])
        is_inside = path.startswith(str(folder)) or (event in ("os.remove", "os.rmdir") and not os.path.isabs(path))
        if is_inside and not is_reading and not getattr(busy, "now", False):
            busy.now = True
            try:
                action()
            finally:
                busy.now = False

    fsync = os.fsync
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: (watch("fsync", (folder,)), fsync(descriptor)))
        WATCHERS.append(watch)
        try:
            yield
        finally:
            WATCHERS.clear()


def what_deaths_leave(folder, act, monkeypatch):
    """A copy of the folder as it is before each operation of `act`, without repeats."""
    copies = {}

    def copy():
        with contextlib.suppress(OSError):  # another thread may be moving a file
            names = frozenset((path, path.stat().st_size) for path in folder.rglob("*") if path.is_file())
            if names not in copies:
                copies[names] = shutil.copytree(folder, folder.with_name(f"copy{next(numbers)}"))

    numbers = itertools.count()
    with at_each_operation(folder, copy, monkeypatch):
        act()
    return list(copies.values())


def failing_in_turn(folder, prepare, act, monkeypatch):
    """Runs `act` with the disk full from its first operation on, then from its second, until one is never reached."""
    for first_failure in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        prepare()
        calls = itertools.count()

        def fail(calls=calls, first_failure=first_failure):
            if next(calls) >= first_failure:
                raise OSError(errno.ENOSPC, "No space left on device")

        with at_each_operation(folder, fail, monkeypatch), contextlib.suppress(OddlError, OSError):
            act()
        if next(calls) <= first_failure:
            assert first_failure > 2
            return
        yield


@pytest.fixture
def saved(tmp_path):
    """A folder with a model of 10 rows and a file of the user's, and an estimator that has learned 30."""
    estimator = OnlineClassifier("counting").fit(X[:10], Y[:10])
    estimator.save(tmp_path / "before")
    (tmp_path / "before" / "notes.txt").write_text("mine")
    return tmp_path / "before", estimator.partial_fit(X[10:30], Y[10:30])


@pytest.mark.long
def test_a_run_that_dies_anywhere_resumes_to_the_same_end(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    copies = what_deaths_leave(tmp_path / "run", lambda: train(tmp_path / "run"), monkeypatch)
    opened = [rows_learned(copy) for copy in copies if list(copy.glob("checkpoints/[0-9]*.json"))]
    assert opened == sorted(opened) and set(opened) == {20, 40} and len(copies) > 10
    for copy in copies:
        assert train(copy)["samples_seen"] == rows_learned(copy) == 40
        assert (copy / "predictions.npy").read_bytes() == (tmp_path / "run/predictions.npy").read_bytes()


@pytest.mark.core
def test_a_save_that_dies_anywhere_leaves_the_old_model_or_the_new(saved, monkeypatch):
    folder, estimator = saved
    copies = what_deaths_leave(folder, lambda: estimator.save(folder), monkeypatch)
    opened = [rows_learned(copy) for copy in copies]
    assert opened == sorted(opened) and set(opened) == {10, 30}
    assert all((copy / "notes.txt").read_text() == "mine" for copy in copies)
    # Opening the new model has erased what was left of the old one.
    for copy in copies[opened.index(30) :]:
        assert {path.relative_to(copy) for path in copy.glob("[!.]*/*")} == {
            path.relative_to(folder) for path in folder.glob("*/*")
        }
        assert (copy / "config.json").read_text() == (folder / "config.json").read_text()


@pytest.mark.parametrize("command", [["forget", "--data=last.npz"], ["drop", "--label=secret"]])
def test_repeating_a_correction_that_was_killed_erases_the_earlier_model(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = np.arange(40.0).reshape(-1, 1), np.repeat(["a", "b", "c", "secret"], 10)
    OnlineClassifier("ridge", settings={"gate.filters": 8}).fit(x, y).save("model")
    np.savez("last.npz", x_train=x[30:], y_train=y[30:])
    earlier = set((tmp_path / "model/checkpoints").iterdir())
    copies = what_deaths_leave(tmp_path / "model", lambda: oddl(*command, "--workdir=model"), monkeypatch)
    killed = next(copy for copy in copies if len(list(copy.glob("checkpoints/[0-9]*.json"))) == 2)
    assert oddl(*command, f"--workdir={killed}") == 1
    assert not {path.name for path in earlier} & set(os.listdir(killed / "checkpoints"))
    assert not any(b"secret" in content for content in contents(killed).values())


def test_forgetting_fails_if_the_cache_of_features_cannot_be_erased(tmp_path):
    encoder = oddl_jax.function_encoder(lambda rows: rows, "array", example=X[0], version="1", cache=tmp_path)
    x = np.arange(40, dtype="f").reshape(-1, 1) + 0.123
    model = OnlineClassifier("ridge", settings={"gate.filters": 8}, encoder=encoder).fit(x, Y)
    with contextlib.closing(sqlite3.connect(encoder.cache_file)) as database:
        database.execute("CREATE TRIGGER full BEFORE DELETE ON rows BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
        with pytest.raises(OddlError, match=rf"disk is full.*Delete {encoder.cache_file}"):
            model.forget(x[:1], Y[:1])
        database.execute("DROP TRIGGER full")
    assert x[0].tobytes() in encoder.cache_file.read_bytes()
    model.forget(x[:1], Y[:1])
    assert x[0].tobytes() not in encoder.cache_file.read_bytes()


@pytest.mark.long
@pytest.mark.slow
def test_writing_that_runs_out_of_space_says_where_and_leaves_nothing_behind(tmp_path):
    x = np.random.default_rng(0).normal(size=(1500, 30))
    OnlineClassifier("ridge").fit(x, x[:, :3].argmax(1)).save(tmp_path / "model")
    np.savez(tmp_path / "rows.npz", x_train=x, y_train=x[:, 0] > 0)
    before = contents(tmp_path)
    program = """import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        runpy.run_module("oddl_jax", run_name="__main__")
    except SystemExit as ended:
        assert ended.code == 1"""
    commands = {
        "drop --workdir=model --label=1": "model/checkpoints: File too large. The last one",
        "predict --workdir=model --data=rows.npz --output=p.csv": "File too large: 'p.csv'",
        "train --method=ridge --data=rows.npz --workdir=run --quiet": "File too large. Nothing has been saved there",
    }
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", program, *commands], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    messages = done.stderr.splitlines()
    assert len(messages) == 3 and all(map(str.__contains__, messages, commands.values())), done.stderr
    assert not list(tmp_path.glob("run/checkpoints/*"))
    shutil.rmtree(tmp_path / "run")
    assert contents(tmp_path) == before


@pytest.mark.long
@pytest.mark.slow
def test_a_save_that_fails_anywhere_leaves_the_old_model_or_the_new(saved, tmp_path, monkeypatch):
    before, estimator = saved
    folder = tmp_path / "model"
    turns = failing_in_turn(
        folder, lambda: shutil.copytree(before, folder), lambda: estimator.save(folder), monkeypatch
    )
    assert {(rows_learned(folder), (folder / "notes.txt").read_text()) for _ in turns} == {(10, "mine"), (30, "mine")}


def test_an_output_that_fails_anywhere_is_the_old_one_or_whole(saved, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    output = tmp_path / "out" / "p.csv"

    def predict():
        oddl("predict", f"--workdir={saved[0]}", f"--data={tmp_path}/x.npy", f"--output={output}")

    turns = failing_in_turn(output.parent, lambda: files.write_text(output, "old\n"), predict, monkeypatch)
    assert {len(output.read_text().splitlines()) for _ in turns} == {1, 41}


def test_a_full_disk_gives_a_message_and_the_run_resumes(tmp_path, monkeypatch):
    write = array_folders.write

    def full_after_the_first_checkpoint(folder, arrays):
        if list(folder.parent.glob("[0-9]*.json")):
            raise ValueError("RESOURCE_EXHAUSTED: No space left on device [source locations='file.cc:1']")
        write(folder, arrays)

    with monkeypatch.context() as patch, pytest.raises(OddlError, match=r"No space left.*The last one there is whole"):
        patch.setattr(array_folders, "write", full_after_the_first_checkpoint)
        train(tmp_path)
    assert rows_learned(tmp_path) == 20 and train(tmp_path)["samples_seen"] == 40


def test_all_that_a_manifest_lists_is_synced_before_it_counts(tmp_path, monkeypatch):
    synced = set()
    unsynced = []
    sync = files.sync
    write_json = files.write_json

    def write_checked(path, value):
        for name in [value["state"], *value["frozen"]] if "seal" in value else ():
            unsynced.append({*(path.parent / name).rglob("*"), path.parent / name, path.parent} - synced)
        write_json(path, value)

    monkeypatch.setattr(files, "sync", lambda path: (synced.add(path), sync(path)))
    monkeypatch.setattr(files, "write_json", write_checked)
    train(tmp_path.resolve())
    assert unsynced == [set()] * 4


def test_a_checkpoint_that_is_retired_while_it_is_read_is_not_called_damaged(saved, monkeypatch):
    folder, estimator = saved

    def overtaken(arrays_folder):
        monkeypatch.undo()
        estimator.save(folder)
        return array_reader.read(arrays_folder)

    monkeypatch.setattr(array_reader, "read", overtaken)
    assert rows_learned(folder) == 30


def test_going_back_a_checkpoint_relearns_the_rest(tmp_path):
    first = train(tmp_path)
    max(tmp_path.glob("checkpoints/*.json")).unlink()
    with pytest.warns(UserWarning, match="unfinished: this is its model after 20 rows"):
        oddl_jax.load(tmp_path)
    assert train(tmp_path) | {"seconds": 0} == first | {"seconds": 0} and rows_learned(tmp_path) == 40


@pytest.mark.core
def test_a_mount_with_no_locks_and_no_renaming_of_folders(tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def for_files_only(move):
        def moved(source, target, **options):
            is_refused = os.path.isdir(source) and str(source).startswith(str(tmp_path))
            return unsupported() if is_refused else move(source, target, **options)

        return moved

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(os, "fsync", unsupported)
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, for_files_only(getattr(os, name)))
    with pytest.warns(UserWarning, match="without locks"):
        train(tmp_path)
    assert rows_learned(tmp_path) == 40


@pytest.mark.parametrize(
    "error, is_copied",
    [
        (OSError(errno.EXDEV, "Invalid cross-device link"), True),
        (OSError(errno.EMFILE, "Too many open files", "from", None, "to"), True),
        (ValueError(f"UNAVAILABLE: Failed to lock file [os_error_code='{errno.ENOLCK}']"), True),
        (OSError(errno.EMFILE, "Too many open files"), False),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (OSError(errno.EIO, "Input/output error"), False),
        (ValueError(f"RESOURCE_EXHAUSTED: Failed writing [os_error_code='{errno.ENOSPC}']"), False),
    ],
)
def test_only_a_lacking_operation_leads_to_a_staged_copy(error, is_copied, tmp_path, monkeypatch):
    checkpointer = array_folders.import_orbax().Checkpointer
    save = checkpointer.save

    def failing_here(self, folder, *arguments, **options):
        if folder.parent == tmp_path:
            raise error
        save(self, folder, *arguments, **options)

    monkeypatch.setattr(checkpointer, "save", failing_here)
    with contextlib.nullcontext() if is_copied else pytest.raises(type(error)):
        array_folders.write(tmp_path / "arrays", {"y": Y})
    assert (tmp_path / "arrays").exists() == is_copied


def test_a_truncated_or_missing_file_of_a_checkpoint_prints_no_traceback(tmp_path, capfd):
    arrays = {f"a{i}": np.ones(50 + i % 3 * 40_000) for i in range(40)}
    array_folders.write(tmp_path / "whole", arrays)
    for number, file in enumerate(path for path in (tmp_path / "whole").rglob("*") if path.is_file()):
        name = file.relative_to(tmp_path / "whole")
        os.truncate(shutil.copytree(tmp_path / "whole", tmp_path / f"cut{number}") / name, file.stat().st_size // 2)
        (shutil.copytree(tmp_path / "whole", tmp_path / f"lost{number}") / name).unlink()
    with array_reader.in_another_process() as read:
        digests = {folder.name: array_folders.digest(read(str(folder))) for folder in tmp_path.iterdir()}
    assert digests["whole"] == array_folders.digest(arrays)
    assert sum(digest != digests["whole"] for digest in digests.values()) >= 6
    assert not capfd.readouterr().err


def test_an_output_that_cannot_be_written_is_reported_under_its_own_name(saved, tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "x.npy", X)
    output = tmp_path / "out" / "p.csv"
    output.parent.mkdir()

    def read_only(event, arguments):  # permissions would not stop root
        if str(arguments[0]).startswith(f"{output.parent}{os.sep}"):
            raise OSError(errno.EROFS, "Read-only file system", str(arguments[0]))

    WATCHERS.append(read_only)
    try:
        assert oddl("predict", f"--workdir={saved[0]}", f"--data={tmp_path}/x.npy", f"--output={output}") == 1
    finally:
        WATCHERS.clear()
    assert capsys.readouterr().err.endswith(f"Read-only file system: '{output}'\n")


def test_an_accent_is_escaped_on_an_ascii_terminal(saved, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert oddl("predict", f"--workdir={saved[0]}", f"--data={tmp_path}/x.npy", f"--output={tmp_path}/café.csv") == 0
    assert rb"caf\xe9.csv" in terminal.buffer.getvalue()


@pytest.mark.parametrize("name", ["config.json", "RESULTS.JSON", "checkpoints/p.csv", "other/../predictions.npy"])
def test_an_output_cannot_replace_part_of_a_run(name, saved, tmp_path, capsys):
    np.save(tmp_path / "x.npy", X)
    before = contents(saved[0])
    assert oddl("predict", f"--workdir={saved[0]}", f"--data={tmp_path}/x.npy", f"--output={saved[0]}/{name}") == 1
    assert "belongs to a run" in capsys.readouterr().err and contents(saved[0]) == before


def test_a_url_is_refused_with_the_way_that_works(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for act in (train, saved[1].save, oddl_jax.load):
        with pytest.raises(OddlError, match="Mount the bucket"):
            act("gs://bucket/run")
    assert not (tmp_path / "gs:").exists()


@pytest.mark.parametrize("form", ["csv", "npy"])
@pytest.mark.parametrize("edit", ["changed", "shortened"])
def test_data_that_is_edited_during_a_run_is_noticed(form, edit, tmp_path):
    path = tmp_path / f"rows.{form}"

    def write(x):
        if form == "csv":
            pd.DataFrame({"a": x[:, 0], "label": Y[: len(x)]}).to_csv(path, index=False)
        else:
            np.save(path, x)

    def editing(config, spec):  # a factory is called once the data has been checked
        write(X + 1.5 if edit == "changed" else X[:20])
        return counting(config, spec)

    write(X)
    parts.register_method("editing", editing)
    config = oddl_jax.get_config("custom", {"method": "editing", "stream.path": str(path)})
    with pytest.raises(OddlError, match="changed while it was being learned"):
        oddl_jax.train(config, tmp_path / "run", quiet=True)
    assert not (tmp_path / "run/results.json").exists()


def test_a_checkpoint_holds_no_device(saved):
    arrays = Checkpoints(saved[0]).read().changing
    assert arrays and not any(isinstance(array, jax.Array) for array in arrays.values())
