"""The levels of x86-64 processor for which a wheel has machine code. The build reads this before it has NumPy."""

import os
import sys
from pathlib import Path

#: For each level, from the lowest: LLVM's name for it, and the features by which NumPy reports it.
LEVELS = {
    "portable": ("x86-64", ()),
    "avx2": ("x86-64-v3", ("AVX2", "FMA3", "F16C")),
    "avx512": ("x86-64-v4", ("AVX2", "FMA3", "F16C", "AVX512_SKX")),
    "vnni": ("cascadelake", ("AVX2", "FMA3", "F16C", "AVX512_SKX", "AVX512VNNI")),
}
#: The level that this process compiles for, if it is one of the build's. The machine need not be able to run it.
BUILDING: str | None = None
FOLDER = Path(__file__).with_name("machine_code")


def is_supported_platform() -> bool:
    """Return whether machine code can be built and run here. It assumes CPython's usual 16-byte object header."""
    is_x86_linux = sys.platform == "linux" and os.uname().machine == "x86_64"
    return is_x86_linux and sys.implementation.name == "cpython" and object.__basicsize__ == 16
