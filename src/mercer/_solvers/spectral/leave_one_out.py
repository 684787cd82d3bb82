"""The residuals of ridge regression at rows that are left out one at a time (Rifkin and Lippert, 2007).

A row of weight over 1 stands for copies, of which one is left out.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.types import Floats, Index
from mercer._solvers.limits import TINY
from mercer._solvers.spectral.dense import EPSILON, cholesky, invert, product, solve_factored
from mercer._solvers.spectral.eigen import eigh
from mercer._solvers.spectral.ridge import scaled_matrix
from mercer._solvers.spectral.weights import WeightProblem

#: Correctness: if a quick way may lose more than this share of the residuals, a slower one is tried.
GOOD_ENOUGH = 1e-5
#: Correctness: what a factor may lose, which leaves room to divide by a small 1 - leverage.
_FACTOR_TOLERANCE = 1e-9
#: Speed: the most rows of a leverage too near 1 that are left out by fitting again.
_MOST_REFITS = 16


@dataclass
class HeldOut:
    """`residuals` has shape (n_rows, n_targets, n_alphas). `errors` has the share of each alpha's that is in doubt."""

    residuals: Floats
    errors: Floats

    def improve(self, places: Index, other: "HeldOut") -> None:
        """Take another's results for the alphas at these places, where they are more accurate."""
        better = other.errors < self.errors[places]
        self.residuals[..., places[better]] = other.residuals[..., better]
        self.errors[places[better]] = other.errors[better]


def by_kernel(gram: Gram, weight: Floats, targets: Floats, alphas: Floats, intercept: bool) -> HeldOut:
    """Use one eigendecomposition, and a Cholesky factor for each alpha that its rounding would spoil.

    Eigenvalues are accurate only as shares of the largest, while a factor is blind to the scale of each row.
    """
    rows, root = np.arange(len(weight)), np.sqrt(weight)[:, None]
    sides = root * np.c_[targets, np.ones(len(rows))]
    values, vectors = eigh(scaled_matrix(gram, rows, root, 0.0))
    shifted = values[:, None] + alphas
    inverses = 1 / np.where(shifted == 0, np.inf, shifted)
    solved = np.stack([product(vectors, inverses * side[:, None]) for side in product(sides.T, vectors)], 1)
    diagonal = product(np.square(vectors, out=vectors), inverses)
    del vectors
    with np.errstate(all="ignore"):
        errors = EPSILON * np.abs(shifted).max(axis=0) / np.abs(shifted).min(axis=0) * (root.max() / root.min())
    result = _from_inverse(solved, diagonal, errors, weight, alphas, intercept)
    for place in np.flatnonzero(result.errors > GOOD_ENOUGH)[:, None]:
        matrix = scaled_matrix(gram, rows, root, alphas[place[0]])
        sizes = matrix.diagonal().copy()
        with suppress(np.linalg.LinAlgError):
            inverse = invert(factor := cholesky(matrix), both=False)
            diagonal = np.einsum("ij,ij->j", inverse, inverse)[:, None]
            solved, errors = solve_factored(factor, sides)[..., None], EPSILON * (sizes @ diagonal)
            result.improve(place, _from_inverse(solved, diagonal, errors, weight, alphas[place], intercept))
    return result


def _from_inverse(
    solved: Floats, diagonal: Floats, errors: Floats, weight: Floats, alphas: Floats, intercept: bool
) -> HeldOut:
    """Finish from the inverse of SKS + alpha I: its products with S targets and with S 1, and its diagonal."""
    root, share = np.sqrt(weight)[:, None], 1 / np.maximum(weight, 1)[:, None]
    coef, ones, before = solved[:, :-1], solved[:, -1], share * alphas * np.abs(diagonal)
    with np.errstate(all="ignore"):
        if intercept:
            mass = (root * ones).sum(axis=0)
            coef = coef - ones[:, None] * ((root[:, :, None] * coef).sum(axis=0) / mass)
            diagonal = diagonal - ones * (ones / mass)
        divisor = 1 - share + share * alphas * diagonal
        errors = errors + EPSILON * np.abs(before / divisor).max(axis=0)
        return HeldOut(alphas * coef / (root * divisor)[:, None], np.nan_to_num(errors, nan=np.inf))


def by_weights(problem: WeightProblem, alphas: Floats) -> HeldOut:
    """Use each row's leverage, which needs no kernel matrix."""
    result = HeldOut(np.empty((*problem.targets.shape, len(alphas))), np.empty(len(alphas)))
    for place, alpha in enumerate(alphas):
        solution = problem.solve(alpha, _FACTOR_TOLERANCE)
        divisor = 1 - problem.leverages(solution.factor) / np.maximum(problem.weight, 1)
        errors = solution.factor_error / np.maximum(divisor, TINY**0.5)
        residuals = problem.residuals(solution.weights) / np.maximum(divisor, EPSILON)[:, None]
        doubtful = np.flatnonzero((errors > GOOD_ENOUGH) & (divisor < 0.5))
        for row in doubtful if len(doubtful) <= _MOST_REFITS else ():
            weight = np.maximum(problem.weight - (problem.rows == row), 0)
            refit = WeightProblem(problem.design, weight, problem.targets).solve(alpha)
            residuals[row], errors[row] = problem.residuals(refit.weights)[row], refit.error
        result.residuals[..., place], result.errors[place] = residuals, errors.max()
    return result
