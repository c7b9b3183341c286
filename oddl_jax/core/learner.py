"""The interface that every learner implements."""

from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.protocols import Combining, Editing, Updating

Live = TypeVar("Live")
Readout = TypeVar("Readout")


class State(NamedTuple, Generic[Live]):
    """Everything that a learner has learned, as a pytree.

    Attributes:
      live: the part that `Learner.step` reads and writes. It is any pytree of arrays of fixed shapes.
      frozen: entries that `Learner.grow` has set aside, such as finished experts. `grow` may add, replace or remove
        entries, but must not change one in place, since checkpoints write each entry only once.
      cache: results computed from the frozen entries that are worth keeping. Its shapes may grow.
    """

    live: Live
    frozen: tuple[Any, ...] = ()
    cache: Any = ()


class Info(NamedTuple):
    """What one step reports, beside the new state.

    Attributes:
      signal: () bool. If True, `Learner.grow` is called before the next step.
      metrics: scalars to log, by name. A run stops with an error if the one named `loss` is not finite.
      prediction: `Prediction.answers` for the batch, made before it is learned. Test-then-train evaluation fills it in.
        A step that computes them anyway may return them to save work, and they are used if they cannot depend on the
        batch's labels.
      trace: (2,) values for the plots of a drift run: the batch's code length in bits per row, and the number of a
        model. See `Legend.trace`.
      probabilities: (B, C) the class probabilities behind `prediction`, which test-then-train evaluation fills in too.
        A step that returns `prediction` must return these as well, or its run has no ranking scores or threshold.
    """

    signal: Array
    metrics: dict[str, Array]
    prediction: Array | None = None
    trace: Array | None = None
    probabilities: Array | None = None

    def answered(self, prediction: "Prediction") -> "Info":
        """Records what was predicted for the batch.

        Args:
          prediction: made without the batch's labels.

        Returns:
          A copy whose `prediction` and `probabilities` are filled in.
        """
        return self._replace(prediction=prediction.answers, probabilities=prediction.probabilities)


class Prediction(NamedTuple):
    """A learner's output for N rows. Only `probabilities` is required.

    Attributes:
      probabilities: (N, C) class probabilities. C is `spec.num_classes`, and so 0 where there are no classes.
      affinity: (N, P) each expert's ELBO for each row in nats, with −inf for an expert that cannot be chosen. It gives
        the default `novelty`. It also chooses each task's expert for the metric `accuracy_task_routed`. Without it that
        metric uses the ELBOs of the VAEs in `Learner.experts`, unless `parts` is given.
      parts: for a model that combines several predictors, the (N,) classes that each predicts alone, by name. Each is
        scored as `accuracy_<name>_alone`.
      novelty: (N,) scores, higher for a row that is less like anything learned. If it is None, minus the row's highest
        `affinity` is used.
      numbers: (N, 3) in regression: the prediction, and the lower and upper ends of its 90% interval.
      record: (N, ...) whatever a built-in drift learner needs in order to score this prediction when the label arrives.
    """

    probabilities: Array
    affinity: Array | None = None
    parts: dict[str, Array] | None = None
    novelty: Array | None = None
    numbers: Array | None = None
    record: Array | None = None

    @property
    def outputs(self) -> Array:
        """The (N, C) `probabilities`, or in regression the (N, 3) `numbers`."""
        return self.probabilities if self.numbers is None else self.numbers

    @property
    def answers(self) -> Array:
        """What is scored: the (N,) most probable classes, or in regression the (N, 3) `numbers`.

        A row whose probabilities are not finite gets the class −1.
        """
        if self.numbers is not None:
            return self.numbers
        return jnp.where(jnp.isfinite(self.probabilities.sum(1)), self.probabilities.argmax(1), -1)


class Legend(NamedTuple):
    """How the report labels what a learner logs.

    Attributes:
      score: the name of the quantity that `Learner.grow` logs as `score`.
      threshold: the score at which the learner acts, drawn as a line on its plot.
      trace: what the second value of `Info.trace` is. With "model" it numbers the model in use. With "predecessor" it
        says how many steps back the previous model's predecessor lies.
      model_names: with "model", a name for each of those numbers.
    """

    score: str = "expansion signal"
    threshold: float | None = None
    trace: Literal["model", "predecessor"] = "model"
    model_names: tuple[str, ...] = ()


class Forecasting(NamedTuple):
    """For a drift learner that is updated from the prediction that it made, however late the label arrives.

    Its readout is its live state, and its steps take batches that have no row to learn. They are made of small
    operations, so they are compiled as one kernel.
    """

    # Both take each row's `Prediction.record`, then how many times to learn each row, or None for once.
    step_late: Callable[[Any, Batch, Any, Any], tuple[Any, Info]]
    step_row: Callable[[Any, Batch, Any, Any], tuple[Any, Info, Prediction]]  # one row, and what it would predict now


class Abilities(NamedTuple):
    """What only some learners can do. Each is a group of functions, or None."""

    forecasting: Forecasting | None = None  # learn from the prediction that was made before the label arrived
    editing: Editing | None = None  # join and drop classes, forget rows and merge
    updating: Updating | None = None  # keep the readout current as a few rows arrive
    combining: Combining | None = None  # give the members' weights, and leave out those without any


class Unused(NamedTuple):
    """Settings that have no effect on a learner, so that changing one gives a warning."""

    keys: str  # dotted keys or whole sections, separated by spaces
    reason: str  # completes "KEY has no effect ..."


def no_growth(state: State) -> tuple[State, dict[str, Any]]:
    return state, {}


def _live(state: State) -> Any:
    return state.live


class Learner(NamedTuple, Generic[Live, Readout]):
    """A learning algorithm, as pure functions over an immutable `State`.

    Only `init`, `step` and `predict` are required. `step` and `predict` must work under `jax.jit`. `grow` and `readout`
    run on the host, outside compiled code, so they may change shapes.

    When a stream brings more classes or features than there is room for, the learner is built again for a larger
    `Spec`, and its arrays are extended. New classes get zeros, so every class axis must stay valid when zeros are
    appended to it. New features get the values that `init` gives.

    Attributes:
      init: `init(key) -> state` makes the initial state from a random key.
      step: `step(live, batch) -> live, info` learns one `Batch`. It sees only `state.live`.
      predict: `predict(readout, x) -> Prediction` predicts the rows x, (N, *spec.shape).
      readout: `readout(state)` does the work that all predictions from one state share, such as solving a linear
        system. By default it returns `state.live`.
      grow: `grow(state) -> state, notes` runs after a step that sets `Info.signal`. `notes` is a dict to log. Its
        `score` is plotted. Its `event`, a text, is printed and triggers a checkpoint, and the event "expansion" is
        counted as a new expert. The value of its `milestone` becomes a key of `results.json`, which holds the number of
        rows learned by then.
      freeze: `freeze(live)` returns one entry of `state.frozen`. It gives the shapes in which stored entries are
        restored, so it is required if `grow` adds any.
      experts: an `Experts` view of a neural learner, for likelihoods, samples and diagnostics.
      legend: how the report labels the learner's logs.
      usual_novelty: `usual_novelty(readout)` returns the novelty of a sample of past rows, each scored as if it had not
        been learned, with NaN for padding. `Model.novelty_threshold` takes a quantile of it.
      widen: `widen(live) -> live` adapts the live state of a learner of fewer features to this one, on the host. It is
        for arrays that cannot simply be extended with initial values. Any that it leaves at their old shape are
        extended afterwards.
      num_experts: `num_experts(state)` counts the experts of a learner that has no `experts` view of them.
      unused: the settings that have no effect on this learner, as `Unused(keys, reason)` entries. Changing one of them
        gives a warning. It is read only for built-in methods; for your own, see `uses` in `register_method`.
      weighted_step: `weighted_step(live, batch, weights) -> live, info` is `step` for rows with (B,) positive weights.
        Without it, a sample weight is the number of times that a row is learned.
      abilities: what only some built-in learners can do, such as forgetting rows. `combined` fills it in.
    """

    init: Callable[[Array], State[Live]]
    step: Callable[[Live, Batch], tuple[Live, Info]]
    predict: Callable[[Readout, Array], Prediction]
    readout: Callable[[State[Live]], Readout] = _live
    grow: Callable[[State[Live]], tuple[State[Live], dict[str, Any]]] = no_growth
    freeze: Callable[[Live], Any] | None = None
    experts: Any = None
    legend: Legend = Legend()
    usual_novelty: Callable[[Readout], Array] | None = None
    widen: Callable[[Live], Live] | None = None
    unused: tuple[Unused, ...] = ()
    num_experts: Callable[[State[Live]], int] | None = None
    weighted_step: Callable[[Live, Batch, Array], tuple[Live, Info]] | None = None
    abilities: Abilities = Abilities()
