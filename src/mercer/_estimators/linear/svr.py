"""Linear support vector regression."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from mercer._estimators.base import fitting
from mercer._estimators.large_input import by_blocks
from mercer._estimators.linear.machine import LINEAR_RULES, LinearMachine
from mercer._points.weights import check_weights
from mercer._runtime import parameters as p
from mercer._runtime.types import Floats
from mercer._solvers.linear.problem import LinearProblem, Losses


class LinearSVR(RegressorMixin, LinearMachine):
    """Linear support vector regression, in time and memory linear in the non-zeros.

    Parameters
    ----------
    epsilon : float, default=0.0
        Half the width of the tube within which an error costs nothing.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"

    The other parameters and the attributes are as in `LinearSVC`; `coef_` has shape (n_features,).
    """

    _rules: ClassVar = LINEAR_RULES | {"loss": p.one_of("epsilon_insensitive", "squared_epsilon_insensitive")}

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: bool | int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        penalize_intercept: bool = True,
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.penalize_intercept = penalize_intercept
        self.device = device
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on rows `X` with targets `y`. A weight of k counts as k copies of the row."""
        X = self._check_training_input(X)
        y = self._check_targets(y, X.shape[0])
        weight = check_weights(sample_weight, len(y))
        order = np.flatnonzero(weight)
        cost, squared = self.C * weight[order], self.loss.startswith("squared")
        origin = float(np.median(y[order])) if self._free_intercept else 0.0
        bound = (np.full(len(order), np.inf) if squared else cost)[:, None]
        losses = Losses(y[order, None] - origin, -bound, bound, squared / (2 * cost), float(self.epsilon))
        problem = LinearProblem(np.arange(len(order)), losses, cost, self._free_intercept)
        self._train(X, order, lambda _: problem, 1, (y, sample_weight), lambda w, b, dual: (w[:, 0], b + origin, dual))
        return self

    @by_blocks
    def predict(self, X: Any) -> Floats:
        """Return the estimate for each row."""
        return self._scores(X)
