"""Load the machine code that the wheel's build made, without Numba.

There is a library for each level of processor. For each signature of each entry point it has a `PyMethodDef`, named
with the digest of the source, so code that was built before an edit is never found.
"""

import ctypes
import functools
from collections.abc import Callable
from itertools import count

import numpy as np

from mercer._runtime import cpu, levels

_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)


def symbol(name: str, digest: str, number: int) -> str:
    """Name one of an entry point's signatures in a library."""
    return f"{name}.{digest}.{number}"


def load(name: str, digest: str, otherwise: Callable[..., object]) -> Callable[..., object] | None:
    """Return an entry point as a built-in function, if it is shipped. Arguments of other types go to `otherwise`."""
    function, library = None, _library()
    for number in count():
        if (definition := getattr(library, symbol(name, digest, number), None)) is None:
            break
        make = _new_function(("PyCFunction_NewEx", ctypes.pythonapi))
        function = make(ctypes.cast(definition, ctypes.c_void_p), (function or otherwise, np.ndarray), None)
    return function


@functools.cache
def _library() -> ctypes.CDLL | None:
    if not (cpu.MAY_USE_SHIPPED and levels.is_supported_platform()):
        return None
    try:
        return ctypes.CDLL(str(levels.FOLDER / f"{cpu.LEVEL}.so"))
    except OSError:  # it was not built, or its folder is mounted without the right to execute
        return None
