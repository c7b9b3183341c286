"""L2P: learning to prompt (Wang et al., CVPR 2022), without task boundaries and without a memory.

The encoder is frozen. A row's frozen features choose the prompts with the nearest keys from a pool, and the encoder
reads the row together with them. A row competes only with the classes of its batch, which stand in for its task's.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from oddl_jax.settings.fields import setting
from oddl_jax.settings.registry import register_method

if TYPE_CHECKING:
    from jax import Array

    from oddl_jax.parts import Batch, Expert, ExpertTrainState, Learner, Memory, Spec
    from oddl_jax.settings.config import Config


@dataclasses.dataclass(frozen=True)
class Settings:
    pool: int = setting(10, "prompts in the pool", low=1)
    chosen: int = setting(5, "prompts that a row chooses", low=1)
    length: int = setting(5, "tokens in a prompt", low=1)
    pull: float = setting(0.5, "weight of the loss that pulls the chosen keys towards their rows")

    def __post_init__(self) -> None:
        if self.chosen > self.pool:
            raise ValueError("a row cannot choose more prompts than the pool has")


def build(config: Config, spec: Spec, settings: Settings) -> Learner:
    import flax.linen as nn
    import jax
    import jax.numpy as jnp
    import optax

    from oddl_jax import parts

    def queries(x: Array) -> Array:
        return jnp.nan_to_num(x[:, spec.lies_in(spec.pretrained)])

    def nearest(keys: Array, x: Array) -> Any:
        """Eq. 3: the (N, chosen) cosines of each row's nearest keys, and their numbers."""
        return jax.lax.top_k(optax.cosine_similarity(queries(x)[:, None], keys, epsilon=1e-12), settings.chosen)

    class PromptPool(nn.Module):
        @nn.compact
        def __call__(self, x: Array, train: bool) -> Array:
            pool = self.param("pool", lambda key: parts.new_prompts(spec, key, (settings.pool, settings.length)))
            keys = self.param("keys", nn.initializers.normal(), (settings.pool, queries(x).shape[1]))
            _, chosen = nearest(keys, x)
            return parts.encoder_features(spec, x, prompts=jax.lax.collapse(pool[chosen], 1, 3))

    model = parts.expert_model(config, spec, backbone=PromptPool(), vae=False)

    def update(training: ExpertTrainState, key: Array, batch: Batch, memory: Memory) -> tuple[ExpertTrainState, Array]:
        is_in_batch = jnp.zeros(spec.num_classes, bool).at[batch.y].max(batch.mask)

        def loss(expert: Expert) -> tuple[Array, Expert]:
            """Eq. 5."""
            logits, expert = model.training_logits(expert, key, batch.x)
            of_labels = optax.softmax_cross_entropy_with_integer_labels(jnp.where(is_in_batch, logits, -1e4), batch.y)
            cosines, _ = nearest(expert.params["classifier"]["params"]["backbone"]["keys"], batch.x)
            return (of_labels + settings.pull * (1 - cosines).sum(1)).mean(where=batch.mask), expert

        return parts.gradient_step(model, training, loss)

    return parts.replay_learner(config.override({"memory": 1}), spec, model=model, update=update)


register_method(
    "l2p",
    build,
    settings=Settings,
    about="L2P: a pool of prompts for the encoder, no memory",
    labels=True,
    trains_encoder=True,
    uses=("expert.learning_rate", "expert.updates", "expert.average"),
)
