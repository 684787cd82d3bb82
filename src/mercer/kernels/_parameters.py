"""A kernel's parameters: read, changed, compared and checked as scikit-learn expects."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from mercer._points.statistics import entry_variance
from mercer._runtime.parameters import Rule
from mercer._runtime.types import Floats, Matrix

#: Parameters that are not on a continuous scale.
_COUNTS = ("degree", "k", "phi")
_PLAIN = (int, float, str, np.generic, np.ndarray, type(None))


class Parameterized:
    """An object that keeps each argument of its constructor in an attribute of the same name."""

    _rules: ClassVar[dict[str, Rule]] = {}

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        if cls.__hash__ is None:  # a dataclass drops it, after `__init_subclass__` has run
            cls.__hash__ = Parameterized.__hash__
        if (args or kwargs) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        return super().__new__(cls)

    __new__.__signature__ = inspect.signature(lambda cls: None)  # type: ignore[attr-defined]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of the parts as `k1__gamma` and so on if `deep`."""
        params = {name: getattr(self, name) for name in _parameter_names(self.__class__.__init__)}
        for name, part in list(params.items()) if deep else []:
            if hasattr(part, "get_params"):
                params.update({f"{name}__{key}": value for key, value in part.get_params().items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters, those of the parts included, and return the kernel."""
        known = self.get_params(deep=False)
        nested: dict[str, dict[str, Any]] = {}
        for key, value in params.items():
            name, _, rest = key.partition("__")
            if name not in known or (rest and not hasattr(params.get(name, known[name]), "set_params")):
                raise ValueError(f"The kernel {self!r} has no parameter {key!r}. It has {list(self.get_params())}.")
            if rest:
                nested.setdefault(name, {})[rest] = value
            elif name in self._rules:
                self._rules[name].check(type(self).__name__, name, value)
        for name in known.keys() & params.keys():
            setattr(self, name, params[name])
        for name, changes in nested.items():  # on a copy, as one object may stand in several places
            setattr(self, name, copy.copy(getattr(self, name)).set_params(**changes))
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Parameterized) or type(self) is not type(other):
            return False
        theirs = other.get_params(deep=False)
        return all(np.array_equal(value, theirs[name]) for name, value in self.get_params(deep=False).items())

    def __hash__(self) -> int:
        """Hash by class alone, since parameters can change. scikit-learn hashes a kernel to see if it is a name."""
        return hash(type(self))

    def _has_same_values(self, other: object) -> bool:
        """Return whether a copy still has the same numbers and text. Other parameters need not equal their copies."""
        if type(other) is not type(self):
            return False
        for name in _parameter_names(self.__class__.__init__):
            ours, theirs = getattr(self, name), getattr(other, name)
            if ours is theirs:
                continue
            if isinstance(ours, Parameterized) and not ours._has_same_values(theirs):
                return False
            if isinstance(ours, _PLAIN) and not _are_equal(ours, theirs):
                return False
        return True

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            rule.check(type(self).__name__, name, getattr(self, name))

    def _tunable(self) -> dict[str, float | Floats]:
        """Return the parameters that a likelihood can tune. Of a user's, those are the positive floats."""
        return {
            name: value
            for name, value in self.get_params(deep=False).items()
            if (isinstance(value, float) or (name in self._rules and name not in _COUNTS and value is not None))
            and np.all(np.asarray(value) > 0)
        }


def _are_equal(first: object, second: object) -> bool:
    ours, theirs = np.asarray(first), np.asarray(second)
    return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == theirs.dtype.kind == "f")


@functools.cache
def _parameter_names(constructor: Callable[..., None]) -> list[str]:
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def named_gamma(name: str, X: Matrix | None, weight: Floats | None) -> float:
    """Return the number that `gamma="scale"` or `"auto"` means for this training data."""
    if X is None or weight is None:
        raise ValueError(f"gamma={name!r} depends on the training data. Use a number, or a fitted model's kernel_.")
    variance = entry_variance(X, weight) if name == "scale" else 1.0
    if not np.isfinite(variance) or 0 < variance < 1e-300:
        raise ValueError(f"gamma='scale' is undefined, as the variance of X is {variance:g} in float64. Rescale X.")
    return 1 / (X.shape[1] * variance) if variance else 1.0
