"""The streams of the drift benchmarks, and test-then-train on them."""

import collections
import tempfile
from collections.abc import Iterable
from typing import Any

import pandas as pd

import oddl_jax
from oddl_jax.data import sources

CLASSIFICATION = (
    *("agrawal", "chessboard", "electricity", "hyperplane", "led"),
    *("moving_rbf", "outdoor", "random_tree", "sea", "weather"),
)
Pair = tuple[dict[str, Any], Any]


def path_of(name: str) -> str:
    folder = sources.resolve_data_dir(None) / "streams"
    found = sorted(folder.glob(f"{name}.*"))
    if not found:
        raise SystemExit(f"{folder} needs {name}.csv or {name}.parquet, with the label in `target`")
    return str(found[0])


def table_of(name: str) -> pd.DataFrame:
    path = path_of(name)
    return pd.read_csv(path) if path.endswith(".csv") else pd.read_parquet(path)


def pairs_of(table: pd.DataFrame) -> list[Pair]:
    return list(zip(table.drop(columns="target").to_dict("records"), table["target"].tolist(), strict=True))


def our_results(name: str, changes: dict[str, Any]) -> dict[str, Any]:
    """As `oddl train --config=drift --data=...` gives them."""
    config = oddl_jax.get_config("drift", {"stream.path": path_of(name)} | changes)
    with tempfile.TemporaryDirectory() as workdir:
        return oddl_jax.train(config, workdir, quiet=True)


def river_predictions(model: Any, pairs: Iterable[Pair], delay: int = 0) -> list[Any]:
    """Row t is predicted with the labels up to row t − delay − 1."""
    predictions = []
    awaited: collections.deque[Pair] = collections.deque()
    for x, y in pairs:
        predictions.append(model.predict_one(x))
        awaited.append((x, y))
        if len(awaited) > delay:
            model.learn_one(*awaited.popleft())
    return predictions
