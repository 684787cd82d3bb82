"""Data frames of pandas, polars and Arrow, recognised without importing any of them."""

from collections.abc import Hashable

import numpy as np

from mercer._runtime.types import Index, Matrix, Samples


def column_names(X: Matrix) -> list[Hashable] | None:
    """Return a data frame's names, or None for anything else."""
    if hasattr(X, "column_names"):  # Arrow's `columns` are the values
        return list(X.column_names)
    return list(X.columns) if hasattr(X, "columns") else None


def as_pandas(X: Matrix) -> Samples:
    """Return a frame or a series of polars or Arrow as pandas', and anything else as it is."""
    return X.to_pandas() if hasattr(X, "to_pandas") else X


def has_only_numbers(X: Matrix) -> bool:
    """Return whether this is a plain array, or a frame or a series of pandas, of NumPy's integers and floats alone."""
    if type(X) is not np.ndarray and not type(X).__module__.startswith("pandas"):
        return False
    dtypes = X.dtypes.to_numpy() if hasattr(type(X), "columns") else [getattr(X, "dtype", None)]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)


def take_columns(X: Matrix, positions: Index) -> Samples:
    """Return some columns of a matrix or a data frame."""
    if hasattr(X, "column_names"):
        return X.select(positions.tolist())
    return X.iloc[:, positions] if hasattr(X, "iloc") else X[:, positions]


def first_column_of_text(X: Matrix) -> Hashable | None:
    """Name the first column of a data frame that cannot be read as numbers."""
    frame: Matrix = as_pandas(X)
    for name, column in frame.items() if column_names(frame) else ():
        try:
            if column.dtype.kind in "mM":
                return name
            column.to_numpy(float, na_value=float("nan"))
        except (TypeError, ValueError):
            return name
    return None
