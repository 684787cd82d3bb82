"""What ridge regression and Gaussian processes share: several targets, and a mean that is a `Function`."""

import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from mercer._estimators.base import Estimator
from mercer._points.weights import check_per_row
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Floats
from mercer.kernels import Kernel
from mercer.rkhs import Function


class ExpansionRegressor(Estimator):
    """A regressor whose estimate is `function_(X) + intercept_`."""

    function_: Function
    intercept_: Any
    _kernel: Kernel

    def _check_outputs(self, y: Any, n_rows: int) -> tuple[Floats, tuple[int, ...]]:
        """Return the targets as columns, and the shape of one row of `y`."""
        y = None if y is None else y.toarray() if sp.issparse(y) else np.asarray(y)
        if y is None or y.ndim != 2 or not y.shape[1]:
            return self._check_targets(y, n_rows)[:, None], ()
        return np.column_stack([check_per_row(column, n_rows, "y") for column in y.T]), y.shape[1:]

    def _check_new_input(self, X: Any) -> Any:
        self._check_fitted()
        return self._check_input(X, False, self._kernel._check_input)

    def _mean(self, X: Any) -> Floats:
        X = self._check_new_input(X)
        with thread_limit(self.n_jobs):
            return self.function_._map(X, lambda values: values + self.intercept_)

    def compress(self, n_centers: int) -> Self:
        """Return a copy whose estimate has at most `n_centers` centres, and so is faster.

        Only `function_` changes. Its `approximation_error` is the RKHS distance from this model's.
        """
        self._check_fitted()
        model = copy.deepcopy(self)
        with thread_limit(self.n_jobs):
            model.function_ = self.function_.compress(n_centers)
        return model
