"""What all estimators share: checked parameters, and a fit that succeeds or changes nothing.

A fit works on a new `__dict__`, and ends by putting a last one in its place. So a thread that holds any other of an
estimator's dicts has a whole model, which nothing will change.
"""

import functools
import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, Concatenate, NamedTuple, ParamSpec, Self, TypeAlias, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.callback_support import CallbackSupportMixin, with_callbacks
from mercer._estimators.rules import RULES
from mercer._estimators.skl2onnx_support import register
from mercer._runtime.parameters import Rule
from mercer._runtime.pickles import with_version, without_version
from mercer._runtime.threads import thread_limit
from mercer._runtime.turns import this_thread, turn
from mercer._runtime.types import Array
from mercer._training.options import Options

#: Fitted attributes by name.
Attributes: TypeAlias = dict[str, object]


_UNDER_WAY = "_fit_under_way"


class _FitUnderWay(NamedTuple):
    """Marks the attributes of an estimator that a thread is fitting, and keeps those from before."""

    thread: int
    before: Attributes


class Estimator(CallbackSupportMixin, BaseEstimator):
    """The base of every estimator."""

    _rules: ClassVar[dict[str, Rule]] = RULES
    n_features_in_: int
    feature_names_in_: Array

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        register(cls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        kernel = getattr(self, "kernel", None)
        tags.input_tags.pairwise = isinstance(kernel, str) and kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def __getstate__(self) -> Attributes:
        state = BaseEstimator.__getstate__(self._snapshot())
        return with_version({name: value for name, value in state.items() if name != _UNDER_WAY})

    def __setstate__(self, state: Attributes) -> None:
        super().__setstate__(without_version(state, self))

    def _settled(self) -> Self:
        """Return a view of the estimator that another thread's fit does not change, and has not half changed."""
        state = self.__dict__
        fit, view = state.get(_UNDER_WAY), object.__new__(type(self))
        view.__dict__ = state if fit is None or fit.thread == this_thread() else fit.before
        return view

    def _turn_to_read(self) -> AbstractContextManager[object]:
        """Return what to hold while reading a model that a fit changes in place. Most fits replace theirs."""
        return nullcontext()

    def _snapshot(self) -> Self:
        """Return a view that stays as it is for good, to be pickled or saved."""
        return self._settled()

    def _check_parameters(self) -> None:
        defaults = _defaults(self.__class__.__init__)
        for name, value in vars(self).items():
            if name in self._rules and value is not defaults.get(name, self):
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


@functools.cache
def _defaults(constructor: Callable[..., None]) -> Attributes:
    """Return the defaults of one of our own constructors, which need no check."""
    parameters = inspect.signature(constructor).parameters if constructor.__module__.startswith("mercer.") else {}
    return {name: parameter.default for name, parameter in parameters.items()}


E = TypeVar("E", bound=Estimator)
F = TypeVar("F", bound=Callable[..., object])
P = ParamSpec("P")


def only_if(condition: Callable[[E], object]) -> Callable[[F], F]:
    """Make a method exist only while a condition holds. This is scikit-learn's `available_if`, with types."""
    return available_if(condition)


def reading(method: F) -> F:
    """Wrap a method that uses the fitted model. While another thread fits, it sees the old model or the new one."""

    @functools.wraps(method)
    def wrapper(self: Estimator, /, *args: object, **kwargs: object) -> object:
        with self._turn_to_read():
            return method(self._settled(), *args, **kwargs)

    return cast(F, wrapper)


def fitting(fit: Callable[Concatenate[E, P], E]) -> Callable[Concatenate[E, P], E]:
    """Wrap a `fit` method. Threads take turns, and if it fails or is interrupted, the estimator stays as it was."""
    managed = with_callbacks(fit)

    @functools.wraps(fit)
    def wrapper(self: E, /, *args: P.args, **kwargs: P.kwargs) -> E:
        with turn(self):
            before = self.__dict__
            outer = before.get(_UNDER_WAY)  # a callback may fit again
            try:
                self.__dict__ = before | {_UNDER_WAY: outer or _FitUnderWay(this_thread(), before)}
                self._check_parameters()
                with thread_limit(getattr(self, "n_jobs", 1)):
                    managed(self, *args, **kwargs)
                self.__dict__ = {name: value for name, value in vars(self).items() if name != _UNDER_WAY or outer}
            except BaseException:
                self.__dict__ = before
                raise
        return self

    return wrapper
