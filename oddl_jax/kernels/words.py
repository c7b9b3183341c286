"""Scoring classes by a text's hashed n-grams.

A row holds K bucket numbers, with zeros for padding. They fall into G groups, two for each column of text: the even
numbers are n-grams of characters, and the odd ones are of words.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from oddl_jax.kernels.precise import matmul

SMOOTHING = (0.1, 0.5)  # for characters and for words
SCORE_SCALES = (0.4, 0.65)  # turn their scores into logits
TINY = 1e-20


class Ngrams(NamedTuple):
    buckets: Any  # (..., K)
    groups: Any  # (..., K), and −1 for padding


def read(x: Any, columns: tuple[tuple[tuple[int, int], ...], ...]) -> Ngrams:
    """The n-grams of rows x (..., D), from each column's spans. NumPy arrays give NumPy arrays."""
    places = [np.concatenate([np.arange(*span) for span in spans]) for spans in columns]
    first_groups = np.repeat(2 * np.arange(len(places), dtype=np.int32), list(map(len, places)))
    buckets = x[..., np.concatenate(places)].astype(np.int32)
    return Ngrams(buckets, (buckets > 0) * (first_groups + buckets % 2 + 1) - 1)


def naive_bayes(counts: Array, totals: Array, groups: Array) -> Array:
    """One row's (C, G) log-likelihoods under multinomial naive Bayes, up to a constant for each group.

    `counts` (K, C) are the rows of each class that had each of its n-grams, and `totals` (C, G) are the sums of all
    counts. Classes are brought to one size before smoothing, which would otherwise favour the large ones. N-grams are
    far from independent, so a sum over n known ones is divided by √n.
    """
    usual_totals = totals.sum(0) / jnp.maximum((totals > 0).sum(0), 1)
    rates = counts * (usual_totals / jnp.maximum(totals, TINY) * (totals > 0)).T[groups]
    log_ratios = jnp.log1p(rates / jnp.array(SMOOTHING)[groups % 2, None])
    is_known = jax.nn.one_hot(groups, totals.shape[1]) * (counts.max(1, keepdims=True) > 0)
    scores = matmul(log_ratios.T, is_known) / jnp.sqrt(jnp.maximum(is_known.sum(0), 1))
    return (scores - scores.max(0)) * jnp.tile(jnp.array(SCORE_SCALES), totals.shape[1] // 2)


def tfidf(idf: Array, groups: Array, count: int) -> Array:
    """One row's (K,) features, from its n-grams' (K,) `idf`. Each of the `count` groups has the same length."""
    in_group = jax.nn.one_hot(groups, count)
    squares = count * matmul(jnp.square(idf), in_group)
    return idf * matmul(in_group, jax.lax.rsqrt(squares + TINY))
