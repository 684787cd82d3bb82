"""The one dual problem behind every kernel machine.

    minimise b'Kb / 2 - target'b   subject to   lower <= b <= upper,  sum(b[group == g]) = totals[g]

With `residual = target - Kb`, b is optimal when in each group no coefficient that can rise has a
larger residual than one that can fall. The largest such excess is the KKT gap, and the residual
that separates the two sets is the group's level. Without groups the level is 0.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mercer._runtime.types import Floats, Index

#: A coefficient this close to a bound, for its size, is there but for rounding.
SNAP = 1e-13


@dataclass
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
    #: If the solution sets its own scale, `margin @ levels` is that scale, and `unit` only its floor.
    margin: tuple[float, ...] | None = None
    #: What was subtracted from the targets to keep their digits, and belongs in the intercept.
    origin: float = 0.0


def unit_for(scale: float) -> float:
    """Return 1 for residuals of ordinary size, as in LIBSVM, and follow tiny or huge ones."""
    return float(scale if 0 < scale < 1 else max(1.0, scale / 1e6))


@dataclass(frozen=True)
class Limits:
    """When to stop, and what a solver may use."""

    tol: float
    max_steps: int = 2**62
    deadline: float = math.inf
    shrinking: bool = True
    spare_bytes: float = 0.0
    #: Whether to end with a Newton step, which usually lands on the optimum itself.
    polish: bool = False

    def reached(self, steps: int) -> str | None:
        """Name the limit that has been reached, if any."""
        if steps >= self.max_steps:
            return "max_iter"
        return "max_time" if time.monotonic() > self.deadline else None


@dataclass
class Solution:
    """A feasible point, and how good it is. `gap` is in the problem's unit."""

    coef: Floats
    levels: Floats
    #: For each group, the largest residual that can rise and the smallest that can fall.
    extremes: Floats
    gap: float
    noise: float  # the likely rounding error of a float64 residual
    objective: float
    squared_norm: float | Floats
    steps: int
    reason: str
    precision: str


class NoMarginError(ArithmeticError):
    """The classes' hulls meet, as far as float64 can tell."""


class State(NamedTuple):
    """The arrays that compiled steps share."""

    coef: Floats
    residual: Floats
    lower: Floats
    upper: Floats
    group: Index
    n_groups: int


def feasible_point(problem: Problem, near: Floats | None) -> Floats:
    """Return a feasible b close to `near`, or to 0, that has few coefficients off their bounds."""
    if near is None and not any(problem.totals):
        return np.zeros(len(problem.rows))
    coef = np.clip(0.0 if near is None else near, problem.lower, problem.upper)
    for number, total in enumerate(problem.totals):
        members = np.arange(len(coef)) if problem.group is None else np.flatnonzero(problem.group == number)
        excess = float(coef[members].sum()) - total
        if not excess:
            continue
        # Free coefficients go first, then those that move towards 0, so that no needless support vector appears.
        inside = (problem.lower[members] < coef[members]) & (coef[members] < problem.upper[members])
        members = members[np.lexsort((-np.abs(coef[members]), coef[members] * excess <= 0, ~inside))]
        bound = (problem.lower if excess > 0 else problem.upper)[members]
        room = np.abs(bound - coef[members])
        slack = SNAP * np.abs(coef[members]).sum() / len(members) + SNAP * abs(excess)
        whole = int(np.searchsorted(np.cumsum(room), abs(excess) + slack, side="right"))
        coef[members[:whole]] = bound[:whole]
        rest = float(coef[members].sum()) - total
        if whole < len(members) and rest * excess > 0 and (abs(rest) > slack or inside.sum() > whole):
            coef[members[whole]] -= rest
    return np.clip(coef, problem.lower, problem.upper)
