"""Starting runs: each in a process on this machine, or as a Slurm array."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from oddl_jax.errors import OddlError

TRAIN = [sys.executable, "-m", "oddl_jax", "train", "--quiet"]
POLL_SECONDS = 0.2
Arguments = Sequence[str]
Outcome = tuple[int, bool]  # a run's place in the list, and whether it finished


def _environment(device: str) -> dict[str, str]:
    placement = {"": {}, "cpu": {"JAX_PLATFORMS": "cpu"}}.get(device, {"CUDA_VISIBLE_DEVICES": device})
    return os.environ | placement


def run_locally(runs: Sequence[Arguments], devices: Sequence[str]) -> Iterator[Outcome]:
    """One run at a time on each device: a GPU's number, `cpu`, or empty for whatever JAX finds.

    If this is interrupted, the runs under way are told to save and stop.
    """
    queued = list(enumerate(runs))
    free = list(devices)
    running: dict[subprocess.Popen, tuple[int, str]] = {}
    try:
        while queued or running:
            while queued and free:
                index, arguments = queued.pop(0)
                device = free.pop(0)
                print(f"[{index + 1}/{len(runs)}] oddl train {shlex.join(arguments)}", file=sys.stderr, flush=True)
                process = subprocess.Popen([*TRAIN, *arguments], env=_environment(device), stdout=subprocess.DEVNULL)
                running[process] = index, device
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                index, device = running.pop(process)
                free.append(device)
                yield index, process.returncode == 0
    finally:
        for process in running:
            process.terminate()
        for process in running:
            process.wait()


class _SlurmRun:
    """submitit requeues a callable that has `checkpoint` when it is pre-empted or out of time. The run then resumes."""

    def __call__(self, arguments: Arguments) -> None:
        subprocess.run([*TRAIN, *arguments], check=True)

    def checkpoint(self, arguments: Arguments) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self, arguments)


def run_on_slurm(runs: Sequence[Arguments], log_folder: Path, options: Mapping[str, str]) -> Iterator[Outcome]:
    """Submits one array, and waits for it. `options` are those of `sbatch`, such as `{"partition": "gpu"}`."""
    try:
        import submitit
    except ImportError:
        raise OddlError("--launcher=slurm needs the `slurm` extra: pip install submitit") from None
    sbatch_options = {"time": "24:00:00"} | {key.replace("_", "-"): value for key, value in options.items()}
    try:
        executor = submitit.SlurmExecutor(log_folder)
        executor.update_parameters(job_name="oddl", additional_parameters=sbatch_options)
        jobs = executor.map_array(_SlurmRun(), runs)
    except RuntimeError as error:  # no Slurm here, or sbatch refused
        raise OddlError(f"could not submit to Slurm: {error}") from None
    print(f"submitted {len(jobs)} runs, which go on if this command stops. Logs: {log_folder}", file=sys.stderr)
    for job in submitit.helpers.as_completed(jobs, poll_frequency=2):
        yield jobs.index(job), job.exception() is None
