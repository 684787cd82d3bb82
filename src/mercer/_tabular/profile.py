"""What a model remembers of its training rows, to judge new ones by."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mercer._files.streams import quoted
from mercer._runtime.types import Flags, Floats, Index
from mercer._tabular.encoders import Category, Encoder, Number
from mercer._tabular.intervals import Intervals
from mercer._tabular.readers.cells import Column


@dataclass
class Profile:
    """The target's `summary`, for baselines, and facts about the column of each encoder.

    Attributes
    ----------
    ranges : ndarray of shape (n_encoders, 2)
        The least and the greatest number or date, or NaN.
    is_filled : ndarray of bool
        Whether most of the rows had a value.
    """

    summary: Floats
    ranges: Floats
    is_filled: Flags
    intervals: Intervals | None = None


def _cells(encoder: Encoder, column: Column) -> tuple[Floats | None, Flags]:
    """Return a column's numbers, if it has any, and which cells are filled."""
    if isinstance(encoder, Number):
        return (values := encoder.values(column)), ~np.isnan(values)
    return None, column.texts() != ""


def profile_of(encoders: list[Encoder], columns: list[Column], used: Index, summary: Floats) -> Profile:
    """Describe the rows `used`. An svmlight file has an encoder but no column."""
    ranges, is_filled = np.full((len(encoders), 2), np.nan), np.zeros(len(encoders), bool)
    for place, column in enumerate(columns):
        values, filled = _cells(encoders[place], column)
        is_filled[place] = filled[used].mean() > 0.5
        if values is not None and filled[used].any():
            ranges[place] = np.nanmin(values[used]), np.nanmax(values[used])
    return Profile(summary, ranges, is_filled)


class Surprises:
    """Counts, over lots of new rows, the cells that are unlike those of training."""

    def __init__(self, encoders: list[Encoder], profile: Profile | None) -> None:
        self._encoders, self._profile, self._rows = encoders, profile, 0
        self._unseen, self._far, self._empty = Counter[str](), Counter[str](), Counter[str]()

    def look_at(self, columns: list[Column]) -> None:
        """Take some rows of each encoder's column."""
        self._rows += len(columns[0].values) if columns else 0
        for place, (encoder, column) in enumerate(zip(self._encoders, columns, strict=True)):
            if isinstance(encoder, Category):
                self._unseen[encoder.name] += int((encoder.places(column) < 0).sum())
            if self._profile is None:
                continue
            (values, filled), (low, high) = _cells(encoder, column), self._profile.ranges[place]
            self._empty[encoder.name] += int((~filled).sum()) * bool(self._profile.is_filled[place])
            if values is not None and low < high:  # far is more than the whole range beyond either end
                beyond = np.maximum(low / 2 - values / 2, values / 2 - high / 2)
                self._far[encoder.name] += int((beyond > high / 2 - low / 2).sum())

    def notes(self) -> list[str]:
        """Put the counts into words."""
        empty = [name for name, count in (+self._empty).items() if count == self._rows]
        return [
            *(f"The column {quoted(name)} is all empty, though training had values in it." for name in empty),
            *(
                f"{count} rows have a value of {quoted(name)} that training did not see."
                for name, count in (+self._unseen).items()
                if name not in empty
            ),
            *(
                f"{count} rows have a value of {quoted(name)} far outside those of training. Are the units the same?"
                for name, count in (+self._far).items()
            ),
        ]
