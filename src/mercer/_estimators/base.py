"""What all estimators share: checked parameters and input, and a fit that succeeds or changes nothing."""

import functools
import time
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from mercer._devices import DEVICE
from mercer._points.validation import check_rows, widened
from mercer._points.weights import check_per_row
from mercer._runtime import parameters as p
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Floats, Index

F = TypeVar("F", bound=Callable[..., Any])

#: The rule for a parameter of each name, unless an estimator has its own.
RULES: dict[str, p.Rule] = {
    "C": p.POSITIVE,
    "class_weight": p.Rule("a dict", lambda value: isinstance(value, dict)) | p.one_of("balanced") | p.NONE,
    "device": DEVICE,
    "epsilon": p.NON_NEGATIVE,
    "fit_intercept": p.BOOLEAN,
    "max_time": p.POSITIVE_OR_INFINITE | p.NONE,
    "n_jobs": p.Rule("an integer other than 0", lambda value: p.integer(-(2**31)).accepts(value) and value) | p.NONE,
    "random_state": p.integer(0)
    | p.Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))
    | p.NONE,
    "tol": p.POSITIVE,
    "verbose": p.BOOLEAN | p.integer(0),
    "warm_start": p.BOOLEAN,
}


def fitting(fit: F) -> F:
    """Wrap a `fit` method. If it fails or is interrupted, the estimator stays as it was."""
    managed = with_callbacks(fit)

    @functools.wraps(fit)
    def wrapper(self: "Estimator", *args: Any, **kwargs: Any) -> Any:
        for name, rule in self._rules.items():
            if name in vars(self):
                rule.check(type(self).__name__, name, getattr(self, name))
        before = dict(vars(self))
        self._started = time.monotonic()
        try:
            with thread_limit(getattr(self, "n_jobs", 1)):
                return managed(self, *args, **kwargs)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise
        finally:
            self.__dict__.pop("_started", None)

    return cast(F, wrapper)


class Estimator(CallbackSupportMixin, BaseEstimator):
    """The base of every estimator."""

    _rules: ClassVar[dict[str, p.Rule]] = RULES
    _started: float
    n_features_in_: int
    # A model from a LIBSVM file does not know its number of features, and breaks ties in its own order of classes.
    _any_width = _is_zero_based = False
    _precedence: Index | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        kernel = getattr(self, "kernel", None)
        tags.input_tags.pairwise = isinstance(kernel, str) and kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    @property
    def _deadline(self) -> float:
        return self._started + (np.inf if self.max_time is None else self.max_time)

    def _check_input(self, X: Any, reset: bool, check: Callable[[Any], Any] = check_rows) -> Any:
        """Check `X`, and record (`reset`) or compare its number of features and their names."""
        checked = check(X)
        if reset:
            for name in ("_any_width", "_is_zero_based", "_precedence", "_libsvm_extras"):
                self.__dict__.pop(name, None)
        elif self._any_width and (sp.issparse(checked) or checked.shape[1] >= self.n_features_in_):
            return widened(checked, self.n_features_in_)
        plain = (type(X) is np.ndarray or sp.issparse(X)) and X.ndim == 2 and "feature_names_in_" not in vars(self)
        if plain and reset:
            self.n_features_in_ = X.shape[1]
        elif not plain or X.shape[1] != vars(self).get("n_features_in_"):
            if reset:
                self.__dict__.pop("n_features_in_", None)
            validate_data(self, X, skip_check_array=True, reset=reset)
        return checked

    def _check_fitted(self) -> None:
        if "n_iter_" not in vars(self):
            check_is_fitted(self)

    def _check_column(self, y: Any, n_rows: int) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if not (type(y) is np.ndarray and y.ndim == 1):
            y = column_or_1d(y, warn=True)
        if len(y) != n_rows:
            raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
        return y

    def _check_targets(self, y: Any, n_rows: int) -> Floats:
        return check_per_row(self._check_column(y, n_rows), n_rows, "y")
