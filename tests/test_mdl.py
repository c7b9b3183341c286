import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import feed, small_config, start
from scipy import stats

from oddl_jax import DriftClassifier, OddlError, solve_analogies
from oddl_jax.data.benchmarks.drift_sets import GENERATORS
from oddl_jax.kernels import devices
from oddl_jax.methods.mdl import letter_rules, probabilistic, prototypes
from oddl_jax.methods.mdl.family import PRECISION, real_bits
from oddl_jax.methods.mdl_mixture import class_members, members, neighbours
from oddl_jax.metrics.prequential_scores import prequential_metrics
from oddl_jax.parts import Batch

DRIFT_METHODS = ["mdl_passive", "mdl_active", "mdl_mixture"]


def run(method, x, y, classes=4, **changes):
    """The test-then-train predictions, the trace's model numbers, and the trainer."""
    trainer = start(small_config(method, **changes), classes, x.shape[1:])
    progress = feed(trainer, x.astype("f"), y.astype("i"))
    return np.concatenate([p.predictions for p in progress]), np.concatenate([p.trace[:, 1] for p in progress]), trainer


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


@pytest.mark.parametrize("method", DRIFT_METHODS)
@pytest.mark.parametrize("size", [1, 5])
def test_no_label_or_later_batch_changes_an_earlier_prediction(method, size):
    x, y = (rows[:400] for rows in GENERATORS["abrupt"](np.random.default_rng(0)))
    later_x, later_y = x.copy(), y.copy()
    later_x[300 + size :] *= 100
    later_y[300:] ^= True
    plain, changed = (run(method, *rows, stream__batch_size=size)[0] for rows in ((x, y), (later_x, later_y)))
    np.testing.assert_array_equal(plain[: 300 + size], changed[: 300 + size])
    assert (plain != changed).any()


@pytest.mark.long
def test_predecessors_stay_within_the_association():
    """Six concepts take turns, so the best predecessor lies six models back."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 3000)
    centres = 4 * rng.normal(size=(6, 2, 3))
    x = centres[np.arange(3000) // 50 % 6, y] + 0.3 * rng.normal(size=(3000, 3))

    def lags(association, **changes):
        changes |= {"mdl__association": association, "mdl__family": "probabilistic", "stream__batch_size": 50}
        return run("mdl_passive", x, y, **changes)[1]

    assert not lags("none").any()
    assert 1 <= lags("window", mdl__window=3).max() <= 3
    assert np.median(lags("all")[20:]) == 6
    adaptive = lags("adaptive")
    # The adaptive window widens by one model at a time.
    assert adaptive.max() > 1 and (np.diff(np.maximum.accumulate(adaptive)) <= 2).all()


@pytest.mark.parametrize("family", ["prototypes", "probabilistic"])
def test_the_active_algorithm_reuses_a_stored_model_when_its_concept_returns(family):
    rng = np.random.default_rng(0)
    side = rng.integers(0, 2, 6000)
    x, y = 3 * side[:, None] + rng.normal(size=(6000, 2)), side ^ (np.arange(6000) // 2000 == 1)
    predicted, names, _ = run("mdl_active", x, y, mdl__family=family, mdl__association="all")
    assert names[399] not in names[:200] and names[405] in names[:200]
    assert (predicted == y)[4030:4130].mean() > 0.9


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


@pytest.mark.long
def test_the_mixture_copes_with_many_classes_wide_rows_and_unordered_labels():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 30, 800)
    x = (rng.normal(size=(30, 200))[y] + 2 * rng.normal(size=(800, 200))) * 10.0 ** rng.integers(-6, 6, 200)
    x[rng.random(x.shape) < 0.05] = np.nan
    predicted, _, trainer = run("mdl_mixture", x, y, stream__batch_size=1)
    assert (predicted == y)[500:].mean() > 0.95
    size = trainer.state_bytes
    feed(trainer, x[:300].astype("f"), y[:300].astype("i"))
    assert trainer.state_bytes == size


def test_the_mixture_tracks_a_turning_boundary():
    x, y = (rows[:5000] for rows in GENERATORS["incremental"](np.random.default_rng(0)))
    assert (run("mdl_mixture", x, y, stream__batch_size=1)[0] == y).mean() > 0.9


def test_baselines_and_kappa_temporal():
    outcomes = np.array([[1, 0], [1, 1], [0, 0], [0, 0], [0, 0], [1, 1], [1, 0], [0, 0]])
    scores = prequential_metrics([outcomes[:3], np.array([[-1, 1]]), outcomes[3:]], ["a", "b"])
    expected = {"accuracy": 75, "no_change_accuracy": 50, "majority_accuracy": 12.5, "kappa_temporal": 0.5}
    assert {key: scores[key] for key in expected} == expected
    assert scores["confusion_matrix"] == [[4, 0], [2, 2]]


@pytest.mark.parametrize("algorithm", ["passive", "active"])
@pytest.mark.parametrize(
    "pairs",
    [
        [("abc", "abd"), ("ijk", "ijl"), ("iijjkk", "iijjll"), ("xyz", "xya")],
        [("abcd", "dcba"), ("pqr", "rqp")],
        [("abc", "abcd"), ("mn", "mno")],
    ],
)
def test_analogies_are_solved_from_the_one_before(algorithm, pairs):
    solutions = solve_analogies(pairs, algorithm)
    assert [solution.answer for solution in solutions[1:]] == [answer for _, answer in pairs[1:]]


@pytest.mark.parametrize("algorithm", ["passive", "active"])
def test_an_earlier_analogy_makes_a_related_one_cheaper(algorithm):
    related, unrelated = (
        solve_analogies([first, ("ijk", "ijl")], algorithm)[1].bits for first in (("abc", "abd"), ("abc", "cba"))
    )
    assert related < unrelated - 10


def test_the_passive_algorithm_links_alternating_rules_to_their_like():
    pairs = [("abc", "abd"), ("efg", "gfe"), ("ijk", "ijl"), ("mno", "onm"), ("pqr", "pqs"), ("stu", "uts")]
    assert [solution.model for solution in solve_analogies(pairs)[3:]] == [2, 2, 2]


def test_the_active_algorithm_returns_to_a_stored_rule():
    successor, reverse = (
        [("abc", "abd"), ("ijk", "ijl"), ("pqr", "pqs")],
        [("efg", "gfe"), ("mno", "onm"), ("stu", "uts")],
    )
    models = [solution.model for solution in solve_analogies(successor + reverse + successor, "active")]
    assert models[2] == models[-1] != models[5]


def test_words_are_checked_and_the_word_code_obeys_kraft():
    with pytest.raises(OddlError, match="a to z"):
        solve_analogies([("aB1", "x")])
    words = ["", *letter_rules.ALPHABET, *(a + b for a in letter_rules.ALPHABET for b in letter_rules.ALPHABET)]
    assert sum(2 ** -letter_rules.word_bits(letter_rules.Rule(), word) for word in words) <= 1


@pytest.mark.parametrize("on_accelerator", [False, True])
def test_with_many_classes_the_largest_change_of_each_bucket_is_made(on_accelerator, monkeypatch):
    monkeypatch.setattr(devices, "on_accelerator", lambda: on_accelerator)
    rng = np.random.default_rng(0)
    weights, changes, u = rng.normal(size=(2, 150, 3)), rng.normal(size=(2, 150)), rng.normal(size=3)
    expected = weights.copy()
    for model, bucket in np.ndindex(2, 64):
        number = max(range(bucket, 150, 64), key=lambda number: abs(changes[model, number]))
        expected[model, number] += changes[model, number] * u
    stepped = class_members._step_worst_classes(*map(jnp.asarray, (weights, changes, u)))
    np.testing.assert_allclose(stepped, expected, atol=1e-5)


@pytest.mark.long
def test_room_that_is_made_ahead_for_later_classes_changes_no_prediction():
    rng = np.random.default_rng(0)
    y = np.append(rng.integers(0, 4, 60), rng.integers(0, 90, 400))
    x = rng.normal(size=(90, 8))[y] + 0.1 * rng.normal(size=(len(y), 8))
    at_once, in_turn = (DriftClassifier(settings={"mdl.trees": False}) for _ in range(2))
    at_once.learn_many(x[:400], y[:400])
    for rows in (slice(60), slice(60, 400)):
        in_turn.learn_many(x[rows], y[rows])
    np.testing.assert_allclose(at_once.predict_proba_many(x[400:]), in_turn.predict_proba_many(x[400:]), atol=1e-4)
    assert np.mean(at_once.predict_many(x[400:]) == y[400:]) > 0.85
