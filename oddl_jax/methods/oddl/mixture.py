"""The growing mixture of experts: Algorithms 1 and 2 of Ye and Bors (2025), over four replaceable parts."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Info, Learner, Legend, State
from oddl_jax.core.memory import Memory, empty_memory, priority_update, sample_memory
from oddl_jax.experts import optimisation
from oddl_jax.experts.model import Expert, ExpertModel
from oddl_jax.experts.scoring import Experts
from oddl_jax.kernels import trees
from oddl_jax.kernels.compiling import jit
from oddl_jax.kernels.devices import jit_gathered
from oddl_jax.kernels.discrepancy import most_redundant
from oddl_jax.kernels.stacks import Stack, map_stack, padded_size, stack
from oddl_jax.methods.oddl import comparison
from oddl_jax.methods.oddl.contracts import FrozenExpert, Parts, ReviewContext, Verdict
from oddl_jax.settings.config import MixtureSettings

Entry = TypeVar("Entry")
Notes = dict[str, Any]


class MixtureState(NamedTuple):
    key: Array
    position: Array  # rows seen
    trainee: optimisation.ExpertTrainState  # the evaluator of the paper
    origin: Array  # the frozen expert that the trainee will replace, or -1
    memory: Memory
    recent: Batch
    withheld: Array  # recent rows that still wait to enter the memory
    rule: Any  # the states of the three parts that have one
    policy: Any
    router: Any
    review_due: Array
    consolidation_due: Array


class Cache(NamedTuple):
    outputs: comparison.ExpertOutputs | None  # there if a part compares
    # The frozen experts and their stack. They change rarely, and copying them all would cost more than a review.
    stacked: trees.Memo[tuple[tuple[FrozenExpert, ...], Stack[FrozenExpert]]]


class _Purpose(enum.IntEnum):
    """Each use of randomness at one position of the stream has a key of its own."""

    STEP = 0
    RELEASE = 1
    PROBES = 2
    RULE = 3
    POLICY = 4
    INITIALISER = 5


def mixture(model: ExpertModel, parts: Parts, settings: MixtureSettings, capacity: int, batch_size: int) -> Learner:
    """`capacity` is the memory's, in rows."""
    window = -(-settings.window // batch_size) * batch_size
    functions = _Mixture(model, parts, settings, capacity, window)
    return Learner(
        init=jax.jit(functions.init),
        step=functions.step,
        predict=parts.router.predict,
        readout=functions.readout,
        grow=functions.grow,
        freeze=functions.freeze,
        experts=Experts(model, functions.members, functions.evidence),
        legend=Legend(parts.rule.score_name, parts.rule.threshold),
    )


def _key(live: MixtureState, purpose: _Purpose) -> Array:
    return jax.random.fold_in(jax.random.fold_in(live.key, live.position), int(purpose))


def _place(entries: Sequence[Entry], index: int, entry: Entry) -> tuple[Entry, ...]:
    """`entries` with `entry` at `index`, or at the end if that is -1."""
    return (*entries, entry) if index < 0 else (*entries[:index], entry, *entries[index + 1 :])


class _Mixture:
    """Functions that share their settings. Nothing here changes after `__init__`."""

    def __init__(self, model: ExpertModel, parts: Parts, settings: MixtureSettings, capacity: int, window: int) -> None:
        self.model = model
        self.parts = parts
        self.settings = settings
        self.capacity = capacity
        self.window = window
        self.compares = parts.rule.compares or parts.policy.compares
        self.freeze = jit(self._freeze)
        self.review = jit_gathered(self._review)
        self.initialise = jit_gathered(self._initialise)
        self.restart = jit(self._restart)
        self.release = jit(self._release)
        self.redundant = jit_gathered(self._redundant)

    def init(self, key: Array) -> State[MixtureState]:
        stream_key, weights_key, _ = jax.random.split(key, 3)
        memory = empty_memory(self.capacity, self.model.spec)
        recent = empty_memory(self.window, self.model.spec).rows
        live = MixtureState(
            key=stream_key,
            position=jnp.int32(0),
            trainee=optimisation.start_training(self.model, self.model.init(weights_key)),
            origin=jnp.int32(-1),
            memory=memory,
            recent=recent,
            withheld=recent.mask,
            rule=self.parts.rule.init(),
            policy=self.parts.policy.init(memory),
            router=self.parts.router.init(key),  # so that a gate is the one that `ridge` has with this seed
            review_due=jnp.bool(False),
            consolidation_due=jnp.bool(False),
        )
        return State(live, (), self._empty_cache(0))

    def step(self, live: MixtureState, batch: Batch) -> tuple[MixtureState, Info]:
        router_key, memory_key, train_key = jax.random.split(_key(live, _Purpose.STEP), 3)
        router, learnable, consolidation_due = self.parts.router.watch(live.router, router_key, batch)
        rule, request = self.parts.rule.watch(live.rule, live.trainee.best, batch, live.memory)
        withheld = learnable & request.withhold
        admitted = self._admit(live, memory_key, batch._replace(mask=learnable & ~withheld))

        def draw(key: Array) -> Batch:
            return sample_memory(admitted.memory, key, self.model.settings.minibatch)[0]

        def slide(old: Array, new: Array) -> Array:
            return jnp.concatenate([old, new])[-self.window :]

        trainee, loss = optimisation.train(self.model, admitted.trainee, train_key, draw)
        live = admitted._replace(
            position=live.position + batch.mask.sum(),
            trainee=trainee,
            recent=jax.tree.map(slide, live.recent, batch),
            withheld=slide(live.withheld, withheld),
            rule=rule,
            router=router,
            review_due=jnp.asarray(request.review, bool),
            consolidation_due=jnp.asarray(consolidation_due, bool),
        )
        return live, Info(live.review_due | live.consolidation_due, {"loss": loss})

    def grow(self, state: State[MixtureState]) -> tuple[State[MixtureState], Notes]:
        router = state.live.router
        if state.live.consolidation_due:
            router = self.parts.router.consolidate(router)
        notes: Notes = {}
        if state.live.review_due:
            # The router's state can be hundreds of megabytes, which each compiled call of a review would copy.
            state, notes = self._act_on_review(state._replace(live=state.live._replace(router=None)))
        live = state.live._replace(router=router, review_due=jnp.bool(False), consolidation_due=jnp.bool(False))
        return state._replace(live=live), notes

    def members(self, state: State[MixtureState]) -> tuple[Expert, ...]:
        """The experts that predict. A resumed one replaces its frozen original."""
        return _place([entry.expert for entry in state.frozen], int(state.live.origin), state.live.trainee.best)

    def readout(self, state: State[MixtureState]) -> Any:
        return self.parts.router.readout(state.live.router, stack(self.members(state)))

    def evidence(self, state: State[MixtureState]) -> list[Batch]:
        is_real = jnp.ones(self.settings.probes, bool)
        generated = [Batch(entry.probes, entry.probe_outputs, is_real) for entry in state.frozen]
        return [*generated, state.live.memory.rows]

    def _act_on_review(self, state: State[MixtureState]) -> tuple[State[MixtureState], Notes]:
        stacked = self._stacked(state)
        rule, policy, outputs, verdict = self.review(state.live, stacked, state.cache.outputs)
        verdict = jax.device_get(verdict)
        live = state.live._replace(rule=rule, policy=policy)
        notes: Notes = {"score": float(verdict.score)}
        if verdict.expand:
            state, event = self._switch_expert(live, state.frozen, stacked, int(verdict.resume))
            return state, notes | event
        if jax.device_get(live.withheld).any():
            live = self.release(live)
        return State(live, state.frozen, Cache(outputs, trees.Memo((state.frozen, stacked)))), notes

    def _switch_expert(
        self, live: MixtureState, frozen: tuple[FrozenExpert, ...], stacked: Stack[FrozenExpert], resumed: int
    ) -> tuple[State[MixtureState], Notes]:
        """Freezes the active expert, and goes on with the frozen one numbered `resumed`, or a new one if that is -1."""
        frozen = _place(frozen, int(live.origin), self.freeze(live))
        notes: Notes
        if resumed >= 0:
            expert = frozen[resumed].expert
            rule = frozen[resumed].rule
            notes = {"event": "resume", "expert": resumed}
        else:
            expert, rule = self.initialise(live, stacked)
            notes = {"event": "expansion"}
            if 0 < self.settings.max_experts <= len(frozen):
                discarded = int(self.redundant(stack(frozen)))
                frozen = frozen[:discarded] + frozen[discarded + 1 :]
                notes["discarded"] = discarded
        return State(self.restart(live, expert, rule, resumed), frozen, self._empty_cache(len(frozen))), notes

    def _stacked(self, state: State[MixtureState]) -> Stack[FrozenExpert]:
        if not state.frozen:
            return stack([self.freeze(state.live)], size=0)
        remembered, stacked = state.cache.stacked.value or (None, None)
        return stacked if stacked and remembered is state.frozen else stack(state.frozen)

    def _empty_cache(self, experts: int) -> Cache:
        outputs = comparison.no_outputs(padded_size(experts), self.capacity) if self.compares else None
        return Cache(outputs, trees.Memo())

    def _admit(self, live: MixtureState, key: Array, batch: Batch) -> MixtureState:
        worth = self.parts.policy.worth(live.policy, key, live.memory)
        trainee = live.trainee._replace(expert=self.model.observe(live.trainee.expert, batch))
        return live._replace(memory=priority_update(live.memory, batch, worth), trainee=trainee)

    def _release(self, live: MixtureState) -> MixtureState:
        live = self._admit(live, _key(live, _Purpose.RELEASE), live.recent._replace(mask=live.withheld))
        return live._replace(withheld=jnp.zeros_like(live.withheld))

    def _freeze(self, live: MixtureState) -> FrozenExpert:
        expert = self.model.fix_scaling(live.trainee.best)
        latents = jax.random.normal(_key(live, _Purpose.PROBES), (self.settings.probes, self.model.settings.latents))
        probes = self.model.generate(expert, latents)
        outputs_of = self.model.classify if self.model.has_classifier else self.model.reconstruct
        # The runner donates the live state's buffers, so nothing else may share them.
        return trees.copy(FrozenExpert(expert, probes, outputs_of(expert, probes), live.rule))

    def _context(self, live: MixtureState, stacked: Stack[FrozenExpert], purpose: _Purpose) -> ReviewContext:
        key = _key(live, purpose)
        return ReviewContext(key, live.trainee.best, stacked, live.origin, live.memory, live.recent, None)

    def _review(self, live: MixtureState, stacked: Stack[FrozenExpert], outputs: Any) -> tuple[Any, Any, Any, Verdict]:
        context = self._context(live, stacked, _Purpose.RULE)
        if self.compares:
            outputs, losses = comparison.compare(self.model, self.settings, outputs, context)
            context = context._replace(comparison=losses)
        rule, verdict = self.parts.rule.decide(live.rule, context)
        policy = self.parts.policy.review(live.policy, context._replace(key=_key(live, _Purpose.POLICY)))
        return rule, policy, outputs, verdict

    def _initialise(self, live: MixtureState, stacked: Stack[FrozenExpert]) -> tuple[Expert, Any]:
        expert = self.parts.initialiser(self._context(live, stacked, _Purpose.INITIALISER))
        expert = self.model.fix_scaling(expert)
        expert = expert.replace(class_rows=jnp.zeros_like(expert.class_rows), rows=jnp.int32(0))
        return expert, self.parts.rule.init()

    def _restart(self, live: MixtureState, expert: Expert, rule: Any, origin: Array) -> MixtureState:
        memory = live.memory.cleared()
        live = live._replace(
            trainee=optimisation.start_training(self.model, expert),
            origin=jnp.asarray(origin, jnp.int32),
            memory=memory,
            rule=rule,
            policy=self.parts.policy.init(memory),
        )
        return trees.copy(self._release(live))

    def _redundant(self, stacked: Stack[FrozenExpert]) -> Array:
        def costs(coder: FrozenExpert) -> Array:
            def on_probes(source: FrozenExpert) -> Array:
                return self.model.code_length(coder, source.probes, source.probe_outputs).mean()

            return jax.lax.map(on_probes, stacked.items)

        return most_redundant(map_stack(costs, stacked), stacked.valid)
