"""From the tensors of a PyTorch checkpoint to the parameters of our modules, which are loaded on first use."""

import abc
import threading
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from oddl_jax.encoders.model_files import ModelFiles
from oddl_jax.errors import OddlError

Parameters = dict[str, Any]
_LOADING = threading.Lock()  # or each thread would load weights of its own


class Weights:
    """Finds tensors by their names in the bare model, whichever task's head it was saved with."""

    def __init__(self, files: ModelFiles, prefix: str) -> None:
        self._model = files.name
        self._tensors = {}
        for name, tensor in files.tensors().items():
            # The first BERT checkpoints call a norm's parameters gamma and beta.
            modern = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
            self._tensors[modern.removeprefix(f"{prefix}.")] = tensor

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            raise OddlError(f"{self._model}: its weights lack {name}, which its config.json calls for")
        return self._tensors[name].astype(np.float32, copy=False)

    def norm(self, name: str) -> Parameters:
        return {"scale": self[f"{name}.weight"], "bias": self[f"{name}.bias"]}

    def linear(self, name: str, *, has_bias: bool = True) -> Parameters:
        kernel = self[f"{name}.weight"].T
        return {"kernel": kernel, "bias": self[f"{name}.bias"] if has_bias else np.zeros(kernel.shape[1], np.float32)}

    def layer(self, path: str, names: Mapping[str, str], *, qkv_bias: bool = True) -> Parameters:
        """`names` gives, for each part of our Layer, the checkpoint's name for it under `path`."""
        parameters = {}
        for ours, theirs in names.items():
            if ours.endswith("_norm"):
                parameters[ours] = self.norm(f"{path}.{theirs}")
            else:
                has_bias = qkv_bias or ours not in ("query", "key", "value")
                parameters[ours] = self.linear(f"{path}.{theirs}", has_bias=has_bias)
        return parameters

    def placed(self, parameters: Parameters, module: nn.Module, *example: Any) -> Parameters:
        """The module's variables on the device, in its types. Any `parameters["layers"]` is a list, to be stacked."""
        expected = jax.eval_shape(lambda: module.init(jax.random.key(0), *example))["params"]
        if "layers" in parameters:
            parameters = parameters | {"layers": jax.tree.map(lambda *layers: np.stack(layers), *parameters["layers"])}

        def place(path: Any, wanted: jax.ShapeDtypeStruct, found: np.ndarray) -> jax.Array:
            if found.shape != wanted.shape:
                raise OddlError(
                    f"{self._model}: its weights do not fit its config.json "
                    f"({jax.tree_util.keystr(path)} is {found.shape}, not {wanted.shape})"
                )
            return jax.device_put(found.astype(wanted.dtype, order="C"), jax.local_devices()[0])

        return {"params": jax.tree.map_with_path(place, expected, parameters)}


class PretrainedModel(abc.ABC):
    """A network, with the files that have its weights."""

    prompt = ""
    has_options = False  # see `sentence_settings.read`

    def __init__(self, files: ModelFiles, module: Any, size: int, static_argnums: tuple[int, ...] = ()) -> None:
        self._files = files
        self.module = module
        self.size = size
        self._apply = jax.jit(module.apply, static_argnums=static_argnums)
        self._variables: Parameters = {}
        self._layer_scales: dict[tuple[str, str], np.ndarray] = {}  # `_read_variables` fills it

    @abc.abstractmethod
    def _read_variables(self) -> Parameters: ...

    def variables(self) -> Parameters:
        """They are loaded on first use, which may be inside a trace."""
        with _LOADING, jax.core.eval_context():
            self._variables = self._variables or self._read_variables()
        return self._variables

    def layer_scales(self) -> dict[tuple[str, str], np.ndarray]:
        """The factors that are folded into a linear map's outputs, by its path in the unrolled network."""
        self.variables()
        return self._layer_scales

    def run(self, *inputs: Any) -> np.ndarray:
        return np.asarray(self._apply(self.variables(), *inputs))[:, : self.size]
