"""Fit one member of a blend: a kernel and a loss, on warped rows, within a planned amount of work."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mercer._estimators.regression.ridge import KernelRidge
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR
from mercer._points.validation import to_dense
from mercer._runtime.threads import for_each, free_threads
from mercer._runtime.types import Floats, Matrix
from mercer._runtime.warn import collecting
from mercer._tabular.auto.relevance import FAMILIES
from mercer._tabular.auto.warp import Warp
from mercer._tabular.splitting import fair_sample
from mercer._training.nystroem_ridge import nystroem_ridge
from mercer.rkhs import Function

#: Work is planned for two ordinary cores, not timed, so that fits repeat: their operations of linear algebra in a
#: second, and the seconds of a kernel value and of each of its features.
OPERATIONS_A_SECOND, _VALUE_SECONDS, _FEATURE_SECONDS = 6e10, 2e-9, 4e-11
#: An exact fit holds the whole kernel matrix, which is then 2 GB. The landmarks hold a few of theirs.
_MOST_EXACT_ROWS, _LANDMARKS = 16_000, (50, 3000)
#: An SVM's C stays below this, and its solver within these steps for each row and output, or it is left out.
_LARGEST_C, _STEPS_A_ROW = 30.0, 30
#: If time is short it takes a sample of the rows, but not one smaller than this.
_LEAST_SVM_ROWS = 500


def value_seconds(X: Matrix) -> float:
    """Return about what a kernel value of these rows costs."""
    return _VALUE_SECONDS + _FEATURE_SECONDS * (2 * X.nnz / X.shape[0] if sp.issparse(X) else X.shape[1])


def is_exact(n_rows: int, each: float, seconds: float) -> bool:
    """Return whether ridge regression on all rows fits in these seconds, at `each` for a kernel value."""
    return n_rows <= _MOST_EXACT_ROWS and n_rows**3 / 3 / OPERATIONS_A_SECOND + n_rows**2 * each <= seconds


def count_svm_rows(each: float, n_outputs: int, seconds: float) -> int:
    """Return on how many rows an SVM is likely to be done in these seconds."""
    return max(int(math.sqrt(seconds / each / math.sqrt(n_outputs))), _LEAST_SVM_ROWS)


def count_landmarks(n_rows: int, each: float, seconds: float) -> int:
    """Return how many landmarks can be chosen and fitted in these seconds."""
    counts = np.arange(min(_LANDMARKS[0], n_rows), min(_LANDMARKS[1], n_rows) + 1)
    costs = (n_rows + 6.0 * counts) * counts * (counts / OPERATIONS_A_SECOND + 2 * each)
    return int(counts[max(int(np.searchsorted(costs, seconds)) - 1, 0)])


@dataclass(frozen=True)
class Member:
    """How to fit a function to targets: standardised numbers, or each class's indicator.

    Attributes
    ----------
    loss : {"squared", "hinge", "absolute"}
    residual : float
        The typical size of the squared loss's residuals, from which the other losses take their scale.
    """

    family: str
    warp: Warp
    ridge: float
    loss: str = "squared"
    residual: float = 1.0

    def fit(self, X: Matrix, targets: Floats, weight: Floats, seconds: float, deadline: float) -> "Fit":
        """Fit with about these seconds of work, and stop at the deadline if that is possible."""
        kernel, each, n_rows = FAMILIES[self.family].kernel, value_seconds(X), len(weight)
        if self.loss != "squared":
            is_classes, most = self.loss == "hinge", count_svm_rows(each, targets.shape[1], seconds)
            y = targets.argmax(axis=1) if targets.shape[1] > 1 else targets[:, 0]
            rows = fair_sample(y, is_classes, most, np.random.default_rng(0))
            return self._fit_svm(self.warp(X[rows]), y[rows], targets.shape[1], weight[rows], deadline)
        if is_exact(n_rows, each, seconds):
            model = KernelRidge(self.ridge, kernel=kernel, fit_intercept=True, solver="cholesky")
            model.fit(self.warp(X), targets, weight)
            return Fit(model.function_, np.asarray(model.intercept_), model.convergence_.reason == "converged")
        count = count_landmarks(n_rows, each, seconds)
        function, intercept, used = nystroem_ridge(
            kernel, lambda rows: self.warp(X[rows]), targets, weight, self.ridge, count, deadline
        )
        return Fit(function, intercept, used == n_rows, len(function.coef))

    def _fit_svm(self, points: Matrix, y: Floats, n_outputs: int, weight: Floats, deadline: float) -> "Fit":
        """Give the SVM about the coefficients that ridge regression has, which are its residuals over the ridge."""
        options: dict[str, Any] = {
            "kernel": FAMILIES[self.family].kernel,
            "C": min(self.residual / self.ridge * (2 if self.loss == "hinge" else 1), _LARGEST_C),
            "max_iter": _STEPS_A_ROW * max(len(weight), 1000),
            "max_time": max(deadline - time.monotonic(), 1e-3),
            "cache_size": 1000,
        }
        if self.loss == "absolute":
            model = SVR(epsilon=self.residual / 5, **options).fit(points, y, weight)
            spread, level = np.ones((1, 1)), 0.0
        else:
            model = SVC(multi_class="ovr", **options).fit(points, y.astype(int), weight)
            # A margin of -1 or 1 becomes an indicator's 0 or 1. A class without rows gets 0.
            signs = np.eye(max(n_outputs, 2))[model.classes_, -n_outputs:]
            spread, level = (np.diff(signs, axis=0) if len(signs) == 2 else signs) / 2, signs.sum(axis=0) / 2
        function = model.function_
        coef = to_dense(function.coef).reshape(-1, len(spread)) @ spread
        is_whole = model.convergence_.reason == "converged"
        return Fit(Function(function.kernel, function.centers, coef), model.intercept_ @ spread + level, is_whole)


@dataclass
class Fit:
    """Estimates `function(warp(X)) + intercept`. It `is_whole` unless a limit cut it short."""

    function: Function
    intercept: Floats
    is_whole: bool
    landmarks: int | None = None


def side_by_side(jobs: list[Callable[[], Fit]]) -> list[Fit]:
    """Give each fit a thread, if there are fits enough for all. Their warnings are dropped, as `is_whole` tells."""
    fits: dict[int, Fit] = {}

    def work(place: int) -> None:
        fits[place] = jobs[place]()

    with collecting():
        for_each(work, len(jobs), most_threads=len(jobs) if len(jobs) >= free_threads() else 1)
    return [fits[place] for place in range(len(jobs))]
