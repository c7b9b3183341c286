"""Encoding beside `transformers` on PyTorch: from rows to features, preprocessing included, with no cache."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from experiments.benchmarks.timing import ROOT
from oddl_jax import load_encoder
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets
from oddl_jax.encoders.encoder import Encoder
from oddl_jax.encoders.transformer import fastest_precision

TURNS = 3
IMAGE_MODEL = "facebook/dinov2-small"
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CPU_IMAGES = 16
CPU_TEXTS = 1024
ACCELERATOR_FACTOR = 8


class Spent(NamedTuple):
    seconds: float
    cpu_seconds: float


def _our_turn(encoder: Encoder, rows: Any) -> tuple[Spent, np.ndarray]:
    started = time.perf_counter()
    cpu_started = time.process_time()
    features = encoder.encode(rows, progress=False).features
    return Spent(time.perf_counter() - started, time.process_time() - cpu_started), features


def _compare(peer_python: str, name: str, rows: Any, rows_file: Path) -> dict[str, Any]:
    """Medians over turns, after one to warm up. The sides alternate, so a change in the machine's speed hits all."""
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    command = [peer_python, "-m", "experiments.benchmarks.peer_transformers", device, name, str(rows_file)]
    precisions = sorted({"float32", fastest_precision()})
    encoders = {precision: load_encoder(name, precision=precision, cache=False) for precision in precisions}
    turns: dict[str, list[Spent]] = {side: [] for side in ("transformers", *encoders)}
    features = {}
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin and peer.stdout
        for _ in range(TURNS + 1):
            print(file=peer.stdin, flush=True)
            turns["transformers"].append(Spent(*map(float, peer.stdout.readline().split())))
            for precision, encoder in encoders.items():
                spent, features[precision] = _our_turn(encoder, rows)
                turns[precision].append(spent)

    measured: dict[str, Any] = {"model": name, "rows": len(rows)}
    for side, (first, *later) in turns.items():
        measured[side] = {
            "seconds": statistics.median(turn.seconds for turn in later),
            "cpu_seconds": statistics.median(turn.cpu_seconds for turn in later),
            "first_cpu_seconds": first.cpu_seconds,  # ours includes reading the weights and compiling
        }
    expected = np.load(rows_file.with_name("features.npy"))
    for precision, found in features.items():
        errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
        measured[precision]["relative_error"] = float(errors.mean())
    return measured


def measure(peer_python: str) -> list[dict[str, Any]]:
    """The images are noise of CIFAR's size."""
    factor = 1 if jax.default_backend() == "cpu" else ACCELERATOR_FACTOR
    table = pd.read_csv(text_sets.table_path("banking77", "train", sources.resolve_data_dir(None)))
    texts = table["text"].sample(CPU_TEXTS * factor, random_state=0).str.strip().tolist()
    images = np.random.default_rng(0).integers(0, 256, (CPU_IMAGES * factor, 32, 32, 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        images_file = Path(folder) / "images.npy"
        texts_file = Path(folder) / "texts.json"
        np.save(images_file, images)
        texts_file.write_text(json.dumps(texts))
        return [
            _compare(peer_python, IMAGE_MODEL, images, images_file),
            _compare(peer_python, TEXT_MODEL, texts, texts_file),
        ]
