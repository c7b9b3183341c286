"""`oddl sweep` and `oddl compare`."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from oddl_jax.cli.commands import given_changes, items
from oddl_jax.errors import OddlError
from oddl_jax.files import local_path, write_text
from oddl_jax.settings.config import stored_config
from oddl_jax.storage import layout, provenance
from oddl_jax.sweeps import launch, table
from oddl_jax.sweeps.groups import Group, find_groups
from oddl_jax.sweeps.plan import Job, parse_assignments, plan


def _names_or_files(listings: Sequence[str]) -> list[str]:
    return list(map(os.path.expanduser, items(listings)))


def _seeds(listings: Sequence[str]) -> list[int]:
    try:
        return [int(seed) for seed in items(listings)] or [0]
    except ValueError:
        raise OddlError(f"--seeds takes whole numbers separated by commas, not {','.join(listings)!r}") from None


def _is_finished(job: Job) -> bool:
    """Only a run itself can tell whether a user's data is still the same, so such a run is always started."""
    if job.config.stream.path or not (job.workdir / layout.RESULTS).exists():
        return False
    return stored_config(layout.read_record(job.workdir)["settings"]) == job.config


def _launch(values: flags.FlagValues, jobs: list[Job], root: Path) -> Iterator[launch.Outcome]:
    data_dir = [f"--data_dir={values.data_dir}"] if values.data_dir else []
    runs = [[*job.arguments, *data_dir] for job in jobs]
    if values.launcher == "slurm":
        return launch.run_on_slurm(runs, root / "slurm", parse_assignments(values.slurm, "--slurm"))
    return launch.run_locally(runs, ",".join(values.devices).split(","))


def sweep(values: flags.FlagValues) -> None:
    if values.slurm and values.launcher != "slurm":
        raise OddlError("--slurm goes with --launcher=slurm")
    if values.devices and values.launcher != "local":
        raise OddlError("--devices is for this machine. On Slurm, ask for a GPU with --slurm=gpus-per-node=1")
    root = local_path(values.workdir or "runs/sweep")
    configs = _names_or_files(values.configs) or ["custom" if values.data else "split_digits"]
    methods = _names_or_files(values.methods)
    jobs = plan(configs, methods, _seeds(values.seeds), values.vary, given_changes(values), root)
    for job in jobs:
        provenance.check_method(job.workdir, job.config.method)
    pending = [job for job in jobs if not _is_finished(job)]
    print(f"{len(jobs)} runs, of which {len(jobs) - len(pending)} are finished", file=sys.stderr)

    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runs are stopped too
    try:
        outcomes = list(_launch(values, pending, root)) if pending else []
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    failed = [pending[index].workdir for index, has_finished in outcomes if not has_finished]
    if finished := [job.workdir for job in jobs if job.workdir not in failed]:
        print(table.as_markdown(find_groups(finished)), end="")
    if failed:
        listing = "".join(f"\n  {workdir}" for workdir in failed)
        raise OddlError(f"{len(failed)} of {len(jobs)} runs did not finish. The same command resumes them:{listing}")


def _as_page(groups: Sequence[Group]) -> str:
    from oddl_jax.report.comparison import comparison_page

    return comparison_page(groups)


_FORMS = {".csv": table.as_csv, ".md": table.as_markdown, ".tex": table.as_latex, ".html": _as_page}
_FIGURE_FORMS = (".pdf", ".svg")


def compare(values: flags.FlagValues, *folders: str) -> None:
    if not folders:
        raise OddlError("oddl compare needs one or more folders of runs")
    if values.output is None:
        print(table.as_markdown(find_groups(folders)), end="")
        return
    path = layout.output_path(values.output)
    if path.suffix.lower() in _FIGURE_FORMS:
        from oddl_jax.report.comparison import write_figures

        for file, title in write_figures(find_groups(folders), path).items():
            print(f"{title}: {file}")
        return
    if path.suffix.lower() not in _FORMS:
        raise OddlError(f"--output must end in one of {', '.join([*_FORMS, *_FIGURE_FORMS])}, which picks the form")
    write_text(path, _FORMS[path.suffix.lower()](find_groups(folders)))
    print(f"comparison: {path}")
