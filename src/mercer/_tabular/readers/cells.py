"""What the text in a table's cells means: a missing value, a number or a date."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mercer._files.scanner import is_long
from mercer._files.streams import FileFormatError, quoted
from mercer._files.svmlight import exact
from mercer._runtime.types import Array, Flags, Floats, Index

MISSING = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
#: These mean nothing among numbers, but may be categories.
_NO_NUMBER = re.compile(r"(?i)-+|[\u2013\u2014.]|na|n\.a\.|n/a|nan|none|null|missing|#[a-z/0]+[!?]?")
_PLAIN = re.compile(r"[-+0-9.eE]*")
#: Numbers that read alike with either decimal mark, or only with a point: it is not before three digits.
_SIMPLE = re.compile(r"-?[0-9]{1,99}(?:\.(?:[0-9]{1,2}|[0-9]{4,99}))?")
_CURRENCY = "[$\u20ac\u00a3\u00a5]"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII)
_OTHER_DATE = re.compile(r"\d{1,4}[/.-](\d\d?|[A-Za-z]{3})[/.-]\d{2,4}( .*)?")
_WITH_UNIT = re.compile(r"-?[0-9][0-9.,]* ?[^0-9\s]{1,8}")
#: A column with this share of numbers is one of numbers, and anything else in it is a fault.
_NEARLY_ALL = 0.9
#: The calendar repeats itself every 400 years. Nanoseconds since 1970 reach the whole cycle from 1800.
_CYCLE_YEARS, _CYCLE_DAYS, _CYCLE_START = 400, 146_097, 1800
_NANOSECONDS = re.compile(r"\.[0-9]{7}")
_ZONE = re.compile(r"[0-9][T ][^Z+-]*[Z+-]")


def _grammar(point: str, other: str) -> re.Pattern[str]:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{other} '\u2019\u00a0\u202f][0-9]{{3}})+|[0-9]*"
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[-+\u2212]?){_CURRENCY}?\s?(?P<inner>-?)(?=[{point}]?[0-9])(?P<whole>{whole})"
        rf"(?:[{point}](?P<part>[0-9]*))?(?P<power>[eE][-+]?[0-9]+)?\s?(?P<unit>%|{_CURRENCY})?(?(open)\))"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def number(text: str, decimal: str) -> float | None:
    """Read a number as spreadsheets write them: with groups of digits, a currency or a percent sign."""
    if decimal == "." and text.isascii() and "_" not in text:
        try:
            return None if text[-1:] in "nN" else float(text)
        except ValueError:
            pass
    if len(text) > 400 or not (match := _GRAMMARS[decimal].fullmatch(text)):
        return None
    size = float(f"{re.sub('[^0-9]', '', match['whole'])}.{match['part'] or 0}{match['power'] or ''}")
    negative = match["open"] or match["inner"] or match["sign"] not in ("", "+")
    return (-size if negative else size) / (100 if match["unit"] == "%" else 1)


def is_number(text: str) -> bool:
    """Return whether text is a number with either decimal mark."""
    return number(text, ".") is not None or number(text, ",") is not None


def is_blank(text: str) -> bool:
    """Return whether text, in a column of numbers, is a missing one."""
    return text in MISSING or bool(_NO_NUMBER.fullmatch(text))


def decimal_mark(columns: Iterable[list[str]]) -> str | None:
    """Find the mark that a table's numbers show, or None if they show none."""
    votes = {".": 0, ",": 0}
    for column in columns:
        if all(map(_SIMPLE.fullmatch, texts := set(column))):
            votes["."] += "".join(texts).count(".")
            continue
        readings = [(number(text, "."), number(text, ",")) for text in texts if not is_blank(text)]
        if sum(pair != (None, None) for pair in readings) >= _NEARLY_ALL * len(readings):
            votes["."] += sum(point is not None and comma is None for point, comma in readings)
            votes[","] += sum(point is None and comma is not None for point, comma in readings)
    return None if votes["."] == votes[","] == 0 else max(votes, key=lambda mark: votes[mark])


@dataclass(frozen=True)
class Column:
    """Some rows of one column: floats, or text as it was typed less its padding."""

    name: str
    values: Array
    lines: Index  # where each is in the file
    place: str  # such as "data.csv, line"
    decimal: str | None = None
    missing: tuple[str, ...] = ()  # further texts that mean a missing value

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
        codes, distinct = pd.factorize(self.values, use_na_sentinel=False)
        texts = distinct if self.is_text else list(map(exact, distinct.tolist()))
        return np.array(["" if text in MISSING or text in self.missing else text for text in texts], object)[codes]

    def categories(self) -> Array:
        """Return `texts`, with one spelling for what looks alike, such as 1, +1 and 1.0, or two forms of an accent."""
        codes, distinct = pd.factorize(self.texts())
        return np.array([self._key(text) for text in distinct], object)[codes]

    def _key(self, text: str) -> str:
        text = unicodedata.normalize("NFKC", text)
        value = number(text, self.decimal or "." if self.is_text else ".")
        is_code = (
            value is None or abs(value) >= 2**53 or re.match(r"0[0-9]", text) or not re.fullmatch(r"[-+0-9.,]+", text)
        )
        if is_code or value is None:
            return text
        return text.replace(",", ".") if value % 1 else exact(value + 0)  # 3.10 may not be 3.1

    def _plain_numbers(self) -> Floats | None:
        """Read text in one step, if all of it is numbers as programs write them."""
        if self.decimal != "," and _PLAIN.fullmatch("".join(self.values)) and set(self.missing).isdisjoint(self.values):
            with suppress(ValueError):
                return self.values.astype(np.float64)
        return None

    def _read(self) -> tuple[Floats, Flags]:
        """Return the numbers, NaN where there is none, and which cells hold something else."""
        if not self.is_text:
            codes = [value for text in self.missing if (value := number(text, ".")) is not None]
            return np.where(np.isin(self.values, codes), np.nan, self.values), np.zeros(len(self.values), bool)
        if (plain := self._plain_numbers()) is not None:
            return plain, np.zeros(len(plain), bool)
        codes, distinct = pd.factorize(self.texts())
        values = np.array([number(text, self.decimal or ".") for text in distinct], float)
        other = [bool(np.isnan(value)) and not is_blank(text) for text, value in zip(distinct, values, strict=True)]
        return values[codes], np.array(other, bool)[codes]

    def numbers(self) -> Floats:
        """Return the column as numbers, with NaN for the missing ones."""
        values, other = self._read()
        if other.any():
            raise self.fault(
                np.argmax(other),
                f"is not a number with the decimal mark {self.decimal or '.'!r}. Correct it, or name it as a missing "
                "value, or the column as categorical.",
            )
        if np.isinf(values).any():
            raise self.fault(np.argmax(np.isinf(values)), "is not finite. Correct it, or name it as a missing value.")
        if self.is_text and self.decimal is None and "," in "".join(self.values):
            for row, text in enumerate(self.values):
                if "," in text and number(text, ",") is not None and not np.isnan(values[row]):
                    raise self.fault(row, "could have a decimal comma or a thousands comma. Give the decimal mark.")
        return values

    def holds_numbers(self) -> bool:
        """Return whether nearly all of the column is numbers, and not codes with leading zeros."""
        if not self.is_text:
            return True
        values, other = self._read()
        n_numbers, others = int((~np.isnan(values)).sum()), self.values[other]
        n_numbers += (misspelt := sum(map(is_number, others)))
        is_padded = any(re.fullmatch(r"0[0-9]{2,}", text) for text in pd.unique(self.values))
        few = len(others) - misspelt <= max(1, (1 - _NEARLY_ALL) * n_numbers) and n_numbers > 2 * (
            len(others) - misspelt
        )
        # A word among a few repeated numbers, such as "3+" among 0, 1 and 2, is one more category.
        is_scale = len(others) - misspelt > 2 and len(pd.unique(self.values)) <= 12
        return few and not is_padded and not is_scale

    def long_integers(self) -> Flags:
        """Flag the cells that are integers written in full, with too many digits for a float to be sure of."""
        flags = is_long(self._read()[0]) if self.is_text else np.zeros(len(self.values), bool)
        grammar = _GRAMMARS[self.decimal or "."]
        matches = map(grammar.fullmatch, self.values[flags])
        flags[flags] = [bool(each and not each["power"] and not (each["part"] or "").strip("0")) for each in matches]
        return flags

    def holds_dates(self) -> bool:
        """Return whether nearly all of the column is ISO 8601 dates."""
        return self._matches(_ISO_DATE)

    def _matches(self, pattern: re.Pattern[str]) -> bool:
        texts = [text for text in pd.unique(self.texts()) if text] if self.is_text else []
        return bool(texts) and sum(bool(pattern.fullmatch(text)) for text in texts) >= _NEARLY_ALL * len(texts)

    def holds_other_dates(self) -> bool:
        """Return whether the column is dates in which the day and the month cannot be told apart safely."""
        return self._matches(_OTHER_DATE)

    def holds_units(self) -> bool:
        """Return whether the column is numbers, each followed by the name of a unit."""
        return self._matches(_WITH_UNIT)

    def days(self) -> Floats:
        """Return ISO 8601 dates as days since 1970, with NaN for the missing ones."""
        texts = self.texts()
        days = _since_1970(texts) / np.timedelta64(1, "D")
        far = [row for row in np.flatnonzero(np.isnan(days)) if re.match(r"[0-9]{4}", texts[row])]
        if far:  # perhaps beyond the years that nanoseconds reach
            cycles, years = np.divmod([int(text[:4]) - _CYCLE_START for text in texts[far]], _CYCLE_YEARS)
            near = [f"{_CYCLE_START + year}{text[4:]}" for year, text in zip(years, texts[far], strict=True)]
            times = _since_1970(np.array(near, object)).astype("m8[us]") + cycles * np.timedelta64(_CYCLE_DAYS, "D")
            days[far] = times / np.timedelta64(1, "D")
        if (wrong := (np.isnan(days) & (texts != "")) | (texts == "now") | (texts == "today")).any():
            raise self.fault(np.argmax(wrong), "is not a date of the form 2024-12-31.")
        return days


def _since_1970(texts: Array) -> Array:
    """Return the time to each ISO 8601 date, or NaT where pandas cannot read it."""
    # Those with a zone go last, since pandas 2 gives a time without one the zone of the time before it.
    order = np.argsort([bool(_ZONE.search(text)) for text in texts], kind="stable")
    dates = pd.to_datetime(pd.Series(texts[order]), format="ISO8601", utc=True, errors="coerce")
    unit = dates.dt.unit if any(map(_NANOSECONDS.search, texts)) else "us"  # as in pandas 3, so that days round alike
    return (dates.dt.tz_localize(None).dt.as_unit(unit).to_numpy() - np.datetime64(0, "s"))[np.argsort(order)]
