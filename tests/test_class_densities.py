"""The class densities against plain float64 Gaussians."""

import jax
import numpy as np
import pytest

from oddl_jax.kernels import densities as kernels

FEATURES, RANK, ROWS = 20, 8, 64
SIZES = (40, 17, 4, 2, 1, 0)

accumulate = jax.jit(kernels.accumulate)
solve = jax.jit(kernels.solve)
distances = jax.jit(kernels.distances)
left_out = jax.jit(lambda sums, densities, x, y: kernels.left_out(sums, densities, x, y, y >= 0))


def sample(seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    centres = rng.normal(size=(len(SIZES), FEATURES))
    axes = rng.normal(size=(len(SIZES), 3, FEATURES))
    x = centres[y] + np.einsum("nk,nkd->nd", rng.normal(size=(ROWS, 3)), axes[y]) + rng.normal(size=(ROWS, FEATURES))
    return x.astype(np.float32), y


def learned(x, y, rank=RANK):
    return accumulate(kernels.empty_sums(jax.random.key(0), FEATURES, len(SIZES), rank), x, y, np.ones(ROWS, bool))


def reference_spread(x, y):
    classes = np.unique(y)
    return sum(np.square(x[y == c] - x[y == c].mean(0)).sum() for c in classes) / (len(y) - len(classes))


def reference(rows, queries, spread, probes=None):
    """The distances of the queries from one class, and its log volume. Without probes, from the whole scatter."""
    rows = rows.astype(float)
    scatter = (rows - rows.mean(0)).T @ (rows - rows.mean(0))
    if probes is not None:
        sketch = np.asarray(probes, float) @ scatter
        scatter = sketch.T @ np.linalg.pinv(sketch @ np.asarray(probes, float).T, 1e-9) @ sketch
    noise = kernels.NOISE * spread / FEATURES
    relative = scatter / (len(rows) + kernels.PRIOR_ROWS) / noise + np.eye(FEATURES)
    offsets = queries - rows.mean(0)
    squares = np.sum(offsets @ np.linalg.inv(relative) * offsets, -1)
    return squares / spread / (1 + 1 / len(rows)), np.linalg.slogdet(relative)[1] / FEATURES


@pytest.mark.parametrize("rank", [RANK, 64])
def test_scores_match_gaussians_in_float64(rank):
    x, y = sample()
    queries = sample(1)[0]
    sums = learned(x, y, rank)
    densities = solve(sums)
    found = distances(densities, queries)
    scores = kernels.class_scores(densities, found)
    for label, size in enumerate(SIZES[:-1]):
        is_exact = size <= rank + 1
        expected, volume = reference(x[y == label], queries, reference_spread(x, y), None if is_exact else sums.probes)
        np.testing.assert_allclose(found[:, label], expected, rtol=2e-3)
        np.testing.assert_allclose(scores[:, label], -np.log(expected) - volume, atol=3e-3)
    assert np.isinf(found[:, -1]).all() and (scores[:, -1] == kernels.UNSEEN).all()


def test_leaving_a_row_out_matches_learning_without_it():
    x, y = sample()
    sums = learned(x, y)
    found = np.array(left_out(sums, solve(sums), x, y))
    for row, label in enumerate(y):
        others = x[(y == label) & (np.arange(ROWS) != row)]
        expected = reference(others, x[row], reference_spread(x, y), sums.probes)[0] if len(others) else np.inf
        np.testing.assert_allclose(found[row, label], expected, rtol=3e-3)
    is_other = y[:, None] != np.arange(len(SIZES))
    np.testing.assert_allclose(found[is_other], distances(solve(sums), x)[is_other], rtol=1e-5)


def test_order_batches_and_masked_rows_do_not_matter():
    x, y = sample()
    order = np.argsort(y)
    sums = kernels.empty_sums(jax.random.key(0), FEATURES, len(SIZES), RANK)
    for turn in range(3):  # each class comes back twice
        mask = np.arange(ROWS) % 3 == turn
        sums = accumulate(sums, np.where(mask[:, None], x[order], np.nan), np.where(mask, y[order], -1), mask)
    for found, expected in zip(sums, learned(x, y), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-4)


def test_appended_zeros_are_unseen_classes():
    def widened(tree):
        def pad(name, values):
            has_classes = name not in ("probes", "spread")
            return np.concatenate([values, np.zeros_like(values[:2])]) if has_classes else values

        return type(tree)(*map(pad, tree._fields, tree))

    x, y = sample()
    sums = learned(x, y)
    for densities in (solve(widened(sums)), widened(solve(sums))):
        found = distances(densities, x)
        np.testing.assert_allclose(found[:, :-2], distances(solve(sums), x), rtol=1e-4)
        assert np.isinf(found[:, -2:]).all()


@pytest.mark.parametrize("scale, shift", [(1e-4, 0), (1e6, 0), (1, 100)])
def test_units_and_origin_do_not_matter(scale, shift):
    x, y = sample()
    moved = x * scale + shift
    np.testing.assert_allclose(
        distances(solve(learned(moved, y)), moved), distances(solve(learned(x, y)), x), rtol=2e-3
    )


@pytest.mark.parametrize("case", ["nothing learned", "zeros", "repeated rows", "one wide class"])
def test_degenerate_rows_give_finite_scores(case):
    x, y = sample()
    repeated = x[y]
    rows = {"zeros": 0 * x, "repeated rows": repeated, "one wide class": np.where(y[:, None] == 3, 1e3 * x, repeated)}
    rows = rows.get(case, x)
    mask = np.full(ROWS, case != "nothing learned")
    sums = accumulate(kernels.empty_sums(jax.random.key(0), FEATURES, len(SIZES), RANK), rows, y, mask)
    densities = solve(sums)
    scores = kernels.class_scores(densities, left_out(sums, densities, rows, y))
    assert np.isfinite(scores).all() and (scores[:, -1] == kernels.UNSEEN).all()


def test_rows_of_other_classes_are_novel():
    x, y = sample()
    sums = learned(x, y)
    known = kernels.novelty(left_out(sums, solve(sums), x, y))[y < 2]
    unknown = kernels.novelty(distances(solve(sums), 2 * sample(1)[0]))
    assert np.mean(unknown[:, None] > known) > 0.9
