"""The figures of the results, against values worked out by hand and against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics as reference

from oddl_jax.evaluation import diagnostics
from oddl_jax.metrics import accuracy


def test_the_metrics_of_an_accuracy_matrix():
    matrix = np.array([[90.0, 10, 0], [96, 80, 0], [60, 70, 50]])
    assert accuracy.task_metrics(matrix, [0, 1, 2]) == {
        "accuracy_matrix": matrix.tolist(),
        "forgetting": (36 + 10) / 2,
        "backward_transfer": (-30 - 10) / 2,
        "forward_transfer": (10 + 0) / 2,
        "anytime_accuracy": pytest.approx((90 + 88 + 60) / 3),
    }


def test_tasks_that_return_and_scores_that_are_missing():
    matrix = np.array([[0.0, 90], [80, 50], [np.nan, 70], [85, 40]])
    found = accuracy.task_metrics(matrix, [1, 0, 1, 0])
    assert (found["forgetting"], found["backward_transfer"]) == (50, -30)
    assert found["anytime_accuracy"] == (90 + 65 + 70 + 62.5) / 4 and found["accuracy_matrix"][2] == [None, 70]


def test_task_incremental_accuracy_offers_only_the_classes_of_a_rows_task():
    probabilities = np.array([[0.2, 0.1, 0.7, 0], [0.2, 0.1, 0, 0.7], [0.9, 0, 0.06, 0.04], [0, 0, 0, 1], [1, 0, 0, 0]])
    assert accuracy.within_tasks(np.array([0, 1, 2, 3, -1]), probabilities, np.array([0, 0, 1, 1, 1])) == 60


def test_one_task_has_no_forgetting():
    assert set(accuracy.task_metrics(np.array([[50.0]]), [0])) == {"accuracy_matrix", "anytime_accuracy"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_class_metrics_against_scikit_learn(seed):
    """Class 3 is never true, class 4 is never predicted, and −1 was never learned."""
    rng = np.random.default_rng(seed)
    true, predicted = rng.choice([-1, 0, 1, 2, 4], 200), rng.integers(0, 4, 200)
    found = accuracy.class_metrics(accuracy.confusion_counts(true, predicted, 5), list("abcde"))
    expected = reference.precision_recall_fscore_support(true, predicted, labels=range(5), zero_division=np.nan)
    np.testing.assert_allclose(np.array(found["precision_per_class"], float), 100 * expected[0])
    np.testing.assert_allclose(np.array(found["recall_per_class"], float), 100 * expected[1])
    assert found["balanced_accuracy"] == pytest.approx(100 * reference.balanced_accuracy_score(true, predicted))
    assert found["confusion_matrix"] == reference.confusion_matrix(true, predicted, labels=range(5)).tolist()


def test_the_terms_of_the_bound():
    """The source's best classifier says x > 0, the target's says x < 0, and h always says 1."""
    source = np.array([[-1.0], [1], [1], [1]]).repeat(25, 0)
    target = np.array([[-1.0], [1]]).repeat(50, 0)
    terms = diagnostics.bound_terms(
        lambda x: np.ones(len(x)), (source, 1 * (source[:, 0] > 0)), (target, 1 * (target[:, 0] < 0))
    )
    assert terms == {"target_risk": 0.5, "source_risk": 0.25, "discrepancy": 0.25, "eta": 1.0}


def test_the_routing_gap():
    """Expert 0 is right on task 0 and half of task 1, expert 1 on task 1, and expert 0 always has the best ELBO."""
    tasks = np.arange(20) // 10
    errors = np.stack([np.arange(20) >= 15, tasks == 0], 1)
    terms = diagnostics.routing_terms(errors, np.tile([1.0, 0.0], (20, 1)), tasks)
    assert terms == {"ideal_risk": 0, "routing_gap": 0.25}
