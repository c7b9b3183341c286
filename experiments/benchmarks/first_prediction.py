"""From the start of Python to a first prediction: `first_prediction.py TEXTS.csv ours|peer`.

It prints the seconds from its first line until it has learned 100 texts and predicted one, then all the others.
"""

import csv
import json
import sys
import time
from typing import Any

STARTED = time.perf_counter()
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LEARNED = 100


def _ours() -> Any:
    from oddl_jax import OnlineClassifier

    return OnlineClassifier(encoder=ENCODER)


def _peer() -> Any:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    return make_pipeline(FunctionTransformer(SentenceTransformer(ENCODER).encode), LogisticRegression())


def main(path: str, side: str) -> None:
    with open(path, encoding="utf-8", newline="") as file:
        texts, labels = map(list, zip(*csv.reader(file), strict=True))
    model = (_ours() if side == "ours" else _peer()).fit(texts[:LEARNED], labels[:LEARNED])
    model.predict(texts[LEARNED : LEARNED + 1])
    first = time.perf_counter() - STARTED
    accuracy = 100 * model.score(texts[LEARNED:], labels[LEARNED:])
    print(json.dumps({"first": first, "all": time.perf_counter() - STARTED, "accuracy": accuracy}))


if __name__ == "__main__":
    main(*sys.argv[1:])
