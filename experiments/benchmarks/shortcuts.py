"""Each piece of code that departs from the plain way for speed, timed with and without it.

Each timing is a process of its own: python -m experiments.benchmarks.shortcuts NAME with|without
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import oddl_jax
from experiments.benchmarks.timing import seconds_of, timed_process

ROUNDS = 3
Work = Callable[[], Any]


def _images(count: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.integers(0, 256, (count, 28, 28), np.uint8), random.integers(0, 4, count)


def _table(count: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).normal(size=(count, 8))
    return x, x[:, 0] * x[:, 1] > 0


def _warm(work: Work) -> Work:
    work()
    return work


def quick_compile(is_used: bool) -> Work:
    def work() -> None:
        with tempfile.TemporaryDirectory() as workdir:
            oddl_jax.train(oddl_jax.get_config("split_digits", {"run.quick_compile": is_used}), workdir, quiet=True)

    return work


def _one_row_at_a_time() -> None:
    model = oddl_jax.DriftClassifier()
    for row, label in zip(*(column.tolist() for column in _table(500)), strict=True):
        model.predict_one(dict(enumerate(row)))
        model.learn_one(dict(enumerate(row)), label)


def one_kernel(is_used: bool) -> Work:
    import jax

    def as_usual(function: Callable) -> Callable:
        return jax.jit(function, static_argnums=0, donate_argnums=1)

    if not is_used:
        mock.patch("oddl_jax.kernels.devices.jit_as_one_kernel", as_usual).start()
    return _warm(_one_row_at_a_time)


def row_stepper(is_used: bool) -> Work:
    if not is_used:
        mock.patch("oddl_jax.model.row_by_row.can_step", lambda trainer: False).start()
    return _warm(_one_row_at_a_time)


def convolutions(is_used: bool) -> Work:
    import flax.linen as nn

    from oddl_jax import parts

    class Cnn(nn.Module):
        @nn.compact
        def __call__(self, x: Any, train: bool) -> Any:
            for width in (8, 16):
                x = nn.relu(nn.Conv(width, (3, 3), 2)(x))
            return x.reshape(len(x), -1)

    def build(config: Any, spec: parts.Spec) -> parts.Learner:
        return parts.replay_learner(config, spec, model=parts.expert_model(config, spec, backbone=Cnn(), vae=False))

    if not is_used:
        mock.patch("oddl_jax.kernels.devices.is_slow_in_a_loop", lambda jaxpr: False).start()
    parts.register_method("cnn", build)
    model = oddl_jax.OnlineClassifier("cnn")
    return _warm(lambda: model.partial_fit(*_images(1500)))


SHORTCUTS: dict[str, tuple[Callable[[bool], Work], str, str]] = {
    "quick_compile": (quick_compile, "`run.quick_compile`", "`split_digits`, with compiling"),
    "one_kernel": (one_kernel, "The drift step as one kernel", "`predict_one` and `learn_one` on 500 rows"),
    "row_stepper": (row_stepper, "A compiled step for single rows", "`predict_one` and `learn_one` on 500 rows"),
    "convolutions": (convolutions, "Convolutions outside the compiled loop", "a user's CNN on 1,500 images"),
}


def _seconds(name: str, side: str) -> float:
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-m", __spec__.name, name, side]
        return float(timed_process(command, {"JAX_COMPILATION_CACHE_DIR": empty})[1])


def measure() -> list[dict[str, Any]]:
    """The two sides take turns, and each gives its median."""
    measured = []
    for name, (_, shortcut, work) in SHORTCUTS.items():
        rounds = [(_seconds(name, "with"), _seconds(name, "without")) for _ in range(ROUNDS)]
        with_it, without = map(statistics.median, zip(*rounds, strict=True))
        measured.append({"shortcut": shortcut, "work": work, "with": with_it, "without": without})
    return measured


if __name__ == "__main__":
    print(seconds_of(SHORTCUTS[sys.argv[1]][0](sys.argv[2] == "with")))
