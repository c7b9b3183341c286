"""Ridge regression on the TF-IDF of a text's n-grams. It is solved in its dual form, from the ensemble's sample."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.sparse
from jax import Array

from oddl_jax.core.batch import WeightedRows
from oddl_jax.core.spec import Spec
from oddl_jax.kernels import chunks, trees, words
from oddl_jax.kernels.precise import matmul
from oddl_jax.members.contract import Member
from oddl_jax.members.words import bucket_count, map_rows, with_words, words_member
from oddl_jax.settings.config import Config

TFIDF_WEIGHT = 3.5
MOST_ROWS = 5000
PENALTY = 0.3
INTERCEPT = 0.1  # the square of a constant feature
LARGEST_WEIGHT = 10.0  # the fit already passes close to such a row
SMALL_CLASS = 10  # rows
COMMON_SHARE = 0.05  # an n-gram in more of the rows is multiplied faster as a dense column


class Solution(NamedTuple):
    idf: Any  # (buckets,)
    weights: Any  # (buckets, C)
    bias: Any  # (C,)
    left_out: trees.Memo[np.ndarray] = trees.Memo()  # (N, C) for the rows that it was fitted to


def tfidf_member(spec: Spec) -> Member:
    """Builds ridge regression on TF-IDF, which unlike naive Bayes allows for n-grams that occur together.

    It is fitted to the first 5,000 rows of the ensemble's sample at each solve, and is not updated in between.

    Args:
      spec: one with `words`, as for `words_member`.

    Returns:
      The member "tfidf", for `combined`.
    """
    spec = with_words(spec)
    buckets = bucket_count(spec.num_classes)

    def features(idf: Array, x: Array) -> Array:
        ngrams = words.read(x, spec.words)
        return jax.vmap(words.tfidf, (0, 0, None))(idf[ngrams.buckets % buckets], ngrams.groups, 2 * len(spec.words))

    def solve(state: Any, sample: WeightedRows) -> Solution:
        rows = sample.take(slice(MOST_ROWS))
        ngrams = words.read(rows.x, spec.words)
        is_filled = ngrams.groups >= 0
        columns = ngrams.buckets[is_filled] % buckets
        idf = (1 + np.log((1 + len(rows.y)) / (1 + np.bincount(columns, minlength=buckets)))).astype(np.float32)
        values = chunks.apply_in_chunks(features, idf, rows.x)[is_filled]
        matrix = scipy.sparse.csc_array((values, (is_filled.nonzero()[0], columns)), (len(rows.y), buckets))
        duals, left_out = _dual_ridge(_products(matrix), _targets(rows, spec.num_classes), rows.weights)
        # Without one of its few rows a class scores far lower than it will for a new row.
        sizes = np.bincount(rows.y)[rows.y]
        left_out[np.arange(len(sizes)), rows.y] *= np.where(sizes < SMALL_CLASS, sizes / np.maximum(sizes - 1, 1), 1)
        solution = jax.device_put(Solution(idf, matrix.T @ duals, INTERCEPT * duals.sum(0)))
        return solution._replace(left_out=trees.Memo(left_out))

    def scores(solution: Solution, x: Array) -> Array:
        rows = features(solution.idf, x), words.read(x, spec.words).buckets % buckets
        return map_rows(lambda row: matmul(row[0], solution.weights[row[1]]), rows) + solution.bias

    def held_out(solution: Solution, rows: WeightedRows) -> np.ndarray:
        assert solution.left_out.value is not None
        fitted = solution.left_out.value[: len(rows.y)]
        unseen = rows.x[len(fitted) :]
        return np.concatenate([fitted, chunks.apply_in_chunks(scores, solution, unseen)]) if len(unseen) else fitted

    return Member("tfidf", solve, scores, held_out, usual_weight=TFIDF_WEIGHT, scaled=False, update=lambda old, _: old)


def text_members(config: Config, spec: Spec) -> list[Member]:
    """Those that read n-grams, if the rows have any. An encoder's features say much of the same."""
    members = [words_member(spec), tfidf_member(spec)] if spec.words else []
    if not config.stream.encoder:
        return members
    return [member._replace(usual_weight=member.usual_weight / 2, optional=True) for member in members]


def _targets(rows: WeightedRows, classes: int) -> np.ndarray:
    """(N, C) centred one-hot labels. Least squares shrinks a small class's outputs, so its targets are larger."""
    sizes = np.bincount(rows.y, minlength=classes)
    shares = sizes / max(len(rows.y), 1)
    relative_sizes = np.where(sizes > 0, shares * np.count_nonzero(sizes), 1)
    return ((np.eye(classes)[rows.y] - shares) / np.sqrt(relative_sizes)).astype(np.float32)


def _products(matrix: scipy.sparse.csc_array) -> np.ndarray:
    """(N, N) of the rows of a matrix with one another."""
    is_common = np.diff(matrix.indptr) > COMMON_SHARE * matrix.shape[0]
    common, rare = matrix[:, is_common].toarray(), matrix[:, ~is_common]
    return common @ common.T + (rare @ rare.T).toarray()


def _dual_ridge(products: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (N, C) dual coefficients, and each row's outputs had it been left out."""
    penalties = np.diag(PENALTY / np.minimum(weights, LARGEST_WEIGHT))
    factor = scipy.linalg.cholesky(products + INTERCEPT + penalties, lower=True)
    whitening = scipy.linalg.solve_triangular(factor, np.eye(len(factor), dtype=np.float32), lower=True)
    duals = whitening.T @ (whitening @ targets)
    return duals, targets - duals / np.square(whitening).sum(0)[:, None]
