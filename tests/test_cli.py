import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SMALL, SMALL_FLAGS, assert_same, blobs, built_in, contents, oddl, results

import oddl_jax
from oddl_jax.data.benchmarks import image_sets

NAMES = np.array(["=SUM(A1)", "b", "c", "d", "e", "f"])
ONE_EVALUATION = "--set=run.evaluations=1"  # each one fits the trees again


@pytest.mark.core
def test_the_default_run_meets_its_target_and_its_contract(tmp_path, capsys):
    assert oddl("train", f"--workdir={tmp_path}") == 0
    found, printed = results(tmp_path), capsys.readouterr()
    assert found["accuracy"] >= 90
    assert {
        "config",
        "method",
        "seed",
        "device",
        "samples_seen",
        "seconds",
        "state_bytes",
        "accuracy_task_routed",
    } <= set(found)
    assert found["num_experts"] == len(found["expansions"]) + 1 == printed.err.count("expanding to") + 1
    truth = image_sets.load("digits", tmp_path).y_test
    assert 100 * (np.load(tmp_path / "predictions.npy") == truth).mean() == found["accuracy"]
    assert all(word in printed.out for word in ("accuracy per task", "forgetting", "results.json"))


def test_help_lists_everything_without_importing_jax():
    command = [sys.executable, "-X", "importtime", "-m", "oddl_jax", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "oddl_jax" in imported and "jax" not in imported
    names = [*built_in("config"), *built_in("method"), "expert.learning_rate", "--continue_from"]
    assert all(name in done.stdout for name in names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --config=nope", "split_mnist"),
        ("train --method=nope", "oddl_s2"),
        ("train --set=expert.nope=1", "expert.latents"),
        ("train --set=expert.updates=0", "expert.updates must be at least 1"),
        ("train --set=expert.learning_rate=nan", "must be at least"),
        ("train --set=expert.augment=maybe", "type bool"),
        ("train --set=mixture.loss=x", "class_distance"),
        ("train --set=memory", "key=value"),
        ("train --seed=x", "--seed"),
        ("train --nope", "nope"),
        ("train --config=custom", "--data"),
        ("train --config=custom --data=absent.npz", "no such file"),
        ("train --config=absent.py", "no such config file"),
        ("train --config=sea --method=oddl", "mdl_mixture"),
        ("train --set=stream.labelled=false", "needs labels"),
        ("predict --workdir=absent", "needs --data"),
        ("report --workdir=absent", "holds no run"),
        ("fly", "usage"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert oddl(*arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_two_array_files_equal_their_join_and_predictions_use_the_users_labels(tmp_path):
    (x, y), (x_test, y_test) = blobs(rows=401), blobs(rows=30, seed=1)
    for name, rows in (("all", slice(None)), ("first", slice(555)), ("second", slice(555, None))):
        np.savez(tmp_path / f"{name}.npz", x_train=x[rows], y_train=NAMES[y[rows]], x_test=x_test, y_test=NAMES[y_test])
        flags = [f"--continue_from={tmp_path / 'first'}"] if name == "second" else [*SMALL_FLAGS, ONE_EVALUATION]
        assert (
            oddl("train", "--config=custom", f"--data={tmp_path / name}.npz", f"--workdir={tmp_path / name}", *flags)
            == 0
        )
    assert_same(*(oddl_jax.load(tmp_path / name).trainer.state for name in ("all", "second")))
    assert results(tmp_path / "second")["samples_seen"] == 1203 and results(tmp_path / "second")["accuracy"] > 95
    assert (
        oddl("predict", f"--workdir={tmp_path / 'second'}", f"--data={tmp_path}/all.npz", f"--output={tmp_path}/p.csv")
        == 0
    )
    written = pd.read_csv(tmp_path / "p.csv").prediction
    assert "'=SUM(A1)" in set(written)
    assert written.str.lstrip("'").tolist() == np.load(tmp_path / "all/predictions.npy").tolist()
    before = contents(tmp_path / "first")
    np.savez(tmp_path / "bad.npz", x_train=x[:, :3], y_train=NAMES[y])
    assert (
        oddl("train", f"--continue_from={tmp_path}/first", f"--data={tmp_path}/bad.npz", f"--workdir={tmp_path}/bad")
        == 1
    )
    assert contents(tmp_path / "first") == before and not (tmp_path / "bad").exists()


@pytest.mark.long
@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.thorough("1")
def test_two_tables_equal_their_join_and_predict_matches_columns_by_name(size, tmp_path):
    x, y = blobs([0, 1], 201)
    frame = pd.DataFrame(x).add_prefix("x").assign(kind=NAMES[1 + y])
    for name, rows in (("all", frame), ("first", frame[:155]), ("second", frame[155:])):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        flags = (
            [f"--continue_from={tmp_path / 'first'}"]
            if name == "second"
            else ["--target=kind", f"--set=stream.batch_size={size}"]
        )
        assert (
            oddl("train", "--config=drift", f"--data={tmp_path / name}.csv", f"--workdir={tmp_path / name}", *flags)
            == 0
        )
    whole, *pieces = (np.load(tmp_path / name / "predictions.npy") for name in ("all", "first", "second"))
    np.testing.assert_array_equal(np.concatenate(pieces), whole)
    assert results(tmp_path / "all")["accuracy"] == pytest.approx(100 * (whole == frame.kind).mean())
    frame[-20:].drop(columns="kind").iloc[:, ::-1].to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    assert oddl("predict", f"--workdir={tmp_path}/all", f"--data={tmp_path}/new.csv", f"--output={tmp_path}/p.csv") == 0
    assert pd.read_csv(tmp_path / "p.csv").prediction.tolist() == frame.kind[-20:].tolist()


@pytest.mark.long
def test_density_without_labels(tmp_path):
    changes = SMALL | {"method": "oddl_u", "run.likelihood_samples": 40, "mixture.threshold": 0.0}
    found = oddl_jax.train(oddl_jax.get_config("split_digits", changes), tmp_path, quiet=True)
    assert "accuracy" not in found and found["num_experts"] > 3
    assert 64 * np.log(0.5) < found["log_likelihood"] < found["log_likelihood_best_expert"] < 0
    model, x = oddl_jax.load(tmp_path), image_sets.load("digits", tmp_path).x_test
    assert model.sample(7).shape == (7, 8, 8, 1)
    assert np.abs(model.reconstruct(x) - x.astype(float)).mean() < np.abs(x.mean(0) - x).mean()
    assert model.score_samples(x).mean() > model.score_samples(255 - x).mean() + 20


@pytest.mark.long
@pytest.mark.parametrize("method", ["replay", "oddl_s2"])
@pytest.mark.thorough("oddl_s2")
def test_the_recorded_terms_follow_what_is_learned(method, tmp_path):
    oddl_jax.train(
        oddl_jax.get_config("split_digits", {"method": method, "run.diagnostics": True}), tmp_path, quiet=True
    )
    bounds = [
        json.loads(line)["bounds"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines() if "bounds" in line
    ]
    assert len(bounds) >= 5 and bounds[0]["test"]["target_risk"] > bounds[-1]["test"]["target_risk"] + 0.3
    # The test set is smaller than the diagnostics' sample, so the last risk is the error of the results.
    assert bounds[-1]["test"]["target_risk"] == pytest.approx(1 - results(tmp_path)["accuracy"] / 100)
    assert ("routing" in bounds[-1]) == (method == "oddl_s2")


@pytest.mark.long
def test_a_config_file_can_register_a_method(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import oddl_jax\nfrom oddl_jax import parts\n"
        "never = parts.ExpansionRule(tuple, lambda state, *seen: (state, parts.Watch(False)), None)\n"
        "parts.register_method('mine', lambda config, spec: parts.mixture_learner(config, spec, rule=never))\n"
        f"get_config = lambda: oddl_jax.get_config('split_digits', {SMALL | {'method': 'mine'}})\n"
    )
    command = [sys.executable, "-m", "experiments.main", f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/run"]
    subprocess.run(command, cwd=ROOT, check=True)
    assert [results(tmp_path / "run")[key] for key in ("config", "method", "num_experts")] == ["mine", "mine", 1]


@pytest.mark.long
@pytest.mark.parametrize("method", ["mdl_mixture", "mdl_active"])
def test_a_label_is_never_predicted_before_it_has_been_seen(method, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 6))
    x[100::25] = 50 * np.eye(6)[:4]
    labels = np.full(200, "usual")
    labels[100::25] = list("abcd")
    pd.DataFrame(x).assign(target=labels).to_csv(tmp_path / "d.csv", index=False)
    changes = {"method": method, "stream.path": str(tmp_path / "d.csv"), "mdl.family": "probabilistic"}
    oddl_jax.train(oddl_jax.get_config("drift", changes), tmp_path / "run", quiet=True)
    first, *later = np.load(tmp_path / "run/predictions.npy")
    assert first == "" and all(label in labels[: row + 1] for row, label in enumerate(later))


def test_a_tilde_in_any_path_flag_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    x, y = blobs([0], 20)
    np.savez(tmp_path / "rows.npz", x_train=x, y_train=y)
    oddl_jax.OnlineClassifier("ridge", settings={"gate.filters": 8}).fit(x, y).save(tmp_path / "model")
    assert oddl("predict", "--workdir=~/model", "--data=~/rows.npz", "--output=~/p.csv") == 0
    assert pd.read_csv(tmp_path / "p.csv").prediction.tolist() == y.tolist()
