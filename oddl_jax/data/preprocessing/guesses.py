"""What one column is, judged from its values, and why. A name may influence a guess, but never decides alone."""

import collections
import itertools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from oddl_jax.data.preprocessing import dates, hashing
from oddl_jax.data.preprocessing.samples import ColumnSample
from oddl_jax.data.readers import cells
from oddl_jax.data.readers.cells import Notation

ENOUGH_VALUES = 50  # to call a column a row number or an id on its values alone
_ID_NAME = re.compile(r"(^|_)(id|uuid|key)$|^(index|row|idx)$")
_NO_NAME = re.compile(r"^$|^unnamed|^_?index_level")
_CODE_NAME = re.compile(r"(^|_)(id|code|zip|zipcode|postcode|sku)$")
_DATE_NAME = re.compile(r"(^|_)(timestamp|date|datetime|ts|epoch|when)$|_at$")
_TIME_NAME = re.compile(r"(^|_)(time|timestamp|date|datetime|ts|epoch)($|_)|(^|_)day$")
_LEADING_ZERO = re.compile(r"\s*0\d+\s*")
_WITH_UNIT = re.compile(r"[+-]?[\d.,]*\d ?([^\W\d]{1,6}|°[cf]?|[a-z]{1,3}/[a-z]{1,3})")
_DECIMAL_START = re.compile(r"\s*[+-]?\d+[.,]\d+(?![.,]?\d)")


class Guess(NamedTuple):
    kind: str  # "number", "category", "date", "text", "sparse" or "unused"
    reason: str
    unit: str = ""
    is_tentative: bool = False  # a category on too little evidence, such as one placeholder


def guess_kind(column: ColumnSample, notation: Notation) -> Guess:
    if column.declared == "index":
        return Guess("unused", "it is the index of the saved DataFrame")
    if column.declared:
        return Guess(column.declared, "the source declares it so")
    present = [value for value in column.values if not cells.is_missing(value)]
    if not present and len({cells.category_key(value) for value in column.values}) > 1:
        return Guess("category", "its values are words", is_tentative=True)
    if not present:
        return Guess("number", "it has no values yet") if column.name else Guess("unused", "it is empty")
    of_each_type = {type(value): value for value in present}.values()
    if any(isinstance(value, list | dict | tuple | set) or getattr(value, "ndim", 0) for value in of_each_type):
        return Guess("unused", "it holds lists or objects, and only single values can be read")
    name = cells.name_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", column.name))
    parsed = [cells.to_number(value, notation) for value in present]
    numbers = [number for number in parsed if number is not None]
    if len(numbers) > len(present) / 2:
        if any(
            isinstance(value, str) and _LEADING_ZERO.fullmatch(value) for value in [*present, *column.distinct]
        ) and _whole(numbers):
            return _guess_codes(name, present, "its codes have leading zeros")
        first = (cells.to_number(value, notation) for value in column.first if not cells.is_missing(value))
        return _guess_numbers(name, numbers, (number for number in first if number is not None))
    return _guess_words(name, present, notation)


def _whole(numbers: list[float]) -> bool:
    return all(math.isfinite(number) and number.is_integer() for number in numbers)


def _guess_numbers(name: str, numbers: list[float], first: Iterable[float]) -> Guess:
    """`numbers` are drawn from the whole column, so only the `first` show the step from one row to the next."""
    rising = len(numbers) > 1 and numbers == sorted(numbers)
    named_as_time = _DATE_NAME.search(name) or (_TIME_NAME.search(name) and rising)
    if named_as_time and all(dates.from_number(number) for number in numbers):
        return Guess("date", "it is named like a time, and its numbers are plausible dates")
    if _TIME_NAME.search(name) and rising and numbers[0] > 1e4:
        return Guess("unused", "it is named like a time and only ever rises, from no known origin")
    if not _whole(numbers):
        return Guess("number", "its values are numbers")
    distinct = len(set(numbers)) == len(numbers)
    steps = [after - before for before, after in itertools.pairwise(first if distinct or _NO_NAME.search(name) else ())]
    counting = steps.count(1) > len(steps) / 2
    if _NO_NAME.search(name) and (distinct or counting):
        return Guess("unused", "it has no name and numbers the rows, as a saved index does")
    if _ID_NAME.search(name) and distinct and (len(numbers) >= ENOUGH_VALUES or (rising and len(numbers) > 2)):
        return Guess("unused", "it is named like an id, and its whole numbers never repeat")
    if len(numbers) >= ENOUGH_VALUES and distinct and rising and steps.count(1) == len(steps):
        return Guess("unused", "it counts the rows")
    if _CODE_NAME.search(name) and not distinct:
        return Guess("category", "it is named like a code, and its whole numbers repeat")
    return Guess("number", "its values are numbers")


def _guess_words(name: str, values: list[Any], notation: Notation) -> Guess:
    some = values[:: math.ceil(len(values) / 200)]
    if sum(map(dates.is_date, some)) > len(some) / 2:
        return Guess("date", "its values are dates or times")
    texts = [cells.category_key(value) for value in values]
    units = collections.Counter(found[1] for found in map(_WITH_UNIT.fullmatch, texts) if found)
    if len(units) == 1:
        (unit,) = units
        if all(cells.to_number(value, notation, unit) is not None for value in values):
            return Guess("number", f"its values are numbers with the unit {unit!r}", unit)
    distinct = len(set(texts))
    if distinct > 16 and sum(bool(_DECIMAL_START.match(text)) for text in texts) > len(texts) / 2:
        return Guess("number", "its values start like decimal numbers")  # the vectorizer reports unreadable values
    phrases = [text for text in texts if " " in text or not text.isascii()]
    mean_words = sum(map(hashing.word_count, phrases)) / len(texts)
    varied = distinct / len(texts)
    signs_of_text = [mean_words >= 3, varied > 0.5, distinct > ENOUGH_VALUES]
    if mean_words >= 2 and sum(signs_of_text) >= 2:
        return Guess("text", f"its values are varied, and have {mean_words:.0f} words on average")
    return _guess_codes(name, values, "its values are words or codes")


def _guess_codes(name: str, values: list[Any], reason: str) -> Guess:
    distinct = len(set(map(cells.category_key, values)))
    if _ID_NAME.search(name) and distinct == len(values) and distinct > 2:
        return Guess("unused", "it is named like an id, and its values never repeat")
    if distinct > max(ENOUGH_VALUES, 0.99 * len(values)):
        return Guess("unused", "its values hardly ever repeat, as ids do")
    return Guess("category", reason, is_tentative=distinct <= 2 or len(values) < ENOUGH_VALUES)
