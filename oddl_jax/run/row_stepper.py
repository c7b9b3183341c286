"""A forecasting learner, one row at a time, in one compiled call a row."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.errors import OddlError
from oddl_jax.kernels import devices
from oddl_jax.learners import scan
from oddl_jax.learners.batch import Batch
from oddl_jax.learners.interface import Learner
from oddl_jax.run.trainer import Trainer

LARGEST_JOINED = 4096  # values in an array


class Said(NamedTuple):
    """What was predicted for one row."""

    answer: np.ndarray  # (C,) probabilities, or (3,) a number and its interval
    record: np.ndarray


class _Packed(NamedTuple):
    """A live state. A call costs microseconds for every array, so the small ones travel as one."""

    joined: Any  # uint32
    large: list[Array]


def _words(array: Any) -> Any:
    return array.ravel().astype(np.uint32) if array.dtype == bool else array.ravel().view(np.uint32)


def _write_all(target: Array, pieces: list[Array]) -> Array:
    start = 0
    for piece in pieces:
        target = jax.lax.dynamic_update_slice(target, piece, (start,))
        start += len(piece)
    return target


class _Layout:
    """What a call is compiled for. Equal learners share their compiled code."""

    def __init__(self, trainer: Trainer) -> None:
        self.learner: Learner = trainer.learner
        self.spec = trainer.spec
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), trainer.state.live)
        self.shapes, self.structure = jax.tree.flatten(shapes)
        one_row = jax.ShapeDtypeStruct((1, *self.spec.shape), self.spec.dtype)
        self.record_shape = jax.eval_shape(self.learner.predict, shapes, one_row).record.shape[1:]
        self.record_start = 1 + (3 if self.spec.regression else self.spec.num_classes)

    def __hash__(self) -> int:
        return id(self.learner)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Layout) and other.learner is self.learner

    def pack(self, live: Any) -> _Packed:
        leaves = jax.tree.leaves(live)
        small = [_words(np.asarray(leaf)) for leaf in leaves if leaf.size <= LARGEST_JOINED]
        return _Packed(jax.device_put(np.concatenate(small)), [leaf for leaf in leaves if leaf.size > LARGEST_JOINED])

    def repack(self, live: Any, joined: Array) -> _Packed:
        """`pack` under jit, where a concatenation would be fused into a slow loop."""
        leaves = jax.tree.leaves(live)
        small = [_words(leaf) for leaf in leaves if leaf.size <= LARGEST_JOINED]
        return _Packed(_write_all(joined, small), [leaf for leaf in leaves if leaf.size > LARGEST_JOINED])

    def unpack(self, packed: _Packed) -> Any:
        large = iter(packed.large)
        leaves = []
        start = 0
        for like in self.shapes:
            if like.size > LARGEST_JOINED:
                leaves.append(next(large))
                continue
            words = packed.joined[start : start + like.size]
            leaves.append((words > 0 if like.dtype == bool else words.view(like.dtype)).reshape(like.shape))
            start += like.size
        return jax.tree.unflatten(self.structure, leaves)


def _learn_then_predict(layout: _Layout, packed: _Packed, message: Array) -> tuple[_Packed, Array]:
    """`message` joins: whether there is a row to learn, its label, that row, the row to predict, and a record.

    The reply joins: the learner's signal, the answer, and its record.
    """
    spec = layout.spec
    forecasting = layout.learner.forecasting
    assert forecasting is not None
    has_row, y, rows, record = jnp.split(message, np.cumsum([1, 1, 2 * spec.size]))
    rows = rows.reshape(2, 1, *spec.shape)
    record = record.reshape(1, *layout.record_shape)

    # A call also costs time for every operation in it, so both rows go through one loop.
    def one_turn(turn: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        live, _ = carry
        batch = Batch(rows[turn], y.astype(spec.target_dtype), turn[None] == 0)
        live, info, prediction = forecasting.step_row(live, batch, record)
        assert prediction.record is not None
        return live, jnp.concatenate([jnp.ravel(part) for part in (info.signal, prediction.outputs, prediction.record)])

    reply = jnp.zeros(layout.record_start + record.size)
    live, reply = jax.lax.fori_loop(1 - has_row[0].astype(int), 2, one_turn, (layout.unpack(packed), reply))
    return layout.repack(live, packed.joined), reply


_call = devices.jit_as_one_kernel(_learn_then_predict)


class RowStepper:
    """Borrows a trainer's state until `release`. A row that is given to `learn` waits for the next call."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._layout = _Layout(trainer)
        self._packed = self._layout.pack(trainer.state.live)
        spec = trainer.spec
        self._record_shape = self._layout.record_shape
        self._message = np.zeros(2 + 2 * spec.size + math.prod(self._record_shape), np.float32)
        cuts = np.cumsum([2, spec.size, spec.size])
        self._header, self._learned_x, self._x, self._record = np.split(self._message, cuts)
        self._record_start = self._layout.record_start

    def predict(self, x: np.ndarray) -> Said:
        self._x[:] = x
        reply = self._exchange()
        if reply[0]:
            self._grow()
            reply = self._exchange()
        return Said(reply[1 : self._record_start], reply[self._record_start :].reshape(self._record_shape))

    def learn(self, x: np.ndarray, y: float, record: np.ndarray) -> None:
        self._catch_up()
        if record.shape != self._record_shape:  # there is room for more classes by now
            record = np.pad(record, [(0, new - old) for old, new in zip(record.shape, self._record_shape, strict=True)])
        self._header[:] = 1, y
        self._learned_x[:] = x
        self._record[:] = record.ravel()
        self._trainer.learned += 1

    def release(self) -> None:
        self._catch_up()
        self._trainer.state = self._trainer.state._replace(live=jax.device_put(self._live()))

    def _catch_up(self) -> None:
        if self._header[0] and self._exchange()[0]:
            self._grow()

    def _exchange(self) -> np.ndarray:
        self._packed, on_device = _call(self._layout, self._packed, self._message)
        reply = np.array(on_device)  # waits for the call, after which the message may change
        self._header[0] = 0
        if not math.isfinite(reply[1]):
            raise OddlError(f"the prediction is not finite after row {self._trainer.learned:,}")
        return reply

    def _live(self) -> Any:
        return self._layout.unpack(self._packed._replace(joined=np.array(self._packed.joined)))

    def _grow(self) -> None:
        state, _ = scan.grow(self._trainer.learner, self._trainer.state._replace(live=self._live()))
        self._packed = self._layout.pack(state.live)
