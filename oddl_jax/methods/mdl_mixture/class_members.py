"""The members of `mdl_mixture` for classes. Each gives probabilities for one row."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.batch import Batch
from oddl_jax.core.spec import Spec
from oddl_jax.methods.mdl import probabilistic
from oddl_jax.methods.mdl_mixture.forest import forest
from oddl_jax.methods.mdl_mixture.members import Context, Members, Targets, masked_softmax, random_cosines, with_bias
from oddl_jax.methods.mdl_mixture.neighbours import neighbours
from oddl_jax.methods.mdl_mixture.words import word_counts
from oddl_jax.settings.config import MdlSettings

RATES = (0.005, 0.03, 0.15, 0.6)
RANDOM_FEATURES = 128
CLASSES_STEPPED = 64
FIRST_GUESSED = 4


def _step_worst_classes(weights: Array, changes: Array, u: Array) -> Array:
    """Adds changes (R, C) times u (U,) to weights (R, C, U), but only for a few classes of each of the R models.

    Class c is in bucket c mod `CLASSES_STEPPED`, and the largest change in each bucket is made. Most of the others are
    tiny, and writing all weights would be most of the time of a step.
    """
    padded = jnp.pad(jnp.abs(changes), ((0, 0), (0, -changes.shape[1] % CLASSES_STEPPED)))
    worst = padded.reshape(len(changes), -1, CLASSES_STEPPED).argmax(1) * CLASSES_STEPPED + jnp.arange(CLASSES_STEPPED)

    def step_one(turn: Array, weights: Array) -> Array:
        model, bucket = divmod(turn, CLASSES_STEPPED)
        number = worst[model, bucket]
        stepped = weights[model, number] + changes[model, number] * u
        return jax.lax.dynamic_update_slice(weights, stepped[None, None], (model, number, 0))

    return jax.lax.fori_loop(0, worst.size, step_one, weights)


def regressions(name: str, inputs: Callable[[Context], Array], size: int, classes: int) -> Members:
    """Softmax regressions on `inputs`, one for each learning rate. Steps shrink as inputs grow."""
    # Before any class is known. It must not depend on how many classes there is room for.
    first_guess = (np.arange(classes) < FIRST_GUESSED) / min(classes, FIRST_GUESSED)

    def predict(weights: Array, context: Context) -> tuple[Array, tuple[Array, Array]]:
        u = inputs(context)
        probabilities = masked_softmax((weights * u).sum(-1), context.known)
        return probabilities, (probabilities, u)

    def learn(weights: Array, context: Context, reused: tuple[Array, Array], y: Array) -> Array:
        probabilities, u = reused
        steps = jnp.array(RATES) / jnp.maximum(jnp.square(u).sum() / 10, 1)
        changes = steps[:, None] * (y - jnp.where(context.known.any(), probabilities, first_guess))
        if classes > CLASSES_STEPPED:
            return _step_worst_classes(weights, changes, u)
        return weights + changes[..., None] * u

    return Members(
        tuple(f"{name} {rate}" for rate in RATES),
        lambda: jnp.zeros((len(RATES), classes, size)),
        predict,
        learn,
    )


def gaussians(features: int, classes: int, horizon: float) -> Members:
    def predict(model: probabilistic.Gaussians, context: Context) -> tuple[Array, None]:
        # Features are not independent, so their evidence is tempered.
        temperature = max(features / 4, 1) ** 0.5
        return masked_softmax(probabilistic.log_joint(model, context.x[None]) / temperature, context.known), None

    def learn(model: probabilistic.Gaussians, context: Context, reused: None, y: Array) -> probabilistic.Gaussians:
        return probabilistic.fit(model, Batch(context.x[None], y.argmax()[None], jnp.ones(1, bool)), horizon)

    def widen(model: probabilistic.Gaussians) -> probabilistic.Gaussians:
        """A new feature starts with a variance of 1 in every class."""
        new_squares = np.repeat(model.rows[:, None], features - model.squares.shape[1], 1)
        return model._replace(squares=jnp.hstack([model.squares, new_squares]))

    init = functools.partial(probabilistic.empty_gaussians, features, classes)
    return Members((f"gaussians {horizon:g}",), init, predict, learn, widen=widen)


def transitions(classes: int) -> Members:
    """Discounted counts of which label follows which, with a prior that favours repeats."""

    def predict(counts: Array, context: Context) -> tuple[Array, None]:
        following = counts[context.previous.argmax()] + context.previous + 1e-3 * context.known
        return following[None] / jnp.maximum(following.sum(), 1e-9), None

    def learn(counts: Array, context: Context, reused: None, y: Array) -> Array:
        before = context.previous.argmax()
        return jax.lax.dynamic_update_index_in_dim(counts, 0.995 * counts[before] + y, before, 0)

    return Members(("label transitions",), lambda: jnp.zeros((classes, classes)), predict, learn)


def class_members(spec: Spec, settings: MdlSettings) -> list[Members]:
    """Their order is that of the stored state."""
    features = spec.without_inputs.size
    first = spec.without_inputs.first_size
    classes = spec.num_classes
    cosines = random_cosines(spec.without_inputs, RANDOM_FEATURES, frequency=2)

    def raw(context: Context) -> Array:
        return spec.features_of(context.raw[None])[0]

    def plain(context: Context) -> Array:
        return with_bias(context.x, first)

    def temporal(context: Context) -> Array:
        # The previous label comes last, so that room for more classes can be appended.
        inputs = [with_bias(context.x[:first]), context.change[:first], context.x[first:]]
        return jnp.concatenate([*inputs, context.previous * settings.previous_label])

    def widen_temporal(weights: np.ndarray) -> np.ndarray:
        return np.insert(weights, [-classes] * (temporal_size - weights.shape[-1]), 0, -1)

    def curved(context: Context) -> Array:
        linear = plain(context) / max(first / 10, 1) ** 0.5
        return jnp.concatenate([linear[: first + 1], cosines(context.x) / 2, linear[first + 1 :]])

    temporal_size = features + first + 1 + classes
    return [
        neighbours(features, Targets(classes)),
        regressions("linear", plain, features + 1, classes),
        regressions("temporal", temporal, temporal_size, classes)._replace(widen=widen_temporal),
        regressions("curved", curved, features + 1 + RANDOM_FEATURES, classes),
        gaussians(features, classes, 100),
        gaussians(features, classes, 5000),
        *([transitions(classes)] if settings.previous_label else []),
        *([forest("trees", raw, features, Targets(classes))] if settings.trees else []),
        *([word_counts(spec)] if spec.words else []),
    ]
