"""What each command does with its flags."""

import atexit
import contextlib
import gc
import logging
import os
from pathlib import Path
from typing import Any

from absl import flags

from oddl_jax.errors import OddlError
from oddl_jax.presets import get_config, resolve_method
from oddl_jax.report.summary import summary_rows
from oddl_jax.settings import Config


def _changes(values: flags.FlagValues) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for assignment in values.set:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise OddlError(f"--set takes dotted.key=value, not {assignment!r}")
        changes[key.strip()] = value
    given = {
        "method": values.method,
        "seed": values.seed,
        "stream.path": values.data,
        "stream.target": values.target,
    }
    return changes | {key: value for key, value in given.items() if value is not None}


def _start_jax() -> None:
    """Keeps compiled code between runs, unless the user has chosen a place for it."""
    # Importing and tracing make many lasting objects. Searching them for garbage adds a second to a run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    import jax

    from oddl_jax.data.sources import cache_home

    logging.getLogger("absl").setLevel(logging.ERROR)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a read-only home only costs time
            (cache_home() / "compiled").mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache_home() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _training_config(values: flags.FlagValues) -> Config:
    """With --continue_from, the earlier run's settings are the defaults."""
    config = get_config(values.config or ("custom" if values.data else "split_digits"))
    if values.continue_from:
        from oddl_jax.run.workdir import Workdir

        earlier = Workdir(values.continue_from).read_config()
        order = "drift" if earlier.stream.order == "drift" else "file"
        config = earlier.override({"stream.order": order, "stream.path": "", "stream.fraction": 1.0})
    return resolve_method(config.override(_changes(values)))


def train(values: flags.FlagValues) -> None:
    config = _training_config(values)
    if values.coordinator and not values.shard:
        raise OddlError("--coordinator goes with --shard")
    _start_jax()
    from oddl_jax.run import processes, training

    processes.join(values.coordinator)
    workdir = values.workdir or f"runs/{config.name}-{config.method}-{config.seed}"
    options: dict[str, Any] = {name: values[name].value for name in ("data_dir", "continue_from", "shard", "quiet")}
    results = training.train(config, workdir, **options)
    if processes.is_leader():
        for name, value in [*summary_rows(results), ("results", Path(workdir) / "results.json")]:
            print(f"{name:36}{value}")


def _register_methods(values: flags.FlagValues) -> None:
    """A config file may define its own method. It runs only when named, never from a workdir."""
    if values.config:
        get_config(values.config)
    _start_jax()


def predict(values: flags.FlagValues) -> None:
    _register_methods(values)
    from oddl_jax.cli.predictions import write_predictions
    from oddl_jax.run import processes

    with processes.all_devices(values.shard):
        rows = write_predictions(Path(values.workdir), _changes(values), Path(values.output), values.data_dir)
    print(f"{rows:,} predictions: {values.output}")


def report(values: flags.FlagValues) -> None:
    _register_methods(values)
    from oddl_jax.report.page import write_report

    print(f"report: {write_report(values.workdir)}")
