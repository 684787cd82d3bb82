"""The one way to the kernel matrix of training rows, with the checks that every solver relies on."""

from collections.abc import Callable

import numpy as np

from mercer._gram.base import Gram, TrainingGram
from mercer._points.statistics import spread_out
from mercer._runtime.types import Index, Samples
from mercer.kernels._base import Kernel

#: Solvers add up many values of this size, which must not overflow float64.
LARGEST_VALUE = 1e290
#: K and K' may differ by this share of the matrix's size, which allows for a matrix computed in float32.
_ASYMMETRY = 1e-4
#: The rows that are compared of a matrix that is not stored, and the side of a tile of one that is.
_SAMPLE, _TILE = 128, 512


class KernelOverflowError(ValueError, OverflowError):
    """Kernel values that float64 cannot hold."""

    @classmethod
    def of(cls, kernel: Kernel, advice: str, place: str = "") -> "KernelOverflowError":
        """Name the kernel, the place if it is known, and what to try."""
        return cls(f"The kernel {kernel!r} is undefined or overflows float64 (1.8e308){place}. {advice}")


def training_gram(
    kernel: Kernel,
    X: Samples,
    rows: Index,
    *,
    may_centre: bool = False,
    may_stay_mapped: bool = False,
    advice: Callable[[], str] = lambda: "Scale the features.",
) -> TrainingGram:
    """Return the matrix of these rows of `X`, once its diagonal is known to be finite and it is symmetric.

    Parameters
    ----------
    kernel : Kernel
        With its `gamma` resolved.
    X : checked samples
    rows : ndarray of shape (n_rows,)
    may_centre : bool, default=False
        Whether the problem is blind to terms of the kernel in x alone or in z alone.
    may_stay_mapped : bool, default=False
        Whether only a solver will read the matrix, so that a large memory map need not be copied.
    advice : callable
        Gives what to tell the user if the kernel overflows.
    """
    gram = (kernel._mapped_gram if may_stay_mapped else kernel._gram)(X, rows, may_centre)
    if not (finite := np.abs(gram.diagonal) < LARGEST_VALUE).all():
        raise KernelOverflowError.of(kernel, advice(), f" at row {rows[np.argmin(finite)]}")
    if not kernel._is_symmetric:
        _check_symmetric(gram, rows)
    return gram


def _check_symmetric(gram: Gram, rows: Index) -> None:
    """Check all of a stored matrix, or a sample of another. `rows` has the user's row numbers."""
    size = gram.shape[0]
    tiles = np.array_split(np.arange(size), size // _TILE + 1) if gram.stored() else [spread_out(size, _SAMPLE)]
    for number, some in enumerate(tiles):
        for others in tiles[number:]:
            values = gram.block(some, others)
            transposed = (values if others is some else gram.block(others, some)).T
            difference = np.abs(values - transposed)
            if difference.max() > _ASYMMETRY * max(np.abs(values).max(), np.abs(gram.diagonal).mean()):
                i, j = np.unravel_index(np.argmax(difference), values.shape)
                a, b = rows[some[i]], rows[others[j]]
                raise ValueError(
                    f"The kernel matrix is not symmetric: K[{a}, {b}] = {values[i, j]:.6g}, but K[{b}, {a}] = "
                    f"{transposed[i, j]:.6g}. They may differ by at most 1e-4 of the matrix's size."
                )
