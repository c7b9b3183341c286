"""Any number of categories, words or feature names, in a fixed number of features."""

import functools
import hashlib
import re
from typing import Any

import numpy as np

from oddl_jax.data.readers import cells

Code = tuple[tuple[int, float], ...]  # features and their values
TEXT_WIDTH = 512
# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}\x00-\x2f\x3a-\x40\x5b-\x60\x7b-\xbf\u2010-\u205e\u3000-\u303f]+")
_RUN_TOGETHER = re.compile("[\u0e00-\u109f\u1780-\u17ff]")  # Thai, Lao, Tibetan, Burmese and Khmer
LETTERS_PER_WORD = 4


def word_count(text: str) -> float:
    """An estimate, in scripts that have several letters to a word and no spaces."""
    return len(words(text)) + len(_RUN_TOGETHER.findall(text)) / LETTERS_PER_WORD


def words(text: str) -> list[str]:
    return _WORD.findall(cells.tidy(text))


@functools.lru_cache(maxsize=2**14)
def hashed_code(key: str, width: int, count: int) -> Code:
    """`count` features, with signs so that collisions cancel on average. Stored models depend on this hash."""
    digest = hashlib.blake2b(key.encode("utf-8", "replace"), digest_size=4 * count).digest()
    draws = [int.from_bytes(digest[start : start + 4], "little") for start in range(0, len(digest), 4)]
    return tuple((draw // 2 % width, (-1) ** (draw % 2) / count**0.5) for draw in draws)


def hashed_words(texts: list[str], width: int = TEXT_WIDTH) -> np.ndarray:
    """Which words each text has: (N, width)."""
    features = np.zeros((len(texts), width), np.float32)
    for row, text in enumerate(texts):
        for word in set(words(text)):
            ((feature, sign),) = hashed_code(word, width, 1)
            features[row, feature] += sign
    return features


def dense_code(key: str, width: int) -> Code:
    """Every feature, each with a sign of its own. Stored models depend on this hash."""
    bits = np.unpackbits(np.frombuffer(hashlib.sha256(key.encode()).digest(), np.uint8))
    return tuple(enumerate(((bits[:width] - 0.5) / 2).tolist()))


class Slots:
    """A feature for each of a column's first keys, which are appended to its entry's `values`.

    Once there is no room, further keys are hashed over all of its features, and the entry is marked `hashed`.
    """

    def __init__(self, entry: dict[str, Any], places: np.ndarray, hashes: int) -> None:
        self.entry = entry
        self.keys: list[str] = entry["values"]
        self.places = places  # of its features in a row
        self.hashes = hashes
        self._codes: dict[str, Code] = {key: ((slot, 1.0),) for slot, key in enumerate(self.keys)}

    def __contains__(self, key: str) -> bool:
        return key in self._codes

    @property
    def width(self) -> int:
        return len(self.places)

    def key(self, value: Any) -> str:
        spelling = self.entry.get("spelling")
        return cells.lower_case_key(value, **spelling) if spelling else cells.category_key(value)

    def code(self, key: str, extend: bool) -> Code:
        """Nothing for a new key while there is room for it, unless `extend` gives it that room."""
        if key not in self._codes and len(self.keys) == self.width:
            if extend:
                self.entry["hashed"] = True
            is_dense = self.entry.get("coding") == "dense"
            return dense_code(key, self.width) if is_dense else hashed_code(key, self.width, self.hashes)
        if key not in self._codes and extend:
            self._codes[key] = ((len(self.keys), 1.0),)
            self.keys.append(key)
        return self._codes.get(key, ())
