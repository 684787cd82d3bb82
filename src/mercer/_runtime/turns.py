"""A lock for any object, kept outside it so that the object still copies and pickles."""

import os
import threading
import weakref
from contextlib import AbstractContextManager

this_thread = threading.get_ident
_locks: weakref.WeakValueDictionary[int, AbstractContextManager[object]] = weakref.WeakValueDictionary()
_guard = threading.Lock()


def turn(owner: object) -> AbstractContextManager[object]:
    """Return the re-entrant lock of an object. It lasts while some thread holds it or waits for it."""
    with _guard:
        return _locks.setdefault(id(owner), threading.RLock())


def _after_fork() -> None:
    """Forget the locks of threads that the child does not have."""
    global _locks, _guard
    _locks, _guard = weakref.WeakValueDictionary(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
