"""Numba's decorator, with the options and the disk cache that all compiled code shares."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = __name__.partition(".")[0]
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Compile on first call, release the GIL, and cache on disk where that is possible."""
    # Numba notices edits only in a function's own file, but names the cache after the function.
    function.__qualname__ += "_" + _fingerprint(sys.modules[function.__module__])
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return cast(F, numba.njit(**_OPTIONS)(function))


def helper(function: F) -> F:
    """Compile a function that only compiled code calls. It is cached as a part of its callers."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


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
