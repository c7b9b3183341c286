"""An expert's Flax modules: choosing them, initialising them and running them."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from oddl_jax.core.spec import Spec
from oddl_jax.errors import OddlError
from oddl_jax.experts.pretrained import PretrainedBackbone
from oddl_jax.networks import backbones, vaes
from oddl_jax.networks.heads import WithHead
from oddl_jax.settings.config import ExpertSettings

_NOT_KEPT = ("params", "intermediates", "losses", "perturbations")  # Flax collections that are not a network's state
Collections = dict[str, Any]


def _named_backbone(settings: ExpertSettings, spec: Spec) -> nn.Module:
    if settings.classifier == "pretrained" or spec.inputs:
        return PretrainedBackbone(spec, settings.tuning, settings.rank, settings.last_layers)
    dtype = jnp.bfloat16 if settings.bfloat16 else jnp.float32
    if settings.classifier == "mlp":
        return backbones.Mlp(settings.width, dtype)
    if not spec.is_image:
        raise OddlError("resnet18 needs images, and these rows are vectors")
    return backbones.ResNet18(settings.width, dtype, settings.stem_stride, settings.norm)


def _named_vae(settings: ExpertSettings, spec: Spec) -> tuple[nn.Module, nn.Module]:
    if settings.vae == "dense":
        return vaes.DenseEncoder(settings.vae_width), vaes.DenseDecoder(settings.vae_width, spec.size)
    if not spec.is_image:
        raise OddlError("the conv VAE needs images, and these rows are vectors")
    return vaes.ConvEncoder(settings.vae_width), vaes.ConvDecoder(settings.vae_width, spec.shape)


def _rngs(key: Array) -> dict[str, Array]:
    """Flax serves a stream of any other name from `params`. The NNX bridge needs `dropout` by name."""
    return {"params": key, "dropout": key}


class Networks:
    """Any of a "classifier", an "encoder" and a "decoder". The settings name each module that `own` lacks."""

    def __init__(self, settings: ExpertSettings, spec: Spec, classifier: bool, vae: bool, own: dict[str, Any]) -> None:
        for name, module in own.items():
            if module is not None and not isinstance(module, nn.Module):
                raise OddlError(
                    f"{name} must be an instance of a Flax Linen module, not {module!r}. "
                    "Wrap an NNX class with flax.nnx.bridge.to_linen"
                )
        features = spec.without_inputs
        self._row_shapes = {"classifier": spec.shape, "encoder": features.shape, "decoder": (settings.latents,)}
        self._modules: dict[str, nn.Module] = {}
        if classifier:
            self._modules["classifier"] = WithHead(own["backbone"] or _named_backbone(settings, spec), spec.num_classes)
        if vae:
            encoder = own["encoder"] or _named_vae(settings, features)[0]
            decoder = own["decoder"] or _named_vae(settings, features)[1]
            self._modules |= {"encoder": WithHead(encoder, 2 * settings.latents), "decoder": decoder}

    def init(self, key: Array) -> tuple[dict[str, Any], Collections]:
        """The parameters and the other collections, by network."""
        params, collections = {}, {}
        for index, (name, module) in enumerate(self._modules.items()):
            rows = jnp.zeros((2, *self._row_shapes[name]))
            # In training mode, since some layers have variables only there.
            variables = module.init(_rngs(jax.random.fold_in(key, index)), rows, True)
            params[name] = {"params": variables.get("params", {})}
            if kept := {kind: values for kind, values in variables.items() if kind not in _NOT_KEPT}:
                collections[name] = kept
        return params, collections

    def evaluate(self, name: str, expert: Any, inputs: Array, method: str = "__call__") -> Any:
        # A fixed key serves a network that draws numbers even now, and keeps predictions repeatable.
        return self._apply(name, expert, jax.random.PRNGKey(0), inputs, False, method=method)

    def train(self, name: str, expert: Any, key: Array, inputs: Array) -> tuple[Array, Any]:
        """The outputs in training mode, and the expert with its collections updated."""
        mutable = list(expert.collections.get(name, {}))
        outputs, updated = self._apply(name, expert, key, inputs, True, mutable=mutable)
        return outputs, expert.replace(collections=expert.collections | {name: updated}) if mutable else expert

    def _apply(self, name: str, expert: Any, key: Array, inputs: Array, train: bool, **options: Any) -> Any:
        if name not in self._modules:
            raise OddlError(f"these experts have no {name}")
        variables = {**expert.params[name], **expert.collections.get(name, {})}
        return self._modules[name].apply(variables, inputs, train, rngs=_rngs(key), **options)
