"""The end of a run: its scores, its predictions and probabilities, and `results.json`."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from oddl_jax.changes.monitor import Alert
from oddl_jax.core import processes
from oddl_jax.core.spec import has_label
from oddl_jax.data.stream import TestSet
from oddl_jax.errors import warn
from oddl_jax.evaluation import anytime, rare_events, scoring
from oddl_jax.experiment.outcomes import Outcomes
from oddl_jax.experiment.run import Run
from oddl_jax.files import replacing, write_json
from oddl_jax.kernels import devices
from oddl_jax.model.factory import device_for
from oddl_jax.model.model import Model
from oddl_jax.model.predictor import Predictor
from oddl_jax.storage import layout

Results = dict[str, Any]


def write_results(run: Run) -> Results:
    predictor = run.model.predictor
    score = _prequential_scores if run.config.stream.is_prequential else _test_scores
    scores = score(run, predictor)
    results = _description(run, predictor) | scores
    if run.stream.was_edited():
        warn(f"{run.config.stream.path} changed during the run. The results are for its rows as they were at the start")
    if processes.is_leader():
        write_json(run.folder.path / layout.RESULTS, results)
    return results


def _description(run: Run, predictor: Predictor) -> Results:
    with device_for(run.config):
        available = jax.devices(None if devices.on_accelerator() else "cpu")
    description = {
        "config": run.config.name,
        "method": run.config.method,
        "seed": run.config.seed,
        "device": available[0].device_kind,
        "devices_used": devices.device_count(),
        "devices_available": len(available),
        "samples_seen": run.trainer.samples_seen,
        "seconds": round(run.seconds, 1),
        "state_bytes": run.trainer.state_bytes,
    }
    if unlabelled := run.position.unlabelled + int((~has_label(run.trainer.waiting.y)).sum()):
        description["unlabelled_rows"] = unlabelled
    if encoder := run.stream.schema.encoder:
        description["encoder"] = {key: encoder[key] for key in ("name", "revision", "weights")}
    description |= run.position.milestones
    if weights := predictor.member_weights:
        description["member_weights"] = weights
    if predictor.num_experts:
        description |= {"num_experts": predictor.num_experts, "expansions": run.trainer.expansions}
    return description


def _test_scores(run: Run, predictor: Predictor) -> Results:
    test = run.centred_stream().test
    if test is None:
        return {}
    if test.y is None:
        scores = scoring.score_density(predictor, test, run.config.run.likelihood_samples)
    else:
        labels = run.stream.schema.labels
        scores, predicted, probabilities = scoring.score_classifier(predictor, test, labels, run.decision)
        scores |= rare_events.score_test_set(test.y, predicted, probabilities, labels, run.decision)
        if whole := run.stream.whole_test:  # rows without a label are not scored, but have their place in the files
            zeros = np.zeros_like(whole.y)
            rows = TestSet(lambda places: run.model.origins.centre(whole.take(places)), zeros, zeros, has_tasks=False)
            _, predicted, probabilities = scoring.score_classifier(predictor, rows, labels, run.decision)
        _write_predictions(run, [predicted], len(predicted))
        _write_probabilities(run, np.array_split(probabilities, 1 + probabilities.size // 2**20), len(predicted))
    if run.config.run.evaluations:
        run.evaluate()
        history = run.logs.accuracy_records(run.config.stream.order)
        scores |= scoring.score_history(history, run.stream, run.position.first_row, run.trainer.batch_size)
        scores |= rare_events.score_history(history)
    return scores | anytime.area(run.logs.records())


def _prequential_scores(run: Run, predictor: Predictor) -> Results:
    if not processes.is_leader():  # only it has the log of outcomes
        return {}
    model = run.model
    position = run.position
    begins_blind = position.first_row == position.carried and bool(model.labels or model.origins.target_shift)
    outcomes = Outcomes(run.logs, run.config, model.labels, begins_blind, position.carried, predictor.last_progress)
    _write_predictions(run, (chunk[:, 1] for chunk in outcomes), run.stream.length)
    _write_probabilities(run, (some for _, some in outcomes.with_probabilities()), run.stream.length)
    scores = model.target.prequential_scores(outcomes, run.config.stream.label_delay) | outcomes.positive_metrics()
    return scores | {"changes": changes_of(model, position.first_row)}


def changes_of(model: Model, first_row: int) -> list[Alert]:
    """The alerts since the model had been given `first_row` rows, with rows numbered from there."""
    # An estimator's monitor also counts the rows that were only predicted.
    return model.changes(first_row + model.monitor.rows - model.trainer.learned) if model.monitor else []


def _write_predictions(run: Run, chunks: Iterable[np.ndarray], rows: int) -> None:
    """From chunks of numbers or class numbers, so that a long stream's need not fit in memory."""
    if not processes.is_leader():
        return
    decode = functools.partial(run.model.target.decoded, origin=run.model.origins.target_shift)
    # Only a drift stream has rows without a prediction, which may need a wider type.
    dtype = decode(np.array([-run.config.stream.is_prequential], run.trainer.spec.target_dtype)).dtype
    _write_array(run.folder.path / layout.PREDICTIONS, map(decode, chunks), (rows,), dtype)


def _write_probabilities(run: Run, chunks: Iterable[np.ndarray], rows: int) -> None:
    if processes.is_leader() and run.model.labels:
        _write_array(run.folder.path / layout.PROBABILITIES, chunks, (rows, len(run.model.labels)), np.dtype("<f4"))


def _write_array(path: Path, chunks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        for chunk in chunks:
            file.write(chunk.astype(dtype).tobytes())
