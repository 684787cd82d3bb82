"""Newton's system for the linear problem: a Cholesky factor if that is small, else conjugate gradients.

The matrix is the penalty's identity plus, for each row with free coefficients, x x' / curvature
on those outputs. With several outputs, the row's step is first centred over its free ones.
"""

import numpy as np

from mercer._points.design import Design
from mercer._runtime.deferred import linalg, sparse_linalg
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Flags, Floats, Index

# All of these affect only speed: a poorer direction takes more steps to the same duality gap.
#: The most unknowns for which the matrix is formed, which then takes 50 MB.
DIRECT = 2500
#: A Cholesky factor of n unknowns takes about n^3 / this nanoseconds.
CHOLESKY_RATE = 60
#: A free intercept gets this share of a typical row's curvature, in case no coefficient is free.
_INTERCEPT_RIDGE = 1e-6
#: With no more rows than this the matrix has few distinct eigenvalues, which a preconditioner would spoil.
_FEW_ROWS = 300
#: Conjugate gradients stop at this relative residual or after this many steps, since a rough direction will do.
_CG_TOLERANCE, _CG_STEPS = 0.01, 400
#: Shares of the diagonal to add in turn, from rounding error up, until the matrix has a factor.
_JITTERS = 10.0 ** np.arange(-16, 3, 2)


class Hessian:
    """Solves successive systems of one problem."""

    def __init__(self, design: Design, rows: Index, free_intercept: bool) -> None:
        self.design, self.rows = design, rows
        self.penalty = np.ones((design.width, 1))
        self.penalty[-1] = 0.0 if free_intercept else 1.0
        self._last: tuple[Floats, Floats] | None = None

    def solve(self, free: Flags, curvature: Floats, gradient: Floats) -> Floats:
        """Return the inverse times `gradient`. `free` has shape (n_rows, n_outputs)."""
        ridge = self.penalty + (1 - self.penalty) * _INTERCEPT_RIDGE * self.design.bias**2 / curvature.mean()
        if gradient.shape[1] == 1 and gradient.size <= DIRECT:
            return _solve_directly(self._single(free[:, 0] / curvature), ridge, gradient)
        used = np.flatnonzero(free.sum(axis=1) > (free.shape[1] > 1))
        rows, free, weight = self.rows[used], free[used], 1 / curvature[used]
        if gradient.size <= DIRECT:
            return _solve_directly(self._joint(rows, free, weight), ridge, gradient)
        return self._solve_iteratively(rows, free, weight, ridge, gradient)

    def _single(self, weight: Floats) -> Floats:
        """Sum the outer products, or correct the last sum if few rows have changed."""
        change, matrix = weight, 0.0
        if self._last and 2 * np.count_nonzero(weight != self._last[0]) < np.count_nonzero(weight):
            change, matrix = weight - self._last[0], self._last[1]  # type: ignore[assignment]
        used = np.flatnonzero(change)
        self._last = weight, matrix + self.design.outer_sum(self.rows[used], change[used])
        return self._last[1].copy()

    def _joint(self, rows: Index, free: Flags, weight: Floats) -> Floats:
        """Centring over a set of classes is a sum over its pairs of their differences."""
        width, n_outputs = self.design.width, free.shape[1]
        matrix, weight = np.zeros((n_outputs, width, n_outputs, width)), weight / free.sum(axis=1)
        for a in range(n_outputs):
            mine = np.flatnonzero(free[:, a])
            for b in np.flatnonzero(free[mine, :a].any(axis=0)):
                both = mine[free[mine, b]]
                part = self.design.outer_sum(rows[both], weight[both])
                part = np.where(np.tri(width, dtype=bool), part, part.T)
                matrix[a, :, a] += part
                matrix[b, :, b] += part
                matrix[a, :, b] = -part
        return matrix.reshape(n_outputs * width, -1)

    def _solve_iteratively(self, rows: Index, free: Flags, weight: Floats, ridge: Floats, gradient: Floats) -> Floats:
        factors, counts = free * weight[:, None], free.sum(axis=1, keepdims=True)

        def times(flat: Floats) -> Floats:
            check_cancelled()
            direction = flat.reshape(gradient.shape)
            scores = self.design.times(rows, direction)
            if free.shape[1] > 1:
                scores -= (scores * free).sum(axis=1, keepdims=True) / counts
            return (ridge * direction + self.design.transposed_times(rows, scores * factors)).ravel()

        diagonal = np.ones(gradient.size)
        if len(rows) > _FEW_ROWS:
            diagonal = (ridge + self.design.squared().transposed_times(rows, factors)).ravel()
        shape = (gradient.size, gradient.size)
        scaling = sparse_linalg.LinearOperator(shape, lambda flat: flat / diagonal, dtype=float)
        matrix = sparse_linalg.LinearOperator(shape, times, dtype=float)
        step, _ = sparse_linalg.cg(matrix, gradient.ravel(), rtol=_CG_TOLERANCE, maxiter=_CG_STEPS, M=scaling)
        return step.reshape(gradient.shape)


def _solve_directly(matrix: Floats, ridge: Floats, gradient: Floats) -> Floats:
    """Use the lower triangle of a matrix whose unknowns run output by output."""
    diagonal = matrix.diagonal() + ridge.T.repeat(gradient.shape[1], axis=0).ravel()
    return np.ascontiguousarray(solve_definite(matrix, diagonal, gradient.T.ravel()).reshape(gradient.T.shape).T)


def solve_definite(matrix: Floats, diagonal: Floats, right: Floats) -> Floats:
    """Solve with this diagonal in place of the matrix's own, raised as far as rounding requires."""
    for jitter in _JITTERS:
        np.fill_diagonal(matrix, diagonal * (1 + jitter))
        try:
            factor = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            continue
        return linalg.lapack.dpotrs(factor.T, right)[0]
    raise OverflowError
