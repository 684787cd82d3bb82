"""Carry the solutions of one set of problems to the same problems with a larger C."""

from dataclasses import replace

import numpy as np

from mercer._solvers.dual.problem import Problem, Solution, Start
from mercer._solvers.dual.selection import count_held

#: Once this share of the support vectors is at a bound, the next start is scaled with C. It affects only speed.
_MOSTLY_BOUNDED = 0.3


class Path:
    """The last solutions on a path up the Cs."""

    def __init__(self) -> None:
        self._C = np.inf
        self._last: list[tuple[Problem, Solution]] = []

    def record_solutions(self, C: float, problems: list[Problem], solutions: list[Solution]) -> None:
        """Remember the solutions at this C."""
        self._C, self._last = C, list(zip(problems, solutions, strict=True))

    def starts(self, C: float) -> list[Solution | Start]:
        """Return each problem's start at a larger C, or its solution if that still holds."""
        return [_carry(problem, solution, C / self._C) for problem, solution in self._last]


def _carry(problem: Problem, solution: Solution, ratio: float) -> Solution | Start:
    used, held = count_held(solution.coef.ravel(), problem.lower.ravel(), problem.upper.ravel())
    if not held and solution.reason == "converged":  # no bound that moves is in the way
        return solution if not solution.steps else replace(solution, steps=0)
    # Scaling keeps bounded coefficients at their bounds, but throws the free ones off.
    factor = ratio if held > _MOSTLY_BOUNDED * used else 1.0
    return Start(factor * solution.coef, None if solution.products is None else factor * solution.products)
