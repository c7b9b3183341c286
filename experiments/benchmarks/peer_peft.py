"""Training a LoRA adapter and a linear head with `peft` on PyTorch, in float32, each batch padded to its longest text.

Its arguments are the device, the model, and a JSON file of texts and labels. For each line that it reads, it makes one
pass over the rows, and prints the seconds and the CPU seconds.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

BATCH = 10


class AdaptedEncoder:
    def __init__(self, device: str, name: str, classes: int) -> None:
        if hasattr(os, "sched_getaffinity"):  # the cores that JAX uses too
            torch.set_num_threads(len(os.sched_getaffinity(0)))
        self.device = device
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        encoder = transformers.AutoModel.from_pretrained(name, use_safetensors=True, add_pooling_layer=False)
        self.head = torch.nn.Linear(encoder.config.hidden_size, classes).to(device)
        lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["query", "value", "dense"])
        self.model = peft.get_peft_model(encoder, lora).to(device).eval()  # no dropout, as in ours
        weights = [*self.model.parameters(), *self.head.parameters()]
        self.optimizer = torch.optim.Adam([weight for weight in weights if weight.requires_grad], 1e-3)

    def batches(self, texts: list[str], labels: list[int]) -> list[tuple[Any, torch.Tensor]]:
        return [
            (
                self.tokenizer(texts[start : start + BATCH], padding=True, return_tensors="pt").to(self.device),
                torch.tensor(labels[start : start + BATCH], device=self.device),
            )
            for start in range(0, len(texts), BATCH)
        ]

    def logits(self, inputs: Any) -> torch.Tensor:
        mask = inputs["attention_mask"][..., None]
        return self.head((self.model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))

    def learn(self, batches: list[tuple[Any, torch.Tensor]]) -> None:
        for inputs, y in batches:
            loss = torch.nn.functional.cross_entropy(self.logits(inputs), y)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        loss.item()  # waits for the device


def main(device: str, name: str, rows_file: Path) -> None:
    texts, labels = json.loads(rows_file.read_text())
    model = AdaptedEncoder(device, name, max(labels) + 1)
    batches = model.batches(texts, labels)
    for _ in sys.stdin:
        started = time.perf_counter()
        cpu_started = time.process_time()
        model.learn(batches)
        print(time.perf_counter() - started, time.process_time() - cpu_started, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
