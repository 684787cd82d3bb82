"""Warnings that point at the user's line."""

import sys
import warnings
from types import FrameType

_OURS = (__name__.partition(".")[0] + ".", "sklearn.callback.", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside the library."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
