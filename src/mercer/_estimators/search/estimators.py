"""Support vector machines that choose their own C and gamma by cross-validation."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
from sklearn.base import (
    ClassifierMixin,
    RegressorMixin,
    is_classifier,
)
from sklearn.metrics import check_scoring
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils.metadata_routing import MetadataRequest

from mercer._estimators.base import Attributes, Estimator, fitting, only_if
from mercer._estimators.fitting.monitor import monitoring
from mercer._estimators.search.candidates import with_candidate
from mercer._estimators.search.cross_validation import SearchResult, cross_validate_grid
from mercer._estimators.search.folds import Dataset
from mercer._estimators.search.grid import grid_for
from mercer._estimators.search.scoring import Scorer, held_out_score
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR
from mercer._estimators.validation import (
    ClassWeight,
    check_column,
    check_labels,
    check_margins,
    check_targets,
    check_training_input,
)
from mercer._points.frames import column_names
from mercer._points.losses import refuse_masked
from mercer._points.validation import check_items, count_rows
from mercer._points.weights import check_weights
from mercer._runtime import parameters as p
from mercer._runtime.types import Array, ArrayLike, Floats, Index, Seed
from mercer._runtime.warn import warn
from mercer._training.search import Candidate
from mercer.kernels._external import KernelLike

_SEARCH_RULES = {
    "Cs": p.list_of(p.POSITIVE) | p.NONE,
    "gammas": p.list_of(p.POSITIVE) | p.NONE,
    "epsilons": p.list_of(p.NON_NEGATIVE) | p.NONE,
    "scoring": p.Rule("a scorer or its name", lambda value: isinstance(value, str) or callable(value)) | p.NONE,
}


#: Class weights that differ by more than this factor say that accuracy is not the aim.
_UNEVEN = 1.5
B = TypeVar("B", SVC, SVR)
Axis: TypeAlias = Sequence[float] | Floats | None
Splitter: TypeAlias = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None


class _Search(Estimator, Generic[B]):
    """A search over the parameters of the estimator `_base`."""

    _base: type[B]
    best_estimator_: B
    best_index_: int
    best_params_: Candidate
    best_score_: float
    cv_results_: dict[str, Any]

    def _unfitted(self) -> B:
        """Return the base model with this search's other parameters."""
        shared = {name: getattr(self, name) for name in self._base._get_param_names() if name in vars(self)}
        return self._base(**shared).set_params(max_time=None, verbose=False)

    def _search(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        margin: ArrayLike | None,
        axes: dict[str, Axis],
    ) -> Self:
        started, model, classifies = time.monotonic(), self._unfitted(), is_classifier(self)
        checked = check_training_input(self, X, model._check_rows)
        n_rows = count_rows(checked)
        y = check_labels(check_column(y, n_rows, self)) if classifies else check_targets(y, n_rows, self)
        weight, rows = check_weights(sample_weight, n_rows), np.arange(n_rows)
        margins = None if margin is None else check_margins(margin, n_rows)
        refuse_masked(groups, "groups")
        calibrated = (
            _group_numbers(groups, n_rows) if groups is not None and getattr(self, "probability", False) else None
        )
        data = Dataset(checked if column_names(X) is None else check_items(X), y, weight, margins, calibrated)
        grid = grid_for(model, checked, y, weight, axes)
        splitter = check_cv(self.cv, y, classifier=classifies)
        splits = [(rows[train], rows[test]) for train, test in splitter.split(checked, y, groups)]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise ValueError("cv must give at least one split, and each must have training and test rows.")
        self.n_splits_, self.scorer_ = len(splits), check_scoring(model, self.scoring)
        is_accuracy = classifies and self.scoring in (None, "accuracy")
        score = held_out_score(self.scorer_, is_accuracy, y, None if sample_weight is None else weight)

        def attributes(result: SearchResult) -> Attributes:
            began, best = time.monotonic(), data.fit(with_candidate(model, result.best))
            return {
                "cv_results_": result.table,
                "best_index_": result.best_index,
                "best_params_": result.best,
                "best_score_": result.best_score,
                "best_estimator_": best,
                "refit_time_": time.monotonic() - began,
                "n_iter_": best.n_iter_,
            }

        with monitoring(self, checked, y, sample_weight, attributes) as monitor:
            result = cross_validate_grid(model, data, splits, grid, score, self._options(started).deadline, monitor)
            self.__dict__.update(attributes(result))
        if classifies and self.scoring is None:
            _warn_if_weighted(self.best_estimator_.class_weight_)
        return self

    def _get_metadata_request(self) -> MetadataRequest:
        """Return the metadata that the search asks for. Unless told otherwise, it wants groups if its splitter does."""
        request = super()._get_metadata_request()
        if request.fit.requests.get("groups") is None and hasattr(self.cv, "get_metadata_routing"):
            request.fit.add_request(param="groups", alias=self.cv.get_metadata_routing().split.requests.get("groups"))
        return request

    def _best(self) -> B:
        self._check_fitted()
        return self.best_estimator_

    def predict(self, X: ArrayLike) -> Array:
        """Predict with the best model."""
        return self._best().predict(X)


def _group_numbers(groups: ArrayLike, n_rows: int) -> Index:
    if len(numbers := np.unique(np.asarray(groups), return_inverse=True)[1].ravel()) != n_rows:
        raise ValueError(f"X and groups have inconsistent numbers of samples: {n_rows} and {len(numbers)}.")
    return numbers


def _warn_if_weighted(class_weight: Floats) -> None:
    """Warn if plain accuracy chose among models that were asked to favour some classes."""
    if class_weight.max() > _UNEVEN * class_weight[class_weight > 0].min():
        warn(
            "class_weight applies to the fits, but the search chose by plain accuracy, which can favour a model that "
            "ignores a rare class. Set scoring='balanced_accuracy', or scoring='accuracy' if that is what you want."
        )


class SVCCV(ClassifierMixin, _Search[SVC]):
    """`SVC` with the C and gamma that score best in cross-validation.

    The scores are those of `GridSearchCV`, but folds and Cs share one kernel matrix and start from
    each other's solutions.

    Parameters
    ----------
    Cs, gammas : sequence of float, optional
        The values to try. An axis that is not given is chosen from the data, widened while the best
        cell is at its edge, and refined around the best. A kernel object keeps its own gamma unless
        `gammas` is given.
    cv : int, splitter or iterable of splits, default=5
    scoring : str or callable, optional
        Accuracy by default.
    max_time : float, optional
        Seconds after which to stop, with a warning, and take the best finished cell. The first cell
        and the final fit are always completed.
    verbose : bool or int, default=False
        Whether to show a progress bar of the cells.

    The other parameters are those of `SVC`.

    Attributes
    ----------
    best_estimator_ : SVC
        Fitted on all rows.
    best_params_, best_score_, best_index_, cv_results_, n_splits_, refit_time_, scorer_
        As in `GridSearchCV`.
    classes_, n_iter_, n_features_in_, feature_names_in_
        As in `SVC`.

    See Also
    --------
    SVC : The model that is searched.
    mercer.plot.search : Draws the scores.

    Examples
    --------
    >>> from mercer import SVCCV
    >>> X, y = [[0.0], [1.0], [2.0], [6.0], [7.0], [8.0]], [0, 0, 0, 1, 1, 1]
    >>> search = SVCCV(Cs=[1, 10], gammas=[0.1], cv=3).fit(X, y)
    >>> search.best_params_, search.best_score_
    ({'C': 1, 'gamma': 0.1}, 1.0)
    """

    _base = SVC
    _rules: ClassVar = SVC._rules | _SEARCH_RULES

    def __init__(
        self,
        *,
        Cs: Axis = None,
        gammas: Axis = None,
        cv: Splitter = 5,
        scoring: str | Scorer | None = None,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        multi_class: str = "ovo",
        fit_intercept: bool = True,
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.degree = degree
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

    @fitting
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        margin: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Search, and train the best model. Weights apply to fits and to scores; `groups` go to `cv`.

        With `probability`, the folds of the calibration keep each group together too.
        """
        return self._search(X, y, sample_weight, groups, margin, {"C": self.Cs, "gamma": self.gammas})

    @property
    def classes_(self) -> Array:
        return self._best().classes_

    def decision_function(self, X: ArrayLike) -> Floats:
        """Score with the best model."""
        return self._best().decision_function(X)

    @only_if(lambda self: self.probability)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the best model's probabilities. Needs `probability=True`."""
        return self._best().predict_proba(X)

    @only_if(lambda self: self.probability)
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


class SVRCV(RegressorMixin, _Search[SVR]):
    """`SVR` with the C, gamma and epsilon that score best in cross-validation.

    Parameters
    ----------
    epsilons : sequence of float, optional
        Like `Cs`. Automatic Cs and epsilons follow the spread of the targets.
    scoring : str or callable, optional
        R^2 by default.

    The other parameters and the attributes are those of `SVCCV` and `SVR`.

    See Also
    --------
    SVR : The model that is searched.

    Examples
    --------
    >>> from mercer import SVRCV
    >>> X, y = [[row % 7] for row in range(21)], [10.0 * (row % 7) for row in range(21)]
    >>> SVRCV(Cs=[0.1, 100], gammas=[0.1], epsilons=[0.1], cv=3).fit(X, y).best_params_["C"]
    100
    """

    _base = SVR
    _rules: ClassVar = SVR._rules | _SEARCH_RULES

    def __init__(
        self,
        *,
        Cs: Axis = None,
        gammas: Axis = None,
        epsilons: Axis = None,
        cv: Splitter = 5,
        scoring: str | Scorer | None = None,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        device: str = "cpu",
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.epsilons = epsilons
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.device = device
        self.n_jobs = n_jobs
        self.max_time = max_time

    @fitting
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Search, and train the best model. Weights apply to fits and to scores; `groups` goes to `cv`."""
        axes = {"C": self.Cs, "epsilon": self.epsilons, "gamma": self.gammas}
        return self._search(X, y, sample_weight, groups, None, axes)
