"""Rows of a user's array, which go to a function of theirs as they are."""

import hashlib
from typing import Any

import numpy as np


def checked(row: Any) -> np.ndarray:
    return np.asarray(row)


def content_key(row: np.ndarray) -> bytes:
    return hashlib.sha256(f"{row.dtype} {row.shape}".encode() + row.tobytes()).digest()
