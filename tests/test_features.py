"""Learning photographs and text through an encoder, from the command line and from Python."""

import copy
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import stand_ins
import tiny_bert
from helpers import SMALL, SMALL_FLAGS, oddl, results
from PIL import Image
from sklearn.metrics import roc_auc_score
from tiny_bert import LAYER_PARTS

import oddl_jax
from oddl_jax import DriftClassifier, OddlError, OnlineClassifier, get_config
from oddl_jax.encoders import text_model

WIDTH = 16
TOPICS = ["card", "loan", "cash", "fee"]
WORDS = ["[UNK]", "[CLS]", "[SEP]", *TOPICS, *["my", "the", "is", "a", "late", "lost", "new", "please"]]
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
GATE = {"gate.filters": 8, "memory": 80}
GATE_FLAGS = [f"--set={key}={value}" for key, value in GATE.items()]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """A folder with a random BERT of one layer."""
    folder = tmp_path_factory.mktemp("bert")
    rng = np.random.default_rng(0)
    config = {"model_type": "bert", "hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": len(WORDS)}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 16}
    tensors = {"embeddings.word_embeddings.weight": rng.normal(size=(len(WORDS), WIDTH))}
    tensors["embeddings.word_embeddings.weight"][7:] *= 0.05
    tensors["embeddings.position_embeddings.weight"] = np.zeros((16, WIDTH))
    tensors["embeddings.token_type_embeddings.weight"] = rng.normal(0, 0.3, (2, WIDTH))
    layers = [f"encoder.layer.0.{name}" for name in LAYER_PARTS]
    for name in [*layers, "embeddings.LayerNorm"]:
        tensors[f"{name}.weight"] = np.ones(WIDTH) if "Norm" in name else rng.normal(0, 0.02, (WIDTH, WIDTH))
        tensors[f"{name}.bias"] = np.zeros(WIDTH)
    safetensors.numpy.save_file({k: v.astype("f4") for k, v in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    tiny_bert.write_tokenizer(folder, WORDS)
    stand_ins.complete_text_model(folder, WORDS, cls="[CLS]", sep="[SEP]", unk="[UNK]", pad="[UNK]")
    return folder


def tickets(rows, seed=0, topics=TOPICS[:3]):
    """The label needs both the text and the amount."""
    rng = np.random.default_rng(seed)
    topic = rng.choice(topics, rows)
    texts = [" ".join(rng.permutation([word, *rng.choice(WORDS[7:], 4)])) for word in topic]
    amount = rng.choice([100.0, 900.0], rows) + rng.normal(0, 20, rows).round(2)
    label = np.where((topic == "card") & (amount > 500), "fraud", topic)
    return pd.DataFrame({"ticket_id": np.arange(rows), "note": texts, "amount": amount, "label": label})


def mean_colour(images):
    assert images.dtype == np.uint8 and images.shape[1:] == (224, 224, 3)
    return images.mean((1, 2))


def clusters(sizes, seed=0):
    """Features of unit length, with classes in their order."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(9).normal(size=(20, WIDTH))[y] + np.random.default_rng(seed).normal(
        0, 0.45, (len(y), WIDTH)
    )
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32), y


def on_features(x, y):
    return OnlineClassifier(
        settings={"gate.filters": 8, "gate.features": "yes", "mixture.experts": "densities", "memory": 400}
    ).fit(x, y)


@pytest.mark.long
@pytest.mark.core
def test_a_table_of_text_from_training_to_prediction(bert, tmp_path, capsys):
    train = tickets(200)
    train.loc[3, "note"] = ""
    train.loc[4, "note"] += " please" * 30
    train.to_csv(tmp_path / "train.csv", index=False)
    test = tickets(60, seed=1)
    test.to_parquet(tmp_path / "test.parquet")
    model = shutil.copytree(bert, tmp_path / "model")
    run = tmp_path / "run"
    data = [f"--data={tmp_path}/train.csv", f"--test_data={tmp_path}/test.parquet"]
    assert oddl("train", *data, f"--encoder={model}", f"--workdir={run}", "--set=run.evaluations=0", *GATE_FLAGS) == 0
    said = capsys.readouterr().err
    assert "1 texts are empty" in said and "1 texts are too long" in said
    assert results(run)["accuracy"] > 90 and len(results(run)["encoder"]["weights"]) == 64
    assert oddl_jax.load(run).predict(test).tolist() == np.load(run / "predictions.npy").tolist()

    predict = ["predict", f"--workdir={run}", f"--data={tmp_path}/test.parquet", f"--output={tmp_path}/p.csv"]
    assert oddl(*predict, "--keep=ticket_id", "--false_alarms=0.1") == 0
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert list(predicted) == ["ticket_id", "prediction", "probability", "novelty", "is_novel"]
    assert (
        predicted.prediction.tolist() == np.load(run / "predictions.npy").tolist() and predicted.is_novel.mean() < 0.3
    )

    tickets(20, 2, ["fee"]).to_csv(tmp_path / "more.csv", index=False)
    assert oddl("train", f"--continue_from={run}", f"--data={tmp_path}/more.csv", f"--workdir={tmp_path}/more") == 0
    assert set(oddl_jax.load(tmp_path / "more").predict(tickets(5, 3, ["fee"]))) == {"fee"}

    weights = (model / "model.safetensors").read_bytes()
    (model / "model.safetensors").write_bytes(weights[:-1] + b"\x01")
    assert oddl(*predict) == 1 and "differs in its weights" in capsys.readouterr().err
    shutil.rmtree(model)
    assert oddl(*predict) == 1 and "which is gone" in capsys.readouterr().err
    assert oddl(*predict, f"--encoder={bert}") == 0


def test_a_second_run_encodes_nothing_and_a_lost_cache_is_the_same_run(bert, tmp_path, monkeypatch):
    tickets(50).to_csv(tmp_path / "rows.csv", index=False)
    changes = GATE | {"method": "ridge", "stream.path": str(tmp_path / "rows.csv"), "stream.encoder": str(bert)}
    del changes["memory"]
    first = oddl_jax.train(get_config("custom", changes), tmp_path / "a", quiet=True)
    with monkeypatch.context() as patch:
        patch.delattr(text_model.TextModel, "_features")
        oddl_jax.train(get_config("custom", changes | {"seed": 1}), tmp_path / "b", quiet=True)
    shutil.rmtree(tmp_path / "cache")
    features = text_model.TextModel._features
    monkeypatch.setattr(text_model.TextModel, "_features", lambda *given: features(*given) + 1e-6)  # another machine
    assert oddl_jax.train(get_config("custom", changes), tmp_path / "a", quiet=True) == first


def test_photographs_of_any_size_through_a_function(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 6), ("test", 2)):
        for name, colour in COLOURS.items():
            (tmp_path / "photos" / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = colour + rng.integers(-20, 20, (*rng.integers(20, 400, 2), 3)) + rng.integers(-9, 9, 3)
                Image.fromarray(pixels.astype("u1")).save(tmp_path / "photos" / split / name / f"{index}.jpg")
    config = get_config("custom", GATE | {"stream.path": str(tmp_path / "photos"), "run.evaluations": 0})
    assert oddl_jax.train(config, tmp_path / "run", encoder=mean_colour, quiet=True)["accuracy"] == 100
    photos = [tmp_path / "photos/test/red/0.jpg", Image.new("RGB", (9, 30), "blue")]
    assert oddl_jax.load(tmp_path / "run", encoder=mean_colour).predict(photos).tolist() == ["red", "blue"]
    with pytest.raises(OddlError, match="the Python function mean_colour: pass it again"):
        oddl_jax.load(tmp_path / "run").predict(photos)


@pytest.mark.long
@pytest.mark.parametrize("method", ["oddl_s2", "oddl_u"])
@pytest.mark.thorough("oddl_u")
def test_a_benchmark_takes_an_encoder_and_encodes_only_the_rows_that_it_uses(method, tmp_path):
    encoded = []

    def pooled(images):
        encoded.append(len(images))
        return images.reshape(len(images), 4, 2, 4, 2).mean((2, 4)).reshape(len(images), -1)

    changes = {"stream.dataset": "digits", "stream.fraction": 0.2, "run.evaluations": 0, "run.likelihood_samples": 10}
    config = get_config("split_cifar10", SMALL | changes | {"method": method})
    found = oddl_jax.train(config, tmp_path, encoder=pooled, quiet=True)
    assert found["samples_seen"] < sum(encoded) < found["samples_seen"] + 400
    assert oddl_jax.load(tmp_path).config.expert.classifier == "mlp"


@pytest.mark.long
def test_the_estimators_take_texts(bert, tmp_path):
    rows = tickets(90)
    texts, topics = rows.note.tolist(), rows.label.replace("fraud", "card")
    online = OnlineClassifier(encoder=bert, settings=GATE).fit(texts[:70], topics[:70])
    online.save(tmp_path / "online")
    for model in (online, copy.deepcopy(online), OnlineClassifier.load(tmp_path / "online")):
        assert model.score(texts[70:], topics[70:]) > 0.9
    assert online.novelty(["my fee is late"]) > online.novelty_threshold(0.1) > np.median(online.novelty(texts[70:]))

    drift = DriftClassifier(encoder=bert)
    for text, topic in zip(texts[:70], topics[:70], strict=True):
        drift.learn_one({"note": text}, topic)
    drift.save(tmp_path / "drift")
    assert (DriftClassifier.load(tmp_path / "drift").predict_many(rows[["note"]][70:]) == topics[70:]).mean() > 0.9


def test_an_encoder_that_does_not_suit_the_rows_is_refused(bert, tmp_path, capsys):
    tickets(30).drop(columns="note").to_csv(tmp_path / "rows.csv", index=False)
    for arguments, message in [
        ([], "takes texts, and these rows are images"),
        ([f"--data={tmp_path}/rows.csv"], "no column was taken for free text"),
        (["--config=sea"], "has only numbers"),
    ]:
        assert oddl("train", f"--encoder={bert}", f"--workdir={tmp_path}/run", *arguments) == 1
        assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.long
def test_a_text_benchmark_is_split_into_tasks(bert, tmp_path):
    (tmp_path / "text").mkdir()
    for seed, split in enumerate(("train", "test")):
        rows = tickets(80, seed, TOPICS).assign(amount=0).rename(columns={"note": "text"})
        rows[["text", "label"]].replace("fraud", "card").to_csv(tmp_path / f"text/banking77_{split}.csv", index=False)
    flags = ["--config=split_banking77", "--set=stream.classes_per_task=2", f"--encoder={bert}", *GATE_FLAGS]
    assert oddl("train", *flags, f"--data_dir={tmp_path}", f"--workdir={tmp_path}/run") == 0
    matrix = np.array(results(tmp_path / "run")["accuracy_matrix"])
    assert matrix[0, 1] == 0 and matrix[1].min() > 90


@pytest.mark.parametrize("sizes", [[5] * 12, [300, 5] * 6], ids=["five each", "unbalanced"])
def test_class_experts_know_small_classes(sizes):
    assert on_features(*clusters(sizes)).score(*clusters([30] * 12, seed=1)) > 0.9


def test_class_experts_do_not_depend_on_when_a_class_comes():
    x, y = clusters([120] * 12)
    comes_back = np.argsort(np.arange(len(y)) % 3, kind="stable")
    test = clusters([30] * 12, seed=1)[0]
    assert (on_features(x, y).predict(test) == on_features(x[comes_back], y[comes_back]).predict(test)).mean() > 0.99


def test_novelty_finds_unseen_classes_at_the_chosen_rate_of_false_alarms():
    model = on_features(*clusters([60] * 12))
    x, y = clusters([100] * 15, seed=1)
    novelty = model.novelty(x)
    assert roc_auc_score(y >= 12, novelty) > 0.95
    assert 0.05 < (novelty[y < 12] > model.novelty_threshold(0.1)).mean() < 0.15
    with pytest.raises(OddlError, match="takes 999 rows to set, and there are 396"):  # 33 of each class
        model.novelty_threshold(0.001)


def test_the_threshold_is_the_conformal_quantile():
    model, familiar = on_features(*clusters([60] * 12)), clusters([13] * 3, seed=1)[0]
    thresholds = [model.novelty_threshold(false_alarms, familiar) for false_alarms in (0.025, 0.1, 0.99)]
    assert thresholds == np.sort(model.novelty(familiar))[[38, 35, 0]].tolist()


@pytest.mark.long
@pytest.mark.thorough
def test_experts_that_trail_the_gate_stop_and_those_that_keep_up_go_on(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=2600)
    x = clusters([1] * 4)[0][y] + rng.normal(0, 0.1, (len(y), WIDTH))
    np.savez(tmp_path / "rows.npz", x_train=x[:2400], y_train=y[:2400], x_test=x[2400:], y_test=y[2400:])
    flags = [f"--data={tmp_path}/rows.npz", "--set=mixture.trial_rows=1000", "--set=run.evaluations=0", *SMALL_FLAGS]
    flags += ["--set=memory=400", "--set=mixture.experts=networks"]
    assert oddl("train", *flags, "--set=expert.learning_rate=0", f"--workdir={tmp_path}/idle") == 0
    idle = results(tmp_path / "idle")
    assert idle["experts_stopped_at"] == 1000 and idle["accuracy"] == idle["accuracy_gate_alone"] > 95
    state = oddl_jax.load(tmp_path / "idle").trainer.state.live
    intake = state.router.ensemble.intake
    assert state.trainee.updates == 100 and intake.counts.sum() + intake.waiting.size == 2400
    assert oddl("train", *flags, f"--workdir={tmp_path}/able") == 0
    assert "experts_stopped_at" not in results(tmp_path / "able")
