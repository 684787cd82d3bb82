"""The soft-margin support vector classifier."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp

from mercer._estimators.base import fitting
from mercer._estimators.svm.classifier import CLASSIFIER_RULES, KernelClassifier
from mercer._points.validation import count_rows
from mercer._runtime import parameters as p
from mercer._runtime.types import Floats, Index, Matrix
from mercer._solvers.dual.problem import Problem, Solution, unit_for
from mercer._solvers.joint.simplex import JOINT, joint_dual
from mercer._solvers.joint.solver import JointProblem
from mercer._training.labels import by_class
from mercer._training.session import Training
from mercer.kernels._external import KernelLike


class SVC(KernelClassifier):
    """Support vector classifier: minimise |f|^2 / 2 + C sum_i w_i max(0, m_i - y_i (f(x_i) + b)).

    Parameters
    ----------
    C : float, default=1.0
        The price of slack. `inf` asks for a hard margin.
    kernel : str, Kernel or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "precomputed", a kernel from `mercer.kernels`, or a
        function from two blocks of samples to their kernel matrix.
    degree : int, default=3
    gamma : float, "scale" or "auto", default="scale"
        "scale" is 1 / (n_features * X.var()), with rows weighted; "auto" is 1 / n_features.
    coef0 : float, default=0.0
        These three apply only to a kernel given by name.
    shrinking : bool, default=True
        Whether to set settled rows aside until the end. It changes the time, not the answer.
    probability : bool, default=False
        Whether to fit `predict_proba`, by Platt scaling on five folds.
    tol : float, default=1e-3
        The largest KKT gap to accept.
    cache_size : float, default=200
        Megabytes for kernel values.
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows.
    verbose : bool or int, default=False
        Whether to show a progress bar with the gap.
    max_iter : int, default=-1
        The most SMO steps for each subproblem, or -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether a one-vs-one model scores each class or each pair.
    break_ties : bool, default=False
        Whether tied votes go to the higher score, not to the earlier class.
    random_state : int or RandomState, optional
        Seeds the folds of `probability`. Nothing else is random.
    multi_class : {"ovo", "ovr", "weston_watkins", "crammer_singer"}, default="ovo"
        One problem for each pair of classes, for each class against the rest, or for all classes
        jointly. The joint forms penalise the intercepts, and need a finite C.
    fit_intercept : bool, default=True
        If False, b is 0.
    device : str, default="cpu"
        Where a fit computes kernel values: "cpu", "cuda", "cuda:<number>", "torch:<device>" or "dask".
        Prediction never needs it.
    n_jobs : int, optional
        Threads. By default every core, within the limits of joblib and threadpoolctl.
    max_time : float, optional
        Seconds after which to keep the model so far, with a warning.
    warm_start : bool, default=False
        Whether to start from the last fit's coefficients.
    checkpoint : path, optional
        A file in which the fit keeps its progress, and from which the same fit goes on if it
        exists. A fit that finishes removes it.

    Attributes
    ----------
    function_ : mercer.rkhs.Function
        f, with an output for each subproblem. The intercept stays outside it.
    intercept_ : ndarray of shape (n_outputs,)
    kernel_ : Kernel
        The kernel, with `gamma` resolved.
    convergence_ : object
        `reason`, `converged`, `gap`, `objective`, `precision` and `seconds`.
    support_ : ndarray of shape (n_SV,)
        Row numbers in the training data, grouped by class.
    dual_coef_ : array of shape (n_classes - 1, n_SV)
        As in scikit-learn. With more than two classes, outside one-vs-one, a row for each class.
    n_iter_ : ndarray of shape (n_subproblems,)
    classes_, class_weight_, coef_, fit_status_, n_support_, probA_, probB_, shape_fit_, support_vectors_
        As in scikit-learn, like `n_features_in_` and `feature_names_in_`.
    """

    _rules: ClassVar = CLASSIFIER_RULES | {"C": p.POSITIVE_OR_INFINITE, "multi_class": p.one_of("ovo", "ovr", *JOINT)}

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        multi_class: str = "ovo",
        fit_intercept: bool = True,
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        checkpoint: Any = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.device = device
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.checkpoint = checkpoint

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, margin: Any = None) -> Self:
        """Train on rows `X` with labels `y`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            For a precomputed kernel, of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            w: a weight of k counts as k copies of the row.
        margin : float or array-like of shape (n_samples,), optional
            m: the score that each row is asked to reach, 1 by default.
        """
        if self._is_joint and np.isinf(self.C):
            raise p.ParameterError(f"multi_class={self.multi_class!r} needs a finite C.")
        self._fit(X, y, sample_weight, margin)
        return self

    @property
    def _is_joint(self) -> bool:
        return self.multi_class in JOINT

    @property
    def _may_centre(self) -> bool:
        return self.fit_intercept and not self._is_joint

    def _problem(self, rows: Index, sign: Floats, weight: Floats, margin: Floats) -> Problem:
        bound = float(self.C) * weight * sign
        totals = (0.0,) if self.fit_intercept else ()
        unit = unit_for(np.abs(margin).max())
        return Problem(rows, sign * margin, np.minimum(bound, 0), np.maximum(bound, 0), totals, unit=unit)

    def _joint_problem(self, codes: Index, weight: Floats, margin: Floats) -> Problem:
        arrays = joint_dual(self.multi_class, codes, float(self.C) * weight, margin)
        unit = unit_for(np.abs(margin).max())
        return JointProblem(np.arange(len(codes)), *arrays, totals=(), unit=unit, constant=float(self.fit_intercept))

    def _tabulate(
        self, n_rows: int, outputs: Sequence[Problem | float], solutions: dict[int, Solution | None]
    ) -> tuple[Matrix, Floats, Floats, Index]:
        if not isinstance(outputs[0], JointProblem) or (solution := solutions[0]) is None:
            return super()._tabulate(n_rows, outputs, solutions)
        has_weight, squares = self._scheme.has_weight, np.asarray(solution.squared_norm)
        # Two classes have opposite functions, so their difference is twice either.
        squared_norms = 4 * squares[1:] if len(has_weight) == 2 else by_class(squares[None], has_weight)[0]
        table, intercept = (
            sp.csr_array(by_class(solution.coef, has_weight)),
            by_class(solution.multipliers[None], has_weight)[0],
        )
        return table, intercept, squared_norms, np.array([solution.steps])

    def _warm_starts(self, training: Training, outputs: Sequence[Problem | float]) -> list[Floats | None]:
        if not isinstance(outputs[0], JointProblem):
            return super()._warm_starts(training, outputs)
        has_weight = self._scheme.has_weight
        if not (
            self.warm_start
            and len(vars(self).get("intercept_", ())) == (1 if len(has_weight) == 2 else len(has_weight))
        ):
            return [None]
        last = np.zeros((max(count_rows(training.X), self.support_.max(initial=0) + 1), len(self.intercept_)))
        last[self.support_] = self.function_._table.toarray()
        start = last[training.order] * [-0.5, 0.5] if len(has_weight) == 2 else last[training.order][:, has_weight]
        balanced = np.abs(start.sum(axis=1)) <= 1e-12 * np.abs(start).sum(axis=1)  # unless it had another form
        return [start * balanced[:, None]]

    def _no_margin(self, training: Training, output: int, problem: Problem) -> str:
        return (
            f"C=inf asks for a hard margin, but the kernel {self.kernel_!r} does not separate {self._between(output)} "
            "by any margin that float64 can resolve (about 1e-6 of the data's size). Use a finite C."
        )
