"""Turn what a user passes into a dense array or a canonical CSR matrix, without altering it."""

import itertools
import sys
from collections.abc import Callable, Hashable, Iterable, Sized
from contextlib import suppress
from typing import Any, cast, overload

import numpy as np

from mercer._points.entries import FEW_CELLS
from mercer._points.frames import as_pandas, first_column_of_text, has_only_numbers
from mercer._points.losses import EXACT_INTEGERS, may_be_rounded, refuse_masked, warn_if_rounded
from mercer._runtime.deferred import sp
from mercer._runtime.scikit import as_float_matrix
from mercer._runtime.threads import for_each
from mercer._runtime.types import Array, ArrayLike, Index, Matrix, Samples

#: The rows or values with a huge number that are searched for a rounded integer.
_LOOKED_AT = 100
#: More values than this are summed to see that they are finite, which takes no memory.
_FEW_VALUES = 2**15
#: Speed: SciPy takes longer to index a sparse matrix of up to this many cells than to fill them all.
_TINY_CELLS = 2**13
#: One thread sums about this many at a time.
_SUMMED_VALUES = 2**20
#: Speed: a part of a product takes about these nanoseconds, but has enough rows to repay reading the weights.
_PART_NS, _LEAST_PART_ROWS = 1e6, 128


def check_rows(X: ArrayLike, name: str = "X", *, allow_empty: bool = False, canonical: bool = True) -> Matrix:
    """Return finite float32 or float64 rows. The result may share memory with `X`.

    Unless `canonical`, a sparse row may keep entries that repeat or are out of order, as a product with weights allows.
    """
    rows = _checked_csr(X, name, canonical) if sp.issparse(X) else X
    if not _is_float_matrix(rows, allow_empty):
        rows = _converted(rows, name, allow_empty)
    _check_finite(rows, name)
    return rows


def _converted(X: Matrix, name: str, allow_empty: bool) -> Matrix:
    refuse_masked(X, name)
    rows: Matrix
    try:
        if has_only_numbers(X) and X.ndim == 2 and X.size:  # scikit-learn's checks take as long as a small fit
            rows = np.asarray(X)
            rows = rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)
        else:
            rows = as_float_matrix(X, name, allow_empty)
    except (TypeError, ValueError) as error:
        if (column := first_column_of_text(X)) is None:
            raise
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"The column {column!r} of {name} does not hold numbers: {error}. Encode it, or leave it out."
        ) from error
    if sp.issparse(rows):
        if may_be_rounded(rows.data):
            warn_if_rounded(X.data[np.abs(rows.data) >= EXACT_INTEGERS][:_LOOKED_AT], name)
    elif may_be_rounded(rows):
        large = np.flatnonzero(np.abs(rows).max(axis=1) >= EXACT_INTEGERS)[:_LOOKED_AT]
        warn_if_rounded(as_pandas(take_rows(X, large)), name)
    return rows


def _checked_csr(X: Matrix, name: str, canonical: bool) -> Matrix:
    _check_structure(X, name)
    X = X.tocsr()
    if not canonical and X.dtype == np.float64 and X.indptr[-1] == len(X.data):
        return X
    # A new object, since SciPy remembers having found a matrix canonical even after edits.
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _is_float_matrix(X: Matrix, allow_empty: bool) -> bool:
    plain = sp.issparse(X) or (type(X) is np.ndarray and X.ndim == 2)
    return bool(plain and X.shape[1] and (X.shape[0] or allow_empty) and X.dtype in (np.float64, np.float32))


def check_items(X: ArrayLike) -> Samples:
    """Prepare the input of a user's kernel function, which may be any sequence and keeps its type."""
    if sp.issparse(X):
        _check_structure(X, "X")
        return cast(Matrix, X).tocsr()
    refuse_masked(X, "X")
    if hasattr(X, "shape"):
        return cast(Samples, X)
    if hasattr(X, "__array__"):
        return np.asarray(X)
    if isinstance(X, str) or not hasattr(X, "__len__"):
        raise ValueError(f"X must be a sequence of samples, not {type(X).__name__}.")
    # Asking for floats first fails at once on text, of which NumPy would pad each item to the longest.
    with suppress(ValueError, TypeError, OverflowError):
        if np.asarray(X, np.float64).ndim == 2 and (array := np.asarray(X)).dtype.kind in "biuf":
            return array
    return list(cast(Iterable[object], X))


def _check_finite(X: Matrix, name: str) -> None:
    values = X.data if sp.issparse(X) else X
    if values.size > _FEW_VALUES:
        lines = values.T if values.flags.f_contiguous else values
        step = _SUMMED_VALUES * len(lines) // lines.size + 1
        sums = np.empty(-(-len(lines) // step))

        def add_up(task: int) -> None:
            with np.errstate(all="ignore"):
                sums[task] = lines[task * step : (task + 1) * step].sum()

        for_each(add_up, len(sums), values.size)
        if np.isfinite(sums).all():
            return
    if (finite := np.isfinite(values)).all():
        return
    first = int(np.argmin(finite))
    if sp.issparse(X):
        row, column = int(np.searchsorted(X.indptr, first, side="right")) - 1, X.indices[first]
    else:
        row, column = divmod(first, X.shape[1])
    what = "NaN" if np.isnan(values.flat[first]) else "infinity"
    raise ValueError(f"{name} contains {what} at row {row}, column {column}. Impute the value or drop the row.")


def _check_structure(X: Matrix, name: str) -> None:
    """Neither SciPy's conversions nor compiled code check bounds, so look before they run."""
    if X.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, rows and features; it has shape {X.shape}.")
    fault = None
    if X.format == "coo":
        fault = _stray(X.row, X.shape[0], "row") or _stray(X.col, X.shape[1], "column")
    elif X.format in ("csr", "csc", "bsr"):
        lines, width = np.floor_divide(X.shape, getattr(X, "blocksize", 1))[:: -1 if X.format == "csc" else 1]
        if X.indptr.dtype.kind != "i" or X.indices.dtype.kind != "i":
            fault = "indptr and indices must hold signed integers"
        elif X.indptr.shape != (lines + 1,):
            fault = f"indptr has {X.indptr.size} entries where {lines + 1} are needed"
        elif X.indptr[0] != 0:
            fault = f"indptr starts at {X.indptr[0]}, not 0"
        elif (falls := X.indptr[1:] < X.indptr[:-1]).any():
            fault = f"indptr decreases at position {np.argmax(falls) + 1}"
        elif len(X.indices) != len(X.data) or X.indptr[-1] > len(X.data):
            fault = f"indptr ends at {X.indptr[-1]}, with {len(X.indices)} indices and {len(X.data)} values"
        else:
            fault = _stray(X.indices[: X.indptr[-1]], width, "row" if X.format == "csc" else "column")
    if fault:
        raise ValueError(f"{name} is a malformed {X.format.upper()} matrix: {fault}.")


def _stray(indices: Index, limit: int, axis: str) -> str | None:
    if not len(indices) or (indices.min() >= 0 and indices.max() < limit):
        return None
    entry = np.argmax((indices < 0) | (indices >= limit))
    return f"entry {entry} has {axis} index {indices[entry]}, outside 0 to {limit - 1}"


def count_rows(X: ArrayLike) -> int:
    """Return the number of rows in a matrix, or of items in a sequence."""
    return int(X.shape[0]) if hasattr(X, "shape") else len(cast(Sized, X))


@overload
def take_rows(X: Array, rows: Index) -> Array: ...
@overload
def take_rows(X: ArrayLike, rows: Index) -> Samples: ...
def take_rows(X: ArrayLike, rows: Index) -> Samples:
    """Copy some rows of a matrix, or some items of a sequence."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if hasattr(X, "column_names") and hasattr(X, "take"):
        return X.take(rows)
    if type(X) is np.ndarray and X.flags.c_contiguous:  # twice as fast as indexing, on narrow rows
        return X.take(rows, axis=0)
    items = cast(Samples, X)
    return items[rows] if hasattr(X, "shape") else [items[row] for row in rows]


def stack_rows(first: Any, second: Any) -> Any:
    """Join two matrices, data frames or sequences. The result is sparse if the first is."""
    if sp.issparse(first):
        return sp.vstack([first, sp.csr_array(second)], format="csr")
    if hasattr(first, "iloc"):
        pandas = sys.modules["pandas"]
        if first.ndim == 2 and not hasattr(second, "iloc"):
            second = pandas.DataFrame(to_dense(second), columns=first.columns)
        return pandas.concat([first, second if hasattr(second, "iloc") else pandas.Series(second)])
    return np.concatenate([first, to_dense(second)]) if hasattr(first, "shape") else [*first, *second]


def distinct_rows(X: Samples) -> tuple[Index, Index]:
    """Return the first of each set of equal rows or items, and each row's place among those."""
    keys: Iterable[Hashable]
    if sp.issparse(X):
        csr = cast(Matrix, X)
        keys = ((csr.indices[a:b].tobytes(), csr.data[a:b].tobytes()) for a, b in itertools.pairwise(csr.indptr))
    elif isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
        keys = ((row + 0).tobytes() for row in X)  # which turns -0.0 into 0.0
    else:
        keys = (
            item if isinstance(item, str) else row
            for row, item in enumerate(X if isinstance(X, list) else range(count_rows(X)))
        )
    seen: dict[Hashable, int] = {}
    places = np.array([seen.setdefault(key, len(seen)) for key in keys], np.intp)
    return np.unique(places, return_index=True)[1], places


def widened(X: Matrix, width: int) -> Matrix:
    """Return a matrix with at least this many columns. A dense one stays so only while it is small."""
    if X.shape[1] >= width:
        return X
    if not sp.issparse(X) and X.shape[0] * width <= FEW_CELLS:
        return np.pad(X, [(0, 0), (0, width - X.shape[1])])
    X = X if sp.issparse(X) else sp.csr_array(X)
    return type(X)((X.data, X.indices, X.indptr), (X.shape[0], width))


def times_columns(X: Matrix, weights: Callable[[Index | slice], Matrix]) -> Matrix:
    """Return X @ W, given the way to any rows of W. A few sparse rows read only the weights that they need."""
    if not sp.issparse(X) or X.nnz > X.shape[1]:
        return _product(X, weights(slice(X.shape[1])))
    columns, places = np.unique(X.indices, return_inverse=True)
    return sp.csr_array((X.data, places, X.indptr), (X.shape[0], len(columns))) @ weights(columns)


def _product(X: Matrix, W: Matrix) -> Matrix:
    """Return X @ W, in parts that the threads can share. They do not depend on the threads, so the result does not."""
    n_outputs = W.shape[1] if W.ndim == 2 else 1
    # A part of a sparse matrix is a copy, which costs about as much as two outputs.
    nanoseconds = X.nnz * (n_outputs - 2) / 2 if sp.issparse(X) else X.size * (0.3 + 0.03 * n_outputs)
    if sp.issparse(W) or nanoseconds < 2 * _PART_NS:
        return X @ W
    W, step = np.ascontiguousarray(W), max(int(X.shape[0] * _PART_NS / nanoseconds), _LEAST_PART_ROWS)
    result = np.empty((X.shape[0], *W.shape[1:]), np.result_type(X.dtype, W.dtype))

    def multiply(task: int) -> None:
        result[task * step : (task + 1) * step] = X[task * step : (task + 1) * step] @ W

    for_each(multiply, -(-X.shape[0] // step))
    return result


def dense_if_tiny(X: Matrix) -> Matrix:
    """Return a matrix as it is, or as a dense array if that is made sooner than SciPy can take a row."""
    return X.toarray() if sp.issparse(X) and X.shape[0] * X.shape[1] <= _TINY_CELLS else X


def to_dense(X: Matrix) -> Matrix:
    """Return a matrix as a dense array."""
    return X.toarray() if sp.issparse(X) else np.asarray(X)
