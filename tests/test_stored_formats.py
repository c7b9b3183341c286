"""Models stored by released versions must keep opening. Never rewrite the archives in tests/stored.

Each holds workdirs with rows `x` and the `answers` that their release gave. `format1-continued` has one of each
method, written by commit ae1f6d2, with its training files and the answers after that commit had `continued` it.
`format2` is the same for commit 81303af. Where its rows are a table, they are `new.csv`.
"""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SMALL, long, oddl, results

import oddl_jax
from oddl_jax.storage import migrations

LAYOUTS = ["oddl_s2", "oddl_u", "oddl_plus", "replay", "ridge", "mdl_passive", "mdl_active", "mdl_mixture"]
CONTINUED = [*LAYOUTS, "oddl", "oddl_random", "oddl_s", "finetune", "vae_replay", "convolutional"]
FORMAT_2 = [
    *LAYOUTS, "derpp", "gdumb", "cn_dpm", "vae_replay", "class_experts", "colour_ridge", "colour_on_trial",
    "colour_er_aug", "table_ridge", "late_labels", "regression",
]  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore:.*older than today's defaults")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for name in ("format1", "format1-continued", "format2"):
        shutil.unpack_archive(ROOT / "tests" / "stored" / f"{name}.zip", folder / name)
    return folder


def answers(model, x):
    if model.config.stream.task == "regression":
        return np.column_stack([model.predict(x), model.predict_interval(x)])
    return model.predict_proba(x) if model.labels else model.score_samples(x)


def assert_same_answers(model, found, recorded, tolerance):
    """The weights of several members are fitted anew, which changes the probabilities and hardly any label."""
    if model.config.method == "oddl_plus":
        assert np.sum(np.argmax(found, 1) != recorded.argmax(1)) <= max(0.02 * len(recorded), 1)  # some have 30 rows
    else:
        np.testing.assert_allclose(found, recorded, atol=tolerance)


@pytest.mark.core
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_opens_and_answers_as_it_did(stored, layout):
    model = oddl_jax.load(stored / "format1" / layout)
    recorded = np.load(stored / "format1" / layout / "recorded.npz")
    found = model.predict_proba(recorded["x"]) if model.labels else model.reconstruct(recorded["x"]) / 255
    assert_same_answers(model, found, recorded["answers"], 0.01)


def test_a_drift_estimator_learns_on(stored):
    model = oddl_jax.DriftClassifier.load(stored / "format1" / "mdl_mixture")
    model.learn_one({"x1": 0.5}, 7)
    assert set(model.predict_proba_one({"x1": 0.5})) == {0, 1, 7}


@pytest.mark.long
@pytest.mark.parametrize("name", CONTINUED)
@pytest.mark.thorough("oddl", "oddl_random", "oddl_s", "finetune")
def test_it_continues_as_its_release_did(stored, name, tmp_path):
    folder = stored / "format1-continued"
    recorded = np.load(folder / name / "recorded.npz")
    model = oddl_jax.load(folder / name)
    assert_same_answers(model, answers(model, recorded["x"]), recorded["answers"], 0.005)

    rows = folder / model.config.stream.path.replace("first", "second")
    oddl_jax.train(model.config.override({"stream.path": str(rows)}), tmp_path, continue_from=folder / name, quiet=True)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 4
    found = answers(oddl_jax.load(tmp_path), recorded["x"])
    assert np.abs(found - recorded["answers"]).max() > 0
    # The mean, since rounding can send a row to another expert. New random weights are drawn otherwise than then.
    draws_weights = name in ("oddl", "oddl_random", "oddl_s")
    assert np.abs(found - recorded["continued"]).mean() < (0.04 if draws_weights else 0.02)


@pytest.mark.long
@pytest.mark.parametrize("name", ["oddl_s2", "mdl_mixture", "shuffled"])
def test_a_finished_run_is_still_the_same_run(stored, name, monkeypatch):
    monkeypatch.chdir(stored / "format1-continued")
    before = results(stored / "format1-continued" / name)
    assert oddl_jax.train(oddl_jax.load(name).config, name, quiet=True) == before
    assert before["method"] in oddl_jax.write_report(name).read_text()


@pytest.mark.long
def test_an_unfinished_run_resumes_in_place(stored):
    workdir = stored / "format1-continued" / "unfinished"
    with pytest.warns(UserWarning, match="unfinished"):
        config = oddl_jax.load(workdir).config
    finished = oddl_jax.train(config, workdir, quiet=True)
    assert not np.isnan(np.array(finished["accuracy_matrix"], float)).any()
    recorded = np.load(workdir / "recorded.npz")
    assert np.abs(oddl_jax.load(workdir).predict_proba(recorded["x"]) - recorded["answers"]).mean() < 0.005


@pytest.mark.long
def test_a_saved_estimator_learns_on_and_is_saved_over(stored):
    folder = stored / "format1-continued"
    recorded = np.load(folder / "saved_online" / "recorded.npz")
    rows = np.load(folder / "second.npz")
    model = oddl_jax.OnlineClassifier.load(folder / "saved_online")
    assert_same_answers(model.model_, model.predict_proba(recorded["x"]), recorded["answers"], 0.005)
    model.partial_fit(rows["x_train"], rows["y_train"]).save(folder / "saved_online")
    found = oddl_jax.OnlineClassifier.load(folder / "saved_online").predict_proba(recorded["x"])
    assert np.abs(found - recorded["continued"]).mean() < 0.02


def recorded_in_format_2(stored, name):
    recorded = dict(np.load(stored / "format2" / name / "recorded.npz"))
    return {"x": pd.read_csv(stored / "format2" / "new.csv")} | recorded


@pytest.mark.long
@pytest.mark.parametrize("name", FORMAT_2)
def test_format_2_answers_and_continues_as_its_release_did(stored, name, tmp_path):
    folder = stored / "format2"
    recorded = recorded_in_format_2(stored, name)
    model = oddl_jax.load(folder / name)
    tolerance = 0.05 if name in ("regression", "oddl_u", "vae_replay") else 0.002
    assert_same_answers(model, answers(model, recorded["x"]), recorded["answers"], tolerance)

    rows = folder / model.config.stream.path.replace("first", "second")
    flags = [f"--continue_from={folder / name}", f"--data={rows}", f"--workdir={tmp_path}", "--quiet"]
    assert oddl("train", *flags) == 0
    found = answers(oddl_jax.load(tmp_path), recorded["x"])
    if model.config.method == "oddl_plus":
        assert_same_answers(model, found, recorded["continued"], tolerance)
    else:
        assert np.abs(found - recorded["continued"]).mean() < 3 * tolerance


@pytest.mark.long
def test_the_old_defaults_hold_under_todays_config_however_often_a_model_is_continued(stored, tmp_path):
    earlier = stored / "format2" / "colour_ridge"
    config = oddl_jax.get_config("custom", SMALL | {"method": "ridge"})
    rows = dict(np.load(stored / "format2" / "second-pictures.npz"))
    for name in ("second", "third"):
        with pytest.warns(UserWarning, match="keeps gate.mirror=yes, gate.tones=False, stream.class_weight=balanced"):
            oddl_jax.train(config, tmp_path / name, data=rows, continue_from=earlier, quiet=True)
        earlier = tmp_path / name
    with pytest.raises(oddl_jax.OddlError, match="cannot change"):
        oddl_jax.train(config.override({"gate.ridge": 1}), tmp_path / "other", data=rows, continue_from=earlier)


@pytest.mark.parametrize("name, score", [("unfinished_classes", "accuracy"), long("unfinished_numbers", "mae")])
def test_an_unfinished_run_of_format_2_resumes(stored, name, score, monkeypatch):
    monkeypatch.chdir(stored / "format2")
    with pytest.warns(UserWarning, match="unfinished"):
        config = oddl_jax.load(name).config
    finished = oddl_jax.train(config, name, quiet=True)
    assert finished[score] == pytest.approx(recorded_in_format_2(stored, name)["score"], rel=0.005)


@pytest.mark.parametrize(
    "name, kind, target, learn, predict",
    [
        long("saved_online", "OnlineClassifier", "state", "partial_fit", "predict_proba"),
        ("saved_drift", "DriftClassifier", "state", "learn_many", "predict_proba_many"),
        long("saved_regressor", "DriftRegressor", "amount", "learn_many", "predict_interval_many"),
    ],
)
def test_an_estimator_saved_in_format_2_learns_on(stored, name, kind, target, learn, predict):
    recorded = recorded_in_format_2(stored, name)
    rows = pd.read_csv(stored / "format2" / "second.csv")
    model = getattr(oddl_jax, kind).load(stored / "format2" / name)
    tolerance = 0.3 if target == "amount" else 0.005
    found = getattr(model, predict)(recorded["x"])
    getattr(model, learn)(rows.drop(columns=["state", "amount"]), rows[target])
    continued = np.asarray(getattr(model, predict)(recorded["x"]))
    if kind == "OnlineClassifier":
        assert_same_answers(model.model_, found, recorded["answers"], tolerance)
        assert np.abs(continued - recorded["continued"]).mean() < 0.08  # its members are weighted by another rule
    else:
        np.testing.assert_allclose(found, recorded["answers"], atol=tolerance)
        assert np.abs(continued - recorded["continued"]).mean() < tolerance


def test_runs_with_and_without_trees_are_not_compared_as_one(stored, tmp_path, capsys):
    shutil.copytree(stored / "format1-continued" / "mdl_mixture", tmp_path / "old")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    record = json.loads((tmp_path / "new" / "config.json").read_text())
    record["settings"] |= {"mdl.trees": True, "seed": 1}
    (tmp_path / "new" / "config.json").write_text(json.dumps(record))
    assert oddl("compare", tmp_path) == 0
    table = capsys.readouterr().out
    assert "mdl.trees=False" in table and "mdl.trees=True" in table


def test_a_users_own_names_are_kept():
    stored = {"live-classifier-params-Dense_0-bias": 1, "live-policy-0": 2, "live-wild_run": 3}
    assert migrations.upgrade_arrays(stored, {"format_version": 1, "shape": [2]}).items() >= stored.items()
