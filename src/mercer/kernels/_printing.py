"""How kernels print as formulas."""

from collections.abc import Iterable
from numbers import Real
from typing import cast

import numpy as np

from mercer._runtime.types import Array

# How tightly a printed formula binds.
SUM, PRODUCT, POWER, ATOM = range(4)


def show(value: object) -> str:
    """Print a parameter briefly."""
    if isinstance(value, Iterable) and np.ndim(cast(Array, value)):
        return f"[{', '.join(map(show, value))}]"
    return f"{value:.6g}" if isinstance(value, Real) else str(value)
