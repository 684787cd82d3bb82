"""What all estimators share: checked parameters, and a fit that succeeds or changes nothing."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar, Concatenate, ParamSpec, TypeAlias, TypeVar

from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.rules import RULES
from mercer._runtime.parameters import Rule
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Array
from mercer._training.options import Options

#: Fitted attributes by name.
Attributes: TypeAlias = dict[str, object]


class Estimator(CallbackSupportMixin, BaseEstimator):
    """The base of every estimator."""

    _rules: ClassVar[dict[str, Rule]] = RULES
    n_features_in_: int
    feature_names_in_: Array

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        kernel = getattr(self, "kernel", None)
        tags.input_tags.pairwise = isinstance(kernel, str) and kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _check_parameters(self) -> None:
        for name, value in vars(self).items():
            if name in self._rules:
                self._rules[name].check(type(self).__name__, name, value)

    def _check_fitted(self) -> None:
        if "n_iter_" not in vars(self):
            check_is_fitted(self)

    def _options(self, started: float) -> Options:
        """Return the options of a fit that began then, from those of the usual parameters that the estimator has."""
        own = vars(self)
        given = {name: own[name] for name in ("tol", "max_iter", "shrinking", "device", "checkpoint") if name in own}
        if "cache_size" in own:
            given["cache_bytes"] = own["cache_size"] * 2**20
        deadline = started + (own.get("max_time") or math.inf)
        names = own.get("feature_names_in_")
        return Options(type(self).__name__, **given, started=started, deadline=deadline, feature_names=names)


E = TypeVar("E", bound=Estimator)
F = TypeVar("F", bound=Callable[..., object])
P = ParamSpec("P")


def only_if(condition: Callable[[E], object]) -> Callable[[F], F]:
    """Make a method exist only while a condition holds. This is scikit-learn's `available_if`, with types."""
    return available_if(condition)


def fitting(fit: Callable[Concatenate[E, P], E]) -> Callable[Concatenate[E, P], E]:
    """Wrap a `fit` method. If it fails or is interrupted, the estimator stays as it was."""
    managed = with_callbacks(fit)

    @functools.wraps(fit)
    def wrapper(self: E, /, *args: P.args, **kwargs: P.kwargs) -> E:
        self._check_parameters()
        before = dict(vars(self))
        try:
            with thread_limit(getattr(self, "n_jobs", 1)):
                return managed(self, *args, **kwargs)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    return wrapper
