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
from mercer._solvers.limits import Limits
from mercer._solvers.spectral.pivoted import pivoted_cholesky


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
    rank = int(min(size / 2, 14 * size**0.5, max(limits.spare_bytes / 24 / size, 20)))
    # In nanoseconds on one core, with about 30 operations to each.
    direct = size**2 * (size / 90 + gram.nanoseconds / 2 + 6)
    product = size**2 * (gram.nanoseconds + 0.3 * (targets.shape[1] - 1))
    fits = 8 * size**2 <= limits.spare_bytes
    if method == "cholesky" or (
        method == "auto" and fits and (not alpha or direct < 25 * product + size * rank**2 / 10)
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
                solved = scipy.linalg.lstsq(matrix, right, cond=1e-15 * len(rows), check_finite=False)[0]
                break
            least = 1e-15 * len(rows) * matrix.diagonal()
            factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
            if not failed and (factor.diagonal() ** 2 > least).all():
                solved = scipy.linalg.cho_solve((factor, False), right, check_finite=False)
                break
    coef = np.ascontiguousarray(root * solved)
    # A sample of the residual shows what rounding has left of the solution.
    some = np.arange(0, len(rows), len(rows) // 200 + 1)
    residual = right[some] - root[some] * gram.matmul(rows[some], rows, coef) - alpha * solved[some]
    gap = float(np.linalg.norm(residual) / (np.linalg.norm(right) * (len(some) / len(rows)) ** 0.5 or 1.0))
    return RidgeSolution(coef, method, gap, 1, "converged" if gap <= 1e-4 and method == "cholesky" else "precision")


def _iteratively(
    gram: Gram, rows: Index, root: Floats, targets: Floats, alpha: float, rank: int, limits: Limits, patience: float
) -> RidgeSolution:
    factor = pivoted_cholesky(gram, rows, root[:, 0], rank, alpha, np.random.default_rng(0))[0]
    with lend_threads():
        inner = factor @ factor.T
        ridge = max(alpha, 1e-12 * float(inner.trace()), 1e-300)
        core = scipy.linalg.cho_factor(inner + ridge * np.eye(len(inner)))

    def times(vectors: Floats) -> Floats:
        return root * gram.matmul(rows, rows, np.ascontiguousarray(root * vectors)) + alpha * vectors

    right = root * targets
    sizes = np.maximum(np.linalg.norm(right, axis=0), 1e-300)
    solved, residual, direction, last = np.zeros(right.shape), right.copy(), 0.0, np.ones(right.shape[1])
    steps, best, best_step = 0, np.inf, 0
    while (gap := float((np.linalg.norm(residual, axis=0) / sizes).max())) > limits.tol:
        check_cancelled()
        best, best_step = (gap, steps) if gap < best else (best, best_step)
        if steps > patience or steps > best_step + 100 or (steps and limits.reached(steps)):
            break
        eased = residual - factor.T @ scipy.linalg.cho_solve(core, factor @ residual)
        energy = (eased * residual).sum(axis=0)
        direction = eased + energy / np.maximum(last, 1e-300) * direction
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
        > 0.1 * limits.tol * sizes.min()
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
