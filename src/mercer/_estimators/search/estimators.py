"""Support vector machines that choose their own C and gamma by cross-validation."""

import functools
import inspect
import time
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if

from mercer._estimators.base import Estimator, fitting
from mercer._estimators.fitting.monitor import monitoring
from mercer._estimators.search.distributed import DistributedFolds
from mercer._estimators.search.folds import CandidateScores, Folds, with_candidate
from mercer._estimators.search.grid import Candidate, Grid, typical_gamma
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR
from mercer._points.validation import count_rows
from mercer._points.weights import check_weights
from mercer._runtime import parameters as p
from mercer._runtime.types import Floats, Index
from mercer._runtime.warn import warn
from mercer._training.labels import check_labels
from mercer.kernels._external import KernelLike

_SEARCH_RULES = {
    "Cs": p.list_of(p.POSITIVE) | p.NONE,
    "gammas": p.list_of(p.POSITIVE) | p.NONE,
    "epsilons": p.list_of(p.NON_NEGATIVE) | p.NONE,
    "scoring": p.Rule("a scorer or its name", lambda value: isinstance(value, str) or callable(value)) | p.NONE,
}


class _Search(Estimator):
    _base: ClassVar[Any]
    best_estimator_: Any
    _refits = True  # unless the caller wants only the scores

    def _model(self) -> Any:
        """Return the base model with this search's other parameters."""
        names = self._base._get_param_names()
        return self._base(
            **{name: getattr(self, name) for name in names if name in vars(self)} | {"max_time": None, "verbose": False}
        )

    def _axes(self, grid: Grid, y: Any, weight: Floats) -> None:
        """Add the axes other than gamma."""
        raise NotImplementedError

    def _search(self, X: Any, y: Any, sample_weight: Any, groups: Any, extras: dict[str, Any]) -> None:
        model, given = self._model(), X
        kernel = model._given_kernel()
        X = self._check_input(X, True, model._check_rows)
        classifies = is_classifier(self)
        y = check_labels(self._check_column(y, count_rows(X))) if classifies else self._check_targets(y, count_rows(X))
        weight, grid = check_weights(sample_weight, len(y)), Grid()
        self._axes(grid, y, weight)
        if self.gammas is not None and "gamma" not in kernel.get_params(deep=False):
            raise p.ParameterError(f"gammas is given, but the kernel {kernel!r} has no gamma of its own.")
        if self.gammas is not None or (isinstance(self.kernel, str) and "gamma" in kernel.get_params()):
            grid.add("gamma", self.gammas, 1.0 if self.gammas is not None else typical_gamma(X, weight), range(-2, 2))
        rows = np.arange(len(y))
        splits = [
            (rows[train], rows[test]) for train, test in check_cv(self.cv, y, classifier=classifies).split(X, y, groups)
        ]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise ValueError("cv must give at least one split, and each must have training and test rows.")
        self.n_splits_, self.scorer_ = len(splits), check_scoring(model, self.scoring)
        weighted = sample_weight is not None and _takes_weights(self.scorer_)
        if sample_weight is not None and not weighted:
            warn(f"The scorer {self.scorer_!r} takes no sample_weight, so the scores are unweighted.")

        is_accuracy = classifies and self.scoring in (None, "accuracy")
        score = functools.partial(_score, None if is_accuracy else self.scorer_, y, weight if weighted else None)
        fold_of = np.zeros(len(y), np.intp)
        for fold, (_, test) in enumerate(splits):
            fold_of[test] = fold
        order = np.lexsort((fold_of, np.unique(y, return_inverse=True)[1] if classifies else 0 * rows))
        outcomes: list[CandidateScores] = []
        best: Candidate = {}

        def report(outcome: CandidateScores) -> None:
            candidate = " ".join(f"{name}={value:.3g}" for name, value in outcome.candidate.items())
            monitor.tick(f"{candidate} scores {outcome.table()[0].mean():.4f}")

        with monitoring(self, 1, X, y, sample_weight) as monitor:
            frame = given if hasattr(given, "iloc") else X
            folds = Folds(model, X, frame, y, weight, extras, splits, order, score, self._deadline, report)
            runner = DistributedFolds(folds) if self.device == "dask" else folds
            for candidates in grid.batches(best):
                candidates = [
                    candidate for candidate in candidates if all(candidate != outcome.candidate for outcome in outcomes)
                ]
                monitor.expect(len(outcomes) + len(candidates))
                outcomes += (done := runner.run(candidates))
                self._tabulate(outcomes)
                best.update(self.best_params_)
                if len(done) < len(candidates):
                    warn(
                        f"The search stopped at max_time, after {len(outcomes)} cells. It keeps the best of those.",
                        ConvergenceWarning,
                    )
                    break
                if monitor.step(
                    "round", lambda: {"best_estimator_": with_candidate(model, best).fit(frame, y, weight, **extras)}
                ):
                    break
            if not self._refits:
                return
            began = time.monotonic()
            self.best_estimator_ = with_candidate(model, best).fit(frame, y, weight, **extras)
            self.refit_time_, self.n_iter_ = time.monotonic() - began, self.best_estimator_.n_iter_

    def _tabulate(self, outcomes: list[CandidateScores]) -> None:
        results: dict[str, Any] = {}
        scores, fit_times, score_times = np.stack([each.table() for each in outcomes], axis=1)
        for name, times in [("fit", fit_times), ("score", score_times)]:
            results |= {f"mean_{name}_time": times.mean(axis=1), f"std_{name}_time": times.std(axis=1)}
        candidates = [dict(each.candidate) for each in outcomes]
        results |= {
            f"param_{name}": np.ma.MaskedArray([candidate[name] for candidate in candidates], False)
            for name in candidates[0]
        }
        results |= {"params": candidates} | {f"split{fold}_test_score": column for fold, column in enumerate(scores.T)}
        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError(f"The scorer {self.scorer_!r} gave NaN for every cell. Do the folds have enough rows?")
        ranks = rankdata(-np.where(np.isnan(means), -np.inf, means), method="min").astype(np.int32)
        self.cv_results_ = results | {
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        self.best_index_ = int(ranks.argmin())
        self.best_params_, self.best_score_ = candidates[self.best_index_], float(means[self.best_index_])

    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            self._check_fitted()
        return self.best_estimator_

    def predict(self, X: Any) -> Any:
        """Predict with the best model."""
        return self._best().predict(X)


def _score(scorer: Any, y: Any, weight: Floats | None, model: Any, held_out: Any, test: Index) -> float:
    """Score held-out rows. Accuracy needs no scorer, whose checks take longer than many a fit."""
    if scorer is None:
        return float(np.average(model.predict(held_out) == y[test], weights=None if weight is None else weight[test]))
    return float(scorer(model, held_out, y[test], **({} if weight is None else {"sample_weight": weight[test]})))


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # scikit-learn's own scorers pass it on to a metric
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


class SVCCV(ClassifierMixin, _Search):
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
    """

    _base = SVC
    _rules: ClassVar = SVC._rules | _SEARCH_RULES

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        kernel: KernelLike = "rbf",
        degree: int = 3,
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None, margin: Any = None, groups: Any = None) -> Self:
        """Search, and train the best model. Weights apply to fits and to scores; `groups` goes to `cv`."""
        self._search(X, y, sample_weight, groups, {"margin": margin})
        return self

    def _axes(self, grid: Grid, y: Any, weight: Floats) -> None:
        grid.add("C", self.Cs, 1 / float(weight[weight > 0].mean()), range(-1, 4))

    @property
    def classes_(self) -> Any:
        return self._best().classes_

    def decision_function(self, X: Any) -> Floats:
        """Score with the best model."""
        return self._best().decision_function(X)

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Floats:
        """Return the best model's probabilities. Needs `probability=True`."""
        return self._best().predict_proba(X)

    @available_if(lambda self: self.probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


class SVRCV(RegressorMixin, _Search):
    """`SVR` with the C, gamma and epsilon that score best in cross-validation.

    Parameters
    ----------
    epsilons : sequence of float, optional
        Like `Cs`. Automatic Cs and epsilons follow the spread of the targets.
    scoring : str or callable, optional
        R^2 by default.

    The other parameters and the attributes are those of `SVCCV` and `SVR`.
    """

    _base = SVR
    _rules: ClassVar = SVR._rules | _SEARCH_RULES

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        cv: Any = 5,
        scoring: Any = None,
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, and train the best model. Weights apply to fits and to scores; `groups` goes to `cv`."""
        self._search(X, y, sample_weight, groups, {})
        return self

    def _axes(self, grid: Grid, y: Any, weight: Floats) -> None:
        spread = float(np.sqrt(np.cov(y, aweights=weight, bias=True))) or 1.0
        grid.add("C", self.Cs, spread / float(weight[weight > 0].mean()), range(-1, 3))
        grid.add("epsilon", self.epsilons, spread / 10, range(-1, 2))
