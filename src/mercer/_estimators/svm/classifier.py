"""What `SVC` and `NuSVC` share: multiclass schemes, prediction and probabilities."""

import functools
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from mercer._estimators.large_input import by_blocks
from mercer._estimators.svm.machine import KERNEL_RULES, KernelMachine
from mercer._points.validation import count_rows
from mercer._points.weights import check_per_row, check_weights
from mercer._runtime import parameters as p
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import Problem, Solution
from mercer._solvers.joint.solver import JointProblem
from mercer._training import calibration
from mercer._training.labels import Labels, by_class
from mercer._training.multiclass import Binary, OneVsOne, scheme_for

CLASSIFIER_RULES = KERNEL_RULES | {
    "break_ties": p.BOOLEAN,
    "decision_function_shape": p.one_of("ovr", "ovo"),
    "multi_class": p.one_of("ovo", "ovr"),
    "probability": p.BOOLEAN,
}


def _wants_probability(estimator: Any) -> bool:
    if not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(ClassifierMixin, KernelMachine):
    """A kernel machine that states one dual for each split of the classes."""

    _rules: ClassVar = CLASSIFIER_RULES

    def _problem(self, rows: Index, sign: Floats, weight: Floats, margin: Floats) -> Problem:
        """State the dual of one split. All arguments have one entry for each of its rows."""
        raise NotImplementedError

    def _check_feasible(self, totals: Floats) -> None:
        """Raise if the classes' total weights leave some problem without a solution."""

    def _fit(self, X: Any, y: Any, sample_weight: Any, margin: Any) -> None:
        X = self._check_training_input(X)
        y = self._check_column(y, count_rows(X))
        given_weight = check_weights(sample_weight, len(y))
        margins = check_per_row(1.0 if margin is None else margin, len(y), "margin")
        labels = Labels.encode(y, given_weight, self.class_weight)
        self.classes_, self.class_weight_ = labels.classes, labels.class_weight
        self._scheme = scheme_for(self.multi_class, labels.has_weight)
        self._check_feasible(np.bincount(labels.codes, labels.weight))

        order = self._rows_with(labels.weight)
        order = order[np.argsort(labels.codes[order], kind="stable")]
        codes, weight, margins = labels.codes[order], labels.weight[order], margins[order]
        members = np.split(np.arange(len(order)), np.searchsorted(codes, np.arange(1, len(labels.classes))))
        training = self._begin(X, given_weight, order)
        self.probA_, self.probB_ = np.empty(0), np.empty(0)

        def problem(rows: Index, sign: Floats) -> Problem:
            return self._problem(rows, sign, weight[rows], margins[rows])

        def calibrate(solutions: dict[int, Solution]) -> None:
            folds = calibration.deal_folds(members, check_random_state(self.random_state))
            if isinstance(outputs[0], JointProblem):
                scores = by_class(
                    calibration.joint_scores(training, outputs[0], solutions[0], folds), labels.has_weight
                )
                slopes, offsets = calibration.sigmoids_of(scores, splits, given_weight[order])
            else:
                slopes, offsets = calibration.fit_sigmoids(
                    training, splits, solutions, folds, given_weight[order], problem, self._read
                )
            # LIBSVM's sigmoid is of the earlier class's score, which two classes turn round.
            self.probA_, self.probB_ = -slopes, offsets if isinstance(self._scheme, Binary) else -offsets

        def more(used: Index, steps: Index) -> dict[str, Any]:
            counts = np.bincount(codes[used], minlength=len(labels.classes))
            return {"n_support_": counts.astype(np.int32), "n_iter_": steps}

        splits = self._scheme.splits(members)
        if self._is_joint:
            outputs: list[Problem | float] = [self._joint_problem(labels.weighted_codes[order], weight, margins)]
        else:
            outputs = [split if isinstance(split, float) else problem(*split) for split in splits]
        paired = isinstance(self._scheme, OneVsOne)
        parts = [rows for rows in members if len(rows)] if paired else [np.arange(len(order))]
        self._train(training, outputs, parts, (y, sample_weight), more, calibrate if self.probability else None)

    def _joint_problem(self, codes: Index, weight: Floats, margin: Floats) -> Problem:
        """State the one dual of all the classes."""
        raise NotImplementedError

    def _dual_coef(self) -> Floats:
        if isinstance(self._scheme, OneVsOne) and not sp.issparse(self.function_.coef):
            raise AttributeError("In a compressed model every centre serves every pair: see function_.coef.")
        return self._scheme.dual_coef(self.function_._table, self.n_support_)

    def _between(self, output: int) -> str:
        return self._scheme.name(output, self.classes_.tolist())

    @by_blocks
    def decision_function(self, X: Any) -> Floats:
        """Return the scores of each row.

        Returns
        -------
        ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With two classes, positive means `classes_[1]`. With more there is a score for each
            class, unless the model is one-vs-one and `decision_function_shape="ovo"`.
        """
        self._check_fitted()
        if self.decision_function_shape == "ovo" and isinstance(self._scheme, OneVsOne):
            return self._map(X)
        return self._map(X, self._scheme.class_scores)

    @by_blocks
    def predict(self, X: Any) -> Any:
        """Return the class of each row."""
        self._check_fitted()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self._map(X, lambda values: self._scheme.class_scores(values).argmax(axis=1))]
        winners = functools.partial(self._scheme.winners, precedence=self._precedence)
        return self.classes_[self._map(X, winners, self._scheme.is_ambiguous)]

    @available_if(_wants_probability)
    @by_blocks
    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, of shape (n_samples, n_classes). Needs `probability=True`."""
        self._check_fitted()
        if not len(self.probA_):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        offsets = self.probB_ if isinstance(self._scheme, Binary) else -self.probB_
        return self._map(X, lambda values: self._scheme.probabilities(expit(offsets - self.probA_ * values)))

    @available_if(_wants_probability)
    @by_blocks
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
