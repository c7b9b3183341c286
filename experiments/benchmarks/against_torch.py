"""Against Avalanche and eager PyTorch, each in a process of its own."""

import functools
import json
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from experiments.benchmarks import sizes
from experiments.benchmarks.timing import cold_and_warm, median_seconds, timed_process
from oddl_jax.data import image_sets, sources
from oddl_jax.kernels import discrepancy
from oddl_jax.kernels.stacks import Stack, map_stack, stack
from oddl_jax.learners import trainee
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Batch
from oddl_jax.settings import ExpertSettings
from oddl_jax.spec import Spec


def whole_process(peer_python: str) -> dict[str, Any]:
    data_dir = sources.resolve_data_dir(None)
    image_sets.load("mnist", data_dir)
    measured: dict[str, Any] = {
        method: cold_and_warm(["--config=split_mnist", f"--method={method}"]) for method in ("replay", "oddl_s2")
    }
    peer, printed = timed_process(
        [peer_python, "-m", "experiments.benchmarks.peer_avalanche", str(data_dir / "mnist.npz")]
    )
    return measured | {
        "avalanche": peer | {"accuracy": float(printed.split()[-1])},
    }


def _seconds(function: Any, *arguments: Any, repeats: int = 5) -> float:
    return median_seconds(lambda: jax.block_until_ready(function(*arguments)), repeats)


def _pixels(*shape: int) -> Array:
    return jax.random.randint(jax.random.PRNGKey(0), shape, 0, 256).astype(jnp.uint8)


def _resnet_update_seconds() -> float:
    settings = ExpertSettings(classifier="resnet18", width=20, average=0.0)
    model, key, rows = (
        ExpertModel(settings, Spec((32, 32, 3), 10), classifier=True, vae=False),
        jax.random.PRNGKey(0),
        sizes.RESNET_ROWS,
    )
    batch = Batch(_pixels(rows, 32, 32, 3), jnp.arange(rows) % 10, jnp.ones(rows, bool))
    start = jax.jit(lambda: trainee.start(model, model.meet(model.init(key), batch)))()
    updates = 4  # in a compiled loop, as in a run

    def loop(current: trainee.Trainee, rows: Batch) -> trainee.Trainee:
        return jax.lax.fori_loop(0, updates, lambda _, state: trainee.update(model, state, key, rows)[0], current)

    return _seconds(jax.jit(loop), start, batch, repeats=3) / updates


def kernels(peer_python: str) -> dict[str, dict[str, float]]:
    """Neither side uses cached outputs or screens experts: both do all the work."""
    model = ExpertModel(ExpertSettings(latents=sizes.LATENTS), Spec((28, 28, 1), 10), classifier=True, vae=True)
    expert = jax.jit(model.init)(jax.random.PRNGKey(0))

    @jax.jit
    def gaps(experts: Stack, probes: Array, own: Array, active: Expert, memory: Array) -> Array:
        by_active = model.classify(active, memory)

        def losses(frozen: Expert, generated: Array, classes: Array) -> tuple[Array, Array]:
            distance = discrepancy.class_distance
            return distance(classes, model.classify(active, generated)), distance(
                model.classify(frozen, memory), by_active
            )

        on_generated, on_memory = map_stack(losses, experts, probes, own)
        return discrepancy.discrepancy(on_generated, on_memory, jnp.ones(len(memory), bool))

    bounds = jax.jit(lambda experts, x, noise: map_stack(functools.partial(model.iwelbo, x=x, noise=noise), experts))
    noise, ours = jax.random.normal(jax.random.PRNGKey(0), (sizes.SAMPLES, 1, sizes.LATENTS)), {}
    for count in sizes.EXPERTS:
        experts = stack([expert] * count)
        probes, own = (
            _pixels(experts.capacity, sizes.PROBES, 28, 28, 1),
            jnp.zeros((experts.capacity, sizes.PROBES), int),
        )
        ours[f"discrepancy {count}"] = _seconds(gaps, experts, probes, own, expert, _pixels(sizes.MEMORY, 28, 28, 1))
        ours[f"IWELBO {count}"] = _seconds(bounds, experts, _pixels(sizes.SCORED_ROWS, 28, 28, 1), noise, repeats=3)
    ours["ResNet update"] = _resnet_update_seconds()
    theirs = json.loads(timed_process([peer_python, "-m", "experiments.benchmarks.peer_torch"])[1])
    return {name: {"ours": ours[name], "torch": theirs[name]} for name in sorted(ours)}
