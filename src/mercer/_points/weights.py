"""Checks of the numbers that come one to a row: weights, margins and regression targets."""

import numpy as np

from mercer._points.losses import may_be_rounded, refuse_masked, warn_if_rounded
from mercer._runtime.types import ArrayLike, Floats
from mercer._runtime.warn import warn


def check_per_row(values: ArrayLike, n_rows: int, name: str) -> Floats:
    """Return a new float64 vector of finite values. One number stands for all rows."""
    refuse_masked(values, name)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("Complex data not supported")
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error
    if array.ndim == 0:
        array = np.full(n_rows, array)
    if array.shape != (n_rows,):
        raise ValueError(f"{name} has shape {array.shape}, but X has {n_rows} rows: it needs shape ({n_rows},).")
    if not (finite := np.isfinite(array)).all():
        row = int(np.argmin(finite))
        raise ValueError(f"{name} contains {'NaN' if np.isnan(array[row]) else 'infinity'} at row {row}.")
    if may_be_rounded(array):
        warn_if_rounded(values, name)
    return array


def check_weights(sample_weight: ArrayLike | None, n_rows: int, may_be_empty: bool = False) -> Floats:
    """Return weights that are at least 0, and unless `may_be_empty` not all 0."""
    if sample_weight is None:
        return np.ones(n_rows)
    weight = check_per_row(sample_weight, n_rows, "sample_weight")
    if not (may_be_empty or (weight > 0).any()):
        raise ValueError("Every sample_weight is zero or negative, which leaves no rows.")
    if len(negative := np.flatnonzero(weight < 0)):
        message = f"sample_weight is negative in {len(negative)} rows, first in row {negative[0]}. They count as 0."
        warn(message)
    return np.maximum(weight, 0)
