"""Names for the types that pass between layers."""

from collections.abc import Sequence
from os import PathLike
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike as NumpyInput
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]  # float32 or float64
Index: TypeAlias = NDArray[Any]  # integers
Flags: TypeAlias = NDArray[np.bool_]
#: An array of whatever type the user's values have, such as class labels.
Array: TypeAlias = NDArray[Any]
#: A dense array or a SciPy CSR matrix. SciPy ships no types that could say so.
Matrix: TypeAlias = Any


class Samples(Protocol):
    """Rows as a kernel has checked them: a `Matrix`, or for other kernels a data frame or a list of items."""

    def __getitem__(self, rows: Any, /) -> Any: ...


class Shaped(Protocol):
    """A sparse matrix, a data frame or a Dask collection."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


#: What a user may pass as rows, or as a value for each row. Nothing has checked it yet.
ArrayLike: TypeAlias = NumpyInput | Shaped | Samples | Sequence[object]
Path: TypeAlias = str | PathLike[str]
#: A path or an open file.
File: TypeAlias = Path | IO[Any]
#: It is in quotes so that `numpy.random`, which is slow to import, is not.
Seed: TypeAlias = "int | np.random.RandomState | None"
