"""What every encoder does, whatever computes its features: identity, caching, batching and progress."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tqdm

from oddl_jax import terminal
from oddl_jax.encoders import array_rows, image_rows, text_rows
from oddl_jax.encoders import cache as caching
from oddl_jax.errors import OddlError

ROWS_AT_ONCE = 4096  # enough to fill the batches of texts that are sorted by length
KINDS = {"image": image_rows, "text": text_rows, "array": array_rows}
# What decides the features. A name and a revision only say where the model was found.
DECIDING = {
    "kind": "kind of input",
    "size": "number of features",
    "weights": "weights",
    "settings": "settings (configuration, preprocessing, crop or tokenizer)",
    "prompt": "prompt",
}


class Computed(NamedTuple):
    """The features of some of the rows that were asked for."""

    positions: Sequence[int]
    features: np.ndarray  # (len(positions), F)
    truncated: Sequence[bool]


class Encoded(NamedTuple):
    """The result of `Encoder.encode`.

    Attributes:
      features: (N, F) float32 features.
      computed: the number of rows that went through the encoder. The others were cached or repeated.
      empty: the number of missing or blank texts, which get the features of "".
      truncated: the number of texts that were too long to be read whole.
      digest: a hash of the rows' content.
    """

    features: np.ndarray
    computed: int
    empty: int
    truncated: int
    digest: bytes = b""


Compute = Callable[[list[Any]], Iterator[Computed]]
CacheChoice = bool | str | os.PathLike


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Encoder:
    """A fixed feature extractor with a cache on disk. `load_encoder` and `function_encoder` make one.

    Attributes:
      kind: what it encodes: "image", "text", or "array" for a function that takes rows unchanged.
      size: F, the number of features.
      identity: a JSON object that identifies its weights and preprocessing. A run stores it, for `check`.
      cache_file: the file in which its features are cached, or None.
    """

    def __init__(self, identity: dict[str, Any], compute: Compute, cache: CacheChoice, precision: str) -> None:
        self.identity = identity
        self.kind: str = identity["kind"]
        self.size: int = identity["size"]
        self.cache_file: Path | None = None
        self._compute = compute
        self._evicts = False
        if cache:
            folder = caching.default_folder() if cache is True else Path(cache).expanduser()
            deciding = [identity[field] for field in DECIDING]
            if self.kind == "image":
                deciding.append(image_rows.DECODING_VERSION)
            fingerprint = digest(deciding)
            self.cache_file = folder / f"{fingerprint[:32]}-{precision}.sqlite"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """An encoder never changes, so copies share its weights and compiled code. `sklearn.clone` comes here too."""
        return self

    def for_run(self, stored: Mapping[str, Any]) -> "Encoder":
        """Sets the encoder up as it was for an earlier run.

        Args:
          stored: the `identity` that the run stored.

        Returns:
          This encoder, or one that reads the model's files as they were read for that run.
        """
        return self

    def check(self, stored: Mapping[str, Any]) -> None:
        """Checks that this encoder gives the features that an earlier run was trained on.

        Args:
          stored: the `identity` that the run stored.

        Raises:
          OddlError: if the kind of input, number of features, weights, preprocessing or prompt differs.
        """
        differing = [words for field, words in DECIDING.items() if stored.get(field) != self.identity[field]]
        if differing:
            raise OddlError(
                f"the run learned from the features of {_described(stored)}, and {_described(self.identity)} as it is "
                f"now differs in its {' and '.join(differing)}: use the same encoder, or start a new run"
            )

    def encode(self, rows: Any, *, progress: bool | None = None, out: np.ndarray | None = None) -> Encoded:
        """Computes the features of each row, or reads them from the cache.

        Args:
          rows: a list or array of N rows. Texts are strings, with None or NaN for an empty one. Images are paths,
            Pillow images, or uint8 arrays (H, W) or (H, W, C).
          progress: whether to show a progress bar on standard error, once encoding has taken a second. By default one
            is shown only on a terminal.
          out: an (N, F) array to fill, such as a memory map. No other use of memory grows with N.

        Returns:
          A named tuple with the (N, F) float32 `features`, and the numbers of rows that were `computed`, `empty` and
            `truncated`.
        """
        if isinstance(rows, str | bytes | os.PathLike) or not hasattr(rows, "__len__"):
            raise OddlError(f"an encoder takes a list or an array of {self.kind}s, not one {type(rows).__name__}")
        shape = (len(rows), self.size)
        features = np.empty(shape, np.float32) if out is None else out
        if features.shape != shape:
            raise OddlError(f"the features have the shape {shape}, and `out` has {features.shape}")

        total = Encoded(features, computed=0, empty=0, truncated=0)
        content = hashlib.sha256()
        remaining = iter(rows)
        title = f"encoding {self.kind}s"
        bar = terminal.progress_bar(progress, total=len(rows), desc=title, unit="row", delay=1, mininterval=1)
        with bar, contextlib.closing(caching.FeatureCache(self.cache_file)) as cache:
            for start in range(0, len(rows), ROWS_AT_ONCE):
                chunk = [KINDS[self.kind].checked(row) for row in itertools.islice(remaining, ROWS_AT_ONCE)]
                part = self._encode_chunk(chunk, features[start : start + len(chunk)], cache, bar)
                content.update(part.digest)
                total = Encoded(
                    features,
                    computed=total.computed + part.computed,
                    empty=total.empty + part.empty,
                    truncated=total.truncated + part.truncated,
                )
        return total._replace(digest=content.digest())

    # The rest is for the package's own interfaces.

    def compute(self, rows: list[Any]) -> Iterator[Computed]:
        """The features of checked rows, without the cache."""
        return self._compute(rows)

    def computed_by(self, compute: Compute) -> Self:
        """A copy that gets the same features from elsewhere."""
        return self._with(_compute=compute)

    def evicting(self) -> Self:
        """A copy whose `encode` only removes the rows from the cache, and gives zeros."""
        return self._with(_evicts=True)

    def _with(self, **attributes: Any) -> Self:
        copied = object.__new__(type(self))
        copied.__dict__ = vars(self) | attributes
        return copied

    def _encode_chunk(self, rows: list[Any], out: np.ndarray, cache: caching.FeatureCache, bar: tqdm.tqdm) -> Encoded:
        places: dict[bytes, list[int]] = {}
        keys = [KINDS[self.kind].content_key(row) for row in rows]
        if self._evicts:
            cache.evict(keys)
            out[:] = 0
            return Encoded(out, 0, 0, 0)
        for place, key in enumerate(keys):
            places.setdefault(key, []).append(place)
        truncated = np.zeros(len(rows), bool)

        def fill(key: bytes, entry: caching.Entry) -> None:
            out[places[key]] = entry.features
            truncated[places[key]] = entry.truncated
            bar.update(len(places[key]))

        missing = []
        for key in places:
            if (entry := cache.get(key)) is None:
                missing.append(key)
            else:
                fill(key, entry)

        batches = self._compute([rows[places[key][0]] for key in missing]) if missing else ()
        for batch in batches:
            if not np.isfinite(batch.features).all():
                raise OddlError(f"the encoder {_described(self.identity)} gave features that are NaN or infinite")
            for position, features, was_cut in zip(batch.positions, batch.features, batch.truncated, strict=True):
                entry = caching.Entry(features, was_cut)
                cache.put(missing[position], entry)
                fill(missing[position], entry)
        cache.commit()
        empty = rows.count("") if self.kind == "text" else 0
        return Encoded(out, len(missing), empty, int(truncated.sum()), digest=b"".join(keys))


def _described(identity: Mapping[str, Any]) -> str:
    revision = identity.get("revision")
    return f"{identity.get('name')} (revision {revision[:12]})" if revision else str(identity.get("name"))
