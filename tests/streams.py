"""A run's data, before anything is learned. Each of the `changes` is a key under `stream`."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from oddl_jax import OddlError, get_config, train
from oddl_jax.data import sources


def config_of(name, changes):
    return get_config(name, {f"stream.{key}": value for key, value in changes.items()})


def open_stream(data=None, seed=0, *, config="custom", data_dir=None, schema=None, **changes):
    """The rows as a learner would get them. To see them through `train` would take a compilation for each case."""
    return sources.open_stream(config_of(config, changes).stream, seed, data_dir, schema, data=data)


def rows_of(stream, offset=0):
    return tuple(map(np.concatenate, zip(*stream.read(offset), strict=True)))


def assert_refused(message, data=None, *, config="custom", data_dir=None, **changes):
    """Training stops with this message, and leaves no workdir."""
    with tempfile.TemporaryDirectory() as folder:
        with pytest.raises(OddlError, match=message):
            train(config_of(config, changes), Path(folder, "run"), data=data, data_dir=data_dir, quiet=True)
        assert not Path(folder, "run").exists()
