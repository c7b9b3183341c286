"""ODDL's mixture with adapters as its experts, each of which learns a row once.

Rows wait until two windows of them have come. So a change is placed at its row, with a whole window after it as
evidence, before any adapter is trained on the rows that follow it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core import memory
from oddl_jax.core.batch import Batch
from oddl_jax.experts.adapters import AdapterModel
from oddl_jax.kernels import trees
from oddl_jax.kernels.stacks import Stack
from oddl_jax.methods.oddl.contracts import ExpansionRule, FrozenExpert, Initialiser, Router, Verdict, Watch
from oddl_jax.methods.oddl.mixture import Mixture, MixtureState, Notes
from oddl_jax.methods.oddl_lora import experts
from oddl_jax.methods.oddl_lora.experts import AdapterExpert, Trainee
from oddl_jax.settings.config import Config


class AdapterMixture(Mixture):
    """Its memory holds the waiting rows."""

    def __init__(
        self, config: Config, model: AdapterModel, rule: ExpansionRule, initialiser: Initialiser, router: Router
    ) -> None:
        super().__init__(rule, initialiser, router, config.mixture.max_experts)
        self.model = model
        self.window = config.adapter.window
        self.capacity = 2 * self.window + config.stream.batch_size - 1
        self._observe = jax.jit(functools.partial(experts.observe, model.spec))

    def start(self, key: Array) -> dict[str, Any]:
        trainee = self._trainee(experts.untrained(self.model.spec, self.model.init(key)))
        return {"trainee": trainee, "memory": memory.empty_memory(self.capacity, self.model.spec)}

    def receive(
        self, live: MixtureState, keys: Array, batch: Batch, learnable: Array, request: Watch
    ) -> tuple[MixtureState, dict[str, Array]]:
        waiting = memory.append(live.memory, batch._replace(mask=learnable))
        return live._replace(memory=waiting, review_due=live.review_due | (waiting.offered >= 2 * self.window)), {}

    def settle(self, live: MixtureState, verdict: Verdict) -> tuple[MixtureState, Notes]:
        waiting = int(live.memory.offered)
        own_rows = min(int(np.asarray(verdict.start)), waiting) if verdict.expand else waiting - self.window
        return self._learn(live, own_rows)

    def frozen(self, live: MixtureState) -> FrozenExpert:
        return trees.copy(FrozenExpert._make([live.trainee.best, None, None, live.rule]))

    def without_rows(self, expert: AdapterExpert) -> AdapterExpert:
        return experts.untrained(self.model.spec, expert.adapter)

    def restart(self, live: MixtureState, expert: AdapterExpert) -> MixtureState:
        return self._learn(live._replace(trainee=self._trainee(expert)), int(live.memory.offered))[0]

    def redundant(self, stacked: Stack[FrozenExpert]) -> Array:
        return jnp.where(stacked.valid, stacked.items.rows, jnp.inf).argmin()

    def _trainee(self, expert: AdapterExpert) -> Trainee:
        return Trainee(self.model.start_training(expert.adapter), expert.density, expert.class_rows)

    def _learn(self, live: MixtureState, count: int) -> tuple[MixtureState, Notes]:
        """Gives the active expert the oldest `count` of the waiting rows."""
        if count <= 0:
            return live, {}
        rows = Batch(live.memory.x, live.memory.y, jnp.asarray(np.arange(self.capacity) < count))
        density, class_rows = self._observe(live.trainee.density, live.trainee.class_rows, rows)
        training, loss = self.model.train(live.trainee.training, rows, np.asarray(class_rows) > 0)
        trainee = Trainee(training, density, class_rows)
        return live._replace(trainee=trainee, memory=_without_first(live.memory, count)), {"loss": loss}


@jax.jit
def _without_first(waiting: memory.Memory, count: Array) -> memory.Memory:
    return waiting._replace(
        x=jnp.roll(waiting.x, -count, 0), y=jnp.roll(waiting.y, -count), offered=waiting.offered - count
    )
