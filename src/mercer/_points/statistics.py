"""Summaries of dense or CSR rows that hold up far from the origin."""

import functools

import numpy as np

from mercer._points.validation import dense_if_tiny, take_rows, to_dense
from mercer._runtime.deferred import sp
from mercer._runtime.types import Floats, Index, Matrix

_SAMPLE_ROWS = 63
_CHUNK_ENTRIES = 2**16


def spread_out(length: int, count: int) -> Index:
    """Return up to `count` sorted positions from all over `range(length)`, in no regular pattern."""
    if length <= count:
        return np.arange(length)
    return _golden_places(length, count).copy()


@functools.lru_cache(64)
def _golden_places(length: int, count: int) -> Index:
    return np.unique((np.arange(count) * 0.6180339887498949 % 1 * length).astype(np.intp))


def sample_rows(X: Matrix, rows: Index) -> Matrix:
    """Return a few of these rows."""
    return X[rows if len(rows) <= _SAMPLE_ROWS else rows[_golden_places(len(rows), _SAMPLE_ROWS)]]


def column_medians(sample: Matrix) -> Floats:
    """Return a median of each column that is one of its values, and 0 unless most are non-zero."""
    n_rows, n_columns = sample.shape
    medians = np.zeros(n_columns)
    if sp.issparse(sample):
        filled = np.bincount(sample.indices, minlength=n_columns)
    elif (is_filled := sample != 0).all() and n_rows:
        return np.sort(sample, axis=0)[n_rows // 2].astype(np.float64)
    else:
        filled = np.add.reduce(is_filled.view(np.uint8), 0, np.min_scalar_type(2 * n_rows))
    if len(columns := (2 * filled > n_rows).nonzero()[0]):
        medians[columns] = np.sort(to_dense(sample[:, columns]), axis=0)[n_rows // 2]
    return medians


def entry_variance(X: Matrix, weight: Floats) -> float:
    """Return the variance of all entries, each row counted `weight` times."""
    X, (rows,) = dense_if_tiny(X), weight.nonzero()
    share = weight[rows] / weight.sum() / X.shape[1]
    with np.errstate(all="ignore"):
        if sp.issparse(X):
            X = X[rows]
            counts = np.diff(X.indptr)
            each = np.repeat(share, counts)
            mean = each @ X.data
            return float(each @ (X.data - mean) ** 2 + share @ (X.shape[1] - counts.astype(float)) * mean**2)
        # Measuring from one of the entries makes the variance of constant data exactly 0.
        pivot = np.float64(X[rows[0], 0])
        step = _CHUNK_ENTRIES // X.shape[1] + 1
        chunks = [(share[first : first + step], rows[first : first + step]) for first in range(0, len(rows), step)]
        mean = pivot + np.add.reduce(sum([own @ (take_rows(X, some) - pivot) for own, some in chunks]))
        return float(np.add.reduce(sum([own @ np.square(take_rows(X, some) - mean) for own, some in chunks])))


def column_sizes(X: Matrix) -> tuple[Index, Floats, Floats]:
    """Return the columns in use, the largest magnitude in each, and the range of each."""
    columns = np.arange(X.shape[1]) if not sp.issparse(X) else np.unique(X.indices)
    if sp.issparse(X):
        X = sp.csr_array((X.data, np.searchsorted(columns, X.indices), X.indptr), (X.shape[0], len(columns)))
    high, low = (to_dense(extreme).ravel().astype(float) for extreme in (X.max(axis=0), X.min(axis=0)))
    return columns, np.maximum(high, -low), high - low
