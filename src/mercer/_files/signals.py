"""Remove scratch files when the process is told to end, which by default runs no `finally` block."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_pending: list[Callable[[], None]] = []


def _clean_and_end(number: int, frame: FrameType | None) -> None:
    for clean in _pending[::-1]:
        with suppress(OSError):
            clean()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process outlives its own signals


@contextmanager
def cleaning_up(clean: Callable[[], None]) -> Iterator[None]:
    """Call `clean` at the end, or before SIGTERM or SIGHUP ends the process. A program's own handlers stay."""
    taken = []
    _pending.append(clean)
    try:
        with suppress(ValueError):  # only the main thread may set a handler
            for number in _ENDING:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, _clean_and_end)
                    taken.append(number)
        yield
    finally:
        with suppress(OSError):
            clean()
        _pending.remove(clean)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
