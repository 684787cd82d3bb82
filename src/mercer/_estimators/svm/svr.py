"""Support vector regression."""

import time
from abc import abstractmethod
from typing import ClassVar, Self

from sklearn.base import (
    RegressorMixin,
)

from mercer._estimators.base import fitting
from mercer._estimators.large_input import by_blocks
from mercer._estimators.rules import RULES
from mercer._estimators.svm.machine import KernelMachine
from mercer._estimators.validation import check_targets
from mercer._points.validation import count_rows
from mercer._points.weights import check_weights
from mercer._runtime import parameters as p
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import ArrayLike, Floats, Index, Path
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.regression import EpsilonRegression, NuRegression, TargetRows
from mercer._training.model import KernelModel
from mercer.kernels._external import KernelLike


class KernelRegressor(RegressorMixin, KernelMachine[KernelModel]):
    """What `SVR` and `NuSVR` share."""

    n_iter_: int

    @abstractmethod
    def _formulation(self, rows: TargetRows) -> Formulation[KernelModel]:
        """Return the model's formulation on these rows."""

    def _rows(
        self, y: Floats, weight: Floats, margin: None = None, places: Index | None = None, groups: Index | None = None
    ) -> TargetRows:
        """Return the rows that have weight. `places` is their order in a shared kernel matrix.

        The arguments are a classifier's, of which margins and groups mean nothing here.
        """
        return TargetRows(y, weight, places)

    def _model(self) -> KernelModel:
        return self._expansion()

    @fitting
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on rows `X` with targets `y`. A weight of k counts as k copies of the row."""
        started, checked = time.monotonic(), self._check_training_input(X)
        targets = check_targets(y, count_rows(checked), self)
        rows = self._rows(targets, check_weights(sample_weight, len(targets)))
        return self._train(self._formulation(rows), checked, targets, sample_weight, started)

    @by_blocks
    def predict(self, X: ArrayLike) -> Floats:
        """Return the estimate for each row."""
        model, rows = self._with_rows(X)
        with thread_limit(self.n_jobs):
            return model.predict(rows)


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

    See Also
    --------
    NuSVR : Chooses the width of the tube.
    SVRCV : Chooses C, gamma and epsilon.
    KernelRidge : With the squared loss.

    References
    ----------
    Smola and Schölkopf (2004). A tutorial on support vector regression. Statistics and Computing 14(3).

    Examples
    --------
    >>> from mercer import SVR
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> SVR(kernel="linear", C=10).fit(X, y).predict([[1.5]]).round(1).tolist()
    [3.0]
    """

    _rules: ClassVar = RULES | {"C": p.POSITIVE_OR_INFINITE}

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
        checkpoint: Path | None = None,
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

    def _formulation(self, rows: TargetRows) -> Formulation[KernelModel]:
        return EpsilonRegression(rows, self.C, self.epsilon)


class NuSVR(KernelRegressor):
    """Support vector regression that chooses the width of its tube.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies outside the tube, and at least this share is on
        support vectors.

    The other parameters and the attributes are as in `SVR`.

    See Also
    --------
    SVR : With a given width of the tube.

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett (2000). New support vector algorithms. Neural Computation 12(5).

    Examples
    --------
    >>> from mercer import NuSVR
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> NuSVR(kernel="linear", C=10).fit(X, y).predict([[1.5]]).round(1).tolist()
    [3.0]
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
        checkpoint: Path | None = None,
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

    def _formulation(self, rows: TargetRows) -> Formulation[KernelModel]:
        return NuRegression(rows, self.C, self.nu)
