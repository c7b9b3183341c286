import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FEATURES, assert_same, blobs, feed, small_config, start

from oddl_jax import OddlError, parts
from oddl_jax.methods.oddl import initialisers, mixture
from oddl_jax.model.predictor import Predictor
from oddl_jax.model.resizing import room_for
from oddl_jax.model.trainer import Trainer


def accuracy(trainer, tasks):
    x, y = blobs(tasks, 100, seed=5)
    return (Predictor(trainer).predict(x).probabilities.argmax(1) == y).mean()


def every(rows):
    def watch(count, active, batch, memory):
        return count + batch.mask.sum(), parts.Watch(review=count + batch.mask.sum() >= rows)

    return parts.ExpansionRule(lambda: jnp.int32(0), watch, lambda count, scene: (count, parts.Verdict(True, 0.0)))


def forked(config, **replacements):
    learner = parts.mixture_learner(config, parts.Spec((FEATURES,), 16), **replacements)
    return Trainer.start(config, parts.Spec((FEATURES,), 16), learner)


def test_frozen_experts_never_change_and_traces_are_logarithmic(monkeypatch):
    traces = []
    for name in ("step", "_review"):
        original = getattr(mixture._Mixture, name)
        monkeypatch.setattr(
            mixture._Mixture, name, lambda *args, f=original, name=name: traces.append(name) or f(*args)
        )
    trainer, (x, y) = forked(small_config("oddl_s2"), rule=every(50)), blobs()
    feed(trainer, x[:50], y[:50])
    first, step_traces = jax.tree.map(np.array, trainer.state.frozen[0]), traces.count("step")
    feed(trainer, x[50:], y[50:])
    assert trainer.expansions == list(range(50, 901, 50))
    assert_same(trainer.state.frozen[0], first)
    assert traces.count("step") == step_traces
    assert traces.count("_review") == 3  # stacks of 8, 16 and 32


def test_the_mixture_remembers_what_fine_tuning_forgets():
    scores = {}
    for method in ("oddl_s2", "finetune"):
        trainer = start(small_config(method))
        feed(trainer, *blobs(rows=600))
        scores[method] = accuracy(trainer, [0, 1, 2])
    assert scores["oddl_s2"] > 0.9 > scores["finetune"]


def test_eq_32_picks_an_earlier_expert_when_its_task_returns():
    config, (x, y) = small_config("oddl_s2"), blobs([0, 1, 0], 400)
    nearest = initialisers.copy_nearest(parts.expert_model(config, parts.Spec((FEATURES,), 16)))
    trainer = forked(config, rule=every(400), initialiser=nearest)
    rows = np.r_[:750, 800:850]  # the second expert's last rows are of task 0 again
    feed(trainer, x[rows], y[rows])
    assert len(trainer.state.frozen) == 2
    assert_same(trainer.state.live.trainee.expert.params, trainer.state.frozen[0].expert.params)


def test_cached_outputs_equal_fresh_ones():
    trainer = start(small_config("oddl_s", mixture__threshold=100.0))
    x, y = blobs()
    reviews = [step for step in feed(trainer, x[:500], y[:500]) if step.notes]
    state, model = trainer.state, trainer.learner.experts.model
    assert len(reviews) > 10 and len(state.frozen) == 1
    np.testing.assert_array_equal(
        state.cache.outputs.frozen[0], model.classify(state.frozen[0].expert, state.live.memory.x)
    )


def test_selection_keeps_the_highest_scores():
    trainer = start(small_config("oddl_s", mixture__threshold=100.0))
    x, y = blobs()
    feed(trainer, x[:400], y[:400])
    scores, arrival = np.array(trainer.state.live.policy.scores), np.array(trainer.state.live.memory.arrival)
    feed(trainer, x[400:410], y[400:410])
    assert set(np.flatnonzero(trainer.state.live.memory.arrival != arrival)) == set(np.argsort(scores)[:10])


def test_the_budget_discards_one_of_the_closest_pair():
    trainer = forked(small_config("oddl_s2", mixture__max_experts=4), rule=every(400))
    notes = [step.notes for step in feed(trainer, *blobs([0, 1, 1, 2], 400)) if step.notes]
    assert notes[-1]["discarded"] in (1, 2)
    assert len(Predictor(trainer).experts.members) == 4
    assert accuracy(trainer, [0, 1, 2]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_description_length_finds_each_task_under_any_numbering_and_resumes_old_ones(seed):
    x, y = blobs([0, 1, 2, 0, 1], 410, seed)
    trainer = start(small_config("oddl_plus", seed=seed))
    progress = feed(trainer, x, np.random.default_rng(seed).permutation(16).astype(np.int32)[y])
    events = [(step.notes["event"], step.notes.get("expert")) for step in progress if "event" in step.notes]
    assert events == [("expansion", None), ("expansion", None), ("resume", 0), ("resume", 1)]
    assert all(0 < found - true <= 150 for found, true in zip(trainer.expansions, (410, 820), strict=True))
    assert len(Predictor(trainer).experts.members) == 3


@pytest.mark.long
def test_overfitting_a_small_memory_is_no_shift():
    rng = np.random.default_rng(0)
    trainer = start(small_config("oddl_plus", expert__updates=20))
    feed(trainer, rng.normal(size=(4000, FEATURES)).astype("f"), rng.integers(0, 10, 4000, np.int32))
    assert trainer.expansions == []


def test_a_change_of_labels_alone_is_a_shift():
    x, y = blobs([0, 0], 600)
    trainer = start(small_config("oddl_plus"))
    feed(trainer, x, np.concatenate([y[:600], 1 - y[600:]]))
    assert len(trainer.expansions) == 1


def test_a_shift_to_simpler_data_is_noticed_without_labels():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.integers(0, 256, (600, 6, 6, 1)), rng.integers(0, 20, (400, 6, 6, 1))]).astype(np.uint8)
    trainer = start(small_config("oddl_plus"), classes=0, shape=(6, 6, 1))
    feed(trainer, x, np.zeros(1000, np.int32))
    assert trainer.expansions == [700]


def test_held_out_rows_never_reach_an_expert_and_count_against_the_memory():
    trainer = start(small_config("oddl_plus", memory=400))
    feed(trainer, *blobs([0], 280))
    learned, held = trainer.state.live.memory, trainer.state.live.router.withheld
    assert learned.capacity + held.capacity == 400 and learned.size + held.size == 280 and held.size > 10
    assert not set(learned.x[: learned.size, 0].tolist()) & set(held.x[: held.size, 0].tolist())


def test_the_gate_forgets_nothing_and_serves_rare_classes():
    x, y = blobs(range(8), 400)
    kept = (y % 2 == 0) | (np.arange(len(y)) % 20 == 0)
    trainer = start(small_config("ridge", gate__filters=32))
    feed(trainer, x[kept], y[kept])
    assert accuracy(trainer, range(8)) > 0.93


@pytest.mark.long
def test_new_classes_get_room_at_any_time():
    assert [room_for(classes) for classes in (1, 4, 5, 16, 17, 65, 500)] == [4, 4, 16, 16, 64, 128, 512]
    trainer = start(small_config("oddl_plus"), classes=4)
    feed(trainer, *blobs(rows=400))
    assert trainer.spec.num_classes == 16 and accuracy(trainer, [0, 1, 2]) > 0.95


def test_a_non_finite_loss_is_reported():
    with pytest.raises(OddlError, match="loss is not finite"):
        feed(start(small_config("replay", expert__learning_rate=1e30)), *blobs())
