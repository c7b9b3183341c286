"""The transformer layers that image and text encoders share."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax import forks
from oddl_jax.kernels import trees

PRECISIONS = ("float32", "bfloat16")
ADAPTER_SCALE = 2.0  # LoRA's α / r


def _gelu(x: Array) -> Array:
    # jax.nn.gelu goes through erfc, which takes a CPU more than twice as long.
    return 0.5 * x * (1 + jax.lax.erf(x * 2**-0.5))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _gelu,
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


@dataclasses.dataclass(frozen=True)
class Layout:
    width: int
    depth: int
    heads: int
    hidden: int  # units of the feed-forward network
    activation: str
    epsilon: float
    precision: str  # of the operands of linear maps; sums, attention, norms and the residual stream are float32
    norm_first: bool = False
    gated: bool = False
    unrolled: bool = False  # see `unrolled`

    @classmethod
    def of(cls, config: dict[str, Any], precision: str, **others: bool) -> Self:
        """From a config.json of `transformers`, with the keys of BERT's."""
        keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
        width, depth, heads, hidden = (config[key] for key in keys)
        activation = config.get("hidden_act", "gelu")
        return cls(width, depth, heads, hidden, activation, config.get("layer_norm_eps", 1e-12), precision, **others)


@functools.cache
def fastest_precision() -> str:
    """bfloat16 where the hardware multiplies it natively."""
    if forks.default_backend() == "tpu":
        return "bfloat16"
    if forks.default_backend() == "gpu":
        capability = str(getattr(jax.local_devices()[0], "compute_capability", "0")).partition(".")[0]
        return "bfloat16" if capability.isdigit() and int(capability) >= 8 else "float32"
    processor = Path("/proc/cpuinfo")
    return "bfloat16" if processor.exists() and "avx512_bf16" in processor.read_text() else "float32"


def product(a: Array, b: Array, precision: str) -> Array:
    """a @ b in float32, from operands rounded to `precision`."""
    exactness = "highest" if precision == "float32" else None
    return jnp.matmul(a.astype(precision), b.astype(precision), precision=exactness, preferred_element_type=jnp.float32)


class Linear(nn.Module):
    """With an entry in the collection "adapters", it adds that low-rank term (LoRA; Hu et al. 2022, Eq. 3)."""

    features: int
    precision: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.normal(0.02), shape, jnp.dtype(self.precision))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        inputs = x.reshape(-1, x.shape[-1])
        rows = product(inputs, kernel, self.precision) + bias
        if self.has_variable("adapters", "down"):
            reduced = ADAPTER_SCALE * (inputs @ self.get_variable("adapters", "down").T)
            rows += reduced @ self.get_variable("adapters", "up")
        return rows.reshape(*x.shape[:-1], self.features)


def layer_norm(layout: Layout, name: str) -> nn.Module:
    return nn.LayerNorm(layout.epsilon, use_fast_variance=False, name=name)


class Layer(nn.Module):
    layout: Layout

    @nn.compact
    def __call__(self, x: Array, attention_bias: Array | None) -> tuple[Array, None]:
        """x (N, T, width); the bias broadcasts to (N, heads, T, T)."""
        attention_norm = layer_norm(self.layout, "attention_norm")
        feed_forward_norm = layer_norm(self.layout, "feed_forward_norm")
        if self.layout.norm_first:
            x = x + self._attention(attention_norm(x), attention_bias)
            return x + self._feed_forward(feed_forward_norm(x)), None
        x = attention_norm(x + self._attention(x, attention_bias))
        return feed_forward_norm(x + self._feed_forward(x)), None

    def _attention(self, x: Array, bias: Array | None) -> Array:
        layout = self.layout

        def by_head(name: str) -> Array:
            projected = Linear(layout.width, layout.precision, name=name)(x)
            return projected.reshape(*x.shape[:2], layout.heads, -1).swapaxes(1, 2)

        queries = by_head("query") * (layout.width // layout.heads) ** -0.5
        # In bfloat16 these two small products would be no faster, and add a third to the error.
        scores = product(queries, by_head("key").swapaxes(2, 3), "float32")
        if bias is not None:
            scores += bias
        odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        # Dividing after the product touches fewer numbers than a softmax before it.
        mixed = product(odds, by_head("value"), "float32") / odds.sum(-1, keepdims=True)
        return Linear(layout.width, layout.precision, name="attention_out")(mixed.swapaxes(1, 2).reshape(x.shape))

    def _feed_forward(self, x: Array) -> Array:
        layout = self.layout
        activation = ACTIVATIONS[layout.activation]
        if layout.gated:
            gates, values = jnp.split(Linear(2 * layout.hidden, layout.precision, name="up")(x), 2, -1)
            hidden = activation(gates) * values
        else:
            hidden = activation(Linear(layout.hidden, layout.precision, name="up")(x))
        return Linear(layout.width, layout.precision, name="down")(hidden)


def run_layers(layout: Layout, x: Array, attention_bias: Array | None = None) -> Array:
    """Inside a compact module. The layers' parameters are stacked under "layers", so one layer is compiled."""
    if layout.unrolled:
        for index in range(layout.depth):
            x, _ = Layer(layout, name=f"block_{index}")(x, attention_bias)
        return x
    scanned = nn.scan(
        Layer, variable_axes={"params": 0}, split_rngs={"params": True}, in_axes=nn.broadcast, length=layout.depth
    )
    return scanned(layout, name="layers")(x, attention_bias)[0]


def unrolled(module: Any) -> Any:
    """The same network with a copy of the code for each layer, whose parameters `unstacked` gives.

    It takes longer to compile. But its gradient is much faster, since a loop copies every layer's weights and results.
    """
    return module.clone(layout=dataclasses.replace(module.layout, unrolled=True))


def unstacked(parameters: dict[str, Any]) -> dict[str, Any]:
    """The arrays are tied to no device. Otherwise a program's results would be, and it would be compiled twice."""
    others = jax.device_get(parameters)
    layers = others.pop("layers")
    depth = len(jax.tree.leaves(layers)[0])
    return jax.device_put(others | {f"block_{index}": trees.take(layers, index) for index in range(depth)})
