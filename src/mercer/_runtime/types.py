"""Names for the array types that pass between layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]  # float32 or float64
Index: TypeAlias = NDArray[Any]  # integers
Flags: TypeAlias = NDArray[np.bool_]
#: A dense array or a SciPy CSR matrix. SciPy ships no types that could say so.
Matrix: TypeAlias = Any
