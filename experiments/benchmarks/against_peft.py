"""An adapter's updates beside `peft` on PyTorch: one pass over texts that are tokenized already."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from experiments.benchmarks.against_transformers import TEXT_MODEL, TURNS
from experiments.benchmarks.timing import ROOT
from oddl_jax import parts
from oddl_jax.data import sources
from oddl_jax.data.benchmarks import text_sets
from oddl_jax.data.stream import Schema
from oddl_jax.encoders.choice import EncoderChoice, with_trainable_encoder
from oddl_jax.encoders.pretrained import load_encoder
from oddl_jax.experts.adapters import AdapterModel
from oddl_jax.settings.config import AdapterSettings, StreamSettings

TEXTS = 200


def _compare(peer_python: str, dataset: str, folder: Path) -> dict[str, Any]:
    """Medians over turns, after one to warm up. The sides alternate, so a change in the machine's speed hits both."""
    table = pd.read_csv(text_sets.table_path(dataset, "train", sources.resolve_data_dir(None)))
    table = table.sample(TEXTS, random_state=0)
    labels, classes = pd.factorize(table["label"])
    (folder / "rows.json").write_text(json.dumps([table["text"].tolist(), labels.tolist()]))

    limits = {"text": StreamSettings().encoder_tokens}
    choice = EncoderChoice(load_encoder(TEXT_MODEL, precision="float32"), None, input_limits=limits)
    encoder = choice.open("text")
    spec = Schema([], [encoder.size], encoder=encoder.identity).spec(len(classes))
    model = AdapterModel(AdapterSettings(), with_trainable_encoder(spec, encoder.identity, choice))
    x = encoder.encode(table["text"].tolist(), progress=False).features
    rows = parts.Batch(jnp.asarray(x), jnp.asarray(labels), jnp.ones(TEXTS, bool))
    training = model.start_training(model.init(jax.random.key(0)))

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    command = [peer_python, "-m", "experiments.benchmarks.peer_peft", device, TEXT_MODEL, str(folder / "rows.json")]
    clock = time.process_time if device == "cpu" else time.perf_counter
    turns: dict[str, list[float]] = {"peft": [], "ours": []}
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin and peer.stdout
        for _ in range(TURNS + 1):
            print(file=peer.stdin, flush=True)
            seconds, cpu_seconds = map(float, peer.stdout.readline().split())
            turns["peft"].append(cpu_seconds if device == "cpu" else seconds)
            started = clock()
            training, _ = model.train(training, rows, np.ones(len(classes), bool))
            turns["ours"].append(clock() - started)
    milliseconds = {side: 1000 * statistics.median(spent[1:]) / TEXTS for side, spent in turns.items()}
    return {"data": dataset, "rows_in_an_update": TEXTS * (TURNS + 1) / int(training.updates), **milliseconds}


def measure(peer_python: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        return [_compare(peer_python, dataset, Path(folder)) for dataset in ("banking77", "clinc150")]
