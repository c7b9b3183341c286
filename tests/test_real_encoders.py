"""Published models against `transformers`. They are downloaded, so these run only with ODDL_REAL_MODELS=1."""

import os
import pickle

import numpy as np
import pytest
import stand_ins
from PIL import Image
from sklearn.datasets import load_sample_images

from oddl_jax import load_encoder
from oddl_jax.encoders.choice import DEFAULTS
from oddl_jax.encoders.language import MULTILINGUAL

pytestmark = pytest.mark.skipif(os.environ.get("ODDL_REAL_MODELS") != "1", reason="needs ODDL_REAL_MODELS=1")

TEXTS = ["My card has not arrived.", "Où est ma carte ? 我的卡在哪里 🙂", "", "Why was I charged twice for this? " * 80]
# The most tokens, the prompt and whether features have unit length, as each model's card gives them.
TEXT_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": (256, "", True),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (128, "", False),
    "sentence-transformers/all-mpnet-base-v2": (384, "", True),
    "intfloat/e5-small-v2": (512, "query: ", True),
    "distilbert/distilbert-base-uncased": (512, "", False),
    "FacebookAI/roberta-base": (512, "", False),
}
IMAGE_MODELS = {
    "facebook/dinov2-small": "BitImageProcessorPil",
    "google/vit-base-patch16-224": "ViTImageProcessorPil",
    "microsoft/resnet-50": "ConvNextImageProcessorPil",
}


def relative_error(found, expected):
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("kind", DEFAULTS)
def test_the_stand_ins_have_the_files_of_the_defaults(kind):
    from huggingface_hub import list_repo_files

    # The hub also has the weights in other formats, and the script that trained them.
    published = {name for name in list_repo_files(DEFAULTS[kind]) if name.endswith((".json", ".txt", ".safetensors"))}
    others = ("onnx/", "openvino/", "data_config.json")
    assert {name for name in published if not name.startswith(others)} <= stand_ins.FILES[kind]


def test_the_default_text_encoder_keeps_its_identity():
    encoder = load_encoder(DEFAULTS["text"], "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
    assert encoder.identity["settings"] == "32feb848310e75afa0cee8810e2b4bd183ab4c664f10e6657eec6b2ddea61b03"
    assert pickle.loads(pickle.dumps(encoder)).identity == encoder.identity


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.thorough(but=(DEFAULTS["text"], MULTILINGUAL))
def test_text_models(name):
    import torch
    import transformers

    most_tokens, prompt, unit_length = TEXT_MODELS[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, use_safetensors=True)
    expected = []
    for text in TEXTS:
        tokens = tokenizer((prompt + text).strip(), truncation=True, max_length=most_tokens, return_tensors="pt")
        with torch.no_grad():
            mean = model(**tokens).last_hidden_state[0].mean(0).numpy()
        expected.append(mean / np.linalg.norm(mean) if unit_length else mean)
    exact = load_encoder(name, precision="float32", cache=False).encode(TEXTS)
    rounded = load_encoder(name, precision="bfloat16", cache=False).encode(TEXTS[:1])
    assert (exact.empty, exact.truncated) == (1, 1)
    assert relative_error(exact.features, expected) < 1e-4
    assert relative_error(rounded.features, expected[:1]) < 0.02


@pytest.mark.parametrize("name", IMAGE_MODELS)
@pytest.mark.thorough(but=(DEFAULTS["image"],))
def test_image_models(name):
    import torch
    import transformers

    temple, flower = load_sample_images().images
    images = [temple, flower.swapaxes(0, 1), flower[::13, ::20][:32]]
    processor = getattr(transformers, IMAGE_MODELS[name]).from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, use_safetensors=True)
    with torch.no_grad():
        tokens = model(**processor([Image.fromarray(image) for image in images], return_tensors="pt"))[0].numpy()
    if "resnet" in name:
        expected = tokens.mean((2, 3))
    else:
        expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(1)]) if "dinov2" in name else tokens[:, 0]
    for precision, tolerance in (("float32", 1e-4), ("bfloat16", 0.03)):
        found = load_encoder(name, precision=precision, cache=False).encode(images).features
        assert relative_error(found, expected) < tolerance
