"""Weighted kernel ridge regression: solve (K + alpha / weight) coef = targets.

With S = diag(sqrt(weight)) that is the well-posed (SKS + alpha I) c = S targets, coef = S c. It is
solved by Cholesky, or by conjugate gradients that need only products with K. Their preconditioner is
a low-rank factor from randomly pivoted Cholesky (Diaz, Epperly, Frangella, Tropp and Webber, 2023).
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from mercer._gram.base import Gram
from mercer._runtime.threads import check_cancelled, lend_threads
from mercer._runtime.types import Floats, Index
from mercer._solvers.limits import TINY, Limits
from mercer._solvers.spectral.pivoted import pivoted_cholesky

# Correctness.
#: For each row, this share of the diagonal or of the top singular value is rounding. Anything smaller is 0.
_SINGULAR = 1e-15
#: A direct solve has converged if its relative residual, on about this many rows, is within this.
_SAMPLE_ROWS, _DIRECT_TOLERANCE = 200, 1e-4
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
    size, root = len(rows), np.sqrt(weight)[:, None]
    rank = int(
        min(size / 2, _RANK_PER_ROOT * size**0.5, max(limits.spare_bytes / _BYTES_PER_ENTRY / size, _LEAST_RANK))
    )
    direct = size**2 * (size / _CHOLESKY_RATE + gram.cost.nanoseconds / 2 + _NS_PER_ENTRY)
    product = size**2 * (gram.cost.nanoseconds + _NS_PER_TARGET * (targets.shape[1] - 1))
    fits = 8 * size**2 <= limits.spare_bytes
    if method == "cholesky" or (
        method == "auto" and fits and (not alpha or direct < _TYPICAL_STEPS * product + size * rank**2 / _FACTOR_RATE)
    ):
        return _directly(gram, rows, root, targets, alpha)
    may_switch = method == "auto" and fits
    solution = _iteratively(gram, rows, root, targets, alpha, rank, limits, direct / product if may_switch else np.inf)
    if may_switch and solution.reason == "precision":
        return _directly(gram, rows, root, targets, alpha)
    return solution


def scaled_matrix(gram: Gram, rows: Index, root: Floats) -> Floats:
    """Return SKS."""
    matrix = np.empty((len(rows), len(rows)))
    gram.square(rows, matrix)
    if (root != 1).any():
        matrix *= root
        matrix *= root.T
    if not np.isfinite(matrix.sum()):
        raise OverflowError
    return matrix


def _directly(gram: Gram, rows: Index, root: Floats, targets: Floats, alpha: float) -> RidgeSolution:
    right = root * targets
    for method in ("cholesky", "lstsq"):
        matrix = scaled_matrix(gram, rows, root)
        matrix.flat[:: len(rows) + 1] += alpha
        with lend_threads():
            if method == "lstsq":
                solved = scipy.linalg.lstsq(matrix, right, cond=_SINGULAR * len(rows), check_finite=False)[0]
                break
            least = _SINGULAR * len(rows) * matrix.diagonal()
            factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
            if not failed and (factor.diagonal() ** 2 > least).all():
                solved = scipy.linalg.cho_solve((factor, False), right, check_finite=False)
                break
    coef = np.ascontiguousarray(root * solved)
    # A sample of the residual shows what rounding has left of the solution.
    some = np.arange(0, len(rows), len(rows) // _SAMPLE_ROWS + 1)
    residual = right[some] - root[some] * gram.matmul(rows[some], rows, coef) - alpha * solved[some]
    gap = float(np.linalg.norm(residual) / (np.linalg.norm(right) * (len(some) / len(rows)) ** 0.5 or 1.0))
    return RidgeSolution(
        coef, method, gap, 1, "converged" if gap <= _DIRECT_TOLERANCE and method == "cholesky" else "precision"
    )


def _iteratively(
    gram: Gram, rows: Index, root: Floats, targets: Floats, alpha: float, rank: int, limits: Limits, patience: float
) -> RidgeSolution:
    factor = pivoted_cholesky(gram, rows, root[:, 0], rank, alpha, np.random.default_rng(0))[0]
    with lend_threads():
        inner = factor @ factor.T
        ridge = max(alpha, _LEAST_RIDGE * float(inner.trace()), TINY)
        core = scipy.linalg.cho_factor(inner + ridge * np.eye(len(inner)))

    def times(vectors: Floats) -> Floats:
        return root * gram.matmul(rows, rows, np.ascontiguousarray(root * vectors)) + alpha * vectors

    right = root * targets
    sizes = np.maximum(np.linalg.norm(right, axis=0), TINY)
    solved, residual, direction, last = np.zeros(right.shape), right.copy(), 0.0, np.ones(right.shape[1])
    steps, best, best_step = 0, np.inf, 0
    while (gap := float((np.linalg.norm(residual, axis=0) / sizes).max())) > limits.tol:
        check_cancelled()
        best, best_step = (gap, steps) if gap < best else (best, best_step)
        if steps > patience or steps > best_step + _STALL or (steps and limits.reached(steps)):
            break
        eased = residual - factor.T @ scipy.linalg.cho_solve(core, factor @ residual)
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
        * np.linalg.norm(root[:, 0] * gram.scale[rows])
        > _DRIFT_SHARE * limits.tol * sizes.min()
    ):
        gap = float((np.linalg.norm(right - times(solved), axis=0) / sizes).max())
    reason = "converged" if gap <= limits.tol else limits.reached(steps) or "precision"
    return RidgeSolution(np.ascontiguousarray(root * solved), "cg", gap, steps, reason)


def leave_one_out(gram: Gram, weight: Floats, targets: Floats, alphas: Floats, intercept: bool) -> Floats:
    """Return the held-out residuals, of shape (n_rows, n_targets, n_alphas), from one eigendecomposition.

    A row of weight over 1 stands for copies, of which one is left out.
    """
    root = np.sqrt(weight)[:, None]
    matrix = scaled_matrix(gram, np.arange(len(weight)), root)
    with lend_threads():
        values, vectors = scipy.linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
        inverses = 1 / (values[:, None] + alphas)
        solved = np.stack(
            [vectors @ (inverses * side[:, None]) for side in (root * np.c_[targets, np.ones(len(root))]).T @ vectors],
            1,
        )
        diagonal = np.square(vectors, out=vectors) @ inverses
    coef, ones = solved[:, :-1], solved[:, -1]
    if intercept:
        mass = (root * ones).sum(axis=0)
        coef = coef - ones[:, None] * (root[:, :, None] * coef).sum(axis=0) / mass
        diagonal = diagonal - ones**2 / mass
    share = 1 / np.maximum(weight, 1)[:, None]
    return alphas * coef / (root * (1 - share + share * alphas * diagonal))[:, None]
