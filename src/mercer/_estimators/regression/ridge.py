"""Kernel ridge regression."""

import time
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from mercer._devices import to_device
from mercer._estimators.base import fitting
from mercer._estimators.fitting.monitor import monitoring
from mercer._estimators.large_input import by_blocks
from mercer._estimators.pairwise import PAIRWISE_RULES, pairwise_kernel
from mercer._estimators.regression.expansion import ExpansionRegressor
from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._points.design import Design
from mercer._points.validation import count_rows, take_rows
from mercer._points.weights import check_weights
from mercer._runtime import parameters as p
from mercer._runtime.threads import lend_threads
from mercer._runtime.types import Floats, Index
from mercer._solvers.limits import Limits
from mercer._solvers.linear.hessian import solve_definite
from mercer._solvers.spectral.ridge import RidgeSolution, leave_one_out, solve_ridge
from mercer._training import diagnosis
from mercer._training.convergence import Convergence, warn_if_short
from mercer.kernels import Kernel, Linear
from mercer.kernels._external import KernelLike, Precomputed
from mercer.rkhs import Function


class _Ridge(MultiOutputMixin, RegressorMixin, ExpansionRegressor):
    _rules: ClassVar = PAIRWISE_RULES | {
        "alpha": p.NON_NEGATIVE | p.list_of(p.NON_NEGATIVE),
        "alphas": p.list_of(p.POSITIVE),
        "solver": p.one_of("auto", "cholesky", "cg"),
    }

    def _given_kernel(self) -> Kernel:
        return pairwise_kernel(self.kernel, self.gamma, self.degree, self.coef0, self.kernel_params)

    def _fit(self, X: Any, y: Any, sample_weight: Any, limits: Limits, solver: str) -> None:
        with monitoring(self, 1, X, y, sample_weight):
            self._train(X, y, sample_weight, limits, solver)

    def _train(self, X: Any, y: Any, sample_weight: Any, limits: Limits, solver: str) -> None:
        kernel = self._given_kernel()
        X = self._check_input(X, True, kernel._check_input)
        targets, shape = self._check_outputs(y, count_rows(X))
        weight = check_weights(sample_weight, len(targets))
        self._kernel = self.kernel_ = kernel._resolved(X, weight)
        order = np.flatnonzero(weight)
        gram, weight = self._kernel._gram(X, order, self.fit_intercept), weight[order]
        origin = weight @ targets[order] / weight.sum() * self.fit_intercept
        targets = targets[order] - origin

        def suspects() -> str:
            columns = diagnosis.column_suspects(X, getattr(self, "feature_names_in_", None))
            return f"{columns}The kernel matrix is singular or indefinite at this alpha: raise alpha."

        try:
            if not (np.abs(gram.diagonal) < 1e290).all():
                raise OverflowError
            if isinstance(kernel, Precomputed) or not kernel._is_thread_safe:
                diagnosis.check_symmetric(gram, order)
            working = to_device(gram, self.device)
            alphas = self._alphas(working, weight, targets, order, (count_rows(X), *shape))
            by_weights = (
                isinstance(kernel, Linear)
                and solver == "auto"
                and bool(alphas.all())
                and X.shape[1] <= min(len(order), 8000)
            )
            coef, level, weights, solutions = _solve(
                gram if by_weights else working, weight, targets, alphas, self.fit_intercept, by_weights, limits, solver
            )
        except OverflowError:
            raise ValueError(f"The kernel {self._kernel!r} is undefined or overflows float64. {suspects()}") from None

        self.X_fit_ = np.empty((0, 0)) if isinstance(kernel, Precomputed) else take_rows(X, np.arange(count_rows(X)))
        self.dual_coef_ = np.zeros((count_rows(X), *shape))
        self.dual_coef_[order] = coef = coef.reshape(len(order), *shape)
        if weights is not None:  # the weight vectors themselves as centres: exact even for a tiny alpha
            self.function_ = Function(kernel, weights.T, np.eye(len(alphas)).reshape(len(alphas), *shape))
        else:
            self.function_ = Function(
                self._kernel, order if isinstance(kernel, Precomputed) else take_rows(X, order), coef
            )
        if isinstance(kernel, Precomputed):
            columns = coef.reshape(len(order), -1)
            self.function_._squared_norms = (columns * (targets - level - alphas * columns / weight[:, None])).sum(
                axis=0
            )
        if gram.centering_terms():  # the function differs from the centred one by a constant
            centred = targets[0] - level - alphas * coef.reshape(len(order), -1)[0] / weight[0]
            if weights is None:
                centred = gram.matmul(np.arange(1), np.arange(len(order)), coef).ravel()
            level = level + centred - self.function_(take_rows(X, order[:1])).ravel()
        self.intercept_ = (origin + level).reshape(shape)[()]
        self.solver_ = "weights" if by_weights else solutions[-1].method
        self.n_iter_ = max(solution.steps for solution in solutions)
        self.convergence_ = Convergence._of(solutions, time.monotonic() - self._started)
        warn_if_short(self.convergence_, type(self).__name__, limits.tol, suspects)

    def _alphas(self, gram: Gram, weight: Floats, targets: Floats, order: Index, shape: tuple[int, ...]) -> Floats:
        """Return each target's alpha."""
        raise NotImplementedError

    @by_blocks
    def predict(self, X: Any) -> Floats:
        """Return the estimate for each row, of shape (n_samples,) or (n_samples, n_targets)."""
        return self._mean(X)


def _solve(
    gram: Gram,
    weight: Floats,
    targets: Floats,
    alphas: Floats,
    intercept: bool,
    by_weights: bool,
    limits: Limits,
    solver: str,
) -> tuple[Floats, Floats, Floats | None, list[RidgeSolution]]:
    """Return the coefficients, the intercepts, the weight vectors if `by_weights`, and how each solve went."""
    rows, coef, level, solutions = np.arange(len(weight)), np.empty(targets.shape), np.zeros(len(alphas)), []
    if by_weights:
        assert isinstance(gram, ComputedGram)
        design = Design(gram.left, float(intercept))
        with lend_threads():
            products, weights = design.outer_sum(rows, weight), design.transposed_times(rows, weight[:, None] * targets)
        penalised = np.append(np.ones(design.width - 1), not intercept)
        for alpha in np.unique(alphas):
            diagonal = products.diagonal() + alpha * penalised
            weights[:, alphas == alpha] = solve_definite(products.copy(), diagonal, weights[:, alphas == alpha])
        coef = weight[:, None] * (targets - design.times(rows, weights)) / alphas
        objective = -float((coef * targets).sum()) / 2
        return coef, weights[-1], weights[:-1], [RidgeSolution(coef, "weights", 0.0, 1, objective=objective)]
    for alpha in np.unique(alphas):
        same = alphas == alpha
        sides = np.c_[targets[:, same], np.ones((len(rows), int(intercept)))]
        solution = solve_ridge(gram, rows, weight, sides, float(alpha), limits, solver)
        coef[:, same] = solution.coef[:, : same.sum()]
        if intercept:  # the multiple of the solution for 1 that makes the coefficients sum to 0
            level[same] = coef[:, same].sum(axis=0) / solution.coef[:, -1].sum()
            coef[:, same] -= np.outer(solution.coef[:, -1], level[same])
            coef[:, same] -= coef[:, same].mean(axis=0)
        solution.objective = -float((coef * targets)[:, same].sum()) / 2
        solutions.append(solution)
    return coef, level, None, solutions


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
    """

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: KernelLike = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on rows `X` with one or several targets `y`. A weight of k counts as k copies of the row."""
        max_steps = 2**62 if self.max_iter < 0 else self.max_iter
        self._fit(
            X,
            y,
            sample_weight,
            Limits(self.tol, max_steps, self._deadline, spare_bytes=self.cache_size * 2**20),
            self.solver,
        )
        return self

    def _alphas(self, gram: Gram, weight: Floats, targets: Floats, order: Index, shape: tuple[int, ...]) -> Floats:
        if np.size(self.alpha) not in (1, targets.shape[1]):
            raise ValueError(f"alpha has {np.size(self.alpha)} values, but y has {targets.shape[1]} targets.")
        return np.broadcast_to(np.asarray(self.alpha, float), targets.shape[1])


class KernelRidgeCV(_Ridge):
    """Kernel ridge regression with the alpha whose exact leave-one-out error is least.

    One eigendecomposition serves every alpha. It needs the whole kernel matrix, three times over.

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
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        kernel: KernelLike = "linear",
        gamma: float | str | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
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

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose alpha, and train on all rows `X` with one or several targets `y`."""
        self._fit(X, y, sample_weight, Limits(1e-10, spare_bytes=2.0**60), "auto")
        return self

    def _alphas(self, gram: Gram, weight: Floats, targets: Floats, order: Index, shape: tuple[int, ...]) -> Floats:
        if len(order) < 2:
            raise ValueError("Leaving one out needs two rows, but X has 1 sample with weight.")
        errors = leave_one_out(gram, weight, targets, np.asarray(self.alphas, float), self.fit_intercept) ** 2
        means = weight @ errors.mean(axis=1) / weight.sum()
        self.alpha_, self.best_score_ = float(self.alphas[np.nanargmin(means)]), -float(np.nanmin(means))
        self.cv_results_ = np.full((*shape, len(means)), np.nan)
        self.cv_results_[order] = errors.reshape(len(order), *shape[1:], -1)
        return np.full(targets.shape[1], self.alpha_)
