"""The growing mixture of experts: when it adds, resumes and discards one, and what each learns."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FEATURES, SMALL, assert_same, blobs, small_config

import oddl_jax
from oddl_jax import OddlError, OnlineClassifier, parts

SPEC = parts.Spec((FEATURES,), 16)


def scan(learner, x, y, state=None):
    state = state or learner.init(jax.random.PRNGKey(0))
    return parts.scan_learner(learner, state, parts.make_batches(x, y, 10))[0]


def accuracy(learner, state, tasks):
    x, y = blobs(tasks, 100, seed=5)
    return np.mean(jax.jit(learner.predict)(learner.readout(state), x).answers == y)


def every(rows, traces=None):
    """A rule that adds an expert after each `rows` rows, and notes in `traces` whenever it is compiled."""
    traces = [] if traces is None else traces

    def watch(count, active, batch, memory):
        traces.append("watch")
        return count + batch.mask.sum(), parts.Watch(review=count + batch.mask.sum() >= rows)

    def decide(count, context):
        traces.append("decide")
        return count, parts.Verdict(True, 0.0)

    return parts.ExpansionRule(lambda: jnp.int32(0), watch, decide)


def events_of(config, workdir, data):
    """What the mixture did, as a run logs it, and the run's results."""
    results = oddl_jax.train(config.override({"run.evaluations": 0}), workdir, data=data, quiet=True)
    logged = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [line for line in logged if "event" in line], results


def fitted(x, y, **changes):
    return OnlineClassifier("oddl_plus", settings=SMALL | {"mixture.experts": "networks"} | changes).fit(x, y)


@pytest.mark.long
def test_frozen_experts_never_change_and_traces_are_logarithmic():
    traces, (x, y) = [], blobs()
    learner = parts.mixture_learner(small_config("oddl_s2"), SPEC, rule=every(50, traces))
    state = scan(learner, x[:50], y[:50])
    first, watches = jax.tree.map(np.array, state.frozen[0]), traces.count("watch")
    state = scan(learner, x[50:], y[50:], state)
    assert len(state.frozen) == 18
    assert_same(state.frozen[0], first)
    assert traces.count("watch") == watches
    assert traces.count("decide") == 3  # stacks of 8, 16 and 32


@pytest.mark.long
def test_the_mixture_remembers_what_fine_tuning_forgets():
    scores = {}
    for method in ("oddl_s2", "finetune"):
        learner = parts.make_learner(small_config(method), SPEC)
        scores[method] = accuracy(learner, scan(learner, *blobs(rows=600)), [0, 1, 2])
    assert scores["oddl_s2"] > 0.9 > scores["finetune"]


@pytest.mark.long
def test_eq_32_picks_an_earlier_expert_when_its_task_returns():
    config, (x, y) = small_config("oddl_s2"), blobs([0, 1, 0], 400)
    nearest = parts.copy_nearest(parts.expert_model(config, SPEC))
    learner = parts.mixture_learner(config, SPEC, rule=every(400), initialiser=nearest)
    rows = np.r_[:750, 800:850]  # the second expert's last rows are of task 0 again
    first, _, newest = learner.experts.members(scan(learner, x[rows], y[rows]))
    assert_same(newest.params, first.params)


@pytest.mark.long
def test_cached_outputs_equal_fresh_ones():
    learner, (x, y) = parts.make_learner(small_config("oddl_s", mixture__threshold=100.0), SPEC), blobs()
    state = scan(learner, x[:500], y[:500])
    (frozen,) = state.frozen
    fresh = learner.experts.model.classify(frozen.expert, state.live.memory.x)
    np.testing.assert_array_equal(state.cache.outputs.frozen[0], fresh)


@pytest.mark.long
def test_selection_keeps_the_highest_scores():
    learner, (x, y) = parts.make_learner(small_config("oddl_s", mixture__threshold=100.0), SPEC), blobs()
    before = scan(learner, x[:400], y[:400]).live
    after, _ = jax.jit(learner.step)(before, parts.Batch(x[400:410], y[400:410], np.ones(10, bool)))
    replaced = np.flatnonzero(after.memory.arrival != before.memory.arrival)
    assert set(replaced) == set(np.argsort(np.asarray(before.policy.scores))[:10])


@pytest.mark.long
def test_the_budget_discards_one_of_the_closest_pair():
    learner = parts.mixture_learner(small_config("oddl_s2", mixture__max_experts=4), SPEC, rule=every(400))
    state = scan(learner, *blobs([0, 1, 1, 2], 400))
    assert [int(entry.expert.class_rows.argmax()) // 2 for entry in state.frozen] == [0, 1, 2]
    assert learner.num_experts(state) == 4 and accuracy(learner, state, [0, 1, 2]) > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.long
@pytest.mark.thorough("1", "2")
def test_description_length_finds_each_task_under_any_numbering_and_resumes_old_ones(seed, tmp_path):
    x, y = blobs([0, 1, 2, 0, 1], 410, seed)
    renumbered = np.random.default_rng(seed).permutation(16)[y]
    events, results = events_of(small_config("oddl_plus", seed=seed), tmp_path, (x, renumbered))
    found = [(line["event"], line.get("expert")) for line in events]
    assert found == [("expansion", None), ("expansion", None), ("resume", 0), ("resume", 1)]
    assert all(0 < row - true <= 150 for row, true in zip(results["expansions"], (410, 820), strict=True))
    assert results["num_experts"] == 3


@pytest.mark.long
@pytest.mark.thorough
def test_overfitting_a_small_memory_is_no_shift():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4000, FEATURES)), rng.integers(0, 10, 4000)
    assert fitted(x, y, **{"expert.updates": 20}).model_.expansions == []


@pytest.mark.long
def test_a_change_of_labels_alone_is_a_shift():
    x, y = blobs([0, 0], 600)
    assert len(fitted(x, np.concatenate([y[:600], 1 - y[600:]])).model_.expansions) == 1


@pytest.mark.long
def test_a_shift_to_simpler_data_is_noticed_without_labels(tmp_path):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.integers(0, 256, (600, 6, 6, 1)), rng.integers(0, 20, (400, 6, 6, 1))]).astype(np.uint8)
    _, results = events_of(small_config("oddl_plus", stream__labelled=False), tmp_path, {"x_train": x})
    assert results["expansions"] == [700]


@pytest.mark.long
def test_held_out_rows_never_reach_an_expert_and_count_against_the_memory():
    live = scan(parts.make_learner(small_config("oddl_plus", memory=400), SPEC), *blobs([0], 280)).live
    learned, held = live.memory, live.router.withheld
    assert learned.capacity + held.capacity == 400 and learned.size + held.size == 280 and held.size > 10
    assert not set(learned.x[: learned.size, 0].tolist()) & set(held.x[: held.size, 0].tolist())


@pytest.mark.long
def test_the_gate_forgets_nothing_and_serves_rare_classes():
    x, y = blobs(range(8), 400)
    kept = (y % 2 == 0) | (np.arange(len(y)) % 20 == 0)
    model = OnlineClassifier("ridge", settings={"gate.filters": 32}).fit(x[kept], y[kept])
    assert model.score(*blobs(range(8), 100, seed=5)) > 0.93


@pytest.mark.long
def test_new_classes_get_room_at_any_time():
    model = fitted(*blobs([0, 1], 400)).partial_fit(*blobs([2], 400))
    assert len(model.classes_) == 6 and model.score(*blobs([0, 1, 2], 100, seed=5)) > 0.95


def test_a_non_finite_loss_is_reported():
    with pytest.raises(OddlError, match="loss is not finite"):
        OnlineClassifier("replay", settings={"expert.width": 16, "expert.learning_rate": 1e30}).fit(*blobs())
