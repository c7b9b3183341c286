import subprocess
import sys

import pytest
from helpers import ROOT

from experiments import figures, publish, records, staleness, suites, tables
from experiments.benchmarks import report
from oddl_jax import get_config
from oddl_jax.settings.presets import resolve_method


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


RUN = suites.setup("split_cifar10", "replay")


def record_of(run, seed=0, **changes):
    settings = get_config(run.config, run.changes).flat()
    return {"command": run.command(seed), "seed": seed, "commit": "abc1234", **staleness.definition(settings)} | changes


def test_a_record_is_current_whatever_its_method_does_not_read():
    assert records.select([record_of(RUN)], RUN) == [record_of(RUN)]
    assert record_of(RUN)["settings"] == record_of(RUN.changed({"gate.filters": 8, "run.evaluations": 3}))["settings"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"commit": "abc1234-dirty"}, "uncommitted"),
        ({"revision": 0}, "revised"),
        ({"settings": record_of(RUN.changed({"expert.norm": "example"}))["settings"]}, "changed: expert.norm |"),
        ({"settings": record_of(RUN.changed({"stream.fraction": 0.5}))["settings"]}, "changed: stream.fraction |"),
    ],
)
def test_a_stale_record_leaves_the_tables_and_is_listed_until_it_is_replaced(changes, reason):
    old = record_of(RUN, **changes)
    assert tables.runs_of([old], RUN) == []
    assert RUN.command(0) in tables.stale([old]) and reason in tables.stale([old])
    assert tables.runs_of([old, record_of(RUN)], RUN) == [record_of(RUN)]
    assert tables.stale([old, record_of(RUN)]) == tables.NONE_FOUND_STALE


def test_the_docs_count_the_records_that_were_stamped_after_they_ran():
    assert "1 of the 2 records" in tables.stamped_later([record_of(RUN), record_of(RUN, commit="5ae2c0c")])


def test_every_table_of_runs_stands_on_exactly_one_page():
    text = "".join(publish.fresh_pages().values())
    assert {text.count(f"<!-- table: {name} -->") for name in tables.all_tables([])} == {1}


def test_the_ranking_orders_by_accuracy_and_marks_times_from_another_processor():
    def run(method, seed, cpu, accuracy, seconds):
        setup = suites.setup("split_mnist", method)
        return record_of(setup, seed, cpu=cpu, accuracy=accuracy, seconds=seconds, state_bytes=9e6)

    recorded = [run("replay", 0, "fast", 70, 10), run("derpp", 1, "fast", 92, 20), run("gdumb", 0, "fast", 60, 10)]
    recorded += [run("derpp", 0, "slow", 90, 70), run("mir", 0, "slow", 80, 50)]
    first, second = tables.ranking(recorded).splitlines()[2:4]
    assert first.startswith("| `derpp` | 91.0 ± 1.4 (2) | 20 | 9 | not run |")
    assert second.startswith("| `mir` | 80.0 | 50† | 9 | not run |")


def test_published_benchmarks_come_from_clean_commits():
    assert [name for name, entry in report.load().items() if entry["commit"].endswith(staleness.DIRTY)] == []


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.thorough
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
    stored = tmp_path / "r.jsonl"
    stored.write_text(stored.read_text().replace('"revision":1', '"revision":0', 1))
    subprocess.run(command, cwd=ROOT, check=True)
    assert [record["seed"] for record in records.load(stored)] == [1, 0, 1]
