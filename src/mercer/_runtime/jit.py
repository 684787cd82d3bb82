"""Compilation by Numba, with the options and the disk cache that all compiled code shares.

Importing this module imports Numba, so `compiler` does that only when code must run.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher, cpu_target

from mercer._runtime import intrinsics
from mercer._runtime.disk_cache import DiskCache
from mercer._runtime.interrupts import deferred_interrupts
from mercer._runtime.threads import check_cancelled

#: Numba holds this while it compiles, and asks for helpers meanwhile. A second lock could deadlock with it.
LOCK = global_compiler_lock


class _Abandoned(BaseException):
    """The fit has ended on another thread. Numba would remember an `Exception` as a fault in the code."""


class _BetweenPasses(event.Listener):
    """Stops a compilation for Ctrl-C, at the points where that is safe."""

    def __init__(self, deliver_interrupt: Callable[[], None]) -> None:
        self._deliver_interrupt = deliver_interrupt

    def on_start(self, _: event.Event) -> None:
        self._deliver_interrupt()
        try:
            check_cancelled()
        except CancelledError:
            raise _Abandoned from None

    def on_end(self, _: event.Event) -> None:
        pass


class _Dispatcher(CPUDispatcher):
    def enable_caching(self) -> None:
        with suppress(RuntimeError):  # neither the install nor the user's cache folder can be written
            self._cache = DiskCache(self.py_func)

    def compile(self, signature: object) -> object:
        with LOCK, deferred_interrupts() as deliver, event.install_listener("numba:run_pass", _BetweenPasses(deliver)):
            return super().compile(signature)


def make_dispatcher(function: Callable[..., object], options: Mapping[str, bool], digest: str | None) -> Dispatcher:
    """Wrap a function so that it compiles on its first call. With a digest, cache it on disk if possible."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "mercer cannot run with NUMBA_DISABLE_JIT set, since its vector code exists only in compiled form. "
            "Unset that variable."
        )
    # Reference counts only slow code that makes no array, and its compilation.
    allocates = not {"empty", "zeros"}.isdisjoint(function.__code__.co_names)
    shared = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}
    if digest is not None:
        # Numba notices edits only in a function's own file, but names the cache after the function.
        function.__qualname__ = f"{function.__name__}_{digest}"
    dispatcher = _Dispatcher(function, targetoptions={**shared, "_nrt": allocates, **options})
    if digest is not None:
        dispatcher.enable_caching()
    return dispatcher


def intrinsic_type(name: str) -> numba.types.Type:
    """Return the Numba type of the vector operation with this name."""
    return cpu_target.typing_context.resolve_value_type(getattr(intrinsics, name))
