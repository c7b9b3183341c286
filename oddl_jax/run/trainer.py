"""Feeds rows to any learner, in compiled stretches."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.errors import OddlError
from oddl_jax.kernels import devices
from oddl_jax.kernels.stacks import put, take, zeros_like_result
from oddl_jax.learners.interface import Batch, Info, Learner, State
from oddl_jax.spec import Spec

STRETCH_ROWS = 1000
STRETCH_BYTES = 2**20
MOST_ROWS = 2**31 - 2**20  # positions are int32


class Progress(NamedTuple):
    """What one compiled stretch did."""

    rows: int
    metrics: dict[str, float]  # means over its batches
    notes: dict[str, Any]  # from `grow`
    labels: np.ndarray
    predictions: np.ndarray | None  # test-then-train, from learners that make them
    trace: np.ndarray | None  # (batches, 2)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _run_stretch(step: Callable, live: Any, batches: Batch, start: Array, stop: Array) -> tuple[Any, Array, Info]:
    """Steps through `batches[start:stop]`, and stops early when the learner signals."""
    step = jax.jit(step, inline=True)  # traced once, for its shapes and for the loop

    def advance(carry: tuple) -> tuple:
        live, index, _, infos = carry
        live, info = step(live, take(batches, index))
        return live, index + 1, info.signal, put(infos, index, info)

    infos = zeros_like_result(lambda: step(live, take(batches, 0))[1], leading=(len(batches.y),))
    carry = jax.lax.while_loop(lambda c: (c[1] < stop) & ~c[2], advance, (live, start, jnp.bool(False), infos))
    return devices.gathered((carry[0], carry[1], carry[3]))


def _pad_to(array: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(array)
    return (
        array
        if array.shape == shape
        else np.pad(array, [(0, new - old) for old, new in zip(array.shape, shape, strict=True)])
    )


def room_for(classes: int) -> int:
    """Class capacity grows by fours, so that new classes cause few recompiles."""
    return max(4, 4 ** ((classes - 1).bit_length() + 1 >> 1))


class Trainer:
    """Holds a learner's state. How the rows are cut into calls of `learn` never changes the result."""

    def __init__(self, build: Callable[[Spec], Learner], spec: Spec, batch_size: int, state: State) -> None:
        self.build, self.spec, self.batch_size = build, spec, batch_size
        self.learner, self.state = build(spec), state
        self.learned = 0
        self.waiting = np.zeros((0, *spec.shape), spec.dtype), np.zeros(0, np.int32)  # rows short of a batch
        self.expansions: list[int] = []
        rows = min(STRETCH_ROWS, STRETCH_BYTES // (spec.size * spec.dtype.itemsize))
        self._stretch_batches = max(rows // batch_size, 1)

    @classmethod
    def start(cls, build: Callable[[Spec], Learner], spec: Spec, batch_size: int, seed: int) -> "Trainer":
        return cls(build, spec, batch_size, build(spec).init(jax.random.PRNGKey(seed)))

    def __getstate__(self) -> dict[str, Any]:
        """For copies and scikit-learn's own pickling: closures are rebuilt, and no buffer is shared."""
        return vars(self) | {"learner": None, "state": jax.tree.map(np.array, self.state)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.learner, self.state = self.build(self.spec), jax.tree.map(jnp.array, self.state)

    @property
    def samples_seen(self) -> int:
        return self.learned + len(self.waiting[1])

    @property
    def state_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves((self.state, self.waiting)))

    def learn(self, x: np.ndarray, y: np.ndarray) -> Iterator[Progress]:
        """Learns the rows in order. At each yield, `samples_seen` and the state agree and can be saved."""
        if self.samples_seen + len(y) > MOST_ROWS:
            raise OddlError(f"a model can learn at most {MOST_ROWS:,} rows")
        x, y = (np.concatenate([old, new], dtype=old.dtype) for old, new in zip(self.waiting, (x, y), strict=True))
        self.waiting = x[:0].copy(), y[:0].copy()
        done, whole = 0, len(y) // self.batch_size * self.batch_size
        while done < whole:
            self._make_room(y[done : done + self.batch_size])
            end = min(whole, done + self._stretch_batches * self.batch_size)
            unknown = np.flatnonzero(y[done:end] >= max(self.spec.num_classes, 1))
            if len(unknown):
                end = done + int(unknown[0]) // self.batch_size * self.batch_size
            yield from self._learn_stretch(x[done:end], y[done:end])
            done = end
        self.waiting = x[whole:].copy(), y[whole:].copy()

    def settled(self) -> tuple["Trainer", Progress | None]:
        """This trainer, or if rows are waiting a copy that has learned them as a short batch."""
        x, y = self.waiting
        if not len(y):
            return self, None
        state = self.state._replace(live=jax.tree.map(jnp.copy, self.state.live))
        copy = Trainer(self.build, self.spec, self.batch_size, state)
        copy.learned, copy.expansions = self.learned, list(self.expansions)
        copy._make_room(y)
        return copy, next(copy._learn_stretch(x, y, grow=False))

    def _learn_stretch(self, x: np.ndarray, y: np.ndarray, grow: bool = True) -> Iterator[Progress]:
        size, shape = self.batch_size, (self._stretch_batches, self.batch_size)
        columns = (x, y, np.ones(len(y), bool))
        batches = Batch(
            *jax.device_put(
                [_pad_to(c, (shape[0] * size, *c.shape[1:])).reshape(*shape, *c.shape[1:]) for c in columns]
            )
        )
        start, stop = 0, -(-len(y) // size)
        while start < stop:
            live, *outcome = _run_stretch(self.learner.step, self.state.live, batches, np.int32(start), np.int32(stop))
            self.state = self.state._replace(live=live)
            reached, infos = jax.device_get(outcome)
            infos, labels = take(infos, slice(start, reached)), y[start * size : reached * size]
            self._check_finite(infos)
            self.learned += len(labels)
            notes: dict[str, Any] = {}
            if grow and infos.signal[-1]:
                self.state, notes = self.learner.grow(self.state)
            if notes.get("event") == "expansion":
                self.expansions.append(self.learned)
            predictions = None if infos.prediction is None else infos.prediction.ravel()[: len(labels)]
            metrics = {name: float(values.mean()) for name, values in infos.metrics.items()}
            yield Progress(len(labels), metrics, notes, labels, predictions, infos.trace)
            start = int(reached)

    def _check_finite(self, infos: Info) -> None:
        bad = np.flatnonzero(~np.isfinite(infos.metrics.get("loss", ())))
        if len(bad):
            raise OddlError(
                f"the loss is not finite after row {self.learned + bad[0] * self.batch_size:,}. Stored checkpoints "
                "are as they were. Try a smaller expert.learning_rate, and look for extreme values in the data"
            )

    def _make_room(self, labels: np.ndarray) -> None:
        """Appends zeros to every class axis. It depends on the stream alone, so resuming changes nothing."""
        if labels.max() < max(self.spec.num_classes, 1):
            return
        self.spec = dataclasses.replace(self.spec, num_classes=room_for(int(labels.max()) + 1))
        self.learner = self.build(self.spec)
        wide = template(self.learner, len(self.state.frozen))._replace(cache=self.state.cache)
        self.state = jax.tree.map(lambda old, new: jnp.array(_pad_to(old, new.shape)), self.state, wide)


def template(learner: Learner, frozen: int) -> State:
    """The structure of a state with that many frozen entries. The cache's shapes are an empty state's."""
    state = jax.eval_shape(learner.init, jax.random.PRNGKey(0))
    if not frozen:
        return state
    assert learner.freeze is not None
    return state._replace(frozen=(jax.eval_shape(learner.freeze, state.live),) * frozen)
