"""The drift benchmarks of Murena et al. (2017), and generated streams with known drift."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from oddl_jax.data.benchmarks.downloads import fetch, published
from oddl_jax.data.stream import Rows, Schema, Stream, leading_rows, read_by_index
from oddl_jax.errors import OddlError
from oddl_jax.files import replacing
from oddl_jax.settings.config import StreamSettings

DOWNLOADS = published("streams")
HEADERS = {
    "electricity": "date,day,period,nswprice,nswdemand,vicprice,vicdemand,transfer,target",
    "weather": "x1,x2,x3,x4,x5,x6,x7,x8,target",
}


def table_path(name: str, data_dir: Path) -> Path | None:
    """`<data_dir>/streams/<name>.csv`, downloaded if it is not there. None for a stream that is to be generated."""
    path = data_dir / "streams" / f"{name}.csv"
    if path.exists() or name in GENERATORS:
        return path if path.exists() else None
    if name not in DOWNLOADS:
        raise OddlError(f"unknown stream {name!r}: use {', '.join([*GENERATORS, *DOWNLOADS])}, or put {path} there")
    files = fetch(DOWNLOADS[name], path.parent, path)
    x, y = (np.loadtxt(io.BytesIO(content.replace(b",", b" "))) for content in files)
    if name == "electricity":
        y = 1 - y  # the published file has 0 for UP
    with replacing(path) as partial:
        np.savetxt(partial, np.column_stack([x, y]), "%.10g", ",", header=HEADERS[name], comments="")
    return path


def _noisy(rng: np.random.Generator, labels: np.ndarray, share: float) -> np.ndarray:
    return labels ^ (rng.random(len(labels)) < share)


def sea(rng: np.random.Generator, rows: int = 50_000) -> Rows:
    """Street and Kim (2001): x₁ + x₂ against a threshold that jumps three times, with 10% label noise."""
    x = rng.uniform(0, 10, (rows, 3))
    threshold = np.array([8, 9, 7, 9.5])[np.arange(rows) * 4 // rows]
    return x, _noisy(rng, x[:, 0] + x[:, 1] <= threshold, 0.1)


def _turning_plane(rng: np.random.Generator, angles: np.ndarray) -> Rows:
    """Five features; the class is the side of a line in the first two, with 5% label noise."""
    x = rng.normal(size=(len(angles), 5))
    return x, _noisy(rng, x[:, 0] * np.cos(angles) + x[:, 1] * np.sin(angles) > 0, 0.05)


GENERATORS: dict[str, Callable[[np.random.Generator], Rows]] = {
    "sea": sea,
    "abrupt": lambda rng: _turning_plane(rng, np.repeat([0.0, 2.4, 4.8, 1.0], 5000)),
    "incremental": lambda rng: _turning_plane(rng, np.linspace(0, 2 * np.pi, 20_000)),
    "recurring": lambda rng: _turning_plane(rng, np.tile(np.repeat([0.0, 2.1, 4.2], 2000), 4)),
}


def generated_stream(settings: StreamSettings, seed: int) -> Stream:
    name = settings.dataset
    if settings.task == "regression":
        raise OddlError(f"the generated stream {name} has classes. For regression, use --config=drift with --data")
    x, y = GENERATORS[name](np.random.default_rng(seed))
    x = x.astype(np.float32)
    y = y.astype(np.int32)
    length = leading_rows(len(y), settings.fraction)
    columns = [{"name": f"x{i + 1}", "kind": "number"} for i in range(x.shape[1])]
    read = read_by_index(lambda places: (x[places], y[places]), length, x.shape[1:])
    schema = Schema([0, 1], [x.shape[1]], columns=columns, target="target")
    fingerprint = hashlib.sha256(x.data).hexdigest()
    return Stream(schema.spec(2), schema, length, read, fingerprint, remarks=(f"generated {name} stream",))
