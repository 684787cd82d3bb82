"""Matrices whose rows begin on cache lines, where a vector takes one access and not two."""

import numpy as np
from numpy.typing import DTypeLike

from mercer._runtime.cpu import BYTES
from mercer._runtime.types import Floats


def empty_rows(count: int, width: int, dtype: DTypeLike) -> Floats:
    """Return `count` rows of at least `width` unset values."""
    itemsize = np.dtype(dtype).itemsize
    stride = -(-width * itemsize // BYTES) * BYTES // itemsize
    memory = np.empty(count * stride + BYTES // itemsize, dtype)
    start = -memory.__array_interface__["data"][0] % BYTES // itemsize
    return memory[start : start + count * stride].reshape(count, stride)


def zero_rows(count: int, width: int, dtype: DTypeLike) -> Floats:
    """Return such rows of zeros."""
    rows = empty_rows(count, width, dtype)
    rows.fill(0)
    return rows
