"""The interfaces of the mixture's four parts, and the inputs that they receive. All their functions are pure."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from jax import Array
from jax.typing import ArrayLike

from oddl_jax.core.batch import Batch
from oddl_jax.core.learner import Prediction
from oddl_jax.core.memory import Memory
from oddl_jax.core.protocols import Combining
from oddl_jax.experts.model import Expert
from oddl_jax.kernels.stacks import Stack

PartState = TypeVar("PartState")
Readout = TypeVar("Readout")


class FrozenExpert(NamedTuple, Generic[PartState]):
    """An expert that has stopped training, with what was recorded when it stopped.

    It has the attributes of its `expert` too, such as `params` and `rows`, so the functions of an `ExpertModel` can
    evaluate either.

    Attributes:
      expert: its weights and statistics. In `oddl_lora` it is an `AdapterExpert`, and has no probes.
      probes: (G, *spec.shape) rows that its VAE generated, where G is `mixture.probes`.
      probe_outputs: the (G,) classes that it predicts for them, or without labels its (G, D) reconstructions.
      rule: the expansion rule's state when the expert was frozen. It is restored if the expert is resumed.
    """

    expert: Expert
    probes: Array
    probe_outputs: Array
    rule: PartState

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copying and tracing look for special methods, and must not find the expert's
            raise AttributeError(name)
        return getattr(self.expert, name)


class Comparison(NamedTuple):
    """The loss between the classes predicted by each frozen expert and by the active one.

    The setting `mixture.loss` chooses the loss. P is the padded number of frozen experts.

    Attributes:
      on_generated: (P, G) losses on each frozen expert's own generated rows.
      on_memory: (P, M) losses on the memory's slots. To save time, each review recomputes the active expert's classes
        only for new rows and for a tenth of the others.
    """

    on_generated: Array
    on_memory: Array


class ReviewContext(NamedTuple):
    """What the mixture's parts receive at a review, the check of whether to switch experts.

    Attributes:
      key: a random key, for this part at this review.
      active: the expert in training, with its averaged weights if it keeps them.
      frozen: the frozen experts. Its `size` is 0 before the first expansion.
      origin: () the index of the frozen expert that the active one was resumed from, or −1.
      memory: the buffer that the active expert trains on.
      recent: the latest `mixture.window` rows of the stream, rounded up to whole batches. In `oddl_lora`, the
        rows that no adapter has learned yet, oldest first.
      comparison: the losses between the frozen experts and the active one, if the rule or the memory policy sets
        `compares`. It is otherwise None, and always None for an initialiser.
    """

    key: Array
    active: Expert
    frozen: Stack[FrozenExpert]
    origin: Array
    memory: Memory
    recent: Batch
    comparison: Comparison | None


class Watch(NamedTuple):
    """What an expansion rule requests after seeing one batch.

    Attributes:
      review: () bool, whether to call the rule's `decide` after this batch.
      withhold: () bool, whether to keep this batch out of the memory until the next review. It then goes to whichever
        expert is active, provided that it is still among `ReviewContext.recent`.
    """

    review: ArrayLike
    withhold: ArrayLike = False


class Verdict(NamedTuple):
    """What an expansion rule decides at a review.

    Attributes:
      expand: () bool, whether to freeze the active expert.
      score: () the statistic behind the decision, which is logged and plotted.
      resume: () with `expand`, the index of the frozen expert to train further, or −1 to start a new one.
      start: () in `oddl_lora`, the first row of `ReviewContext.recent` that goes to the next expert.
    """

    expand: ArrayLike
    score: ArrayLike
    resume: ArrayLike = -1
    start: ArrayLike = 0


class ExpansionRule(NamedTuple, Generic[PartState]):
    """Decides when a mixture freezes its active expert. Its functions must work under `jit`.

    Attributes:
      init: `init() -> state` gives the rule's state for a new expert.
      watch: `watch(state, active, batch, memory) -> state, Watch` runs on every batch before it is learned. It sees
        only the active expert.
      decide: `decide(state, context) -> state, Verdict` runs when `watch` requests a review. Its `ReviewContext` has
        all the experts.
      compares: whether `decide` needs `ReviewContext.comparison`.
      score_name: the name of `Verdict.score` in the report's plot.
      threshold: the score at which the rule acts. It is only drawn on that plot.
    """

    init: Callable[[], PartState]
    watch: Callable[[PartState, Expert, Batch, Memory], tuple[PartState, Watch]]
    decide: Callable[[PartState, ReviewContext], tuple[PartState, Verdict]]
    compares: bool = False
    score_name: str = "expansion signal"
    threshold: float | None = None


class MemoryPolicy(NamedTuple, Generic[PartState]):
    """Decides which rows a mixture's full memory evicts. Its functions must work under `jit`.

    Attributes:
      init: `init(memory) -> state` runs at the start, and whenever the memory is emptied for another expert.
      worth: `worth(state, key, memory)` returns (M,) priorities, on every batch. The lowest are evicted.
      review: `review(state, context) -> state` runs at each review, with a `ReviewContext`.
      compares: whether `review` needs `ReviewContext.comparison`.
    """

    init: Callable[[Memory], PartState]
    worth: Callable[[PartState, Array, Memory], Array]
    review: Callable[[PartState, ReviewContext], PartState]
    compares: bool = False


Initialiser = Callable[[ReviewContext], Expert]
"""The weights that a new expert starts from. The context's active expert is about to be frozen."""


class Router(NamedTuple, Generic[PartState, Readout]):
    """Decides which of a mixture's experts predict a row, and combines their predictions.

    Attributes:
      init: `init(key) -> state` makes the router's state.
      watch: `watch(state, key, batch) -> state, learnable, is_due` runs under `jit` on every batch. `learnable`, (B,)
        bool, marks the rows that the active expert may learn. `is_due`, () bool, requests a call of `consolidate`.
      consolidate: `consolidate(state) -> state` runs on the host, for work that is too costly for every step.
      readout: `readout(state, experts)` runs on the host, and returns what `predict` needs. `experts` is a `Stack` of
        all experts, the active one included.
      predict: `predict(readout, x) -> Prediction` predicts the rows x, under `jit`.
      usual_novelty: as in `Learner`.
      combining: gives the weights of its members, if it is a built-in router that has any.
    """

    init: Callable[[Array], PartState]
    watch: Callable[[PartState, Array, Batch], tuple[PartState, Array, Array]]
    consolidate: Callable[[PartState], PartState]
    readout: Callable[[PartState, Stack[Expert]], Readout]
    predict: Callable[[Readout, Array], Prediction]
    usual_novelty: Callable[[Readout], Array] | None = None
    combining: Combining | None = None
