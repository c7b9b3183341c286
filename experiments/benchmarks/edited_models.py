"""Models that were merged, corrected or updated row by row, against those that learned the same rows at once."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oddl_jax import OnlineClassifier, load_encoder, merge
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets
from oddl_jax.encoders.choice import DEFAULTS

METHODS = ("ridge", "oddl_plus")
SEEDS = (0, 1, 2)
SHARDS = 4
WRONG_ROWS = 1000
DROPPED_CLASSES = 10
UPDATES = 250
LONG_STREAM_ROWS = 99_999  # one short of a full block of rows, which would end the updates with a solve
NOISE = 0.01  # on each feature of the repeated rows that make a long stream


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def take(self, places: Any) -> "Rows":
        return Rows(self.x[places], self.y[places])


def banking77() -> list[Rows]:
    """MiniLM's features of the training rows, shuffled, and of the test rows."""
    encoder = load_encoder(DEFAULTS["text"])
    paths = [text_sets.table_path("banking77", split, sources.resolve_data_dir(None)) for split in ("train", "test")]
    tables = [pd.read_csv(path, keep_default_na=False).sample(frac=1, random_state=0) for path in paths]
    return [Rows(encoder.encode(table.text.tolist()).features, table.label.to_numpy(str)) for table in tables]


def _as_they_are(features: np.ndarray) -> np.ndarray:
    return features


def _fitted(method: str, rows: Rows, **options: Any) -> OnlineClassifier:
    return OnlineClassifier(method, encoder=_as_they_are, **options).fit(*rows)


def _corrections_trial(
    method: str, class_weight: str | None, train: Rows, test: Rows, seed: int
) -> dict[str, list[float]]:
    """For each change, the accuracy after it and that of the model that it should equal."""
    random = np.random.default_rng(seed)
    classes = random.permutation(np.unique(train.y))
    class_numbers = pd.Index(classes).get_indexer(train.y)

    def fitted(rows: Rows) -> OnlineClassifier:
        return _fitted(method, rows, class_weight=class_weight, random_state=seed)

    def merged(shard_of_row: np.ndarray) -> float:
        return merge([fitted(train.take(shard_of_row == shard)) for shard in range(SHARDS)]).score(*test)

    is_wrong = random.permutation(len(train.y)) < WRONG_ROWS
    other_labels = classes[(class_numbers + random.integers(1, len(classes), len(train.y))) % len(classes)]
    mislabelled = Rows(train.x, np.where(is_wrong, other_labels, train.y))
    whole = fitted(train)
    of_whole = whole.score(*test)
    dropped = classes[:DROPPED_CLASSES]
    kept_train, kept_test = (rows.take(~np.isin(rows.y, dropped)) for rows in (train, test))
    scores = {
        f"merge of {SHARDS} random shards": [merged(random.integers(0, SHARDS, len(train.y))), of_whole],
        f"merge of {SHARDS} shards by class": [merged(class_numbers % SHARDS), of_whole],
        f"forget {WRONG_ROWS:,} wrongly labelled rows": [
            fitted(mislabelled).forget(*mislabelled.take(is_wrong)).score(*test),
            fitted(train.take(~is_wrong)).score(*test),
        ],
        f"drop {DROPPED_CLASSES} classes": [
            whole.drop_labels(dropped).score(*kept_test),
            fitted(kept_train).score(*kept_test),
        ],
    }
    return {change: [100 * score for score in pair] for change, pair in scores.items()}


def corrections() -> dict[str, Any]:
    train, test = banking77()
    measured = {}
    for method in METHODS:
        measured[f"`{method}`"] = [_corrections_trial(method, None, train, test, seed) for seed in SEEDS]
        measured[f"`{method}`, balanced"] = [_corrections_trial(method, "balanced", train, test, SEEDS[0])]
    return measured


def _updates_trial(method: str, class_weight: str | None, train: Rows, test: Rows) -> dict[str, Any]:
    model = _fitted(method, train.take(slice(-UPDATES)), class_weight=class_weight)
    for row in range(-UPDATES, 0):
        model.predict(train.x[[row]])
        model.partial_fit(*train.take([row]))
    updated = model.predict_proba(test.x)
    solved = copy.deepcopy(model).predict_proba(test.x)  # a copy keeps no solution
    differences = np.abs(updated - solved).max(1)
    return {
        "method": method,
        "class_weight": class_weight,
        "rows": len(train.y),
        "mean_difference": differences.mean(),
        "largest_difference": differences.max(),
        "same_label": 100 * np.mean(updated.argmax(1) == solved.argmax(1)),
    }


def updates() -> list[dict[str, Any]]:
    train, test = banking77()
    repeated = train.take(np.arange(LONG_STREAM_ROWS) % len(train.y))
    noise = NOISE * np.random.default_rng(0).standard_normal(repeated.x.shape, np.float32)
    long_stream = repeated._replace(x=repeated.x + noise)
    models = [("ridge", "balanced"), ("ridge", None), ("oddl_plus", None)]
    return [_updates_trial(*model, rows, test) for model in models for rows in (train, long_stream)]
