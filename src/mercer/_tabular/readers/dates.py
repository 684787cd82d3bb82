"""Dates as days since 1970. pandas reads ISO 8601, and dateutil every other spelling."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd
from dateutil import parser

from mercer._runtime.types import Array, Floats

ORDERS = ("dmy", "mdy", "ymd")
#: Three numbers whose order is open: the first is too short for a full year.
_OPEN = re.compile(r"(?<![0-9:./-])([0-9]{1,2})([-./ ]) ?([0-9]{1,2})\2 ?([0-9]{4}|[0-9]{2})(?![0-9:]|\.[0-9])")
_MINUTES = re.compile(r"(?<=[0-9]):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?![0-9:])")
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}($|-[0-9]{2}($|[T ][0-9]{2}:[-+0-9:. Z]+$))")
#: A month without a day, as against a code such as 1001-2.
_MONTH = re.compile(r"(19|20)[0-9]{2}[-/.][0-9]{2}|[0-9]{1,2}[-/.](19|20)[0-9]{2}")
_LONGEST = 60
#: A bare number beyond this is no year, but a spreadsheet's count of days.
_LAST_YEAR = 2400
#: dateutil fills in what a text lacks from a default. What differs between these two was lacking.
_DEFAULTS = datetime(4, 1, 1), datetime(8, 3, 1)
_EPOCH, _DAY_MICROSECONDS = datetime(1970, 1, 1, tzinfo=UTC), 86_400_000_000
#: The calendar repeats itself every 400 years. Nanoseconds since 1970 reach the whole cycle from 1800.
_CYCLE_YEARS, _CYCLE_DAYS, _CYCLE_START = 400, 146_097, 1800
_NANOSECONDS = re.compile(r"\.[0-9]{7}")
_ZONE = re.compile(r"[0-9][T ][^Z+-]*[Z+-]")


class _FixedCentury(parser.parserinfo):
    """Reads 69 to 99 as 1969 to 1999, as POSIX does. dateutil's own rule moves with the year in which it runs."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else year + (1900 if year >= 69 else 2000)


_PARSER = parser.parser(_FixedCentury())


@lru_cache(2**16)
def _parse(text: str, order: str) -> datetime | None:
    """Read a date that names at least its year and month. A time without an offset is in UTC."""
    numbers = _OPEN.search(text)
    try:
        time, other = (
            _PARSER.parse(
                text,
                default,
                tzinfos=lambda _, offset: offset or 0,
                # dateutil would put the day before the month even after a full year.
                dayfirst=order == "dmy" and bool(numbers),
                yearfirst=order == "ymd",
            )
            for default in _DEFAULTS
        )
        if time != other:
            return None
    except (ValueError, ArithmeticError):
        return None
    if numbers:  # to dateutil the order is only a preference
        parts = dict(zip(order, map(int, numbers.group(1, 3, 4)), strict=True))
        is_date = (parts["d"], parts["m"]) == (time.day, time.month) and len(numbers[4 if order != "ymd" else 1]) > 1
    else:  # it also makes dates of ranges and codes, such as 10-49 and 100-2
        has_name = any(map(_PARSER.info.month, re.findall("[A-Za-z]{3,}", text)))
        has_day = len(re.findall("[0-9]+", text)) > 2 and 1500 < time.year < 2200 and str(time.year) in text
        is_date = has_name or has_day or bool(_MONTH.fullmatch(text))
    return time.replace(tzinfo=time.tzinfo or UTC) if is_date else None


def is_open(text: str) -> bool:
    """Return whether text may be a date that depends on the order of day and month."""
    return len(text) <= _LONGEST and bool(_OPEN.search(text))


def is_iso(text: str) -> bool:
    """Return whether text has the form of an ISO 8601 date or month."""
    return bool(_ISO.match(text))


def is_date(text: str) -> bool:
    """Return whether text is a date in some order, or is plainly meant for one."""
    orders = ORDERS if is_open(text) else ORDERS[:1]
    return (len(text) >= 10 and is_iso(text)) or any(not np.isnan(_microseconds(text, order)) for order in orders)


def likeliest_orders(texts: Iterable[str]) -> list[str]:
    """Return the orders in which the most texts are dates. That is all, or none, if nothing tells them apart."""
    found = {match[0]: match for text in texts if len(text) <= _LONGEST and (match := _OPEN.search(text))}
    counts = {order: sum(_parse(text, order) is not None for text in found) for order in ORDERS}
    orders = [order for order in ORDERS if counts[order] == max(counts.values()) > 0]
    if len(orders) > 1 and "ymd" in orders:
        # Nearly any 31/12/20 could be in 2031. It is a rival only if the dates would then span fewer years.
        firsts, lasts = ([int(match[group]) for match in found.values()] for group in (1, 4))
        if np.ptp(firsts) >= np.ptp(lasts) or len(set(firsts)) == 1 == len({match[3] for match in found.values()}):
            orders.remove("ymd")
    return orders


def _microseconds(text: str, order: str) -> float:
    """Return the time since 1970, or NaN. Minutes and seconds are added apart, so that few texts need parsing."""
    if len(text) > _LONGEST:
        return np.nan
    rest = 0
    if clock := _MINUTES.search(text):
        rest = round(1e6 * (60 * int(clock[1]) + float(clock[2] or 0)))
        text = f"{text[: clock.start()]}:00{text[clock.end() :]}"
    time = _parse(text, order)
    return np.nan if time is None else (time - _EPOCH) // timedelta(microseconds=1) + rest


def to_days(texts: Array, orders: Collection[str]) -> list[Floats]:
    """Return the days in each of these orders, with NaN for what is not a date."""
    days = _iso_days(texts)
    others = np.isnan(days) & (texts != "")
    days[[len(text) == 4 and text.isdecimal() and int(text) > _LAST_YEAR for text in texts]] = np.nan
    readings = [days.copy() for _ in orders]
    for reading, order in zip(readings, orders, strict=True):
        reading[others] = [_microseconds(text, order) / _DAY_MICROSECONDS for text in texts[others]]
    return readings


def to_iso(days: Floats) -> Array:
    """Spell days in ISO 8601, to the millisecond at most, with an empty text for NaN."""
    times = np.round(np.nan_to_num(days) * 86_400_000).astype(np.int64).astype("M8[ms]")
    unit = next(unit for unit in ("D", "s", "ms") if (times.astype(f"M8[{unit}]") == times).all())
    texts = np.strings.replace(times.astype(f"M8[{unit}]").astype(str), "T", " ")
    return np.where(np.isnan(days), "", texts).astype(object)


def _iso_days(texts: Array) -> Floats:
    days = np.full(len(texts), np.nan)
    some = np.flatnonzero([text[:4].isdecimal() and text[:4].isascii() and len(text) > 3 for text in texts])
    if len(some):
        days[some] = _since_1970(texts[some]) / np.timedelta64(1, "D")
    if len(far := some[np.isnan(days[some])]):  # perhaps beyond the years that nanoseconds reach
        cycles, years = np.divmod([int(text[:4]) - _CYCLE_START for text in texts[far]], _CYCLE_YEARS)
        near = [f"{_CYCLE_START + year}{text[4:]}" for year, text in zip(years, texts[far], strict=True)]
        times = _since_1970(np.array(near, object)).astype("m8[us]") + cycles * np.timedelta64(_CYCLE_DAYS, "D")
        days[far] = times / np.timedelta64(1, "D")
    return days


def _since_1970(texts: Array) -> Array:
    """Return the time to each ISO 8601 date, or NaT where pandas cannot read it."""
    # Those with a zone go last, since pandas 2 gives a time without one the zone of the time before it.
    order = np.argsort([bool(_ZONE.search(text)) for text in texts], kind="stable")
    dates = pd.to_datetime(pd.Series(texts[order]), format="ISO8601", utc=True, errors="coerce")
    unit = dates.dt.unit if any(map(_NANOSECONDS.search, texts)) else "us"  # as in pandas 3, so that days round alike
    return (dates.dt.tz_localize(None).dt.as_unit(unit).to_numpy() - np.datetime64(0, "s"))[np.argsort(order)]
