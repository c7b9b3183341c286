"""Empirical terms of the forgetting bounds of Ye and Bors (2025), with the 0/1 loss."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import RidgeClassifier

from oddl_jax.data.stream import Rows, Stream
from oddl_jax.evaluation.scoring import sample_places
from oddl_jax.model.predictor import Predictor

ROWS = 1000
ROUTED_BATCH = 10
Classifier = Callable[[np.ndarray], np.ndarray]


def _flat(x: np.ndarray) -> np.ndarray:
    return np.nan_to_num(x.reshape(len(x), -1).astype(float))


def _stand_in(x: np.ndarray, y: np.ndarray) -> Classifier:
    """A linear fit, as a proxy for the best classifier for these rows, which cannot be computed."""
    if len(np.unique(y)) == 1:
        return lambda rows: np.full(len(rows), y[0])
    model = RidgeClassifier(alpha=_flat(x).var(0).sum() + 1e-9).fit(_flat(x), y)
    return lambda rows: model.predict(_flat(rows))


def _risk(classes: np.ndarray, reference: np.ndarray) -> float:
    return float(np.mean(classes != reference))


def bound_terms(h: Classifier, source: Rows, target: Rows) -> dict[str, float]:
    """Eq. 4, 9, 23 and 24: target_risk ≤ source_risk + discrepancy + eta, without the Rademacher term.

    The discrepancy of Eq. 2 is taken over the pairs among h and the stand-ins for h_M and h_P.
    """
    source_x, _ = source
    target_x, target_y = target
    hypotheses = {"h": h, "h_M": _stand_in(*source), "h_P": _stand_in(*target)}
    on_source = {name: hypothesis(source_x) for name, hypothesis in hypotheses.items()}
    on_target = {name: hypothesis(target_x) for name, hypothesis in hypotheses.items()}
    gaps = [
        abs(_risk(on_source[a], on_source[b]) - _risk(on_target[a], on_target[b]))
        for a, b in itertools.combinations(hypotheses, 2)
    ]
    return {
        "target_risk": _risk(on_target["h"], target_y),
        "source_risk": _risk(on_source["h"], on_source["h_M"]),
        "discrepancy": max(gaps),
        "eta": _risk(on_target["h_P"], on_target["h_M"]) + _risk(on_target["h_P"], target_y),
    }


def routing_terms(errors: np.ndarray, elbos: np.ndarray, tasks: np.ndarray) -> dict[str, float]:
    """Eq. 11 and 22. From (N, E) errors and ELBOs: the risk with each batch's best expert, and Eq. 19's excess."""
    ideal_errors = 0
    routed_errors = 0
    for task in np.unique(tasks):
        of_task = np.flatnonzero(tasks == task)
        for rows in np.array_split(of_task, -(-len(of_task) // ROUTED_BATCH)):
            by_expert = errors[rows].sum(0)
            ideal_errors += int(by_expert.min())
            routed_errors += int(by_expert[elbos[rows].sum(0).argmax()])
    return {"ideal_risk": ideal_errors / len(tasks), "routing_gap": (routed_errors - ideal_errors) / len(tasks)}


def _seen_sample(stream: Stream, offset: int) -> Rows:
    places = sample_places(offset, ROWS)
    pieces = []
    start = 0
    for x, y in stream.read(0):
        here = places[(places >= start) & (places < start + len(y))] - start
        here = here[y[here] >= 0]
        pieces.append((x[here], y[here]))
        start += len(y)
        if start >= offset:
            break
    return np.concatenate([x for x, _ in pieces]), np.concatenate([y for _, y in pieces])


def diagnose(predictor: Predictor, stream: Stream, offset: int) -> dict[str, Any]:
    """The bounds on the rows seen (Theorems 1 and 4) and on the test set (2 and 5), and the routing terms (3)."""
    view = predictor.learner.experts
    test = stream.test
    if view is None or predictor.experts is None or test is None or test.y is None:
        return {}
    evidence = jax.device_get(view.evidence(predictor.state))
    source_x = np.concatenate([batch.x[batch.mask] for batch in evidence])
    source_y = np.concatenate([batch.y[batch.mask] for batch in evidence])
    if not len(source_y):
        return {}
    places = sample_places(len(test.y), ROWS)
    test_x = test.take(places)
    test_y = test.y[places]

    def h(rows: np.ndarray) -> np.ndarray:
        return np.asarray(predictor.predict(rows).probabilities).argmax(1)

    terms = {
        "seen": bound_terms(h, (source_x, source_y), _seen_sample(stream, offset)),
        "test": bound_terms(h, (source_x, source_y), (test_x, test_y)),
    }
    elbos = predictor.predict(test_x, in_full=True).affinity
    if elbos is not None:
        errors = [predictor.experts.classify(expert, test_x) != test_y for expert in range(predictor.num_experts)]
        terms["routing"] = routing_terms(np.stack(errors, 1), np.asarray(elbos), test.groups[places])
    return {"bounds": terms}
