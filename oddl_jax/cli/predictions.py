"""`oddl predict`, which writes CSV, or Parquet if its name says so."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl import flags

from oddl_jax.cli import commands
from oddl_jax.core import processes
from oddl_jax.data import sources
from oddl_jax.data.readers.cells import is_null
from oddl_jax.errors import OddlError
from oddl_jax.files import replacing
from oddl_jax.model.decision import Decision
from oddl_jax.model.model import Model
from oddl_jax.model.novelty import novelty_of
from oddl_jax.model.targets import Classes, Columns
from oddl_jax.spreadsheets import as_text
from oddl_jax.storage import layout
from oddl_jax.storage.workdir import load

# These say how one file is written. The first two are found afresh for each, and the rest default to the run's.
READING_SETTINGS = ("decimal", "sheet", "date_order", "encoding", "header", "quotes")
_LIMITS = ("decision.threshold", "decision.alert_budget")


def predict(values: flags.FlagValues) -> None:
    output = layout.output_path(values.output)
    commands.prepare_to_open(values)
    with processes.all_devices(values.shard):
        print(f"{_write_predictions(values, output):,} predictions: {values.output}")


def _write_predictions(values: flags.FlagValues, output: Path) -> int:
    """Returns the number of rows."""
    changes = commands.given_changes(values)
    usable = [f"stream.{name}" for name in (*READING_SETTINGS, "ignore")]
    if unusable := set(changes) - {"stream.path", "stream.encoder", "decision.positive", *_LIMITS, *usable}:
        raise OddlError(f"oddl predict can set only {', '.join(usable)}, not {', '.join(sorted(unusable))}")
    if output.resolve() == Path(changes["stream.path"]).resolve():
        raise OddlError("--output would overwrite --data")
    model = load(values.workdir, encoder=changes.get("stream.encoder"))
    config = model.config
    if values.probabilities and not model.labels:
        raise OddlError("--probabilities needs classes, and this model has none")
    # The schema has already settled what the columns are, and whether there are labels.
    settled = ("categorical", "numeric", "text", "dates", "labelled")
    afresh = commands.stream_defaults(*READING_SETTINGS[:2], *settled)
    ignored = f"{config.stream.ignore},{changes.get('stream.ignore', '')}"
    settings = config.override(afresh | changes | {"stream.ignore": ignored}).stream
    # A threshold or a budget that is given replaces both of the run's.
    limits = dict.fromkeys(_LIMITS, 0.0) if changes.keys() & _LIMITS else {}
    is_stored = "decision.positive" not in changes
    decision = Decision.of(config.override(limits | changes).decision, model.labels, may_come_later=is_stored)
    threshold = None if values.false_alarms is None else model.novelty_threshold(values.false_alarms)
    data_dir = sources.resolve_data_dir(values.data_dir)

    def inputs() -> Iterator[tuple[np.ndarray, Columns]]:
        return sources.read_inputs(
            settings, data_dir, model.schema, commands.items(values.keep), model.preprocessor.choice
        )

    if decision.budget:  # it is shared by the whole file, which takes a pass of its own
        decision = decision.for_rows(np.concatenate([_positive_probability(model, x, decision) for x, _ in inputs()]))

    def columns(x: np.ndarray, kept: Columns) -> Columns:
        prediction = model.predict_rows(x, with_novelty=True)
        answers = model.target.columns(prediction, values.probabilities, decision)
        if (novelty := novelty_of(prediction)) is not None:
            answers["novelty"] = novelty.astype(float).round(4).tolist()
            if threshold is not None:
                answers["is_novel"] = (novelty.astype(float) > threshold).tolist()
        if clashing := sorted(kept.keys() & answers.keys()):
            raise OddlError(f"--keep: the output has a column {clashing[0]!r} of its own. Rename the one in the data")
        return kept | answers

    write = _write_parquet if output.suffix.lower() in (".parquet", ".pq") else _write_csv
    with replacing(output) as partial:
        return write(partial, itertools.starmap(columns, inputs()))


def _positive_probability(model: Model, x: np.ndarray, decision: Decision) -> np.ndarray:
    assert isinstance(model.target, Classes)
    return model.target.probabilities(model.predict_rows(x).probabilities.astype(float))[:, decision.positive].copy()


def _write_csv(path: Path, batches: Iterable[Columns]) -> int:
    rows = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for columns in batches:
            if not rows:
                writer.writerow(map(as_text, columns))
            writer.writerows(
                ["" if is_null(value) else as_text(value) for value in row]
                for row in zip(*columns.values(), strict=True)
            )
            rows += len(columns["prediction"])
    return rows


def _write_parquet(path: Path, batches: Iterator[Columns]) -> int:
    """The first rows set the types. A kept column with no one type there is written as text."""
    first = next(batches)
    schema = pa.schema([(name, _arrow_type(values)) for name, values in first.items()])
    rows = 0
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for columns in itertools.chain([first], batches):
            writer.write_table(pa.table([_arrow_array(columns[field.name], field) for field in schema], schema=schema))
            rows += len(columns["prediction"])
    return rows


def _arrow_type(values: Sequence[Any]) -> pa.DataType:
    try:
        found = pa.array(values).type
    except (pa.ArrowException, OverflowError):
        return pa.string()
    return pa.string() if pa.types.is_null(found) else found


def _arrow_array(values: Sequence[Any], field: pa.Field) -> pa.Array:
    if field.type == pa.string():
        return pa.array([None if is_null(value) else str(value) for value in values], field.type)
    try:
        return pa.array(values).cast(field.type)
    except (pa.ArrowException, OverflowError):
        raise OddlError(
            f"--keep: the column {field.name!r} changes its type, which Parquet cannot hold. Write CSV"
        ) from None
