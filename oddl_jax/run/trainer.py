"""Holds any learner's state, and feeds it rows in compiled stretches."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from oddl_jax.errors import OddlError
from oddl_jax.kernels import devices, trees
from oddl_jax.learners import scan
from oddl_jax.learners.batch import make_batches
from oddl_jax.learners.factories import make_learner
from oddl_jax.learners.interface import Info, Learner, State
from oddl_jax.settings import Config
from oddl_jax.spec import Spec

STRETCH_ROWS = 1000
STRETCH_BYTES = 2**20
MOST_ROWS = 2**31 - 2**20  # positions are int32


class Progress(NamedTuple):
    """What one compiled stretch did."""

    rows: int
    metrics: dict[str, float]  # means over its batches
    notes: dict[str, Any]  # from `grow`
    labels: np.ndarray  # −1 for a row that had none
    predictions: np.ndarray | None  # test-then-train, on a drift stream
    trace: np.ndarray | None  # (batches, 2)


class WaitingRows(NamedTuple):
    """Rows short of a batch."""

    x: np.ndarray
    y: np.ndarray


def room_for(classes: int) -> int:
    """Class capacity grows by fours, so that new classes cause few recompiles."""
    capacity = 4
    while capacity < classes:
        capacity *= 4
    return capacity


def template(learner: Learner, frozen: int) -> State:
    """The structure of a state with that many frozen entries. The cache's shapes are an empty state's."""
    state = jax.eval_shape(learner.init, jax.random.PRNGKey(0))
    if not frozen:
        return state
    if learner.freeze is None:
        raise OddlError("a learner whose `grow` adds frozen entries needs `freeze`, an example of one")
    return state._replace(frozen=(jax.eval_shape(learner.freeze, state.live),) * frozen)


def _widened(tree: Any, like: Any) -> Any:
    """`tree`, padded with zeros to the shapes of `like`.

    It takes the structure of `like` too: that of a `TrainState` holds its functions, which belong to one learner.
    """
    shapes, structure = jax.tree.flatten(like)
    leaves = []
    for leaf, shape in zip(jax.tree.leaves(tree), shapes, strict=True):
        array = trees.to_host(leaf)
        padding = [(0, new - old) for old, new in zip(np.shape(leaf), shape.shape, strict=True)]
        padding += [(0, 0)] * (array.ndim - len(padding))  # a typed key's own axis
        leaves.append(trees.to_device(np.pad(array, padding) if padding else array, shape))
    return jax.tree.unflatten(structure, leaves)


@dataclasses.dataclass(eq=False)
class Trainer:
    """How the rows are cut into calls of `learn` never changes the result."""

    config: Config
    spec: Spec
    learner: Learner
    state: State
    waiting: WaitingRows
    learned: int = 0
    expansions: list[int] = dataclasses.field(default_factory=list)

    @classmethod
    def start(cls, config: Config, spec: Spec, learner: Learner | None = None) -> "Trainer":
        """`learner` is that of the config and the spec, if it has been made already."""
        learner = learner or make_learner(config, spec)
        state = devices.call_once(learner.init, jax.random.PRNGKey(config.seed))
        if not isinstance(state, State):
            raise OddlError(f"the init of {config.method} must return a State, not {type(state).__name__}")
        no_rows = WaitingRows(np.zeros((0, *spec.shape), spec.dtype), np.zeros(0, np.int32))
        # Stretches donate the state, which must not cost the caller an array that `init` closed over.
        return cls(config, spec, learner, trees.rebuilt(state), no_rows)

    def __getstate__(self) -> dict[str, Any]:
        """For copies and scikit-learn's own pickling: functions are rebuilt, and no buffer is shared."""
        leaves = [trees.to_host(leaf) for leaf in jax.tree.leaves(self.state)]
        return vars(self) | {"learner": None, "state": (leaves, len(self.state.frozen))}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        arrays, frozen = fields["state"]
        self.learner = make_learner(self.config, self.spec)
        shapes, structure = jax.tree.flatten(template(self.learner, frozen))
        self.state = jax.tree.unflatten(structure, list(map(trees.to_device, arrays, shapes)))

    @property
    def batch_size(self) -> int:
        return self.config.stream.batch_size

    @property
    def samples_seen(self) -> int:
        return self.learned + len(self.waiting.y)

    @property
    def state_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves((self.state, self.waiting)))

    def learn(self, x: np.ndarray, y: np.ndarray) -> Iterator[Progress]:
        """Learns the rows in order. At each yield, `samples_seen` and the state agree and can be saved.

        A row whose class number is −1 has no label. It is predicted, on a drift stream, and not learned.
        """
        if self.samples_seen + len(y) > MOST_ROWS:
            raise OddlError(f"a model can learn at most {MOST_ROWS:,} rows")
        x = np.concatenate([self.waiting.x, x], dtype=self.spec.dtype)
        y = np.concatenate([self.waiting.y, y], dtype=np.int32)
        self.waiting = WaitingRows(x[:0].copy(), y[:0].copy())
        whole = len(y) // self.batch_size * self.batch_size
        done = 0
        while done < whole:
            self._make_room(y[done : done + self.batch_size])
            end = min(whole, done + self._stretch_batches * self.batch_size)
            new_classes = np.flatnonzero(y[done:end] >= max(self.spec.num_classes, 1))
            if len(new_classes):
                end = done + int(new_classes[0]) // self.batch_size * self.batch_size
            yield from self._learn_stretch(x[done:end], y[done:end])
            done = end
        self.waiting = WaitingRows(x[whole:].copy(), y[whole:].copy())

    def settled(self) -> tuple["Trainer", Progress | None]:
        """This trainer, or if rows are waiting a copy that has learned them as a short batch."""
        x, y = self.waiting
        if not len(y):
            return self, None
        state = self.state._replace(live=trees.rebuilt(self.state.live))
        copy = dataclasses.replace(self, state=state, waiting=WaitingRows(x[:0], y[:0]))
        copy._make_room(y)
        return copy, next(copy._learn_stretch(x, y, may_grow=False))

    @property
    def _stretch_batches(self) -> int:
        rows = min(STRETCH_ROWS, STRETCH_BYTES // (self.spec.size * self.spec.dtype.itemsize))
        return max(rows // self.batch_size, 1)

    def _learn_stretch(self, x: np.ndarray, y: np.ndarray, may_grow: bool = True) -> Iterator[Progress]:
        batches = make_batches(x, y, self.batch_size, self._stretch_batches)
        stop = -(-len(y) // self.batch_size)
        has_rows = batches.mask[:stop].any(1)
        stepping = scan.Stepping(self.learner, self.config.stream.order == "drift", skips=not has_rows.all())
        batches = jax.device_put(batches)
        start = 0
        while start < stop:
            self.state, infos = scan.advance(stepping, self.state, batches, start, stop)
            reached = start + len(infos.signal)
            self._check_finite(infos)
            labels = y[start * self.batch_size : reached * self.batch_size]
            self.learned += len(labels)
            notes: dict[str, Any] = {}
            if may_grow and infos.signal[-1]:
                self.state, notes = scan.grow(self.learner, self.state)
            if notes.get("event") == "expansion":
                self.expansions.append(self.learned)
            stepped = has_rows[start:reached]
            metrics = {name: float(values[stepped].mean()) for name, values in infos.metrics.items() if stepped.any()}
            predictions = np.asarray(infos.prediction).ravel()[: len(labels)] if stepping.prequential else None
            trace = None if infos.trace is None else np.where(stepped[:, None], infos.trace, np.nan)
            yield Progress(len(labels), metrics, notes, labels, predictions, trace)
            start = reached

    def _check_finite(self, infos: Info) -> None:
        bad = np.flatnonzero(~np.isfinite(infos.metrics.get("loss", ())))
        if len(bad):
            raise OddlError(
                f"the loss is not finite after row {self.learned + bad[0] * self.batch_size:,}. Stored checkpoints "
                "are as they were. Try a smaller learning rate, and look for extreme values in the data"
            )

    def _make_room(self, labels: np.ndarray) -> None:
        """Appends zeros to every class axis. It depends on the stream alone, so resuming changes nothing."""
        if labels.max() < max(self.spec.num_classes, 1):
            return
        self.spec = dataclasses.replace(self.spec, num_classes=room_for(int(labels.max()) + 1))
        self.learner = make_learner(self.config, self.spec)
        wide = template(self.learner, len(self.state.frozen))
        live, frozen = _widened((self.state.live, self.state.frozen), (wide.live, wide.frozen))
        self.state = State(live, frozen, trees.rebuilt(self.state.cache))
