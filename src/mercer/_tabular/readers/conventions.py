"""Settle each column's decimal mark and order of day and month, from its own cells, then from its neighbours'."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import filterfalse, islice

import pandas as pd

from mercer._files.streams import quoted
from mercer._tabular.readers import dates
from mercer._tabular.readers.cells import NEARLY_ALL, Column, is_blank, is_two_numbers, number

#: Numbers that read alike with either decimal mark, or only with a point: it is not before three digits.
_SIMPLE = re.compile(r"-?[0-9]{1,99}(?:\.(?:[0-9]{1,2}|[0-9]{4,99}))?")
_FIRST_CELLS = 20


class Stored(str):
    """The text of a cell that the file holds as a number. It has a decimal point, whatever the other cells have."""


@dataclass(frozen=True)
class Mark:
    """A column's decimal mark, if it is known, and whether a point before three digits is then in doubt."""

    decimal: str | None
    doubts_point: bool = False


def agreed(choices: Iterable[str | None]) -> str | None:
    """Return the choice of all who have one, or None."""
    distinct = set(choices) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _shown(texts: set[str]) -> tuple[str | None, list[str]]:
    """Return the mark that a column of numbers shows, and its cells that are a different number with each mark."""
    if all(map(_SIMPLE.fullmatch, texts)):
        return "." if "." in "".join(texts) else None, []
    readings = [(number(text, "."), number(text, ",")) for text in texts if not is_blank(text)]
    if sum(pair != (None, None) for pair in readings) < NEARLY_ALL * len(readings):
        return None, []
    points = sum(point is not None and comma is None for point, comma in readings)
    commas = sum(point is None and comma is not None for point, comma in readings)
    return "," if commas > points else "." if points else None, sorted(filter(is_two_numbers, texts))


def _looks_grouped(texts: set[str], doubtful: list[str]) -> bool:
    """Spot 1.200 beside 950: a program that pads to three decimals would have written 950.000."""
    has_whole = any("." not in text and number(text, ".") for text in texts)
    return has_whole and (len(doubtful) >= 20 or any(re.search(r"\.[0-9]{2}0", text) for text in doubtful))


def decimal_marks(sample: list[list[str]], given: str | None, usual: str | None, notes: list[str]) -> list[Mark]:
    """Decide for each column. `usual` is the mark of the table that a model was fitted on."""
    typed = [{cell for cell in column if not isinstance(cell, Stored)} for column in sample]
    are_stored = [any(column) and all(map(is_blank, texts)) for column, texts in zip(sample, typed, strict=True)]
    are_stored = [each and Stored in map(type, column) for each, column in zip(are_stored, sample, strict=True)]
    if given:
        return [Mark("." if is_stored else given) for is_stored in are_stored]
    shown = list(map(_shown, typed))
    in_use = {mark for mark, _ in shown} - {None}
    common, marks, guessed = agreed(in_use), [], []
    has_stored_point = any(isinstance(cell, Stored) and "." in cell for column in sample for cell in column)
    for (own, doubtful), texts, is_stored in zip(shown, typed, are_stored, strict=True):
        if is_stored or own or common:
            marks.append(Mark("." if is_stored else own or common))
        elif in_use or usual == ",":
            marks.append(Mark(None if in_use else usual, bool(doubtful)))
        else:
            marks.append(Mark("." if has_stored_point else None, _looks_grouped(texts, doubtful)))
            guessed += [text for text in doubtful[:1] if not marks[-1].doubts_point and not usual]
    notes += [
        f"Read {quoted(text)} as {number(text, '.'):g}. If that is wrong, give the decimal mark."
        for text in guessed[:1]
    ]
    return marks


@dataclass
class DateOrders:
    """Gives the lots of one table their orders. Once a column has one, it keeps it.

    `given` holds for all columns. `usual` is for a table that does not show its own.
    """

    given: str | None = None
    usual: str | None = None
    _settled: dict[int, str] = field(default_factory=dict)

    def settle(self, columns: list[Column]) -> list[Column]:
        """Return the columns of the next lot, each with its order as far as that is known."""
        if self.given:
            return [replace(column, date_order=self.given) if column.is_text else column for column in columns]
        possible = {j: _orders(column) for j, column in enumerate(columns) if column.is_text and j not in self._settled}
        self._settled |= {j: orders[0] for j, orders in possible.items() if len(orders) == 1}
        if common := agreed(self._settled.values()) if self._settled else self.usual:
            self._settled |= {j: common for j, orders in possible.items() if common in orders}
        return [
            replace(column, date_order=self._settled[j]) if j in self._settled else column
            for j, column in enumerate(columns)
        ]


def _orders(column: Column) -> list[str]:
    """Return the orders that a column of dates allows, and none for any other."""
    first = list(islice(filterfalse(is_blank, column.values), _FIRST_CELLS))
    if 2 * sum(dates.is_open(text) and dates.is_date(text) for text in first) <= len(first):
        return []
    return dates.likeliest_orders(pd.unique(column.texts()))
