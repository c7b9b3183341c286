"""What one value means, whether it came as text or with a type: missing, a number, or a category."""

import datetime
import decimal
import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

BLANKS = frozenset({"", "?", "--", "—", "–", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
# Among numbers and dates these are missing too. Among words they may be a region, a name or an answer.
MISSING = BLANKS | {"na", "none", "nat", "-", "."}
BOOLEANS = {"true": True, "false": False}
NUMBER_TYPES = (float, int, np.number, np.bool_, decimal.Decimal)
_SIGNS = re.compile(r"[\s$€£¥%'’]")
_WHOLE_WITH_POINT = re.compile(r"-?\d+\.0+")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_PLAIN_NUMBERS = re.compile(r"[0-9.eE+-]*")


class Notation(NamedTuple):
    """How numbers are written."""

    decimal: str = "."
    grouped: bool = True  # whether the other mark may group thousands


@functools.lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_]+", "_", tidy(name))


def tidy(text: str) -> str:
    """One spelling for any case, spacing and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    return " ".join(text.replace("\0", "").split()).casefold()


def is_null(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    if type(value) in (float, int):
        return value != value
    if value is None or value is pd.NA or value is pd.NaT:
        return True
    return isinstance(value, float | np.generic | decimal.Decimal) and bool(value != value)


def is_missing(value: Any) -> bool:
    return tidy(value) in MISSING if isinstance(value, str) else is_null(value)


def to_text(value: Any) -> str:
    """Empty for a null."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return "" if is_null(value) else str(value)


def category_key(value: Any) -> str:
    """The text by which a value is known, or nothing if it is blank. 12, 12.0 and "12.0" are one."""
    text = tidy(to_text(value))
    if _WHOLE_WITH_POINT.fullmatch(text):
        return text.partition(".")[0]
    return "" if text in BLANKS else text


def lower_case_key(value: Any, keeps_point: bool) -> str:
    """A `category_key` that evens out case alone, and takes `NA` and the like for blanks."""
    text = to_text(value).strip().lower()
    if isinstance(value, float) and not keeps_point:
        return text.removesuffix(".0")
    return "" if text in MISSING else text


def to_number(value: Any, notation: Notation, unit: str = "") -> float | None:
    """NaN if the value is missing, and None if it is no number."""
    if type(value) is float:
        return value
    if isinstance(value, str):
        if notation.decimal == "." and _PLAIN_NUMBER.fullmatch(value):
            return float(value)
        return _parse_number(tidy(value), notation, unit)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(pd.Timedelta(value) / pd.Timedelta(seconds=1))
    if isinstance(value, NUMBER_TYPES):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    return math.nan if is_null(value) else None


def has_words(values: Iterable[Any], notation: Notation | None = None) -> bool:
    return any(to_number(value, notation or Notation()) is None for value in values)


def plain_numbers(values: Sequence[Any] | np.ndarray, notation: Notation) -> np.ndarray | None:
    """`to_number` for a whole column at once, or None unless it is all numbers or all plainly written ones."""
    if isinstance(values, np.ndarray):
        return values.astype(float)
    try:
        if notation.decimal == "." and _PLAIN_NUMBERS.fullmatch("".join(values)):
            texts = [text or "nan" for text in values] if "" in values else values
            return pa.array(texts, pa.string()).cast(pa.float64()).to_numpy()
    except (TypeError, ValueError):
        pass
    return None


@functools.cache
def _number_pattern(notation: Notation) -> re.Pattern[str]:
    group = "," if notation.decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)" if notation.grouped else r"\d+"
    point = f"[{notation.decimal}]"
    return re.compile(rf"[+-]?(({whole}({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)")


def _parse_number(text: str, notation: Notation, unit: str) -> float | None:
    if text in MISSING:
        return math.nan
    if text in BOOLEANS:
        return float(BOOLEANS[text])
    # Currency and percent signs go: every feature is rescaled, so its unit does not matter.
    text = _SIGNS.sub("", text.removesuffix(unit)).replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not _number_pattern(notation).fullmatch(text):
        return None
    group = "," if notation.decimal == "." else "."
    return float(text.replace(group, "").replace(",", "."))
