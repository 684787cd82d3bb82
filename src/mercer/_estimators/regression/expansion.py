"""What ridge regression and Gaussian processes share: a mean that is a `Function`."""

import copy
from typing import Self

from mercer._estimators.base import Estimator
from mercer._estimators.validation import (
    check_new_input,
)
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import ArrayLike, Floats
from mercer.rkhs import Function


class ExpansionRegressor(Estimator):
    """A regressor whose estimate is `function_(X) + intercept_`."""

    function_: Function
    intercept_: Floats | float

    def _mean(self, X: ArrayLike) -> Floats:
        self._check_fitted()
        rows = check_new_input(self, X, self.function_.kernel._check_input)
        with thread_limit(self.n_jobs):
            return self.function_._map(rows, lambda values: values + self.intercept_)

    def compress(self, n_centers: int) -> Self:
        """Return a copy whose estimate has at most `n_centers` centres, and so is faster.

        Only `function_` changes. Its `approximation_error` is the RKHS distance from this model's.
        """
        self._check_fitted()
        model = copy.deepcopy(self)
        with thread_limit(self.n_jobs):
            model.function_ = self.function_.compress(n_centers)
        return model
