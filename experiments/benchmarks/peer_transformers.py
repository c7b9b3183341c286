"""Encoding with `transformers` on PyTorch, in float32, batched as sentence-transformers batches.

Its arguments are the device, the model, and a file of rows: .npy for images, .json for texts. For each line that it
reads, it encodes all the rows, saves their features beside that file, and prints the seconds and the CPU seconds.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

TEXT_BATCH = 32
IMAGE_BATCH = {"cpu": 4, "cuda": 64}


def image_work(model: torch.nn.Module, name: str, images: np.ndarray, device: str) -> Callable[[], np.ndarray]:
    processor = transformers.BitImageProcessorPil.from_pretrained(name)

    def work() -> np.ndarray:
        features = []
        for start in range(0, len(images), IMAGE_BATCH[device]):
            batch = [Image.fromarray(image) for image in images[start : start + IMAGE_BATCH[device]]]
            tokens = model(**processor(batch, return_tensors="pt").to(device)).last_hidden_state
            features.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
        return torch.cat(features).cpu().numpy()

    return work


def text_work(model: torch.nn.Module, name: str, texts: list[str], device: str) -> Callable[[], np.ndarray]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def work() -> np.ndarray:
        order = np.argsort([len(text) for text in texts])  # so that little is padding
        features = []
        for start in range(0, len(texts), TEXT_BATCH):
            batch = [texts[row] for row in order[start : start + TEXT_BATCH]]
            inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt").to(device)
            total = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
            features.append(torch.nn.functional.normalize(total))
        return torch.cat(features).cpu().numpy()[np.argsort(order)]

    return work


def main(device: str, name: str, rows_file: Path) -> None:
    if hasattr(os, "sched_getaffinity"):  # the cores that JAX uses too
        torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = transformers.AutoModel.from_pretrained(name, use_safetensors=True).to(device)
    if rows_file.suffix == ".npy":
        work = image_work(model, name, np.load(rows_file), device)
    else:
        work = text_work(model, name, json.loads(rows_file.read_text()), device)
    for _ in sys.stdin:
        started = time.perf_counter()
        cpu_started = time.process_time()
        with torch.inference_mode():
            features = work()
        spent = [time.perf_counter() - started, time.process_time() - cpu_started]
        np.save(rows_file.with_name("features.npy"), features)
        print(*spent, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
