"""What the benchmarks on users' texts and tables share: the files in `own/` of the data folder, and their splits."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oddl_jax.data import sources

SPLITS = (0, 1, 2)
TRAIN_SHARE = 0.7


class Split(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray
    test_x: pd.DataFrame
    test_y: np.ndarray


def read(name: str) -> pd.DataFrame:
    table = pd.read_parquet(sources.resolve_data_dir(None) / "own" / f"{name}.parquet")
    return table.drop(columns="is_test", errors="ignore")


def split(table: pd.DataFrame, seed: int) -> Split:
    """The files are shuffled, and the first split keeps their order."""
    table = table.sample(frac=1, random_state=seed) if seed else table
    x, y = table.drop(columns="label"), np.array(table["label"].tolist())
    rows = round(TRAIN_SHARE * len(table))
    return Split(x[:rows], y[:rows], x[rows:], y[rows:])


def scores(model: Any, x: Any, y: np.ndarray) -> dict[str, float]:
    """A label that was given no probability counts as 10⁻¹⁵ in the log loss."""
    probabilities = model.predict_proba(x)
    of_label = (probabilities * (model.classes_ == y[:, None])).sum(1)
    is_right = model.classes_[probabilities.argmax(1)] == y
    return {"accuracy": 100 * float(is_right.mean()), "log_loss": float(-np.log(np.maximum(of_label, 1e-15)).mean())}
