"""Kernels made from other kernels."""

import copy
import functools
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from mercer._gram.base import KernelGram
from mercer._gram.combined import CombinedGram, NormalizedGram
from mercer._points.validation import check_items, count_rows
from mercer._runtime.parameters import NON_NEGATIVE, Rule, integer
from mercer._runtime.types import Floats, Index
from mercer.kernels._base import Kernel
from mercer.kernels._gradient import KernelGradient
from mercer.kernels._printing import ATOM, POWER, PRODUCT, SUM, show

_KERNEL = Rule("a mercer kernel", lambda value: isinstance(value, Kernel))


class Constant(Kernel):
    """k(x, z) = value.

    Parameters
    ----------
    value : float, default=1.0
        At least 0, since a negative multiple of a kernel is no kernel.
    """

    _rules: ClassVar = {"value": NON_NEGATIVE}
    _is_numeric = False

    def __init__(self, *, value: float = 1.0) -> None:
        self.value = value
        self._check_parameters()

    def formula(self, pairs: Any, xp: Any) -> Any:
        return self.value

    def _gram(self, X: Any, rows: Index, may_centre: bool = False) -> KernelGram:
        gram = super()._gram(np.zeros((len(rows), 1)), np.arange(len(rows)))
        return gram.preceded_by(lambda X: np.zeros((count_rows(X), 1)))

    def _gradient(self, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        return KernelGradient(0.0, {"value": self.value * weight.sum()})

    def _text(self) -> tuple[str, int]:
        return show(self.value), ATOM

    def _is_definite(self) -> bool:
        return True


class _Composite(Kernel):
    """It is one formula if all its parts are. Otherwise each part has its own matrix."""

    @property
    def _is_traced(self) -> bool:  # type: ignore[override]
        return all(part._is_traced for part in self._parts().values()) and self._is_numeric

    @property
    def _is_numeric(self) -> bool:  # type: ignore[override]
        return any(part._is_numeric for part in self._parts().values()) and not self._needs_originals

    @property
    def _needs_originals(self) -> bool:  # type: ignore[override]
        return any(part._needs_originals for part in self._parts().values())

    @property
    def _is_thread_safe(self) -> bool:  # type: ignore[override]
        return all(part._is_thread_safe for part in self._parts().values())

    def _is_definite(self) -> bool:
        return all(part._is_definite() for part in self._parts().values())

    def _check_input(self, X: Any, name: str = "X", allow_empty: bool = False) -> Any:
        X = super()._check_input(X, name, allow_empty)
        for part in () if self._is_traced else self._parts().values():
            part._check_input(X, name, allow_empty)
        return X

    def _for(self, part: Kernel, X: Any) -> Any:
        """Convert samples that were kept in their own type for the sake of another part."""
        return part._check_input(X) if part._is_numeric and not self._is_numeric and X is not None else X

    def _part_gradient(self, name: str, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        part = getattr(self, name)
        return part._gradient(self._for(part, X), self._for(part, Z), weight, own).under(name)

    def _resolved(self, X: Any, weight: Floats | None) -> Self:
        kernel = copy.copy(self)
        for name, part in self._parts().items():
            setattr(kernel, name, part._resolved(self._for(part, X), weight))
        return kernel

    def _tunable(self) -> dict[str, Any]:
        parts = self._parts().items()
        return {f"{name}__{key}": value for name, part in parts for key, value in part._tunable().items()}

    def _gram(self, X: Any, rows: Index, may_centre: bool = False) -> KernelGram:
        if self._is_traced:
            return super()._gram(X, rows, may_centre)
        parts = [
            part._gram_through(functools.partial(self._for, part), X, rows, False) for part in self._parts().values()
        ]
        return CombinedGram(self._combine(), parts)

    def _combine(self) -> Callable[..., Floats]:
        raise NotImplementedError


class _Pair(_Composite):
    _rules: ClassVar = {"k1": _KERNEL, "k2": _KERNEL}

    def __init__(self, *, k1: Kernel, k2: Kernel) -> None:
        self.k1, self.k2 = k1, k2
        self._check_parameters()

    @classmethod
    def of(cls, left: Any, right: Any) -> Any:
        """Combine kernels or numbers, as an operator does."""
        k1, k2 = (Constant(value=side) if isinstance(side, Real) else side for side in (left, right))  # type: ignore[arg-type]
        return cls(k1=k1, k2=k2) if isinstance(k1, Kernel) and isinstance(k2, Kernel) else NotImplemented


class Sum(_Pair):
    """k1 + k2."""

    def formula(self, pairs: Any, xp: Any) -> Any:
        return self.k1.formula(pairs, xp) + self.k2.formula(pairs, xp)

    def _combine(self) -> Callable[..., Floats]:
        return operator.add

    def _gradient(self, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        return self._part_gradient("k1", X, Z, weight, own) + self._part_gradient("k2", X, Z, weight, own)

    def _text(self) -> tuple[str, int]:
        return f"{self.k1._operand(SUM)} + {self.k2._operand(SUM)}", SUM


class Product(_Pair):
    """k1 * k2."""

    def formula(self, pairs: Any, xp: Any) -> Any:
        return self.k1.formula(pairs, xp) * self.k2.formula(pairs, xp)

    def _combine(self) -> Callable[..., Floats]:
        return operator.mul

    def _gradient(self, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        first = self._part_gradient("k1", X, Z, weight * _values(self.k2, X, Z, own), own)
        return first + self._part_gradient("k2", X, Z, weight * _values(self.k1, X, Z, own), own)

    def _text(self) -> tuple[str, int]:
        return f"{self.k1._operand(PRODUCT)} * {self.k2._operand(PRODUCT)}", PRODUCT


class Power(_Composite):
    """kernel ** exponent, value by value. Other than whole exponents would not give a kernel."""

    _rules: ClassVar = {"kernel": _KERNEL, "exponent": integer(0)}

    def __init__(self, *, kernel: Kernel, exponent: int) -> None:
        self.kernel, self.exponent = kernel, exponent
        self._check_parameters()

    def formula(self, pairs: Any, xp: Any) -> Any:
        return self.kernel.formula(pairs, xp) ** self.exponent

    def _combine(self) -> Callable[..., Floats]:
        return lambda values: values**self.exponent

    def _gradient(self, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        outer = self.exponent * _values(self.kernel, X, Z, own) ** max(self.exponent - 1, 0)
        return self.kernel._gradient(X, Z, weight * outer, own).under("kernel")

    def _text(self) -> tuple[str, int]:
        return f"{self.kernel._operand(ATOM)}^{self.exponent}", POWER


class Normalized(_Composite):
    """k(x, z) / sqrt(k(x, x) k(z, z))."""

    _rules: ClassVar = {"kernel": _KERNEL}
    _is_traced = False

    def __init__(self, *, kernel: Kernel) -> None:
        self.kernel = kernel
        self._check_parameters()

    def _gram(self, X: Any, rows: Index, may_centre: bool = False) -> KernelGram:
        return NormalizedGram(self.kernel._gram(X, rows))

    def _gradient(self, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        left, right = (np.where(sizes > 0, sizes, np.inf) ** -0.5 for sizes in map(self.kernel.diag, (X, Z)))
        through_length = -(weight * _values(self, X, Z, own)).sum(axis=1) * left**2
        weight = weight * left[:, None] * right
        if own is not None:  # symmetric weights pull as hard on the lengths of Z as on those of X
            weight[np.arange(len(own)), own] += through_length
            return self.kernel._gradient(X, Z, weight, own).under("kernel")
        gradient = self.kernel._gradient(X, Z, weight, None) + self.kernel._gradient(
            X, X, np.diag(through_length), None
        )
        return KernelGradient(gradient.rows)

    def _text(self) -> tuple[str, int]:
        return f"normalized({self.kernel!r})", ATOM


class On(_Composite):
    """A kernel of some columns, given by position or, for a data frame, by name."""

    _rules: ClassVar = {
        "kernel": _KERNEL,
        "columns": Rule(
            "a position, a name, a slice, or a list of positions or of names",
            lambda value: isinstance(value, slice) or (np.size(value) and np.asarray(value).dtype.kind in "iuUO"),
        ),
    }
    _is_traced = _is_numeric = False
    _needs_originals = True
    _names: list[Any] | None = None  # of the training frame, so that arrays work afterwards

    def __init__(self, *, kernel: Kernel, columns: Any) -> None:
        self.kernel, self.columns = kernel, columns
        self._check_parameters()

    def _positions(self, X: Any) -> Index:
        if len(getattr(X, "shape", ())) != 2:
            raise ValueError(f"The kernel {self!r} needs X with rows and columns.")
        if isinstance(self.columns, slice):
            return np.arange(X.shape[1])[self.columns]
        wanted = np.atleast_1d(self.columns)
        if wanted.dtype.kind in "iu":
            if ((wanted >= X.shape[1]) | (wanted < -X.shape[1])).any():
                raise ValueError(f"The kernel {self!r} asks for a column that X, with {X.shape[1]}, does not have.")
            return wanted
        names = list(X.columns) if hasattr(X, "columns") else self._names
        if missing := [name for name in wanted.tolist() if name not in (names or [])]:
            has = f"its columns are {names}" if names else "pass a data frame"
            raise ValueError(f"X has no column named {missing[0]!r}: {has}.")
        return np.array([(names or []).index(name) for name in wanted])

    def _select(self, X: Any, name: str = "X", allow_empty: bool = False) -> Any:
        positions = self._positions(X)
        return self.kernel._check_input(
            X.iloc[:, positions] if hasattr(X, "iloc") else X[:, positions], name, allow_empty
        )

    def _check_input(self, X: Any, name: str = "X", allow_empty: bool = False) -> Any:
        X = check_items(X)
        X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
        self._select(X, f"{name}[:, {self.columns!r}]", allow_empty)
        return X

    def _resolved(self, X: Any, weight: Floats | None) -> Self:
        kernel = super()._resolved(None if X is None else self._select(X), weight)
        kernel._names = list(X.columns) if hasattr(X, "columns") else self._names
        return kernel

    def _gram(self, X: Any, rows: Index, may_centre: bool = False) -> KernelGram:
        return self.kernel._gram_through(self._select, X, rows, may_centre)

    def _gradient(self, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        gradient = self.kernel._gradient(self._select(X), self._select(Z), weight, own).under("kernel")
        if np.ndim(gradient.rows):  # type: ignore[arg-type]
            rows = np.zeros(X.shape)
            np.add.at(rows.T, self._positions(X), np.transpose(gradient.rows))  # type: ignore[arg-type]
            gradient.rows = rows
        return gradient

    def _text(self) -> tuple[str, int]:
        return f"({self.kernel!r} on {self.columns!r})", ATOM


def _values(kernel: Kernel, X: Any, Z: Any, own: Index | None) -> Any:
    if isinstance(kernel, Constant):
        return kernel.value
    columns = np.arange(count_rows(Z))
    return kernel(X, Z) if own is None else kernel._gram(kernel._check_input(Z), columns).block(columns, own).T
