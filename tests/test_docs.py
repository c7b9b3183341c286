"""The manual's samples run as written, from a wheel and outside the checkout. What its text names exists."""

import itertools
import json
import os
import re
import runpy
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, built_in
from PIL import Image
from sklearn.datasets import load_digits

from oddl_jax import Config
from oddl_jax.cli.flags import define_flags, parse

PAGES = [ROOT / "README.md", ROOT / "BUILD.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
CANNOT_RUN = {
    r"^pip ": "an install needs a package index; test_install.py and .ci/run install the package",
    r"^make |^\.ci/run": "these build an environment in the checkout, and run these tests or need a GPU",
    r"^python -m experiments\.": "they need the checkout, and take hours or rewrite it; see test_experiments.py",
    r"^srun |--launcher=slurm": "it needs Slurm; test_sweeps.py has stand-ins",
    r"--devices=0": "it needs GPUs",
    r"--coordinator=HOST": "it needs a second machine; test_sharding.py joins two processes",
}
NEEDS_A_REAL_ENCODER = re.compile(r"encoder=\"?auto")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return page.read_text(encoding="utf-8")


def samples_of(page):
    """Each Python block, and each line of a shell block, with its language."""
    for language, text in FENCE.findall(text_of(page)):
        assert language in ("sh", "python", "text"), f"{page} has a block that is neither a sample nor an equation"
        if language == "python":
            yield language, text
        elif language == "sh":
            yield from ((language, line) for line in text.splitlines())


def runnable_samples(page):
    return [
        (language, text)
        for language, text in samples_of(page)
        if language == "python" or not any(re.search(pattern, text) for pattern in CANNOT_RUN)
    ]


def write_tables(folder):
    random = np.random.default_rng(0)
    sales = pd.DataFrame({"price": random.uniform(1, 9, 1200), "shop": random.choice(["north", "south"], 1200)})
    sales["outcome"] = np.where((sales.price < 5) == (sales.index < 600), "sold", "unsold")
    sales[:1000].to_csv(folder / "sales.csv", index=False)
    sales[1000:].to_csv(folder / "march.csv", index=False)
    sales[:5].drop(columns="outcome").to_csv(folder / "new.csv", index=False)
    sales[:600].to_csv(folder / "shops.csv", index=False)

    payments = pd.DataFrame({"amount": np.random.default_rng(1).lognormal(3, 1, 2000)})
    payments.assign(status=np.where(payments.amount > 150, "fraud", "ok")).to_csv(folder / "payments.csv", index=False)

    rides = pd.DataFrame({"temperature": random.uniform(0, 30, 300)})
    rides.assign(count=random.poisson(10 * rides.temperature)).to_csv(folder / "rides.csv", index=False)
    rides[:5].to_csv(folder / "tomorrow.csv", index=False)

    subjects = {"billing": ["my invoice", "the refund", "a payment"], "network": ["the wifi", "our router", "the VPN"]}
    forms = itertools.product(["please look at", "there is a problem with", "who can help with"], ["today", "again"])
    tickets = [
        (f"{start} {thing} {end}", team) for start, end in forms for team in subjects for thing in subjects[team]
    ]
    pd.DataFrame(tickets, columns=["text", "team"]).to_csv(folder / "tickets.csv", index=False)


def write_images(folder):
    """A folder of photographs, and a stand-in for MNIST that is short enough to cut its runs to seconds."""
    digits = load_digits()
    x, y = (15 * digits.images).astype(np.uint8), digits.target
    (folder / "benchmarks").mkdir()
    np.savez(folder / "benchmarks/mnist.npz", x_train=x[:500], y_train=y[:500], x_test=x[500:700], y_test=y[500:700])
    for label, name in enumerate(["cat", "dog"]):
        (folder / "photos" / name).mkdir(parents=True)
        for number, image in enumerate(x[y == label][:3]):
            Image.fromarray(image).resize((64, 64)).convert("RGB").save(folder / "photos" / name / f"{number}.jpg")


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_tables(folder)
    write_images(folder)
    return folder


def install_wheel(folder, environment):
    """Returns the Python of a new environment that has the wheel, and this environment's other packages."""
    source = folder / "source"
    shutil.copytree(ROOT / "oddl_jax", source / "oddl_jax", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    options = {"cwd": folder, "env": environment, "check": True}
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", source], **options)
    subprocess.run([*pip, "--python", python, "install", *offline, *folder.glob("*.whl")], **options)
    shutil.rmtree(source)

    # Python does not read the .pth files of a folder that is added this way, so an editable install is left behind.
    packages = next(folder.glob("venv/lib/python*/site-packages"))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    isolation = f"""
import importlib.util, sys, oddl_jax
assert oddl_jax.__file__.startswith({str(packages)!r})
assert not importlib.util.find_spec("experiments")
assert not any("__editable__" in name for name in sys.modules)
"""
    subprocess.run([python, "-c", isolation], **options)
    subprocess.run([python.with_name("oddl"), "--help"], stdout=subprocess.DEVNULL, **options)
    return python


@pytest.fixture(scope="module")
def run_sample(tmp_path_factory, users_files):
    folder = tmp_path_factory.mktemp("installed")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"ODDL_DATA_DIR": str(users_files / "benchmarks"), "MPLBACKEND": "agg"}
    command = [install_wheel(folder, environment), shutil.copy(Path(__file__).with_name("run_samples.py"), folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:

        def run(**sample):
            print(json.dumps(sample), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.xdist_group("samples")  # one worker, so that the wheel is installed once
@pytest.mark.parametrize("page", [page for page in PAGES if runnable_samples(page)], ids=name_of)
def test_the_samples_of_a_page_run_in_order(page, run_sample, users_files, tmp_path):
    shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    for language, text in runnable_samples(page):
        if NEEDS_A_REAL_ENCODER.search(text) and os.environ.get("ODDL_REAL_MODELS") != "1":
            pytest.skip("the rest of the page needs ODDL_REAL_MODELS=1")
        if file := re.match(r"# (\w+\.py)\n", text):
            (tmp_path / file[1]).write_text(text, encoding="utf-8")
            continue
        if language == "python":
            answer = run_sample(folder=str(tmp_path), code=text)
        else:
            program, *arguments = shlex.split(text, comments=True)
            assert program == "oddl", f"run this, or list it in CANNOT_RUN: {text}"
            answer = run_sample(folder=str(tmp_path), arguments=arguments)
        print(text, answer["printed"], sep="\n")
        assert not answer["failed"] and not re.search("oddl: warning|UserWarning", answer["printed"])
    for results in tmp_path.glob("runs/*/results.json"):
        scores = json.loads(results.read_text())
        assert scores["method"] == "finetune" or scores.get("accuracy", 100) > 50, results


def test_commands_that_cannot_run_have_valid_flags_and_no_exemption_is_idle():
    commands = [text for page in PAGES for language, text in samples_of(page) if language == "sh"]
    assert [pattern for pattern in CANNOT_RUN if not any(re.search(pattern, text) for text in commands)] == []
    for words in (shlex.split(text, comments=True) for text in commands):
        if "oddl" in words and "--help" not in words:
            parse(words[words.index("oddl") + 1 :], define_flags())
        elif words[0] == "make":
            assert re.search(rf"^{words[1]}:", text_of(ROOT / "Makefile"), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_settings_and_files_that_a_page_names_exist(page):
    text = text_of(page)
    for key, value in re.findall(r"[`=]((?:stream|expert|mixture|gate|adapter|mdl|run)\.\w+)(?:=([\w.]+))?", text):
        assert key in Config().flat()
        if value:
            Config().override({key: value})
    for path in re.findall(r"`((?:oddl_jax|experiments|tests|\.ci)/[\w/.]*)`", text):
        assert (ROOT / path).exists()


def test_the_generated_references_are_current():
    fresh = runpy.run_path(str(ROOT / "docs/hooks.py"))["fresh_pages"]()
    assert [path.name for path, text in fresh.items() if text_of(path) != text] == [], "run python docs/hooks.py"


def test_every_config_is_described():
    text = text_of(ROOT / "docs/reference/settings.md")
    assert [name for name in built_in("config") if f"`{name}`" not in text] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_works_in_the_repository(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
