"""A text as the set of its hashed n-grams: of characters within words, and of words. It needs no tokeniser.

Stored models depend on every step here.
"""

import zlib

import numpy as np

from oddl_jax.core.spec import BUCKETS
from oddl_jax.data.preprocessing.hashing import words
from oddl_jax.data.readers.cells import tidy

LONGEST_NGRAM = 4
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # of a rolling hash, which needs no string for each n-gram
ROOMS = (256, 1024, 4096, 8192)  # few, since each new width is a new compilation
NGRAMS_PER_BYTE = 2  # few texts have more different ones


def room_for(text: str) -> int:
    """The most n-grams that are kept of this text."""
    wanted = NGRAMS_PER_BYTE * len(text.encode(errors="replace"))
    return next((room for room in ROOMS if room >= wanted), ROOMS[-1])


def _hashes(codes: np.ndarray, is_break: np.ndarray, longest: int, salt: int) -> np.ndarray:
    """Even buckets above zero, for each run of up to `longest` codes that has no break inside it."""
    hashes = (codes + (salt << 32)) * MULTIPLIER
    found = [hashes]
    is_whole = np.ones(len(codes), bool)
    for size in range(2, longest + 1):
        hashes = (hashes[:-1] + codes[size - 1 :]) * MULTIPLIER
        is_whole = is_whole[:-1] & ~(is_break[size - 2 : -1] & (size > 2))
        found.append(hashes[is_whole])
    return 2 + 2 * ((np.concatenate(found) >> 32) % (BUCKETS // 2 - 1)).astype(int)


def ngrams_of(text: str, column: str) -> np.ndarray:
    """Rising bucket numbers: even for 1 to 4 characters of a word with its spaces, and odd for one word or two.

    A text with too many keeps the lowest. They come from all over it, and are the same n-grams in every text.
    """
    salt = zlib.crc32(column.encode(errors="replace"))
    framed = f" {tidy(text)} " if text else ""
    letters = np.frombuffer(framed.encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    by_letters = _hashes(letters, letters == ord(" "), LONGEST_NGRAM, salt)
    codes = np.array([zlib.crc32(word.encode(errors="replace")) for word in words(text)], np.uint64)
    by_words = _hashes(codes, np.zeros(len(codes), bool), 2, salt)
    buckets = np.sort(np.append(by_letters, by_words + 1))  # `np.unique` takes several times as long
    return buckets[np.diff(buckets, prepend=0) > 0][: room_for(text)]


def sketch(buckets: np.ndarray, width: int) -> np.ndarray:
    """(width,) features of about unit length. Each n-gram has a sign, so that collisions cancel on average."""
    draws = (buckets * 2654435761 >> 12) % 2**20
    return np.bincount(draws // 2 % width, 1 - 2 * (draws % 2), width) / np.sqrt(max(len(buckets), 1))
