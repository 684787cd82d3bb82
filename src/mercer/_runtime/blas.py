"""Limits on the threads of BLAS, which would compete with ours.

Several fits may each hold a limit. The least applies, and the last to end gives back the user's own setting.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable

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
    """The limits that are held on some libraries. The list of their controllers may grow."""

    def __init__(self, controllers: list[LibController]) -> None:
        self.controllers, self._libraries = controllers, list[_Library]()
        self.holders: dict[object, int] = {}

    @property
    def libraries(self) -> list[_Library]:
        if len(self._libraries) < len(self.controllers):
            self._libraries += map(_Library, self.controllers[len(self._libraries) :])
        return self._libraries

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


class _Libraries:
    """The limits on BLAS, and the other libraries that have threads.

    Listing libraries is slow, so that is done on first use, and once more when SciPy has loaded its own BLAS.
    """

    def __init__(self) -> None:
        self.shared, self.own = _Limit([]), _LimitOfThread([])
        self.others: list[LibController] = []
        self.has_scipy: bool | None = None

    def limits(self) -> tuple[_Limit, _Limit]:
        if self.has_scipy != (has_scipy := hasattr(sys.modules.get("scipy.linalg"), "cholesky")):
            known = {each.filepath for each in (*self.shared.controllers, *self.own.controllers, *self.others)}
            for each in ThreadpoolController().lib_controllers:
                if each.filepath not in known and each.user_api == "blas":
                    (self.own if _is_per_thread(each) else self.shared).controllers.append(each)
                elif each.filepath not in known:
                    self.others.append(each)
            self.has_scipy = has_scipy
        return self.shared, self.own


_lock, _libraries = threading.Lock(), _Libraries()


def hold(holder: object, count: int) -> None:
    """Keep BLAS to at most this many threads, until the same holder, in this thread, holds another count or none."""
    with _lock:
        for limit in _libraries.limits():
            limit.holders[holder] = count
            limit.apply()


def release(holder: object) -> None:
    """End a holder's limit."""
    with _lock:
        for limit in _libraries.limits():
            limit.holders.pop(holder, None)
            limit.apply()


def hold_own_thread() -> None:
    """Keep BLAS to one thread for the rest of this thread's life, where each thread has its own setting."""
    with _lock:
        limit = _libraries.limits()[1]
        limit.holders[threading.current_thread()] = 1
        limit.apply()


def limit_new_libraries() -> None:
    """Extend the limits that are held to a BLAS that was loaded meanwhile."""
    with _lock:
        for limit in _libraries.limits() if _libraries.shared.holders else ():
            limit.apply()


def users_limit(most: int) -> int:
    """Return the fewest threads that the user allows to BLAS or OpenMP, or `most` if that is fewer."""
    with _lock:
        for limit in _libraries.limits():
            for library in limit.libraries:
                most = min(most, library.users_count())
        for other in _libraries.others:
            most = min(most, other.get_num_threads() or 1)
    return most


def _after_fork() -> None:
    """Forget the holders, whose threads the child does not have."""
    global _lock
    _lock = threading.Lock()
    for limit in (_libraries.shared, _libraries.own):
        if limit.holders:
            limit.holders.clear()
            limit.apply()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
