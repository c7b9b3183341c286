"""Clocks. Imports nothing of JAX, so the peers' scripts can use it too."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent.parent


def median_seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    """After one call to warm up. `work` must wait for its own result."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def timed_process(command: list[str], environment: dict[str, str] | None = None) -> tuple[dict[str, float], str]:
    """Its seconds and peak memory, and what it printed."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, cwd=ROOT, env=os.environ | (environment or {}), stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, command)
        output.seek(0)
        return {"seconds": time.perf_counter() - started, "peak_mb": usage.ru_maxrss / 1024}, output.read()


def timed_run(arguments: list[str], compilation_cache: str) -> dict[str, float]:
    """`oddl train` as a whole process, in a new workdir."""
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "experiments.main", *arguments, f"--workdir={workdir}", "--quiet"]
        measured, _ = timed_process(command, {"JAX_COMPILATION_CACHE_DIR": compilation_cache})
        results = json.loads((Path(workdir) / "results.json").read_text())
    return measured | {key: results[key] for key in ("accuracy", "state_bytes") if key in results}


def cold_and_warm(arguments: list[str]) -> dict[str, dict[str, float]]:
    """With an empty compilation cache, then with the one that this left."""
    with tempfile.TemporaryDirectory() as cache:
        return {state: timed_run(arguments, cache) for state in ("cold", "warm")}
