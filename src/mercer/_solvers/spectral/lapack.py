"""SciPy's BLAS and LAPACK, called on parts of a matrix in place. Its Python wrappers would copy each part."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Array


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(address_of(capsule, name_of(capsule)))


def call(name: str, *arguments: str | int | float | Array) -> None:
    """Call a routine, unless the fit is cancelled. A matrix stands for itself and its leading dimension.

    Arrays hold float64 or `np.intc`, and their columns are contiguous. Nothing checks bounds.
    """
    check_cancelled()
    pointers: list[object] = []
    for each in arguments:
        if isinstance(each, np.ndarray):
            assert each.dtype in (np.float64, np.intc)
            assert len(each) <= 1 or not each.size or each.strides[0] == each.itemsize
            pointers.append(ctypes.c_void_p(each.ctypes.data))
            if each.ndim == 2:
                pointers.append(ctypes.byref(ctypes.c_int(max(each.strides[1] // each.itemsize, len(each), 1))))
        elif isinstance(each, str):
            pointers.append(each.encode())
        else:
            pointers.append(ctypes.byref(ctypes.c_double(each) if isinstance(each, float) else ctypes.c_int(each)))
    _routine(name)(*pointers)


def checked(name: str, *arguments: str | int | float | Array) -> None:
    """Call a routine whose last argument is a status, and raise `LinAlgError` unless that is 0."""
    status = np.zeros(1, np.intc)
    call(name, *arguments, status)
    if status[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with status {status[0]}")
