"""Keeping users' text as text in a CSV file."""

import re
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-][0-9.,]*[0-9]([eE][+-]?[0-9]+)?")


def as_text(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label or a file name as a formula."""
    if not (isinstance(value, str) and len(value) > 1 and value.startswith(_FORMULA_STARTS)):
        return value
    return value if _SIGNED_NUMBER.fullmatch(value) else f"'{value}"
