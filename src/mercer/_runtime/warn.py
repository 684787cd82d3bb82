"""Warnings that point at the user's line."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from mercer._runtime.threads import current_team

_OURS = (__name__.partition(".")[0] + ".", "sklearn.callback.", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside the library."""
    if (members := current_team()) and members.heard is not None:
        members.heard.append((message, category))
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def collecting() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Keep the current team's warnings in a list, for a process whose user is elsewhere."""
    members = current_team()
    assert members is not None
    members.heard = []
    try:
        yield members.heard
    finally:
        members.heard = None
