"""Merged models are the model that would have learned all of their rows."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, contents, long, oddl
from summing import AMPLE, PROBES, assert_same_sums, classifier, copies_in, rows, stored_arrays

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier, merge


@pytest.mark.parametrize("method", ["ridge", long("oddl_plus")])
@pytest.mark.parametrize("split", ["at random", "by class"])
def test_merged_shards_are_one_model_and_stay_as_they_were(method, split):
    x, y = rows(4003, classes=6)
    shard_of = np.random.default_rng(0).choice(3, len(y), p=[0.6, 0.39, 0.01])
    if split == "by class":
        shard_of = np.searchsorted(["d", "f"], y, side="right")
    shards = [classifier(method, **AMPLE).fit(x[shard_of == shard], y[shard_of == shard]) for shard in range(3)]
    before = [copy.deepcopy(shard).predict_proba(PROBES) for shard in shards]
    merged = merge(shards)
    whole = classifier(method, **AMPLE).fit(x, y)
    assert_same_sums(merged, whole)
    assert merged.model_.trainer.samples_seen == len(y)
    for model in (merged, whole):
        model.partial_fit(*rows(50, seed=1)).forget(x[:100], y[:100])
    assert_same_sums(merged, whole)
    for shard, probabilities in zip(shards, before, strict=True):
        np.testing.assert_array_equal(shard.predict_proba(PROBES), probabilities)


@pytest.mark.long
def test_the_merged_sample_draws_on_each_model_by_its_size(tmp_path):
    x, y = rows(4000)
    merge([classifier("oddl_plus").fit(x[part], y[part]) for part in (slice(3000), slice(3000, None))]).save(tmp_path)
    assert copies_in(stored_arrays(tmp_path), x) == 200 and 30 < copies_in(stored_arrays(tmp_path), x[3000:]) < 70


def table(count, seed, shops):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"time": 1.7e9 + 20 * random.random(count), "shop": random.choice(shops, count)})
    return frame, np.where((frame.time > 1.7e9 + 10) ^ frame.shop.str.contains("1"), "sold", "unsold")


@pytest.mark.long
@pytest.mark.parametrize("method", ["ridge", "oddl_plus"])
@pytest.mark.thorough("ridge")
def test_tables_with_other_categories_and_origins_merge_by_their_rows(method):
    shops = [f"shop {number}" for number in range(24)]
    parts = [table(1200, 0, shops[:5]), table(1500, 1, shops[:2:-1]), table(40, 2, shops[:2])]
    merged = merge([classifier(method, None, gate__filters=64).fit(x, y) for x, y in parts])
    whole = classifier(method, None, gate__filters=64)
    for x, y in parts:
        whole.partial_fit(x, y)
    test = table(2000, 3, shops)
    assert merged.score(*test) > max(whole.score(*test) - 0.02, 0.85)


@pytest.mark.long
def test_images_merge_while_all_but_one_model_hold_their_rows():
    x, y = rows(2600, width=64)
    images = np.clip(30 * x + 100, 0, 255).astype(np.uint8).reshape(-1, 8, 8)
    small, large, other = (
        classifier("ridge", None, gate__filters=4).fit(images[part], y[part])
        for part in (slice(1200, 1400), slice(1200), slice(1400, None))
    )
    expected = classifier("ridge", None, gate__filters=4).fit(images[:1400], y[:1400])
    np.testing.assert_allclose(merge([small, large]).predict_proba(images), expected.predict_proba(images), atol=2e-3)
    with pytest.raises(OddlError, match=r"different rows.*--workers"):
        merge([large, other])


def test_models_that_cannot_be_merged_are_refused_with_the_reason():
    x, y = rows(20)
    model = classifier("ridge").fit(x, y)
    refused = {
        "same seed": classifier("ridge").set_params(random_state=1).fit(x, y),
        "same encoder": classifier("ridge", None).fit(x, y),
        "text and another's are numbers": classifier("ridge").fit(x, y == "a"),
        "replay model cannot be merged": OnlineClassifier("replay", settings=SMALL).fit(x, y),
        "list of": model.model_,
    }
    for message, other in refused.items():
        with pytest.raises(OddlError, match=message):
            merge([model, other])
    frame = pd.DataFrame(x).add_prefix("x")
    with pytest.raises(OddlError, match="differ in these columns"):
        merge([classifier("ridge", None).fit(each, y) for each in (frame, frame.rename(columns={"x0": "z"}))])
    with pytest.raises(OddlError, match="at least one"):
        merge([])


@pytest.mark.long
def test_the_command_merges_runs_and_leaves_them_as_they_were(tmp_path):
    x, y = rows(2400)
    settings = [
        "--method=ridge",
        "--set=gate.filters=16",
        "--set=gate.features=yes",
        "--set=stream.class_weight=balanced",
    ]
    for name, part in {"a": y < "c", "b": y >= "c", "all": y > ""}.items():
        np.savez(tmp_path / f"{name}.npz", x_train=x[part], y_train=y[part])
        assert not oddl("train", f"--data={tmp_path / name}.npz", *settings, f"--workdir={tmp_path / name}")
    before = contents(tmp_path / "a")
    for wrong in (["a"], ["a", "a"], ["a", "merged"], ["a", "absent"]):
        assert oddl("merge", *(tmp_path / name for name in wrong), f"--workdir={tmp_path}/merged") == 1
    assert not oddl("merge", tmp_path / "a", tmp_path / "b", f"--workdir={tmp_path}/merged")
    assert_same_sums(OnlineClassifier.load(tmp_path / "merged"), OnlineClassifier.load(tmp_path / "all"))
    assert contents(tmp_path / "a") == before
    assert sorted(merge([oddl_jax.load(tmp_path / name) for name in "ab"]).labels) == list("abcd")
