"""The file of `oddl predict`: CSV, or Parquet if its name says so."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from oddl_jax.data import sources
from oddl_jax.data.tables.cells import Notation, is_null, to_number
from oddl_jax.errors import OddlError
from oddl_jax.files import replacing
from oddl_jax.run.predictor import Predictor
from oddl_jax.run.workdir import Workdir
from oddl_jax.settings import StreamSettings

Columns = dict[str, Sequence[Any]]
# These say how one file is written. The first two are found afresh for each, and the rest default to the run's.
READING_SETTINGS = ("decimal", "sheet", "date_order", "encoding", "header")


def as_text(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label or file name as a formula."""
    if is_null(value):
        return ""
    risky = isinstance(value, str) and len(value) > 1 and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky and to_number(value, Notation()) is None else value


def write_predictions(
    workdir: Path,
    changes: dict[str, Any],
    output: Path,
    data_dir: str | None,
    keep: Sequence[str] = (),
    probabilities: bool = False,
) -> int:
    """Returns the number of rows.

    `changes` say where the rows are and how they are written. `keep` names columns to copy from them, and
    `probabilities` adds a column for each class.
    """
    usable = [f"stream.{name}" for name in READING_SETTINGS]
    if unusable := set(changes) - {"stream.path", *usable}:
        raise OddlError(f"oddl predict can set only {', '.join(usable)}, not {', '.join(sorted(unusable))}")
    if output.resolve() == Path(changes["stream.path"]).resolve():
        raise OddlError("--output would overwrite --data")
    folder = Workdir(workdir)
    config, trainer, _ = folder.restore()
    schema = folder.read_schema()
    if probabilities and not schema.labels:
        raise OddlError("--probabilities needs classes, and this model was trained without labels")
    afresh = {f"stream.{name}": getattr(StreamSettings(), name) for name in READING_SETTINGS[:2]}
    settings = config.override(afresh | changes).stream
    predictor = Predictor(trainer)
    inputs = sources.read_inputs(settings, sources.resolve_data_dir(data_dir), schema, keep)
    batches = (_joined(_columns(predictor, schema.labels, x, probabilities), kept, bool(keep)) for x, kept in inputs)
    write = _write_parquet if output.suffix.lower() in (".parquet", ".pq") else _write_csv
    with replacing(output) as partial:
        return write(partial, batches)


def _columns(predictor: Predictor, labels: list[Any], x: np.ndarray, every_class: bool) -> Columns:
    prediction = predictor.predict(x)
    if not labels:
        elbos = np.asarray(prediction.affinity)
        return {"prediction": elbos.argmax(1).tolist(), "elbo": elbos.max(1).astype(float).round(3).tolist()}
    probabilities = np.asarray(prediction.probabilities)[:, : len(labels)]
    rounded = probabilities.astype(float).round(4)
    columns: Columns = {
        "prediction": [labels[number] for number in probabilities.argmax(1)],
        "probability": rounded.max(1).tolist(),
    }
    if every_class:
        columns |= {f"probability_{label}": column for label, column in zip(labels, rounded.T.tolist(), strict=True)}
    return columns


def _joined(predicted: Columns, kept: Columns, kept_first: bool) -> Columns:
    if clashing := sorted(kept.keys() & predicted.keys()):
        raise OddlError(f"--keep: the output has a column {clashing[0]!r} of its own. Rename the one in the data")
    return kept | predicted if kept_first else predicted | kept


def _write_csv(path: Path, batches: Iterable[Columns]) -> int:
    rows = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for columns in batches:
            if not rows:
                writer.writerow(map(as_text, columns))
            writer.writerows(map(as_text, row) for row in zip(*columns.values(), strict=True))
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
