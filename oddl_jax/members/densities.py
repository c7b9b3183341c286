"""A density for each class, from running sums: the linear VAEs that stand in for neural experts on features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels import chunks, densities, devices, trees
from oddl_jax.kernels.densities import Densities, Sums
from oddl_jax.members import class_sample
from oddl_jax.members.contract import Evidence, Member, MemberEditing

DENSITY_WEIGHT = 7.0
SIZE_CORRECTION = 0.3 / DENSITY_WEIGHT  # a large class's density fits any row better

_accumulate = devices.jit_gathered(densities.accumulate)
_add_classes = jax.jit(densities.add_classes)
_solve_all = devices.jit_gathered(densities.solve)


class SolvedSums(NamedTuple):
    at_last_solve: Sums
    updated: dict[int, Sums]  # those of each class that has gained rows since, alone

    def of_class(self, label: int) -> Sums:
        probes, *by_class = self.at_last_solve
        return self.updated.get(label) or Sums._make([probes, *(np.asarray(part)[[label]] for part in by_class)])


class DensitySolution(NamedTuple):
    densities: Densities
    sums: trees.Memo[SolvedSums]


def density_member(spec: Spec) -> Member:
    """Builds the class densities: probabilistic PCA for each class, which also says how novel a row is.

    Args:
      spec: the shape of a row, which must be a vector, and the number of classes.

    Returns:
      The member "densities", for `combined`.
    """
    spec = spec.without_inputs
    if spec.is_image:
        raise OddlError("mixture.experts=densities needs vectors or an encoder, and these rows are images")

    def init(key: Array) -> Sums:
        probes_key, _ = jax.random.split(jax.random.fold_in(key, 1))
        return densities.empty_sums(probes_key, spec.size, spec.num_classes, min(densities.RANK, spec.first_size))

    return Member(
        name="densities",
        solve=lambda sums, sample: DensitySolution(_solve_all(sums), trees.Memo(SolvedSums(sums, {}))),
        scores=lambda solution, x: _evidence(solution.densities, densities.distances(solution.densities, x)),
        held_out=_held_out,
        init=init,
        learn=_learn,
        usual_weight=DENSITY_WEIGHT,
        editing=MemberEditing(_forget, _relabel, _merge, _emptied),
        update=_update,
    )


def _learn(sums: Sums, rows: WeightedRows) -> Sums:
    for chunk in rows.in_chunks(chunks.CHUNK):
        sums = _accumulate(sums, *chunk)
    return sums


def _evidence(solved: Densities, distances: Array) -> Evidence:
    scores = densities.class_scores(solved, distances) - SIZE_CORRECTION * jnp.log(jnp.maximum(solved.counts, 1))
    return Evidence(scores, densities.novelty(distances))


def _left_out(solved: tuple[Sums, Densities], rows: WeightedRows) -> Evidence:
    return _evidence(solved[1], densities.left_out(*solved, *rows))


def _held_out(solution: DensitySolution, rows: WeightedRows) -> Evidence:
    assert solution.sums.value is not None
    return chunks.apply_in_chunks(_left_out, (solution.sums.value.at_last_solve, solution.densities), rows)


@jax.jit
def _add_row(sums: Sums, spread: Array, x: Array, weight: Array) -> tuple[Sums, Densities]:
    """To the sums of one class."""
    sums = densities.accumulate(sums, x[None], jnp.zeros(1, int), weight[None])
    return sums, densities.solve(sums, spread=spread)


def _update(solution: DensitySolution, rows: WeightedRows) -> DensitySolution:
    """The noise level stays that of the last solve."""
    assert solution.sums.value is not None
    sums = solution.sums.value._replace(updated=dict(solution.sums.value.updated))
    *by_class, spread = map(np.array, solution.densities)
    for x, label, weight in zip(rows.x, rows.y.tolist(), rows.weights, strict=True):
        sums.updated[label], one = _add_row(sums.of_class(label), spread, x, weight)
        for part, new in zip(by_class, one, strict=False):
            part[label] = np.asarray(new)[0]
    return DensitySolution(jax.device_put(Densities._make([*by_class, spread])), trees.Memo(sums))


def _forget(sums: Sums, rows: WeightedRows) -> Sums:
    later = _learn(sums, rows._replace(weights=-rows.weights))
    counts = class_sample.remaining(*jax.device_get((sums.counts, later.counts)))
    return jax.jit(densities.after_removal)(later._replace(counts=jax.device_put(counts)), sums.counts)


def _emptied(sums: Sums) -> Sums:
    return trees.zeros_like_shapes(sums)._replace(probes=sums.probes)


def _relabel(sums: Sums, numbers: np.ndarray) -> Sums:
    return _add_classes(_emptied(sums), sums, numbers)


def _merge(sums: Sums, other: Sums) -> Sums | None:
    is_alike = trees.are_close(sums.probes, other.probes)
    return _add_classes(sums, other, np.arange(len(sums.counts))) if is_alike else None
