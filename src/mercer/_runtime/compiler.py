"""Numba's decorator, with the options and the disk cache that all compiled code shares."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = __name__.partition(".")[0]


@overload
def compiled(function: F, /) -> F: ...
@overload
def compiled(*, nogil: bool) -> Callable[[F], F]: ...
def compiled(function: F | None = None, /, *, nogil: bool = True) -> F | Callable[[F], F]:
    """Compile on first call, and cache on disk where that is possible.

    `nogil=False` is for a function that is over sooner than another thread could be woken.
    """

    def decorate(function: F) -> F:
        return _cached(function, _options(function) | {"nogil": nogil})

    return decorate if function is None else decorate(function)


def _cached(function: F, options: dict[str, Any]) -> F:
    # Numba notices edits only in a function's own file, but names the cache after the function.
    function.__qualname__ += "_" + _fingerprint(sys.modules[function.__module__])
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return cast(F, numba.njit(**options)(function))


def helper(function: F) -> F:
    """Compile a function that only compiled code calls. It is cached as a part of its callers."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_options(function))(function))


def inlined(function: F) -> F:
    """Compile a helper that is called for every row, where passing its arrays would be most of its cost."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_options(function))(function))


def _options(function: Callable[..., Any]) -> dict[str, Any]:
    """Count references only in code that makes arrays: elsewhere it only slows the code and its compilation."""
    allocates = not {"empty", "zeros"}.isdisjoint(function.__code__.co_names)
    return {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True, "_nrt": allocates}


@functools.cache
def _fingerprint(module: ModuleType) -> str:
    """Digest a module's source and that of the modules of ours that it imports from."""
    digest = hashlib.sha256()
    try:
        digest.update(inspect.getsource(module).encode())
    except OSError:  # a frozen application, whose code cannot change
        return ""
    origins = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(module).values()
    }
    for name in sorted(str(origin) for origin in origins - {module.__name__}):
        if name.startswith(_PACKAGE + "."):
            digest.update(_fingerprint(sys.modules[name]).encode())
    return digest.hexdigest()[:10]
