"""Gram operators that live elsewhere than in this process's memory. Their libraries load on first use."""

import re

from mercer._gram.base import Gram
from mercer._runtime.extras import require
from mercer._runtime.parameters import Rule

DEVICE = Rule(
    "'cpu', 'cuda', 'cuda:<number>' or 'torch:<device>'",
    lambda value: isinstance(value, str) and re.fullmatch(r"cpu|cuda(:\d+)?|torch:.+", value),
)


def place(gram: Gram, device: str) -> Gram:
    """Return the same matrix, with its values computed on a device."""
    if device == "cpu":
        return gram
    require("torch", "gpu", f"device={device!r}")
    from mercer._devices.torch_gram import on_torch

    return on_torch(gram, device)
