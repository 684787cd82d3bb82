"""Compilation by Numba, with the options and the disk cache that all compiled code shares.

Importing this module imports Numba, so `compiler` does that only when code must run.
"""

from collections.abc import Callable, Mapping

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target

from mercer._runtime import intrinsics

#: Numba holds this while it compiles, and asks for helpers meanwhile. A second lock could deadlock with it.
LOCK = global_compiler_lock


def make_dispatcher(function: Callable[..., object], options: Mapping[str, bool], digest: str | None) -> Dispatcher:
    """Wrap a function so that it compiles on its first call. With a digest, cache it on disk if possible."""
    # Reference counts only slow code that makes no array, and its compilation.
    allocates = not {"empty", "zeros"}.isdisjoint(function.__code__.co_names)
    shared = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True, "_nrt": allocates}
    if digest is not None:
        # Numba notices edits only in a function's own file, but names the cache after the function.
        function.__qualname__ = f"{function.__name__}_{digest}"
        try:
            return numba.njit(cache=True, **shared, **options)(function)
        except RuntimeError:  # neither the install nor the user's cache folder can be written
            pass
    return numba.njit(**shared, **options)(function)


def intrinsic_type(name: str) -> numba.types.Type:
    """Return the Numba type of the vector operation with this name."""
    return cpu_target.typing_context.resolve_value_type(getattr(intrinsics, name))
