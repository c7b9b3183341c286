"""Trains an adapter on 600 texts and prints its accuracy on the others. The arguments are TEXTS.csv and ours|peer."""

import csv
import sys

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LEARNED = 600


def _ours(texts: list[str], labels: list[int]) -> float:
    from oddl_jax import OnlineClassifier

    model = OnlineClassifier("oddl_lora", encoder=ENCODER).fit(texts[:LEARNED], labels[:LEARNED])
    return model.score(texts[LEARNED:], labels[LEARNED:])


def _peer(texts: list[str], labels: list[int]) -> float:
    import torch

    from experiments.benchmarks.peer_peft import AdaptedEncoder

    model = AdaptedEncoder("cpu", ENCODER, max(labels) + 1)
    model.learn(model.batches(texts[:LEARNED], labels[:LEARNED]))
    with torch.no_grad():
        hits = [model.logits(inputs).argmax(1) == y for inputs, y in model.batches(texts[LEARNED:], labels[LEARNED:])]
    return torch.cat(hits).float().mean().item()


def main(path: str, side: str) -> None:
    with open(path, encoding="utf-8", newline="") as file:
        texts, names = map(list, zip(*csv.reader(file), strict=True))
    labels = list(map(sorted(set(names)).index, names))
    print(100 * (_ours if side == "ours" else _peer)(texts, labels))


if __name__ == "__main__":
    main(*sys.argv[1:])
