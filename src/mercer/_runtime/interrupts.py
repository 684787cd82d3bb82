"""Ctrl-C in code that would lose it: Python drops what is raised in a callback from C, or in a finaliser."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Keep Ctrl-C from its handler until the block ends, or calls the function that is yielded."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None
        return
    pending: list[FrameType | None] = []

    def deliver() -> None:
        while pending:
            handler(signal.SIGINT, pending.pop())

    signal.signal(signal.SIGINT, lambda number, frame: pending.append(frame))
    try:
        yield deliver
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
