import numpy as np
import pytest
from helpers import feed, small_config, start

from oddl_jax import DriftClassifier, OddlError, solve_analogies

DRIFT_METHODS = ["mdl_passive", "mdl_active", "mdl_mixture"]


def run(method, x, y, classes=4, **changes):
    """The test-then-train predictions, the trace's model numbers, and the trainer."""
    trainer = start(small_config(method, **changes), classes, x.shape[1:])
    progress = feed(trainer, x.astype("f"), y.astype("i"))
    return np.concatenate([p.predictions for p in progress]), np.concatenate([p.trace[:, 1] for p in progress]), trainer


def turning_plane(angles):
    """The class is the side of a plane at each row's angle. One label in twenty is wrong."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(len(angles), 5))
    return x, (x[:, 0] * np.cos(angles) + x[:, 1] * np.sin(angles) > 0) ^ (rng.random(len(x)) < 0.05)


@pytest.mark.parametrize("method", DRIFT_METHODS)
@pytest.mark.parametrize("size", [1, 5])
def test_no_label_or_later_batch_changes_an_earlier_prediction(method, size):
    x, y = turning_plane(np.zeros(400))
    later_x, later_y = x.copy(), y.copy()
    later_x[300 + size :] *= 100
    later_y[300:] ^= True
    plain, changed = (run(method, *rows, stream__batch_size=size)[0] for rows in ((x, y), (later_x, later_y)))
    np.testing.assert_array_equal(plain[: 300 + size], changed[: 300 + size])
    assert (plain != changed).any()


@pytest.mark.long
@pytest.mark.thorough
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


@pytest.mark.long
@pytest.mark.parametrize("family", ["prototypes", "probabilistic"])
def test_the_active_algorithm_reuses_a_stored_model_when_its_concept_returns(family):
    rng = np.random.default_rng(0)
    side = rng.integers(0, 2, 6000)
    x, y = 3 * side[:, None] + rng.normal(size=(6000, 2)), side ^ (np.arange(6000) // 2000 == 1)
    predicted, names, _ = run("mdl_active", x, y, mdl__family=family, mdl__association="all")
    assert names[399] not in names[:200] and names[405] in names[:200]
    assert (predicted == y)[4030:4130].mean() > 0.9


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
    x, y = turning_plane(np.linspace(0, np.pi / 2, 5000))
    assert (run("mdl_mixture", x, y, stream__batch_size=1)[0] == y).mean() > 0.9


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


def test_words_are_checked():
    with pytest.raises(OddlError, match="a to z"):
        solve_analogies([("aB1", "x")])


@pytest.mark.long
@pytest.mark.thorough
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
