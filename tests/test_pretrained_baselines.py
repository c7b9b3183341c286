"""L2P and Online-LoRA against their papers' formulas, and the public parts that they are built from."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.metrics.pairwise import cosine_similarity
from tiny_bert import WIDTH, reviews, spec_of

from oddl_jax import get_config, load_encoder, parts
from oddl_jax.encoders.trainable import TrainableEncoder

KEY = jax.random.PRNGKey(0)


@pytest.fixture(scope="module")
def rows(bert):
    """A spec with three classes, and a batch with two of them."""
    encoder = TrainableEncoder(load_encoder(bert, precision="float32"), 16)
    x = jnp.asarray(encoder.encode(reviews(["film"], 6)[0]).features)
    return dataclasses.replace(spec_of(encoder), num_classes=3), parts.Batch(x, jnp.arange(6) % 2, jnp.ones(6, bool))


def randomised(tree, scale=0.2):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: jnp.asarray(rng.normal(0, scale, leaf.shape), jnp.float32), tree)


@pytest.mark.core
def test_the_encoders_weights_are_arguments_and_not_constants(rows, monkeypatch):
    spec, batch = rows
    shapes = sorted(leaf.shape for leaf in jax.tree.leaves(spec.encoder.weights))
    passed = []
    evaluate = jax.core.eval_jaxpr
    monkeypatch.setattr(jax.core, "eval_jaxpr", lambda *arguments: passed.extend(arguments[1]) or evaluate(*arguments))
    encode = parts.jit(lambda x: parts.encoder_features(spec, x))
    encode(batch.x)
    features = encode(batch.x)  # a second trace would list each weight again
    np.testing.assert_allclose(features / np.sqrt(WIDTH), batch.x[:, :WIDTH], atol=2e-5)
    traced = [constant.shape for constant in passed if isinstance(constant, jax.core.Tracer)]
    assert sorted(traced) == shapes


@pytest.mark.long
def test_the_loss_of_l2p_is_that_of_its_equation_5(rows):
    spec, batch = rows
    settings = {"method": "l2p", "l2p.pool": 4, "l2p.chosen": 2, "l2p.length": 3, "expert.updates": 1}
    learner = parts.make_learner(get_config("custom", settings), spec)
    live = learner.init(KEY).live
    expert = live.trainee.expert.replace(params=randomised(live.trainee.expert.params), known=jnp.ones(3, bool))
    _, info = jax.jit(learner.step)(live._replace(trainee=live.trainee._replace(expert=expert)), batch)

    weights = jax.tree.map(np.float64, expert.params["classifier"]["params"])
    pool = weights.pop("backbone")
    (head,) = weights.values()
    cosines = cosine_similarity(np.float64(batch.x[:, :WIDTH]), pool["keys"])
    chosen = np.argsort(-cosines)[:, :2]
    features = parts.encoder_features(spec, batch.x, prompts=jnp.asarray(pool["pool"][chosen].reshape(6, 6, WIDTH)))
    in_batch = (np.float64(features) @ head["kernel"] + head["bias"])[:, :2]
    losses = -log_softmax(in_batch, 1)[np.arange(6), batch.y] + 0.5 * (1 - np.take_along_axis(cosines, chosen, 1)).sum(
        1
    )
    assert info.metrics["loss"] == pytest.approx(losses.mean(), rel=1e-4)


@pytest.mark.long
def test_online_lora_keeps_the_hardest_rows_and_merges_its_adapter_at_a_plateau(rows):
    spec, batch = rows
    settings = {"method": "online_lora", "online_lora.learning_rate": 0, "online_lora.window": 3}
    learner = parts.make_learner(get_config("custom", settings | {"online_lora.mean": 100}), spec)
    step, predict = jax.jit(learner.step), jax.jit(learner.predict)
    live = learner.init(KEY).live
    live, info = step(live._replace(params=randomised(live.params)), batch)
    probabilities = predict(live, batch.x).probabilities
    losses = -np.log(np.float64(probabilities)[np.arange(6), batch.y])
    assert info.metrics["loss"] == pytest.approx(losses.mean(), rel=1e-4)
    np.testing.assert_array_equal(live.hard.x, batch.x[np.argsort(-losses)[:4]])

    signals = []
    while len(signals) < 10 and not info.signal:
        live, info = step(live, batch)
        signals.append(bool(info.signal))
    assert signals[-1] and len(signals) >= 2 and np.var(live.losses) < 0.03
    grown = learner.grow(parts.State(live))[0].live
    np.testing.assert_allclose(predict(grown, batch.x).probabilities, probabilities, atol=1e-4)
    assert not step(grown, batch)[1].signal  # the loss must rise before the next plateau

    @jax.jit
    @jax.grad
    def slopes(adapters, x):
        return jnp.log(learner.predict(live._replace(params=live.params | {"adapters": adapters}), x[None])[0].max())

    by_row = [slopes(live.params["adapters"], x) for x in live.hard.x]
    fisher = jax.tree.map(lambda *leaves: np.square(np.float64(leaves)).mean(0), *by_row)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=2e-3, atol=1e-8), grown.importance, fisher)
