"""What each command on one run does with its flags."""

import logging
from collections.abc import Sequence
from typing import Any

from absl import flags

from oddl_jax.errors import OddlError
from oddl_jax.files import local_path
from oddl_jax.report.summary import summary_rows
from oddl_jax.settings.config import Config, StreamSettings, as_given
from oddl_jax.settings.presets import get_config, load_method, reading_of, resolve_method, with_changes
from oddl_jax.storage import layout
from oddl_jax.sweeps.plan import parse_assignments

SHORTHANDS = {
    "data": "stream.path",
    "test_data": "stream.test_path",
    **{name: f"stream.{name}" for name in ("target", "encoder")},
    **{name: f"decision.{name}" for name in ("positive", "threshold", "alert_budget")},
}


def given_changes(values: flags.FlagValues) -> dict[str, Any]:
    """The settings that `--set` and its shorthands state."""
    shorthands = {key: values[flag].value for flag, key in SHORTHANDS.items() if values[flag].present}
    return parse_assignments(values.set, "--set") | shorthands


def items(listings: Sequence[str]) -> list[str]:
    """The distinct entries of a repeatable flag whose values are separated by commas."""
    return list(dict.fromkeys(entry.strip() for listing in listings for entry in listing.split(",") if entry.strip()))


def register_own_methods(values: flags.FlagValues) -> None:
    """A user's file runs only when a flag names it, never from a workdir."""
    if values.config:
        get_config(values.config)
    if values.method:
        load_method(values.method)


def start_jax(coordinator: str | None = None) -> None:
    """Settings of the whole process, which the library must leave to its caller."""
    import jax

    from oddl_jax.core import processes

    logging.getLogger("absl").setLevel(logging.ERROR)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    processes.join(coordinator)
    jax.devices()  # no command forks, so a model need not be read by another process


def prepare_to_open(values: flags.FlagValues) -> None:
    register_own_methods(values)
    start_jax()


def continued_config(earlier_run: str) -> Config:
    """The earlier run's settings, for rows in file order."""
    from oddl_jax.storage.workdir import Workdir

    earlier = Workdir(earlier_run).read_config()
    order = "drift" if earlier.stream.is_prequential else "file"
    of_its_rows = stream_defaults("path", "test_path", "sheet", "domain", "fraction", "validation")
    return as_given(earlier.override(of_its_rows | {"stream.order": order}))


def stream_defaults(*names: str) -> dict[str, Any]:
    return {f"stream.{name}": getattr(StreamSettings, name) for name in names}


def _training_config(values: flags.FlagValues) -> Config:
    changes = given_changes(values)
    for_data = "drift" if changes.get("stream.task") == "regression" else "custom"
    config = get_config(values.config or (for_data if values.data else "split_digits"))
    if values.method is not None:
        changes["method"] = load_method(values.method)
    if values.seed is not None:
        changes["seed"] = values.seed
    if values.continue_from:
        config = continued_config(values.continue_from)
    return resolve_method(with_changes(config, changes))


def train(values: flags.FlagValues) -> None:
    config = _training_config(values)
    if values.coordinator and not values.shard:
        raise OddlError("--coordinator goes with --shard")
    workdir = local_path(values.workdir or f"runs/{config.name}-{config.method}-{config.seed}")
    start_jax(values.coordinator)
    from oddl_jax.core import processes
    from oddl_jax.experiment import training

    names = ("data_dir", "continue_from", "shard", "workers", "ray", "quiet")
    options: dict[str, Any] = {name: values[name].value for name in names}
    results = training.train(config, workdir, **options)
    if processes.is_leader():
        for name, value in [*summary_rows(results), ("results", workdir / layout.RESULTS)]:
            print(f"{name:36}{value}")


def inspect(values: flags.FlagValues) -> None:
    """With --workdir, the table is read as that model would read it."""
    from oddl_jax.cli import inspection

    schema = None
    config = get_config(values.config or "custom")
    if values.workdir:
        from oddl_jax.storage.workdir import Workdir

        schema = Workdir(values.workdir).read_schema()
        config = continued_config(values.workdir)
    print(inspection.inspect(reading_of(with_changes(config, given_changes(values))), schema))


def report(values: flags.FlagValues) -> None:
    prepare_to_open(values)
    from oddl_jax.report.page import write_report

    print(f"report: {write_report(values.workdir)}")
