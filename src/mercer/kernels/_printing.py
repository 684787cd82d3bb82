"""How kernels print as formulas."""

from numbers import Real
from typing import Any

import numpy as np

# How tightly a printed formula binds.
SUM, PRODUCT, POWER, ATOM = range(4)


def show(value: Any) -> str:
    """Print a parameter briefly."""
    if np.ndim(value):
        return f"[{', '.join(map(show, value))}]"
    return f"{value:.6g}" if isinstance(value, Real) else str(value)
