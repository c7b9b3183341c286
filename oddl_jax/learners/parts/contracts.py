"""What the mixture asks of its four parts, and what it shows them. All their functions are pure."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from oddl_jax.kernels.stacks import Stack
from oddl_jax.learners.expert import Expert
from oddl_jax.learners.interface import Batch, Prediction
from oddl_jax.learners.memory import Memory


class Frozen(NamedTuple):
    expert: Expert
    probes: Array  # (G, *spec.shape): rows that it generated
    probe_outputs: Array  # its own classes for them, (G,), or without labels its reconstructions, (G, D)
    rule: Any  # the expansion rule's state when it was frozen


class Comparison(NamedTuple):
    """The loss between each frozen classifier and the active one."""

    on_generated: Array  # (P, G)
    on_memory: Array  # (P, M)


class Scene(NamedTuple):
    """What a part sees at a review."""

    key: Array
    active: Expert
    frozen: Stack  # of Frozen
    origin: Array  # the frozen expert that the active one was resumed from, or -1
    memory: Memory
    recent: Batch  # the latest rows of the stream
    comparison: Comparison | None  # there if a part sets `compares`


class Watch(NamedTuple):
    review: Any  # () bool: call `decide` after this batch
    withhold: Any = False  # () bool: keep this batch out of the memory until that review


class Verdict(NamedTuple):
    expand: Any  # () bool: freeze the active expert
    score: Any  # () for the log
    resume: Any = -1  # the frozen expert to go on with, or -1 for a new one


class ExpansionRule(NamedTuple):
    """`watch` runs on every batch before it is learned, and sees only the active expert.

    `decide` runs when `watch` asks, and sees all experts. A new expert starts from `init()`.
    """

    init: Callable[[], Any]
    watch: Callable[[Any, Expert, Batch, Memory], tuple[Any, Watch]]
    decide: Callable[[Any, Scene], tuple[Any, Verdict]]
    compares: bool = False


class MemoryPolicy(NamedTuple):
    """`worth(state, key, memory)` gives (M,) values; the lowest are evicted. `review` updates the state."""

    init: Callable[[Memory], Any]
    worth: Callable[[Any, Array, Memory], Array]
    review: Callable[[Any, Scene], Any]
    compares: bool = False


Initialiser = Callable[[Scene], Expert]
"""The weights that a new expert starts from. The scene's active expert is about to be frozen."""


class Router(NamedTuple):
    """`watch(state, key, batch)` returns its state, the rows that experts may learn, and a call for `tidy`.

    `tidy` and `readout` run on the host. `readout` is given the stacked experts.
    """

    init: Callable[[Array], Any]
    watch: Callable[[Any, Array, Batch], tuple[Any, Array, Array]]
    tidy: Callable[[Any], Any]
    readout: Callable[[Any, Stack], Any]
    predict: Callable[[Any, Array], Prediction]


class Parts(NamedTuple):
    rule: ExpansionRule
    policy: MemoryPolicy
    initialiser: Initialiser
    router: Router
