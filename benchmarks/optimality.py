"""The KKT gap of a fitted SVC, SVR or OneClassSVM, recomputed in float64 from its public attributes."""

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels


def fitted_values(X, support, coef, params):
    shape = {name: params[name] for name in ("gamma", "degree", "coef0") if name in params}
    metric, centres = params.get("kernel", "rbf"), X[support]
    steps = range(0, X.shape[0], 1000)
    return np.vstack([pairwise_kernels(X[at : at + 1000], centres, metric, **shape) @ coef for at in steps])


def gap_of(up, down, coef, lower, upper):
    slack = 1e-6 * (upper - lower)  # a float32 peer's bounds are rounded
    return up[coef < upper - slack].max(initial=-np.inf) - down[coef > lower + slack].min(initial=np.inf)


def kkt_gap(model, X, y, params):
    dual = sp.csr_array(model.dual_coef_).toarray().astype(float).T
    coef, C = np.zeros((len(y), dual.shape[1])), params.get("C", 1)
    coef[model.support_] = dual
    if hasattr(model, "offset_"):
        residual = -fitted_values(X, model.support_, dual, params)[:, 0]
        return gap_of(residual, residual, coef[:, 0], 0, 1)
    if not hasattr(model, "classes_"):
        coef, error = coef[:, 0], y - fitted_values(X, model.support_, dual, params)[:, 0]
        up, down = (error - params["epsilon"] * np.where(coef > edge * C, 1, -1) for edge in (-1e-6, 1e-6))
        return gap_of(up, down, coef, -C, C)
    coef *= -1 if len(model.classes_) == 2 else 1
    members = [np.flatnonzero(y == label) for label in model.classes_]
    supports = [np.intersect1d(rows, model.support_) for rows in members]
    pulls = [fitted_values(X, rows, coef[rows], params) for rows in supports]
    gaps = []
    for a, b in zip(*np.triu_indices(len(members), 1), strict=True):
        rows, sign = np.r_[members[a], members[b]], np.repeat([1, -1], [len(members[a]), len(members[b])])
        residual = sign - pulls[a][rows, b - 1] - pulls[b][rows, a]
        own = np.r_[coef[members[a], b - 1], coef[members[b], a]]
        gaps.append(gap_of(residual, residual, own, C * np.minimum(sign, 0), C * np.maximum(sign, 0)))
    return max(gaps)
