"""Members that learn the same rows, and whose scores one combiner turns into probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch, WeightedRows
from oddl_jax.core.learner import Prediction
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels import chunks, combiner, compiling, devices, trees
from oddl_jax.kernels.combiner import Combination
from oddl_jax.kernels.precise import largest
from oddl_jax.members import class_sample, fingerprints, repeats
from oddl_jax.members.contract import Evidence, Member, TrainedMember
from oddl_jax.members.fingerprints import Fingerprints
from oddl_jax.members.intake import Absorption, Intake, IntakeState, Scaling
from oddl_jax.settings.config import Config

SAMPLE_ROWS = 1000
MOST_GROWTH = 0.1  # a readout is updated until it has grown by this share of its weight, or by about a block of rows
# Between so few rows and the next prediction, a solve would be a long pause. So more growth is allowed.
FEW_ROWS = 32
MOST_SLOW_GROWTH = 1.0
YOUNG_FACTOR = 4  # a class is young if it is new since the last solve, or has grown by this factor
OTHERS = "the other members"


class EnsembleState(NamedTuple):
    intake: IntakeState
    members: dict[str, Any]


class Fit(NamedTuple):
    """What the last solve found on held-out rows, and when the next is due."""

    hits: dict[str, np.ndarray]  # whether each member alone is right on each withheld row
    usual_novelty: np.ndarray | None  # of a uniform sample of the stream
    with_novelty: tuple[str, ...]  # the members that count towards it
    combination: Combination
    rows_left: int = 0


class Readout(NamedTuple):
    """A trained member has only the withheld rows to be judged by, so it refines the others' combination."""

    scaling: Scaling | None
    solutions: dict[str, Any]
    combination: Combination
    needed: dict[str, Any]  # () bool by member. All have their places, so that a change compiles nothing
    unfamiliar: dict[str, Any]  # (C,) bool by member: the young classes, for one that is not updated
    refinement: Combination | None = None  # of that combination and the trained member, if the latter helps
    fit: trees.Memo[Fit] = trees.Memo()


def _as_evidence(result: Any) -> Evidence:
    """With scores of the shape (N, C, K), and classes."""
    evidence = result if isinstance(result, Evidence) else Evidence(result)
    scores = evidence.scores if evidence.scores.ndim == 3 else evidence.scores[..., None]
    return evidence._replace(
        scores=scores, classes=scores.sum(2).argmax(1) if evidence.classes is None else evidence.classes
    )


def _scores(evidence: dict[str, Evidence]) -> dict[str, Any]:
    return {name: each.scores for name, each in evidence.items()}


def _with_novelty(evidence: dict[str, Evidence]) -> tuple[str, ...]:
    return tuple(name for name, each in evidence.items() if each.novelty is not None)


def _novelty(evidence: dict[str, Evidence]) -> Any:
    names = _with_novelty(evidence)
    return sum(evidence[name].novelty for name in names) if names else None


def _usual_weights(member: Member | TrainedMember, evidence: dict[str, Evidence]) -> np.ndarray:
    return np.full(evidence[member.name].scores.shape[2], member.usual_weight)


def weights_of(readout: Readout) -> dict[str, float]:
    """Each member's weight in the prediction, or the largest of them if it has several kinds of score."""
    weights = readout.combination.weights
    if refinement := readout.refinement:
        weights = {name: refinement.weights[OTHERS] * weight for name, weight in weights.items()} | refinement.weights
    return {name: float(np.max(weights.get(name, 0))) for name in readout.solutions}


def in_use(readout: Readout, with_novelty: bool) -> Readout:
    """Only the members that have a weight are needed, and those that give the novelty if that is."""
    for_novelty = readout.fit.value.with_novelty if readout.fit.value else readout.solutions
    weights = weights_of(readout)
    needed = {name: np.bool_(weights[name] > 0 or (with_novelty and name in for_novelty)) for name in weights}
    solutions = {name: each for name, each in readout.solutions.items() if name in readout.needed or needed[name]}
    return readout._replace(solutions=solutions, needed={name: needed[name] for name in readout.needed})


def usual_novelty(readout: Readout) -> Any:
    return readout.fit.value and readout.fit.value.usual_novelty


class Ensemble:
    """`init`, `receive` and `predict` work under `jit`, and the other methods run on the host."""

    def __init__(
        self, config: Config, spec: Spec, members: Sequence[Member | TrainedMember], sample_rows: int = SAMPLE_ROWS
    ) -> None:
        self.spec = spec
        self.members = [member for member in members if isinstance(member, Member)]
        self.trained = next((member for member in members if isinstance(member, TrainedMember)), None)
        if not self.members or len({member.name for member in self.members}) + bool(self.trained) < len(members):
            raise OddlError("an ensemble is a list of one or more Members, whose names differ")
        self.intake = Intake(config, spec.without_tokens, sample_rows)
        self.is_balanced = config.stream.class_weight == "balanced"
        self.held_out_rows = sample_rows
        self._restarts = {member.name: compiling.jit(member.init) for member in self.members}

    def init(self, key: Array) -> EnsembleState:
        # All get the same key, so that a member is the same in any ensemble.
        return EnsembleState(self.intake.init(key), {member.name: member.init(key) for member in self.members})

    def receive(self, state: EnsembleState, batch: Batch, weights: Array | None = None) -> tuple[EnsembleState, Array]:
        """Also returns whether `absorb` must run before the next batch."""
        intake, is_full = self.intake.receive(state.intake, batch._replace(x=self._without_tokens(batch.x)), weights)
        return state._replace(intake=intake), is_full

    def absorb(self, state: EnsembleState, plan: Absorption | None = None) -> EnsembleState:
        """Lets the members learn the waiting rows."""
        plan = plan or self.intake.plan(state.intake)
        scaled = self.intake.scaled(plan.intake.scaling, plan.rows if plan.replayed is None else plan.replayed)
        members = dict(state.members)
        for member in self.members:
            if member.scaled and plan.replayed is not None:
                members[member.name] = self._restarts[member.name](state.intake.key)
            for block in (scaled if member.scaled else plan.rows).in_blocks(self.intake.capacity):
                members[member.name] = member.learn(members[member.name], block) if member.learn else ()
        return EnsembleState(plan.intake, members)

    def solve(
        self,
        state: EnsembleState,
        experts: Any = None,
        withheld: WeightedRows | None = None,
        learned: Fingerprints | None = None,
    ) -> Readout:
        """The trained member takes part if its `experts` are given, and the rows `withheld` from them.

        The fingerprints of all rows `learned` show the copies of a row that the sample lacks.
        """
        intake, states = self.absorb(state)
        counts = np.asarray(intake.counts)
        sample, priorities = self._ordered_sample(intake, withheld, learned)
        first = slice(self.held_out_rows + (0 if withheld is None else len(withheld.y)))
        scaled = self.intake.scaled(intake.scaling, sample)
        solutions, evidence = {}, {}
        for member in self.members:
            own = scaled if member.scaled else sample
            solutions[member.name] = member.solve(states[member.name], own)
            evidence[member.name] = self._checked(member.name, member.held_out(solutions[member.name], own.take(first)))

        rows = sample.take(first)
        standing = class_sample.standing_for(rows, priorities[first], counts).weights * rows.have_others(counts)
        weights = {member.name: _usual_weights(member, evidence) for member in self.members}
        usual = combiner.unfitted(weights, not self.is_balanced, counts)
        optional = [member.name for member in self.members if member.optional]
        importance = self._importance(rows.y, standing, counts)
        combination = combiner.select(usual, _scores(evidence), rows.y, importance, optional=optional)
        all_weights = {name: np.zeros_like(weight) for name, weight in usual.weights.items()} | combination.weights
        combination = combination._replace(weights=all_weights)
        unfamiliar = dict.fromkeys(solutions, np.zeros(len(counts), bool))
        readout = Readout(intake.scaling, solutions, combination, dict.fromkeys(solutions, np.True_), unfamiliar)
        if experts is not None and withheld is not None:
            return self._refined(readout, trees.take(evidence, slice(len(withheld.y))), experts, withheld)
        novelty = _novelty(evidence)
        of_stream = None if novelty is None else novelty[_uniform(rows, standing, counts)]
        # The next solve comes just as the members have learned a block of rows, so that two pauses become one.
        block = self.intake.capacity
        rows_left = block - int(state.intake.waiting.offered)
        rows_left += block * (rows_left < block / 4)
        return readout._replace(fit=trees.Memo(Fit({}, of_stream, _with_novelty(evidence), combination, rows_left)))

    def predict(self, readout: Readout, x: Array) -> Prediction:
        """A member that the readout does not need is not evaluated, except on several devices."""
        features = self._without_tokens(x)
        scaled = self.intake.scale(readout.scaling, features)

        def evidence_of(member: Member) -> Evidence:
            found = _as_evidence(member.scores(readout.solutions[member.name], scaled if member.scaled else features))
            # It has no evidence against an unfamiliar class, which thus ties with its best one.
            is_unfamiliar = readout.unfamiliar[member.name][:, None]
            return found._replace(scores=jnp.where(is_unfamiliar, largest(found.scores)[:, None], found.scores))

        def if_needed(member: Member) -> Evidence:
            if devices.device_count() > 1:  # two processes may run branches, and their collectives, in other orders
                return evidence_of(member)
            return trees.zeros_unless(readout.needed[member.name], lambda: evidence_of(member))

        evidence = {member.name: if_needed(member) for member in self.members}
        logits = combiner.logits(readout.combination, _scores(evidence))
        parts = {"frozen": logits.argmax(1)} if self.spec.inputs else {}
        affinity = None
        if self.trained and self.trained.name in readout.solutions:
            others = jax.nn.log_softmax(logits)
            evidence[self.trained.name] = found = self._consult(readout.solutions[self.trained.name], (x, others))
            affinity = found.affinity
            if readout.refinement:
                logits = combiner.logits(readout.refinement, _scores(evidence) | {OTHERS: others[..., None]})
        parts |= {name: each.classes for name, each in evidence.items()}
        return Prediction(jax.nn.softmax(logits), affinity, parts, _novelty(evidence))

    def update(self, readout: Readout, rows: WeightedRows) -> Readout | None:
        """The readout after a few more rows, under the last fit of the combination. None if it is time to solve."""
        fit, before = readout.fit.value, readout.combination.counts
        if fit is None or rows.y.max() >= len(before):
            return None
        counts = (before + rows.by_class(len(before))).astype(np.float32)
        fit = fit._replace(rows_left=fit.rows_left - len(rows.y))
        is_young = counts > YOUNG_FACTOR * fit.combination.counts
        if self._is_solve_due(readout, fit, rows, counts, is_young):
            return None
        scaled = self.intake.scaled(readout.scaling, rows)
        solutions = {}
        for member in self.members:
            assert member.update is not None
            solutions[member.name] = member.update(readout.solutions[member.name], scaled if member.scaled else rows)
            if solutions[member.name] is None:
                return None

        unfamiliar = {name: is_young & (each is readout.solutions[name]) for name, each in solutions.items()}
        weights = dict(fit.combination.weights)
        if any(classes.any() and weights[name].any() for name, classes in unfamiliar.items()):
            # Only the updated members can tell a young class, so each gets at least its usual weight.
            for member in self.members:
                if not (member.optional or unfamiliar[member.name].any()):
                    weights[member.name] = np.maximum(weights[member.name], np.float32(member.usual_weight))
        combination = fit.combination._replace(weights=weights, counts=counts)
        return Readout(readout.scaling, solutions, combination, readout.needed, unfamiliar, fit=trees.Memo(fit))

    def _is_solve_due(
        self, readout: Readout, fit: Fit, rows: WeightedRows, counts: np.ndarray, is_young: np.ndarray
    ) -> bool:
        growth = counts.sum() / fit.combination.counts.sum() - 1
        of_young = rows.take(is_young[rows.y])
        if fit.rows_left <= 0 or self.intake.starts_to_vary(readout.scaling, of_young):
            return True
        if len(rows.y) <= FEW_ROWS:
            return growth > MOST_SLOW_GROWTH
        return growth > MOST_GROWTH or len(of_young.y) > 0

    def _without_tokens(self, x: Any) -> Any:
        return x[:, ~self.spec.lies_in(self.spec.inputs)] if self.spec.inputs else x

    def _ordered_sample(
        self, intake: IntakeState, withheld: WeightedRows | None, learned: Fingerprints | None
    ) -> tuple[WeightedRows, np.ndarray]:
        """Its rows and their priorities: the withheld rows first, and then the classes in turns."""
        rows, priorities = class_sample.contents(intake.sample)
        if learned is not None:
            rows, priorities = repeats.joined(rows, priorities, learned, self.intake.spec)
        order = class_sample.in_turns(rows.y)
        if withheld is None:
            return rows.take(order), priorities[order]
        withheld = withheld._replace(x=self._without_tokens(withheld.x))
        places = fingerprints.find_rows(rows, withheld, self.intake.spec)
        order = order[~np.isin(order, places)]
        return withheld.join(rows.take(order)), np.append(np.zeros(len(withheld.y)), priorities[order])

    def _checked(self, name: str, result: Any) -> Evidence:
        evidence = _as_evidence(jax.device_get(result))
        if evidence.scores.shape[1] != self.spec.num_classes or np.isnan(evidence.scores).any():
            raise OddlError(f"the member {name} must give {self.spec.num_classes} scores for a row, with no NaN")
        return evidence

    def _importance(self, y: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return combiner.importance(y, weights, np.ones(len(counts)) if self.is_balanced else counts)

    def _consult(self, solution: Any, rows: tuple[Array, Array]) -> Evidence:
        assert self.trained is not None
        x, log_probabilities = rows
        return _as_evidence(self.trained.scores(solution, x, jnp.exp(log_probabilities)))

    def _refined(self, readout: Readout, evidence: dict[str, Evidence], experts: Any, rows: WeightedRows) -> Readout:
        """Adds the trained member. `evidence` is that of the others on the withheld `rows`."""
        assert self.trained is not None
        name, counts = self.trained.name, readout.combination.counts
        solution = self.trained.solve(experts)
        others = chunks.apply_in_chunks(_log_probabilities, readout.combination, _scores(evidence))
        evidence[name] = self._checked(name, chunks.apply_in_chunks(self._consult, solution, (rows.x, others)))
        usual = combiner.unfitted({OTHERS: np.ones(1), name: _usual_weights(self.trained, evidence)}, 0, counts)
        scores = _scores(evidence) | {OTHERS: others[..., None]}
        importance = self._importance(rows.y, rows.weights * rows.have_others(counts), counts)
        required = [OTHERS, name] if self.trained.required else [OTHERS]
        refinement = combiner.select(usual, scores, rows.y, importance, required=required)
        hits = {member: each.classes == rows.y for member, each in evidence.items()}
        return readout._replace(
            solutions=readout.solutions | {name: solution},
            refinement=refinement if name in refinement.weights else None,
            fit=trees.Memo(Fit(hits, _novelty(evidence), _with_novelty(evidence), readout.combination)),
        )


def _log_probabilities(combination: Combination, scores: combiner.Scores) -> Array:
    return jax.nn.log_softmax(combiner.logits(combination, scores))


def _uniform(rows: WeightedRows, standing: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The places of as many rows as can keep the classes' shares of the stream, among those of any `standing`."""
    by_class = np.argsort(rows.y, kind="stable")
    by_class = by_class[standing[by_class] > 0]
    rates = (counts / np.maximum(rows.by_class(len(counts)), 1e-30))[rows.y[by_class]]
    return by_class[np.diff(np.floor(np.cumsum(rates / rates.max(initial=1e-30)) + 1e-6), prepend=0) > 0]
