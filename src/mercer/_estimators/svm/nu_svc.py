"""The support vector classifier whose parameter is a share of the rows."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from mercer._estimators.base import fitting
from mercer._estimators.svm.classifier import KernelClassifier
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution
from mercer._solvers.dual.solver import solve
from mercer._training.multiclass import OneVsRest
from mercer._training.session import Training
from mercer.kernels._external import KernelLike


class NuSVC(KernelClassifier):
    """Support vector classifier with `nu` in place of `C`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight is inside the margin, and at least this share is on
        support vectors. It cannot exceed twice the smaller side's share in any subproblem.

    The other parameters and the attributes are those of `SVC`, without `fit_intercept` and
    the joint forms of `multi_class`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        multi_class: str = "ovo",
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        checkpoint: Any = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.multi_class = multi_class
        self.device = device
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.checkpoint = checkpoint

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on rows `X` with labels `y`. A weight of k counts as k copies of the row."""
        self._fit(X, y, sample_weight, None)
        return self

    def _check_feasible(self, totals: Floats) -> None:
        smallest = np.argmin(np.where(totals > 0, totals, np.inf))
        others = np.delete(totals, smallest)
        sides = totals[smallest], others.sum() if isinstance(self._scheme, OneVsRest) else others.max()
        if self.nu > (limit := 2 * sides[0] / sum(sides)) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: class {self.classes_.tolist()[smallest]!r} has weight {sides[0]:g} "
                f"against {sides[1]:g}, so nu can be at most {limit:.6g}. Got nu={self.nu:g}."
            )

    def _problem(self, rows: Index, sign: Floats, weight: Floats, margin: Floats) -> Problem:
        bound, negative = weight * sign, sign < 0
        # A held-out fold can make a feasible nu slightly infeasible.
        half = min(self.nu * weight.sum() / 2, weight[negative].sum(), weight[~negative].sum())
        lower, upper, group = np.minimum(bound, 0), np.maximum(bound, 0), negative.astype(np.int8)
        return Problem(rows, np.zeros(len(rows)), lower, upper, (half, -half), group, unit=0.0, margin=(-0.5, 0.5))

    def _read(self, problem: Problem, solution: Solution) -> tuple[float, float]:
        """Scale the margin to 1. A fit that was cut short may not have a margin yet."""
        margin = (solution.multipliers[1] - solution.multipliers[0]) / 2
        factor = 1 / margin if margin > 0 else 1.0
        return factor, factor * float(solution.multipliers.mean())

    def _no_margin(self, training: Training, output: int, problem: Problem) -> str:
        """Bisect for the least nu that gives a margin within a modest number of steps."""
        sides = problem.upper.sum(), -problem.lower.sum()
        limits = replace(training.limits, tol=0.1, max_steps=20 * len(problem.rows) + 2000, polish=False)
        low, high, found = self.nu, 2 * min(sides) / sum(sides), False
        for _ in range(7):
            half = (low + high) / 4 * sum(sides)
            try:
                works = solve(training.working, replace(problem, totals=(half, -half)), limits).reason == "converged"
            except NoMarginError:
                works = False
            low, high, found = (low, (low + high) / 2, True) if works else ((low + high) / 2, high, found)
        advice = f"nu must be above about {high:.3g}" if found else f"No nu up to the limit of {high:.3g} does better"
        return (
            f"nu={self.nu:g} is too small for the overlap of {self._between(output)}: the margin is 0 "
            f"or lost in rounding, so the model would be noise. {advice} with the kernel {self.kernel_!r}."
        )
