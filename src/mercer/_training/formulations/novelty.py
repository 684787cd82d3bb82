"""Models of one class: the hyperplane of Schölkopf and others (2001), and the ball of Tax and Duin (2004)."""

import numpy as np

from mercer._points.validation import take_rows
from mercer._runtime.types import Floats
from mercer._solvers.dual.problem import Problem, Solution, unit_for
from mercer._training.formulations.base import Formulation, K, Solutions, expansion, rows_with
from mercer._training.model import BallModel, OneClassModel, closeness
from mercer._training.solving import Training, TrainingRows


class _OneClass(Formulation[K]):
    """Coefficients between 0 and each row's weight, which sum to a share nu of all weight."""

    def __init__(self, sample_weight: Floats, nu: float) -> None:
        super().__init__(rows_with(sample_weight), sample_weight, {"nu": nu})
        self.total = float(nu * sample_weight.sum())

    def _problem(self, diagonal: Floats, target: Floats) -> Problem:
        rows, weight = np.arange(len(self.order)), self.sample_weight[self.order]
        unit = unit_for(self.total * np.abs(diagonal).mean() / len(rows))
        return Problem(rows, self.total * target, np.zeros(len(rows)), weight, (self.total,), unit=unit, margin=(-1.0,))

    def _threshold(self, training: Training, solutions: Solutions) -> float:
        """Put the boundary just outside every row that is below its upper bound.

        The flagged rows are then among those at that bound, whose weight is at most a share nu.
        """
        (solution,) = solutions
        assert solution
        top, multiplier = solution.extremes[0, 0], solution.multipliers[0]
        # Prediction rounds in proportion to each row's own size, even where the function is 0.
        least_slack = 1e-14 * self.total * float(np.abs(training.gram.diagonal).max()) + 1e-300
        slack = 100 * solution.noise + 1e-12 * abs(multiplier) + least_slack
        return float(max(multiplier, top) + slack if multiplier < top + slack or np.isinf(top) else multiplier)


class Hyperplane(_OneClass[OneClassModel]):
    """Separate the rows from the origin of the kernel's feature space by the widest margin."""

    may_centre = False

    def problems(self, rows: TrainingRows) -> list[Problem]:
        return [self._problem(rows.gram.diagonal, np.zeros(len(self.order)))]

    def model(self, training: Training, problems: list[Problem], solutions: Solutions) -> OneClassModel:
        model = expansion(training, self.coefficients(problems, solutions), solutions, sums_to_zero=False)[0]
        model.intercept = np.array([self._threshold(training, solutions)])
        return OneClassModel(**vars(model))


class Ball(_OneClass[BallModel]):
    """The smallest ball in feature space that holds all but a share nu of the weight."""

    def problems(self, rows: TrainingRows) -> list[Problem]:
        diagonal = rows.gram.diagonal
        if rows.kernel._has_points:
            return [self._problem(diagonal, (diagonal - diagonal.mean()) / 2)]
        if np.ptp(diagonal) > 1e-6 * np.abs(diagonal).max():
            raise ValueError(
                "SVDD needs k(x, x) of new rows, so a precomputed kernel must have a constant diagonal. "
                f"This one runs from {diagonal.min():g} to {diagonal.max():g}. Pass the kernel as a function."
            )
        return [self._problem(diagonal, np.zeros(len(diagonal)))]

    def read(self, problem: Problem, solution: Solution) -> tuple[float, float]:
        return 1 / self.total, 0.0

    def model(self, training: Training, problems: list[Problem], solutions: Solutions) -> BallModel:
        """Read the radius off the solver's centred kernel, and match the function's own centring to it."""
        coefficients, gram = self.coefficients(problems, solutions), training.gram
        model, used = expansion(training, coefficients, solutions, sums_to_zero=False)
        centre, squared_norm = model.function, coefficients.squared_norms[0]
        threshold = 2 * self._threshold(training, solutions) / self.total + gram.diagonal.mean()
        squared_radius = max(threshold + squared_norm, 0.0)
        constant = threshold - (not training.kernel._has_points) * gram.diagonal.mean()
        if gram.centering_terms():
            wanted = 2 * gram.matmul(used[:1], used, centre.coef)[0] - gram.diagonal[used[0]]
            constant += wanted - closeness(centre, take_rows(training.X, model.support[:1]))[0]
            squared_norm = centre.norm() ** 2
        model.intercept = np.array([squared_radius - squared_norm])
        return BallModel(**vars(model), squared_radius=squared_radius, constant=constant)
