"""A method of one's own: its state, its settings, and how it is scored."""

import copy
import dataclasses
import json
import subprocess
import warnings
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState
from helpers import ODDL, ROOT, SMALL, blobs, oddl, results

import oddl_jax
from oddl_jax import OddlError, get_config, parts

X, Y = blobs(rows=100)
SHUFFLED = np.random.default_rng(0).permutation(len(Y))
DATA = {"x_train": X[SHUFFLED], "y_train": Y[SHUFFLED], "x_test": X, "y_test": Y}
NO_SIGNAL = np.False_


@dataclasses.dataclass(frozen=True)
class Linear:
    rate: float = parts.setting(0.1, "the step size", high=10)
    widths: tuple[int, ...] = ()
    decay: float | None = None
    kind: Literal["sgd", "adam"] = "sgd"

    def __post_init__(self):
        if self.decay and self.kind != "adam":
            raise ValueError("decay needs adam")


def linear(config, spec, settings):
    """A TrainState, a typed key, Python numbers, bfloat16, odd names, and frozen entries that share its buffers."""
    head = nn.Dense(spec.num_classes)

    def init(key):
        weights = head.init(key, jnp.zeros((1, spec.size)))
        state = TrainState.create(apply_fn=head.apply, params=weights, tx=optax.sgd(settings.rate, momentum=0.5))
        return parts.State({"a/b.c": state, "same": weights, "key": jax.random.key(1), "half": jnp.ones(2, "bfloat16")})

    def step(live, batch):
        state = live["a/b.c"]

        def loss(params):
            losses = optax.softmax_cross_entropy_with_integer_labels(state.apply_fn(params, batch.x), batch.y)
            return losses.mean(where=batch.mask)

        state = state.apply_gradients(grads=jax.grad(loss)(state.params))
        live = live | {"a/b.c": state, "key": jax.random.split(live["key"])[0]}
        return live, parts.Info(state.step % 8 == 0, {})

    def freeze(live):
        return live["key"], live["a/b.c"].params

    def grow(state):
        return state._replace(frozen=(*state.frozen, freeze(state.live))), {"event": "snapshot", "step": jnp.int32(1)}

    def predict(live, x):
        return parts.Prediction(jax.nn.softmax(head.apply(live["a/b.c"].params, x)))

    return parts.Learner(init, step, predict, grow=grow, freeze=freeze)


parts.register_method("linear", linear, settings=Linear)


def train(workdir, data=DATA, **changes):
    config = get_config("custom", {"method": "linear"} | {k.replace("__", "."): v for k, v in changes.items()})
    return oddl_jax.train(config, workdir, data=data, quiet=True)


@pytest.mark.core
def test_any_pytree_survives_new_classes_checkpoints_and_copies(tmp_path):
    assert train(tmp_path / "run")["accuracy"] > 95
    assert "linear.rate" in oddl_jax.write_report(tmp_path / "run").read_text()
    model = oddl_jax.OnlineClassifier("linear").fit(X[:205], Y[:205])  # four classes, then six
    model.save(tmp_path / "saved")
    others = [oddl_jax.OnlineClassifier.load(tmp_path / "saved"), copy.deepcopy(model)]
    expected = model.partial_fit(X[205:], Y[205:]).predict_proba(X)
    for other in others:
        np.testing.assert_array_equal(other.partial_fit(X[205:], Y[205:]).predict_proba(X), expected)
        keys = [jax.random.key_data(each.model_.trainer.state.frozen[-1][0]) for each in (other, model)]
        np.testing.assert_array_equal(*keys)


def test_own_settings_are_parsed_by_their_types():
    changes = {"linear.rate": "1", "linear.widths": "8,4", "linear.decay": "1e-3", "linear.kind": "adam"}
    config = get_config("custom", {"method": "linear"} | changes)
    assert config.method_settings("linear") == Linear(1.0, (8, 4), 0.001, "adam")
    assert oddl_jax.Config().override(json.loads(json.dumps(config.flat()))) == config
    assert config.override({"linear.decay": "None"}).flat()["linear.decay"] is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"linear.rate": "fast"}, "linear.rate must be of type float"),
        ({"linear.rate": 11}, "linear.rate must be at least 0 and at most 10"),
        ({"linear.kind": "lion"}, "linear.kind.*sgd"),
        ({"linear.decay": 0.1}, "decay needs adam"),
        ({"linear.rat": 1}, "unknown setting.*linear.rate"),
    ],
    ids=range(5),
)
def test_a_bad_value_is_refused(changes, message):
    with pytest.raises(OddlError, match=message):
        get_config("custom", changes)


def test_settings_that_cannot_be_stored_are_refused_at_registration():
    for fields, message in [([("size", int)], "needs a default"), ([("tx", object, None)], "must be a bool")]:
        with pytest.raises(OddlError, match=message):
            parts.register_method("other", linear, settings=dataclasses.make_dataclass("Other", fields))
    with pytest.raises(OddlError, match="built-in"):
        parts.register_method("replay", linear)


def test_a_changed_value_or_default_is_another_run(tmp_path):
    first = train(tmp_path, linear__widths="3")
    assert train(tmp_path, linear__widths=(3,)) == first
    with pytest.raises(OddlError, match=r"linear.widths is \(3,\) there and \(\) here"):
        train(tmp_path)
    faster = dataclasses.make_dataclass("Faster", [("rate", float, 0.5)], bases=(Linear,), frozen=True)
    parts.register_method("linear", linear, settings=faster)
    try:
        with pytest.raises(OddlError, match=r"linear.rate is 0.1 there and 0.5 here"):
            train(tmp_path, linear__widths="3")
    finally:
        parts.register_method("linear", linear, settings=Linear)


def warned_keys(method, data=DATA, config="custom", **changes):
    """The warnings come before the workdir is made, so a file in its place ends the run there."""
    config = get_config(config, {"method": method} | {key.replace("__", "."): v for key, v in changes.items()})
    with warnings.catch_warnings(record=True) as caught, pytest.raises(OSError):
        warnings.simplefilter("always")
        oddl_jax.train(config, __file__, data=data)
    return {str(warning.message).split()[0] for warning in caught if "has no effect" in str(warning.message)}


def test_a_setting_without_effect_draws_a_warning():
    changes = {"memory": 9, "expert__latents": 3, "expert__width": 5, "gate__ridge": 1.0, "mixture__threshold": 9.0}
    assert warned_keys("replay", **changes) == {"expert.latents", "gate.ridge", "mixture.threshold"}
    assert warned_keys("oddl_plus", **changes) == {"mixture.threshold", "expert.latents", "expert.width"}
    assert warned_keys("oddl_plus", **changes, mixture__experts="networks") == {"mixture.threshold"}
    assert warned_keys("ridge", linear__rate=1, stream__visits=2, stream__target="y") == {
        "linear.rate",
        "stream.visits",
        "stream.target",
    }
    assert warned_keys("ridge", None, "split_digits") == set()  # a config's own values are not the user's


def test_a_method_is_warned_about_the_sections_that_it_does_not_declare():
    parts.register_method("declared", parts.replay_learner, uses=["memory", "expert"])
    parts.register_method("undeclared", parts.replay_learner)
    changes = {"memory": 9, "expert__width": 5, "gate__ridge": 1.0}
    assert warned_keys("declared", **changes) == {"gate.ridge"}
    assert warned_keys("undeclared", **changes) == set()


METHOD_FILE = """
import dataclasses
import jax.numpy as jnp
from oddl_jax import parts

@dataclasses.dataclass(frozen=True)
class Settings:
    answer: int = parts.setting(0, "the class that is always given")

def build(config, spec, settings):
    predict = lambda live, x: parts.Prediction(jnp.zeros((len(x), spec.num_classes)).at[:, settings.answer].set(1))
    return parts.Learner(lambda key: parts.State(()), lambda live, batch: (live, parts.Info(False, {})), predict)

parts.register_method("constant", build, settings=Settings, about="never learns", uses=())
"""


@pytest.mark.slow
@pytest.mark.long
def test_a_method_file_from_the_command_line(tmp_path):
    (tmp_path / "constant.py").write_text(METHOD_FILE)
    np.save(tmp_path / "x.npy", np.zeros((2, 8, 8), np.uint8))
    method = f"--method={tmp_path}/constant.py"
    predict = ["predict", f"--workdir={tmp_path}/run", f"--data={tmp_path}/x.npy", f"--output={tmp_path}/p.csv"]

    def run(*arguments):
        return subprocess.run([*ODDL, *arguments], cwd=ROOT, capture_output=True, text=True)

    assert all(text in run("--help", method).stdout for text in ("constant.answer=0", "always given", "never learns"))
    trained = run("train", method, "--set=constant.answer=7", "--set=memory=5", f"--workdir={tmp_path}/run")
    assert "oddl: warning: memory has no effect on the method constant\n" in trained.stderr
    assert set(np.load(tmp_path / "run/predictions.npy")) == {7}
    assert "give its file as --method" in run(*predict).stderr
    assert run(*predict, method).returncode == 0 and "\n7," in (tmp_path / "p.csv").read_text()


def drift_learner(prediction_in_step):
    """It remembers the last label."""

    def factory(config, spec):
        def step(last, batch):
            return batch.y[-1], parts.Info(NO_SIGNAL, {}, prediction_in_step(last, batch))

        def predict(last, x):
            return parts.Prediction(jax.nn.one_hot(jnp.full(len(x), last), spec.num_classes))

        return parts.Learner(lambda key: parts.State(jnp.int32(0)), step, predict)

    return factory


def drift_results(name, workdir, y):
    config = get_config("drift", {"method": name})
    found = oddl_jax.train(config, workdir, data=(np.zeros((len(y), 1)), y), quiet=True)
    return found, np.load(workdir / "predictions.npy").tolist()


@pytest.mark.parametrize(
    "leak",
    [lambda last, batch: batch.y, lambda last, batch: jax.lax.scan(lambda _, y: (y, y), last, batch.y)[1]],
    ids=["plainly", "through a loop"],
)
@pytest.mark.core
def test_a_step_cannot_leak_a_label_into_its_score(leak, tmp_path):
    y = np.arange(40) % 2 + 1
    parts.register_method("honest", drift_learner(lambda last, batch: None), drift=True)
    parts.register_method("leaky", drift_learner(leak), drift=True)
    honest, expected = drift_results("honest", tmp_path / "honest", y)
    with pytest.warns(UserWarning, match="Info.prediction may depend on the batch's labels"):
        leaky, found = drift_results("leaky", tmp_path / "leaky", y)
    assert found == expected == [-1, *y[:-1]] and leaky["accuracy"] == honest["accuracy"] == 0


def test_a_repeated_workdir_is_not_silent(tmp_path, capsys):
    train(tmp_path / "b")
    assert oddl("report", f"--workdir={tmp_path}/a", f"--workdir={tmp_path}/b") == 0
    assert "--workdir was given 2 times" in capsys.readouterr().err
    assert results(tmp_path / "b")["method"] == "linear"


@pytest.mark.long
def test_a_mixture_of_built_in_parts_is_the_built_in_method(tmp_path):
    def build(config, spec):
        model = parts.expert_model(config, spec)
        built_in = parts.elbo_router(model)
        return parts.mixture_learner(
            config,
            spec,
            "oddl",
            model=model,
            rule=parts.classifier_discrepancy(config.mixture),
            policy=parts.keep_novel(),
            initialiser=parts.copy_nearest(model),
            router=built_in._replace(predict=lambda experts, x: built_in.predict(experts, x)._replace(affinity=None)),
        )

    parts.register_method("assembled", build)
    data = dict(zip(("x_train", "y_train", "x_test", "y_test"), (*blobs(), *blobs(rows=30, seed=1)), strict=True))
    changes = SMALL | {"stream.order": "split", "run.evaluations": 0}
    own, built_in = (
        oddl_jax.train(
            oddl_jax.get_config("custom", changes | {"method": name}), tmp_path / name, data=data, quiet=True
        )
        for name in ("assembled", "oddl_s2")
    )
    for key in ("expansions", "confusion_matrix", "accuracy_task_routed"):
        assert own[key] == built_in[key]


def test_an_expert_gives_its_features_and_its_latent_code():
    model = parts.expert_model(oddl_jax.get_config("custom", SMALL), parts.Spec((6,), 4))
    expert = model.observe(jax.jit(model.init)(jax.random.key(0)), parts.Batch(X[:50], Y[:50], Y[:50] >= 0))
    head = expert.params["classifier"]["params"]["head"]
    logits = model.features(expert, X[:5]) @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(logits, model.logits(expert, X[:5]), atol=1e-5)
    np.testing.assert_allclose(model.generate(expert, model.latents(expert, X[:5])), model.round_trip(expert, X[:5]))


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(oddl_jax.OddlError, match="built-in"):
        parts.register_method("derpp", print)
