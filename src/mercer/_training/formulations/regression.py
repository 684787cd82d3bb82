"""Support vector regression. Each row has two variables: one pulls f up, the other down."""

import math
from dataclasses import replace

import numpy as np

from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import Problem, unit_for
from mercer._training.formulations.base import Formulation, Solutions, expansion, rows_with
from mercer._training.model import KernelModel
from mercer._training.solving import Training, TrainingRows

_SIDES = np.array([1.0, -1.0])


class TargetRows:
    """The rows that have weight, with their targets. It serves fits at any C."""

    def __init__(self, y: Floats, sample_weight: Floats, places: Index | None = None) -> None:
        self.sample_weight, self.order = sample_weight, rows_with(sample_weight, places)
        self.y, self.weight = y[self.order], sample_weight[self.order]


def tube(y: Floats, weight: Floats, C: float, epsilon: float) -> Problem:
    """State epsilon-SVR. A row's two variables are neighbours."""
    share, ordered = weight / weight.sum(), np.sort(y)
    spread = math.sqrt(share @ (y - share @ y) ** 2) if ordered[0] < ordered[-1] else 0.0
    bound, origin = (float(C) * weight[:, None] * _SIDES).ravel(), float(ordered[len(y) // 2])
    target, rows = ((y - origin)[:, None] - epsilon * _SIDES).ravel(), np.arange(len(y)).repeat(2)
    return Problem(rows, target, np.minimum(bound, 0), np.maximum(bound, 0), unit=unit_for(spread), origin=origin)


class _Regression(Formulation[KernelModel]):
    def model(self, training: Training, problems: list[Problem], solutions: Solutions) -> KernelModel:
        return expansion(training, self.coefficients(problems, solutions), solutions)[0]


class EpsilonRegression(_Regression):
    """Minimise |f|^2 / 2 + C sum_i w_i max(0, |y_i - f(x_i) - b| - epsilon)."""

    def __init__(self, rows: TargetRows, C: float, epsilon: float) -> None:
        super().__init__(rows.order, rows.sample_weight, {"C": C})
        self.rows, self.C, self.epsilon = rows, C, float(epsilon)

    def problems(self, rows: TrainingRows) -> list[Problem]:
        return [tube(self.rows.y, self.rows.weight, self.C, self.epsilon)]

    def no_margin(self, training: Training, number: int, problem: Problem) -> str:
        return (
            f"C=inf asks that every target be met within epsilon={self.epsilon:g}, but float64 holds no such "
            f"function of the kernel {training.kernel!r}. Use a finite C."
        )


class NuRegression(_Regression):
    """The same with epsilon as a variable, at the price C nu sum_i w_i (Schölkopf and others, 2000)."""

    def __init__(self, rows: TargetRows, C: float, nu: float) -> None:
        super().__init__(rows.order, rows.sample_weight, {"C": C, "nu": nu})
        self.rows, self.C, self.nu = rows, C, nu

    def problems(self, rows: TrainingRows) -> list[Problem]:
        y, weight = self.rows.y, self.rows.weight
        half, group = float(self.C * self.nu * weight.sum() / 2), np.tile(np.array([0, 1], np.int8), len(y))
        return [replace(tube(y, weight, self.C, 0.0), totals=(half, -half), group=group)]
