"""What the compiled code assumes of the processor. The values are tuned for AVX2.

Any processor runs the code correctly. Other values would change its speed, and the order of its sums.
"""

import os

from numpy._core._multiarray_umath import __cpu_features__

from mercer._runtime.levels import LEVELS

#: The levels that this processor and its operating system can run, from the lowest.
RUNNABLE = [level for level, (_, features) in LEVELS.items() if all(map(__cpu_features__.get, features))]
_CHOICE = os.environ.get("MERCER_MACHINE_CODE") or RUNNABLE[-1]
if _CHOICE not in (*RUNNABLE, "jit"):
    raise ValueError(f"MERCER_MACHINE_CODE is {_CHOICE!r}, but here it must be {', '.join(RUNNABLE)} or jit.")
MAY_USE_SHIPPED = _CHOICE != "jit"
#: The level whose code, and whose variants of the source, are used.
LEVEL = _CHOICE if MAY_USE_SHIPPED else RUNNABLE[-1]

#: The bytes in a vector, and in a cache line. Two AVX2 registers hide latency, and `exp` does not spill.
BYTES = 64
#: The bytes in a wide vector. Eight AVX2 registers of running sums keep both multiply-add units busy.
WIDE_BYTES = 256
#: The columns in a tile. A panel of narrow data and two tiles fit the L1 cache together.
TILE_DEPTH = 32
#: The features of a panel that fit the L1 cache.
PANEL_BAND = 128

#: Nanoseconds for each non-zero of a float32 dot product in the panel product.
PANEL_NS_PER_VALUE = 0.06
#: Nanoseconds for each feature of a float32 dot product in BLAS, and for writing and reading back the result.
BLAS_NS_PER_FEATURE, BLAS_NS_PER_PRODUCT = 0.024, 1.2
