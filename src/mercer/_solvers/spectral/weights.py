"""Ridge regression on explicit features: minimise sum_i weight_i (y_i - x_i'w)^2 + alpha |w|^2.

The normal equations are quick, but square the condition number. Where that leaves too few digits, their
factor comes from a QR decomposition of the rows instead (Bjorck, 1996, "Numerical methods for least
squares problems", 2.2 and 2.4).
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from mercer._points.design import Design
from mercer._points.validation import to_dense
from mercer._runtime.threads import lend_threads
from mercer._runtime.types import Floats
from mercer._solvers.limits import TINY
from mercer._solvers.spectral.dense import EPSILON, cholesky, invert, solve_factored, solve_lower, steps
from mercer._solvers.spectral.lapack import checked

# Correctness.
#: The normal equations serve if they lose at most this share, which each refinement multiplies the error by.
_REFINABLE = 1e-5
#: A solution is refined until its error is below this.
_REFINED = 1e-12

# Speed and memory.
#: The values of the rows that are dense at a time, unless that is fewer rows than BLAS needs.
_BLOCK_VALUES, _FEWEST_ROWS = 2**20, 64
#: The reflections that are applied at a time, as in LAPACK.
_PANEL = 32


@dataclass
class WeightSolution:
    """The weights, the lower factor of the system, and the shares of each that rounding may have changed."""

    weights: Floats
    factor: Floats
    error: float
    factor_error: float


class WeightProblem:
    """A design with its weights and targets, ready for any alpha. A constant feature that is not 0 is free."""

    def __init__(self, design: Design, weight: Floats, targets: Floats) -> None:
        self.design, self.weight, self.targets, self.rows = design, weight, targets, np.arange(len(weight))
        self.penalised = np.append(np.ones(design.width - 1), not design.bias)
        with lend_threads(), np.errstate(over="ignore", invalid="ignore"):
            self.products = design.outer_sum(self.rows, weight)
        if not np.isfinite(self.products.diagonal()).all():
            raise OverflowError

    def residuals(self, weights: Floats) -> Floats:
        """Return the targets less their estimates."""
        return self.targets - self.design.times(self.rows, weights)

    def solve(self, alpha: float, factor_tolerance: float = _REFINABLE) -> WeightSolution:
        """Solve for every target, with a factor that is within this tolerance if float64 allows."""
        penalty, matrix = alpha * self.penalised, np.array(self.products, order="F")
        np.fill_diagonal(matrix, diagonal := self.products.diagonal() + penalty)
        with suppress(np.linalg.LinAlgError):
            factor = cholesky(matrix)
            if (loss := EPSILON * _condition(factor, diagonal)) <= factor_tolerance:
                weights, error = np.zeros((len(factor), self.targets.shape[1])), 1.0
                while error > _REFINED:
                    pull = self.design.transposed_times(self.rows, self.weight[:, None] * self.residuals(weights))
                    weights += solve_factored(factor, pull - penalty[:, None] * weights)
                    error *= loss
                return WeightSolution(weights, factor, max(error, (EPSILON * loss) ** 0.5), loss)
        factor, weights = self._by_reflections(penalty)
        loss = EPSILON * _condition(factor, diagonal) ** 0.5
        return WeightSolution(weights, factor, loss, loss)

    def leverages(self, factor: Floats) -> Floats:
        """Return the share that each row's own target has in its estimate."""
        inverse, sizes = np.ascontiguousarray(invert(factor, both=False).T), np.empty(len(self.rows))
        with lend_threads():
            for some in self._blocks():
                lines = self.design.points.matrix[some] @ inverse[:-1] + self.design.bias * inverse[-1]
                sizes[some] = np.einsum("ij,ij->i", lines, lines)
        return self.weight * sizes

    def _blocks(self) -> Iterator[slice]:
        width = self.design.width
        return steps(len(self.rows), 2 * width**2, max(_BLOCK_VALUES // width, _FEWEST_ROWS))

    def _by_reflections(self, penalty: Floats) -> tuple[Floats, Floats]:
        """Return the factor and the weights, having folded the rows into the penalty's triangle a block at a time."""
        width, n_targets = self.design.width, self.targets.shape[1]
        triangle, sides = np.diag(np.sqrt(penalty)).T, np.zeros((width, n_targets), order="F")
        panel = min(_PANEL, width)
        factors, work = np.empty((panel, width), order="F"), np.empty(panel * max(width, n_targets))
        with lend_threads():
            for some in self._blocks():
                root = np.sqrt(self.weight[some])[:, None]
                block, right = np.empty((len(root), width), order="F"), np.asfortranarray(root * self.targets[some])
                block[:, :-1], block[:, -1:] = root * to_dense(self.design.points.matrix[some]), root * self.design.bias
                checked("dtpqrt", *block.shape, 0, panel, triangle, block, factors, work)
                checked("dtpmqrt", "L", "T", *right.shape, width, 0, panel, block, factors, sides, right, work)
        return triangle.T, np.ascontiguousarray(solve_lower(triangle.T, sides, transposed=True))


def _condition(factor: Floats, diagonal: Floats) -> float:
    """Estimate the norm of the inverse of LL' once that is scaled to a diagonal of 1, to which rounding is blind."""
    scaled = np.divide(factor, np.sqrt(diagonal)[:, None], order="F")
    return 1 / max(float(scipy.linalg.lapack.dpocon(scaled, 1.0, uplo="L")[0]), TINY)
