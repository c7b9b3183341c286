"""The words: naive Bayes on counts of a text's n-grams, from every row learned."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import BUCKETS, Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels import chunks, devices, trees, words
from oddl_jax.members import class_sample
from oddl_jax.members.contract import Member, MemberEditing

MOST_CELLS = 2**24  # one for each bucket and class
RECENT_BUCKETS = 2048
SHORT_TEXT = 256  # n-grams


class Counts(NamedTuple):
    cells: Any  # a flat (buckets, classes) table, then zeros
    classes: Any  # () how many it is laid out for. There may be room for more by now
    totals: Any  # (C, G)


class WordSolution(NamedTuple):
    """The counts of a few later rows are kept apart, since copying the table would take longer than a prediction."""

    table: Any  # flat (buckets, C)
    totals: Any  # (C, G), with the later rows
    recent_buckets: Any  # (RECENT_BUCKETS,) rising, then `BUCKETS` for the unused
    recent_counts: Any  # (RECENT_BUCKETS, C)


def bucket_count(classes: int) -> int:
    """With more classes there are fewer, each the sum of several, so that memory is bounded."""
    return min(BUCKETS, MOST_CELLS >> (classes - 1).bit_length())


def with_words(spec: Spec) -> Spec:
    """The spec of the rows that a member is given, which must have n-grams."""
    if not spec.words:
        raise OddlError('these rows have no n-grams. They need a text, and a method with "stream.words" in its `uses`')
    return spec.without_tokens


def map_rows(function: Any, rows: Any) -> Array:
    """One row's counts fit a CPU's cache; an accelerator wants several at once."""
    return jax.lax.map(function, rows, batch_size=8 if devices.on_accelerator() else None)


def words_member(spec: Spec) -> Member:
    """Builds multinomial naive Bayes on the n-grams of texts. It does not depend on the order of the rows.

    Characters and words are two kinds of score for each column of text, so each gets a weight of its own.

    Args:
      spec: one with `words`, as a method gets for texts if it lists "stream.words" in `uses`.

    Returns:
      The member "words", for `combined`.
    """
    own = _Words(with_words(spec))
    return Member(
        name="words",
        solve=own.solve,
        scores=own.scores,
        held_out=functools.partial(chunks.apply_in_chunks, own.left_out),
        init=own.init,
        learn=own.learn,
        scaled=False,
        editing=MemberEditing(own.forget, own.relabel, own.merge, lambda state: own.init(None)),
        update=own.update,
    )


class _Words:
    """Functions that share their sizes. Nothing here changes after `__init__`."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.shape = bucket_count(spec.num_classes), spec.num_classes

    def init(self, key: Array | None) -> Counts:
        totals = jnp.zeros((self.spec.num_classes, 2 * len(self.spec.words)))
        return Counts(jnp.zeros(self.shape[0] * self.shape[1]), jnp.int32(self.spec.num_classes), totals)

    def learn(self, state: Counts, rows: WeightedRows) -> Counts:
        table = self._table(state).copy()
        cells, weights, totals = self._entries(rows)
        np.add.at(table.ravel(), np.ravel_multi_index(cells, self.shape), weights)  # far faster than by two indices
        return self._counts(table, np.asarray(state.totals) + totals)

    def forget(self, state: Counts, rows: WeightedRows) -> Counts:
        """Rounding must leave no trace of an n-gram that only these rows had."""
        later = self.learn(state, rows._replace(weights=-rows.weights))
        table = class_sample.remaining(self._table(state), self._table(later))
        return self._counts(table, class_sample.remaining(*jax.device_get((state.totals, later.totals))))

    def relabel(self, state: Counts, numbers: np.ndarray) -> Counts:
        old_table, old_totals = self._table(state), np.asarray(state.totals)
        table, totals = np.zeros_like(old_table), np.zeros_like(old_totals)
        for old in np.flatnonzero(numbers >= 0):
            table[:, numbers[old]] += old_table[:, old]
            totals[numbers[old]] += old_totals[old]
        return self._counts(table, totals)

    def merge(self, state: Counts, other: Counts) -> Counts:
        return self._counts(self._table(state) + self._table(other), np.add(state.totals, other.totals))

    def solve(self, state: Counts, sample: WeightedRows) -> WordSolution:
        is_current = int(state.classes) == self.spec.num_classes
        state = state if is_current else self._counts(self._table(state), state.totals)
        unused = np.full(RECENT_BUCKETS, BUCKETS, np.int32)
        zeros = np.zeros((RECENT_BUCKETS, self.spec.num_classes), np.float32)
        return WordSolution(state.cells, state.totals, *jax.device_put((unused, zeros)))

    def scores(self, solution: WordSolution, x: Array) -> Array:
        def of_row(ngrams: words.Ngrams) -> Array:
            return words.naive_bayes(self._looked_up(solution, ngrams), solution.totals, ngrams.groups)

        return map_rows(functools.partial(_without_padding, of_row), words.read(x, self.spec.words))

    def left_out(self, solution: WordSolution, rows: WeightedRows) -> Array:
        def of_row(row: tuple[words.Ngrams, Array]) -> Array:
            ngrams, own = row
            buckets = ngrams.buckets % self.shape[0]
            copies = jnp.zeros(self.shape[0]).at[buckets].add(ngrams.groups >= 0)[buckets]  # some share a bucket
            in_groups = jax.nn.one_hot(ngrams.groups, solution.totals.shape[1]).sum(0)
            counts = _less(self._looked_up(solution, ngrams), jnp.outer(copies, own))
            return words.naive_bayes(counts, _less(solution.totals, jnp.outer(own, in_groups)), ngrams.groups)

        by_class = rows.weights[:, None] * jax.nn.one_hot(rows.y, self.spec.num_classes)
        return map_rows(of_row, (words.read(rows.x, self.spec.words), by_class))

    def update(self, solution: WordSolution, rows: WeightedRows) -> WordSolution:
        (buckets, y), weights, totals = self._entries(rows)
        old_buckets, old_counts = jax.device_get((solution.recent_buckets, solution.recent_counts))
        used = np.count_nonzero(old_buckets < BUCKETS)
        recent = np.union1d(old_buckets[:used], buckets)
        counts = np.zeros((len(recent), self.spec.num_classes), np.float32)
        counts[np.searchsorted(recent, old_buckets[:used])] = old_counts[:used]
        np.add.at(counts, (np.searchsorted(recent, buckets), y), weights)
        totals += np.asarray(solution.totals)
        table = solution.table
        while len(recent) > RECENT_BUCKETS:
            table = _added(table, recent[:RECENT_BUCKETS], counts[:RECENT_BUCKETS])
            recent, counts = recent[RECENT_BUCKETS:], counts[RECENT_BUCKETS:]
        recent = np.pad(recent, (0, RECENT_BUCKETS - len(recent)), constant_values=BUCKETS)
        return WordSolution(table, *jax.device_put((totals, recent, chunks.padded(counts, RECENT_BUCKETS))))

    def _looked_up(self, solution: WordSolution, ngrams: words.Ngrams) -> Array:
        """(K, C) the counts of one row's n-grams."""
        buckets = ngrams.buckets % self.shape[0]
        counts = solution.table.reshape(self.shape)[buckets]

        def with_recent() -> Array:
            places = jnp.searchsorted(solution.recent_buckets, buckets)
            return counts + (solution.recent_buckets[places] == buckets)[:, None] * solution.recent_counts[places]

        return devices.branch(solution.recent_buckets[0] < BUCKETS, with_recent, lambda: counts)

    def _entries(self, rows: WeightedRows) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
        """Each n-gram's bucket and class, its weight, and the (C, G) totals of those weights."""
        ngrams = words.read(rows.x, self.spec.words)
        is_filled = ngrams.groups >= 0
        buckets, groups = trees.take(ngrams, is_filled)
        y, weights = (np.repeat(column, is_filled.sum(1)) for column in (rows.y, rows.weights))
        count = 2 * len(self.spec.words)
        totals = np.bincount(y * count + groups, weights, self.spec.num_classes * count).reshape(-1, count)
        return (buckets % self.shape[0], y), weights, totals.astype(np.float32)

    def _table(self, state: Counts) -> np.ndarray:
        """(buckets, C), in today's layout. It may not be written to."""
        classes = int(state.classes)
        if classes == self.spec.num_classes:
            return np.asarray(state.cells).reshape(self.shape)
        cells = np.asarray(state.cells)[: bucket_count(classes) * classes]
        folded = cells.reshape(-1, self.shape[0], classes).sum(0)
        return np.pad(folded, ((0, 0), (0, self.spec.num_classes - classes)))

    def _counts(self, table: np.ndarray, totals: Any) -> Counts:
        return jax.device_put(Counts(table.ravel(), np.int32(self.spec.num_classes), np.asarray(totals)))


def _without_padding(function: Callable[[words.Ngrams], Array], ngrams: words.Ngrams) -> Array:
    """One long text makes all rows wide, and would make every prediction slow."""
    if len(ngrams.groups) <= 2 * SHORT_TEXT:
        return function(ngrams)
    is_filled = ngrams.groups >= 0
    (places,) = jnp.nonzero(is_filled, size=SHORT_TEXT, fill_value=is_filled.argmin())
    is_short = is_filled.sum() <= SHORT_TEXT
    return devices.branch(is_short, lambda: function(trees.take(ngrams, places)), lambda: function(ngrams))


@jax.jit
def _added(table: Array, buckets: Array, counts: Array) -> Array:
    return table.reshape(-1, counts.shape[1]).at[buckets].add(counts).ravel()


def _less(counts: Array, own: Array) -> Array:
    """Zero where only a rounding error would be left."""
    return jnp.where(counts - own > class_sample.COUNT_ROUNDING * own, counts - own, 0)
