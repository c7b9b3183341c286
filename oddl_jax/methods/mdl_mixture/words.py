"""Members that read a text's n-grams: naive Bayes on counts that fade at several rates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.kernels import words
from oddl_jax.methods.mdl_mixture.members import Context, Members, masked_softmax

HORIZONS = (100, 1000, 30_000)  # rows over which a count fades by a factor of e
CELLS = 2**20  # shared by all pairs of an n-gram and a class, so that memory does not depend on the classes
LEAST_COUNT = 0.01


class FadingCounts(NamedTuple):
    cells: Array  # (CELLS + 1, 1 + horizons): when each was last written, and its counts then. The last takes padding
    totals: Array  # (horizons, C, G)
    class_rows: Array  # (horizons, C)
    rows: Array


def word_counts(spec: Spec) -> Members:
    """For each horizon, one model reads characters and words, and another reads words alone."""
    groups = 2 * len(spec.words)
    rates = 1 / np.array(HORIZONS, np.float32)
    group_weights = np.tile(np.array([[1, 1], [0, 1.5]], np.float32), len(spec.words))

    def init() -> FadingCounts:
        class_rows = jnp.zeros((len(HORIZONS), spec.num_classes))
        totals = jnp.zeros((*class_rows.shape, groups))
        return FadingCounts(jnp.zeros((CELLS + 1, 1 + len(HORIZONS))), totals, class_rows, jnp.int32(0))

    def predict(state: FadingCounts, context: Context) -> tuple[Array, tuple[words.Ngrams, Array]]:
        ngrams = words.read(context.raw, spec.words)
        cells = state.cells[_places(ngrams.buckets[:, None], np.arange(spec.num_classes))]
        counts = cells[..., 1:] * jnp.exp(rates * (cells[..., :1] - state.rows))  # (K, C, horizons)
        counts = jnp.where((counts > LEAST_COUNT) & context.known[:, None], counts, 0)
        scores = jax.vmap(words.naive_bayes, (2, 0, None))(counts, state.totals, ngrams.groups)
        logits = (scores[:, None] * group_weights[:, None]).sum(3) + jnp.log1p(state.class_rows)[:, None]
        return masked_softmax(logits.reshape(-1, spec.num_classes), context.known), (ngrams, counts)

    def learn(state: FadingCounts, context: Context, reused: tuple[words.Ngrams, Array], y: Array) -> FadingCounts:
        ngrams, counts = reused
        written = jnp.column_stack([jnp.full(len(counts), state.rows, jnp.float32), counts[:, y.argmax()] + 1])
        places = jnp.where(ngrams.groups >= 0, _places(ngrams.buckets, y.argmax()), CELLS)

        def write(ngram: Array, cells: Array) -> Array:  # a scatter cannot be part of one kernel
            return jax.lax.dynamic_update_index_in_dim(cells, written[ngram], places[ngram], 0)

        fading = jnp.exp(-rates)[:, None]
        return FadingCounts(
            jax.lax.fori_loop(0, len(places), write, state.cells),
            fading[..., None] * (state.totals + jnp.outer(y, jax.nn.one_hot(ngrams.groups, groups).sum(0))),
            fading * (state.class_rows + y),
            state.rows + 1,
        )

    names = tuple(f"{kind} {horizon}" for horizon in HORIZONS for kind in ("n-grams", "words"))
    return Members(names, init, predict, learn)


def _places(buckets: Array, classes: Array | np.ndarray) -> Array:
    return (2 * buckets + classes) % CELLS
