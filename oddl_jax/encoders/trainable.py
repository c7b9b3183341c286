"""A pretrained encoder for a learner that trains through it: each row carries its input after its features."""

import threading
from typing import Any, Self

import jax
import numpy as np
from flax import traverse_util

from oddl_jax.encoders.encoder import Encoded, Encoder, digest
from oddl_jax.encoders.inputs import PixelInputs, TokenInputs
from oddl_jax.encoders.pretrained import PretrainedEncoder
from oddl_jax.encoders.text_model import TextModel
from oddl_jax.encoders.weights import Parameters
from oddl_jax.errors import OddlError
from oddl_jax.kernels import compiling

_LOADING = threading.Lock()


class TrainableEncoder(Encoder):
    """`limit` is the most tokens of a text, or the side of an image, that a row carries.

    Encoders of one identity are equal, so that their learners share compiled code.
    """

    def __init__(self, encoder: Encoder, limit: int) -> None:
        if not isinstance(encoder, PretrainedEncoder):
            raise OddlError(
                f"this method trains through its encoder, so it needs a pretrained model's name or folder. "
                f"{encoder.identity['name']} is a function, whose weights are out of reach: use it with oddl_plus"
            )
        model = encoder.model
        self.frozen = encoder
        self.inputs = TokenInputs(model, limit) if isinstance(model, TextModel) else PixelInputs(model, limit)
        self.identity = encoder.identity | {"inputs": self.inputs.size, "input_limit": limit}
        self.kind = encoder.kind
        self.size = encoder.size + self.inputs.size
        self.cache_file = encoder.cache_file
        self.compute = encoder.compute
        self._key = digest([self.identity, encoder.precision])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.frozen, self.identity["input_limit"])

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainableEncoder) and other._key == self._key

    @property
    def weights(self) -> Parameters:
        """The pretrained parameters. They are loaded on first use, which may be inside a trace."""
        with _LOADING, jax.core.eval_context():
            compiling.keep_out_of_programs(self.inputs.weights)
            return self.inputs.weights

    def encode(self, rows: Any, *, progress: bool | None = None, out: np.ndarray | None = None) -> Encoded:
        if out is None and hasattr(rows, "__len__"):
            out = np.empty((len(rows), self.size), np.float32)
        encoded = self.frozen.encode(rows, progress=progress, out=None if out is None else out[:, : self.frozen.size])
        assert out is not None
        parts = self.in_chunks(rows, out[:, self.frozen.size :])
        truncated = sum(self.inputs.write(chunk, part) for chunk, part in parts)
        return encoded._replace(features=out, truncated=truncated)

    def variant(self, **attributes: Any) -> Self:
        return super().variant(frozen=self.frozen.variant(**attributes))

    def scaled(self, trained: Parameters) -> Parameters:
        """Adapters, or changes to the weights, times any LayerScale that is folded into their linear map.

        In early layers those factors are small, so a change that bypassed them would swamp the pretrained one.
        """
        scales = self.frozen.model.layer_scales()
        flat = traverse_util.flatten_dict(trained)
        for path in flat:
            if path[:2] in scales and path[-1] != "down":  # an adapter's first half
                flat[path] = flat[path] * scales[path[:2]]
        return traverse_util.unflatten_dict(flat)
