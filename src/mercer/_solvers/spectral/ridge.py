"""Weighted kernel ridge regression: solve (K + alpha / weight) coef = targets.

With S = diag(sqrt(weight)) that is the well-posed (SKS + alpha I) c = S targets, coef = S c. It is
solved by Cholesky, or by conjugate gradients that need only products with K. Their preconditioner is
a low-rank factor from randomly pivoted Cholesky (Diaz, Epperly, Frangella, Tropp and Webber, 2023).
"""

from dataclasses import dataclass

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index
from mercer._solvers.limits import TINY, Limits
from mercer._solvers.spectral.dense import cholesky, product, solve_factored
from mercer._solvers.spectral.eigen import eigh
from mercer._solvers.spectral.pivoted import pivoted_cholesky

# Correctness.
#: For each row, this share of the diagonal or of the top singular value is rounding. Anything smaller is 0.
_SINGULAR = 1e-15
#: A direct solve has converged if its relative residual is within this.
DIRECT_TOLERANCE = 1e-4
#: It is measured on about this many rows.
_SAMPLE_ROWS = 200
#: Conjugate gradient steps without a better residual before giving up.
_STALL = 100
#: The residual is computed afresh if rounding may have moved it by this share of the tolerance.
_DRIFT_SHARE = 0.1

# Speed: the preconditioner.
#: Its rank is this many times sqrt(n_rows), so that making it costs a few products with K.
_RANK_PER_ROOT = 14
#: Memory limits the rank, at these bytes for each entry of the factor and its temporaries, but not below this.
_BYTES_PER_ENTRY, _LEAST_RANK = 24, 20
#: Its ridge is at least this share of its trace, so that it has a Cholesky factor even if alpha is 0.
_LEAST_RIDGE = 1e-12

# Speed: the choice of method, by nanoseconds on one core that does about 30 operations in each.
#: Cholesky takes n^3 over the first, and the preconditioner n * rank^2 over the second.
_CHOLESKY_RATE, _FACTOR_RATE = 90, 10
#: For each entry of K: to store and scale it, and to multiply it by one more target.
_NS_PER_ENTRY, _NS_PER_TARGET = 6, 0.3
#: The steps that conjugate gradients usually take.
_TYPICAL_STEPS = 25


@dataclass
class RidgeSolution:
    """`gap` is the relative residual. `method` is "cholesky", "lstsq" or "cg"."""

    coef: Floats
    method: str
    gap: float
    steps: int
    reason: str = "converged"
    objective: float = 0.0
    precision: str = "float64"


def solve_ridge(
    gram: Gram, rows: Index, weight: Floats, targets: Floats, alpha: float, limits: Limits, method: str = "auto"
) -> RidgeSolution:
    """Solve for each column of `targets`, within `limits.spare_bytes` unless `method` insists."""
    # Exact changes of scale keep the squares of the residuals within float64's range.
    units, unit = _power_of_four(np.abs(targets).max(axis=0)), float(_power_of_four(max(weight.max(), alpha * TINY)))
    solution = _by_cost(gram, rows, weight / unit, targets / units, alpha / unit, limits, method)
    solution.coef *= units
    return solution


def _power_of_four(sizes: Floats | float) -> Floats:
    return np.ldexp(1.0, (np.frexp(sizes)[1] - 1) // 2 * 2)


def _by_cost(
    gram: Gram, rows: Index, weight: Floats, targets: Floats, alpha: float, limits: Limits, method: str
) -> RidgeSolution:
    size, root = len(rows), np.sqrt(weight)[:, None]
    rank = int(
        min(size / 2, _RANK_PER_ROOT * size**0.5, max(limits.spare_bytes / _BYTES_PER_ENTRY / size, _LEAST_RANK))
    )
    direct = size**2 * (size / _CHOLESKY_RATE + gram.cost.nanoseconds / 2 + _NS_PER_ENTRY)
    step = size**2 * (gram.cost.nanoseconds + _NS_PER_TARGET * (targets.shape[1] - 1))
    fits = 8 * size**2 <= limits.spare_bytes
    if method == "cholesky" or (
        method == "auto" and fits and (not alpha or direct < _TYPICAL_STEPS * step + size * rank**2 / _FACTOR_RATE)
    ):
        return _directly(gram, rows, root, targets, alpha)
    may_switch = method == "auto" and fits
    solution = _iteratively(gram, rows, root, targets, alpha, rank, limits, direct / step if may_switch else np.inf)
    if may_switch and solution.reason == "precision":
        return _directly(gram, rows, root, targets, alpha)
    return solution


def scaled_matrix(gram: Gram, rows: Index, root: Floats, diagonal: Floats | float) -> Floats:
    """Return SKS plus this on its diagonal, in Fortran's order."""
    matrix = np.empty((len(rows), len(rows)))
    gram.square(rows, matrix)
    with np.errstate(over="ignore", invalid="ignore"):
        if (root != 1).any():
            matrix *= root
            matrix *= root.T
        if not np.isfinite(matrix.sum()):
            raise OverflowError
    matrix.flat[:: len(rows) + 1] += diagonal
    return matrix.T


def _emphasis(gram: Gram, rows: Index, root: Floats, alpha: float) -> Floats:
    """Return the factors that turn residuals of the scaled system into those that `gap` measures.

    A row counts by its weight only until that outweighs alpha. Beyond, a few heavy rows would hide all the others.
    """
    enough = max(float(root.min()), (alpha / max(float(np.abs(gram.diagonal[rows]).mean()), TINY)) ** 0.5)
    return np.minimum(root, enough) / root / min(enough, float(root.max()))


def _directly(gram: Gram, rows: Index, root: Floats, targets: Floats, alpha: float) -> RidgeSolution:
    right, method = root * targets, "cholesky"
    if (solved := _by_cholesky(scaled_matrix(gram, rows, root, alpha), right)) is None:
        values, vectors = eigh(scaled_matrix(gram, rows, root, alpha))
        values[np.abs(values) <= _SINGULAR * len(rows) * np.abs(values).max()] = np.inf
        solved, method = product(vectors, product(vectors.T, right) / values[:, None]), "lstsq"
    coef, emphasis = np.ascontiguousarray(root * solved), _emphasis(gram, rows, root, alpha)
    # A sample of the residual shows what rounding has left of the solution.
    some = np.arange(0, len(rows), len(rows) // _SAMPLE_ROWS + 1)
    residual = right[some] - root[some] * gram.matmul(rows[some], rows, coef) - alpha * solved[some]
    sizes = np.maximum(np.linalg.norm(emphasis * right, axis=0) * (len(some) / len(rows)) ** 0.5, TINY)
    gap = float((np.linalg.norm(emphasis[some] * residual, axis=0) / sizes).max())
    return RidgeSolution(
        coef, method, gap, 1, "converged" if gap <= DIRECT_TOLERANCE and method == "cholesky" else "precision"
    )


def _by_cholesky(matrix: Floats, right: Floats) -> Floats | None:
    """Return the solution, unless the matrix is indefinite or singular but for rounding."""
    least = _SINGULAR * len(matrix) * matrix.diagonal()
    try:
        factor = cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    return solve_factored(factor, right) if (factor.diagonal() ** 2 > least).all() else None


def _iteratively(
    gram: Gram, rows: Index, root: Floats, targets: Floats, alpha: float, rank: int, limits: Limits, patience: float
) -> RidgeSolution:
    factor = pivoted_cholesky(gram, rows, root[:, 0], rank, alpha, np.random.default_rng(0))[0]
    inner = product(factor, factor.T)
    core = cholesky(inner.T + max(alpha, _LEAST_RIDGE * float(inner.trace()), TINY) * np.eye(len(inner), order="F"))

    def times(vectors: Floats) -> Floats:
        return root * gram.matmul(rows, rows, np.ascontiguousarray(root * vectors)) + alpha * vectors

    right, emphasis = root * targets, _emphasis(gram, rows, root, alpha)
    sizes = np.maximum(np.linalg.norm(emphasis * right, axis=0), TINY)
    solved, residual, direction, last = np.zeros(right.shape), right.copy(), 0.0, np.ones(right.shape[1])
    steps, best, best_step = 0, np.inf, 0
    while (gap := float((np.linalg.norm(emphasis * residual, axis=0) / sizes).max())) > limits.tol:
        check_cancelled()
        best, best_step = (gap, steps) if gap < best else (best, best_step)
        if steps > patience or steps > best_step + _STALL or (steps and limits.reached(steps)):
            break
        eased = residual - factor.T @ solve_factored(core, factor @ residual)
        energy = (eased * residual).sum(axis=0)
        direction = eased + energy / np.maximum(last, TINY) * direction
        image = times(direction)
        if not np.isfinite(curvature := (direction * image).sum(axis=0)).all():
            raise OverflowError
        length = np.divide(energy, curvature, out=np.zeros(len(energy)), where=curvature != 0)
        solved += length * direction
        residual -= length * image
        last, steps = energy, steps + 1
    # The running residual drifts from the true one by the rounding of the products.
    if (
        gram.rounding
        * np.linalg.norm(solved * root * gram.scale[rows, None])
        * np.linalg.norm((emphasis * root)[:, 0] * gram.scale[rows])
        > _DRIFT_SHARE * limits.tol * sizes.min()
    ):
        gap = float((np.linalg.norm(emphasis * (right - times(solved)), axis=0) / sizes).max())
    reason = "converged" if gap <= limits.tol else limits.reached(steps) or "precision"
    return RidgeSolution(np.ascontiguousarray(root * solved), "cg", gap, steps, reason)
