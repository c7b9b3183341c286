"""Any function from a batch to features, as an encoder."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from oddl_jax.encoders.encoder import CacheChoice, Encoder, digest, in_batches
from oddl_jax.encoders.rows import KINDS, Framing, framed
from oddl_jax.errors import OddlError


def function_name(function: Callable[[Any], Any]) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def _features(function: Callable[[Any], Any], identity: dict[str, Any], side: int, rows: list[Any]) -> np.ndarray:
    """The function's result for a batch, checked against the identity's `size` if that is known."""
    kind, name, size = identity["kind"], identity["name"], identity.get("size")
    if kind == "image":
        result = function(framed(rows, Framing(side, (side, side))))
    else:
        result = function(np.stack(rows) if kind == "array" else rows)
    try:
        features = np.asarray(result, np.float32)
    except (TypeError, ValueError) as error:
        raise OddlError(f"the encoder {name} must return an array of numbers ({error})") from None
    if features.ndim != 2 or not features.size or features.shape != (len(rows), size or features.shape[1]):
        expected = f"({len(rows)}, {size or 'features'})"
        raise OddlError(f"the encoder {name} must return the shape {expected}, and returned {features.shape}")
    return features


def function_encoder(
    function: Callable[[Any], Any],
    kind: str,
    *,
    name: str | None = None,
    version: str | None = None,
    side: int = 224,
    example: Any = None,
    batch_size: int = 32,
    cache: CacheChoice = True,
) -> Encoder:
    """Wraps your own feature extractor as an encoder.

    The function is called once here, on one row, to find the number of features.

    Args:
      function: maps a batch to features (N, F). The batch is a list of N strings for "text", a uint8 array
        (N, side, side, 3) for "image", or N unchanged rows of an array for "array".
      kind: "text", "image" or "array".
      name: the name to store with a run. By default it is the function's own.
      version: a label for the function's code and weights, which you must change whenever its features would change.
        Without one nothing is cached, since a function cannot be hashed.
      side: images are resized so that their shorter edge has this length, and cropped to a square.
      example: any one row. It is required for "array".
      batch_size: the most rows in one call.
      cache: where features are cached: True for the user's cache folder, another folder, or False for nowhere.

    Returns:
      The encoder, to pass as `encoder` to `train` or an estimator.

    Examples:
      >>> lengths = function_encoder(lambda texts: [[len(text)] for text in texts], "text")
      >>> lengths.encode(["one", "three"]).features.tolist()
      [[3.0], [5.0]]
    """
    if kind not in KINDS:
        raise OddlError(f"an encoder's kind is {' or '.join(KINDS)}, not {kind!r}")
    if side < 1 or batch_size < 1:
        raise OddlError("an encoder's side and batch_size are at least 1")
    if kind == "array" and example is None:
        raise OddlError("an encoder of arrays needs an example of a row")
    name = name or function_name(function)
    identity: dict[str, Any] = {
        "source": "function",
        "name": name,
        "revision": None if version is None else str(version),
        "kind": kind,
        "weights": digest([name, str(version)]),
        "settings": digest(side if kind == "image" else None),
        "prompt": "",
    }
    # Unlike a closure, a partial pickles if the function does.
    features = functools.partial(_features, function, identity, side)
    probe = {"image": np.full((side, side, 3), 128, np.uint8), "text": "text", "array": example}[kind]
    identity["size"] = features([probe]).shape[1]
    compute = functools.partial(in_batches, features, batch_size)
    return Encoder(identity, compute, cache if version is not None else False, "float32")
