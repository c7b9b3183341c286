"""The paper's mixture: its experts are classifiers with VAEs, and the active one trains on a memory of the stream."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Learner, State
from oddl_jax.core.memory import empty_memory, priority_update, sample_memory
from oddl_jax.experts import optimisation
from oddl_jax.experts.model import Expert, ExpertModel
from oddl_jax.experts.scoring import Experts
from oddl_jax.kernels import trees
from oddl_jax.kernels.compiling import jit
from oddl_jax.kernels.discrepancy import most_redundant
from oddl_jax.kernels.stacks import Stack, map_stack, padded_size
from oddl_jax.methods.oddl import comparison
from oddl_jax.methods.oddl.contracts import (
    ExpansionRule,
    FrozenExpert,
    Initialiser,
    MemoryPolicy,
    Router,
    Verdict,
    Watch,
)
from oddl_jax.methods.oddl.mixture import Mixture, MixtureState, Notes, Purpose, key_for
from oddl_jax.settings.config import Config


class Parts(NamedTuple):
    rule: ExpansionRule
    policy: MemoryPolicy
    initialiser: Initialiser
    router: Router


class ReplayMixture(Mixture):
    """`capacity` is the memory's, in rows."""

    def __init__(self, config: Config, model: ExpertModel, parts: Parts, capacity: int) -> None:
        super().__init__(parts.rule, parts.initialiser, parts.router, config.mixture.max_experts)
        self.model = model
        self.policy = parts.policy
        self.settings = config.mixture
        self.capacity = capacity
        self.window = -(-config.mixture.window // config.stream.batch_size) * config.stream.batch_size
        self.compares = parts.rule.compares or parts.policy.compares
        self._restart = jit(self._restarted)
        self._release = jit(self._released)

    def as_learner(self) -> Learner:
        return super().as_learner()._replace(experts=Experts(self.model, self.members, self._evidence))

    def start(self, key: Array) -> dict[str, Any]:
        memory = empty_memory(self.capacity, self.model.spec)
        recent = empty_memory(self.window, self.model.spec).rows
        trainee = optimisation.start_training(self.model, self.model.init(key))
        policy = self.policy.init(memory)
        return {"trainee": trainee, "memory": memory, "recent": recent, "withheld": recent.mask, "policy": policy}

    def receive(
        self, live: MixtureState, keys: Array, batch: Batch, learnable: Array, request: Watch
    ) -> tuple[MixtureState, dict[str, Array]]:
        withheld = learnable & request.withhold
        live = self._admit(live, keys[0], batch._replace(mask=learnable & ~withheld))

        def draw(key: Array) -> Batch:
            return sample_memory(live.memory, key, self.model.settings.minibatch)[0]

        def slide(old: Array, new: Array) -> Array:
            return jnp.concatenate([old, new])[-self.window :]

        trainee, loss = optimisation.train(self.model, live.trainee, keys[1], draw)
        recent = jax.tree.map(slide, live.recent, batch)
        return live._replace(trainee=trainee, recent=recent, withheld=slide(live.withheld, withheld)), {"loss": loss}

    def review(self, live: MixtureState, stacked: Stack[FrozenExpert], outputs: Any) -> tuple[Any, Any, Any, Verdict]:
        context = self.context(live, stacked, Purpose.RULE)
        if self.compares:
            outputs, losses = comparison.compare(self.model, self.settings, outputs, context)
            context = context._replace(comparison=losses)
        rule, verdict = self.rule.decide(live.rule, context)
        policy = self.policy.review(live.policy, context._replace(key=key_for(live, Purpose.POLICY)))
        return rule, policy, outputs, verdict

    def no_outputs(self, experts: int) -> comparison.ExpertOutputs | None:
        return comparison.no_outputs(padded_size(experts), self.capacity) if self.compares else None

    def settle(self, live: MixtureState, verdict: Verdict) -> tuple[MixtureState, Notes]:
        has_own_rows = not verdict.expand and jax.device_get(live.withheld).any()
        return self._release(live) if has_own_rows else live, {}

    def frozen(self, live: MixtureState) -> FrozenExpert:
        expert = self.model.fix_scaling(live.trainee.best)
        latents = jax.random.normal(key_for(live, Purpose.PROBES), (self.settings.probes, self.model.settings.latents))
        probes = self.model.generate(expert, latents)
        outputs_of = self.model.classify if self.model.has_classifier else self.model.reconstruct
        return trees.copy(FrozenExpert(expert, probes, outputs_of(expert, probes), live.rule))

    def without_rows(self, expert: Expert) -> Expert:
        return self.model.fix_scaling(expert).replace(class_rows=jnp.zeros_like(expert.class_rows), rows=jnp.int32(0))

    def restart(self, live: MixtureState, expert: Expert) -> MixtureState:
        return self._restart(live, expert)

    def redundant(self, stacked: Stack[FrozenExpert]) -> Array:
        def costs(coder: FrozenExpert) -> Array:
            def on_probes(source: FrozenExpert) -> Array:
                return self.model.code_length(coder, source.probes, source.probe_outputs).mean()

            return jax.lax.map(on_probes, stacked.items)

        return most_redundant(map_stack(costs, stacked), stacked.valid)

    def _evidence(self, state: State[MixtureState]) -> list[Batch]:
        is_real = jnp.ones(self.settings.probes, bool)
        generated = [Batch(entry.probes, entry.probe_outputs, is_real) for entry in state.frozen]
        return [*generated, state.live.memory.rows]

    def _admit(self, live: MixtureState, key: Array, batch: Batch) -> MixtureState:
        worth = self.policy.worth(live.policy, key, live.memory)
        trainee = live.trainee._replace(expert=self.model.observe(live.trainee.expert, batch))
        return live._replace(memory=priority_update(live.memory, batch, worth), trainee=trainee)

    def _released(self, live: MixtureState) -> MixtureState:
        live = self._admit(live, key_for(live, Purpose.RELEASE), live.recent._replace(mask=live.withheld))
        return live._replace(withheld=jnp.zeros_like(live.withheld))

    def _restarted(self, live: MixtureState, expert: Expert) -> MixtureState:
        memory = live.memory.cleared()
        trainee = optimisation.start_training(self.model, expert)
        return trees.copy(
            self._released(live._replace(trainee=trainee, memory=memory, policy=self.policy.init(memory)))
        )
