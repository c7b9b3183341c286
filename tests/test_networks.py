import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oddl_jax import parts
from oddl_jax.networks import convolution
from oddl_jax.networks.convolution import loop_safe_convolution, plain_convolution
from oddl_jax.parts import Batch, ExpertModel, ExpertSettings, ResNet18, Spec, augment

KEY = jax.random.PRNGKey(0)


@pytest.mark.parametrize("as_products", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(10, 6), (7, 5), (4, 3), (1, 1)])
def test_loop_safe_convolution_and_its_gradients_equal_the_plain_ones(stride, size, as_products, monkeypatch):
    monkeypatch.setattr(convolution, "PREFERS_PRODUCTS", as_products)
    monkeypatch.setattr(convolution, "FEW_CHANNELS", 2)
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, *size, 3)).astype("f"), rng.normal(size=(3, 3, 3, 4)).astype("f")
    ours, plain = (
        jax.jit(jax.value_and_grad(lambda x, k, f=f: jnp.sin(f(x, k, stride)).sum(), (0, 1)))(x, kernel)
        for f in (loop_safe_convolution, plain_convolution)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, plain)


@pytest.mark.parametrize(("width", "parameters"), [(64, 11_173_962), (20, 1_094_750)])
def test_resnet18_has_the_usual_number_of_parameters(width, parameters):
    model = ExpertModel(ExpertSettings(), Spec((32, 32, 3), 10), classifier=True, vae=False, backbone=ResNet18(width))
    assert sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(model.init, KEY).params)) == parameters


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"classifier": "resnet18", "width": 4, "vae": "conv", "vae_width": 4, "augment": True, "distillation": 0.5},
        {"width": 16, "vae_width": 8, "importance_samples": 5, "likelihood": "squared_error", "bfloat16": True},
    ],
    ids=["convolutional", "iwae"],
)
def test_an_expert_learns_and_no_example_affects_another(settings):
    model = ExpertModel(ExpertSettings(latents=2, **settings), Spec((10, 12, 3), 2), classifier=True, vae=True)
    y = np.arange(8, dtype=np.int32) % 2
    x = (np.random.default_rng(0).integers(0, 60, (8, 10, 12, 3)) + 190 * np.eye(3)[y][:, None, None]).astype(np.uint8)
    batch = Batch(x, y, np.ones(8, bool))
    before = jax.jit(lambda: model.observe(model.init(KEY), batch))()
    training = parts.start_training(model, before)
    step = jax.jit(lambda training, key: parts.train_step(model, training, key, batch)[0])
    for key in jax.random.split(KEY, 40):
        training = step(training, key)
    after = training.best
    outputs = jax.jit(lambda expert, x: (model.log_probabilities(expert, x), model.elbo(expert, x)))
    classes, elbos = outputs(after, x)
    assert (classes.argmax(1) == y).all()
    assert elbos.mean() > outputs(before, x)[1].mean() + 1
    among_others = outputs(after, np.concatenate([x[:1], 255 - x[1:]]))
    np.testing.assert_allclose(among_others[0][0], classes[0], atol=1e-5)
    np.testing.assert_allclose(among_others[1][0], elbos[0], rtol=1e-6)


def test_augmentation_shifts_by_at_most_an_eighth():
    images = jnp.zeros((200, 16, 16, 1)).at[:, 8, 4].set(1)
    _, rows, columns, _ = np.nonzero(np.asarray(augment(KEY, images, mirror=False)))
    assert (set(rows), set(columns)) == ({6, 7, 8, 9, 10}, {2, 3, 4, 5, 6})


def test_the_reservoir_is_uniform_and_keeps_rows_with_their_labels_and_extras():
    def fill(key):
        def offer(stored, step):
            rows = 10 * step + jnp.arange(10)
            batch = Batch(1.0 * rows[:, None], rows, rows < 95)
            return parts.reservoir_update(stored, jax.random.fold_in(key, step), batch, {"twice": 2 * rows}), None

        return jax.lax.scan(offer, parts.empty_memory(5, Spec((1,), 100), {"twice": 0}), jnp.arange(10))[0]

    kept = jax.vmap(fill)(jax.random.split(KEY, 4000))
    np.testing.assert_array_equal(kept.x[..., 0], kept.y)
    np.testing.assert_array_equal(kept.extras["twice"], 2 * kept.y)
    np.testing.assert_allclose(np.bincount(np.ravel(kept.y)) / 4000, np.full(95, 5 / 95), atol=0.015)


def test_memory_fills_free_slots_then_evicts_the_least_worthy():
    def offer(stored, labels, mask):
        batch = Batch(jnp.zeros((3, 1)), jnp.array(labels), jnp.array(mask, bool))
        return parts.priority_update(stored, batch, jnp.array([5.0, 1, 7, 3]))

    stored = offer(parts.empty_memory(4, Spec((1,), 9)), [1, 2, 3], [1, 1, 1])
    assert offer(stored, [4, 5, 6], [1, 0, 1]).y.tolist() == [1, 6, 3, 4]
