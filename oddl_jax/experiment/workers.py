"""A pool of worker processes on Ray, on this machine or on a cluster."""

import collections
import contextlib
import functools
import importlib.util
import ipaddress
import logging
import os
import socket
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import jax

from oddl_jax.errors import OddlError, warn
from oddl_jax.kernels.compiling import keep_compiled_code

RETRIES = 5  # of a task whose worker dies
TASKS_AHEAD = 2  # for each worker, so that none waits for the next
CONNECT_SECONDS = 10
STORE_BYTES_PER_WORKER = 2**29
_ON_A_CPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}  # a worker asks Ray for no accelerator
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, on any system: listen on the loopback address alone
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Even with the statistics off, Ray asks cloud metadata services where it is. A proxy without a host fails any request.
_WITHOUT_HTTP = {"http_proxy": "http://", "no_proxy": "127.0.0.1,localhost"}


@contextlib.contextmanager
def local_ray(cpus: int) -> Iterator[Any]:
    """Runs a private Ray that contacts no other machine, and yields its context."""
    for_workers = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in _WITHOUT_HTTP}
    keep_compiled_code()
    if cache := jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        for_workers |= {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}
    with contextlib.ExitStack() as held:
        held.enter_context(mock.patch.dict(os.environ, _PRIVATE))
        with mock.patch.dict(os.environ, _WITHOUT_HTTP), warnings.catch_warnings():
            import ray

            if not ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
                raise OddlError(
                    "ray was imported earlier, and would now listen on the network. Import it later, or set "
                    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 first, or start the workers' Ray yourself with ray.init"
                )
            warnings.filterwarnings("ignore", "os.fork")  # JAX warns of it, but each child starts another program
            held.callback(ray.shutdown)
            context = ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                object_store_memory=STORE_BYTES_PER_WORKER * min(cpus, 4),
                runtime_env={"env_vars": for_workers},
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        yield context


def _check_reachable(address: str) -> None:
    """Ray itself would try for many minutes."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdecimal() or int(port) >= 2**16:
        raise OddlError(f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise OddlError(f"no Ray cluster answers at {address}: {error}") from None


def _cluster_cpus() -> int:
    """Those of the Ray that this process has joined, if any. Only `local_ray` may be the first to import it."""
    ray = sys.modules.get("ray")
    return int(ray.cluster_resources().get("CPU", 0)) if ray and ray.is_initialized() else 0


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Workers(contextlib.ExitStack):
    """A local Ray starts only when there is work. Tasks must be pure, since those of a lost worker run again.

    Args:
      count: the number of workers. On a cluster, None is one for each CPU.
      address: a cluster's. Without one, the Ray that this process has joined is used, or else a local one.
    """

    def __init__(self, count: int | None, address: str | None) -> None:
        if count is not None and (type(count) is not int or count < 1):
            raise OddlError(f"--workers must be a whole number of at least 1, not {count!r}")
        if importlib.util.find_spec("ray") is None:
            raise OddlError("--workers and --ray need the `ray` extra: pip install 'oddl_jax[ray]'")
        super().__init__()
        if address:
            self._connect(address)
        cpus = _cluster_cpus()
        self.count = count or max(cpus, 1)
        # On a cluster with spare CPUs, the tasks ahead would start at once.
        self._most_running = self.count * (1 if cpus > self.count else TASKS_AHEAD)
        if address and self.count > cpus:
            warn(f"the cluster has only {cpus} CPUs for the {self.count} workers")

    def map(self, function: Callable[..., Any], tasks: Iterable[tuple]) -> Iterator[Any]:
        """`function(*task)` for each task, in order. Tasks are drawn only a few ahead of the results."""
        running: collections.deque = collections.deque()
        for task in tasks:
            running.append(self._remote_call.remote(function, *task))
            if len(running) >= self._most_running:
                yield self._result(running.popleft())
        while running:
            yield self._result(running.popleft())

    def _connect(self, address: str) -> None:
        _check_reachable(address)
        import ray

        if ray.is_initialized():
            raise OddlError("this process has joined a Ray cluster already. To use that one, give only `workers`")
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, ImportError, ray.exceptions.RayError) as error:
            raise OddlError(f"could not join the Ray cluster at {address}: {str(error)[:300]}") from None
        self.callback(ray.shutdown)

    @functools.cached_property
    def _remote_call(self) -> Any:
        """A task and not an actor, which would wait for ever for the CPU of a lost node."""
        import ray

        if not ray.is_initialized():
            self.enter_context(local_ray(self.count))
        return ray.remote(max_retries=RETRIES, runtime_env={"env_vars": _ON_A_CPU})(_call)

    def _result(self, reference: Any) -> Any:
        import ray

        try:
            return ray.get(reference)
        except ray.exceptions.RayError as error:
            cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else None
            if isinstance(cause, OddlError):
                raise cause from None  # without the traceback that Ray adds to its message
            raise OddlError(
                f"a worker failed ({repr(cause) if cause else type(error).__name__:.300}). "
                "Each needs oddl_jax, the encoder and enough memory. The same command resumes"
            ) from error
