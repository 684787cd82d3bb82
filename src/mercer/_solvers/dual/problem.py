"""The one dual problem behind every kernel machine.

    minimise b'Kb / 2 - target'b   subject to   lower <= b <= upper,  sum(b[group == g]) = totals[g]

With `residual = target - Kb`, b is optimal when in each group no coefficient that can rise has a
larger residual than one that can fall. The largest such excess is the KKT gap, and the residual
that separates the two sets is the multiplier of the group's constraint. Without groups it is 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mercer._runtime.compiler import compiled, helper
from mercer._runtime.signatures import Doubles, Int8s, Out
from mercer._runtime.types import Floats, Index

# All of these affect correctness.
#: A coefficient this close to a bound, for its size, is there but for rounding.
SNAP = 1e-13
#: A group's last free coefficient takes up the rounding of all the others' steps, which stays under this share of it.
SUM_ROUNDING = 1e-11
#: SMO has masks for this many groups, which is as many as the nu formulations need.
MAX_GROUPS = 2
#: Residuals up to this size get an absolute tolerance, as in LIBSVM. Larger ones would lose it in rounding.
_LARGEST_ORDINARY = 1e6
#: Residuals are trusted unchecked if the tolerance is this many times their likely rounding error.
_SAFETY_FACTOR = 200
#: A group's sum may miss its total by this share of it, which is a few roundings.
_TOTAL_ERROR = 1e-15


@dataclass(frozen=True, slots=True)
class Problem:
    """The data of a dual. Variable i belongs to row `rows[i]` of the kernel matrix."""

    rows: Index
    target: Floats
    lower: Floats
    upper: Floats
    totals: tuple[float, ...] = (0.0,)
    group: Index | None = None  # int8; all 0 if None
    #: What the tolerance is relative to. See `unit_for`.
    unit: float = 1.0
    #: If the solution sets its own scale, `margin @ multipliers` is that scale, and `unit` only its floor.
    margin: tuple[float, ...] | None = None
    #: What was subtracted from the targets to keep their digits, and belongs in the intercept.
    origin: float = 0.0

    def __post_init__(self) -> None:
        """Refuse a third group: compiled code checks no bounds."""
        if len(self.totals) > MAX_GROUPS:
            raise ValueError(f"A dual can have at most {MAX_GROUPS} groups, but totals has {len(self.totals)} entries.")
        if self.group is not None and np.count_nonzero(self.group // MAX_GROUPS):
            raise ValueError(
                f"A dual can have at most {MAX_GROUPS} groups, numbered from 0. Got {np.unique(self.group)}."
            )


def unit_for(scale: float) -> float:
    """Return 1 for residuals of ordinary size, as in LIBSVM, and follow tiny or huge ones."""
    return float(scale if 0 < scale < 1 else max(1.0, scale / _LARGEST_ORDINARY))


@dataclass(slots=True)
class Solution:
    """A feasible point, and how good it is. `gap` is in the problem's unit."""

    coef: Floats
    multipliers: Floats
    #: For each group, the largest residual that can rise and the smallest that can fall.
    extremes: Floats
    gap: float
    noise: float  # the likely rounding error of a float64 residual
    objective: float
    squared_norm: float | Floats
    steps: int
    reason: str
    precision: str
    #: Kb, if it is known to float64's precision.
    products: Floats | None = None


class Start(NamedTuple):
    """Coefficients to start from, which need not be feasible, and their Kb if it is known."""

    coef: Floats
    products: Floats | None = None
    #: The steps that this problem has taken to get here, which count in its solution.
    steps: int = 0


@compiled(nogil=False)
def is_accurate(error: float, tolerance: float) -> bool:
    """Return whether float64 residuals with this likely error need not be recomputed."""
    return _SAFETY_FACTOR * error <= tolerance


class NoMarginError(ArithmeticError):
    """The classes' convex hulls meet, as far as float64 can tell."""


class State(NamedTuple):
    """The arrays that compiled steps share."""

    coef: Out[Doubles]
    residual: Out[Doubles]
    lower: Doubles
    upper: Doubles
    group: Int8s
    n_groups: int


def feasible_point(problem: Problem, near: Floats | None) -> Floats:
    """Return a feasible b close to `near`, or to 0, that has few coefficients off their bounds."""
    coef = np.zeros(len(problem.rows)) if near is None else np.array(near, np.float64)
    if near is not None or any(problem.totals):
        group = np.zeros(len(coef), np.int8) if problem.group is None else problem.group
        make_feasible(coef, problem.lower, problem.upper, group, np.array(problem.totals, np.float64))
    return coef


@compiled(nogil=False)
def make_feasible(coef: Out[Doubles], lower: Doubles, upper: Doubles, group: Int8s, totals: Doubles) -> None:
    """Do `feasible_point`'s work, in place."""
    for i in range(len(coef)):
        reach = coef[i] * (1 + SNAP)
        coef[i] = upper[i] if reach >= upper[i] else lower[i] if reach <= lower[i] else coef[i]
    for g in range(len(totals)):
        # Free coefficients go first, then those that move towards 0, so that no needless support vector appears.
        for turn in range(3):
            excess, lost, size, count = -totals[g], 0.0, abs(totals[g]), 0
            for i in range(len(coef)):
                if group[i] == g:
                    count += 1
                    if coef[i]:
                        excess, lost = _add(excess, lost, coef[i])
                        size += abs(coef[i])
            sign, slack = np.sign(excess + lost), SNAP * size / count + _TOTAL_ERROR * abs(totals[g])
            if abs(excess + lost) <= slack * (turn > 0):
                break
            for i in range(len(coef)):
                if group[i] != g or not (turn == 2 or (coef[i] * sign > 0 if turn else lower[i] < coef[i] < upper[i])):
                    continue
                bound, rest = lower[i] if sign > 0 else upper[i], sign * (excess + lost)
                if rest <= slack * (turn > 0):
                    break
                if abs(bound - coef[i]) > rest + slack:
                    coef[i] -= sign * rest
                    break
                excess, lost = _add(excess, lost, bound - coef[i])
                coef[i] = bound


@helper
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """Add to a sum, and keep what rounding loses (Knuth's two-sum)."""
    new = total + term
    part = new - total
    return new, lost + (total - (new - part)) + (term - part)
