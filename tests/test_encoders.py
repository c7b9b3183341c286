"""Encoders against `transformers`, on tiny random models; and their cache, identity and refusals."""

import contextlib
import copy
import hashlib
import importlib.util
import json
import os
import pickle
import shutil
import socket
import sqlite3
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stand_ins
from helpers import ROOT
from PIL import Image
from sklearn.base import clone

from oddl_jax import OddlError, OnlineClassifier, function_encoder, load_encoder
from oddl_jax.encoders import cache, packing, text_model
from oddl_jax.encoders import encoder as encoder_module
from oddl_jax.encoders.choice import stored_choice
from oddl_jax.storage.migrations import upgrade_encoder

WORDS = ["<s>", "<pad>", "</s>", "<unk>", "query", ":", "the", "card", "is", "lost", "my", "money", "late"]
TEXTS = ["my card is lost", "money", "the money is late late", "the card is late my money is lost " * 4]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
TEXT_SIZES = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 42, "pad_token_id": 1}
COMMIT = "a" * 40
MODEL_FILE = "config_sentence_transformers.json"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


def random_model(torch, maker, config, folder, **saving):
    torch.manual_seed(0)
    model = maker.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():  # biases, norms and scales start at values that would hide a fault
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving)
    return model.base_model


def save_tokenizer(folder):
    import tokenizers

    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({word: i for i, word in enumerate(WORDS)}, unk_token="<unk>")
    )
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer.enable_padding(length=50)  # published tokenizers carry such leftovers
    tokenizer.enable_truncation(5)
    tokenizer.save(str(folder / "tokenizer.json"))


def token_states(torch, model, text, most=99):
    ids = [0, *[WORDS.index(word) for word in text.split()][: most - 2], 2]
    with torch.no_grad():
        return model(torch.tensor([ids])).last_hidden_state[0].numpy()


def write(path, **changes):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def declare_modules(folder, *steps):
    paths = ["", *(f"{index}_{step}" for index, step in enumerate(steps, 1))]
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{step}"}
        for path, step in zip(paths, ["Transformer", *steps], strict=True)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


@pytest.fixture(scope="module")
def saved_bert(torch, transformers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    config = transformers.BertConfig(**TEXT_SIZES, intermediate_size=24)
    model = random_model(torch, transformers.AutoModel, config, folder)
    save_tokenizer(folder)
    stand_ins.complete_text_model(folder, WORDS, cls="<s>", sep="</s>", unk="<unk>", pad="<pad>")
    return folder, model


@pytest.fixture
def bert(saved_bert, tmp_path):
    return shutil.copytree(saved_bert[0], tmp_path / "bert")


def reopened(encoder):
    """From its identity alone, as a stored run's is."""
    return pickle.loads(pickle.dumps(encoder))


def restore_encoder(stored):
    return stored_choice(stored, None).open(stored["kind"])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def lengths(texts):
    return [[len(text), text.count("a")] for text in texts]


def pixels_encoder(**options):
    return function_encoder(lambda batch: batch.reshape(len(batch), -1), "image", side=6, **options)


@pytest.mark.long
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "mpnet", "roberta", "xlm-roberta"])
def test_text_models_match_transformers(torch, transformers, tmp_path, architecture):
    hidden = {"hidden_dim" if architecture == "distilbert" else "intermediate_size": 24}
    config = transformers.AutoConfig.for_model(architecture, **TEXT_SIZES, **hidden)
    model = random_model(torch, transformers.AutoModelForMaskedLM, config, tmp_path, max_shard_size="8KB")
    save_tokenizer(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    encoder = load_encoder(tmp_path, precision="float32")
    expected = [token_states(torch, model, text).mean(0) for text in TEXTS]
    assert (encoder.kind, encoder.size) == ("text", 16)
    np.testing.assert_allclose(encoder.encode(TEXTS).features, expected, atol=3e-5)


@pytest.mark.parametrize(
    "architecture, options",
    [
        ("dinov2", {"image_size": 28}),
        ("dinov2", {"image_size": 12, "use_swiglu_ffn": True, "qkv_bias": False}),
        ("vit", {"image_size": 16, "intermediate_size": 24, "hidden_act": "gelu_new"}),
    ],
)
@pytest.mark.long
def test_image_models_match_transformers(torch, transformers, tmp_path, architecture, options):
    config = transformers.AutoConfig.for_model(architecture, **SIZES, patch_size=4, **options)
    model = random_model(torch, transformers.AutoModelForImageClassification, config, tmp_path)
    if architecture == "dinov2":
        processor = transformers.BitImageProcessorPil(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
    else:
        processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(tmp_path)
    stand_ins.complete_image_model(tmp_path)
    images = [noise(*shape, 3) for shape in [(10, 10), (40, 66), (75, 30), (20, 21), (5, 5)]]
    with torch.no_grad():
        tokens = model(**processor([Image.fromarray(image) for image in images], return_tensors="pt"))[0].numpy()
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(1)]) if architecture == "dinov2" else tokens[:, 0]
    found = load_encoder(tmp_path, precision="float32").encode(images).features
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    "side, options",
    [
        (36, {"layer_type": "bottleneck"}),
        (33, {"layer_type": "bottleneck", "downsample_in_bottleneck": True, "downsample_in_first_stage": True}),
        (384, {"layer_type": "basic"}),  # from this side on, the processor does not crop
    ],
)
def test_resnets_match_transformers(torch, transformers, tmp_path, side, options):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2], **options)
    model = random_model(torch, transformers.AutoModelForImageClassification, config, tmp_path)
    with torch.no_grad():
        model.train()(2 * torch.randn(4, 3, 16, 16) + 1)  # moves the statistics of the batch norms
    model.eval().save_pretrained(tmp_path)
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": side}, crop_pct=0.8)
    processor.save_pretrained(tmp_path)
    stand_ins.complete_image_model(tmp_path)
    images = [Image.fromarray(noise(*shape, 3)) for shape in [(10, 10), (40, 66), (75, 30), (20, 21), (5, 5)]]
    with torch.no_grad():
        expected = model(**processor(images, return_tensors="pt")).pooler_output.flatten(1).numpy()
    encoder = load_encoder(tmp_path, precision="float32")
    assert (encoder.kind, encoder.size) == ("image", 16)
    np.testing.assert_allclose(encoder.encode(images).features, expected, atol=1e-4, rtol=1e-4)

    write(tmp_path / "preprocessor_config.json", image_processor_type="ViTImageProcessor")
    with pytest.raises(OddlError, match="ConvNext"):
        load_encoder(tmp_path)
    write(tmp_path / "preprocessor_config.json", image_processor_type=None)
    write(tmp_path / "config.json", layer_type="wide")
    with pytest.raises(OddlError, match="layer_type is wide"):
        load_encoder(tmp_path)


def test_an_image_can_be_encoded_with_its_margin(torch, transformers, tmp_path):
    config = transformers.Dinov2Config(**SIZES, patch_size=4, image_size=16)
    model = random_model(torch, transformers.AutoModel, config, tmp_path)
    write(tmp_path / "preprocessor_config.json", size=20, crop_size=16)
    stand_ins.complete_image_model(tmp_path)
    processor = transformers.BitImageProcessorPil(size={"height": 16, "width": 16}, do_center_crop=False)
    image = Image.fromarray(noise(9, 12, 3))
    with torch.no_grad():
        expected = model(**processor([image], return_tensors="pt")).pooler_output
    whole = reopened(load_encoder(tmp_path, crop=False, precision="float32"))
    np.testing.assert_allclose(whole.encode([image]).features[:, :16], expected, atol=1e-4)
    with pytest.raises(OddlError, match="crop"):
        load_encoder(tmp_path).check(whole.identity)


def test_what_a_sentence_model_declares_is_followed(torch, saved_bert, bert):
    declare_modules(bert, "Pooling", "Normalize")
    modes = ["cls_token", "max_tokens", "mean_sqrt_len_tokens"]
    write(bert / "tokenizer_config.json", do_lower_case=False)
    write(
        bert / "1_Pooling/config.json",
        pooling_mode_mean_tokens=False,
        **{f"pooling_mode_{mode}": True for mode in modes},
    )
    write(bert / "sentence_bert_config.json", max_seq_length=8, do_lower_case=True)
    write(bert / "config_sentence_transformers.json", prompts={"q": "query: "}, default_prompt_name="q")
    expected = []
    for text in TEXTS:
        tokens = token_states(torch, saved_bert[1], f"query : {text}", most=8)
        pooled = np.hstack([tokens[0], tokens.max(0), tokens.sum(0) / np.sqrt(len(tokens))])
        expected.append(pooled / np.linalg.norm(pooled))
    encoded = load_encoder(bert, precision="float32").encode([text.upper() for text in TEXTS])
    np.testing.assert_allclose(encoded.features, expected, atol=1e-5)
    assert encoded.truncated == 2


def test_weights_stored_in_bfloat16_are_read(torch, transformers, bert):
    model = transformers.AutoModel.from_pretrained(bert).bfloat16()
    model.save_pretrained(bert)
    declare_modules(bert, "Pooling")
    found = load_encoder(bert, precision="float32").encode(TEXTS[:1]).features[0]
    np.testing.assert_allclose(found, token_states(torch, model.float(), TEXTS[0]).mean(0), atol=3e-5)


def test_a_float32_row_does_not_depend_on_its_batch(bert):
    encoder = load_encoder(bert, precision="float32", cache=False)
    alone = np.concatenate([encoder.encode([text]).features for text in TEXTS])
    np.testing.assert_allclose(encoder.encode(TEXTS).features, alone, atol=1e-6)


def test_bfloat16_only_rounds_and_a_row_does_not_depend_on_its_batch(bert):
    rounded = load_encoder(bert, precision="bfloat16", cache=False)
    together = rounded.encode(TEXTS).features
    alone = np.concatenate([rounded.encode([text]).features for text in TEXTS])
    exact = load_encoder(bert, precision="float32").encode(TEXTS).features
    np.testing.assert_allclose(together, alone, atol=1e-6)
    assert 0 < np.linalg.norm(together - exact) < 0.03 * np.linalg.norm(exact)


def test_texts_are_packed_into_few_shapes_and_never_overlap():
    lengths = [*range(501), *np.random.default_rng(0).integers(3, 30, 500).tolist()]
    batches = list(packing.pack(lengths, most=500, batch_tokens=512))
    assert sorted({batch.shape[1] for batch in batches}) == [64, 96, 128, 192, 256, 384, 500]
    assert sorted(text for batch in batches for text in batch.texts) == list(range(len(lengths)))
    for batch in batches:
        uses = np.zeros(batch.shape, int)
        for text, start in zip(batch.texts, batch.starts, strict=True):
            sequence, place = divmod(start, batch.shape[1])
            uses[sequence, place + np.arange(max(lengths[text], 1))] += 1
        assert uses.max() == 1 and len(batch.texts) <= batch.room
    short = list(packing.pack(lengths[501:], most=500, batch_tokens=512))
    assert 512 * len(short) < 1.35 * sum(lengths[501:])


def test_empty_and_long_texts_are_counted_and_a_cache_hit_builds_no_network(bert, monkeypatch):
    texts = ["", None, float("nan"), " \n", "money", "late " * 41, "late " * 1_000_000, "late " * 40]
    first = load_encoder(bert).encode(texts)
    monkeypatch.setattr(text_model.TextModel, "compute", None)
    again = load_encoder(bert).encode(texts)
    assert (first.computed, first.empty, first.truncated) == (5, 4, 2)
    assert (again.computed, again.empty, again.truncated) == (0, 4, 2)
    np.testing.assert_array_equal(first.features, again.features)
    np.testing.assert_allclose(first.features[5:7], first.features[[7, 7]], atol=1e-6)


def test_identity_follows_the_content_and_not_the_place(bert, tmp_path):
    stored = json.loads(json.dumps(load_encoder(bert, prompt="my ").identity))
    assert restore_encoder(stored).identity == stored
    moved = load_encoder(shutil.copytree(bert, tmp_path / "copy"), prompt="my ")
    moved.check(stored)
    assert moved.cache_file == restore_encoder(stored).cache_file != load_encoder(bert).cache_file
    with pytest.raises(OddlError, match="differs in its prompt"):
        load_encoder(bert).check(stored)

    weights = bert / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(OddlError, match="differs in its weights:"):
        restore_encoder(stored)
    write(bert / "sentence_bert_config.json", max_seq_length=8)
    with pytest.raises(OddlError, match="weights and settings"):
        restore_encoder(stored)
    shutil.rmtree(bert)
    with pytest.raises(OddlError, match="is gone"):
        restore_encoder(stored)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickled weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"half"), "not a whole safetensors"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "needs its tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "tokenizer.json cannot be read"),
        (lambda folder: (folder / "config.json").write_text("{"), "not JSON"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "missing or malformed"),
        (lambda folder: write(folder / "config.json", auto_map={"AutoModel": "own.Model"}), "remote code"),
        (lambda folder: write(folder / "config.json", model_type="gpt2"), "gpt2.*dinov2, vit.*bert, distilbert"),
        (lambda folder: write(folder / "config.json", hidden_act="mish"), "activation is mish"),
        (lambda folder: write(folder / "config.json", position_embedding_type="relative_key"), "not absolute"),
        (lambda folder: write(folder / "config.json", num_hidden_layers=3), "lack encoder.layer.2"),
        (lambda folder: write(folder / "config.json", intermediate_size=8), "do not fit"),
        (lambda folder: declare_modules(folder, "Pooling", "Dense"), "its modules are Transformer, Pooling, Dense"),
        (lambda folder: write(folder / MODEL_FILE, truncate_dim=0), "truncate_dim must be"),
        (lambda folder: write(folder / "tokenizer_config.json", truncation_side="both"), "truncation_side must be"),
        (lambda folder: write(folder / "sentence_bert_config.json", tokenizer_args={"a": 1}), "sets tokenizer_args"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_a_model_that_cannot_be_followed_is_refused(bert, spoil, message):
    spoil(bert)
    with pytest.raises(OddlError, match=message):
        load_encoder(bert).encode(["money"])


def older_sentence_file(folder):
    (folder / "sentence_bert_config.json").unlink()
    write(folder / "sentence_xlm-roberta_config.json", max_seq_length=6)


def saved_to_cut_on_the_left(folder):
    truncation = {"direction": "Left", "max_length": 5, "strategy": "LongestFirst", "stride": 0}
    write(folder / "tokenizer.json", truncation=truncation)


def lower_case_against_the_tokenizer(folder):
    normalizer = json.loads((folder / "tokenizer.json").read_text())["normalizer"]
    write(folder / "tokenizer.json", normalizer=normalizer | {"lowercase": False})


OPTIONS = {
    "truncate_dim": lambda folder: write(folder / MODEL_FILE, truncate_dim=5),
    "truncation_side": lambda folder: write(folder / "tokenizer_config.json", truncation_side="left"),
    "saved direction": saved_to_cut_on_the_left,
    "lower case": lower_case_against_the_tokenizer,
    "upper case": lambda folder: write(folder / "tokenizer_config.json", do_lower_case=False),
    "older file": older_sentence_file,
}
VARIED_TEXTS = ["My CARD is lost", "money " * 30 + "the card is late " * 9, "money " * 1000 + "my card " * 9]


def identity_of_version_1(folder, prompt, hashes_model_file):
    """What version 1 of the features stored, computed without the code under test, and upgraded as on loading."""
    names = ["config.json", "modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "tokenizer.json"]
    names += ["tokenizer_config.json", *[MODEL_FILE] * hashes_model_file]
    files = {name: folder / name for name in names if (folder / name).exists()}
    digests = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
    stored = {
        "source": "folder",
        "name": str(folder),
        "revision": None,
        "kind": "text",
        "size": 16,
        "weights": hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest(),
        "settings": hashlib.sha256(json.dumps([1, digests], sort_keys=True).encode()).hexdigest(),
        "prompt": prompt,
        "crop": True,
    }
    return upgrade_encoder(stored)


@pytest.mark.parametrize("option", [*OPTIONS, "ignored lower case"])
def test_options_match_sentence_transformers(bert, option):
    sentence_transformers = pytest.importorskip("sentence_transformers")
    if option in OPTIONS:
        OPTIONS[option](bert)
    else:
        write(bert / "tokenizer_config.json", do_lower_case=False, tokenizer_class="PreTrainedTokenizerFast")
    expected = sentence_transformers.SentenceTransformer(str(bert), device="cpu").encode(VARIED_TEXTS)
    encoder = reopened(load_encoder(bert, precision="float32"))
    np.testing.assert_allclose(encoder.encode(VARIED_TEXTS).features, expected, atol=1e-5)


@pytest.mark.parametrize("hashes_model_file", [False, True])
def test_both_digests_of_version_1_are_accepted_and_a_changed_file_is_not(bert, hashes_model_file):
    stored = identity_of_version_1(bert, "", hashes_model_file)
    assert restore_encoder(stored).identity | {"readings": stored["readings"]} == stored
    for prompt in (None, ""):
        load_encoder(bert, prompt=prompt).for_run(stored).check(stored)
    write(bert / (MODEL_FILE if hashes_model_file else "tokenizer_config.json"), note="changed")
    with pytest.raises(OddlError, match="differs in its settings"):
        restore_encoder(stored)


@pytest.mark.parametrize("option", OPTIONS)
def test_a_run_of_version_1_keeps_the_features_that_it_learned_from(bert, tmp_path, option):
    if option == "lower case":  # version 1 followed tokenizer.json alone
        write(bert / "tokenizer_config.json", do_lower_case=False)
    before = load_encoder(bert).encode(VARIED_TEXTS).features
    write(bert / "tokenizer_config.json", do_lower_case=True)
    OPTIONS[option](bert)
    stored = identity_of_version_1(bert, "", hashes_model_file=True)
    today = load_encoder(bert)
    assert not np.array_equal(today.encode(VARIED_TEXTS).features, before)
    with pytest.raises(OddlError, match="settings"):
        today.check(stored)
    for given in (None, str(shutil.copytree(bert, tmp_path / "moved")), today):
        encoder = stored_choice(stored, given).open("text")
        np.testing.assert_array_equal(encoder.encode(VARIED_TEXTS).features, before)
        assert pickle.loads(pickle.dumps(encoder)).identity["settings"] == stored["settings"]


def test_a_changed_option_is_refused(bert):
    older_sentence_file(bert)
    stored = load_encoder(bert, prompt="my ").identity
    write(bert / "sentence_xlm-roberta_config.json", max_seq_length=7)
    with pytest.raises(OddlError, match="differs in its settings"):
        restore_encoder(stored)


def test_copies_share_the_open_encoder(bert):
    encoder = load_encoder(bert)
    assert clone(OnlineClassifier(encoder=encoder)).encoder is copy.deepcopy(encoder) is encoder
    choice = stored_choice(encoder.identity, None)
    assert choice.open("text") is copy.deepcopy(choice).open("text")


@pytest.mark.slow
@pytest.mark.long
def test_encoders_pickle_without_weights_for_another_process(bert, tmp_path):
    encoders = [
        load_encoder(bert, prompt="my ", precision="float32", cache=False),
        function_encoder(np.sin, "array", example=[0.0, 0.0]),
    ]
    rows = [TEXTS, [[1.0, 2.0]]]
    assert len(pickle.dumps(encoders[0])) < 1000
    script = """import pickle, sys
encoders, rows = pickle.load(sys.stdin.buffer)
pickle.dump([encoder.encode(some).features for encoder, some in zip(encoders, rows)], sys.stdout.buffer)"""
    sent = pickle.dumps((encoders, rows))
    done = subprocess.run([sys.executable, "-c", script], input=sent, stdout=subprocess.PIPE, cwd=ROOT, check=True)
    for encoder, some, found in zip(encoders, rows, pickle.loads(done.stdout), strict=True):
        np.testing.assert_array_equal(found, encoder.encode(some).features)


@pytest.mark.filterwarnings("error")
def test_threads_open_one_encoder_and_encode_at_once(bert):
    alone = load_encoder(bert, cache=False)
    choice = stored_choice(alone.identity, None)

    def encode(text):
        encoder = choice.open("text")
        return encoder, encoder.encode([text]).features[0]

    with ThreadPoolExecutor(4) as pool:
        encoders, features = zip(*pool.map(encode, TEXTS * 5), strict=True)
    assert len(set(encoders)) == 1
    np.testing.assert_allclose(features, alone.encode(TEXTS * 5).features, atol=1e-6)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(OddlError, match=r"oddl_jax\[encoders\]"):
        load_encoder("facebook/dinov2-small")


@pytest.fixture
def repository(bert, tmp_path, monkeypatch):
    """The stand-in, as a downloaded intfloat/e5-small-v2."""
    from huggingface_hub import constants

    folder = tmp_path / "hub" / "models--intfloat--e5-small-v2"
    shutil.copytree(bert, folder / "snapshots" / COMMIT)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return folder


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_downloaded_model_works_behind_a_dead_proxy(repository, monkeypatch, scheme):
    import huggingface_hub

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"{scheme}://127.0.0.1:{closed.getsockname()[1]}")
        huggingface_hub.close_session()  # the client reads the proxy once
        try:
            assert load_encoder("intfloat/e5-small-v2").identity["revision"] == COMMIT
        finally:
            huggingface_hub.close_session()


def test_a_downloaded_model_works_whatever_the_client_raises(repository, monkeypatch):
    import huggingface_hub

    def refused(*arguments, **options):
        raise RuntimeError("502 Bad Gateway")

    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", refused)
    assert load_encoder("intfloat/e5-small-v2").identity["revision"] == COMMIT
    with pytest.raises(OddlError, match=r"not downloaded.*502"):
        load_encoder("facebook/dinov2-small")


def test_a_downloaded_model_works_with_no_network(repository, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    identity = load_encoder("intfloat/e5-small-v2").identity
    assert (identity["revision"], identity["prompt"]) == (COMMIT, "query: ")
    (repository / "refs" / "main").write_text("b" * 40)
    assert restore_encoder(identity).identity == identity
    with pytest.raises(OddlError, match="not downloaded"):
        load_encoder("facebook/dinov2-small")
    with pytest.raises(OddlError, match="neither a folder nor a name"):
        load_encoder("models/mine/bert")


def test_a_photograph_gives_the_same_features_however_it_is_saved(tmp_path):
    grey = noise(9, 14)
    upright = Image.fromarray(grey)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    upright.convert("CMYK").save(tmp_path / "print.tif")
    upright.convert("P").save(tmp_path / "palette.gif")
    upright.convert("RGBA").save(tmp_path / "alpha.png")
    with Image.open(tmp_path / "turned.png") as turned:
        rows = [grey, np.dstack([grey] * 3), upright, turned, *tmp_path.glob("*.*"), str(tmp_path / "deep.png")]
        features = pixels_encoder().encode(rows).features
    assert len(features) == 10 and features[0].std() > 10
    assert (features == features[0]).all()


def test_a_long_thin_image_is_encoded():
    strip = np.full((1, 200_000, 3), 7, np.uint8)
    assert (function_encoder(lambda batch: batch.mean((1, 2)), "image").encode([strip]).features == 7).all()


def test_images_are_cached_by_content(tmp_path):
    encoder = pixels_encoder(version="1")
    pixels = noise(4, 6, 3)
    assert encoder.encode([pixels, pixels.copy(), pixels.reshape(6, 4, 3)]).computed == 2
    assert encoder.encode([np.asfortranarray(pixels), Image.fromarray(pixels)]).computed == 0
    Image.fromarray(pixels).save(tmp_path / "a.png")
    before = encoder.encode([tmp_path / "a.png"])
    assert encoder.encode([shutil.copy(tmp_path / "a.png", tmp_path / "b.png")]).computed == 0
    Image.fromarray(255 - pixels).save(tmp_path / "a.png")
    assert (encoder.encode([tmp_path / "a.png"]).features != before.features).any()


@pytest.mark.parametrize(
    "kind, rows, message",
    [
        ("text", "one text", "a list or an array"),
        ("text", [3.5], "must be strings"),
        ("text", ["\ud800"], "not valid Unicode"),
        ("image", np.zeros((2, 4, 4, 3)), "not float64"),
        ("image", noise(2, 3, 8, 8), r"shape \(3, 8, 8\)"),
        ("image", ["absent.png"], "absent.png: not a readable image"),
        ("image", [__file__], "not a readable image"),
    ],
)
def test_bad_rows_are_named(kind, rows, message):
    with pytest.raises(OddlError, match=message):
        function_encoder(lambda batch: np.ones((len(batch), 2)), kind).encode(rows)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda texts: [1.0] * len(texts), "must return the shape"),
        (lambda texts: [[1.0]], r"shape \(2, 1\)"),
        (lambda texts: [[text] for text in texts], "array of numbers"),
        (lambda texts: np.full((len(texts), 1), np.nan), "NaN"),
    ],
)
def test_a_function_that_returns_no_features_is_named(function, message):
    with pytest.raises(OddlError, match=message):
        function_encoder(function, "text").encode(["a", "b"])


def test_a_function_is_cached_only_under_a_version():
    versions = [None, None, "1", "1", "2"]
    computed = [function_encoder(lengths, "text", version=version).encode(["a"]).computed for version in versions]
    assert computed == [1, 1, 1, 0, 1]
    with pytest.raises(OddlError, match="pass it again"):
        restore_encoder(function_encoder(lengths, "text").identity)


def test_an_interruption_keeps_what_was_encoded():
    texts = ["a" * count for count in range(1, 11)]

    def interrupted(batch):
        if texts[6] in batch:
            raise KeyboardInterrupt
        return lengths(batch)

    with pytest.raises(KeyboardInterrupt):
        function_encoder(interrupted, "text", name="lengths", version="1", batch_size=3).encode(texts)
    resumed = function_encoder(lengths, "text", version="1").encode(texts)
    assert resumed.computed == 4
    assert resumed.features.tolist() == lengths(texts)


@pytest.mark.slow
def test_a_killed_process_keeps_what_was_committed():
    script = """import os
from oddl_jax import function_encoder
from oddl_jax.encoders import cache
cache.COMMIT_SECONDS = 0
lengths = lambda batch: os._exit(9) if "c" in batch else [[len(text), text.count("a")] for text in batch]
function_encoder(lengths, "text", name="lengths", version="1", batch_size=1).encode(["a", "b", "c"])"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ, check=False).returncode == 9
    assert function_encoder(lengths, "text", version="1").encode(["a", "b", "c"]).computed == 1


@pytest.mark.filterwarnings("error")
def test_several_writers_share_one_cache(monkeypatch):
    monkeypatch.setattr(cache, "COMMIT_SECONDS", 0)
    texts = ["a" * count for count in range(1, 31)]
    encoder = function_encoder(lengths, "text", version="1", batch_size=2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: encoder.encode(texts, progress=False), range(4)))
    assert all(result.features.tolist() == lengths(texts) for result in results)
    with contextlib.closing(sqlite3.connect(encoder.cache_file)) as database:
        assert database.execute("SELECT count(*) FROM rows").fetchone() == (30,)


def test_a_damaged_cache_costs_only_a_warning():
    encoder = function_encoder(lengths, "text", version="1")
    encoder.encode(["a"])
    encoder.cache_file.write_bytes(b"not a database" * 100)
    with pytest.warns(UserWarning, match="safe to delete"):
        assert encoder.encode(["a"]).features.tolist() == [[1, 1]]


def test_memory_is_flat_in_the_number_of_rows(monkeypatch):
    monkeypatch.setattr(encoder_module, "ROWS_AT_ONCE", 100)
    encoder = function_encoder(lambda batch: np.ones((len(batch), 256)), "text", version="1")

    def peak(count):
        texts = [f"{count} {row}" for row in range(count)]
        out = np.zeros((count, 256), np.float32)
        tracemalloc.start()
        encoder.encode(texts, out=out, progress=False)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert out.all()
        return most

    assert peak(3000) < 1.5 * peak(300)
