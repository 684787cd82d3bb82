"""Libraries that are imported at the first use of one of their names.

Each takes about as long to import as NumPy, and a small job of LIBSVM's commands needs none of them.
"""

import importlib
import sys
from typing import Any

from mercer._runtime import blas


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        vars(self)[name] = value = getattr(importlib.import_module(self._module), name)
        blas.limit_new_libraries()
        return value

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self._module,)


class _Sparse(_Deferred):
    def issparse(self, value: object) -> bool:
        """Return whether a value is a sparse matrix. None can exist before the module is imported."""
        return self._module in sys.modules and self.__getattr__("issparse")(value)


sp = _Sparse("scipy.sparse")
sparse_linalg = _Deferred("scipy.sparse.linalg")
linalg = _Deferred("scipy.linalg")
optimize = _Deferred("scipy.optimize")
special = _Deferred("scipy.special")
pa = _Deferred("pyarrow")
