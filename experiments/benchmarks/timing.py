"""Clocks. Imports nothing of JAX, so the peers' scripts can use it too."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent.parent
# A process inherits its parent's peak memory, so a small one stands in between.
_LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def seconds_of(work: Callable[[], Any]) -> float:
    """`work` must wait for its own result."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def timed_process(command: list[str], environment: dict[str, str] | None = None) -> tuple[dict[str, float], str]:
    """Its seconds and peak memory, and what it printed."""
    compileall.compile_dir(ROOT / "oddl_jax", quiet=1)  # as pip has done for the peers
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *command],
        cwd=ROOT,
        env=os.environ | (environment or {}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    printed, _, kilobytes = done.stdout.rstrip().rpartition("\n")
    return {"seconds": time.perf_counter() - started, "peak_mb": int(kilobytes) / 1024}, printed


def timed_run(
    arguments: list[str], compilation_cache: str, environment: dict[str, str] | None = None
) -> dict[str, float]:
    """`oddl train` as a whole process, in a new workdir. With the cache "", all is compiled afresh."""
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "experiments.main", *arguments, f"--workdir={workdir}", "--quiet"]
        measured, _ = timed_process(command, {"JAX_COMPILATION_CACHE_DIR": compilation_cache} | (environment or {}))
        results = json.loads((Path(workdir) / "results.json").read_text())
    return measured | {key: results[key] for key in ("accuracy", "state_bytes") if key in results}


def cold_and_warm(arguments: list[str]) -> dict[str, dict[str, float]]:
    """With an empty compilation cache, then with the one that this left."""
    with tempfile.TemporaryDirectory() as cache:
        return {state: timed_run(arguments, cache) for state in ("cold", "warm")}
