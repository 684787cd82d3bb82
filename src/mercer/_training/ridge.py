"""Train kernel ridge regression: minimise sum_i w_i (y_i - f(x_i) - b)^2 + alpha |f|^2, for each target."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from mercer._devices import to_device
from mercer._gram.computed import ComputedGram
from mercer._points.design import Design
from mercer._points.validation import take_rows
from mercer._runtime.threads import lend_threads
from mercer._runtime.types import Floats, Samples
from mercer._solvers.linear.hessian import solve_definite
from mercer._solvers.spectral.ridge import RidgeSolution, leave_one_out, solve_ridge
from mercer._training import diagnosis
from mercer._training.convergence import Convergence, warn_if_short
from mercer._training.options import Options
from mercer.kernels import Kernel, Linear
from mercer.kernels._training import KernelOverflowError, training_gram
from mercer.rkhs import Function

#: The most features for which the linear kernel's weights are solved for directly. It bounds the memory for X'X.
_MOST_WEIGHTS = 8000


@dataclass
class RidgeModel:
    """Estimates `function(x) + intercept`. `dual_coef` has a row for every training row."""

    function: Function
    intercept: Floats | float
    dual_coef: Floats
    method: str
    steps: int
    convergence: Convergence


class RidgeTraining:
    """The kernel matrix and the targets of the rows `order` that have weight, ready for any alpha."""

    def __init__(
        self, kernel: Kernel, X: Samples, y: Floats, sample_weight: Floats, fit_intercept: bool, options: Options
    ) -> None:
        self.X, self.shape, self.fit_intercept, self.options = X, y.shape, fit_intercept, options
        self.kernel, self.order = kernel._resolved(X, sample_weight), np.flatnonzero(sample_weight)
        self.weight, targets = sample_weight[self.order], y.reshape(len(y), -1)[self.order]
        self.origin = self.weight @ targets / self.weight.sum() * fit_intercept
        self.targets = targets - self.origin
        self.gram = training_gram(self.kernel, X, self.order, may_centre=fit_intercept, advice=self._advice)
        self.working = to_device(self.gram, options.device)

    def _advice(self) -> str:
        columns = diagnosis.column_suspects(self.X, self.options.feature_names)
        return f"{columns}The kernel matrix is singular or indefinite at this alpha: raise alpha."

    @contextmanager
    def _naming_overflow(self) -> Iterator[None]:
        try:
            yield
        except OverflowError:
            raise KernelOverflowError.of(self.kernel, self._advice()) from None

    def held_out_errors(self, alphas: Floats) -> Floats:
        """Return each row's squared leave-one-out error, of shape (len(order), n_targets, n_alphas)."""
        if len(self.order) < 2:
            raise ValueError("Leaving one out needs two rows, but X has 1 sample with weight.")
        with self._naming_overflow():
            return leave_one_out(self.working, self.weight, self.targets, alphas, self.fit_intercept) ** 2

    def solve(self, alphas: Floats, method: str) -> RidgeModel:
        """Return the model with these alphas, one for each target."""
        with self._naming_overflow():
            if method == "auto" and alphas.all() and self._has_few_weights:
                function, coef, level, solutions = self._by_weights(alphas)
            else:
                function, coef, level, solutions = self._by_coefficients(alphas, method)
        dual_coef = np.zeros(self.shape)
        dual_coef[self.order] = self._shaped(coef)
        convergence = Convergence._of(solutions, time.monotonic() - self.options.started)
        warn_if_short(convergence, self.options.name, self.options.tol, self._advice)
        intercept, steps = (self.origin + level).reshape(self.shape[1:])[()], max(each.steps for each in solutions)
        return RidgeModel(function, intercept, dual_coef, solutions[-1].method, steps, convergence)

    @property
    def _has_few_weights(self) -> bool:
        n_features = getattr(self.X, "shape", [0])[-1]
        return isinstance(self.kernel, Linear) and n_features <= min(len(self.order), _MOST_WEIGHTS)

    def _shaped(self, columns: Floats) -> Floats:
        return columns.reshape(len(columns), *self.shape[1:])

    def _at_first_row(self, function: Function) -> Floats:
        return function(take_rows(self.X, self.order[:1])).ravel()

    def _by_weights(self, alphas: Floats) -> tuple[Function, Floats, Floats, list[RidgeSolution]]:
        """Return the function, the dual coefficients, the intercepts, and how the solve went."""
        assert isinstance(self.gram, ComputedGram)
        weight, targets, rows = self.weight, self.targets, np.arange(len(self.order))
        design = Design(self.gram.left, float(self.fit_intercept))
        with lend_threads():
            products, weights = design.outer_sum(rows, weight), design.transposed_times(rows, weight[:, None] * targets)
        penalised = np.append(np.ones(design.width - 1), not self.fit_intercept)
        for alpha in np.unique(alphas):
            diagonal = products.diagonal() + alpha * penalised
            weights[:, alphas == alpha] = solve_definite(products.copy(), diagonal, weights[:, alphas == alpha])
        coef, level = weight[:, None] * (targets - design.times(rows, weights)) / alphas, weights[-1]
        # The weight vectors themselves as centres are exact even for a tiny alpha.
        function = Function(self.kernel, weights[:-1].T, self._shaped(np.eye(len(alphas))))
        if self.gram.centering_terms():  # the function differs from the centred one by a constant
            level = level + (targets[0] - level - alphas * coef[0] / weight[0]) - self._at_first_row(function)
        objective = -float((coef * targets).sum()) / 2
        return function, coef, level, [RidgeSolution(coef, "weights", 0.0, 1, objective=objective)]

    def _by_coefficients(self, alphas: Floats, method: str) -> tuple[Function, Floats, Floats, list[RidgeSolution]]:
        """Return the same, from the kernel matrix."""
        weight, targets, rows = self.weight, self.targets, np.arange(len(self.order))
        limits = replace(self.options.limits, spare_bytes=self.options.cache_bytes)
        coef, level, solutions = np.empty(targets.shape), np.zeros(len(alphas)), []
        for alpha in np.unique(alphas):
            same = alphas == alpha
            sides = np.c_[targets[:, same], np.ones((len(rows), int(self.fit_intercept)))]
            solution = solve_ridge(self.working, rows, weight, sides, float(alpha), limits, method)
            coef[:, same] = solution.coef[:, : same.sum()]
            if self.fit_intercept:  # the multiple of the solution for 1 that makes the coefficients sum to 0
                level[same] = coef[:, same].sum(axis=0) / solution.coef[:, -1].sum()
                coef[:, same] -= np.outer(solution.coef[:, -1], level[same])
                coef[:, same] -= coef[:, same].mean(axis=0)
            solution.objective = -float((coef * targets)[:, same].sum()) / 2
            solutions.append(solution)
        squared_norms = (coef * (targets - level - alphas * coef / weight[:, None])).sum(axis=0)
        centers = self.kernel._take_centers(self.X, self.order)
        function = Function._fitted(self.kernel, centers, self._shaped(coef), None, squared_norms)
        if self.gram.centering_terms():
            level = level + self.gram.matmul(rows[:1], rows, function.coef).ravel() - self._at_first_row(function)
        return function, coef, level, solutions
