"""Warnings that point at the user's line."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from mercer._runtime.threads import current_pool

_OURS = (__name__.partition(".")[0] + ".", "sklearn.callback.", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside the library."""
    if (pool := current_pool()) and pool.collected_warnings is not None:
        pool.collected_warnings.append((message, category))
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def collecting() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Collect the current thread pool's warnings in a list, so that a worker process can send them to its client."""
    pool = current_pool()
    assert pool is not None
    pool.collected_warnings = []
    try:
        yield pool.collected_warnings
    finally:
        pool.collected_warnings = None
