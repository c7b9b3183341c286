"""Correcting and merging the states of an ensemble whose members all allow it. It runs on the host.

The state's cache has the `Fingerprints` of the rows that the members have learned.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.learner import State
from oddl_jax.errors import OddlError, warn
from oddl_jax.kernels import trees
from oddl_jax.members import class_sample
from oddl_jax.members.contract import MemberEditing
from oddl_jax.members.ensemble import Ensemble, EnsembleState
from oddl_jax.members.fingerprints import Fingerprints, find, find_rows, fingerprints_of
from oddl_jax.members.intake import Absorption, waiting_rows, with_waiting

NOT_LEARNED = (
    "some of these rows were not learned with these labels and weights, or were forgotten already. "
    "Nothing was forgotten"
)
Edited = State[EnsembleState]


def _renumbered(rows: Any, numbers: np.ndarray) -> Any:
    """Rows or fingerprints, without those of the classes whose new number is −1."""
    y = numbers[np.asarray(rows.y)]
    return rows._replace(y=y).take(y >= 0)


def _is_kept(count: int, places: np.ndarray) -> np.ndarray:
    return ~np.isin(np.arange(count), places)


class Editor:
    """Implements `Editing`."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        self._edited = [(member, member.editing) for member in ensemble.members if member.editing]

    def absorb(self, state: Edited) -> Edited:
        """`Ensemble.absorb`, which keeps the rows' fingerprints too."""
        return State(self._ensemble.absorb(state.live), cache=self.learned(state))

    def learned(self, state: Edited) -> Fingerprints:
        """Of every row, waiting or not."""
        return state.cache.join(self._prints(waiting_rows(state.live.intake)))

    def class_weights(self, state: Edited) -> np.ndarray:
        counts = np.asarray(state.live.intake.counts)
        return counts + waiting_rows(state.live.intake).by_class(len(counts))

    def all_rows(self, state: Edited) -> WeightedRows | None:
        held = self._held(state)
        return held if class_sample.whole_classes(held, self.class_weights(state)).all() else None

    def relabel(self, state: Edited, numbers: np.ndarray) -> Edited:
        intake = state.live.intake
        sampled, priorities = class_sample.contents(intake.sample)
        sample = class_sample.refilled(
            intake.sample, _renumbered(sampled, numbers), priorities[numbers[sampled.y] >= 0]
        )
        counts = np.bincount(numbers[numbers >= 0], np.asarray(intake.counts)[numbers >= 0], len(numbers))
        intake = intake._replace(sample=sample, counts=jax.device_put(counts.astype(np.float32)))
        intake = with_waiting(intake, _renumbered(waiting_rows(intake), numbers))
        members = self._each(state, lambda editing, own, name: editing.relabel(own, numbers))
        return State(EnsembleState(intake, members), cache=_renumbered(state.cache, numbers))

    def merge(self, state: Edited, other: Edited) -> Edited | None:
        state, other = self.absorb(state), self.absorb(other)
        ours, theirs = state.live.intake, other.live.intake
        # A table's columns differ in their units, so no one tolerance suits their moments.
        if not all(map(np.array_equal, jax.tree.leaves(ours.scaling), jax.tree.leaves(theirs.scaling))):
            return None
        members = self._each(state, lambda editing, own, name: editing.merge(own, other.live.members[name]))
        if any(merged is None for merged in members.values()):
            return None
        sample = class_sample.offer(
            ours.sample, *class_sample.contents(theirs.sample), self._ensemble.intake.sample_rows
        )
        sample = sample._replace(stood_in=sample.stood_in | theirs.sample.stood_in)
        intake = ours._replace(sample=sample, counts=ours.counts + theirs.counts)
        return State(EnsembleState(intake, members), cache=state.cache.join(other.cache))

    def emptied(self, state: Edited) -> Edited:
        intake = state.live.intake
        empty = trees.zeros_like_shapes(intake)._replace(key=intake.key, scaling=intake.scaling)
        sample = empty.sample._replace(is_of_a_part=jax.device_put(self.all_rows(state) is None))
        members = self._each(state, lambda editing, own, name: editing.emptied(own))
        return State(EnsembleState(empty._replace(sample=sample), members), cache=state.cache.take(slice(0)))

    def forget(self, state: Edited, rows: WeightedRows) -> Edited:
        intake = state.live.intake
        waiting = waiting_rows(intake)
        in_waiting = find_rows(waiting, rows, self._ensemble.spec)
        learned = rows.take(in_waiting < 0)
        prints, is_certain = self._without(state, self._prints(learned))

        sampled, priorities = class_sample.contents(intake.sample)
        stays = _is_kept(len(sampled.y), find_rows(sampled, learned, self._ensemble.spec))
        sample = class_sample.refilled(intake.sample, sampled.take(stays), priorities[stays])
        before = np.asarray(intake.counts)
        counts = class_sample.remaining(before, before - learned.by_class(len(before)))
        intake = with_waiting(intake, waiting.take(_is_kept(len(waiting.y), in_waiting)))
        live = state.live._replace(intake=intake._replace(sample=sample, counts=jax.device_put(counts)))
        later = State(self._subtracted(live, learned) if len(learned.y) else live, cache=prints)
        checks = (editing.is_possible(later.live.members[member.name]) for member, editing in self._edited)
        if not is_certain and not (all(checks) and (learned.by_class(len(before)) < before + 0.5).all()):
            raise OddlError(NOT_LEARNED)

        forgotten = {x.tobytes(): (y, weight) for x, y, weight in zip(*rows, strict=True)}
        if any(forgotten.get(x.tobytes(), (y, w)) != (y, w) for x, y, w in zip(*self._held(later), strict=True)):
            warn("the model also learned some of these rows with another label or weight, and still holds those copies")
        return later

    def _prints(self, rows: WeightedRows) -> Fingerprints:
        return fingerprints_of(rows, self._ensemble.spec)

    def _held(self, state: Edited) -> WeightedRows:
        return waiting_rows(state.live.intake).join(class_sample.contents(state.live.intake.sample)[0])

    def _each(self, state: Edited, edit: Callable[[MemberEditing, Any, str], Any]) -> dict[str, Any]:
        members = state.live.members
        return members | {
            member.name: edit(editing, members[member.name], member.name) for member, editing in self._edited
        }

    def _without(self, state: Edited, wanted: Fingerprints) -> tuple[Fingerprints, bool]:
        """The fingerprints without those `wanted`, and whether all were there. An error if one was not learned."""
        known = jax.device_get(state.cache)
        places = find(known, wanted)
        missing = wanted.take(places < 0)
        known = known.take(_is_kept(len(known.y), places))
        is_incomplete = np.isin(wanted.y, known.y[known.weights == 0])
        marks = wanted._replace(weights=-wanted.weights)
        if is_incomplete[places < 0].all() and (find(known, marks.take(places < 0)) < 0).all():
            return known.join(marks.take(is_incomplete)), not len(missing.y)
        held = known.join(self._prints(waiting_rows(state.live.intake)))
        held = held.take((held.weights > 0) & (held.weights != 1))
        place = find(held, missing.take(missing.weights == 1), any_weight=True).max(initial=-1)
        if place < 0:
            raise OddlError(NOT_LEARNED)
        raise OddlError(
            f"a row was learned with the weight {held.weights[place]:g}. Give that sample_weight to forget it"
        )

    def _subtracted(self, live: EnsembleState, rows: WeightedRows) -> EnsembleState:
        """Takes the rows out of the members. They have left the intake already."""
        intake, members = live.intake, dict(live.members)
        counts = np.asarray(intake.counts)
        sampled, priorities = class_sample.contents(intake.sample)
        # Subtracting more than stays would leave mostly rounding errors.
        is_better_afresh = rows.weights.sum() > counts.sum() and class_sample.whole_classes(sampled, counts).all()
        is_replayed = is_better_afresh or bool(intake.sample.stood_in)
        if is_replayed and not is_better_afresh:
            warn(
                "the scaling of the columns changed late in the stream, so these rows cannot be subtracted. The model "
                f"is rebuilt from its sample of {len(sampled.y):,} other rows. gate.rescale=false avoids this"
            )
        scaled = self._ensemble.intake.scaled(intake.scaling, rows)
        for member, editing in self._edited:
            if not (member.scaled and is_replayed):
                for block in (scaled if member.scaled else rows).in_blocks(self._ensemble.intake.capacity):
                    members[member.name] = editing.forget(members[member.name], block)
        replayed = class_sample.standing_for(sampled, priorities, counts) if is_replayed else None
        return self._ensemble.absorb(EnsembleState(intake, members), Absorption(intake, rows.take(slice(0)), replayed))
