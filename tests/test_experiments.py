import subprocess
import sys

import pytest
from helpers import ROOT

from experiments import figures, publish, records, suites
from oddl_jax.presets import get_config, resolve_method


def test_the_docs_show_the_recorded_results():
    stale = [path.name for path, text in publish.fresh_pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python -m experiments.publish"


def test_figures_can_be_drawn_with_and_without_records():
    for recorded in (records.load(), []):
        assert {"figure5", "figure6", "figure7", "figure8"} <= set(figures.all_figures(recorded))


def test_every_suite_is_made_of_valid_runs():
    for run in (run for suite in suites.SUITES.values() for run in suite):
        values = resolve_method(get_config(run.config, run.changes)).flat()
        assert all(str(values[key]).lower() in (text.lower(), f"{text}.0") for key, text in run.changes.items())


@pytest.mark.slow
def test_a_sweep_spreads_its_runs_and_resumes(tmp_path):
    command = [sys.executable, "-m", "experiments.sweep", "--configs=split_digits", "--methods=finetune", "--seeds=0,1"]
    command += [
        "--vary=expert.updates=1",
        "--devices=cpu,cpu",
        f"--results={tmp_path}/r.jsonl",
        f"--workdirs={tmp_path}",
    ]
    for part, seeds in (("2/2", [1]), ("1/1", [1, 0])):
        subprocess.run([*command, f"--part={part}"], cwd=ROOT, check=True)
        assert [record["seed"] for record in records.load(tmp_path / "r.jsonl")] == seeds
    assert "±" in (tmp_path / "r.md").read_text()
