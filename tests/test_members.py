"""Ensembles of a user's own members, and the gate as a part of a user's own learner."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL, blobs, oddl
from summing import PROBES, rows

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier, parts


def class_means(spec, **changes):
    """A member that is sums."""

    def learn(state, rows):
        by_class = rows.weights[:, None] * np.eye(spec.num_classes, dtype=np.float32)[rows.y]
        return {"sums": state["sums"] + by_class.T @ rows.x, "counts": state["counts"] + by_class.sum(0)}

    def scores(state, x, y=None, weights=0):
        left_out = np.zeros((len(x), spec.num_classes)) if y is None else weights[:, None] * np.eye(spec.num_classes)[y]
        means = (state["sums"] - left_out[..., None] * x[:, None]) / (state["counts"] - left_out + 1e-6)[..., None]
        return -jnp.square(x[:, None] - means).sum(2)

    def relabel(state, numbers):
        return jax.tree.map(lambda part: jax.nn.one_hot(numbers, len(numbers)).T @ part, state)

    editing = parts.MemberEditing(
        forget=lambda state, rows: learn(state, rows._replace(weights=-rows.weights)),
        relabel=relabel,
        merge=lambda state, other: jax.tree.map(jnp.add, state, other),
        emptied=lambda state: jax.tree.map(jnp.zeros_like, state),
    )
    member = parts.Member(
        name="means",
        solve=lambda state, sample: state,
        scores=scores,
        held_out=lambda state, rows: scores(state, *rows),
        init=lambda key: {"sums": jnp.zeros((spec.num_classes, spec.size)), "counts": jnp.zeros(spec.num_classes)},
        learn=learn,
        editing=editing,
    )
    return member._replace(**changes)


def noise(spec, calls):
    def scores(solution, x):
        jax.debug.callback(lambda: calls.append(1))
        return jnp.sin(1000 * x[:, :1] * (1 + np.arange(spec.num_classes)))

    return parts.Member("noise", lambda state, sample: (), scores, lambda solution, rows: scores(solution, rows.x))


def test_a_member_that_does_not_help_gets_no_weight_and_is_not_evaluated(own_method, tmp_path):
    calls = []
    name = own_method(lambda config, spec: parts.combined(config, spec, [noise(spec, calls), class_means(spec)]))
    (x, y), (test_x, test_y) = rows(1500), rows(500, seed=1)
    data = {"x_train": x, "y_train": y, "x_test": test_x, "y_test": test_y}
    config = oddl_jax.get_config("custom", {"method": name, "run.evaluations": 0})
    results = oddl_jax.train(config, tmp_path, data=data, quiet=True)
    assert results["member_weights"]["noise"] == 0 < results["member_weights"]["means"]
    assert results["accuracy_noise_alone"] < 35 and results["accuracy"] > results["accuracy_means_alone"] - 1 > 75
    assert json.loads((tmp_path / "results.json").read_text())["member_weights"] == results["member_weights"]
    assert f"{results['accuracy_noise_alone']:.2f}% alone, no weight" in oddl_jax.write_report(tmp_path).read_text()

    model = oddl_jax.load(tmp_path)
    model.predict(test_x)
    assert calls
    calls.clear()
    assert np.mean(model.predict(test_x) == test_y) * 100 == pytest.approx(results["accuracy"]) and not calls


def test_a_member_without_weight_still_counts_towards_novelty(own_method, tmp_path):
    def build(config, spec):
        plain = noise(spec, [])
        remote = plain._replace(scores=lambda solution, x: parts.Evidence(plain.scores(solution, x), x[:, 0]))
        remote = remote._replace(held_out=lambda solution, rows: remote.scores(solution, rows.x))
        return parts.combined(config, spec, [remote, class_means(spec)])

    x, y = rows(1500)
    run, new, output = tmp_path / "run", tmp_path / "new.npy", tmp_path / "out.csv"
    config = oddl_jax.get_config("custom", {"method": own_method(build), "run.evaluations": 0})
    data = {"x_train": x, "y_train": y, "x_test": x[:50], "y_test": y[:50]}
    assert oddl_jax.train(config, run, data=data, quiet=True)["member_weights"]["noise"] == 0
    np.save(new, x[:50])
    oddl("predict", f"--workdir={run}", f"--data={new}", f"--output={output}")
    written = np.genfromtxt(output, delimiter=",", names=True)["novelty"]
    np.testing.assert_allclose(written, oddl_jax.load(run).novelty(x[:50]), atol=1e-3)
    assert np.corrcoef(written, x[:50, 0])[0, 1] > 0.99


@pytest.mark.long
def test_an_ensemble_merges_and_forgets_exactly_when_all_its_members_can(own_method):
    def with_gate(**changes):
        def build(config, spec):
            members = [parts.gate_member(config, spec), class_means(spec, **changes), noise(spec, [])]
            return parts.combined(config, spec, members, sample_rows=3000)

        settings = {"gate.filters": 1, "gate.features": "yes"}
        return functools.partial(OnlineClassifier, own_method(build), settings=settings)

    x, y = rows(2300)
    able = with_gate()
    merged = oddl_jax.merge([able().fit(x[:1100], y[:1100]), able().fit(x[1100:], y[1100:])]).forget(x[:90], y[:90])
    np.testing.assert_allclose(
        merged.predict_proba(PROBES), able().fit(x[90:], y[90:]).predict_proba(PROBES), atol=0.01
    )
    with pytest.raises(OddlError, match="cannot forget rows"):
        with_gate(editing=None)().fit(x, y).forget(x[:1], y[:1])


@pytest.mark.parametrize(
    "members, message",
    [
        (lambda spec: [], "one or more"),
        (lambda spec: [class_means(spec)] * 2, "names differ"),
        (lambda spec: [class_means(spec, held_out=lambda state, rows: rows.x)], "member means must give 4 scores"),
    ],
)
def test_a_faulty_list_of_members_is_refused(own_method, members, message):
    name = own_method(lambda config, spec: parts.combined(config, spec, members(spec)))
    with pytest.raises(OddlError, match=message):
        OnlineClassifier(name).fit(*rows(50)).predict(PROBES)


def test_the_gate_raises_its_penalty_for_noisy_labels_unless_one_is_given():
    x, y = rows(1500, classes=2, width=30)
    y = np.where(np.random.default_rng(0).random(1500) < 0.5, np.roll(y, 1), y)
    chosen, given = (
        OnlineClassifier("ridge", settings={"gate.filters": 32} | more) for more in ({}, {"gate.ridge": 0.05})
    )
    assert (
        chosen.fit(x[:400], y[:400]).score(x[400:], y[400:])
        > given.fit(x[:400], y[:400]).score(x[400:], y[400:]) + 0.03
    )


def test_the_gate_in_separate_steps_gives_exact_leave_one_out_scores():
    x, y = rows(60)
    y = np.unique(y, return_inverse=True)[1].astype(np.int32)
    config = oddl_jax.get_config("custom", {"gate.filters": 1, "gate.ridge": 1e-4, "gate.features": "yes"})
    gate = parts.Gate(config.gate, parts.Spec(x.shape[1:], 4), batch_size=60)

    def solved(mask):
        state, _ = jax.jit(gate.receive)(gate.init(jax.random.key(0)), parts.Batch(x, y, mask))
        return gate.solve(gate.absorb(state, gate.plan(state)), parts.Batch(x, y, mask))

    readout, left_out = solved(np.ones(60, bool))
    without_first = gate.scores(solved(np.arange(60) > 0)[0], x[:1])
    # The correction for the classes' sizes stays that of all rows.
    np.testing.assert_allclose(left_out[0], without_first[0], rtol=0.1, atol=0.01)
    np.testing.assert_allclose(gate.probabilities(readout, left_out), jax.nn.softmax(8 * left_out), atol=1e-6)


@pytest.mark.long
def test_the_gate_routes_among_the_experts_of_another_mixture(own_method):
    def build(config, spec):
        model = parts.expert_model(config, spec)
        gate = parts.Gate(config.gate, spec, config.stream.batch_size)
        return parts.mixture_learner(config, spec, model=model, router=parts.gate_router(model, gate, 50, True))

    model = OnlineClassifier(own_method(build), settings=SMALL).fit(*blobs([0, 1]))
    assert model.score(*blobs([0, 1], seed=1)) > 0.95 and model.model_.num_experts > 1
