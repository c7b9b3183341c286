"""Members made of decision trees, and the long-term memory of `mdl_mixture`.

Trees are refitted on the host, and their leaves go on learning in the compiled step. There are three banks: trees of
recent rows, trees of many rows, and stored trees, whose leaves stay as they were for when their concept returns.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from oddl_jax.kernels.decision_trees import Splits, descend, scaled
from oddl_jax.methods.mdl_mixture.members import Context, Members, Targets, code_weights, weighted_sum
from oddl_jax.methods.mdl_mixture.tree_fitting import DEPTH, NODES, TreePlan, fit_trees, stumps

BANK = 8
RECENT, LONG, STORED = (slice(BANK * number, BANK * (number + 1)) for number in range(3))
TREES = STORED.stop
RECENT_WINDOWS = (1000, 400, 1000, 2000)
LONG_WINDOWS = (10_000, 5000)
LEAF_ROWS = (2, 5, 1)
MOST_REMEMBERED_VALUES = 2**21
LEAF_FADING = 0.95
DISCOUNTS = (0.95, 0.995)
TEMPERATURES = (3.0, 20.0)  # at 1 a single tree would have all the weight, and an average of several does better
FIRST_FIT = 20
LEAST_WAIT = 100
ALARM_SHARE = 1.3  # a code this much longer than at the last fit, and ALARM_BITS more, brings the next fit forward
ALARM_BITS = 15.0
STORING_SHARE = 0.85  # a tree is stored if its code is this share of the best stored tree's, or less
SAME_CONCEPT_SHARE = 0.6


class Waits(NamedTuple):
    """Rows between fits."""

    recent: int
    long: int


WHILE_LEADING = Waits(recent=600, long=3000)
WHILE_TRAILING = Waits(recent=2500, long=15_000)
WITH_A_RARE_CLASS = Waits(recent=500, long=500)  # leaves forget its few rows between fits


class Forest(NamedTuple):
    splits: Splits  # (TREES, NODES)
    leaves: Array  # (TREES, NODES, 1 + K): a node's discounted rows, then its output
    lengths: Array  # (discounts, TREES) bits
    x: Array  # (W, D): a ring
    y: Array  # (W,)
    rows: Array
    next_fit: Array
    alarm_bits: Array
    planted: Array  # (TREES,) when each was fitted, or for a stored one last used; 0 is an empty slot


def forest(name: str, inputs: Callable[[Context], Array], features: int, targets: Targets) -> Members:
    """The mean of the recent trees, that of the long ones, and all trees weighted by their code lengths."""
    size = int(np.clip(MOST_REMEMBERED_VALUES // features, RECENT_WINDOWS[0], LONG_WINDOWS[0]))
    in_bank = np.eye(3, dtype=np.float32).repeat(BANK, 1)[:2]

    def init() -> Forest:
        return Forest(
            stumps(TREES),
            leaves=jnp.zeros((TREES, NODES, 1 + targets.width)),
            lengths=jnp.zeros((len(DISCOUNTS), TREES)),
            x=jnp.zeros((size, features)),
            y=jnp.zeros(size, targets.dtype),
            rows=jnp.int32(0),
            next_fit=jnp.int32(FIRST_FIT),
            alarm_bits=jnp.float32(jnp.inf),
            planted=jnp.zeros(TREES, jnp.int32),
        )

    def predict(state: Forest, context: Context) -> tuple[Array, tuple[Array, Array]]:
        nodes = descend(state.splits, inputs(context), DEPTH)
        leaves = state.leaves[np.arange(TREES), nodes]
        # Until a bank has trees, its empty slots are used: they are leaves that learn the overall mean.
        absence_bits = jnp.where(state.planted > 0, 0, 1e4)
        by_bank = jnp.where(in_bank > 0, absence_bits, 1e9)
        by_length = state.lengths / jnp.array(TEMPERATURES)[:, None] + absence_bits
        return weighted_sum(code_weights(jnp.concatenate([by_bank, by_length])), leaves[:, 1:]), (nodes, leaves)

    def learn(state: Forest, context: Context, reused: tuple[Array, Array], y: Array) -> Forest:
        nodes, leaves = reused
        outputs = leaves[:, 1:]
        bits = -jnp.log2((targets.agreement(outputs, y, context) + 0.05) / 1.05)
        rows = LEAF_FADING * leaves[:, :1] + 1
        learned = jnp.concatenate([rows, outputs + (y - outputs) / rows], 1)

        def write(tree: Array, table: Array) -> Array:
            return jax.lax.dynamic_update_slice(table, learned[tree][None, None], (tree, nodes[tree], 0))

        slot = state.rows % size
        return state._replace(
            leaves=jax.lax.fori_loop(0, STORED.start, write, state.leaves),
            lengths=jnp.array(DISCOUNTS)[:, None] * state.lengths + bits,
            x=jax.lax.dynamic_update_index_in_dim(state.x, inputs(context), slot, 0),
            y=jax.lax.dynamic_update_index_in_dim(state.y, targets.to_stored(y), slot, 0),
            rows=state.rows + 1,
        )

    def widen(state: Forest) -> Forest:
        """The rows kept lack the new features, and fewer of the wider rows may fit."""
        rows = np.arange(max(int(state.rows) - size, 0), int(state.rows))
        x = np.full((size, features), np.nan, np.float32)
        y: np.ndarray = np.zeros(size, targets.dtype)
        x[rows % size, : state.x.shape[1]] = state.x[rows % len(state.y)]
        y[rows % size] = state.y[rows % len(state.y)]
        return state._replace(x=jnp.asarray(x), y=jnp.asarray(y))

    kinds = ("recent", "long", "best now", "best lately")
    return Members(
        tuple(f"{name}, {kind}" for kind in kinds),
        init,
        predict,
        learn,
        is_due=is_due,
        refit=functools.partial(refit, targets),
        widen=widen,
    )


def is_due(state: Forest) -> Array:
    has_waited = state.rows >= state.planted[RECENT].max() + LEAST_WAIT
    return (state.rows >= state.next_fit) | (has_waited & (state.lengths[-1].min() > state.alarm_bits))


def refit(targets: Targets, state: Forest, leads: bool, has_rare_class: bool) -> Forest:
    """Replaces the oldest trees. Fitting is most of the method's time, so it is rarer when other members do better."""
    host = jax.tree.map(np.array, state)
    rows = int(host.rows)
    _store_best(host, rows)

    waits = WHILE_LEADING if leads else WHILE_TRAILING
    criterion = "gini"
    if has_rare_class:
        waits = WITH_A_RARE_CLASS
        criterion = "entropy"  # unlike Gini's index, it values a split between two small probabilities
    is_alarmed = rows < host.next_fit
    has_long_turn = rows - host.planted[LONG].max() >= min(rows / 2.5, waits.long)
    wanted = [(RECENT, RECENT_WINDOWS)] * 2 + [(LONG, LONG_WINDOWS)] * int(has_long_turn)
    longest = min(rows, len(host.y), max(max(windows) for _, windows in wanted))
    slots = np.arange(rows - longest, rows) % len(host.y)
    x = scaled(host.x[slots])
    y = host.y[slots]
    places = []
    plans = []
    for bank, windows in wanted:
        place = bank.start + int(host.planted[bank].argmin())
        host.planted[place] = rows
        places.append((bank, place))
        window = windows[place % len(windows)]
        leaf_rows = LEAF_ROWS[place % len(LEAF_ROWS)]
        plans.append(TreePlan(window, leaf_rows, rows + place, criterion))
    for (bank, place), (splits, leaves) in zip(places, fit_trees(x, y, targets, plans), strict=True):
        leaves[:, 0] = np.minimum(leaves[:, 0], 1 / (1 - LEAF_FADING))
        # A new tree starts with the best code length in its bank.
        lengths = host.lengths[:, bank].min(1)
        _plant(host, place, splits, leaves, lengths, rows)

    wait = min(waits.recent // (2 if is_alarmed else 1), max(rows // 3, FIRST_FIT))
    alarm_bits = ALARM_SHARE * host.lengths[-1].min() + ALARM_BITS
    return jax.device_put(host._replace(next_fit=np.int32(rows + wait), alarm_bits=np.float32(alarm_bits)))


def _plant(host: Forest, place: int, splits: Splits, leaves: ArrayLike, lengths: ArrayLike, rows: int) -> None:
    """In place, on NumPy copies."""
    for table, row in zip([*host.splits, host.leaves, host.lengths.T], [*splits, leaves, lengths], strict=True):
        table[place] = row
    host.planted[place] = rows


def _store_best(host: Forest, rows: int) -> None:
    """Keeps a copy of the best working tree, unless a stored one codes the recent rows nearly as well."""
    lengths = np.where(host.planted > 0, host.lengths[-1], np.inf)
    best = int(lengths[: STORED.start].argmin())
    rival = STORED.start + int(lengths[STORED].argmin())
    if lengths[best] >= STORING_SHARE * lengths[rival]:
        host.planted[rival] = rows * (host.planted[rival] > 0)
        return
    is_same_concept = lengths[best] > SAME_CONCEPT_SHARE * lengths[rival]
    place = rival if is_same_concept else STORED.start + int(host.planted[STORED].argmin())
    splits = Splits._make(table[best] for table in host.splits)
    _plant(host, place, splits, host.leaves[best], host.lengths[:, best], rows)
