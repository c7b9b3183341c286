"""Keeping users' text as text in a CSV file."""

from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a label or a file name as a formula."""
    if not (isinstance(value, str) and len(value) > 1 and value.startswith(_FORMULA_STARTS)):
        return value
    is_signed_number = value[1:].replace(".", "", 1).isdigit()
    return value if is_signed_number else f"'{value}"
