"""What the layers below the estimators borrow from scikit-learn, each imported only when it is called.

Importing scikit-learn takes over a second and loads pandas. Plain arrays and the usual kernels never come here.
"""

import numpy as np

from mercer._runtime.deferred import sp
from mercer._runtime.types import ArrayLike, Matrix


def convergence_warning() -> type[Warning]:
    """Return the category that users filter on."""
    from sklearn.exceptions import ConvergenceWarning

    return ConvergenceWarning


def as_float_matrix(X: ArrayLike, name: str, allow_empty: bool) -> Matrix:
    """Convert any input to float rows, with the errors that scikit-learn's users expect."""
    from sklearn.utils import check_array

    return check_array(
        X,
        accept_sparse="csr",
        dtype=["float64", "float32"],
        ensure_all_finite=False,
        ensure_min_samples=0 if allow_empty else 1,
        input_name=name,
    )


def unit_rows(X: Matrix) -> Matrix:
    """Scale each row to length 1, unless it is 0."""
    from sklearn.preprocessing import normalize

    # It takes a length below 2e-15 for 0, and squares may overflow, so rows are first brought near 1, exactly.
    if sp.issparse(X):
        X = sp.csr_array(X, copy=True)
        exponents = np.frexp(abs(X).max(axis=1).toarray().ravel())[1]
        X.data = np.ldexp(X.data, -np.repeat(exponents, np.diff(X.indptr)))
    else:
        X = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1])
    return normalize(X, copy=False)
