"""What text cells mean: numbers, missing values, dates, and categories."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = [
    "",
    "?",
    "-",
    "--",
    "—",
    "–",
    ".",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "nat",
    "<na>",
    "\\n",
]
CATEGORY_WIDTH = 16
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"^(\w+,? )?(\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}([ t,.].*)?|\d{1,2}:\d\d.*|\d{8}t\d{4}.*"
    rf"|\d{{1,2}}\w*\.?[- ]{_MONTH}[- ,]+\d{{2,4}}.*|{_MONTH} \d{{1,2}}\w*,? \d{{4}}.*)$"
)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def tidy(cells: pa.Array) -> pa.Array:
    """Trimmed and in lower case, with every spelling of a missing value made empty."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), "", cells)


def tidy_one(text: str) -> str:
    """`tidy`, for a single cell."""
    text = text.strip().lower()
    return "" if text in MISSING else text


def is_date(tidied: pa.Array) -> np.ndarray:
    return matches(tidied, _DATE)


def parse_numbers(tidied: pa.Array, decimal: str, grouped: bool = True) -> np.ndarray:
    """float64, NaN where a cell is no number. `decimal` is "." or ","; the other may group thousands."""
    text, group = tidied, "," if decimal == "." else "."
    if matches(text, r"[^0-9.,e+-]").any():
        # Currency and percent signs go: every feature is rescaled, so its unit does not matter.
        text = pc.replace_substring_regex(text, r"[\s\x{a0}\x{202f}$€£¥%'’]", "")
        text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), r"^\((.*)\)$", r"-\1")
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)" if grouped else r"\d+"
    valid = pc.match_substring_regex(
        text, rf"^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    )
    text = pc.replace_substring(pc.replace_substring(text, group, ""), decimal, ".")
    return pc.if_else(valid, text, "nan").cast(pa.float64()).to_numpy()


def encode_categories(values: Sequence[str], known: list[str], extend: bool) -> np.ndarray:
    """(N, 16). The first 16 categories are one-hot; later ones get a code from their hash, so width is fixed.

    With `extend`, new categories are appended to `known` while there is room. Empty is all zeros.
    """
    codes = {"": np.zeros(CATEGORY_WIDTH, np.float32)}
    for value in dict.fromkeys(filter(None, values)):
        if extend and value not in known and len(known) < CATEGORY_WIDTH:
            known.append(value)
        codes[value] = code = np.zeros(CATEGORY_WIDTH, np.float32)
        if value in known:
            code[known.index(value)] = 1
        elif len(known) == CATEGORY_WIDTH:
            bits = np.unpackbits(np.frombuffer(hashlib.sha256(value.encode()).digest(), np.uint8))
            code[:] = (bits[:CATEGORY_WIDTH] - 0.5) / 2
    return np.stack([codes[value] for value in values])
