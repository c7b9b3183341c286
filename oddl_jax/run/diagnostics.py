"""Empirical terms of the forgetting bounds of Ye and Bors (2025), with the 0/1 loss."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeClassifier

from oddl_jax.data.stream import Rows, Stream
from oddl_jax.run.evaluation import sample_places
from oddl_jax.run.predictor import Predictor

ROWS = 1000
ROUTED_BATCH = 10
Classifier = Callable[[np.ndarray], np.ndarray]


def _stand_in(x: np.ndarray, y: np.ndarray) -> Classifier:
    """A linear fit, in the place of the best classifier for these rows, which cannot be computed."""

    def flat(rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num(rows.reshape(len(rows), -1).astype(float))

    if len(np.unique(y)) == 1:
        return lambda rows: np.full(len(rows), y[0])
    model = RidgeClassifier(alpha=flat(x).var(0).sum() + 1e-9).fit(flat(x), y)
    return lambda rows: model.predict(flat(rows))


def bound_terms(h: Classifier, source: Rows, target: Rows) -> dict[str, float]:
    """Eq. 4, 9, 23 and 24: target_risk ≤ source_risk + discrepancy + eta, without the Rademacher term.

    The discrepancy of Eq. 2 is taken over the pairs among h and the stand-ins for h_M and h_P.
    """
    hypotheses = [h, _stand_in(*source), _stand_in(*target)]
    on_source, on_target = ([hypothesis(x) for hypothesis in hypotheses] for x in (source[0], target[0]))
    gaps = [
        abs(np.mean(on_source[i] != on_source[j]) - np.mean(on_target[i] != on_target[j]))
        for i, j in itertools.combinations(range(3), 2)
    ]
    return {
        "target_risk": float(np.mean(on_target[0] != target[1])),
        "source_risk": float(np.mean(on_source[0] != on_source[1])),
        "discrepancy": float(max(gaps)),
        "eta": float(np.mean(on_target[2] != on_target[1]) + np.mean(on_target[2] != target[1])),
    }


def routing_terms(errors: np.ndarray, elbos: np.ndarray, tasks: np.ndarray) -> dict[str, float]:
    """Eq. 11 and 22. From (N, E) errors and ELBOs: the risk with each batch's best expert, and Eq. 19's excess."""
    batches = [
        rows
        for task in np.unique(tasks)
        for found in [np.flatnonzero(tasks == task)]
        for rows in np.array_split(found, -(-len(found) // ROUTED_BATCH))
    ]
    ideal = sum(errors[rows].sum(0).min() for rows in batches) / len(tasks)
    routed = sum(errors[rows, elbos[rows].sum(0).argmax()].sum() for rows in batches) / len(tasks)
    return {"ideal_risk": float(ideal), "routing_gap": float(routed - ideal)}


def _seen_sample(stream: Stream, offset: int) -> Rows:
    places, pieces, start = sample_places(offset, ROWS), [], 0
    for x, y in stream.read(0):
        here = places[(places >= start) & (places < start + len(y))] - start
        pieces.append((x[here], y[here]))
        start += len(y)
        if start >= offset:
            break
    return np.concatenate([x for x, _ in pieces]), np.concatenate([y for _, y in pieces])


def diagnose(predictor: Predictor, stream: Stream, offset: int) -> dict[str, Any]:
    """The bounds on the rows seen (Theorems 1 and 4) and on the test set (2 and 5), and the routing terms (3)."""
    view, test = predictor.learner.experts, stream.test
    if view is None or test is None or test.y is None:
        return {}
    evidence = [tuple(map(np.asarray, batch)) for batch in view.evidence(predictor.state)]
    x, y = (np.concatenate([batch[column][batch[2]] for batch in evidence]) for column in range(2))
    if not len(y):
        return {}
    places = sample_places(len(test.y), ROWS)
    target = test.take(places), test.y[places]

    def h(rows: np.ndarray) -> np.ndarray:
        return np.asarray(predictor.predict(rows).probabilities).argmax(1)

    terms = {
        "seen": bound_terms(h, (x, y), _seen_sample(stream, offset)),
        "test": bound_terms(h, (x, y), target),
    }
    elbos = predictor.predict(target[0]).affinity
    if elbos is not None:
        errors = np.stack(
            [predictor.classify_with(e, target[0]) != target[1] for e in range(len(predictor.members))], 1
        )
        terms["routing"] = routing_terms(errors, np.asarray(elbos), test.groups[places])
    return {"bounds": terms}
