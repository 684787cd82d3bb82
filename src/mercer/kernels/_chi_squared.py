"""Chi-squared distances, at a cost that follows the non-zero values."""

import numpy as np

from mercer._points.columns import without_empty_columns
from mercer._points.validation import to_dense
from mercer._runtime.deferred import sp
from mercer._runtime.scikit import chi_squared_distances
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index, Matrix

# Both affect only speed and memory.
#: A pair of non-zero values costs as much as this many terms of the dense sum.
_PAIR_COST = 25
#: The pairs of non-zero values that are held at a time.
_PAIRS = 2**17


def chi_squared(X: Matrix, Z: Matrix) -> Floats:
    """Return the matrix of sums of (x - z)^2 / (x + z)."""
    if sp.issparse(X) or sp.issparse(Z):
        X, Z = without_empty_columns(X, Z)
        n_pairs = int(np.bincount(Z.indices, minlength=Z.shape[1])[X.indices].sum())
        is_valid = (X.data >= 0).all() and (Z.data >= 0).all()
        if is_valid and _PAIR_COST * n_pairs < X.shape[0] * Z.shape[0] * Z.shape[1]:
            return _by_pairs(X, Z, n_pairs)
    return chi_squared_distances(*(to_dense(side).astype(np.float64) for side in (X, Z)))


def _by_pairs(X: Matrix, Z: Matrix, n_pairs: int) -> Floats:
    """Sum the terms of the features that both rows have. Each other value is its own term."""
    by_feature, distances = Z.T.tocsr(), np.empty((X.shape[0], Z.shape[0]))
    step, z_totals = max(len(distances) * _PAIRS // (n_pairs + 1), 1), _totals(Z)
    for start in range(0, len(distances), step):
        check_cancelled()
        part, out = X[start : start + step], distances[start : start + step]
        pairs = by_feature[part.indices].tocoo()
        x, z, places = part.data[pairs.row], pairs.data, _owners(part)[pairs.row] * Z.shape[0] + pairs.col
        shared, x_shared, z_shared = (
            np.bincount(places, terms, out.size).reshape(out.shape)
            for terms in ((x - z) ** 2 / (x + z + (x == z)), x, z)
        )
        # Both sums add in the same order, so rows with the same features leave exactly 0.
        out[:] = shared + (_totals(part)[:, None] - x_shared) + (z_totals - z_shared)
    return distances


def _owners(X: Matrix) -> Index:
    return np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))


def _totals(X: Matrix) -> Floats:
    return np.bincount(_owners(X), X.data, X.shape[0])
