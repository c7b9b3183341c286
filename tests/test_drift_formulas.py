"""The drift methods' equations and scores, against independent formulas. No public name shows these alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.tree import DecisionTreeClassifier

from oddl_jax.changes.evidence import BLOCK_ROWS, Sums, block_sums, savings
from oddl_jax.kernels import decision_trees
from oddl_jax.methods.mdl import letter_rules, probabilistic, prototypes
from oddl_jax.methods.mdl.family import PRECISION, real_bits
from oddl_jax.methods.mdl_mixture import class_members, members, neighbours, tree_fitting
from oddl_jax.methods.mdl_mixture.number_mixing import student_bits
from oddl_jax.metrics.prequential_scores import prequential_metrics, regression_metrics
from oddl_jax.parts import Batch


def gaussian_bits(values, scale):
    return -np.log2(PRECISION * stats.norm.pdf(values, scale=scale)).sum(-1)


def test_the_code_of_a_real_number_is_complete():
    grid = PRECISION * np.arange(-200, 201)[:, None]
    assert np.exp2(-real_bits(grid, 0.5)).sum() == pytest.approx(1, abs=1e-4)


def test_prototype_code_lengths():
    positions = np.array([[0.0, 0], [2, 2], [5, 5], [9, 9]])
    model = prototypes.Prototypes(
        jnp.array(positions), jnp.eye(2)[jnp.array([0, 1, 0, 0])], jnp.arange(4) < 2, jnp.zeros(4), 0
    )
    x, mask = np.array([[0.1, 0], [2, 1.5], [5, 5], [0, 1]]), np.ones(4, bool)
    linked = gaussian_bits(x[:, None] - positions[:2], prototypes.ROW_SCALE).min(1) + 1
    assert prototypes.input_bits(model, x, mask) == pytest.approx(linked.sum(), rel=1e-5)
    assert prototypes.label_bits(model, Batch(x, np.array([0, 1, 0, 1]), mask)) == 2 * (2 + 1)
    unchanged, grown = prototypes.transfer_bits(model, model), model._replace(used=jnp.arange(4) < 3)
    added = gaussian_bits(positions[2], 1) + 2 * np.log2(3)
    assert prototypes.transfer_bits(grown, model) - unchanged == pytest.approx(added, rel=1e-5)
    assert prototypes.transfer_bits(model, grown) - unchanged == pytest.approx(np.log2(3) + 3, rel=1e-5)
    translated = prototypes.transfer_bits(model._replace(positions=model.positions + 0.1), model)
    assert translated == pytest.approx(gaussian_bits([0.1, 0.1], prototypes.GLOBAL_SCALE), rel=1e-4)


def test_prototypes_are_added_for_new_clusters_and_removed_when_idle():
    family, rng = prototypes.prototype_family(2, 2, 8), np.random.default_rng(0)
    corners, fit, model = np.array([[-2, -2], [2, 2], [-2, 2], [2, -2]]), jax.jit(family.fit), family.empty()
    sizes = []
    for clusters, batches in ((4, 200), (2, 1500)):
        for source in rng.integers(0, clusters, (batches, 10)):
            model = fit(model, Batch(corners[source] + 0.2 * rng.normal(size=(10, 2)), source // 2, np.ones(10, bool)))
        sizes.append(int(model.used.sum()))
        assert family.predict(model, corners[:clusters]).tolist() == [0, 0, 1, 1][:clusters]
    assert sizes == [4, 2]


def test_eq_15_and_17_against_sampling():
    rng = np.random.default_rng(0)
    old, new = (
        probabilistic.fit(
            probabilistic.empty_gaussians(2, 2),
            Batch(shift + rng.normal(size=(50, 2)), np.arange(50) % 3 // 2, np.ones(50, bool)),
        )
        for shift in (0, 1)
    )
    priors = np.exp2(np.asarray(old.log2_priors, float))
    y = rng.choice(2, 100_000, p=priors / priors.sum())
    x = rng.normal(old.means[y], old.scales[y])
    joint = np.asarray(gaussian_bits(x[:, None] - new.means, new.scales) - new.log2_priors, float)
    assert probabilistic.transfer_bits(new, old) == pytest.approx(joint[np.arange(len(y)), y].mean(), abs=0.03)
    assert probabilistic.input_bits(new, x[:9], np.ones(9, bool)) == pytest.approx(
        -np.log2(np.exp2(-joint[:9]).sum(1)).sum(), rel=1e-5
    )


@pytest.mark.parametrize(("length", "buckets"), list(zip(neighbours.WINDOWS, neighbours.NEIGHBOURS, strict=True)))
@pytest.mark.parametrize("filled", [3, 2000])
def test_the_nearest_in_each_bucket_against_float64(length, buckets, filled):
    rng = np.random.default_rng(0)
    distances = np.where(np.arange(length) < filled, 10 ** rng.uniform(-6, 6, length), np.inf)
    distances[1] = 0
    found = np.asarray(neighbours.nearest_in_each_bucket(jnp.array(distances), buckets))
    np.testing.assert_array_equal(found % buckets, np.arange(buckets))
    np.testing.assert_allclose(distances[found], distances.reshape(-1, buckets).min(0), rtol=1e-5)


def test_the_wave_is_near_the_cosine():
    angles = np.linspace(-200, 200, 10_001)
    np.testing.assert_allclose(members.wave(jnp.array(angles)), np.cos(angles), atol=0.021)


def test_baselines_and_kappa_temporal():
    outcomes = np.array([[1, 0], [1, 1], [0, 0], [0, 0], [0, 0], [1, 1], [1, 0], [0, 0]])
    scores = prequential_metrics([outcomes[:3], np.array([[-1, 1]]), outcomes[3:]], ["a", "b"])
    expected = {"accuracy": 75, "no_change_accuracy": 50, "majority_accuracy": 12.5, "kappa_temporal": 0.5}
    assert {key: scores[key] for key in expected} == expected
    assert scores["confusion_matrix"] == [[4, 0], [2, 2]]


def test_with_many_classes_the_largest_change_of_each_bucket_is_made():
    rng = np.random.default_rng(0)
    weights, changes, u = rng.normal(size=(2, 150, 3)), rng.normal(size=(2, 150)), rng.normal(size=3)
    expected = weights.copy()
    for model, bucket in np.ndindex(2, 64):
        number = max(range(bucket, 150, 64), key=lambda number: abs(changes[model, number]))
        expected[model, number] += changes[model, number] * u
    stepped = class_members._step_worst_classes(*map(jnp.asarray, (weights, changes, u)))
    np.testing.assert_allclose(stepped, expected, atol=1e-5)


def test_the_word_code_obeys_kraft():
    words = ["", *letter_rules.ALPHABET, *(a + b for a in letter_rules.ALPHABET for b in letter_rules.ALPHABET)]
    assert sum(2 ** -letter_rules.word_bits(letter_rules.Rule(), word) for word in words) <= 1


def leaves_of(splits, x):
    stacked = jax.tree.map(lambda array: jax.numpy.asarray(array[None]), splits)
    return np.asarray(jax.vmap(lambda row: decision_trees.descend(stacked, row, tree_fitting.DEPTH)[0])(x))


@pytest.mark.core
def test_the_compiled_walk_ends_where_scikit_learn_does_at_any_scale_and_with_gaps(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = 2 * (x[:, 0] * x[:, 1] > 0) + (x[:, 2] > rng.normal(size=2000))
    x[rng.random(x.shape) < 0.1] = np.nan
    x = (x * [1e-12, 1, 1e12, 1]).astype("f")
    fitted = []
    fit = DecisionTreeClassifier.fit
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda tree, *a, **k: fitted.append(tree) or fit(tree, *a, **k))
    scaled = tree_fitting.scaled(x)
    plan = tree_fitting.TreePlan(len(y), leaf_rows=2, seed=0)
    [(splits, outputs)] = tree_fitting.fit_trees(scaled, y, members.Targets(6), [plan])
    leaves = leaves_of(splits, x)
    np.testing.assert_array_equal(leaves, fitted[0].apply(scaled.scores))
    np.testing.assert_allclose(outputs[leaves, 1:].sum(1), 1, rtol=1e-5)
    assert (outputs[leaves, 1:].argmax(1) == y).mean() > 0.75 and {0, 2} <= set(
        splits.feature[splits.threshold < np.inf]
    )


@pytest.mark.parametrize("features", [1, 4, 11])
def test_distances_against_float64(features):
    stored, x, relevance = (np.random.default_rng(0).random(shape) for shape in ((features, 9), features, features))
    found = neighbours.squared_distances(*map(jax.numpy.asarray, (stored, x[::-1], relevance)))
    np.testing.assert_allclose(found, relevance @ (stored - x[::-1, None]) ** 2, rtol=1e-5)


def test_the_code_of_an_error_is_students():
    errors = np.array([0, -1, 30.0])
    np.testing.assert_allclose(student_bits(errors, 2.0), -stats.t(3, scale=2).logpdf(errors) / np.log(2), rtol=1e-5)


def test_the_scores_of_a_regression():
    outcomes = np.array([[2, 0, -1, 1], [np.nan, 9, 9, 9], [3, 4, 2, 6], [1, 1, 1, 1]], "f")
    expected = {
        "mae": 1,
        "rmse": (5 / 3) ** 0.5,
        "interval_coverage": 200 / 3,
        "interval_width": 2,
        "no_change_mae": 5 / 3,
    }
    assert regression_metrics([outcomes[:2], outcomes[2:]]) == pytest.approx(expected)


def test_the_baselines_wait_for_labels_too():
    outcomes = np.array([[1, 1], [0, 0], [-1, 0], [0, 0], [0, 0], [0, 0]])
    scores = prequential_metrics([outcomes[:1], outcomes[1:4], outcomes[4:]], "ab", delay=1)
    assert (scores["no_change_accuracy"], scores["majority_accuracy"]) == (60, 20)


def test_the_saving_is_that_of_two_normal_codes():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(50_000, 1)), 0.25 + 0.8 * rng.normal(size=(200, 1))

    def sums(rows):
        blocks = rows.reshape(-1, BLOCK_ROWS, 1)
        return Sums(*block_sums(np.ones_like(blocks), blocks, None).sum(0))

    nats = (np.square(new - old.mean()) - np.square(new - new.mean())).sum() / (2 * old.var())
    assert savings(sums(old), sums(new), np.ones(1), np.zeros(1, bool)) == pytest.approx(nats / np.log(2), rel=0.1)
