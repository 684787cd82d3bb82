"""What turning a user's values into float64 would lose in silence: a mask, and the last digits of large integers."""

from numbers import Integral

import numpy as np

from mercer._runtime.types import Floats, Matrix
from mercer._runtime.warn import warn

#: From here on, a float64 no longer holds every integer.
EXACT_INTEGERS = 2**53


def refuse_masked(values: object, name: str) -> None:
    """Raise if any value is masked, since converting the array would use whatever lies behind the mask."""
    if isinstance(values, np.ma.MaskedArray) and (mask := np.atleast_1d(np.ma.getmaskarray(values))).any():
        row, *column = np.argwhere(mask)[0]
        place = f"row {row}, column {column[0]}" if column else f"row {row}"
        raise ValueError(f"{name} has a masked value at {place}. Impute the value or drop the row.")


def may_be_rounded(floats: Floats) -> bool:
    """Return whether any of some converted values is beyond the integers that float64 holds."""
    return bool(floats.size) and max(floats.max(), -floats.min()) >= EXACT_INTEGERS


def warn_if_rounded(given: Matrix, name: str) -> None:
    """Warn if an array or a frame has an integer that float64 rounds."""
    for value in np.asarray(given, dtype=object).flat:
        if isinstance(value, Integral) and int(float(value)) != int(value):
            warn(
                f"{name} has integers over 2^53, such as {value}, whose last digits float64 loses. If they matter, "
                "subtract an offset first."
            )
            return
