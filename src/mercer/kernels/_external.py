"""Kernels whose values come from the user, and scikit-learn's ways to name a kernel."""

from collections.abc import Callable
from typing import cast

from mercer._gram.base import KernelGram
from mercer._gram.called import CallableGram, KernelFunction
from mercer._gram.stored import PrecomputedGram, picked_columns
from mercer._points.validation import check_rows
from mercer._runtime.deferred import sp
from mercer._runtime.parameters import one_of
from mercer._runtime.types import ArrayLike, Floats, Index, Matrix, Samples
from mercer.kernels._base import Kernel
from mercer.kernels._foreign import is_foreign, translate
from mercer.kernels._gradient import KernelGradient
from mercer.kernels._printing import ATOM
from mercer.kernels._standard import RBF, Linear, Polynomial, Sigmoid

KernelLike = str | Kernel | KernelFunction
NAMES = ("linear", "poly", "rbf", "sigmoid", "precomputed")


_NAME = one_of(*NAMES)
_NAMED: dict[str, Callable[[int, float | str, float], Kernel]] = {
    "linear": lambda degree, gamma, coef0: Linear(),
    "poly": lambda degree, gamma, coef0: Polynomial(degree=degree, gamma=gamma, coef0=coef0),
    "rbf": lambda degree, gamma, coef0: RBF(gamma=gamma),
    "sigmoid": lambda degree, gamma, coef0: Sigmoid(gamma=gamma, coef0=coef0),
    "precomputed": lambda degree, gamma, coef0: Precomputed(),
}


def as_kernel(kernel: KernelLike, degree: int = 3, gamma: float | str = 1.0, coef0: float = 0.0) -> Kernel:
    """Interpret an estimator's `kernel` parameter. The others apply only to a name."""
    if isinstance(kernel, Kernel):
        return kernel
    if is_foreign(kernel):
        return translate(kernel)
    if callable(kernel):
        return Called(function=kernel)
    _NAME.check("a model", "kernel", kernel)
    return _NAMED[kernel](degree, gamma, coef0)


class Called(Kernel):
    """A function from two sequences of samples to their kernel matrix."""

    _is_traced = _is_numeric = _is_thread_safe = False
    _needs_originals = _has_users_function = True

    def __init__(self, *, function: KernelFunction) -> None:
        self.function = function

    def _text(self) -> tuple[str, int]:
        return f"{getattr(self.function, '__name__', self.function)}(x, z)", ATOM

    def _gradient(self, X: Samples, Z: Samples, weight: Floats, own: Index | None) -> KernelGradient:
        return KernelGradient(None)

    def _check_pairing(self, X: Samples, Z: Samples) -> None:
        """Leave it to the function."""

    def _gram(self, X: Samples, rows: Index, may_centre: bool = False) -> KernelGram:
        return CallableGram(self.function, X, rows, X, rows)


class Precomputed(Kernel):
    """A sample is its kernel values against the training rows; a centre is a training row's number."""

    _is_traced = _has_points = False

    def _take_centers(self, X: Samples, rows: Index) -> Index:
        return rows

    def _text(self) -> tuple[str, int]:
        return "precomputed", ATOM

    def _check_input(self, X: ArrayLike, name: str = "X", allow_empty: bool = False) -> Samples:
        if sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported. Pass a dense array.")
        return cast(Index, X) if name == "centers" else check_rows(X, name)

    def _check_pairing(self, X: Matrix, Z: Matrix) -> None:
        if Z.ndim != 1 or Z.max(initial=-1) >= X.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, but needs one for every training row.")

    def _gram(self, X: Matrix, rows: Index, may_centre: bool = False) -> KernelGram:
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix at fit, but X has shape {X.shape}.")
        return PrecomputedGram(X, rows)

    def _columns(self, centers: Matrix) -> KernelGram:
        return picked_columns([], centers[:0], centers)
