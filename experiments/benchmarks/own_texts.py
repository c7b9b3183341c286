"""Texts in several scripts, beside TF-IDF with logistic regression, and as streams beside river's naive Bayes."""

import collections
import copy
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

from experiments.benchmarks import own_data
from oddl_jax import DriftClassifier, OnlineClassifier
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets

SETS = ("film_reviews", "german_articles", "thai_messages", "chinese_headlines", "arabic_tweets", "korean_reviews")
SHOTS = (1, 2, 5)
STREAM_ROWS = 2000
DELAY = 50


def tfidf() -> Any:
    of_characters = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(1, 4), min_df=2)
    features = make_union(TfidfVectorizer(sublinear_tf=True), of_characters)
    return make_pipeline(features, LogisticRegression(C=30, max_iter=1000))


MODELS: dict[str, Callable[[], Any]] = {
    "tfidf": tfidf,
    "ours": OnlineClassifier,
    "auto": lambda: OnlineClassifier(encoder="auto"),
}


def _timed_scores(model: Any, split: own_data.Split) -> dict[str, float]:
    started = time.perf_counter()
    scores = own_data.scores(model.fit(split.x["text"].tolist(), split.y), split.test_x["text"].tolist(), split.test_y)
    return scores | {"seconds": time.perf_counter() - started}


def accuracy() -> dict[str, list[dict[str, dict[str, float]]]]:
    measured = {}
    for name in SETS:
        splits = [own_data.split(own_data.read(name), seed) for seed in own_data.SPLITS]
        _timed_scores(OnlineClassifier(), splits[0])  # compiles
        measured[name] = [{side: _timed_scores(build(), split) for side, build in MODELS.items()} for split in splits]
    return measured


def intents(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    folder = sources.resolve_data_dir(None)
    train, test = (pd.read_csv(text_sets.table_path(name, each, folder), na_filter=False) for each in ("train", "test"))
    return train, test


def few_examples() -> dict[str, list[dict[str, float]]]:
    """On Banking77 with MiniLM. The seed draws the examples of each class."""
    train, test = intents("banking77")

    def trial(shots: int, seed: int) -> dict[str, float]:
        some = train.groupby("label").sample(shots, random_state=seed)
        accuracies = {}
        for side, has_words in {"without": False, "with": True}.items():
            model = OnlineClassifier(encoder="auto", settings={"stream.words": has_words}).fit(some.text, some.label)
            accuracies[side] = 100 * model.score(test.text, test.label)
        return accuracies

    return {str(shots): [trial(shots, seed) for seed in own_data.SPLITS] for shots in SHOTS}


def _test_then_train(model: Any, rows: list[Any], labels: list[Any], delay: int) -> float:
    awaited: collections.deque = collections.deque()
    hits = 0
    for row, label in zip(rows, labels, strict=True):
        hits += model.predict_one(row) == label
        awaited.append((row, label))
        if len(awaited) > delay:
            model.learn_one(*awaited.popleft())
    return 100 * hits / len(labels)


def streams() -> dict[str, dict[str, dict[str, float]]]:
    """In the changing stream, every class takes the next one's label halfway, and the labels are late."""
    from river import feature_extraction, naive_bayes

    peer = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
    measured: dict[str, Any] = {}
    for name in SETS:
        table = own_data.read(name)[:STREAM_ROWS]
        steady, classes = pd.factorize(table["label"])
        changing = (steady + (np.arange(len(steady)) >= len(steady) / 2)) % len(classes)
        measured[name] = {
            kind: {
                "ours": _test_then_train(DriftClassifier(), table[["text"]].to_dict("records"), y.tolist(), delay),
                "river": _test_then_train(copy.deepcopy(peer), table["text"].tolist(), y.tolist(), delay),
            }
            for kind, y, delay in (("steady", steady, 0), ("changing", changing, DELAY))
        }
    return measured
