"""Attributes that are computed on first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:  # type checkers let only the standard one override a property
    from functools import cached_property
else:

    class cached_property:
        """`functools.cached_property` without the lock that Python 3.11 shares among all instances.

        Threads that ask at once may each compute the value, but all get the one that was stored first.
        """

        def __init__(self, compute: Callable[..., object]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: object, owner: type | None = None) -> object:
            return self if instance is None else vars(instance).setdefault(self._name, self._compute(instance))
