"""The growing mixture of experts: Algorithms 1 and 2 of Ye and Bors (2025), over four replaceable parts."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.kernels.devices import jit_gathered
from oddl_jax.kernels.discrepancy import most_redundant
from oddl_jax.kernels.stacks import Stack, map_stack, padded_size, stack
from oddl_jax.learners import memory, trainee
from oddl_jax.learners.expert import Expert, ExpertModel
from oddl_jax.learners.interface import Batch, Experts, Info, Learner, State
from oddl_jax.learners.parts import comparison
from oddl_jax.learners.parts.contracts import Frozen, Parts, Scene, Verdict
from oddl_jax.settings import MixtureSettings


class Live(NamedTuple):
    key: Array
    position: Array  # rows seen
    trainee: trainee.Trainee  # the evaluator of the paper
    origin: Array  # the frozen expert that the trainee will replace, or -1
    memory: memory.Memory
    recent: Batch
    withheld: Array  # recent rows that still wait to enter the memory
    rule: Any
    policy: Any
    router: Any
    review_due: Array
    tidy_due: Array


def mixture(model: ExpertModel, parts: Parts, settings: MixtureSettings, capacity: int, batch_size: int) -> Learner:
    """`capacity` is the memory's, in rows."""
    loop = _Mixture(model, parts, settings, capacity, window=-(-settings.window // batch_size) * batch_size)
    view = Experts(model, loop.members, loop.evidence)
    return Learner(jax.jit(loop.init), loop.step, parts.router.predict, loop.readout, loop.grow, loop.freeze, view)


def _key(live: Live, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(live.key, live.position), purpose)


def _copy(tree: Any) -> Any:
    """The runner donates the live state's buffers, so nothing else may share them."""
    return jax.tree.map(jnp.copy, tree)


class _Mixture:
    def __init__(self, model: ExpertModel, parts: Parts, settings: MixtureSettings, capacity: int, window: int) -> None:
        self.model, self.parts, self.settings, self.capacity, self.window = (
            model,
            parts,
            settings,
            capacity,
            window,
        )
        self.compares = parts.rule.compares or parts.policy.compares
        self.freeze = jax.jit(self._freeze)
        self.review = jit_gathered(self._review)
        self.initialise = jit_gathered(self._initialise)
        self.restart = jax.jit(self._restart)
        self.release = jax.jit(self._release)
        self.redundant = jit_gathered(self._redundant)
        self.stacked: tuple[tuple[Frozen, ...], Stack] | None = None

    def init(self, key: Array) -> State:
        key, weights_key, router_key = jax.random.split(key, 3)
        stored, recent = (
            memory.empty(self.capacity, self.model.spec),
            memory.empty(self.window, self.model.spec).rows,
        )
        live = Live(
            key=key,
            position=jnp.int32(0),
            trainee=trainee.start(self.model, self.model.init(weights_key)),
            origin=jnp.int32(-1),
            memory=stored,
            recent=recent,
            withheld=recent.mask,
            rule=self.parts.rule.init(),
            policy=self.parts.policy.init(stored),
            router=self.parts.router.init(router_key),
            review_due=jnp.bool(False),
            tidy_due=jnp.bool(False),
        )
        return State(live, (), self._empty_cache(0))

    def step(self, live: Live, batch: Batch) -> tuple[Live, Info]:
        router_key, memory_key, train_key = jax.random.split(_key(live, 0), 3)
        router, learnable, tidy_due = self.parts.router.watch(live.router, router_key, batch)
        rule, watch = self.parts.rule.watch(live.rule, live.trainee.best, batch, live.memory)
        withheld = learnable & watch.withhold
        live = self._admit(live, memory_key, batch._replace(mask=learnable & ~withheld))
        stored, rows = live.memory, self.model.settings.minibatch
        trained, loss = trainee.train(self.model, live.trainee, train_key, lambda key: memory.draw(stored, key, rows))
        recent, withheld = jax.tree.map(
            lambda old, new: jnp.concatenate([old, new])[-self.window :],
            (live.recent, live.withheld),
            (batch, withheld),
        )
        live = live._replace(
            position=live.position + batch.mask.sum(),
            trainee=trained,
            recent=recent,
            withheld=withheld,
            rule=rule,
            router=router,
            review_due=jnp.asarray(watch.review, bool),
            tidy_due=tidy_due,
        )
        return live, Info(live.review_due | tidy_due, {"loss": loss})

    def grow(self, state: State) -> tuple[State, dict[str, Any]]:
        # The router's state can be hundreds of megabytes, which each compiled call below would copy.
        router = self.parts.router.tidy(state.live.router) if state.live.tidy_due else state.live.router
        state, notes = state._replace(live=state.live._replace(router=None)), dict[str, Any]()
        if state.live.review_due:
            state, notes = self._act_on_review(state)
        live = state.live._replace(router=router, review_due=jnp.bool(False), tidy_due=jnp.bool(False))
        return state._replace(live=live), notes

    def members(self, state: State) -> tuple[Expert, ...]:
        """The experts that predict. A resumed one stands in its original's place."""
        return _place([entry.expert for entry in state.frozen], int(state.live.origin), state.live.trainee.best)

    def readout(self, state: State) -> Any:
        return self.parts.router.readout(state.live.router, stack(self.members(state)))

    def evidence(self, state: State) -> list[Batch]:
        generated = [Batch(f.probes, f.probe_outputs, jnp.ones(len(f.probes), bool)) for f in state.frozen]
        return [*generated, state.live.memory.rows]

    def _act_on_review(self, state: State) -> tuple[State, dict[str, Any]]:
        live, stacked = state.live, self._stack(state)
        rule, policy, cache, verdict = self.review(live, stacked, state.cache)
        live, verdict = live._replace(rule=rule, policy=policy), jax.device_get(verdict)
        notes: dict[str, Any] = {"score": float(verdict.score)}
        if not verdict.expand:
            return State(
                self.release(live) if jax.device_get(live.withheld).any() else live, state.frozen, cache
            ), notes
        frozen, origin = _place(state.frozen, int(live.origin), self.freeze(live)), int(verdict.resume)
        if origin >= 0:
            expert, rule = frozen[origin].expert, frozen[origin].rule
            notes |= {"event": "resume", "expert": origin}
        else:
            expert, rule = self.initialise(live, stacked)
            notes["event"] = "expansion"
            if 0 < self.settings.max_experts <= len(frozen):
                notes["discarded"] = index = int(self.redundant(stack(frozen)))
                frozen = frozen[:index] + frozen[index + 1 :]
        return State(self.restart(live, expert, rule, origin), frozen, self._empty_cache(len(frozen))), notes

    def _stack(self, state: State) -> Stack:
        """Memoised: frozen experts change rarely, and copying them all would cost more than a review."""
        frozen = state.frozen
        if not frozen:
            return stack([self.freeze(state.live)], size=0)
        if not (
            self.stacked and len(self.stacked[0]) == len(frozen) and all(map(operator.is_, frozen, self.stacked[0]))
        ):
            self.stacked = None  # frees the old stack before the new one is built
            self.stacked = frozen, stack(frozen)
        return self.stacked[1]

    def _empty_cache(self, experts: int) -> Any:
        return comparison.no_opinions(padded_size(experts), self.capacity) if self.compares else ()

    def _admit(self, live: Live, key: Array, batch: Batch) -> Live:
        worth = self.parts.policy.worth(live.policy, key, live.memory)
        met = live.trainee._replace(expert=self.model.meet(live.trainee.expert, batch))
        return live._replace(memory=memory.admit(live.memory, batch, worth), trainee=met)

    def _release(self, live: Live) -> Live:
        live = self._admit(live, _key(live, 1), live.recent._replace(mask=live.withheld))
        return live._replace(withheld=jnp.zeros_like(live.withheld))

    def _freeze(self, live: Live) -> Frozen:
        expert = self.model.fix_scaling(live.trainee.best)
        latents = jax.random.normal(_key(live, 2), (self.settings.probes, self.model.settings.latents))
        probes = self.model.generate(expert, latents)
        outputs = (self.model.classify if self.model.has_classifier else self.model.reconstruct)(expert, probes)
        return _copy(Frozen(expert, probes, outputs, live.rule))

    def _scene(self, live: Live, stacked: Stack, purpose: int) -> Scene:
        return Scene(_key(live, purpose), live.trainee.best, stacked, live.origin, live.memory, live.recent, None)

    def _review(self, live: Live, stacked: Stack, cache: Any) -> tuple[Any, Any, Any, Verdict]:
        scene = self._scene(live, stacked, 3)
        if self.compares:
            cache, losses = comparison.compare(self.model, self.settings, cache, scene)
            scene = scene._replace(comparison=losses)
        rule, verdict = self.parts.rule.decide(live.rule, scene)
        return rule, self.parts.policy.review(live.policy, scene._replace(key=_key(live, 4))), cache, verdict

    def _initialise(self, live: Live, stacked: Stack) -> tuple[Expert, Any]:
        expert = self.model.fix_scaling(self.parts.initialiser(self._scene(live, stacked, 5)))
        return expert.replace(class_rows=jnp.zeros_like(expert.class_rows), rows=jnp.int32(0)), self.parts.rule.init()

    def _restart(self, live: Live, expert: Expert, rule: Any, origin: Array) -> Live:
        cleared = live.memory.cleared()
        live = live._replace(
            trainee=trainee.start(self.model, expert),
            origin=jnp.asarray(origin, jnp.int32),
            memory=cleared,
            rule=rule,
            policy=self.parts.policy.init(cleared),
        )
        return _copy(self._release(live))

    def _redundant(self, stacked: Stack) -> Array:
        def costs(coder: Frozen) -> Array:
            def on_samples(source: Frozen) -> Array:
                return self.model.code_length(coder.expert, source.probes, source.probe_outputs).mean()

            return jax.lax.map(on_samples, stacked.items)

        return most_redundant(map_stack(costs, stacked), stacked.valid)


def _place(entries: Any, index: int, entry: Any) -> tuple[Any, ...]:
    """`entries` with `entry` at `index`, or at the end if that is -1."""
    return (*entries, entry) if index < 0 else (*entries[:index], entry, *entries[index + 1 :])
