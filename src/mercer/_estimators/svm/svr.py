"""Support vector regression. Each row has two variables: one pulls f up, the other down."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from mercer._estimators.base import fitting
from mercer._estimators.large_input import by_blocks
from mercer._estimators.svm.machine import KERNEL_RULES, KernelMachine
from mercer._points.validation import count_rows
from mercer._points.weights import check_weights
from mercer._runtime.parameters import POSITIVE_OR_INFINITE
from mercer._runtime.types import Floats
from mercer._solvers.dual.problem import Problem, unit_for
from mercer._training.session import Training
from mercer.kernels._external import KernelLike


def tube(y: Floats, weight: Floats, C: float, epsilon: float) -> Problem:
    """State epsilon-SVR. A row's two variables are neighbours."""
    share = weight / weight.sum()
    spread = np.sqrt(share @ (y - share @ y) ** 2) if np.ptp(y) else 0.0
    bound = np.outer(float(C) * weight, [1, -1]).ravel()
    origin = float(np.partition(y, len(y) // 2)[len(y) // 2])
    target = np.add.outer(y - origin, [-epsilon, epsilon]).ravel()
    rows = np.repeat(np.arange(len(y)), 2)
    return Problem(rows, target, np.minimum(bound, 0), np.maximum(bound, 0), unit=unit_for(spread), origin=origin)


class KernelRegressor(RegressorMixin, KernelMachine):
    """What `SVR` and `NuSVR` share."""

    def _problem(self, y: Floats, weight: Floats) -> Problem:
        raise NotImplementedError

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on rows `X` with targets `y`. A weight of k counts as k copies of the row."""
        X = self._check_training_input(X)
        y = self._check_targets(y, count_rows(X))
        weight = check_weights(sample_weight, len(y))
        order = self._rows_with(weight)
        training = self._begin(X, weight, order)
        self._train(training, [self._problem(y[order], weight[order])], [np.arange(len(order))], (y, sample_weight))
        return self

    @by_blocks
    def predict(self, X: Any) -> Floats:
        """Return the estimate for each row."""
        return self._map(X)


class SVR(KernelRegressor):
    """Support vector regression: minimise |f|^2 / 2 + C sum_i w_i max(0, |y_i - f(x_i) - b| - epsilon).

    Parameters
    ----------
    C : float, default=1.0
        The price of an error outside the tube. `inf` allows none.
    epsilon : float, default=0.1
        Half the width of the tube within which an error costs nothing.
    tol : float, default=1e-3
        The largest KKT gap to accept. It is relative to the targets' standard deviation if that is
        under 1, and to a millionth of it if that is over 1e6.

    The other parameters and the attributes are as in `SVC`; `n_iter_` is an int.
    """

    _rules: ClassVar = KERNEL_RULES | {"C": POSITIVE_OR_INFINITE}

    def __init__(
        self,
        *,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        checkpoint: Any = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.device = device
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.checkpoint = checkpoint

    def _problem(self, y: Floats, weight: Floats) -> Problem:
        return tube(y, weight, self.C, float(self.epsilon))

    def _no_margin(self, training: Training, output: int, problem: Problem) -> str:
        return (
            f"C=inf asks that every target be met within epsilon={self.epsilon:g}, but float64 holds no such "
            f"function of the kernel {self.kernel_!r}. Use a finite C."
        )


class NuSVR(KernelRegressor):
    """Support vector regression that chooses the width of its tube.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies outside the tube, and at least this share is on
        support vectors.

    The other parameters and the attributes are as in `SVR`.
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        checkpoint: Any = None,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.device = device
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.checkpoint = checkpoint

    def _problem(self, y: Floats, weight: Floats) -> Problem:
        problem, half = tube(y, weight, self.C, 0.0), float(self.C * self.nu * weight.sum() / 2)
        problem.totals, problem.group = (half, -half), np.tile(np.array([0, 1], np.int8), len(y))
        return problem
