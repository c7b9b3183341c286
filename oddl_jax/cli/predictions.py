"""The CSV file of `oddl predict`."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from oddl_jax.data import sources
from oddl_jax.errors import OddlError
from oddl_jax.files import replacing
from oddl_jax.run.predictor import Predictor
from oddl_jax.run.workdir import Workdir


def as_text(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label or file name as a formula."""
    risky = isinstance(value, str) and len(value) > 1 and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky and not value[1:].replace(".", "", 1).isdigit() else value


def write_predictions(workdir: Path, changes: dict[str, Any], output: Path, data_dir: str | None) -> int:
    """`changes` may say where the rows are and how their numbers are written. Returns the number of rows."""
    if unusable := set(changes) - {"stream.path", "stream.decimal"}:
        raise OddlError(f"oddl predict can set only stream.decimal, not {', '.join(sorted(unusable))}")
    if output.resolve() == Path(changes["stream.path"]).resolve():
        raise OddlError("--output would overwrite --data")
    folder = Workdir(workdir)
    config, trainer, _ = folder.restore()
    schema, predictor, rows = folder.read_schema(), Predictor(trainer), 0
    settings = config.override({"stream.decimal": "auto"} | changes).stream
    with replacing(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for x, files in sources.read_inputs(settings, sources.resolve_data_dir(data_dir), schema):
            columns = _columns(predictor, schema.labels, x) | ({"file": files} if files else {})
            if not rows:
                writer.writerow(columns)
            writer.writerows(map(as_text, row) for row in zip(*columns.values(), strict=True))
            rows += len(x)
    return rows


def _columns(predictor: Predictor, labels: list[Any], x: np.ndarray) -> dict[str, list[Any]]:
    prediction = predictor.predict(x)
    if not labels:
        elbos = np.asarray(prediction.affinity)
        return {"prediction": elbos.argmax(1).tolist(), "elbo": elbos.max(1).astype(float).round(3).tolist()}
    probabilities = np.asarray(prediction.probabilities)[:, : len(labels)]
    return {
        "prediction": [labels[i] for i in probabilities.argmax(1)],
        "probability": probabilities.max(1).astype(float).round(4).tolist(),
    }
