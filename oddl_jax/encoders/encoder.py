"""What every encoder does, whatever computes its features: identity, caching, batching and progress."""

import collections
import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from oddl_jax import terminal
from oddl_jax.encoders import cache as caching
from oddl_jax.encoders.rows import DECODING_VERSION, checked, content_key
from oddl_jax.errors import OddlError
from oddl_jax.files import cache_home

ROWS_AT_ONCE = 4096  # enough to fill the batches of texts that are sorted by length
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
    digest: bytes


Compute = Callable[[list[Any]], Iterator[Computed]]
CacheChoice = bool | str | os.PathLike


def in_batches(features: Callable[[list[Any]], np.ndarray], size: int, rows: list[Any]) -> Iterator[Computed]:
    """A `Compute` for rows that are never truncated."""
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        yield Computed(range(start, start + len(batch)), features(batch), [False] * len(batch))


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
        self.compute = compute  # of checked rows, without the cache
        self.evicts = False  # whether `encode` only removes the rows from the cache, and gives zeros
        if cache:
            folder = cache_home() / "features" if cache is True else Path(cache).expanduser()
            deciding = [identity[field] for field in DECIDING] + [DECODING_VERSION] * (self.kind == "image")
            self.cache_file = folder / f"{digest(deciding)[:32]}-{precision}.sqlite"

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

        counts: collections.Counter[str] = collections.Counter()
        content = hashlib.sha256()
        title = f"encoding {self.kind}s"
        bar = terminal.progress_bar(progress, total=len(rows), desc=title, unit="row", delay=1, mininterval=1)
        with bar, contextlib.closing(caching.FeatureCache(self.cache_file)) as cache:
            for chunk, part in self.in_chunks(rows, features):
                keys = [content_key(self.kind, row) for row in chunk]
                content.update(b"".join(keys))
                if self.evicts:
                    cache.evict(keys)
                    part[:] = 0
                    continue
                for places, entry, is_new in self._entries(chunk, keys, cache):
                    part[places] = entry.features
                    counts.update(computed=int(is_new), truncated=len(places) * bool(entry.truncated))
                    bar.update(len(places))
                counts["empty"] += chunk.count("") if self.kind == "text" else 0
        return Encoded(features, counts["computed"], counts["empty"], counts["truncated"], content.digest())

    # The rest is for the package's own interfaces.

    def in_chunks(self, rows: Any, out: np.ndarray) -> Iterator[tuple[list[Any], np.ndarray]]:
        """Some checked rows at a time, with their part of `out`."""
        remaining = iter(rows)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chunk = [checked(self.kind, row) for row in itertools.islice(remaining, ROWS_AT_ONCE)]
            yield chunk, out[start : start + len(chunk)]

    def variant(self, **attributes: Any) -> Self:
        """A copy that `evicts`, or whose `compute` gets the same features from elsewhere."""
        copied = object.__new__(type(self))
        copied.__dict__ = vars(self) | attributes
        return copied

    def _entries(
        self, rows: list[Any], keys: list[bytes], cache: caching.FeatureCache
    ) -> Iterator[tuple[list[int], caching.Entry, bool]]:
        """For each different row: its places, its features, and whether they had to be computed."""
        places: dict[bytes, list[int]] = {}
        for place, key in enumerate(keys):
            places.setdefault(key, []).append(place)
        missing = []
        for key in places:
            if entry := cache.get(key):
                yield places[key], entry, False
            else:
                missing.append(key)
        for batch in self.compute([rows[places[key][0]] for key in missing]) if missing else ():
            if not np.isfinite(batch.features).all():
                raise OddlError(f"the encoder {_described(self.identity)} gave features that are NaN or infinite")
            entries = map(caching.Entry, batch.features, batch.truncated)
            for position, entry in zip(batch.positions, entries, strict=True):
                cache.put(missing[position], entry)
                yield places[missing[position]], entry, True
        cache.commit()


def _described(identity: Mapping[str, Any]) -> str:
    revision = identity.get("revision")
    return f"{identity.get('name')} (revision {revision[:12]})" if revision else str(identity.get("name"))
