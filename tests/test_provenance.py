"""A run records the code that made it, and a method that is edited does not keep its old score."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, blobs, contents, oddl

import oddl_jax
from oddl_jax import OddlError

BUILD = """
import jax, jax.numpy as jnp
from oddl_jax import parts
def build(config, spec):
    step = lambda live, batch: (live, parts.Info(signal=False, metrics={}))
    predict = lambda live, x: parts.Prediction(jax.nn.one_hot(jnp.full(len(x), ANSWER), spec.num_classes))
    return parts.Learner(lambda key: parts.State(jnp.zeros(1)), step, predict)
"""
METHOD = BUILD + 'parts.register_method("fixed_answer", build, labels=True)'


def train(workdir, method="fixed_answer"):
    return oddl_jax.train(oddl_jax.get_config("custom", {"method": method}), workdir, data=blobs(rows=10))


def test_an_edited_method_is_not_skipped_or_resumed_and_is_compared_apart(tmp_path, capsys):
    file = tmp_path / "mine.py"
    study = tmp_path / "study"
    run = study / "split_digits-fixed_answer-0"
    command = ["train", f"--method={file}", "--quiet"]
    file.write_text(METHOD.replace("ANSWER", "0"))
    assert oddl(*command, f"--workdir={run}") == 0
    moved = shutil.copy(file, tmp_path / "moved.py")
    assert oddl("train", f"--method={moved}", f"--workdir={run}") == 0

    file.write_text(METHOD.replace("ANSWER", "7"))
    unfinished = shutil.copytree(run, tmp_path / "unfinished", ignore=shutil.ignore_patterns("results.json"))
    before = contents(tmp_path)
    for refused in (
        [*command, f"--workdir={run}"],
        [*command, f"--workdir={unfinished}"],
        ["sweep", f"--methods={file}", f"--workdir={study}"],
    ):
        assert oddl(*refused) == 1
        assert re.search(r"mine\.py has changed.*another --workdir", capsys.readouterr().err)
    assert contents(tmp_path) == before

    assert oddl(*command, "--seed=1", f"--workdir={study}/edited") == 0 == oddl("compare", study)
    assert len(set(re.findall(r"fixed_answer.source_hash=(\w+) \| 1 \|", capsys.readouterr().out))) == 2


@pytest.mark.parametrize("factory", ["__import__('own_factory').build", "'own_factory:build'"])
def test_the_factorys_file_counts_too_but_not_for_a_run_that_saved_nothing(factory, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "register.py").write_text(f"from oddl_jax import parts; parts.register_method('apart', {factory})")

    def edit(text):
        (tmp_path / "own_factory.py").write_text(text)
        sys.modules.pop("own_factory", None)
        runpy.run_path(str(tmp_path / "register.py"))

    edit(BUILD.replace("signal=False", "signal=mistake"))
    with pytest.raises(NameError):
        train(tmp_path / "run", "apart")
    edit(BUILD.replace("ANSWER", "0"))
    assert train(tmp_path / "run", "apart") == train(tmp_path / "run", "apart")
    edit(BUILD.replace("ANSWER", "1"))
    with pytest.raises(OddlError, match=r"own_factory\.py has changed"):
        train(tmp_path / "run", "apart")


def test_the_version_names_the_stored_format_and_python_is_told_to_import_a_method(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(METHOD.replace("ANSWER", "0"))
    train(tmp_path / "run", str(tmp_path / "mine.py"))
    path = tmp_path / "run/config.json"
    record = json.loads(path.read_text())
    assert record["code"]["version"] == oddl_jax.__version__
    assert oddl_jax.__version__.split(".")[1] == str(record["format_version"])
    assert f"\nversion: {oddl_jax.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert oddl("--version") == 0 and capsys.readouterr().out == f"oddl_jax {oddl_jax.__version__}\n"

    path.write_text(path.read_text().replace("fixed_answer", "not_imported"))
    with pytest.raises(OddlError, match=r"registered first: import its file$"):
        oddl_jax.load(tmp_path / "run")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("place", [".", ".venv/site-packages"])
def test_only_the_packages_own_commit_is_recorded(place, tmp_path):
    def output(*command, folder=tmp_path):
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()

    shutil.copytree(ROOT / "oddl_jax", tmp_path / place / "oddl_jax", ignore=shutil.ignore_patterns("__pycache__"))
    output("git", "init")
    output("git", "add", f"{place}/oddl_jax/__init__.py")
    output("git", "-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "--message=First")
    program = "from oddl_jax.storage.provenance import code_of; print(code_of('ridge')['commit'])"
    recorded = output(sys.executable, "-c", program, folder=tmp_path / place)
    assert recorded == (output("git", "rev-parse", "HEAD") if place == "." else "None")
