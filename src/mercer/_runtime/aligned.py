"""Matrices whose rows begin on cache lines, where a vector takes one access and not two."""

from typing import Any

import numpy as np

from mercer._runtime.cpu import BYTES
from mercer._runtime.types import Floats


def empty_rows(count: int, width: int, dtype: Any) -> Floats:
    """Return `count` rows of at least `width` unset values."""
    itemsize = np.dtype(dtype).itemsize
    stride = -(-width * itemsize // BYTES) * BYTES // itemsize
    memory = np.empty(count * stride + BYTES // itemsize, dtype)
    start = -memory.__array_interface__["data"][0] % BYTES // itemsize
    return memory[start : start + count * stride].reshape(count, stride)


def zero_rows(count: int, width: int, dtype: Any) -> Floats:
    """Return such rows of zeros."""
    rows = empty_rows(count, width, dtype)
    rows.fill(0)
    return rows
