"""The cells of svm-grid: their ranges, their order, and which is best."""

import itertools
import math
import sys
from fractions import Fraction
from typing import NamedTuple

from mercer._cli.libsvm.flags import UsageError

#: Further from 0, a power of 2 is no ordinary float64.
LARGEST_EXPONENT = 1022
#: A range of more values is surely a slip in its step.
_MOST_VALUES = 1000


class Cell(NamedTuple):
    """The powers of 2 that are C and gamma. One that is not searched is None."""

    log2c: float | None
    log2g: float | None

    def exponents(self) -> dict[str, float]:
        """Return those that are searched, under "c" and "g"."""
        return {letter: value for letter, value in zip("cg", self, strict=True) if value is not None}


class Measure(NamedTuple):
    """A score's name in the output and in a picture, the sign that makes more of it better, and its bound."""

    key: str
    title: str
    sign: int
    most: float


ACCURACY = Measure("rate", "accuracy (%)", 1, 100.0)
SQUARED_ERROR = Measure("mse", "mean squared error", -1, sys.float_info.max)


def grid_cells(log2c: str | None, log2g: str | None) -> list[Cell]:
    """Return the cells of these flags in grid.py's order, which goes from a coarse grid to a fine one."""
    if log2c == log2g == "null":
        raise UsageError("-log2c and -log2g are both null, so there is nothing to search")
    # The defaults are integers, since grid.py prints them without a point.
    cs = _coarse_first([*range(-5, 16, 2)] if log2c is None else _exponents("-log2c", log2c))
    gs = _coarse_first([*range(3, -16, -2)] if log2g is None else _exponents("-log2g", log2g))

    def turn(places: tuple[int, int]) -> tuple[Fraction, bool]:
        """Both ranges are revealed at the same pace, gamma first, and a cell comes with the later of its values."""
        return max((Fraction(places[0], len(cs)), True), (Fraction(places[1], len(gs)), False))

    return [Cell(cs[i], gs[j]) for i, j in sorted(itertools.product(range(len(cs)), range(len(gs))), key=turn)]


def _exponents(flag: str, text: str) -> list[float | None]:
    if text == "null":
        return [None]
    try:
        begin, end, step = map(float, text.split(","))
    except ValueError:
        raise UsageError(f"{flag} takes from,to,step, such as -5,15,2, or null, not {text!r}") from None
    if not (abs(begin) <= LARGEST_EXPONENT and abs(end) <= LARGEST_EXPONENT):
        raise UsageError(f"{flag} takes powers of 2 between -{LARGEST_EXPONENT} and {LARGEST_EXPONENT}, not {text}")
    if not 0 < abs(step) < math.inf or (end - begin) * math.copysign(1, step) < 0:
        raise UsageError(f"{flag} {text}: steps of {step:g} do not lead from {begin:g} to {end:g}")
    # Adding up the steps rounds as grid.py does, so that each can resume the other's search.
    sums = itertools.accumulate(itertools.repeat(step, _MOST_VALUES), initial=begin)
    values: list[float | None] = [value for value in sums if min(begin, end) <= value <= max(begin, end)]
    if len(values) > _MOST_VALUES:
        raise UsageError(f"{flag} {text} has more than {_MOST_VALUES} values: take a larger step")
    return values


def _coarse_first(values: list[float | None]) -> list[float | None]:
    """Put the middle value first, and then those of each half in turn, each in this same order."""
    if not values:
        return []
    middle = len(values) // 2
    halves = itertools.zip_longest(_coarse_first(values[:middle]), _coarse_first(values[middle + 1 :]))
    return [values[middle], *(value for pair in halves for value in pair if value is not None)]


def is_better(cell: Cell, score: float, best: Cell, best_score: float, measure: Measure) -> bool:
    """Return whether a cell displaces the best so far. A tie does so only with the same gamma and a smaller C."""
    if score != best_score:
        return measure.sign * score > measure.sign * best_score
    return cell.log2g == best.log2g and (cell.log2c or 0) < (best.log2c or 0)
