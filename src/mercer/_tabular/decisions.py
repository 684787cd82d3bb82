"""What each column is, and what kind of problem its target poses."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from mercer._files.streams import quoted
from mercer._runtime.types import Array, Flags
from mercer._runtime.warn import warn
from mercer._tabular.readers.cells import Column, DateOrderError

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|row|no|nr|number|serial)$)|[a-z]I[dD]$|^Unnamed")
#: What else goes up by one in each row: a measure of time, or a calendar year under any name.
_STEP_NAME = re.compile(r"(?i)(^|[\W_])(year|yr|month|week|day|hour|minute|second|time|period|step|age)s?($|[\W_])")
_YEARS = 1500, 2200
#: The names under which numbers may be a clock.
_CLOCK_NAME = re.compile(r"(?i)(^|[\W_])(year|month|week|day|date|time|timestamp|ts|epoch|period|step)($|[\W_])")
_HASH = re.compile(r"[0-9a-fA-F-]{16,}")


@dataclass(frozen=True)
class Role:
    """A column's use: "numeric", "categorical", "text", "date" or "drop", and the reason if it is not plain."""

    kind: str
    reason: str = ""


def role_of(column: Column, is_declared_categorical: bool) -> Role:
    """Decide from a column's values alone. The target plays no part, so held-out scores stay honest."""
    texts = column.texts() if column.is_text else column.values[~np.isnan(column.values)]
    known = texts[texts != ""] if column.is_text else texts
    distinct = set(known.tolist())
    if not distinct:
        return Role("drop", "empty")
    if len(distinct) == 1:
        return Role("drop", "constant") if len(known) == len(column.values) else Role("categorical")
    if is_declared_categorical:
        return Role("categorical")
    if column.holds_numbers():
        return Role("drop", "an identifier") if _numbers_rows(column) else Role("numeric")
    if column.holds_dates():
        try:
            column.days()
        except DateOrderError as error:
            warn(f"Left out {quoted(column.name)}: {error}")
            return Role("drop", "dates whose order is in doubt; see --date-order")
        return Role("date")
    if len(distinct) > 20 and column.holds_units():
        return Role("drop", "numbers with units, which belong in the header")
    share, words = len(distinct) / len(known), np.mean([len(text.split()) for text in distinct])
    is_long = np.mean(list(map(len, distinct))) >= 20 and not all(map(_HASH.fullmatch, distinct))
    if (share > 0.5 or len(distinct) > 500) and (words >= 2.5 or (is_long and not _ID_NAME.search(column.name))):
        return Role("text")
    return Role("drop", "an identifier") if share > 0.5 and len(distinct) > 10 else Role("categorical")


def is_time(column: Column, kind: str) -> bool:
    """Return whether a column is dates, or a clock: numbers with many distinct values, under a name that says so."""
    is_named = kind == "numeric" and _CLOCK_NAME.search(column.name)
    return kind == "date" or bool(is_named and len(np.unique(column.numbers())) > len(column.values) / 10)


def _numbers_rows(column: Column) -> bool:
    values = column.numbers()
    distinct = np.unique(column.values if column.long_integers().any() else values)
    if (values % 1 != 0).any() or len(distinct) < len(values):
        return False
    if _ID_NAME.search(column.name):
        return True
    are_years = _YEARS[0] <= values.min() and values.max() <= _YEARS[1]
    is_quantity = are_years or _STEP_NAME.search(column.name)
    return len(values) >= 20 and np.ptp(values) < 1.1 * len(values) and not is_quantity


@dataclass
class Target:
    """`y` has a value for each row that is `known`. A class is its integer label, or else its number."""

    task: str
    reason: str
    y: Array
    known: Flags
    labels: list[str] | None = None

    @property
    def classes(self) -> Array:
        """The value of `y` for each of the `labels`."""
        return np.unique(self.y[self.known]) if self.labels else np.empty(0)


def read_target(column: Column, task: str | None) -> Target:
    """Tell classification from regression, unless `task` does."""
    keys, reason = column.categories(), "as asked"
    if task is None:
        task, reason = _task_of(column, keys)
    if task == "regression":
        y = column.numbers()
        if np.isnan(y).all():
            raise ValueError(f"The target {quoted(column.name)} has no values.")
        return Target(task, reason, y, ~np.isnan(y))
    spelling = {key: text for key, text in zip(keys[::-1], column.texts()[::-1], strict=True) if key}
    if len(spelling) < 2:
        raise ValueError(
            f"The target {quoted(column.name)} needs two classes, but has {list(spelling.values()) or 'none'}."
        )
    if len(spelling) > max(np.count_nonzero(keys) / 2, 20):
        raise ValueError(
            f"The target {quoted(column.name)} has {len(spelling)} different values in {len(keys)} rows, too many for "
            "classes. Is it the right column?"
        )
    are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", key) for key in spelling)
    order = sorted(spelling, key=int if are_integers else str)
    codes = {key: int(key) if are_integers else place for place, key in enumerate(order)}
    return Target(
        task, reason, np.array([codes.get(key, 0) for key in keys]), keys != "", [spelling[key] for key in order]
    )


def _task_of(column: Column, keys: Array) -> tuple[str, str]:
    counts = Counter(key for key in keys if key)
    if len(counts) > 10 and column.holds_units() and not column.holds_numbers():
        row = int(np.argmax(keys != ""))
        raise column.fault(
            row, "is a number with a unit or a suffix. Write plain numbers, or give --task classification."
        )
    if len(counts) <= 2 or not column.holds_numbers():
        return "classification", f"it has {len(counts)} labels"
    values = column.numbers()
    values = values[~np.isnan(values)]
    # Many classes show as an unbroken run of integers, each about as common as the others.
    are_even = np.ptp(values) + 1 == len(counts) and min(counts.values()) >= max(5, max(counts.values()) / 10)
    if not (values % 1).any() and (len(counts) <= min(10, len(values) / 3) or (are_even and values.min() in (0, 1))):
        return "classification", f"it has only {len(counts)} different whole numbers"
    return "regression", f"it has {len(counts)} different numbers"
