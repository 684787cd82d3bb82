"""Models of one class, which flag the rows that do not belong to it."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from mercer._estimators.base import fitting
from mercer._estimators.large_input import by_blocks
from mercer._estimators.svm.machine import KernelMachine
from mercer._gram.base import Gram
from mercer._points.validation import count_rows, take_rows
from mercer._points.weights import check_weights
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Flags, Floats, Index
from mercer._solvers.dual.problem import Problem, Solution, unit_for
from mercer._training.multiclass import near_zero
from mercer._training.session import Training
from mercer.kernels._external import KernelLike, Precomputed
from mercer.rkhs import Function


class _OneClass(OutlierMixin, KernelMachine):
    offset_: Floats

    def __init__(
        self,
        *,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        nu: float = 0.5,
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
        self.nu = nu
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

    def _fit(self, X: Any, sample_weight: Any) -> None:
        X = self._check_training_input(X)
        weight = check_weights(sample_weight, count_rows(X))
        order = np.flatnonzero(weight)
        training = self._begin(X, weight, order)
        weight, rows, total = weight[order], np.arange(len(order)), float(self.nu * weight.sum())
        unit = unit_for(total * np.abs(training.gram.diagonal).mean() / len(rows))
        target = total * self._target(training.gram.diagonal)
        problem = Problem(rows, target, np.zeros(len(rows)), weight, (total,), unit=unit, margin=(-1.0,))
        # Prediction rounds in proportion to each row's own size, even where the function is 0.
        self._least_slack = 1e-14 * total * float(np.abs(training.gram.diagonal).max()) + 1e-300
        self._train(training, [problem], [rows], (None, sample_weight))

    def _target(self, diagonal: Floats) -> Floats:
        return np.zeros(len(diagonal))

    def _threshold(self, solution: Solution) -> float:
        """Put the boundary just outside every row that is below its upper bound.

        The flagged rows are then among those at that bound, whose weight is at most a share nu.
        """
        top, level = solution.extremes[0, 0], solution.multipliers[0]
        slack = 100 * solution.noise + 1e-12 * abs(level) + self._least_slack
        return float(max(level, top) + slack if level < top + slack or np.isinf(top) else level)

    @by_blocks
    def score_samples(self, X: Any) -> Floats:
        """Return `decision_function(X) + offset_`, which is higher for more typical rows."""
        return self.decision_function(X) + self.offset_

    @by_blocks
    def predict(self, X: Any) -> Index:
        """Return 1 for each inlier and -1 for each outlier."""
        return np.where(self._is_inside(X), 1, -1).astype(np.intp)

    def _is_inside(self, X: Any) -> Flags:
        return self.decision_function(X) > 0


class OneClassSVM(_OneClass):
    """Separate the rows from the origin of the kernel's feature space by the widest margin.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight is flagged, and at least this share is on
        support vectors.

    The other parameters and the attributes are as in `SVC`; `offset_` is `-intercept_`.
    """

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on rows `X`; `y` is ignored. A weight of k counts as k copies of the row."""
        self._fit(X, sample_weight)
        return self

    @property
    def _may_centre(self) -> bool:
        return False

    def _read(self, problem: Problem, solution: Solution) -> tuple[float, float]:
        return 1.0, self._threshold(solution)

    def _finish(self, training: Training, used: Index, attributes: dict[str, Any], squared_norms: Floats) -> None:
        attributes["offset_"] = -attributes["intercept_"]

    @by_blocks
    def decision_function(self, X: Any) -> Floats:
        """Return each row's signed score: positive for an inlier."""
        return self._map(X)

    def _is_inside(self, X: Any) -> Flags:
        return self._map(X, lambda values: values > 0, near_zero)


class SVDD(_OneClass):
    """Support vector data description: the smallest ball in feature space that holds most rows.

    With a kernel whose diagonal is constant, such as the RBF, it flags the same rows as
    `OneClassSVM`. With the linear kernel it is an ordinary ball.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight lies outside the ball.

    Attributes
    ----------
    function_ : mercer.rkhs.Function
        The ball's centre. Its coefficients sum to 1.
    radius_ : float
    offset_ : ndarray of shape (1,)
        `-radius_**2`, so that `score_samples` is minus the squared distance from the centre.
    intercept_ : ndarray of shape (1,)
        The decision value is `2 * function_(x) - k(x, x) + intercept_`.

    The other parameters and attributes are as in `SVC`. A precomputed kernel must have a constant
    diagonal, since nothing else gives k(x, x) for new rows.
    """

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on rows `X`; `y` is ignored. A weight of k counts as k copies of the row."""
        self._fit(X, sample_weight)
        return self

    def _target(self, diagonal: Floats) -> Floats:
        if isinstance(self.kernel_, Precomputed):
            if np.ptp(diagonal) > 1e-6 * np.abs(diagonal).max():
                raise ValueError(
                    "SVDD needs k(x, x) of new rows, so a precomputed kernel must have a constant diagonal. "
                    f"This one runs from {diagonal.min():g} to {diagonal.max():g}. Pass the kernel as a function."
                )
            return np.zeros(len(diagonal))
        return (diagonal - diagonal.mean()) / 2

    def _read(self, problem: Problem, solution: Solution) -> tuple[float, float]:
        return 1 / problem.totals[0], 2 * self._threshold(solution) / problem.totals[0]

    def _finish(self, training: Training, used: Index, attributes: dict[str, Any], squared_norms: Floats) -> None:
        """Read the radius off the solver's centred kernel, and match the function's own centring to it."""
        function, gram = attributes["function_"], training.gram
        threshold = attributes["intercept_"][0] + gram.diagonal.mean()
        squared_radius = max(threshold + squared_norms[0], 0.0)
        attributes["_constant"] = threshold - isinstance(self.kernel_, Precomputed) * gram.diagonal.mean()
        if gram.centering_terms():
            wanted = 2 * gram.matmul(used[:1], used, function.coef)[0] - gram.diagonal[used[0]]
            attributes["_constant"] += (
                wanted - self._closeness(function, take_rows(training.X, training.order[used[:1]]))[0]
            )
        attributes["radius_"], attributes["offset_"] = (
            float(np.sqrt(squared_radius)),
            np.array([-squared_radius]),
        )
        norm = function.norm() ** 2 if gram.centering_terms() else squared_norms[0]
        attributes["intercept_"] = np.array([squared_radius - norm])

    def _closeness(self, function: Function, X: Any) -> Floats:
        """Return minus the squared distance from the centre, up to a constant."""

        def evaluate(gram: Gram) -> Floats:
            own = 0.0 if isinstance(self.kernel_, Precomputed) else gram.diagonal
            return 2 * function._product(gram, np.arange(gram.shape[0])) - own

        return function._in_batches(X, evaluate)

    @by_blocks
    def decision_function(self, X: Any) -> Floats:
        """Return the squared radius less each row's squared distance from the centre."""
        X = self._check_new_input(X)
        with thread_limit(self.n_jobs):
            if self.function_.approximation_error is not None:  # its coefficients no longer sum to 1
                return 2 * self.function_(X) - self.kernel_.diag(X) + self.intercept_
            return self._closeness(self.function_, X) + self._constant
