"""Holds any learner's state, and feeds it rows in compiled chunks."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from oddl_jax import forks
from oddl_jax.core import loop
from oddl_jax.core.batch import SHORT, Batch, WeightedRows, make_batches
from oddl_jax.core.delay import Delayed, Queue, empty_queue
from oddl_jax.core.learner import Info, Learner, State
from oddl_jax.core.spec import Spans, Spec, has_label
from oddl_jax.errors import OddlError
from oddl_jax.kernels import compiling, devices, trees
from oddl_jax.kernels.chunks import padded
from oddl_jax.model import resizing
from oddl_jax.model.factory import device_for, make_learner
from oddl_jax.settings.config import Config

CPU_CHUNK = 1000, 2**20  # the most rows and bytes
ACCELERATOR_CHUNK = 5000, 2**24
QUICK_ROWS = 2000
QUICK_VALUES = 2**20
MOST_ROWS = 2**31 - 2**20  # positions are int32
_copy = jax.jit(trees.copy)  # one call, where a copy of each array would take longer than a small batch does


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _step_once(step: Callable[..., Any], live: Any, *arguments: Any) -> Any:
    return step(live, *arguments)


class Progress(NamedTuple):
    """What one compiled chunk did."""

    x: np.ndarray
    metrics: dict[str, float]  # means over its batches
    notes: dict[str, Any]  # from `grow`
    labels: np.ndarray  # −1 or NaN for a row that had none
    predictions: np.ndarray | None  # test-then-train, on a drift stream: classes, or (rows, 3) numbers
    trace: np.ndarray | None  # (batches, 2)
    probabilities: np.ndarray | None  # (rows, room for classes), behind the predicted classes

    @property
    def rows(self) -> int:
        return len(self.labels)


class WaitingRows(NamedTuple):
    """Rows short of a batch."""

    x: np.ndarray
    y: np.ndarray


def no_rows(spec: Spec) -> WaitingRows:
    return WaitingRows(np.zeros((0, *spec.shape), spec.dtype), np.zeros(0, spec.target_dtype))


def new_queue(config: Config, spec: Spec, learner: Learner) -> Queue | None:
    stream = config.stream
    is_delayed = stream.is_prequential and stream.label_delay > 0
    return empty_queue(learner, spec, stream.batch_size, stream.label_delay) if is_delayed else None


def _by_row(by_batch: Any) -> np.ndarray:
    return by_batch.reshape(-1, *by_batch.shape[2:])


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
    queue: Queue | None = None  # the rows whose labels are not due yet
    shares_state: bool = False  # with a copy. Learning donates the state's arrays, so it must first take its own

    @classmethod
    def start(cls, config: Config, spec: Spec, learner: Learner | None = None) -> "Trainer":
        """`learner` is that of the config and the spec, if it has been made already."""
        learner = learner or make_learner(config, spec)
        with device_for(config):
            state = compiling.call_once(learner.init, jax.random.PRNGKey(config.seed))
        if not isinstance(state, State):
            raise OddlError(f"the init of {config.method} must return a State, not {type(state).__name__}")
        queue = new_queue(config, spec, learner)
        # Chunks donate the state, which must not cost the caller an array that `init` closed over.
        return cls(config, spec, learner, trees.rebuilt(state), no_rows(spec), queue=queue)

    def __reduce__(self) -> tuple:
        """For copies and scikit-learn's own pickling: functions are rebuilt, and no buffer is shared."""
        leaves = [trees.to_host(leaf) for leaf in jax.tree.leaves(self.state)]
        queue = jax.tree.map(trees.to_host, self.queue)
        fields = vars(self) | {"learner": None, "state": (leaves, len(self.state.frozen)), "queue": queue}
        return forks.deferred, (functools.partial(Trainer._rebuilt, fields),)

    @classmethod
    def _rebuilt(cls, fields: dict[str, Any]) -> "Trainer":
        arrays, frozen = fields["state"]
        learner = make_learner(fields["config"], fields["spec"])
        shapes, structure = jax.tree.flatten(resizing.template(learner, frozen))
        state = jax.tree.unflatten(structure, list(map(trees.to_device, arrays, shapes)))
        return dataclasses.replace(cls(**fields), learner=learner, state=state, queue=trees.rebuilt(fields["queue"]))

    @property
    def batch_size(self) -> int:
        return self.config.stream.batch_size

    @property
    def samples_seen(self) -> int:
        return self.learned + len(self.waiting.y)

    @property
    def state_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves((self.state, self.waiting, self.queue)))

    def compiles_quickly(self, rows: int = 0) -> bool:
        """For work on that many rows. A solved model of a few vectors takes far longer to compile than to run."""
        most_rows = np.clip(QUICK_VALUES // self.spec.size, SHORT, QUICK_ROWS)
        is_small = bool(max(self.samples_seen, rows) <= most_rows) and not self.spec.is_image
        abilities = self.learner.abilities
        is_solved = abilities.updating or (abilities.combining and self.spec.inputs)  # adapters train in `grow`
        return self.config.run.quick_compile or (is_small and bool(is_solved))

    def learn(self, x: np.ndarray, y: np.ndarray, copies: np.ndarray | None = None) -> Iterator[Progress]:
        """Learns the rows in order. At each yield, `samples_seen` and the state agree and can be saved.

        A row without a label (see `has_label`) is predicted, on a drift stream, and not learned. With `copies`, a drift
        stream's rows arrive once and are learned that many times, and none is left waiting.
        """
        if self.samples_seen + len(y) > MOST_ROWS:
            raise OddlError(f"a model can learn at most {MOST_ROWS:,} rows")
        if copies is not None:
            if self.queue is not None:
                raise OddlError("a model whose labels are delayed takes no weights. Open it as a drift estimator")
            copies = np.pad(copies, (len(self.waiting.y), 0), constant_values=1)
        x = np.concatenate([self.waiting.x, x], dtype=self.spec.dtype)
        y = np.concatenate([self.waiting.y, y], dtype=self.spec.target_dtype)
        self.waiting = no_rows(self.spec)
        whole = len(y) // self.batch_size * self.batch_size if copies is None else len(y)
        done = 0
        if self.learner.abilities.forecasting and not self.learned:
            # Its predictions do not depend on spare room, and each new capacity takes seconds to compile.
            self.make_room(y[:whole])
        while done < whole:
            self.make_room(y[done : done + self.batch_size])
            end = min(whole, done + self._chunk_batches * self.batch_size)
            new_classes = np.flatnonzero(self._lack_room(y[done:end]))
            if len(new_classes):
                end = done + int(new_classes[0]) // self.batch_size * self.batch_size
            yield from self._learn_chunk(x[done:end], y[done:end], copies=trees.take(copies, slice(done, end)))
            done = end
        self.waiting = WaitingRows(x[whole:].copy(), y[whole:].copy())

    def learn_weighted(self, rows: WeightedRows) -> None:
        """Learns labelled rows of positive weights, by the learner's `weighted_step`."""
        self.settle()
        for x, y, weights in rows.in_chunks(self.batch_size):
            self.make_room(y)
            live, info = _step_once(self.learner.weighted_step, self._own_live(), Batch(x, y, weights > 0), weights)
            self._set_live(live)
            self.learned += int(np.count_nonzero(weights))
            if info.signal:
                self.state, _ = loop.grow(self.learner, self.state)

    def settle(self, may_grow: bool = True) -> Progress | None:
        """Learns any waiting rows as a short batch."""
        x, y = self.waiting
        self.waiting = no_rows(self.spec)
        self.make_room(y)
        return next(self._learn_chunk(x, y, may_grow)) if len(y) else None

    def flushed(self) -> tuple["Trainer", Progress | None]:
        """This trainer, or if rows are waiting a copy that has learned them as a short batch."""
        if not len(self.waiting.y):
            return self, None
        copy = self.copy()
        return copy, copy.settle(may_grow=False)

    def with_every_label(self) -> "Trainer":
        """This trainer, or if labels are delayed a copy that has learned them all, and delays no more."""
        if self.queue is None:
            return self
        copy = self.flushed()[0].copy()
        learned = copy.learned
        idle_x = np.zeros((copy._chunk_batches * self.batch_size, *self.spec.shape), self.spec.dtype)
        idle_y = np.full(len(idle_x), np.nan if self.spec.regression else -1, self.spec.target_dtype)
        for _ in range(-(-self.config.stream.label_delay // len(idle_x))):
            collections.deque(copy._learn_chunk(idle_x, idle_y), maxlen=0)
        config = self.config.override({"stream.label_delay": 0})
        return dataclasses.replace(copy, config=config, learned=learned, queue=None)

    def copy(self) -> "Trainer":
        """An independent copy. The arrays are shared until one of the two learns."""
        forks.check()
        self.shares_state = True
        return dataclasses.replace(self, expansions=list(self.expansions))

    @property
    def _chunk_batches(self) -> int:
        with device_for(self.config):
            most_rows, most_bytes = ACCELERATOR_CHUNK if devices.on_accelerator() else CPU_CHUNK
        rows = min(most_rows, most_bytes // (self.spec.size * self.spec.dtype.itemsize))
        return max(rows // self.batch_size, 1)

    def _learn_chunk(
        self, x: np.ndarray, y: np.ndarray, may_grow: bool = True, copies: np.ndarray | None = None
    ) -> Iterator[Progress]:
        batches: Any = make_batches(x, y, self.batch_size, self._chunk_batches, regression=self.spec.regression)
        stop = -(-len(y) // self.batch_size)
        has_rows = batches.mask[:stop].any(1)
        delay = 0 if self.queue is None else self.config.stream.label_delay
        skips = not (has_rows.all() or delay or self.learner.abilities.forecasting)
        stepping = loop.Stepping(self.learner, self.config.stream.is_prequential, skips, delay, copies is not None)
        if copies is not None:
            batches = loop.RepeatedBatch._make([*batches, padded(copies, batches.y.size).reshape(batches.y.shape)])
        with device_for(self.config):
            batches = jax.device_put(batches)
        start = 0
        while start < stop:
            with device_for(self.config), compiling.quickly(self.compiles_quickly(len(y))):
                infos = self._advance(stepping, batches, start, stop)
            reached = start + len(infos.signal)
            self._check_finite(infos)
            rows = slice(start * self.batch_size, reached * self.batch_size)
            labels = y[rows]
            predictions = _by_row(infos.prediction)[: len(labels)] if stepping.prequential else None
            has_probabilities = stepping.prequential and self.spec.num_classes and infos.probabilities is not None
            probabilities = _by_row(infos.probabilities)[: len(labels)] if has_probabilities else None
            self.learned += len(labels)
            notes: dict[str, Any] = {}
            if may_grow and infos.signal[-1]:
                with device_for(self.config), compiling.quickly(self.config.run.quick_compile):
                    self.state, notes = loop.grow(self.learner, self.state)
            if notes.get("event") == "expansion":
                self.expansions.append(self.learned)
            stepped = infos.metrics.pop("rows_learned") > 0 if stepping.delay else has_rows[start:reached]
            metrics = {name: float(values[stepped].mean()) for name, values in infos.metrics.items() if stepped.any()}
            trace = None if infos.trace is None else np.where(stepped[:, None], infos.trace, np.nan)
            yield Progress(x[rows], metrics, notes, labels, predictions, trace, probabilities)
            start = reached

    def _own_live(self) -> Any:
        """What a step needs of the live state, in arrays that it may donate."""
        updating = self.learner.abilities.updating
        live = updating.stepped(self.state.live) if updating else self.state.live
        if self.shares_state:
            live, self.queue = _copy((live, self.queue))
            self.shares_state = False
        return live

    def _set_live(self, live: Any) -> None:
        if self.learner.abilities.updating:
            pair = (live, self.state.live)
            live = jax.tree.map(lambda new, old: old if new is None else new, *pair, is_leaf=lambda part: part is None)
        self.state = self.state._replace(live=live)

    def _advance(self, stepping: loop.Stepping, batches: Batch, start: int, stop: int) -> Info:
        live = self._own_live()
        if self.queue is not None:
            live = Delayed(live, self.queue)
        state, infos = loop.advance(stepping, self.state._replace(live=live), batches, start, stop)
        live = state.live
        if self.queue is not None:
            live, self.queue = live.live, live.queue
        self._set_live(live)
        return infos

    def _check_finite(self, infos: Info) -> None:
        if infos.prediction is not None and not has_label(np.asarray(infos.prediction)).all():
            raise OddlError(f"{self.config.method} gave a prediction that is NaN, soon after row {self.learned:,}")
        bad = np.flatnonzero(~np.isfinite(infos.metrics.get("loss", ())))
        if len(bad):
            raise OddlError(
                f"the loss is not finite after row {self.learned + bad[0] * self.batch_size:,}. Stored checkpoints "
                "are as they were. Try a smaller learning rate, and look for extreme values in the data"
            )

    def _lack_room(self, labels: np.ndarray) -> np.ndarray:
        return (labels >= max(self.spec.num_classes, 1)) & (not self.spec.regression)

    def make_room(self, labels: np.ndarray) -> None:
        """Makes room for these class numbers."""
        if self._lack_room(labels).any():
            self._resize(dataclasses.replace(self.spec, num_classes=resizing.room_for(int(labels.max()) + 1)))

    def add_features(self, blank: np.ndarray, words: tuple[Spans, ...] = ()) -> None:
        """Makes the rows wider, and keeps what was learned. `blank` is what the new features were in earlier rows."""
        wider = dataclasses.replace(self.spec, shape=(self.spec.size + len(blank),), words=words)
        self._resize(dataclasses.replace(wider, added=wider.without_inputs.size - self.spec.without_inputs.first_size))
        blanks = np.tile(blank, (len(self.waiting.x), 1))
        self.waiting = self.waiting._replace(x=np.hstack([self.waiting.x, blanks], dtype=self.spec.dtype))

    def _resize(self, spec: Spec) -> None:
        self.learner = make_learner(self.config, spec)
        fresh = Trainer.start(self.config, spec, self.learner).state if spec.size > self.spec.size else None
        self.state = resizing.resized(self.state, self.learner, fresh)
        self.queue = resizing.extended(self.queue, new_queue(self.config, spec, self.learner))
        self.spec = spec
