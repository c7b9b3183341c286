"""The default on small tables beside scikit-learn's trees, and on large ones that are sorted by class."""

import sys
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from experiments.benchmarks import own_data
from experiments.benchmarks.timing import timed_process
from oddl_jax import OnlineClassifier
from oddl_jax.members.intake import MOST_SAMPLE_ROWS

TABLES = ("credit", "hypothyroid", "wine", "adult", "soybean", "diabetes", "segment", "phoneme", "mammography", "vote")
LARGE_TABLES = ("skin", "flights")
LARGE_ROWS = 100_000
TEST_ROWS = 10_000
CHUNK_ROWS = 10_000
ROUNDS = 3
_PROCESS = """import sys
import pandas as pd
table = pd.read_parquet(sys.argv[1])
x, y = table.drop(columns="label"), table["label"]
if sys.argv[2] == "ours":
    from oddl_jax import OnlineClassifier as Model
else:
    from sklearn.ensemble import RandomForestClassifier as Model
    x = pd.get_dummies(x)
Model().fit(x[:700], y[:700]).predict(x[700:])"""


def _one_hot(split: own_data.Split) -> own_data.Split:
    x = pd.get_dummies(pd.concat([split.x, split.test_x]), dtype=float)
    x = x.loc[:, x[: len(split.x)].notna().any()].to_numpy(float)
    return split._replace(x=x[: len(split.x)], test_x=x[len(split.x) :])


def _sorted(split: own_data.Split) -> own_data.Split:
    order = np.argsort(split.y, kind="stable")
    return split._replace(x=split.x.iloc[order], y=split.y[order])


def _scores(model: Any, split: own_data.Split) -> dict[str, float]:
    return own_data.scores(model.fit(split.x, split.y), split.test_x, split.test_y)


def accuracy() -> dict[str, list[dict[str, dict[str, float]]]]:
    def trial(table: pd.DataFrame, seed: int) -> dict[str, dict[str, float]]:
        split = own_data.split(table, seed)
        # By default, boosting would refuse a table that has a class with one row.
        stops_early = "auto" if pd.Series(split.y).value_counts().min() > 1 else False
        return {
            "ours": _scores(OnlineClassifier(random_state=seed), split),
            "sorted": _scores(OnlineClassifier(random_state=seed), _sorted(split)),
            "forest": _scores(RandomForestClassifier(random_state=seed), _one_hot(split)),
            "boosting": _scores(
                HistGradientBoostingClassifier(early_stopping=stops_early, random_state=seed), _one_hot(split)
            ),
        }

    return {name: [trial(own_data.read(name), seed) for seed in own_data.SPLITS] for name in TABLES}


def _ours_in_chunks(split: own_data.Split, seed: int) -> dict[str, Any]:
    started = time.perf_counter()
    model = OnlineClassifier(random_state=seed)
    sizes = []
    for start in range(0, len(split.y), CHUNK_ROWS):
        model.partial_fit(split.x[start : start + CHUNK_ROWS], split.y[start : start + CHUNK_ROWS])
        sizes.append(model.model_.trainer.state_bytes)
    scores = own_data.scores(model, split.test_x, split.test_y)
    return scores | {"seconds": time.perf_counter() - started, "bytes": sizes}


def _river(split: own_data.Split, seed: int) -> dict[str, float]:
    from river import forest

    model = forest.ARFClassifier(seed=seed)
    for row, label in zip(split.x.tolist(), split.y.tolist(), strict=True):
        model.learn_one(dict(enumerate(row)), label)
    predicted = [model.predict_one(dict(enumerate(row))) for row in split.test_x.tolist()]
    return {"accuracy": 100 * float(np.mean(predicted == split.test_y))}


def large() -> dict[str, list[dict[str, dict[str, Any]]]]:
    """A reservoir's rows are a uniform sample whatever their order, so they are drawn directly."""

    def trial(table: pd.DataFrame, seed: int) -> dict[str, dict[str, Any]]:
        x, y, test_x, test_y = own_data.split(table, seed)
        shuffled = own_data.Split(x[:LARGE_ROWS], y[:LARGE_ROWS], test_x[:TEST_ROWS], test_y[:TEST_ROWS])
        numeric = _one_hot(shuffled)
        reservoir = numeric._replace(x=numeric.x[:MOST_SAMPLE_ROWS], y=numeric.y[:MOST_SAMPLE_ROWS])
        return {
            "ours": _ours_in_chunks(_sorted(shuffled), seed),
            "reservoir": _scores(RandomForestClassifier(random_state=seed), reservoir),
            "river": _river(_one_hot(_sorted(shuffled)), seed),
            "boosting": _scores(HistGradientBoostingClassifier(l2_regularization=1, random_state=seed), numeric),
        }

    return {name: [trial(own_data.read(name), seed) for seed in own_data.SPLITS] for name in LARGE_TABLES}


def first_fit() -> dict[str, float]:
    """Median seconds of a whole process that compiles everything afresh."""
    with tempfile.TemporaryDirectory() as folder:
        own_data.read("credit").to_parquet(f"{folder}/credit.parquet")

        def seconds(side: str) -> float:
            command = [sys.executable, "-c", _PROCESS, f"{folder}/credit.parquet", side]
            with tempfile.TemporaryDirectory() as cache:
                return timed_process(command, {"XDG_CACHE_HOME": cache})[0]["seconds"]

        rounds = [{side: seconds(side) for side in ("forest", "ours")} for _ in range(ROUNDS)]
    return pd.DataFrame(rounds).median().to_dict()
