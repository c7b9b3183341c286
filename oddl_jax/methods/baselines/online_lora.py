"""Online-LoRA (Wei et al., WACV 2025): a new adapter at each plateau of the loss.

At a plateau the adapter is merged into the encoder, and a new one starts. Its weights are held near zero, each by its
importance for the few hardest rows so far. Those rows are also replayed at every step.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.parts import Batch, Learner, Spec
    from oddl_jax.settings.config import Config


@dataclasses.dataclass(frozen=True)
class Settings:
    rank: int = setting(4, "rank of an adapter", low=1, high=256)
    learning_rate: float = setting(2e-4, "Adam's step size")
    strength: float = setting(2000.0, "weight of the penalty on important weights")
    hard_rows: int = setting(4, "rows of highest loss that are kept", low=1)
    window: int = setting(5, "latest steps whose losses show a plateau", low=2)
    mean: float = setting(2.0, "at a plateau, their mean is below this")
    variance: float = setting(0.03, "at a plateau, their variance is below this")


class Live(NamedTuple):
    key: Array
    params: dict[str, Any]  # "adapters", "head" and "bias"
    optimizer: Any
    merged: Any  # the earlier adapters, as changes to the encoder's weights
    importance: Any  # Ω, like the adapters
    known: Array  # (C,) bool
    hard: Batch
    losses: Array  # (window,) infinite until so many steps have passed
    peak: Array  # the mean loss that must be exceeded before the next plateau; −inf once it has been
    plateaus: Array


def build(config: Config, spec: Spec, settings: Settings) -> Learner:
    import jax
    import jax.numpy as jnp
    import optax

    from oddl_jax import parts

    optimizer = optax.adam(settings.learning_rate)

    @jax.jit
    def init(key: Array) -> parts.State:
        adapters = parts.new_adapters(spec, key, settings.rank)
        head = jnp.zeros((spec.lies_in(spec.pretrained).sum(), spec.num_classes))
        params = {"adapters": adapters, "head": head, "bias": jnp.zeros(spec.num_classes)}
        live = Live(
            key=key,
            params=params,
            optimizer=optimizer.init(params),
            merged=parts.merged_adapters(adapters),
            importance=optax.tree.zeros_like(adapters),
            known=jnp.zeros(spec.num_classes, bool),
            hard=parts.empty_memory(settings.hard_rows, spec).rows,
            losses=jnp.full(settings.window, jnp.inf, jnp.float32),
            peak=jnp.float32(-jnp.inf),
            plateaus=jnp.int32(0),
        )
        return parts.State(live)

    def log_probabilities(params: Any, live: Live, x: Array) -> Array:
        features = parts.encoder_features(spec, x, adapters=params["adapters"], changes=live.merged)
        logits = jnp.matmul(features, params["head"], precision="highest") + params["bias"]
        return jax.nn.log_softmax(jnp.where(live.known, logits, -1e4))

    def step(live: Live, batch: Batch) -> tuple[Live, parts.Info]:
        live = live._replace(known=live.known.at[batch.y].max(batch.mask))
        rows = parts.join_batches(batch, live.hard)
        shares = jnp.concatenate([part.mask / jnp.maximum(part.mask.sum(), 1) for part in (batch, live.hard)])

        def objective(params: Any) -> tuple[Array, Array]:
            losses = -log_probabilities(params, live, rows.x)[jnp.arange(len(rows.y)), rows.y]
            squares = jax.tree.map(lambda omega, weight: omega * weight**2, live.importance, params["adapters"])
            return (shares * losses).sum() + settings.strength / 2 * optax.tree.sum(squares), losses

        gradients, row_losses = jax.grad(objective, has_aux=True)(live.params)
        changes, optimizer_state = optimizer.update(gradients, live.optimizer)
        _, hardest = jax.lax.top_k(jnp.where(rows.mask, row_losses, -1), settings.hard_rows)
        loss = (shares * row_losses).sum()
        losses = jnp.append(live.losses[1:], loss)
        live = live._replace(
            params=optax.apply_updates(live.params, changes),
            optimizer=optimizer_state,
            hard=jax.tree.map(lambda column: column[hardest], rows),
            losses=losses,
            peak=jnp.where(losses.mean() > live.peak, -jnp.inf, live.peak),
        )
        is_plateau = jnp.isinf(live.peak) & (losses.mean() < settings.mean) & (losses.var() < settings.variance)
        return live, parts.Info(is_plateau, {"loss": loss})

    @parts.jit
    def consolidated(live: Live) -> Live:
        def squared_gradients(x: Array) -> Any:
            gradients = jax.grad(lambda params: log_probabilities(params, live, x[None]).max())(live.params)
            return jax.tree.map(jnp.square, gradients["adapters"])

        by_row = jax.lax.map(squared_gradients, live.hard.x)
        fisher = jax.tree.map(lambda squares: jnp.average(squares, 0, live.hard.mask), by_row)
        plateaus = live.plateaus + 1
        fresh = parts.new_adapters(spec, jax.random.fold_in(live.key, plateaus), settings.rank)
        return live._replace(
            params=live.params | {"adapters": fresh},
            merged=optax.tree.add(live.merged, parts.merged_adapters(live.params["adapters"])),
            importance=optax.incremental_update(fisher, live.importance, 1 / plateaus),
            peak=live.losses.mean() + live.losses.std(),
            plateaus=plateaus,
        )

    def grow(state: parts.State) -> tuple[parts.State, dict[str, Any]]:
        return parts.State(consolidated(state.live)), {"plateaus": int(state.live.plateaus) + 1}

    def predict(live: Live, x: Array) -> parts.Prediction:
        return parts.Prediction(jnp.exp(log_probabilities(live.params, live, x)))

    return parts.Learner(init, step, predict, grow=grow)


register_method(
    "online_lora",
    build,
    settings=Settings,
    about="Online-LoRA: a new adapter at each plateau of the loss",
    labels=True,
    trains_encoder=True,
    uses=(),
)
