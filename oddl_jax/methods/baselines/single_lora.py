"""One adapter on a pretrained encoder for the whole stream, after SinglePrompt (arXiv 2604.04420).

Its logits are cosines, so no class can win by the length of its weights. A row competes only with the classes of its
own update, so new classes do not push the old ones' outputs down. It has no memory.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.experts.adapters import Adapter
    from oddl_jax.parts import Batch, Learner, Spec
    from oddl_jax.settings.config import Config

TEMPERATURE = 0.1
PROTOTYPE_FLOOR = 0.01  # keeps the gradient finite at a new class's weights, which are zero
_USES = [f"adapter.{name}" for name in ("rank", "learning_rate", "minibatch", "average", "window")]


def cosine_head(adapter: Adapter, features: Array) -> Array:
    import jax.numpy as jnp

    prototypes = adapter.head / jnp.sqrt(jnp.square(adapter.head).sum(0) + PROTOTYPE_FLOOR)
    return features @ prototypes / jnp.sqrt(jnp.square(features).sum(1, keepdims=True) + 1e-12) / TEMPERATURE


def build(config: Config, spec: Spec) -> Learner:
    import jax
    import jax.numpy as jnp

    from oddl_jax import parts
    from oddl_jax.core.memory import append
    from oddl_jax.experts.adapters import AdapterModel
    from oddl_jax.kernels import trees

    model = AdapterModel(config.adapter, spec, cosine_head)
    window = config.adapter.window

    @jax.jit
    def init(key: Array) -> parts.State:
        waiting = parts.empty_memory(window + config.stream.batch_size - 1, spec)
        training = model.start_training(model.init(key))
        return parts.State({"training": training, "waiting": waiting, "known": jnp.zeros(spec.num_classes, bool)})

    def step(live: dict[str, Any], batch: Batch) -> tuple[dict[str, Any], parts.Info]:
        waiting = append(live["waiting"], batch)
        known = live["known"].at[batch.y].max(batch.mask)
        return live | {"waiting": waiting, "known": known}, parts.Info(waiting.offered >= window, {})

    def grow(state: parts.State) -> tuple[parts.State, dict[str, Any]]:
        live = state.live
        training, loss = model.train(live["training"], live["waiting"].rows, rivals=None)
        return parts.State(live | {"training": training, "waiting": live["waiting"].cleared()}), {"loss": loss}

    def readout(state: parts.State) -> tuple:
        live = grow(state)[0].live
        return trees.repeat(live["training"].average, 1), live["known"]

    def predict(solved: tuple, x: Array) -> parts.Prediction:
        adapters, known = solved
        logits = model.logits(adapters, jnp.zeros(len(x), jnp.int32), x)
        return parts.Prediction(jax.nn.softmax(logits, where=known))

    return parts.Learner(init, step, predict, readout, grow)


register_method(
    "single_lora",
    build,
    about="one adapter on the encoder, with cosine logits",
    labels=True,
    trains_encoder=True,
    uses=_USES,
)
