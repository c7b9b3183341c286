"""Running on several devices and processes. Each process computes the same state; the first writes it."""

import contextlib
import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from oddl_jax.kernels.devices import AXIS


def join(coordinator: str) -> None:
    """Joins other processes: "auto" on a TPU pod or Slurm, else HOST:PORT with the two variables below."""
    if coordinator == "auto":
        jax.distributed.initialize()
    elif coordinator:
        count, index = int(os.environ.get("ODDL_NUM_PROCESSES", 1)), int(os.environ.get("ODDL_PROCESS_ID", 0))
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )


def all_devices(enabled: bool) -> contextlib.AbstractContextManager[Any]:
    """A context in which kernels spread their work over every device of every process."""
    if not enabled or jax.device_count() == 1:
        return contextlib.nullcontext()
    return jax.set_mesh(jax.sharding.Mesh(np.array(jax.devices()), (AXIS,)))


def is_leader() -> bool:
    return jax.process_index() == 0


def anyone(flag: bool) -> bool:
    """Whether the flag is set in any process. All must call it, so it is also a barrier."""
    if jax.process_count() == 1:
        return flag
    with jax.set_mesh(None):
        return bool(multihost_utils.process_allgather(np.array(flag)).any())
