"""A tiny text encoder, and texts whose domains it tells apart."""

import json

import numpy as np
import safetensors.numpy
import stand_ins

from oddl_jax import parts

WIDTH = 16
DOMAINS = ["film", "shop", "trip"]
FILLERS = [f"w{number}" for number in range(12)]
WORDS = ["[UNK]", "[CLS]", "[SEP]", "good", "bad", *DOMAINS, *FILLERS]
LAYER_PARTS = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
LAYER_PARTS += ["attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"]


def write(folder):
    """Its features show a text's domain clearly. "good" and "bad" differ in one value, which the last norm hides."""
    rng = np.random.default_rng(0)
    config = {"model_type": "bert", "hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": len(WORDS)}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 16}
    words = rng.normal(size=(len(WORDS), WIDTH))
    words[:, 0] = 0
    words[WORDS.index("bad")] = words[WORDS.index("good")]
    words[[WORDS.index("good"), WORDS.index("bad")], 0] = 4, -4
    tensors = {"embeddings.word_embeddings.weight": words}
    tensors["embeddings.position_embeddings.weight"] = rng.normal(0, 0.05, (16, WIDTH))
    tensors["embeddings.token_type_embeddings.weight"] = np.zeros((2, WIDTH))
    layers = [f"encoder.layer.{index}.{name}" for index in range(2) for name in LAYER_PARTS]
    for name in [*layers, "embeddings.LayerNorm"]:
        tensors[f"{name}.weight"] = np.ones(WIDTH) if "Norm" in name else rng.normal(0, 0.02, (WIDTH, WIDTH))
        tensors[f"{name}.bias"] = np.zeros(WIDTH)
    tensors["encoder.layer.1.output.LayerNorm.weight"][0] = 0
    safetensors.numpy.save_file({k: v.astype("f4") for k, v in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    stand_ins.complete_text_model(folder, WORDS, cls="[CLS]", sep="[SEP]", unk="[UNK]", pad="[UNK]")
    return folder


def write_tokenizer(folder, words=WORDS):
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": stand_ins.NORMALIZER,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]},
        "model": {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(words)}, "unk_token": "[UNK]"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def reviews(domains, rows, seed=0, shared_labels=False):
    """`rows` of each domain in turn. With shared labels, "good" has the opposite label in the second domain."""
    rng = np.random.default_rng(seed)
    texts, labels = [], []
    for domain in np.repeat(domains, rows):
        mood = rng.choice(["good", "bad"])
        texts.append(" ".join(rng.permutation([domain, domain, mood, *rng.choice(FILLERS, rng.integers(3, 9))])))
        labels.append(str((mood == "good") != (domain == "shop")) if shared_labels else f"{domain}/{mood}")
    return texts, np.array(labels)


def spec_of(encoder, texts=1):
    starts = np.arange(texts) * encoder.size
    features = tuple((int(start), int(start) + encoder.frozen.size) for start in starts)
    inputs = tuple((int(start) + encoder.frozen.size, int(start) + encoder.size) for start in starts)
    return parts.Spec((texts * encoder.size,), 2, features, inputs=inputs, encoder=encoder)
