"""Dates and times, as places in the day, the week and the year."""

import contextlib
import datetime
import functools
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser

from oddl_jax.data.readers import cells

FEATURES = tuple(f"{cycle} {wave}" for cycle in ("hour", "weekday", "season") for wave in ("sine", "cosine"))
ORDERS = ("day_first", "month_first")
DATE_TYPES = (datetime.date, datetime.time, np.datetime64)
SERIAL_DAYS = (20_000, 60_000)  # a spreadsheet's numbers for 1954 to 2064
EPOCH_SECONDS = (3e8, 4e9)  # 1979 to 2096
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\w+,? )?(\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}([ t,.:].*)?|\d{1,2}:\d\d.*|\d{8}t\d{4}.*"
    rf"|\d{{1,2}}\w*\.?[- /]{_MONTH}[- ,/]+\d{{2,4}}.*|{_MONTH} \d{{1,2}}\w*,? (\d{{4}}|\d\d:).*)"
)
_TIME_ALONE = re.compile(r"\d{1,2}:\d\d[\d:.]*( ?[ap]m)?")
_YEAR_LAST = re.compile(r"(?:[a-z]+,? )?(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?\d{2,4}(?!\d)")
_DEFAULT = datetime.datetime(2000, 1, 1)  # or the parser would fill gaps from today's date


def is_date(value: Any) -> bool:
    """Whether it is a date or a time, by its type or as it is written."""
    if isinstance(value, str):
        return bool(_DATE.fullmatch(cells.tidy(value))) and to_moment(value, "day_first", strict=False) is not None
    return isinstance(value, DATE_TYPES)


def _order_shown(value: Any) -> str | None:
    """The order of day and month that a value shows, or None if it does not matter.

    If either would do it is empty, or "dotted" for 01.02.2024, which by custom has the day first.
    """
    found = _YEAR_LAST.match(cells.tidy(value)) if isinstance(value, str) else None
    if not found or int(found[1]) == int(found[3]):
        return None
    if int(found[3]) > 12:
        return "month_first"
    if int(found[1]) > 12:
        return "day_first"
    return "dotted" if found[2] == "." else ""


def order_of(values: Iterable[Any]) -> str:
    """ "day_first" or "month_first", from the first value that settles it. Empty if none does."""
    customary = ""
    for shown in filter(None, map(_order_shown, values)):
        if shown != "dotted":
            return shown
        customary = "day_first"
    return customary


def is_ambiguous(value: Any) -> bool:
    return _order_shown(value) == ""


def from_number(number: float) -> datetime.datetime | None:
    """A spreadsheet's day number, 20240131, or seconds to nanoseconds since 1970: their ranges do not meet."""
    if SERIAL_DAYS[0] <= number <= SERIAL_DAYS[1]:
        return datetime.datetime(1899, 12, 30) + datetime.timedelta(seconds=round(number * 86_400))
    if 19_000_101 <= number <= 21_001_231:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(f"{number:.0f}", "%Y%m%d")
    for per_second in (1, 1e3, 1e6, 1e9):
        if EPOCH_SECONDS[0] <= number / per_second <= EPOCH_SECONDS[1]:
            return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=number / per_second)
    return None


def to_moment(value: Any, order: str, strict: bool = True) -> datetime.date | datetime.time | None:
    """As on the local clock, whatever the zone. None if it is no date or, with `strict`, is in the other order."""
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, datetime.date | datetime.time):
        return value
    if isinstance(value, str) and "-" in value:
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(value)
    number = cells.to_number(value, cells.Notation())
    return _parse(cells.tidy(str(value)), order, strict) if number is None else from_number(number)


@functools.lru_cache(maxsize=1024)  # the parser is slow, and a day's rows often share their text
def _parse(text: str, order: str, strict: bool) -> datetime.date | datetime.time | None:
    shown = _order_shown(text)
    if not _DATE.fullmatch(text) or (strict and order and shown in ORDERS and shown != order and "." not in text[:3]):
        return None
    day_first = shown is not None and (order or shown) != "month_first"
    try:
        moment = parser.parse(text.upper(), default=_DEFAULT, dayfirst=day_first, ignoretz=True)
    except (ValueError, OverflowError):
        return None
    return moment.time() if _TIME_ALONE.fullmatch(text) else moment


def cycles(moment: datetime.date | datetime.time | None) -> tuple[float, ...]:
    """`FEATURES`. A date alone is at midnight, and a time alone has no weekday or season."""
    turns = [math.nan if moment is None else 0.0, math.nan, math.nan]
    if isinstance(moment, datetime.datetime | datetime.time):
        turns[0] = (moment.hour + moment.minute / 60) / 24
    if isinstance(moment, datetime.date):
        turns[1] = moment.weekday() / 7
        turns[2] = (moment.toordinal() - datetime.date(moment.year, 1, 1).toordinal()) / 365.25
    return tuple(round(wave(math.tau * turn), 9) for turn in turns for wave in (math.sin, math.cos))
