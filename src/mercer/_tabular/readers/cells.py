"""What the text in a table's cells means: a missing value, a number or a date."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mercer._files.scanner import is_long
from mercer._files.streams import FileFormatError, quoted
from mercer._files.svmlight import exact
from mercer._runtime.lazy import cached_property
from mercer._runtime.types import Array, Flags, Floats, Index
from mercer._tabular.readers import dates

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
#: These mean nothing among numbers, but may be categories.
_NO_NUMBER = re.compile(r"(?i)-+|[\u2013\u2014.]|na|n\.a\.|n/a|nan|none|null|missing|#[a-z/0]+[!?]?")
_PLAIN = re.compile(r"[-+0-9.eE]*")
_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|RUB|KRW"
_CURRENCY = f"(?:[$\u20ac\u00a3\u00a5\u20b9\u20a9\u20bd]|R\\$|US\\$|{_CODES})"
_FULL_WIDTH = {0xFEE0 + code: code for code in b"0123456789+-.,%"}
_PADDED = re.compile(r"\n0[0-9]{2,}\n")
_WITH_UNIT = re.compile(rf"-?{_CURRENCY}?[0-9][0-9.,]* ?[^0-9\s]{{1,8}}")
#: A column with this share of numbers is one of numbers, and anything else in it is a fault.
NEARLY_ALL = 0.9
#: So many different texts of a column tell what it holds.
_TRIED_TEXTS = 200
_ORDER_FLAG = "--date-order (date_order in Python)"


def _grammar(point: str, other: str) -> re.Pattern[str]:
    gap = f"[{other} '\u2019\u00a0\u2009\u202f]"
    indian = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" * (point == ".")
    whole = rf"[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+{indian}|[0-9]*"
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[-+\u2212\u2013]?){_CURRENCY}?\s?(?P<inner>-?)(?=[{point}]?[0-9])(?P<whole>{whole})"
        rf"(?:[{point}](?P<part>[0-9]*)(?P<after>(?<=[0-9])-)?)?(?P<power>[eE][-+]?[0-9]+)?"
        rf"\s?(?P<unit>%|{_CURRENCY})?(?(open)\))"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def number(text: str, decimal: str) -> float | None:
    """Read a number as spreadsheets write them: with groups of digits, a currency or a percent sign."""
    if decimal == "." and text.isascii() and "_" not in text:
        try:
            return None if text[-1:] in "nN" else float(text)
        except ValueError:
            pass
    if len(text) > 400 or not (
        match := _GRAMMARS[decimal].fullmatch(text if text.isascii() else text.translate(_FULL_WIDTH))
    ):
        return None
    size = float(f"{re.sub('[^0-9]', '', match['whole'])}.{match['part'] or 0}{match['power'] or ''}")
    negative = match["open"] or match["inner"] or match["after"] or match["sign"] not in ("", "+")
    return (-size if negative else size) / (100 if match["unit"] == "%" else 1)


def is_number(text: str) -> bool:
    """Return whether text is a number with either decimal mark."""
    return number(text, ".") is not None or number(text, ",") is not None


def is_blank(text: str) -> bool:
    """Return whether text, in a column of numbers, is a missing one."""
    return text in MISSING or bool(_NO_NUMBER.fullmatch(text))


def is_two_numbers(text: str) -> bool:
    """Return whether text, such as 1.234, is another number with each decimal mark."""
    point, comma = number(text, "."), number(text, ",")
    return point is not None and comma is not None and point != comma


class DateOrderError(FileFormatError):
    """Nothing in a column tells its days from its months."""


@dataclass(frozen=True)
class Column:
    """Some rows of one column: floats, or text as it was typed less its padding."""

    name: str
    values: Array
    lines: Index  # where each is in the file
    place: str  # such as "data.csv, line"
    decimal: str | None = None
    missing: tuple[str, ...] = ()  # further texts that mean a missing value
    date_order: str | None = None
    doubts_point: bool = False  # whether 1.234 could well be a thousand and more
    has_nulls: bool = False  # whether the format has a missing value of its own, so that "NA" is just text

    @property
    def is_text(self) -> bool:
        return bool(self.values.dtype == object)

    def fault(self, row: int | np.integer, what: str) -> FileFormatError:
        """Return an error about one cell."""
        return FileFormatError(
            f"{self.place} {self.lines[row]}, column {quoted(self.name)}: {quoted(self.values[row])} {what}"
        )

    def texts(self) -> Array:
        """Return each cell as text, which is empty where the value is missing."""
        codes, distinct = self._distinct
        return distinct[codes]

    @cached_property
    def _distinct(self) -> tuple[Index, Array]:
        """Each cell's place among the different texts, and those."""
        codes, distinct = pd.factorize(self.values, use_na_sentinel=False)
        texts = distinct if self.is_text else list(map(exact, distinct.tolist()))
        absent = {*self.missing, *(() if self.has_nulls and self.is_text else MISSING)}
        return codes, np.array(["" if text in absent else text for text in texts], object)

    def categories(self) -> Array:
        """Return `texts`, with one spelling for what looks alike, such as 1, +1 and 1.0, or two forms of an accent."""
        codes, distinct = self._distinct
        return np.array([self._key(text) for text in distinct], object)[codes]

    def _key(self, text: str) -> str:
        text = unicodedata.normalize("NFKC", text)
        value = number(text, self.decimal or "." if self.is_text else ".")
        is_code = (
            value is None
            or abs(value) >= 2**53
            or re.match(r"0[0-9]", text)
            or not re.fullmatch(r"[-+0-9.,]*[0-9.,]", text)
        )
        if is_code or value is None or re.search(",[0-9]{2},", text):
            return text
        return text.replace(",", ".") if value % 1 else exact(value + 0)  # 3.10 may not be 3.1

    def _plain_numbers(self) -> Floats | None:
        """Read text in one step, if all of it is empty, or numbers as programs write them."""
        if self.decimal == "," or not _PLAIN.fullmatch("".join(self.values[:100])):
            return None
        if not _PLAIN.fullmatch("".join(texts := self.values.tolist())):
            return None
        if any(code in texts for code in self.missing if _PLAIN.fullmatch(code)):
            return None
        with suppress(ValueError):
            return np.fromiter(map(float, [text or "nan" for text in texts]), np.float64, len(texts))
        return None

    @cached_property
    def _read(self) -> tuple[Floats, Flags]:
        """The numbers, NaN where there is none, and which cells hold something else."""
        if not self.is_text:
            codes = [value for text in self.missing if (value := number(text, ".")) is not None]
            return np.where(np.isin(self.values, codes), np.nan, self.values), np.zeros(len(self.values), bool)
        if (plain := self._plain_numbers()) is not None:
            return plain, np.zeros(len(plain), bool)
        places, distinct = self._distinct
        values = np.array([number(text, self.decimal or ".") for text in distinct], float)
        other = np.isnan(values)
        other[other] = [not is_blank(text) for text in distinct[other]]
        return values[places], other[places]

    def numbers(self) -> Floats:
        """Return the column as numbers, with NaN for the missing ones."""
        values, other = self._read
        if other.any():
            raise self.fault(
                np.argmax(other),
                f"is not a number with the decimal mark {self.decimal or '.'!r}. Correct it, or name it as a missing "
                "value, or the column as categorical.",
            )
        if np.isinf(values).any():
            raise self.fault(np.argmax(np.isinf(values)), "is not finite. Correct it, or name it as a missing value.")
        for mark, word, is_doubted in [(",", "comma", self.decimal is None), (".", "point", self.doubts_point)]:
            if is_doubted and self.is_text and mark in "".join(self.values.tolist()):
                for row, text in enumerate(self.values):
                    if mark in text and is_two_numbers(text) and not np.isnan(values[row]):
                        raise self.fault(
                            row, f"could have a decimal {word} or a thousands {word}. Give the decimal mark."
                        )
        return values.copy()

    def holds_numbers(self) -> bool:
        """Return whether nearly all of the column is numbers, and not codes with leading zeros."""
        if not self.is_text:
            return True
        values, other = self._read
        n_numbers, n_words = int((~np.isnan(values)).sum()), 0
        if other.any():
            codes, distinct = pd.factorize(self.values[other])
            n_words = int(np.bincount(codes)[[not is_number(text) for text in distinct]].sum())
            n_numbers += len(codes) - n_words
        if n_words > max(1, (1 - NEARLY_ALL) * n_numbers) or n_numbers <= 2 * n_words:
            return False
        # A word among a few repeated numbers, such as "3+" among 0, 1 and 2, is one more category.
        is_scale = n_words > 2 and len(pd.unique(self.values)) <= 12
        joined = "\n".join(["", *self.values.tolist(), ""])
        currencies = set() if joined.isascii() and joined.lower() == joined else set(re.findall(_CODES, joined))
        return not is_scale and not _PADDED.search(joined) and len(currencies) < 2

    def long_integers(self) -> Flags:
        """Flag the cells that are integers written in full, with too many digits for a float to be sure of."""
        flags = is_long(self._read[0]) if self.is_text else np.zeros(len(self.values), bool)
        grammar = _GRAMMARS[self.decimal or "."]
        matches = map(grammar.fullmatch, self.values[flags])
        flags[flags] = [bool(each and not each["power"] and not (each["part"] or "").strip("0")) for each in matches]
        return flags

    def holds_dates(self) -> bool:
        """Return whether nearly all of the column is dates, in any usual spelling."""
        return self._matches(lambda text: not is_number(text) and dates.is_date(text), _TRIED_TEXTS)

    def holds_units(self) -> bool:
        """Return whether the column is numbers, each followed by the name of a unit."""
        return self._matches(_WITH_UNIT.fullmatch, len(self.values))

    def holds_amounts(self) -> bool:
        """Return whether the column is many different numbers, some or all with a unit or another sign behind."""
        is_varied = len(self._distinct[1]) > 20 and bool(self._read[1].any())
        return is_varied and self._matches(lambda text: is_number(text) or _WITH_UNIT.fullmatch(text), _TRIED_TEXTS)

    def _matches(self, test: Callable[[str], object], most: int) -> bool:
        """Test at most so many of the different texts, spread evenly."""
        distinct = self._distinct[1] if self.is_text else self.values[:0]
        texts = [text for text in distinct[:: len(distinct) // (most + 1) + 1] if not is_blank(text)]
        return bool(texts) and sum(bool(test(text)) for text in texts) >= NEARLY_ALL * len(texts)

    def days(self) -> Floats:
        """Return dates as days since 1970, with NaN for the missing ones."""
        return self._days.copy()

    @cached_property
    def _days(self) -> Floats:
        codes, distinct = self._distinct
        orders = [self.date_order] if self.date_order else dates.likeliest_orders(distinct) or ["dmy"]
        days, *rivals = dates.to_days(distinct, orders)
        wrong = np.isnan(days)
        wrong[wrong] = [not is_blank(text) for text in distinct[wrong]]
        if wrong.any():
            row = np.argmax(wrong[codes])
            if dates.is_open(text := distinct[codes[row]]) and dates.is_date(text):
                raise self.fault(row, f"is not a date in the order {orders[0]}. Correct it, or give {_ORDER_FLAG}.")
            if is_number(text):
                raise self.fault(row, "is not a date. If it is a spreadsheet's serial number, format it as a date.")
            raise self.fault(row, "is not a date. Correct it, or name it as a missing value.")
        for rival, order in zip(rivals, orders[1:], strict=True):
            if (differs := (rival != days) & ~np.isnan(days)).any():
                doubt = f"could be a date in the order {orders[0]} or {order}. Give {_ORDER_FLAG}."
                raise DateOrderError(str(self.fault(np.argmax(differs[codes]), doubt)))
        return days[codes]
