"""The end of a run: its scores, `predictions.npy` and `results.json`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from oddl_jax.changes.monitor import Alert
from oddl_jax.data.stream import Schema
from oddl_jax.data.tables.encoder import feature_names
from oddl_jax.errors import warn
from oddl_jax.files import replacing, write_json
from oddl_jax.run import drift_metrics, evaluation, layout, processes
from oddl_jax.run.loop import Run
from oddl_jax.run.predictor import Predictor
from oddl_jax.run.trainer import Trainer
from oddl_jax.spec import has_label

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
    if unlabelled := run.position.unlabelled + int((~has_label(run.trainer.waiting.y)).sum()):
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
    schema = run.stream.schema
    delay = run.config.stream.label_delay
    if schema.regression:
        scores = drift_metrics.regression_metrics(_outcomes(run, predictor), delay)
    else:
        scores = drift_metrics.prequential_metrics(_outcomes(run, predictor), schema.labels, delay)
    return scores | {"changes": changes_of(run.trainer, schema, run.position.first_row)}


def changes_of(trainer: Trainer, schema: Schema, first_row: int) -> list[Alert]:
    """The alerts since the trainer had been given `first_row` rows, with rows numbered from there."""
    assert trainer.monitor is not None
    first = first_row + trainer.monitor.rows - trainer.learned  # an estimator's monitor also counts rows only predicted
    changes = trainer.monitor.changes(feature_names(schema), first, trainer.monitor.rows)
    return [change | {key: change[key] - first for key in ("row", "returns_to") if key in change} for change in changes]


def _blind_guess(labels: list[Any]) -> Any:
    """What is predicted before any label has been seen: 0, or empty text."""
    return type(labels[0])()


def _outcomes(run: Run, predictor: Predictor) -> Iterator[np.ndarray]:
    """The label and the prediction of this file's rows: a last short batch included, an earlier file's left out."""
    last = predictor.last_progress
    short_batch = [np.column_stack([last.labels, np.asarray(last.predictions)])] if last else []
    chunks: Iterator[np.ndarray] = itertools.chain(run.logs.outcomes(), short_batch)
    if run.stream.schema.labels and run.position.first_row == run.position.carried:
        chunks = _blind_at_first(chunks, run)
    start = 0
    for chunk in chunks:
        yield chunk[max(run.position.carried - start, 0) :]
        start += len(chunk)


def _blind_at_first(chunks: Iterator[np.ndarray], run: Run) -> Iterator[np.ndarray]:
    """Class 0 is whatever label comes first, so before any label has arrived it would be a sure guess."""
    labels = run.stream.schema.labels
    guess = labels.index(_blind_guess(labels)) if _blind_guess(labels) in labels else -1
    batch_size = run.trainer.batch_size
    blind_rows = None
    start = 0
    for chunk in chunks:
        if blind_rows is None and has_label(chunk[:, 0]).any():
            arrival = start + int(has_label(chunk[:, 0]).argmax()) + run.config.stream.label_delay
            blind_rows = (arrival // batch_size + 1) * batch_size
        chunk[: None if blind_rows is None else max(blind_rows - start, 0), 1] = guess
        yield chunk
        start += len(chunk)


def _write_predictions(run: Run, chunks: Iterable[np.ndarray], rows: int) -> None:
    """From chunks of numbers or class numbers, so that a long stream's need not fit in memory."""
    if not processes.is_leader():
        return
    known = run.stream.schema.labels
    labels = np.array([*known, _blind_guess(known)]) if known else np.zeros(0, np.float32)
    header = {"descr": labels.dtype.str, "fortran_order": False, "shape": (rows,)}
    with replacing(run.folder.path / layout.PREDICTIONS) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for numbers in chunks:
            # A learner has room for more classes than there are, and may name an empty place.
            file.write((labels[np.minimum(numbers, len(known))] if known else numbers).tobytes())
