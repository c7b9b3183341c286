"""The stream's pretrained encoder as a network that can be trained: with adapters, prompts or other weights."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.encoders.transformer import ADAPTER_SCALE
from oddl_jax.errors import OddlError
from oddl_jax.experts import blocks
from oddl_jax.kernels.precise import matmul

TUNINGS = ("adapters", "last", "whole")
# Adam's steps have the size of its learning rate. Pretrained weights need far smaller ones than a new head does.
PRETRAINED_STEP = 0.03
_WITHOUT_ADAPTER = ("key", "patches")
Weights = dict[str, Any]


def _head_inputs(features: Array) -> Array:
    """(N, K, F) -> (N, K × F), scaled to a mean square of 1, whichever encoder they come from."""
    length = jnp.sqrt(jnp.square(features).sum(-1, keepdims=True) + 1e-12)
    return (math.sqrt(features.shape[-1]) * features / length).reshape(len(features), -1)


def require_encoder(spec: Spec) -> None:
    if spec.encoder is None:
        raise OddlError(
            "these rows carry no inputs for a pretrained encoder. Give train or the estimator an encoder, and "
            "register a method of your own with trains_encoder=True"
        )


def new_adapters(spec: Spec, key: Array, rank: int) -> Weights:
    """Makes low-rank adapters (LoRA) for the stream's encoder, which leave it as it is.

    Every linear map gets one, except for the attention's keys and the embedding of patches.

    Args:
      spec: that of a method registered with `trains_encoder=True`.
      key: a random key, used once.
      rank: the rank of each adapter.

    Returns:
      A pytree with a random matrix "down" (rank, inputs) and a zero matrix "up" (rank, outputs) for each map.
    """
    require_encoder(spec)
    weights = sorted(traverse_util.flatten_dict(spec.encoder.weights).items())
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(len(weights)))

    @functools.cache  # a draw of its own for each map would take seconds to compile
    def draws(fan_in: int) -> Array:
        return jax.vmap(lambda key: jax.random.uniform(key, (rank, fan_in), minval=-1))(keys)

    adapters = {}
    for index, (path, kernel) in enumerate(weights):
        *owner, name = path
        if name != "kernel" or kernel.ndim != 2 or owner[-1] in _WITHOUT_ADAPTER:
            continue
        fan_in, fan_out = kernel.shape
        adapters[*owner, "down"] = draws(fan_in)[index] / math.sqrt(fan_in)
        adapters[*owner, "up"] = jnp.zeros((rank, fan_out))
    return traverse_util.unflatten_dict(adapters)


def merged_adapters(adapters: Weights) -> Weights:
    """Multiplies adapters out, so that several can be added up.

    Args:
      adapters: a pytree like one from `new_adapters`.

    Returns:
      The `changes` that have the same effect in `encoder_features`.
    """
    if isinstance(adapters.get("up"), dict | None):  # a layer has a map named "up" too
        return {name: merged_adapters(inner) for name, inner in adapters.items()}
    return {"kernel": ADAPTER_SCALE * matmul(adapters["down"].T, adapters["up"])}


def new_prompts(spec: Spec, key: Array, shape: tuple[int, ...]) -> Array:
    """Makes prompts for the stream's encoder: tokens whose embeddings are learned.

    Args:
      spec: that of a method registered with `trains_encoder=True`. Its encoder must be a transformer.
      key: a random key, used once.
      shape: how many tokens to make, such as (prompts in a pool, tokens in each).

    Returns:
      (*shape, width) values, uniform between −1 and 1.
    """
    require_encoder(spec)
    module = spec.encoder.frozen.model.module
    if not hasattr(module, "layout"):
        raise OddlError(f"prompts need a transformer, and {spec.encoder.identity['name']} is not one")
    return jax.random.uniform(key, (*shape, module.layout.width), minval=-1)


def encoder_features(
    spec: Spec,
    x: Array,
    *,
    adapters: Weights | None = None,
    changes: Weights | None = None,
    prompts: Array | None = None,
) -> Array:
    """Runs the stream's encoder on the tokens or pixels that rows carry. It can be differentiated.

    A row without any, such as one that a VAE has generated, gets the frozen features that it holds.

    Args:
      spec: that of a method registered with `trains_encoder=True`.
      x: (N, *spec.shape) raw rows.
      adapters: a pytree like one from `new_adapters`.
      changes: what to add to some of the pretrained weights, as a part of the pytree `spec.encoder.weights`.
      prompts: (N, P, width) further tokens for each row, as from `new_prompts`. They are not pooled.

    Returns:
      (N, F) features with a mean square of 1. Those of a table's several text columns are concatenated.
    """
    require_encoder(spec)
    weights = traverse_util.flatten_dict(spec.encoder.weights)
    for path, change in traverse_util.flatten_dict(spec.encoder.scaled(changes or {})).items():
        weights[path] = weights[path] + change
    inputs = blocks.inputs_of(spec, x)

    def of_block(slots: Array) -> Array:
        own_prompts = [] if prompts is None else [blocks.take(prompts, slots).repeat(len(spec.inputs), 0)]
        changed = traverse_util.unflatten_dict(weights)
        return block_features(spec, blocks.take(inputs, slots), adapters or {}, changed, *own_prompts)

    frozen = _head_inputs(jnp.stack([x[:, start:stop] for start, stop in spec.pretrained], 1))
    has_input = spec.encoder.inputs.lengths(inputs) > 0
    return jnp.where(has_input[:, None], blocks.map_blocks(spec, of_block, inputs), frozen)


def block_features(spec: Spec, inputs: Array, adapters: Weights, weights: Weights, *prompts: Array) -> Array:
    """One block (R, K, size) -> (R, K × F)."""
    variables = {"params": weights, "adapters": spec.encoder.scaled(adapters)}
    return _head_inputs(spec.encoder.inputs.features(variables, inputs, *prompts))


class PretrainedBackbone(nn.Module):
    """The stream's pretrained encoder as a `backbone` for `expert_model`.

    Its parameters are only what is trained: adapters, or the changes to the pretrained weights. So an expert, and its
    checkpoint, holds no copy of the encoder. It calls `encoder_features`.

    Attributes:
      spec: the spec that the factory was given. The method must be registered with `trains_encoder=True`.
      tuning: what to train: low-rank "adapters", the "last" layers, or the "whole" network. A step moves pretrained
        weights 0.03 times as far as it moves other parameters.
      rank: the rank of the adapters.
      last_layers: how many layers "last" trains. A ResNet's are its residual blocks.
    """

    spec: Spec
    tuning: str = "adapters"
    rank: int = 8
    last_layers: int = 2

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        """Encodes rows.

        Args:
          x: (N, *spec.shape) raw rows.
          train: ignored, since the encoder runs without dropout.

        Returns:
          (N, F) features. Those of a table's several text columns are concatenated.
        """
        require_encoder(self.spec)
        if self.tuning not in TUNINGS:
            raise OddlError(f"tuning must be one of {', '.join(TUNINGS)}, not {self.tuning!r}")
        if self.tuning == "adapters":
            adapters = self.param("adapters", lambda key: new_adapters(self.spec, key, self.rank))
            return encoder_features(self.spec, x, adapters=adapters)
        trained = self.spec.encoder.weights
        if self.tuning == "last":
            names = [f"block_{index}" for index in range(sum(name.startswith("block_") for name in trained))]
            trained = {name: trained[name] for name in names[-self.last_layers :]}
        changes = self.param("changes", lambda _: jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), trained))
        return encoder_features(self.spec, x, changes=optax.tree.scale(PRETRAINED_STEP, changes))
