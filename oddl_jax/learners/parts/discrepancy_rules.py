"""The paper's expansion rules: Eq. 30 with labels, Eq. 37 without (Ye and Bors 2025)."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels import discrepancy
from oddl_jax.kernels.stacks import map_stack
from oddl_jax.learners import memory
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Batch
from oddl_jax.learners.parts.contracts import ExpansionRule, Frozen, Scene, Verdict, Watch
from oddl_jax.settings import MixtureSettings

RECONSTRUCTED_ROWS = 128


def classifier_discrepancy(settings: MixtureSettings) -> ExpansionRule:
    def measure(scene: Scene) -> Array:
        assert scene.comparison is not None
        return discrepancy.discrepancy(*scene.comparison, scene.memory.filled)

    return _threshold_rule(settings, measure)._replace(compares=True)


def reconstruction_discrepancy(settings: MixtureSettings, model: ExpertModel) -> ExpansionRule:
    def measure(scene: Scene) -> Array:
        rows = memory.draw(scene.memory, scene.key, RECONSTRUCTED_ROWS)
        by_active = model.reconstruct(scene.active, rows.x)

        def losses(frozen: Frozen) -> tuple[Array, Array]:
            distance = discrepancy.reconstruction_distance
            return (
                distance(frozen.probe_outputs, model.reconstruct(scene.active, frozen.probes)),
                distance(model.reconstruct(frozen.expert, rows.x), by_active),
            )

        on_generated, on_memory = map_stack(losses, scene.frozen)
        return discrepancy.discrepancy(on_generated, on_memory, rows.mask)

    return _threshold_rule(settings, measure)


def _threshold_rule(settings: MixtureSettings, measure: Callable[[Scene], Array]) -> ExpansionRule:
    """Checks when the memory fills, then every `check_every` rows. Its state is the rows left to wait."""

    def watch(wait: Array, active: Expert, batch: Batch, stored: memory.Memory) -> tuple[Array, Watch]:
        wait = jnp.maximum(wait - batch.mask.sum(), 0)
        return wait, Watch(review=(wait == 0) & (stored.offered + batch.mask.sum() >= stored.capacity))

    def decide(wait: Array, scene: Scene) -> tuple[Array, Verdict]:
        verdict = Verdict(*discrepancy.expansion_test(measure(scene), scene.frozen.valid, settings.threshold))
        return jnp.int32(settings.check_every), verdict

    return ExpansionRule(lambda: jnp.int32(0), watch, decide)
