"""`oddl sweep` and `oddl compare`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import pandas as pd
import pytest
from helpers import ROOT, blobs, oddl, results, small_config

from oddl_jax import OddlError, get_config, train
from oddl_jax.sweeps import launch

METHOD_FILE = """
import dataclasses
import oddl_jax
from oddl_jax import parts

@dataclasses.dataclass(frozen=True)
class Settings:
    updates: int = 1
    sizes: tuple[int, ...] = ()

def build(config, spec, settings):
    return parts.replay_learner(config.override({"expert.updates": settings.updates}), spec)

parts.register_method("swept", build, settings=Settings)
get_config = lambda: oddl_jax.get_config("split_digits", {"method": "swept"})
"""


def fake_run(folder, accuracy, **changes):
    settings = get_config("split_digits", changes).flat()
    folder.mkdir(parents=True)
    record = {"format_version": 4, "settings": settings, "schema": {}, "data": {"fingerprint": "0"}}
    (folder / "config.json").write_text(json.dumps(record))
    curve = [{"kind": "evaluation", "samples": rows, "accuracy": accuracy * rows / 20} for rows in (10, 20)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in curve))
    (folder / "results.json").write_text(json.dumps({"accuracy": accuracy, "backward_transfer": -1.0}))


@pytest.fixture
def runs(tmp_path):
    for seed, accuracy in enumerate([90.0, 92.0, 94.0]):
        fake_run(tmp_path / f"a/{seed}", accuracy, method="replay", seed=seed, memory=1000)
    fake_run(tmp_path / "b/small", 80.0, method="replay", memory=50)
    fake_run(tmp_path / "b/named", 70.0, method="_$^{ <b>|", name="=A1&B_2")
    return tmp_path


def test_a_table_has_means_deviations_and_what_differs(runs, capsys):
    assert oddl("compare", runs / "a", runs / "b", runs / "a/0") == 0
    assert capsys.readouterr().out.splitlines()[3:] == [
        "| split_digits | replay | memory=50 | 1 | 80.00 | −1.00 |",
        "| split_digits | replay | memory=1000 | 3 | 92.00 ± 2.00 | −1.00 ± 0.00 |",
    ]


def test_each_form_keeps_names_as_text(runs):
    for name in ("t.csv", "t.md", "t.tex", "t.HTML"):
        assert oddl("compare", f"--workdir={runs}/a", f"--workdir={runs}/b", f"--output={runs / name}") == 0
    table = pd.read_csv(runs / "t.csv")
    assert table.config[0] == "'=A1&B_2" and table.accuracy.tolist() == [70, 80, 92] and table.accuracy_std[2] == 2
    assert r"\<b>\|" in (runs / "t.md").read_text()
    assert all(text in (runs / "t.tex").read_text() for text in (r"=A1\&B\_2", r"92.00 $\pm$ 2.00", r"\bottomrule"))
    page = (runs / "t.HTML").read_text()
    assert page.count("data:image/png") == 2 and "&lt;b&gt;" in page and "<b>" not in page


def test_latex_has_plain_headers_the_best_in_bold_and_no_empty_column(runs):
    fake_run(runs / "a/finetune", 20.0, method="finetune", memory=1000)
    assert oddl("compare", runs / "a", f"--output={runs}/t.tex") == 0
    assert (runs / "t.tex").read_text().splitlines()[:6] == [
        r"\begin{tabular}{llrrr}",
        r"\toprule",
        r"Config & Method & Seeds & Accuracy & BWT \\",
        r"\midrule",
        r"split\_digits & finetune & 1 & 20.00 & $-$1.00 \\",
        r"split\_digits & replay & 3 & \textbf{92.00 $\pm$ 2.00} & $-$1.00 $\pm$ 0.00 \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_table_and_the_figure_compile_in_a_paper(runs):
    for name in ("table.tex", "curves.pdf"):
        assert oddl("compare", runs, f"--output={runs / name}") == 0
    body = r"\begin{document}\input{table}\includegraphics{curves}\end{document}"
    (runs / "paper.tex").write_text(r"\documentclass{article}\usepackage{booktabs,graphicx}" + body)
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=runs, check=True, stdin=subprocess.DEVNULL)
    assert (runs / "paper.pdf").exists()


@pytest.mark.long
def test_figures_have_a_columns_width_and_score_only_the_classes_seen(tmp_path, capsys):
    x, y = blobs(rows=100)
    data = {"x_train": x, "y_train": y, "x_test": x, "y_test": y}
    found = train(small_config("finetune", stream__order="split"), tmp_path / "run", data=data, quiet=True)
    records = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    curve = [record["accuracy_on_classes_seen"] for record in records if record["kind"] == "evaluation"]
    assert curve[0] > 90 and sum(curve) / 3 == pytest.approx(found["anytime_accuracy"])
    assert found["accuracy_task_incremental"] >= found["accuracy"] and found["forward_transfer"] == 0
    for name in ("curves.svg", "curves.pdf"):
        assert oddl("compare", tmp_path / "run", f"--output={tmp_path / name}") == 0
    assert "accuracy matrix of finetune" in capsys.readouterr().out
    assert all('width="234pt"' in (tmp_path / name).read_text() for name in ("curves.svg", "curves-2.svg"))
    assert "accuracy on classes seen (%)" in (tmp_path / "curves.svg").read_text()
    assert b"/Type3" not in (tmp_path / "curves.pdf").read_bytes()


def test_unfinished_and_repeated_runs_are_named(runs, capsys):
    (runs / "a/2/results.json").unlink()
    fake_run(runs / "a/again", 0.0, method="replay", memory=1000)
    assert oddl("compare", runs / "a") == 0
    printed = capsys.readouterr()
    assert "| 2 | 91.00" in printed.out and "has no results" in printed.err and "the seed of" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare", "one or more folders"),
        ("compare absent", "no such folder"),
        ("compare a --output=t.png", ".tex"),
        ("compare a --output=a/0/report.html", "belongs to a run"),
        ("sweep --methods=replay,nope", "unknown method"),
        ("sweep --vary=memory=5,-5", "memory must be at least"),
        ("sweep --vary=memory", "key=value"),
        ("sweep --vary=seed=1,2", "--seeds"),
        ("sweep --seeds=one", "whole numbers"),
        ("sweep --configs=sea,split_digits --methods=replay", "does not suit"),
        ("sweep --slurm=partition=gpu", "--launcher=slurm"),
        ("sweep --workdir=gs://bucket/runs", "Mount the bucket"),
    ],
)
def test_bad_input_is_refused_before_any_run(arguments, message, runs, capsys, monkeypatch):
    monkeypatch.chdir(runs)
    assert oddl(*arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in runs.iterdir()) == ["a", "b"]


def test_a_sweep_varies_an_own_setting_for_its_method_alone(tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").write_text(METHOD_FILE)
    started = []

    def failing_at_once(command, **options):
        started.append(command)
        return mock.Mock(returncode=1)

    monkeypatch.setattr(subprocess, "Popen", failing_at_once)
    sweep = ["sweep", f"--configs={tmp_path}/mine.py,split_mnist", f"--workdir={tmp_path}", *["--devices=cpu"] * 12]
    oddl(*sweep, "--methods=replay,swept", "--seeds=0,1", "--vary=swept.sizes=(1,2),(1, 2)", "--set=memory=7")
    workdirs = {word for command in started for word in command if word.startswith("--workdir=")}
    assert len(workdirs) == len(started) == 2 * (1 + 2) * 2
    assert {f"--method={tmp_path}/mine.py:swept", "--set=memory=7"} <= set(started[-1])
    assert oddl(*sweep, "--methods=replay", "--vary=swept.updates=1,2") == 1
    assert "not in this sweep" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.long
def test_a_sweep_runs_resumes_and_reports_a_failure(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(ROOT)
    (tmp_path / "mine.py").write_text(METHOD_FILE)
    sweep = ["sweep", f"--methods={tmp_path}/mine.py", "--devices=cpu,cpu", f"--workdir={tmp_path}/runs"]
    assert oddl(*sweep, "--vary=swept.updates=1") == 0
    first = tmp_path / "runs/split_digits-swept-swept.updates=1-0/results.json"
    written = first.stat().st_mtime_ns
    capfd.readouterr()
    assert oddl(*sweep, "--vary=swept.updates=1,0", "--seeds=0,1") == 1  # no updates is refused by the run itself
    printed = capfd.readouterr()
    assert "4 runs, of which 1 are finished" in printed.err and "2 of 4 runs did not finish" in printed.err
    assert "| swept |  | 2 |" in printed.out and "±" in printed.out and first.stat().st_mtime_ns == written


# Stand-ins for Slurm's commands, for an array of one job.
SLURM = {
    "sbatch": 'cp "$1" "$(dirname "$0")/submitted"\nSLURM_JOB_ID=7 bash "$1" &>/dev/null &\necho "Submitted job 7"',
    "srun": f'while [ "$1" != "{sys.executable}" ]; do shift; done\nexec "$@"',
    "sacct": 'printf "JobID|State|NodeList\\n7|RUNNING|here\\n"',
}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(ROOT)


def submit_without_running(folder, monkeypatch, options):
    """The batch script, and what the job would load."""
    import submitit

    (folder / "sbatch").write_text(f'#!/bin/bash\ncp "$1" {folder}/submitted\necho "Submitted job 7"\n')
    monkeypatch.setattr(submitit.helpers, "as_completed", lambda jobs, **options: [])
    list(launch.run_on_slurm([[str(folder)]], folder / "logs", options))
    return (folder / "submitted").read_text(), submitit.core.utils.DelayedSubmission.load(
        folder / "logs/7_submitted.pkl"
    )


@pytest.mark.parametrize(
    "limit, minutes",
    [(None, 1440), ("30", 30), ("5:01", 6), ("2:30:00", 150), ("1-2", 1560), ("1-2:30", 1590), ("0-0:1:30", 2)],
)
def test_submitit_knows_the_time_limit_and_no_option_is_written_twice(slurm, tmp_path, monkeypatch, limit, minutes):
    options = {"job_name": "mine", "nodes": "1", "open_mode": "append"} | ({"time": limit} if limit else {})
    script, job = submit_without_running(tmp_path, monkeypatch, options)
    names = [line.partition("=")[0] for line in script.splitlines() if line.startswith("#SBATCH")]
    assert len(names) == len(set(names)) and "--job-name=mine\n" in script
    assert f"--time={minutes}\n" in script and job._timeout_min == minutes


def test_an_endless_time_limit_is_taken_and_a_malformed_one_is_not(slurm, tmp_path, monkeypatch):
    script, job = submit_without_running(tmp_path, monkeypatch, {"time": "UNLIMITED"})
    assert "--time=0\n" in script and job._timeout_min > 10**6
    with pytest.raises(OddlError, match="time=2h: expected minutes"):
        submit_without_running(tmp_path, monkeypatch, {"time": "2h"})


# In place of `oddl train`: it takes a moment to save when it is told to stop.
SLOW_TO_SAVE = """
import signal, sys, time

def note(word):
    with open(sys.argv[1] + "/events", "a") as file:
        print(word, file=file)

def save(number, frame):
    signal.signal(number, signal.SIG_IGN)
    time.sleep(0.5)
    note("saved")
    sys.exit(128 + number)

signal.signal(signal.SIGTERM, save)
note("started")
time.sleep(120)
"""


@pytest.mark.slow
@pytest.mark.parametrize("signals", [["SIGUSR2"], ["SIGTERM", "SIGUSR2"]])
def test_a_preempted_run_saves_before_it_is_requeued(slurm, tmp_path, monkeypatch, signals):
    submit_without_running(tmp_path, monkeypatch, {})
    events = tmp_path / "events"
    events.touch()
    (tmp_path / "scontrol").write_text(f'#!/bin/bash\necho "$1" >>{events}\n')
    (tmp_path / "scontrol").chmod(0o755)
    script = f"""from oddl_jax.sweeps import launch
from submitit.core import submission
launch.TRAIN = {[sys.executable, "-c", SLOW_TO_SAVE]!r}
submission.process_job({str(tmp_path / "logs")!r})"""
    environment = os.environ | {"SLURM_JOB_ID": "7", "SUBMITIT_EXECUTOR": "slurm"}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, start_new_session=True) as job:
        for starts, name in enumerate(signals, 1):
            while events.read_text().count("started") < starts:
                assert job.poll() is None
                time.sleep(0.05)
            os.killpg(job.pid, signal.Signals[name])  # Slurm signals every process of the job
    assert events.read_text().split() == ["started", "saved"] * len(signals) + ["requeue"]
    assert not list(tmp_path.glob("logs/*result.pkl"))


@pytest.mark.slow
@pytest.mark.long
def test_a_sweep_through_sbatch(slurm, tmp_path):
    options = ["--launcher=slurm", "--slurm=partition=gpu", "--slurm=gpus_per_node=1", "--slurm=time=30"]
    assert oddl("sweep", "--methods=finetune", *options, f"--workdir={tmp_path}/runs") == 0
    submitted = (tmp_path / "submitted").read_text()
    assert all(f"#SBATCH --{option}\n" in submitted for option in ("partition=gpu", "gpus-per-node=1", "time=30"))
    assert results(tmp_path / "runs/split_digits-finetune-0")["method"] == "finetune"
