"""Training through a pretrained encoder: `oddl_lora`, `single_lora` and `PretrainedBackbone`, on tiny models."""

import json
import pickle
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import traverse_util
from helpers import assert_same, oddl, results
from PIL import Image
from tiny_bert import DOMAINS, WIDTH, WORDS, reviews, spec_of, write_tokenizer

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier, get_config, load_encoder, parts
from oddl_jax.encoders.trainable import TrainableEncoder
from oddl_jax.experts import blocks
from oddl_jax.methods.oddl_lora import mean_shift_rule

SMALL = {"gate.filters": 4, "memory": 40, "adapter.learning_rate": 0.01, "adapter.rank": 4}
SMALL_FLAGS = [f"--set={key}={value}" for key, value in (SMALL | {"run.evaluations": 0}).items()]


def lora(encoder, **settings):
    return OnlineClassifier("oddl_lora", encoder=encoder, settings=SMALL | settings)


def direction(features):
    return features / np.linalg.norm(features, axis=-1, keepdims=True)


@pytest.mark.core
@pytest.mark.long
def test_it_finds_an_expert_for_each_domain_and_learns_what_frozen_features_cannot(bert, tmp_path):
    for name, (domains, rows) in {"train": (["film", "shop", "film", "trip"], 830), "test": (DOMAINS, 150)}.items():
        texts, labels = reviews(domains, rows, seed=rows)
        pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / f"{name}.csv", index=False)
    model = shutil.copytree(bert, tmp_path / "model")
    run = tmp_path / "run"
    data = [f"--data={tmp_path}/train.csv", f"--test_data={tmp_path}/test.csv", "--set=stream.words=false"]
    assert oddl("train", "--method=oddl_lora", *data, f"--encoder={model}", f"--workdir={run}", *SMALL_FLAGS) == 0

    found = results(run)
    logged = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert [line["event"] for line in logged if "event" in line] == ["expansion", "resume", "expansion"]
    assert found["num_experts"] == 3
    assert found["accuracy"] > max(90, found["accuracy_frozen_alone"] + 5)

    moved = shutil.move(model, tmp_path / "moved")
    loaded = oddl_jax.load(run, encoder=moved)
    assert loaded.predict(texts).tolist() == np.load(run / "predictions.npy").tolist()
    frozen_experts = loaded.trainer.state.frozen
    assert [int(expert.rows) for expert in frozen_experts] == pytest.approx([0.9 * 1660, 0.9 * 830], abs=40)
    stored_shapes = {leaf.shape for leaf in jax.tree.leaves(loaded.trainer.state)}
    assert (len(WORDS), WIDTH) not in stored_shapes


@pytest.mark.long
@pytest.mark.parametrize("memory", [{}, {"memory": 1, "adapter.withheld": 1}], ids=["memory", "none"])
def test_domains_that_share_their_labels_get_experts_of_their_own(bert, memory):
    model = lora(bert, **memory).fit(*reviews(["film", "shop"], 1000, shared_labels=True))
    assert model.model_.num_experts == 2
    assert model.score(*reviews(["film", "shop"], 100, seed=1, shared_labels=True)) > 0.9


@pytest.mark.long
def test_saving_and_the_cut_of_the_rows_change_nothing(bert, tmp_path):
    texts, labels = reviews(DOMAINS, 270)
    whole = lora(bert).fit(texts, labels)
    first = lora(bert).fit(texts[:3], labels[:3]).partial_fit(texts[3:477], labels[3:477])
    first.predict(texts[:2])
    first.save(tmp_path)
    resumed = OnlineClassifier.load(tmp_path).partial_fit(texts[477:], labels[477:])
    assert_same(resumed.model_.trainer.state, whole.model_.trainer.state)
    expected = whole.predict_proba(texts[::20])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(resumed)).predict_proba(texts[::20]), expected)
    np.testing.assert_allclose(whole.predict_proba(texts[400:401])[0], expected[20], atol=1e-5)
    np.testing.assert_allclose(expected.sum(1), 1, rtol=1e-5)


@pytest.mark.long
def test_adapters_that_have_learned_nothing_useful_are_left_out(bert):
    """Sorted labels leave an adapter answering with the last one."""
    texts, labels = reviews(["film"], 800)
    order = np.argsort(labels, kind="stable")
    texts, labels = [texts[row] for row in order], labels[order]
    test = reviews(["film"], 300, seed=1)
    frozen = OnlineClassifier(encoder=bert, settings={"gate.filters": 4, "memory": 40}).fit(texts, labels)
    assert lora(bert).fit(texts, labels).score(*test) > frozen.score(*test) - 0.03


@pytest.mark.long
@pytest.mark.thorough
def test_the_budget_of_experts_holds(bert):
    model = lora(bert, **{"mixture.max_experts": 2}).fit(*reviews(DOMAINS, 250))
    assert model.model_.num_experts == 2


@pytest.mark.long
@pytest.mark.thorough
def test_a_table_with_two_texts_and_a_number(bert):
    (titles, labels), (notes, _) = reviews(["film"], 900), reviews(["shop"], 900, seed=1)
    amounts = 1.7e9 + np.random.default_rng(0).choice([-10.0, 10.0], 900)
    table = pd.DataFrame({"title": titles, "note": notes, "amount": amounts})
    labels = np.where(amounts > 1.7e9, "dear", labels)
    model = lora(bert, **{"stream.text": "title,note"}).fit(table[:800], labels[:800])
    assert model.score(table[800:], labels[800:]) > 0.85


@pytest.mark.long
@pytest.mark.parametrize(
    "method, settings",
    [
        ("single_lora", {"adapter.learning_rate": 0.005}),
        ("online_lora", {"online_lora.learning_rate": 0.01}),
        ("l2p", {"expert.learning_rate": 0.03, "l2p.length": 1}),
        ("replay", {"expert.tuning": "adapters"}),
        ("replay", {"expert.tuning": "whole", "expert.learning_rate": 0.05}),
        ("er_ace", {"expert.tuning": "last", "expert.last_layers": 1, "expert.learning_rate": 0.05}),
        # With four probes, the usual threshold could add an expert just before the end, by chance.
        ("oddl_s2", {"expert.vae_width": 8, "mixture.probes": 4, "mixture.check_every": 400, "mixture.threshold": 2}),
    ],
)
@pytest.mark.thorough("oddl_s2-settings6", "replay-settings4", "er_ace-settings5")
def test_the_baselines_train_through_the_encoder(bert, tmp_path, method, settings):
    if method in ("replay", "er_ace", "oddl_s2"):
        shared = {"expert.classifier": "pretrained", "expert.learning_rate": 0.01, "expert.minibatch": 20}
        settings = shared | {"memory": 500} | settings
    model = OnlineClassifier(method, encoder=bert, settings=settings, random_state=1).fit(*reviews(["film"], 2000))
    texts, labels = reviews(["film"], 200, seed=1)
    assert model.score(texts, labels) > 0.85
    model.save(tmp_path)
    np.testing.assert_array_equal(OnlineClassifier.load(tmp_path).predict_proba(texts), model.predict_proba(texts))


def test_an_encoder_whose_weights_are_out_of_reach_is_refused(bert):
    texts, labels = reviews(["film"], 10)
    with pytest.raises(OddlError, match="--encoder=auto"):
        OnlineClassifier("oddl_lora").fit(texts, labels)
    with pytest.raises(OddlError, match="is a function"):
        lora(lambda batch: [[len(text)] for text in batch]).fit(texts, labels)
    with pytest.raises(OddlError, match="use oddl_lora"):
        OnlineClassifier(encoder=bert, settings={"expert.classifier": "pretrained"}).fit(texts, labels)
    spec = parts.Spec((3,), 2)
    with pytest.raises(OddlError, match="trains_encoder=True"):
        parts.expert_model(get_config("custom"), spec, backbone=parts.PretrainedBackbone(spec)).init(jax.random.key(0))


@pytest.mark.parametrize("texts_in_a_row", [1, 2])
def test_blocks_hold_each_row_once_and_never_mix_groups(bert, texts_in_a_row):
    encoder = TrainableEncoder(load_encoder(bert), 16)
    spec = spec_of(encoder, texts_in_a_row)
    pack = jax.jit(lambda inputs, groups: blocks.pack(spec, inputs, groups))
    for rng in map(np.random.default_rng, range(20)):
        lengths = rng.integers(1, 17, (50, texts_in_a_row)) * (rng.random((50, 1)) < 0.8)
        groups = rng.integers(0, 3, 50)
        packed = jax.device_get(pack((np.arange(16) < lengths[..., None]).astype("f4"), groups))
        members = [block[block < 50] for block in packed.rows]
        assert sorted(np.concatenate(members)) == np.flatnonzero(lengths.sum(1)).tolist()
        assert all(len(set(groups[rows])) <= 1 for rows in members)
        assert all(lengths[rows].sum() <= encoder.inputs.block_capacity(texts_in_a_row) for rows in members)


@pytest.mark.parametrize("tuning", ["adapters", "last", "whole"])
def test_an_untrained_backbone_gives_the_frozen_features(bert, tuning):
    encoder = TrainableEncoder(load_encoder(bert, precision="float32"), 16)
    x = encoder.encode([*reviews(DOMAINS, 13)[0], ""]).features
    x[5, WIDTH:] = 0  # as in a generated row
    backbone = parts.PretrainedBackbone(spec_of(encoder), tuning, last_layers=1)
    features, variables = jax.jit(backbone.init_with_output)(jax.random.key(0), x, False)
    np.testing.assert_allclose(direction(features), direction(x[:, :WIDTH]), atol=2e-5)
    trained = set(variables["params"]["adapters" if tuning == "adapters" else "changes"])
    expected = {"adapters": {"block_0", "block_1"}, "last": {"block_1"}, "whole": set(encoder.weights)}
    assert trained == expected[tuning]


def summary(rows):
    return mean_shift_rule.summary_of(rows, np.ones(len(rows), bool))


def test_the_distance_between_rows_matches_the_sum_over_pairs():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(30, 5)), rng.normal(0.5, 2, size=(17, 5))

    def mean_product(rows):
        products = rows @ rows.T
        return (products.sum() - products.trace()) / (len(rows) * (len(rows) - 1))

    squared_mmd = mean_product(a) + mean_product(b) - 2 * (a @ b.T).mean()
    variance = (a.var(0, ddof=1).sum() + b.var(0, ddof=1).sum()) / 2
    assert mean_shift_rule.distance(summary(a), summary(b)) == pytest.approx(squared_mmd / variance, rel=1e-5)


def test_a_change_is_placed_near_its_row():
    for seed, rng in enumerate(map(np.random.default_rng, range(20))):
        rows = rng.normal(size=(1210, 64))
        rows[1000 + 8 * seed :] += 0.5
        found = mean_shift_rule.likeliest_change(rows[:1000].mean(0), rows[1000:], np.arange(210) < 200)
        assert abs(found - 8 * seed) <= 2


@pytest.mark.long
def test_its_rule_its_initialiser_and_its_router_can_be_replaced(bert, own_method):
    def build(config, spec):
        def watch(rows, active, batch, memory):
            return rows + batch.mask.sum(), parts.Watch(review=rows + batch.mask.sum() >= 500)

        def decide(rows, context):
            return rows, parts.Verdict(expand=rows >= 500, score=rows)

        def to_the_newest(experts, x, probabilities):
            return jnp.full(len(x), experts.size - 1)

        return parts.mixture_learner(
            config,
            spec,
            "oddl_lora",
            rule=parts.ExpansionRule(lambda: jnp.int32(0), watch, decide),
            initialiser=lambda context: context.active,
            router=parts.adapter_router(config, spec, route=to_the_newest),
        )

    name = own_method(build, labels=True, trains_encoder=True)
    model = OnlineClassifier(name, encoder=bert, settings=SMALL).fit(*reviews(["film"], 1520))
    assert model.model_.expansions == [500, 1000, 1500]
    # The newest expert has learned about 150 rows, which suffice only for a copy of the one before.
    assert model.score(*reviews(["film"], 200, seed=1)) > 0.9


@pytest.mark.long
def test_a_prediction_trains_no_adapter(bert, monkeypatch):
    model = lora(bert).fit(*reviews(["film", "shop"], [400, 50]))
    monkeypatch.setattr("oddl_jax.experts.adapters.AdapterModel.train", lambda *arguments: pytest.fail("it trained"))
    assert set(model.predict(reviews(["shop"], 20, seed=1)[0])) <= {"shop/good", "shop/bad"}
    assert model.model_.num_experts == 1


# How each pools its tokens. Texts take the mean.
IMAGE_MODELS = {"vit": lambda tokens: [tokens[0]], "dinov2": lambda tokens: [tokens[0], tokens[1:].mean(0)]}


def tiny_reference(architecture, folder):
    """A random model of `transformers`, saved as an encoder, and rows for it."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
    if architecture in IMAGE_MODELS:
        sizes |= {"image_size": 32, "patch_size": 8, "intermediate_size": 24, "layerscale_value": 0.25}
    else:
        sizes |= {"vocab_size": len(WORDS), "max_position_embeddings": 20, "intermediate_size": 24, "pad_token_id": 0}
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(architecture, **sizes)).eval()
    model.save_pretrained(folder)
    if architecture in IMAGE_MODELS:
        size = {"height": 32, "width": 32}
        processor = transformers.BitImageProcessorPil(size=size, crop_size=size)
        processor.save_pretrained(folder)
        images = list(np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8))
        return model, images, [processor([Image.fromarray(image)], return_tensors="pt") for image in images]
    write_tokenizer(folder)
    texts, _ = reviews(DOMAINS, 8)
    ids = [[1, *map(WORDS.index, text.split()), 2] for text in texts]
    return model, texts, [{"input_ids": torch.tensor([row])} for row in ids]


@pytest.mark.long
def test_prompts_act_as_further_tokens_of_transformers(tmp_path):
    torch = pytest.importorskip("torch")
    model, rows, their_rows = tiny_reference("bert", tmp_path)
    encoder = TrainableEncoder(load_encoder(tmp_path, precision="float32", cache=False), 32)
    spec = spec_of(encoder)
    prompts = parts.new_prompts(spec, jax.random.key(0), (len(rows), 3))
    features = parts.encoder_features(spec, jnp.asarray(encoder.encode(rows).features), prompts=prompts)
    for row, own_prompts, found in zip(their_rows, np.array(prompts), features, strict=True):
        tokens = torch.cat([model.embeddings(row["input_ids"]), torch.tensor(own_prompts)[None]], 1)
        expected = model.encoder(tokens).last_hidden_state[0, :-3].mean(0).detach().numpy()
        np.testing.assert_allclose(direction(found), direction(expected), atol=3e-5)


@pytest.mark.long
@pytest.mark.parametrize("architecture", ["bert", "mpnet", *IMAGE_MODELS])
@pytest.mark.thorough("mpnet", "vit")
def test_adapters_give_the_outputs_and_gradients_of_peft(tmp_path, architecture):
    peft, torch = pytest.importorskip("peft"), pytest.importorskip("torch")
    model, rows, their_rows = tiny_reference(architecture, tmp_path)
    encoder = TrainableEncoder(load_encoder(tmp_path, precision="float32", cache=False), 32)
    x = encoder.encode(rows).features
    backbone = parts.PretrainedBackbone(spec_of(encoder), rank=3)
    rng = np.random.default_rng(0)
    variables = jax.jit(backbone.init)(jax.random.key(0), x, False)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype("f4"), variables)
    probe = rng.normal(size=(len(x), encoder.frozen.size)).astype("f4")

    def loss(variables):
        features = backbone.apply(variables, x, True)
        features /= jnp.linalg.norm(features, axis=1, keepdims=True)
        return (features * probe).sum(), features

    gradients, features = jax.jit(jax.grad(loss, has_aux=True))(variables)

    ours = traverse_util.flatten_dict(variables["params"]["adapters"])
    linears = {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    names = {
        (block, part): next(
            name
            for name, module in linears.items()
            for layer_scale in (1, 0.25)
            if np.array_equal(layer_scale * module.weight.detach().numpy().T, encoder.weights[block][part]["kernel"])
        )
        for block, part, _ in ours
    }
    targets = "|".join(map(re.escape, names.values()))
    model = peft.inject_adapter_in_model(peft.LoraConfig(r=3, lora_alpha=6, target_modules=targets), model)
    theirs = {}
    for (block, part, half), values in ours.items():
        layer = model.get_submodule(names[block, part])
        theirs[block, part, half] = weight = (layer.lora_A if half == "down" else layer.lora_B)["default"].weight
        weight.data = torch.tensor(values if half == "down" else values.T)
    pool = IMAGE_MODELS.get(architecture, lambda tokens: [tokens.mean(0)])
    pooled = [torch.cat(pool(model(**row).last_hidden_state[0])) for row in their_rows]
    expected = torch.nn.functional.normalize(torch.stack(pooled))
    (expected * torch.tensor(probe)).sum().backward()

    assert len(names) == 10
    np.testing.assert_allclose(features, expected.detach(), atol=3e-5)
    for path, gradient in traverse_util.flatten_dict(gradients["params"]["adapters"]).items():
        wanted = theirs[path].grad.numpy()
        np.testing.assert_allclose(gradient, wanted if path[2] == "down" else wanted.T, atol=3e-4, rtol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("architecture", ["dinov2", "resnet"])
@pytest.mark.thorough("resnet")
def test_images_through_adapters(tmp_path, architecture):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    if architecture == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
        processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 48})
    else:
        config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8)
        processor = transformers.BitImageProcessorPil(size={"shortest_edge": 56}, crop_size={"height": 48, "width": 48})
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 330)
    images = (rng.integers(0, 120, (330, 20, 20, 3)) + 120 * np.eye(3)[y, None, None]).astype(np.uint8)
    data = {"x_train": images[:280], "y_train": y[:280], "x_test": images[280:], "y_test": y[280:]}
    config = get_config("custom", SMALL | {"method": "oddl_lora", "stream.encoder_side": 32, "run.evaluations": 0})
    found = oddl_jax.train(config, tmp_path / "run", data=data, encoder=tmp_path / "model", quiet=True)
    assert found["accuracy"] > 90 and found["accuracy_adapters_alone"] > 90
    predicted = oddl_jax.load(tmp_path / "run").predict(list(map(Image.fromarray, images[280:])))
    assert predicted.tolist() == np.load(tmp_path / "run" / "predictions.npy").tolist()
