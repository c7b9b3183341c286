"""The state of the gate with class densities, and how rows enter it and leave it. This runs on the host."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.memory import Memory
from oddl_jax.core.protocols import Editing
from oddl_jax.gate import class_sample, editing, held_rows
from oddl_jax.gate.gate import Absorption, Gate, GateState
from oddl_jax.gate.gate_features import Extractor, GateFeatures
from oddl_jax.kernels import compiling, devices, trees
from oddl_jax.methods.oddl_plus import class_densities
from oddl_jax.methods.oddl_plus.class_densities import Sums


class ClassExpertsState(NamedTuple):
    key: Array
    gate: GateState
    sums: Sums
    sample: Memory  # uniform over the stream. Its extras are the rows' weights, and 0 in a forgotten row's slot


_add_classes = jax.jit(class_densities.add_classes)
_after_removal = jax.jit(class_densities.after_removal)


@functools.partial(compiling.jit, static_argnums=0)
def _accumulate(features: GateFeatures, sums: Sums, extractor: Extractor, rows: WeightedRows) -> Sums:
    x = features.inputs(extractor.filters, rows.x)
    return devices.gathered(class_densities.accumulate(sums, x, rows.y, rows.weights))


def _no_sums(sums: Sums) -> Sums:
    return trees.zeros_like_shapes(sums)._replace(probes=sums.probes)


def _following(gate: Gate, live: ClassExpertsState, gate_state: GateState, plan: Absorption) -> ClassExpertsState:
    """The state once its gate has come to `gate_state` by `plan`."""
    sums = _no_sums(live.sums) if plan.restarts else live.sums
    for rows in plan.rows:
        sums = _accumulate(gate.features, sums, plan.extractor, rows)
    return live._replace(gate=gate_state, sums=sums._replace(counts=jnp.copy(gate_state.sums.counts)))


def absorb(gate: Gate, live: ClassExpertsState) -> ClassExpertsState:
    """Moves the rows that wait at the gate into both parts."""
    plan = gate.plan(live.gate)
    return _following(gate, live, gate.absorb(live.gate, plan), plan)


def _with_sample(live: ClassExpertsState, rows: WeightedRows, offered: int) -> ClassExpertsState:
    return live._replace(sample=held_rows.refilled(live.sample, rows, offered))


def _all_rows(live: ClassExpertsState) -> WeightedRows | None:
    rows = held_rows.rows_of(live.sample)
    is_whole = class_sample.whole_classes(rows, editing.class_weights(live.gate)).all()
    return rows if is_whole else editing.all_rows(live.gate)


def _relabel(live: ClassExpertsState, numbers: np.ndarray) -> ClassExpertsState:
    sums = _add_classes(_no_sums(live.sums), live.sums, numbers)
    live = live._replace(gate=editing.relabel(live.gate, numbers), sums=sums)
    return _with_sample(live, editing.renumbered(held_rows.rows_of(live.sample), numbers), int(live.sample.offered))


def _forget(gate: Gate, live: ClassExpertsState, rows: WeightedRows) -> ClassExpertsState:
    sampled = held_rows.rows_of(live.sample)
    is_kept, _ = editing.kept_after(gate, live.gate, sampled, rows)
    later = _following(gate, live, *editing.forget(gate, live.gate, rows))
    sums, is_possible = _after_removal(later.sums, live.sums)
    if not is_possible:
        raise editing.not_learned()
    return _with_sample(later._replace(sums=sums), sampled.take(is_kept), int(live.sample.offered))


def _merge(gate: Gate, live: ClassExpertsState, other: ClassExpertsState) -> ClassExpertsState | None:
    live, other = absorb(gate, live), absorb(gate, other)
    gate_state = editing.merge(live.gate, other.gate)
    if gate_state is None or not editing.are_close(live.sums.probes, other.sums.probes):
        return None
    sums = _add_classes(live.sums, other.sums, np.arange(len(live.sums.counts)))
    return _with_sample(live._replace(gate=gate_state, sums=sums), *_merged_samples(live, other))


def _merged_samples(live: ClassExpertsState, other: ClassExpertsState) -> tuple[WeightedRows, int]:
    """A uniform sample of both streams, and their length. Each gives as many slots as one draw from both would."""
    offered = [int(state.sample.offered) for state in (live, other)]
    random = np.random.default_rng([*trees.to_host(live.key), *offered])
    size = min(sum(offered), live.sample.capacity)
    from_first = int((random.choice(sum(offered), size, replace=False) < offered[0]).sum())
    first, second = (
        jax.device_get(held_rows.weighted(state.sample)).take(random.permutation(int(state.sample.size))[:count])
        for state, count in ((live, from_first), (other, size - from_first))
    )
    return first.join(second), sum(offered)


def _emptied(live: ClassExpertsState) -> ClassExpertsState:
    sample = trees.zeros_like_shapes(live.sample)
    return ClassExpertsState(live.key, editing.emptied(live.gate), _no_sums(live.sums), sample)


def editing_of(gate: Gate) -> Editing:
    return Editing(
        class_weights=lambda live: editing.class_weights(live.gate),
        all_rows=_all_rows,
        relabel=_relabel,
        forget=functools.partial(_forget, gate),
        merge=functools.partial(_merge, gate),
        emptied=_emptied,
    )
