"""Naive formulas and a general QP solver: references that share no code with mercer."""

import clarabel
import numpy as np
import scipy.sparse as sp


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def squared_distances(X, Z):
    X, Z = dense(X).astype(float), dense(Z).astype(float)
    return np.array([((Z - x) ** 2).sum(axis=1) for x in X])


def rbf(X, Z, gamma=0.5):
    return np.exp(-gamma * squared_distances(X, Z))


def blobs(n=60, k=2, d=3, separation=2.0, seed=0):
    """Overlapping Gaussian classes, in no order."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % k)
    centres = rng.normal(size=(k, d))
    centres *= separation / np.linalg.norm(centres[0] - centres[1])
    return centres[y] + rng.normal(size=(n, d)), y


def solve_qp(P, q, equalities=(), inequalities=()):
    """Minimise x'Px / 2 + q'x subject to each (A, b): Ax = b, or Ax <= b. Return x and the minimum."""
    rows = [(sp.csr_array(np.atleast_2d(dense(A))), np.atleast_1d(b)) for A, b in (*equalities, *inequalities)]
    cones = [clarabel.ZeroConeT(len(b)) for _, b in rows[: len(equalities)]]
    cones += [clarabel.NonnegativeConeT(len(b)) for _, b in rows[len(equalities) :]]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.static_regularization_constant = False, 1e-7
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
    A, b = sp.csc_matrix(sp.vstack([A for A, _ in rows])), np.concatenate([b for _, b in rows]).astype(float)
    result = clarabel.DefaultSolver(sp.csc_matrix(np.triu(P)), np.asarray(q, float), A, b, cones, settings).solve()
    assert "Solved" in str(result.status), result.status
    return np.array(result.x), result.obj_val


def solve_box(Q, p, upper, equalities=()):
    """The textbook form of an SVM's dual, with 0 <= alpha <= upper."""
    eye = np.eye(len(p))
    return solve_qp(Q, p, equalities, [(-eye, np.zeros(len(p))), (eye, upper)])


def coefficients(model, n, output=0):
    """A model's signed coefficient for every training row."""
    coef = np.zeros(n)
    coef[model.support_] = dense(model.dual_coef_)[output]
    return coef


def kkt_gap(model, K, y, C):
    """The two-class KKT gap, or the intercept's error if larger, recomputed from a kernel matrix."""
    sign, coef = np.where(y == model.classes_[1], 1.0, -1.0), coefficients(model, len(y))
    lower, upper = np.minimum(sign * C, 0), np.maximum(sign * C, 0)
    assert ((lower <= coef) & (coef <= upper)).all()
    assert not getattr(model, "fit_intercept", True) or abs(coef.sum()) <= 1e-10 * np.abs(coef).sum()
    residual = sign - K @ coef
    top, bottom = residual[coef < upper].max(), residual[coef > lower].min()
    return max(top - bottom, top - model.intercept_[0], model.intercept_[0] - bottom)
