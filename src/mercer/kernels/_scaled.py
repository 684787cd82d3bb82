"""The base of the kernels of a distance in which each feature may have its own length scale."""

import copy
from typing import Self

import numpy as np

from mercer._gram.base import KernelGram
from mercer._points.points import shift_sparse
from mercer._points.statistics import column_medians, sample_rows
from mercer._points.validation import to_dense
from mercer._runtime.deferred import sp
from mercer._runtime.parameters import POSITIVE, Rule
from mercer._runtime.types import Floats, Index, Matrix
from mercer.kernels._base import Kernel
from mercer.kernels._gradient import KernelGradient


def _is_positive_vector(value: object) -> bool:
    if value is None:
        return False
    array = np.asarray(value)
    return (
        array.ndim == 1
        and array.dtype.kind in "iuf"
        and len(array) > 0
        and bool(((array > 0) & (array < np.inf)).all())
    )


PER_FEATURE = Rule("a positive number for each feature", _is_positive_vector)
LENGTH_SCALE = POSITIVE | PER_FEATURE


class Stationary(Kernel):
    """With a vector for its scale, the kernel is that at scale 1 of the stretched features."""

    def _scale(self) -> tuple[str, float]:
        """Name the scale parameter, and give the power of it by which features are multiplied."""
        return "length_scale", -1.0

    @property
    def _is_stretched(self) -> bool:
        return not isinstance(scale := getattr(self, self._scale()[0]), float) and np.ndim(scale) > 0

    @property
    def _is_traced(self) -> bool:  # type: ignore[override]
        return not self._is_stretched

    def _at_unit_scale(self) -> Self:
        kernel = copy.copy(self)
        setattr(kernel, self._scale()[0], 1.0)
        return kernel

    def _factors(self, X: Matrix) -> Floats:
        name, power = self._scale()
        factors = np.asarray(getattr(self, name), float) ** power
        if len(factors) != X.shape[1]:
            raise ValueError(
                f"{type(self).__name__} has {len(factors)} values of {name}, but X has {X.shape[1]} features."
            )
        return factors

    def _stretch(self, X: Matrix, origin: Floats) -> Matrix:
        """Measure from an origin first, since multiplying rounds away the digits of far-off data."""
        if sp.issparse(X):
            return sp.csr_array(shift_sparse(X, origin).multiply(self._factors(X)))
        return (X - origin) * self._factors(X)

    def _gram(self, X: Matrix, rows: Index, may_centre: bool = False) -> KernelGram:
        if not self._is_stretched:
            return self._plain_gram(X, rows, may_centre)
        origin = column_medians(sample_rows(X, rows))
        return self._at_unit_scale()._gram_through(lambda X: self._stretch(X, origin), X, rows, may_centre)

    def _plain_gram(self, X: Matrix, rows: Index, may_centre: bool) -> KernelGram:
        return super()._gram(X, rows, may_centre)

    def _gradient(self, X: Matrix, Z: Matrix, weight: Floats, own: Index | None) -> KernelGradient:
        if not self._is_stretched:
            return self._plain_gradient(X, Z, weight)
        origin, unit = column_medians(sample_rows(Z, np.arange(Z.shape[0]))), self._at_unit_scale()
        left, right = (to_dense(self._stretch(side, origin)) for side in (X, Z))
        gradient = unit._plain_gradient(left, right, weight)
        name, power = self._scale()
        return KernelGradient(gradient.rows * self._factors(X), gradient.parameters | {name: power * gradient.stretch})

    def _plain_gradient(self, X: Matrix, Z: Matrix, weight: Floats) -> KernelGradient:
        return super()._gradient(X, Z, weight, None)

    def _is_definite(self) -> bool:
        return True
