"""Rules for the parameters of kernels and estimators, and the error for one that breaks its rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

#: Python's own types come first, since the test for an abstract class is slow.
_REAL, _INTEGRAL = (float, int, Real), (int, Integral)


class ParameterError(ValueError, TypeError):
    """A bad parameter. It is of both kinds, like scikit-learn's, so that either can catch it."""


@dataclass(frozen=True)
class Rule:
    """A test of a value, and the words for what passes."""

    words: str
    accepts: Callable[[Any], object]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.words}, or {other.words}", lambda value: self.accepts(value) or other.accepts(value))

    def check(self, owner: str, name: str, value: object) -> None:
        """Raise unless the value passes."""
        if not self.accepts(value):
            raise ParameterError(f"The {name!r} parameter of {owner} must be {self.words}. Got {value!r}.")


def number(words: str, test: Callable[[float], bool]) -> Rule:
    """Accept the real numbers that pass a test."""
    return Rule(words, lambda value: isinstance(value, _REAL) and test(cast(float, value)))


def integer(least: int) -> Rule:
    """Accept integers from `least` up."""
    return Rule(f"an integer of at least {least}", lambda value: isinstance(value, _INTEGRAL) and int(value) >= least)


def list_of(rule: Rule) -> Rule:
    """Accept a sequence, not empty, of what a rule accepts."""
    return Rule(
        f"a list, each item {rule.words}",
        lambda value: np.ndim(value) == 1 and len(value) and all(map(rule.accepts, value)),
    )


def one_of(*options: str) -> Rule:
    """Accept these strings."""
    return Rule(" or ".join(map(repr, options)), lambda value: isinstance(value, str) and value in options)


FINITE = number("a finite number", math.isfinite)
POSITIVE = number("a positive finite number", lambda value: 0 < value < math.inf)
POSITIVE_OR_INFINITE = number("a positive number", lambda value: value > 0)
NON_NEGATIVE = number("a finite number of at least 0", lambda value: 0 <= value < math.inf)
SHARE = number("a number above 0 and at most 1", lambda value: 0 < value <= 1)
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
NONE = Rule("None", lambda value: value is None)
GAMMA = NON_NEGATIVE | one_of("scale", "auto")
