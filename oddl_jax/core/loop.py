"""Stepping a learner through batches in compiled loops."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.delay import predict_then_learn_late
from oddl_jax.core.learner import Info, Learner, State, no_growth
from oddl_jax.core.prequential import predict_then_learn, unless_unlabelled
from oddl_jax.errors import OddlError
from oddl_jax.kernels import compiling, devices, trees


class Stepping(NamedTuple):
    """What a loop is compiled for."""

    learner: Learner
    prequential: bool = False  # predict each batch before learning it
    skips: bool = False  # some batch may have no row to learn
    delay: int = 0  # of the labels, in rows. With one, the live state is a `Delayed`
    repeats: bool = False  # the batches are `RepeatedBatch`es


class RepeatedBatch(NamedTuple):
    """A `Batch` of a drift stream whose rows are predicted once, and learned `copies` (B,) times."""

    x: Array
    y: Array
    mask: Array
    copies: Array


def _step_function(stepping: Stepping, state: State) -> Callable[[Any, Any], tuple[Any, Info]]:
    learner = stepping.learner
    # Under jit a step is traced once, however often its shapes and its loop ask for it.
    own_step = jax.jit(learner.step, inline=True)

    @functools.partial(jax.jit, inline=True)
    def step(live: Any, batch: Batch) -> tuple[Any, Info]:
        if stepping.delay:
            live, info = predict_then_learn_late(learner, own_step, state._replace(live=live), batch, stepping.delay)
        elif stepping.prequential:
            live, info = predict_then_learn(learner, own_step, state._replace(live=live), batch)
        else:
            live, info = own_step(live, batch)
        return live, info._replace(signal=jnp.asarray(info.signal, bool))

    def repeated_step(live: Any, repeated: RepeatedBatch) -> tuple[Any, Info]:
        x, y, mask, copies = repeated
        if learner.abilities.forecasting:
            prediction = learner.predict(live, x)
            live, info = learner.abilities.forecasting.step_late(live, Batch(x, y, mask), prediction.record, copies)
            return live, info.answered(prediction)

        def again(turn: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            live, signal = carry
            live, info = own_step(live, Batch(x, y, mask & (copies > turn)))
            return live, signal | info.signal

        live, info = unless_unlabelled(step, live, Batch(x, y, mask & (copies > 0)))
        live, signal = jax.lax.fori_loop(1, (mask * copies).max(), again, (live, info.signal))
        return live, info._replace(signal=signal)

    if stepping.repeats:
        return repeated_step
    return functools.partial(unless_unlabelled, step) if stepping.skips else step


class _Carry(NamedTuple):
    live: Any
    reached: Array
    signalled: Array
    infos: Info


def _chunk(
    stepping: Stepping, live: Any, rest: State, batches: Batch, start: Array, stop: Array
) -> tuple[Any, Array, Info]:
    """Steps from `batches[start]` towards `stop`, and no further than a step that signals.

    `rest` is the state without `live`, which only a prequential loop reads. Returns the live state, the index
    reached, and an `Info` with a place for every batch.

    It returns after one step if the step has convolutions, which a CPU runs slowly inside a loop.
    """
    step = _step_function(stepping, rest)

    def goes_on(carry: _Carry) -> Array:
        return (carry.reached < stop) & ~carry.signalled

    def advance(carry: _Carry) -> _Carry:
        live, info = step(carry.live, trees.take(batches, carry.reached))
        return _Carry(live, carry.reached + 1, info.signal, trees.put(carry.infos, carry.reached, info))

    infos = trees.zeros_like_result(lambda: step(live, trees.take(batches, 0))[1], leading=(len(batches.y),))
    carry = _Carry(live, start, jnp.bool(False), infos)
    trace = jax.make_jaxpr(step)
    if not devices.on_accelerator() and devices.is_slow_in_a_loop(trace(live, trees.take(batches, 0)).jaxpr):
        carry = advance(carry)
    else:
        carry = jax.lax.while_loop(goes_on, advance, carry)
    return devices.gathered((carry.live, carry.reached, carry.infos))


run_chunk = compiling.jit(_chunk, static_argnums=0, donate_argnums=1)
_run_small_chunk = devices.jit_as_one_kernel(_chunk)


def advance(stepping: Stepping, state: State, batches: Batch, start: int, stop: int) -> tuple[State, Info]:
    """One call of `run_chunk`, which donates `state.live`. The `Info` is on the host, for the steps taken."""
    rest = state._replace(live=None) if stepping.prequential else State(None)
    run = _run_small_chunk if stepping.learner.abilities.forecasting else run_chunk
    live, reached, infos = run(stepping, state.live, rest, batches, np.int32(start), np.int32(stop))
    reached, infos = jax.device_get((reached, infos))
    return state._replace(live=live), trees.take(infos, slice(start, reached))


def scan_learner(learner: Learner, state: State, batches: Batch, *, prequential: bool = False) -> tuple[State, Info]:
    """Runs a learner over a sequence of batches, without writing any file.

    For a learner without `grow` this is one `lax.scan`, which works under `jit`, `vmap` and `grad`. A learner with
    `grow` changes shapes between steps, so it must be run outside those transformations.

    Args:
      learner: from `make_learner`, or your own. Its spec must have room for every class in `batches`.
      state: from `learner.init(key)` or an earlier scan. It is not modified.
      batches: a `Batch` with a leading axis of T steps, as from `make_batches`. Each step needs at least one row to
        learn.
      prequential: whether to predict each batch before learning it (test-then-train). The predicted classes are
        returned as `Info.prediction`, (T, B).

    Returns:
      The final state, and the `Info` of all steps, stacked on a leading axis T.

    Examples:
      >>> import jax, numpy as np
      >>> from oddl_jax import get_config, parts
      >>> config = get_config("custom", {"method": "replay", "memory": 20, "expert.width": 8})
      >>> learner = parts.make_learner(config, parts.Spec((2,), num_classes=2))
      >>> y = np.arange(40) % 2
      >>> batches = parts.make_batches(np.eye(2, dtype=np.float32)[y], y, batch_size=10)
      >>> state, infos = scan_learner(learner, learner.init(jax.random.key(0)), batches, prequential=True)
      >>> infos.metrics["loss"].shape, infos.prediction.shape
      ((4,), (4, 10))
    """
    stepping = Stepping(learner, prequential)
    if learner.grow is no_growth:
        live, infos = jax.lax.scan(_step_function(stepping, state), state.live, batches)
        return state._replace(live=live), infos
    if trees.is_traced((state, batches)):
        raise OddlError("this learner grows, which changes its shapes: call scan_learner outside jit, vmap and grad")
    state = state._replace(live=trees.rebuilt(state.live))
    batches = jax.device_put(batches)
    pieces = []
    done = 0
    while done < len(batches.y):
        state, infos = advance(stepping, state, batches, done, len(batches.y))
        if infos.signal[-1]:
            state, _ = grow(learner, state)
        pieces.append(infos)
        done += len(infos.signal)
    return state, jax.tree.map(lambda *values: np.concatenate(values), *pieces)


def grow(learner: Learner, state: State) -> tuple[State, dict[str, Any]]:
    """`learner.grow`, after which `live` shares no buffer: a chunk donates them."""
    state, notes = learner.grow(state)
    seen = {id(leaf) for leaf in jax.tree.leaves((state.frozen, state.cache))}

    def unshared(leaf: Any) -> Any:
        if id(leaf) in seen:
            return trees.rebuilt(leaf)
        seen.add(id(leaf))
        return leaf

    return state._replace(live=jax.tree.map(unshared, state.live)), notes
