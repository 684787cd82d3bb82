"""Limits on the threads of BLAS, which would compete with ours.

Several fits may each hold a limit. The least applies, and the last to end gives back the user's own setting.
"""

import functools
import os
import threading
from collections.abc import Callable

import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the libraries are listed.
from threadpoolctl import LibController, ThreadpoolController


class _Library:
    """One library's count of threads, and the user's setting for it."""

    def __init__(self, controller: LibController) -> None:
        self._get: Callable[[], int | None] = controller.get_num_threads
        self._set: Callable[[int], object] = controller.set_num_threads
        self._users = self._ours = 0
        if _is_plain_openblas(controller):
            # From 3.8, threadpoolctl gives this setting to the first thread that changes it, and silently ignores
            # the others. Fits start and end on any thread, so they call OpenBLAS itself.
            for name in filter(functools.partial(hasattr, controller.dynlib), controller.check_symbols):
                self._get = getattr(controller.dynlib, name)
                self._set = getattr(controller.dynlib, name.replace("_get_", "_set_"))

    def users_count(self) -> int:
        """Return the user's setting. A count that is not the last one set here is theirs."""
        if (count := self._get() or 1) != self._ours:
            self._users = self._ours = count
        return self._users

    def limit(self, most: int | None) -> None:
        """Set the user's count, or `most` if that is less."""
        users = self.users_count()
        if (count := most if most is not None and most < users else users) != self._ours:
            self._ours = count
            self._set(count)


class _Limit:
    """The limits that are held on some libraries."""

    def __init__(self, controllers: list[LibController]) -> None:
        self.libraries = list(map(_Library, controllers))
        self.holders: dict[object, int] = {}

    def apply(self) -> None:
        least = min(self.holders.values()) if self.holders else None
        for library in self.libraries:
            library.limit(least)


class _LimitOfThread(_Limit, threading.local):
    """The same for libraries that have a setting for each thread."""


def _is_plain_openblas(controller: LibController) -> bool:
    """Return whether this is OpenBLAS without OpenMP, which has one setting for the process."""
    return controller.internal_api == "openblas" and controller.threading_layer != "openmp"


def _is_per_thread(controller: LibController) -> bool:
    if _is_plain_openblas(controller):
        return False
    try:
        return bool(controller.info(debugging_info=True)["thread_limit_scope"] == "current_thread")
    except TypeError:  # an older threadpoolctl, which sets limits for the whole process
        return False


@functools.cache
def _limits() -> tuple[list[_Limit], list[LibController]]:
    """Return the limits on BLAS, and the other libraries that have threads."""
    everything = ThreadpoolController().lib_controllers
    blas = [each for each in everything if each.user_api == "blas"]
    local = list(filter(_is_per_thread, blas))
    limits = [_Limit([each for each in blas if each not in local]), _LimitOfThread(local)]
    return [limit for limit in limits if limit.libraries], [each for each in everything if each not in blas]


_lock = threading.Lock()


def hold(holder: object, count: int) -> None:
    """Keep BLAS to at most this many threads, until the same holder, in this thread, holds another count or none."""
    with _lock:
        for limit in _limits()[0]:
            limit.holders[holder] = count
            limit.apply()


def release(holder: object) -> None:
    """End a holder's limit."""
    with _lock:
        for limit in _limits()[0]:
            limit.holders.pop(holder, None)
            limit.apply()


def hold_own_thread() -> None:
    """Keep BLAS to one thread for the rest of this thread's life, where each thread has its own setting."""
    with _lock:
        for limit in _limits()[0]:
            if isinstance(limit, _LimitOfThread):
                limit.holders[threading.current_thread()] = 1
                limit.apply()


def users_limit(most: int) -> int:
    """Return the fewest threads that the user allows to BLAS or OpenMP, or `most` if that is fewer."""
    with _lock:
        limits, others = _limits()
        for limit in limits:
            for library in limit.libraries:
                most = min(most, library.users_count())
        for other in others:
            most = min(most, other.get_num_threads() or 1)
    return most


def _after_fork() -> None:
    """Forget the holders, whose threads the child does not have."""
    global _lock
    _lock = threading.Lock()
    for limit in _limits()[0] if _limits.cache_info().currsize else []:
        if limit.holders:
            limit.holders.clear()
            limit.apply()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
