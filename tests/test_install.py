"""The package, installed away from the checkout. Its dependencies are those of the test environment."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.long]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
@pytest.mark.thorough("git")
def test_oddl_works_when_installed(route, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("oddl_jax", "experiments"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index")
    if route == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
        package = next(tmp_path.glob("*.whl"))
        assert all(name.startswith("oddl_jax") for name in zipfile.ZipFile(package).namelist())
    else:
        for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
            run("git", *words.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    run(*pip, "install", *offline, "--target", site, package)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import oddl_jax; print(oddl_jax.__file__)", **away).startswith(str(site))
    assert "accuracy" in run(site / "bin/oddl", "train", "--method=finetune", **away)
    assert "report.html" in run(site / "bin/oddl", "report", "--workdir=runs/split_digits-finetune-0", **away)
