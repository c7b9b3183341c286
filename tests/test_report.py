import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import SMALL, blobs

import oddl_jax

MARKUP = [
    "<script>document.title='run'</script>",
    "<img src=x onerror=\"document.title='run'\">",
    "$x^{$ & </table>",
    "d",
]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder, (x, y) = tmp_path_factory.mktemp("report"), blobs([0, 1])
    labels = np.array(MARKUP)[y]
    np.savez(folder / "d.npz", x_train=x, y_train=labels, x_test=x, y_test=labels)
    changes = SMALL | {"stream.path": str(folder / "d.npz"), "run.diagnostics": True, "run.tensorboard": True}
    changes["mixture.experts"] = "networks"
    oddl_jax.train(oddl_jax.get_config("custom", changes), folder / "run", quiet=True)
    return folder / "run"


@pytest.mark.long
def test_the_page_is_self_contained_and_labels_stay_text(workdir):
    page = oddl_jax.write_report(workdir).read_text()
    assert all(
        title in page
        for title in ("Accuracy over the stream", "Expansion signal", "forgetting bounds", "classes served")
    )
    assert "<script" not in page and "&lt;script&gt;" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))


def test_metrics_reach_tensorboard(workdir):
    assert b"evaluation/accuracy" in next((workdir / "tensorboard").iterdir()).read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser(workdir, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path}",
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom",
    ]
    dom = subprocess.run(
        [*command, oddl_jax.write_report(workdir).as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "<title>oddl_plus on custom</title>" in dom and "&lt;img src=x" in dom and "<script" not in dom


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "title"),
    [("mdl_passive", "Dependency graph"), ("mdl_active", "Model switches"), ("mdl_mixture", "Model switches")],
)
def test_drift_plots(method, title, tmp_path):
    config = oddl_jax.get_config("abrupt_drift", {"method": method, "stream.fraction": 0.02})
    oddl_jax.train(config, tmp_path, quiet=True)
    page = oddl_jax.write_report(tmp_path).read_text()
    assert all(text in page for text in (title, "Code length", "Test-then-train accuracy", "kappa-temporal"))
