"""What sets each baseline apart. tests/test_learners.py has the checks that all learners share."""

import ast
import json

import jax
import numpy as np
import pytest
from helpers import ROOT, assert_same, blobs, feed, oddl, results, small_config, start
from scipy.special import expit, log_softmax, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import normalize

import oddl_jax
from experiments.suites import BASELINES, OLDER_BASELINES
from oddl_jax import get_config, parts
from oddl_jax.methods.baselines import agem, ewc

X, Y = blobs()
PATIENT = {"expert__updates": 8}  # the small networks need more than one update to learn a task in 30 batches
KEY = jax.random.PRNGKey(0)
pytestmark = pytest.mark.filterwarnings("ignore:er_aug can shift")


def trained(method, x=X, y=Y, **changes):
    trainer = start(small_config(method, **changes), shape=x.shape[1:])
    feed(trainer, x, y)
    return trainer


def accuracy(trainer, tasks=(0, 1, 2)):
    x, y = blobs(tasks, 100, seed=1)
    learner = trainer.learner
    return (learner.predict(learner.readout(trainer.state), x).answers == y).mean()


def one_update(method, monkeypatch, **changes):
    """The arguments of each `train_step` when task 1 arrives at a network that has learned task 0, with the model."""
    trainer = trained("replay", X[:300], Y[:300])
    given = {}
    replay_learner = parts.replay_learner

    def recording(config, spec, **options):
        given.update(options)
        return replay_learner(config, spec, **options)

    monkeypatch.setattr(parts, "replay_learner", recording)
    parts.make_learner(small_config(method, name="recorded", **changes), trainer.spec)  # its name makes it a new one
    calls = []
    train_step = parts.train_step
    monkeypatch.setattr(parts, "train_step", lambda *arguments: calls.append(arguments) or train_step(*arguments))
    model, live = given["model"], trainer.state.live
    batch = jax.device_put(parts.Batch(X[300:310], Y[300:310], np.ones(10, bool)))
    training = live.trainee._replace(expert=model.observe(live.trainee.expert, batch))
    memory = live.memory._replace(extras=given["extras"](training.expert, live.memory.x) if "extras" in given else None)
    given["update"](training, KEY, batch, memory, *[live.trainee.best] * ("teacher_period" in given))
    return calls, model


def cross_entropy(logits, y):
    return -log_softmax(np.float64(logits), 1)[np.arange(len(y)), y]


@pytest.mark.parametrize("method", [method for method in BASELINES + OLDER_BASELINES if method != "er_aug"])
def test_it_is_written_on_the_public_api(method):
    nodes = list(
        ast.walk(ast.parse((ROOT / "oddl_jax" / "methods" / "baselines" / f"{method}.py").read_text(encoding="utf-8")))
    )
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and "oddl_jax." in node.module}
    # These four hold names of `parts` and `oddl_jax` too, and can be imported without JAX.
    assert modules <= {
        f"oddl_jax.{name}" for name in ("parts", "settings.fields", "settings.registry", "settings.config", "errors")
    }
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "parts"}
    assert used <= set(parts.__all__)


@pytest.mark.long
@pytest.mark.parametrize("method", BASELINES)
def test_it_remembers_what_fine_tuning_forgets(method):
    assert accuracy(trained(method, **PATIENT), [0]) > 0.9


@pytest.mark.long
def test_er_ace_keeps_arriving_rows_from_competing_with_old_classes(monkeypatch):
    [(_, _, _, rows, row_loss)], _ = one_update("er_ace", monkeypatch)
    logits = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    expected = [*cross_entropy(logits[:10, 2:4], rows.y[:10] - 2), *cross_entropy(logits[10:, :4], rows.y[10:])]
    np.testing.assert_allclose(row_loss(logits), expected, rtol=1e-5)


@pytest.mark.long
def test_derpp_holds_replayed_rows_to_their_logits_and_labels(monkeypatch):
    [(_, training, _, rows, row_loss)], model = one_update("derpp", monkeypatch, derpp__alpha=0.3, derpp__beta=0.5)
    logits = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    expected = cross_entropy(logits[:, :4], rows.y)
    stored = np.float64(model.logits(training.expert, rows.x[10:]))
    expected[10:] = 0.5 * expected[10:] + 0.3 * np.square(logits[10:] - stored).mean(1)
    np.testing.assert_allclose(row_loss(logits), expected, rtol=1e-4)


@pytest.mark.long
def test_mir_replays_the_rows_that_the_new_batch_harms_most(monkeypatch):
    train_step = parts.train_step
    (trial, real), model = one_update("mir", monkeypatch, mir__candidates=100)
    assert_same(real[1], trial[1])  # the trial update is thrown away
    before, after = trial[1].expert, train_step(*trial)[0].expert

    def harm(x, y):
        return cross_entropy(model.logits(after, x)[:, :4], y) - cross_entropy(model.logits(before, x)[:, :4], y)

    stored = trained("replay", X[:300], Y[:300]).state.live.memory
    assert harm(real[3].x[10:], real[3].y[10:]).min() >= np.sort(harm(stored.x, stored.y))[-7]


def test_gdumb_balances_its_memory_on_an_unbalanced_stream():
    rows = np.r_[:300, 300:350, 600:900]
    memory = trained("gdumb", X[rows], Y[rows]).state.live.memory
    assert set(np.bincount(memory.y)) <= {13, 14}
    assert all(((x == X).all(1) & (y == Y)).any() for x, y in zip(*jax.device_get((memory.x, memory.y)), strict=True))


@pytest.mark.long
def test_cn_dpm_gives_each_task_an_expert_and_reuses_it():
    trainer = trained("cn_dpm", *blobs([0, 1, 2, 0]))
    experts = trainer.state.live.experts
    assert len(trainer.expansions) == experts.size == 3
    assert [np.flatnonzero(known).tolist() for known in experts.items.expert.known[:3]] == [[0, 1], [2, 3], [4, 5]]
    assert experts.items.expert.rows[0] > 500 and accuracy(trainer) > 0.95


@pytest.mark.long
def test_cn_dpm_predicts_a_class_that_is_only_in_its_short_term_memory():
    trainer = trained("cn_dpm", X[:340], Y[:340])
    assert trainer.state.live.experts.size == 1 and accuracy(trainer, [1]) > 0.9


@pytest.mark.long
@pytest.mark.thorough
def test_a_run_trains_cn_dpms_provisional_expert_only_to_predict(monkeypatch, tmp_path):
    asked = []

    def counting_view(model, members, evidence):
        return real_view(model, lambda state: asked.append(int(state.live.prior.rows)) or members(state), evidence)

    real_view = parts.Experts
    monkeypatch.setattr(parts, "Experts", counting_view)
    monkeypatch.setattr("oddl_jax.model.trainer.CPU_CHUNK", (10, 2**20))
    data = {"x_train": X[:340], "y_train": Y[:340], "x_test": X[:340], "y_test": Y[:340]}
    config = small_config("cn_dpm", name="counted", run__evaluations=0)
    found = oddl_jax.train(config, tmp_path, data=data, quiet=True)
    assert sorted(set(asked)) == [*found["expansions"], 340]


@pytest.mark.long
@pytest.mark.thorough
def test_cn_dpm_says_when_it_runs_out_of_room():
    with pytest.warns(UserWarning, match="Raise cn_dpm.max_experts"):
        assert accuracy(trained("cn_dpm", cn_dpm__max_experts=2), [0, 2]) > 0.9


def test_er_aug_is_replay_that_augments():
    images = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)
    augmented = trained("replay", images, Y[:20], expert__augment=True)
    assert_same(trained("er_aug", images, Y[:20]).state, augmented.state)


def test_er_aug_says_that_it_cannot_augment_vectors():
    with pytest.warns(UserWarning, match="it is replay"):
        start(small_config("er_aug", name="warned"))


@pytest.mark.parametrize("method", ["derpp", "gdumb", "cn_dpm"])
@pytest.mark.long
@pytest.mark.thorough("cn_dpm", "gdumb")
def test_it_runs_on_an_encoders_features_while_classes_grow(method, tmp_path):
    images = np.clip(128 + 8 * X, 0, 255).astype(np.uint8).reshape(-1, 2, 3)
    data = {"x_train": images, "y_train": Y, "x_test": images[::5], "y_test": Y[::5]}
    config = small_config(method, **PATIENT)
    found = oddl_jax.train(config, tmp_path, data=data, encoder=lambda x: np.float32(x).reshape(len(x), -1), quiet=True)
    assert found["accuracy"] > 90


def test_a_copy_of_a_baselines_file_is_a_method_of_ones_own(tmp_path):
    source = (ROOT / "oddl_jax" / "methods" / "baselines" / "derpp.py").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(source.replace('"derpp"', '"my_derpp"'), encoding="utf-8")
    config = get_config("custom", {"method": str(tmp_path / "mine.py"), "my_derpp.alpha": 0.5})
    assert config.method == "my_derpp"
    assert parts.make_learner(config, parts.Spec((3,), 4)).experts is not None
    parts.register_method("my_derpp", parts.replay_learner, labels=True)  # a built-in method's name would be refused


@pytest.mark.long
@pytest.mark.thorough
def test_the_rule_on_labels_expands_once_for_each_task_whatever_the_seed():
    for seed in range(4):
        trainer = trained("oddl", *blobs(range(5)), seed=seed, mixture__reference="labels", **PATIENT)
        assert {row // 300 for row in trainer.expansions} == set(range(5))
        assert accuracy(trainer, range(5)) > 0.9


@pytest.mark.long
def test_a_run_from_before_the_photograph_recipe_resumes_as_it_began(tmp_path, capsys):
    np.savez(
        tmp_path / "cifar10.npz",
        **dict(zip(["x_train", "y_train", "x_test", "y_test"], photographs() * 2, strict=True)),
    )
    command = ["train", "--config=split_cifar10", "--method=replay", f"--data_dir={tmp_path}", "--set=expert.width=2"]
    command += [f"--workdir={tmp_path}/run", "--set=run.evaluations=0"]
    assert oddl(*command, "--set=expert.norm=example", "--set=expert.augment=false", "--set=expert.minibatch=32") == 0
    earlier = results(tmp_path / "run")
    record = json.loads((tmp_path / "run" / "config.json").read_text())
    del record["settings"]["expert.norm"], record["inherited"]
    record["format_version"] = 1
    (tmp_path / "run" / "config.json").write_text(json.dumps(record))
    (tmp_path / "run" / "results.json").unlink()
    assert oddl(*command) == 0
    assert "keeps expert.augment=False, expert.minibatch=32, expert.norm=example" in capsys.readouterr().err
    assert results(tmp_path / "run")["confusion_matrix"] == earlier["confusion_matrix"]


def photographs():
    return [np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8), np.arange(40) % 10]


def test_agem_removes_only_a_component_that_opposes_the_memorys_gradient():
    reference = {"a": np.float32([1, 0]), "b": np.float32([1])}
    agreeing, opposing = ({"a": np.float32([sign, 5]), "b": np.float32([0])} for sign in (2, -2))
    assert_same(agem.projected(agreeing, reference), agreeing)
    assert_same(agem.projected(opposing, reference), {"a": np.float32([-1, 5]), "b": np.float32([1])})


def test_gradients_that_are_applied_unchanged_make_the_usual_step():
    model = parts.expert_model(small_config("replay"), parts.Spec((X.shape[1],), 4), vae=False)
    batch = jax.device_put(parts.Batch(X[:10], Y[:10], np.ones(10, bool)))

    @jax.jit
    def both():
        training = parts.start_training(model, model.observe(model.init(KEY), batch))
        gradients, later, loss = parts.train_gradients(model, training, KEY, batch)
        return (parts.apply_gradients(model, later, gradients), loss), parts.train_step(model, training, KEY, batch)

    assert_same(*both())


def test_ewc_pulls_towards_the_last_anchor_by_the_fisher_of_that_time():
    transformation = ewc.consolidation(ewc.Settings(strength=10, decay=0.5, period=2))
    state = transformation.init(np.zeros(1, np.float32))
    found = []
    for gradient, weight in [(2, 0), (4, 1), (1, 3)]:
        pulled, state = transformation.update(np.float32([gradient]), state, np.float32([weight]))
        found.append(pulled.item())
    assert found == [2, 4, 1 + 10 * (2**2 / 4 + 4**2 / 2) * (3 - 1)]


def test_lwf_holds_the_old_classes_to_the_teachers_softened_probabilities(monkeypatch):
    [(model, _, _, rows, row_loss)], _ = one_update("lwf", monkeypatch)
    logits = np.random.default_rng(0).normal(size=(10, 16)).astype(np.float32)
    teacher = trained("replay", X[:300], Y[:300]).state.live.trainee.best
    taught = softmax(np.float64(model.logits(teacher, rows.x))[:, :2] / 2, 1)
    expected = cross_entropy(logits[:, :4], rows.y) - (taught * log_softmax(logits[:, :2] / 2, 1)).sum(1)
    np.testing.assert_allclose(row_loss(logits), expected, rtol=1e-4)


@pytest.mark.long
def test_icarl_distils_the_old_classes_and_classifies_by_the_nearest_mean(monkeypatch):
    trainer = trained("icarl")
    expert, memory = trainer.state.live.trainee.best, trainer.state.live.memory
    assert trainer.state.live.teacher.rows == 900 and accuracy(trainer) > 0.9
    teacher = trained("replay", X[:300], Y[:300]).state.live.trainee.best
    [(model, _, _, rows, row_loss)], _ = one_update("icarl", monkeypatch)
    logits = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    targets = np.hstack([expit(np.float64(model.logits(teacher, rows.x))[:, :2]), np.eye(4)[rows.y][:, 2:]])
    expected = (np.logaddexp(0, logits[:, :4]) - targets * logits[:, :4]).sum(1)
    np.testing.assert_allclose(row_loss(logits), expected, rtol=1e-4)

    stored, asked = (normalize(np.float64(model.features(expert, x))) for x in (memory.x, 0.3 * X))
    means = normalize([stored[memory.y == label].mean(0) for label in range(6)])
    answers = trainer.learner.predict(trainer.learner.readout(trainer.state), 0.3 * X).answers
    assert np.mean(answers == np.linalg.norm(asked[:, None] - means, axis=2).argmin(1)) > 0.995


def test_slda_is_the_discriminant_analysis_of_all_rows_at_once():
    trainer = trained("slda")
    found = trainer.learner.predict(trainer.learner.readout(trainer.state), 0.2 * X).probabilities[:, :6]
    counts = np.bincount(Y)
    at_once = LinearDiscriminantAnalysis("lsqr").fit(np.float64(X), Y)
    expected = softmax(at_once.decision_function(0.2 * X) - np.log(counts), 1)  # with classes that count equally
    np.testing.assert_allclose(found, expected, atol=2e-3)
