"""Kernel ridge regression."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from sklearn.base import (
    MultiOutputMixin,
    RegressorMixin,
)

from mercer._estimators.base import fitting
from mercer._estimators.fitting.monitor import monitoring
from mercer._estimators.large_input import by_blocks
from mercer._estimators.pairwise import PAIRWISE_RULES, pairwise_kernel
from mercer._estimators.regression.expansion import ExpansionRegressor
from mercer._estimators.validation import (
    check_outputs,
    check_training_input,
)
from mercer._points.validation import count_rows, take_rows
from mercer._points.weights import check_weights
from mercer._runtime import parameters as p
from mercer._runtime.types import ArrayLike, Floats, Matrix
from mercer._training.convergence import Convergence
from mercer._training.options import Options
from mercer._training.ridge import RidgeModel, RidgeTraining
from mercer.kernels import Kernel
from mercer.kernels._external import KernelLike


class _Ridge(MultiOutputMixin, RegressorMixin, ExpansionRegressor):
    kernel_: Kernel
    X_fit_: Matrix
    dual_coef_: Floats
    solver_: str
    n_iter_: int
    convergence_: Convergence
    _rules: ClassVar = PAIRWISE_RULES | {
        "alpha": p.NON_NEGATIVE | p.list_of(p.NON_NEGATIVE),
        "alphas": p.list_of(p.POSITIVE),
        "solver": p.one_of("auto", "cholesky", "cg"),
    }

    def _given_kernel(self) -> Kernel:
        return pairwise_kernel(self.kernel, self.gamma, self.degree, self.coef0, self.kernel_params)

    def _training(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> RidgeTraining:
        """Check the input, and set up its kernel matrix."""
        started, kernel = time.monotonic(), self._given_kernel()
        checked = check_training_input(self, X, kernel._check_input)
        targets = check_outputs(y, count_rows(checked), self)
        weight = check_weights(sample_weight, len(targets))
        return RidgeTraining(kernel, checked, targets, weight, self.fit_intercept, self._options(started))

    def _adopt(self, model: RidgeModel, training: RidgeTraining) -> Self:
        self.kernel_, self.function_, self.intercept_ = training.kernel, model.function, model.intercept
        self.X_fit_ = (
            take_rows(training.X, np.arange(training.shape[0])) if self.kernel_._has_points else np.empty((0, 0))
        )
        self.dual_coef_, self.solver_, self.n_iter_ = model.dual_coef, model.method, model.steps
        self.convergence_ = model.convergence
        return self

    @by_blocks
    def predict(self, X: ArrayLike) -> Floats:
        """Return the estimate for each row, of shape (n_samples,) or (n_samples, n_targets)."""
        return self._mean(X)


class KernelRidge(_Ridge):
    """Kernel ridge regression: minimise sum_i w_i (y_i - f(x_i) - b)^2 + alpha |f|^2.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1
    kernel : str, Kernel or callable, default="linear"
        As in `SVC`, or "polynomial", "laplacian", "cosine", "chi2" or "additive_chi2".
    gamma : float, "scale" or "auto", optional
        None is 1 / n_features, or 1 for "chi2".
    degree : int, default=3
    coef0 : float, default=1
    kernel_params : dict, optional
        Keywords for a callable kernel.
    fit_intercept : bool, default=False
        Whether to fit a free intercept b.
    solver : {"auto", "cholesky", "cg"}, default="auto"
        "auto" goes by cost and `cache_size`, and solves for the linear kernel's weights if that is cheaper.
    tol : float, default=1e-6
        The relative residual at which conjugate gradients stop.
    max_iter : int, default=-1
        The most steps of conjugate gradients, or -1 for no limit.
    cache_size : float, default=2000
        Megabytes for the kernel matrix or the preconditioner.
    device, n_jobs, max_time
        As in `SVC`. `max_time` stops only conjugate gradients.

    Attributes
    ----------
    function_ : mercer.rkhs.Function
    intercept_ : float or ndarray of shape (n_targets,)
    solver_ : {"cholesky", "cg", "weights", "lstsq"}
        "lstsq", which comes with a warning, is for a singular or indefinite system.
    convergence_ : object
        As in `SVC`, with the relative residual as the gap.
    dual_coef_, X_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.
    kernel_, n_iter_
        As in `SVC`.

    See Also
    --------
    KernelRidgeCV : Chooses alpha.
    GaussianProcessRegressor : Also gives the uncertainty.

    References
    ----------
    Díaz, Epperly, Frangella, Tropp and Webber (2023). Robust, randomized preconditioning for kernel ridge regression.

    Examples
    --------
    >>> from mercer import KernelRidge
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> KernelRidge(alpha=0.01).fit(X, y).predict([[1.5]]).round(1).tolist()
    [3.0]
    """

    def __init__(
        self,
        alpha: float | Sequence[float] | Floats = 1,
        *,
        kernel: KernelLike = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, object] | None = None,
        fit_intercept: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = -1,
        cache_size: float = 2000,
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.device = device
        self.n_jobs = n_jobs
        self.max_time = max_time

    @fitting
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on rows `X` with one or several targets `y`. A weight of k counts as k copies of the row."""
        with monitoring(self, X, y, sample_weight):
            training = self._training(X, y, sample_weight)
            if np.size(self.alpha) not in (1, n_targets := training.targets.shape[1]):
                raise ValueError(f"alpha has {np.size(self.alpha)} values, but y has {n_targets} targets.")
            alphas = np.broadcast_to(np.asarray(self.alpha, float), n_targets)
            return self._adopt(training.solve(alphas, self.solver), training)


class KernelRidgeCV(_Ridge):
    """Kernel ridge regression with the alpha whose exact leave-one-out error is least.

    One eigendecomposition serves every alpha. It needs the whole kernel matrix, up to four times over.
    The linear kernel with few features needs none.

    Parameters
    ----------
    alphas : array of shape (n_alphas,), default=(0.1, 1.0, 10.0)

    The other parameters and attributes are as in `KernelRidge`.

    Attributes
    ----------
    alpha_ : float
    best_score_ : float
        Minus its weighted mean squared error.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Each row's squared error when it is left out, or NaN if it has no weight. A row of weight
        over 1 stands for copies, of which one is left out.

    See Also
    --------
    KernelRidge : With a given alpha.

    References
    ----------
    Rifkin and Lippert (2007). Notes on regularized least squares.

    Examples
    --------
    >>> from mercer import KernelRidgeCV
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> KernelRidgeCV(alphas=[0.01, 1, 100]).fit(X, y).alpha_
    0.01
    """

    def __init__(
        self,
        alphas: Sequence[float] | Floats = (0.1, 1.0, 10.0),
        *,
        kernel: KernelLike = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, object] | None = None,
        fit_intercept: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept
        self.device = device
        self.n_jobs = n_jobs

    def _options(self, started: float) -> Options:
        return replace(super()._options(started), tol=1e-10, cache_bytes=2.0**60)

    @fitting
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose alpha, and train on all rows `X` with one or several targets `y`."""
        with monitoring(self, X, y, sample_weight):
            training = self._training(X, y, sample_weight)
            errors, weight = training.held_out_errors(np.asarray(self.alphas, float)), training.weight
            means = weight @ errors.mean(axis=1) / weight.sum()
            self.alpha_, self.best_score_ = float(self.alphas[int(np.nanargmin(means))]), -float(np.nanmin(means))
            self.cv_results_ = np.full((*training.shape, len(means)), np.nan)
            self.cv_results_[training.order] = errors.reshape(len(weight), *training.shape[1:], -1)
            return self._adopt(training.solve(np.full(errors.shape[1], self.alpha_), "auto"), training)
