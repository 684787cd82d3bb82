"""Models of one class, which flag the rows that do not belong to it."""

import time
from abc import abstractmethod
from typing import Self

import numpy as np
from sklearn.base import (
    OutlierMixin,
)

from mercer._estimators.base import Attributes, fitting
from mercer._estimators.large_input import by_blocks
from mercer._estimators.svm.machine import KernelMachine
from mercer._points.validation import count_rows
from mercer._points.weights import check_weights
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import ArrayLike, Floats, Index, Path
from mercer._training.formulations.base import Formulation, K
from mercer._training.formulations.novelty import Ball, Hyperplane
from mercer._training.model import BallModel, OneClassModel
from mercer.kernels._external import KernelLike


class _OneClass(OutlierMixin, KernelMachine[K]):
    offset_: Floats
    n_iter_: int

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
        checkpoint: Path | None = None,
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

    @abstractmethod
    def _formulation(self, weight: Floats) -> Formulation[K]:
        """Return the model's formulation on rows of these weights."""

    @fitting
    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train on rows `X`; `y` is ignored. A weight of k counts as k copies of the row."""
        started, checked = time.monotonic(), self._check_training_input(X)
        formulation = self._formulation(check_weights(sample_weight, count_rows(checked)))
        return self._train(formulation, checked, None, sample_weight, started)

    @by_blocks
    def score_samples(self, X: ArrayLike) -> Floats:
        """Return `decision_function(X) + offset_`, which is higher for more typical rows."""
        return self.decision_function(X) + self.offset_

    @by_blocks
    def predict(self, X: ArrayLike) -> Index:
        """Return 1 for each inlier and -1 for each outlier."""
        model, rows = self._with_rows(X)
        with thread_limit(self.n_jobs):
            return model.predict(rows)


class OneClassSVM(_OneClass[OneClassModel]):
    """Separate the rows from the origin of the kernel's feature space by the widest margin.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight is flagged, and at least this share is on
        support vectors.

    The other parameters and the attributes are as in `SVC`; `offset_` is `-intercept_`.

    See Also
    --------
    SVDD : A ball in place of the hyperplane.

    References
    ----------
    Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001). Estimating the support of a high-dimensional
    distribution. Neural Computation 13(7).

    Examples
    --------
    >>> from mercer import OneClassSVM
    >>> X = [[0.0], [0.1], [0.2], [0.3], [0.4]]
    >>> OneClassSVM(gamma=1.0).fit(X).predict([[0.2], [5.0]]).tolist()
    [1, -1]
    """

    def _formulation(self, weight: Floats) -> Hyperplane:
        return Hyperplane(weight, self.nu)

    def _attributes(self, model: OneClassModel) -> Attributes:
        return super()._attributes(model) | {"offset_": -model.intercept}

    def _model(self) -> OneClassModel:
        return OneClassModel(**vars(self._expansion()))

    @by_blocks
    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each row's signed score: positive for an inlier."""
        model, rows = self._with_rows(X)
        with thread_limit(self.n_jobs):
            return model.outputs(rows)


class SVDD(_OneClass[BallModel]):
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

    See Also
    --------
    OneClassSVM : A hyperplane in place of the ball.

    References
    ----------
    Tax and Duin (2004). Support vector data description. Machine Learning 54(1).

    Examples
    --------
    >>> from mercer import SVDD
    >>> X = [[0.0], [0.1], [0.2], [0.3], [0.4]]
    >>> round(SVDD(kernel="linear", nu=0.1).fit(X).radius_, 3)
    0.2
    """

    radius_: float
    _constant: float

    def _formulation(self, weight: Floats) -> Ball:
        return Ball(weight, self.nu)

    def _attributes(self, model: BallModel) -> Attributes:
        return super()._attributes(model) | {
            "radius_": float(np.sqrt(model.squared_radius)),
            "offset_": np.array([-model.squared_radius]),
            "_constant": model.constant,
        }

    def _model(self) -> BallModel:
        return BallModel(**vars(self._expansion()), squared_radius=-self.offset_[0], constant=self._constant)

    @by_blocks
    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the squared radius less each row's squared distance from the centre."""
        model, rows = self._with_rows(X)
        with thread_limit(self.n_jobs):
            return model.scores(rows)
