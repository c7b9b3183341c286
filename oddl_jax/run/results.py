"""The end of a run: its scores, `predictions.npy` and `results.json`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from oddl_jax.errors import warn
from oddl_jax.files import replacing, write_json
from oddl_jax.run import evaluation, layout, metrics, processes
from oddl_jax.run.loop import Run
from oddl_jax.run.predictor import Predictor

Results = dict[str, Any]


def write_results(run: Run) -> Results:
    predictor = Predictor(run.trainer)
    score = _prequential_scores if run.config.stream.order == "drift" else _test_scores
    scores = score(run, predictor)
    results = _description(run, predictor) | scores
    if run.stream.was_edited():
        warn(f"{run.config.stream.path} changed during the run. The results are for its rows as they were at the start")
    if processes.is_leader():
        write_json(run.folder.path / layout.RESULTS, results)
    return results


def _description(run: Run, predictor: Predictor) -> Results:
    description = {
        "config": run.config.name,
        "method": run.config.method,
        "seed": run.config.seed,
        "device": jax.devices()[0].device_kind,
        "samples_seen": run.trainer.samples_seen,
        "seconds": round(run.seconds, 1),
        "state_bytes": run.trainer.state_bytes,
    }
    if unlabelled := run.position.unlabelled + int((run.trainer.waiting.y < 0).sum()):
        description["unlabelled_rows"] = unlabelled
    if encoder := run.stream.schema.encoder:
        description["encoder"] = {key: encoder[key] for key in ("name", "revision", "weights")}
    if run.position.experts_stopped_at:
        description["experts_stopped_at"] = run.position.experts_stopped_at
    if predictor.num_experts:
        description |= {"num_experts": predictor.num_experts, "expansions": run.trainer.expansions}
    return description


def _test_scores(run: Run, predictor: Predictor) -> Results:
    test = run.stream.test
    if test is None:
        return {}
    if test.y is None:
        scores = evaluation.score_density(predictor, test, run.config.run.likelihood_samples)
    else:
        scores, predicted = evaluation.score_classifier(predictor, test, run.stream.schema.labels)
        _write_predictions(run, [predicted], len(predicted))
    if run.config.run.evaluations:
        run.evaluate(predictor)
        history = run.logs.accuracy_records()
        scores |= evaluation.score_history(history, run.stream, run.position.first_row, run.trainer.batch_size)
    return scores


def _prequential_scores(run: Run, predictor: Predictor) -> Results:
    if not processes.is_leader():  # only it has the log of outcomes
        return {}
    _write_predictions(run, (chunk[:, 1] for chunk in _outcomes(run, predictor)), run.stream.length)
    return metrics.prequential_metrics(_outcomes(run, predictor), run.stream.schema.labels)


def _blind_guess(labels: list[Any]) -> Any:
    """What is predicted before any label has been seen: 0, or empty text."""
    return type(labels[0])()


def _outcomes(run: Run, predictor: Predictor) -> Iterator[np.ndarray]:
    """(label, prediction) for this file's rows: a last short batch included, an earlier file's left out."""
    last = predictor.last_progress
    short_batch = [np.stack([last.labels, np.asarray(last.predictions)], 1)] if last else []
    labels = run.stream.schema.labels
    guess = labels.index(_blind_guess(labels)) if _blind_guess(labels) in labels else -1
    batch_size = run.trainer.batch_size
    has_seen_a_label = run.position.first_row > run.position.carried
    start = 0
    for chunk in itertools.chain(run.logs.outcomes(), short_batch):
        if not has_seen_a_label:
            # Class 0 is whatever label comes first, so before any label it would be a sure guess.
            labelled = np.flatnonzero(chunk[:, 0] >= 0)
            has_seen_a_label = len(labelled) > 0
            blind_rows = (labelled[0] // batch_size + 1) * batch_size if has_seen_a_label else len(chunk)
            chunk[:blind_rows, 1] = guess
        yield chunk[max(run.position.carried - start, 0) :]
        start += len(chunk)


def _write_predictions(run: Run, chunks: Iterable[np.ndarray], rows: int) -> None:
    """From chunks of class numbers, so that a long stream's need not fit in memory."""
    if not processes.is_leader():
        return
    known = run.stream.schema.labels
    labels = np.array([*known, _blind_guess(known)])
    header = {"descr": labels.dtype.str, "fortran_order": False, "shape": (rows,)}
    with replacing(run.folder.path / layout.PREDICTIONS) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for numbers in chunks:
            # A learner has room for more classes than there are, and may name an empty place.
            file.write(labels[np.minimum(numbers, len(known))].tobytes())
