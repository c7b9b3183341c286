"""A forecasting learner, one row at a time, in one compiled call a row."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core import loop
from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Learner
from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.kernels import devices, trees
from oddl_jax.model.factory import device_for
from oddl_jax.model.trainer import Trainer

LARGEST_JOINED = 4096  # values in an array
MOST_REPLAYED_ROWS = 2000


class KeptPrediction(NamedTuple):
    """What was predicted for one row."""

    answer: np.ndarray  # (C,) probabilities, or (3,) a number and its interval
    record: np.ndarray


class _Packed(NamedTuple):
    """A live state. A call costs microseconds for every array, so the small ones travel as one."""

    joined: Any  # uint32
    large: list[Array]


def _words(array: Any) -> Any:
    return array.ravel().astype(np.uint32) if array.dtype == bool else array.ravel().view(np.uint32)


class _Layout:
    """What a call is compiled for."""

    def __init__(self, learner: Learner, spec: Spec) -> None:
        self.learner = learner
        self.spec = spec
        live = jax.eval_shape(learner.init, jax.random.PRNGKey(0)).live
        self.shapes, self.structure = jax.tree.flatten(live)
        one_row = jax.ShapeDtypeStruct((1, *spec.shape), spec.dtype)
        self.record_shape = jax.eval_shape(learner.predict, live, one_row).record.shape[1:]
        self.record_start = 1 + (3 if spec.regression else spec.num_classes)

    def pack(self, live: Any, joined: Array | None = None) -> _Packed:
        """Under jit it writes into `joined`, since a concatenation would be fused into a slow loop."""
        leaves = jax.tree.leaves(live)
        small = [leaf for leaf in leaves if leaf.size <= LARGEST_JOINED]
        large = [leaf for leaf in leaves if leaf.size > LARGEST_JOINED]
        if joined is None:
            return _Packed(jax.device_put(np.concatenate([_words(np.asarray(leaf)) for leaf in small])), large)
        start = 0
        for leaf in small:
            joined = jax.lax.dynamic_update_slice(joined, _words(leaf), (start,))
            start += leaf.size
        return _Packed(joined, large)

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


def _learn_then_predict(layout: _Layout, packed: _Packed, message: Array, copies: Any) -> tuple[_Packed, Array]:
    """`message` joins: whether there is a row to learn, its label, that row, the row to predict, and a record.

    The reply joins: the learner's signal, the answer, and its record.
    """
    spec = layout.spec
    forecasting = layout.learner.abilities.forecasting
    assert forecasting is not None
    has_row, y, rows, record = jnp.split(message, np.cumsum([1, 1, 2 * spec.size]))
    rows = rows.reshape(2, 1, *spec.shape)
    record = record.reshape(1, *layout.record_shape)

    # A call also costs time for every operation in it, so both rows go through one loop.
    def one_turn(turn: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        live, _ = carry
        batch = Batch(rows[turn], y.astype(spec.target_dtype), turn[None] == 0)
        live, info, prediction = forecasting.step_row(live, batch, record, copies)
        assert prediction.record is not None
        return live, jnp.concatenate([jnp.ravel(part) for part in (info.signal, prediction.outputs, prediction.record)])

    reply = jnp.zeros(layout.record_start + record.size)
    live, reply = jax.lax.fori_loop(1 - has_row[0].astype(int), 2, one_turn, (layout.unpack(packed), reply))
    return layout.pack(live, packed.joined), reply


_layout_of = functools.lru_cache(maxsize=8)(_Layout)  # so that equal learners share their compiled code
_call = devices.jit_as_one_kernel(_learn_then_predict)


class RowStepper:
    """Steps a copy of a trainer's state. A row that is given to `learn` waits for the next call.

    Each call donates the state, so an interruption can lose it. It is then rebuilt from the last trainer that was
    handed out, and the rows given since.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._layout = _layout_of(trainer.learner, trainer.spec)
        self._base: tuple[Trainer, list[tuple[np.ndarray, float, np.ndarray, Any]]] = trainer, []
        self._current: tuple[_Packed, int] | None = None  # a state, and how many of those rows it has learned
        spec = trainer.spec
        self._message = np.zeros(2 + 2 * spec.size + math.prod(self._layout.record_shape), np.float32)
        cuts = np.cumsum([2, spec.size, spec.size])
        self._header, self._learned_x, self._x, self._record = np.split(self._message, cuts)

    @property
    def learned(self) -> int:
        return self._base[0].learned + len(self._base[1])

    def predict(self, x: np.ndarray) -> KeptPrediction:
        self._x[:] = x
        with device_for(self._base[0].config):
            _, reply = self._exchange()
        if not math.isfinite(reply[1]):
            raise OddlError(f"the prediction is not finite after row {self.learned:,}")
        start = self._layout.record_start
        return KeptPrediction(reply[1:start], reply[start:].reshape(self._layout.record_shape))

    def learn(self, x: np.ndarray, y: float, record: np.ndarray, copies: np.ndarray | None) -> None:
        shape = self._layout.record_shape
        if record.shape != shape:  # there is room for more classes by now
            record = np.pad(record, [(0, new - old) for old, new in zip(record.shape, shape, strict=True)])
        if len(self._base[1]) >= MOST_REPLAYED_ROWS:
            self.trainer()
        self._base[1].append((x, y, record.ravel(), copies))

    def trainer(self) -> Trainer:
        """A trainer that has learned every row so far."""
        trainer, rows = self._base
        if rows:
            with device_for(trainer.config):
                packed, _ = self._exchange()
                self._current = None
                state = trainer.state._replace(live=jax.device_put(self._live(packed)))
            self._base = dataclasses.replace(trainer.copy(), state=state, learned=self.learned), []
        return self._base[0]

    def _exchange(self) -> tuple[_Packed, np.ndarray]:
        """Learns the rows that wait, then predicts."""
        trainer, rows = self._base
        packed, learned = self._current or (self._layout.pack(trees.rebuilt(trainer.state.live)), 0)
        self._current = None
        while True:
            self._header[0] = has_row = learned < len(rows)
            copies = None  # for one, which is quicker to compile and to run
            if has_row:
                self._learned_x[:], self._header[1], self._record[:], copies = rows[learned]
                learned += 1
            packed, on_device = _call(self._layout, packed, self._message, copies)
            reply = np.array(on_device)  # waits for the call, after which the message may change
            if reply[0] and has_row:
                state, _ = loop.grow(trainer.learner, trainer.state._replace(live=self._live(packed)))
                packed = self._layout.pack(state.live)
            elif learned == len(rows):
                self._current = packed, learned
                return packed, reply

    def _live(self, packed: _Packed) -> Any:
        return self._layout.unpack(packed._replace(joined=np.array(packed.joined)))
