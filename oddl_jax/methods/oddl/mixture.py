"""The growing mixture of experts: Algorithms 1 and 2 of Ye and Bors (2025), for any kind of expert."""

import abc
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Abilities, Info, Learner, Legend, State
from oddl_jax.core.memory import Memory
from oddl_jax.kernels import trees
from oddl_jax.kernels.compiling import jit
from oddl_jax.kernels.devices import jit_gathered
from oddl_jax.kernels.stacks import Stack, stack
from oddl_jax.methods.oddl.contracts import (
    ExpansionRule,
    FrozenExpert,
    Initialiser,
    ReviewContext,
    Router,
    Verdict,
    Watch,
)

Entry = TypeVar("Entry")
Notes = dict[str, Any]


class MixtureState(NamedTuple):
    key: Array
    position: Array  # rows seen
    origin: Array  # the frozen expert that the trainee will replace, or -1
    rule: Any
    router: Any
    review_due: Array
    consolidation_due: Array
    trainee: Any  # the evaluator of the paper. Its `best` is the expert that predicts
    memory: Memory  # the rows that it trains on
    recent: Any = None  # this and the next two belong to `ReplayMixture`
    withheld: Any = None  # recent rows that still wait to enter the memory
    policy: Any = None


class Cache(NamedTuple):
    outputs: Any  # the frozen experts' on the memory, if a part compares
    # The frozen experts and their stack. They change rarely, and copying them all would cost more than a review.
    stacked: trees.Memo[tuple[tuple[FrozenExpert, ...], Stack[FrozenExpert]]]


class Purpose(enum.IntEnum):
    """Each use of randomness at one position of the stream has a key of its own."""

    STEP = 0
    RELEASE = 1
    PROBES = 2
    RULE = 3
    POLICY = 4
    INITIALISER = 5


def key_for(live: MixtureState, purpose: Purpose) -> Array:
    return jax.random.fold_in(jax.random.fold_in(live.key, live.position), int(purpose))


def _place(entries: Sequence[Entry], index: int, entry: Entry) -> tuple[Entry, ...]:
    """`entries` with `entry` at `index`, or at the end if that is -1."""
    return (*entries, entry) if index < 0 else (*entries[:index], entry, *entries[index + 1 :])


class Mixture(abc.ABC):
    """When experts are frozen, resumed and added. A subclass says what an expert is, and how it learns.

    Nothing here changes after `__init__`.
    """

    def __init__(self, rule: ExpansionRule, initialiser: Initialiser, router: Router, max_experts: int) -> None:
        self.rule = rule
        self.initialiser = initialiser
        self.router = router
        self.max_experts = max_experts
        self._freeze = jit(self.frozen)
        self._review = jit_gathered(self.review)
        self._initialise = jit_gathered(self._new_expert)
        self._redundant = jit_gathered(self.redundant)

    @abc.abstractmethod
    def start(self, key: Array) -> dict[str, Any]:
        """The first trainee, its memory, and any other fields of the state that the subclass uses."""

    @abc.abstractmethod
    def receive(
        self, live: MixtureState, keys: Array, batch: Batch, learnable: Array, request: Watch
    ) -> tuple[MixtureState, dict[str, Array]]:
        """Takes in a batch, under `jit`, with two random keys. It may set `review_due`. Also returns metrics."""

    @abc.abstractmethod
    def settle(self, live: MixtureState, verdict: Verdict) -> tuple[MixtureState, Notes]:
        """Gives the active expert the rows that waited for this verdict, and are its own."""

    @abc.abstractmethod
    def frozen(self, live: MixtureState) -> FrozenExpert:
        """The active expert. It may share no buffer with the live state, which the runner donates."""

    @abc.abstractmethod
    def without_rows(self, expert: Any) -> Any:
        """An initialiser's expert, as one that has observed nothing."""

    @abc.abstractmethod
    def restart(self, live: MixtureState, expert: Any) -> MixtureState:
        """Makes this expert the trainee, and gives it the rows that still wait."""

    @abc.abstractmethod
    def redundant(self, stacked: Stack[FrozenExpert]) -> Array:
        """The expert to discard when there are too many, under `jit`."""

    def context(self, live: MixtureState, stacked: Stack[FrozenExpert], purpose: Purpose) -> ReviewContext:
        recent = live.recent or live.memory.rows
        return ReviewContext(key_for(live, purpose), live.trainee.best, stacked, live.origin, live.memory, recent, None)

    def review(self, live: MixtureState, stacked: Stack[FrozenExpert], outputs: Any) -> tuple[Any, Any, Any, Verdict]:
        """The new states of the rule and the policy, the new `Cache.outputs`, and the verdict."""
        rule, verdict = self.rule.decide(live.rule, self.context(live, stacked, Purpose.RULE))
        return rule, live.policy, outputs, verdict

    def no_outputs(self, experts: int) -> Any:
        return None

    def as_learner(self) -> Learner:
        return Learner(
            init=jax.jit(self.init),
            step=self.step,
            predict=self.router.predict,
            readout=lambda state: self.router.readout(state.live.router, stack(self.members(state))),
            grow=self.grow,
            freeze=self._freeze,
            legend=Legend(self.rule.score_name, self.rule.threshold),
            usual_novelty=self.router.usual_novelty,
            abilities=Abilities(combining=self.router.combining),
            num_experts=lambda state: len(self.members(state)),
        )

    def init(self, key: Array) -> State[MixtureState]:
        stream_key, weights_key, _ = jax.random.split(key, 3)
        live = MixtureState(
            key=stream_key,
            position=jnp.int32(0),
            origin=jnp.int32(-1),
            rule=self.rule.init(),
            router=self.router.init(key),  # so that a gate is the one that `ridge` has with this seed
            review_due=jnp.bool(False),
            consolidation_due=jnp.bool(False),
            **self.start(weights_key),
        )
        return State(live, (), Cache(self.no_outputs(0), trees.Memo()))

    def step(self, live: MixtureState, batch: Batch) -> tuple[MixtureState, Info]:
        keys = jax.random.split(key_for(live, Purpose.STEP), 3)
        router, learnable, consolidation_due = self.router.watch(live.router, keys[0], batch)
        rule, request = self.rule.watch(live.rule, live.trainee.best, batch, live.memory)
        live = live._replace(
            position=live.position + batch.mask.sum(),
            rule=rule,
            router=router,
            review_due=jnp.asarray(request.review, bool),
            consolidation_due=jnp.asarray(consolidation_due, bool),
        )
        live, metrics = self.receive(live, keys[1:], batch, learnable, request)
        return live, Info(live.review_due | live.consolidation_due, metrics)

    def grow(self, state: State[MixtureState]) -> tuple[State[MixtureState], Notes]:
        router = state.live.router
        if state.live.consolidation_due:
            router = self.router.consolidate(router)
        notes: Notes = {}
        if state.live.review_due:
            # The router's state can be hundreds of megabytes, which each compiled call of a review would copy.
            state, notes = self._act_on_review(state._replace(live=state.live._replace(router=None)))
        live = state.live._replace(router=router, review_due=jnp.bool(False), consolidation_due=jnp.bool(False))
        return state._replace(live=live), notes

    def members(self, state: State[MixtureState]) -> tuple[Any, ...]:
        """The experts that predict. A resumed one replaces its frozen original."""
        return _place([entry.expert for entry in state.frozen], int(state.live.origin), state.live.trainee.best)

    def _act_on_review(self, state: State[MixtureState]) -> tuple[State[MixtureState], Notes]:
        stacked = self._stacked(state)
        rule, policy, outputs, verdict = self._review(state.live, stacked, state.cache.outputs)
        verdict = jax.device_get(verdict)
        live, notes = self.settle(state.live._replace(rule=rule, policy=policy), verdict)
        notes = {"score": float(verdict.score)} | notes
        if verdict.expand:
            state, event = self._switch_expert(live, state.frozen, stacked, int(verdict.resume))
            return state, notes | event
        return State(live, state.frozen, Cache(outputs, trees.Memo((state.frozen, stacked)))), notes

    def _switch_expert(
        self, live: MixtureState, frozen: tuple[FrozenExpert, ...], stacked: Stack[FrozenExpert], resumed: int
    ) -> tuple[State[MixtureState], Notes]:
        """Freezes the active expert, and goes on with the frozen one numbered `resumed`, or a new one if that is -1."""
        frozen = _place(frozen, int(live.origin), self._freeze(live))
        notes: Notes
        if resumed >= 0:
            expert, rule = frozen[resumed].expert, trees.rebuilt(frozen[resumed].rule)
            notes = {"event": "resume", "expert": resumed}
        else:
            expert, rule = self._initialise(live, stacked)
            notes = {"event": "expansion"}
            if 0 < self.max_experts <= len(frozen):
                discarded = int(self._redundant(stack(frozen)))
                frozen = frozen[:discarded] + frozen[discarded + 1 :]
                notes["discarded"] = discarded
        live = self.restart(live._replace(origin=jnp.int32(resumed), rule=rule), expert)
        return State(live, frozen, Cache(self.no_outputs(len(frozen)), trees.Memo())), notes

    def _new_expert(self, live: MixtureState, stacked: Stack[FrozenExpert]) -> tuple[Any, Any]:
        return self.without_rows(self.initialiser(self.context(live, stacked, Purpose.INITIALISER))), self.rule.init()

    def _stacked(self, state: State[MixtureState]) -> Stack[FrozenExpert]:
        if not state.frozen:
            return stack([self._freeze(state.live)], size=0)
        remembered, stacked = state.cache.stacked.value or (None, None)
        return stacked if stacked and remembered is state.frozen else stack(state.frozen)
