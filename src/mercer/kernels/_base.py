"""The `Kernel` contract."""

import copy
import importlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from mercer._formula.program import Program
from mercer._gram.base import KernelGram, TrainingGram
from mercer._gram.computed import ComputedGram
from mercer._gram.mapped import MappedGram
from mercer._points.blocks import ArrayBlocks
from mercer._points.validation import check_items, check_rows, count_rows, take_rows
from mercer._runtime.threads import thread_limit
from mercer._runtime.types import Floats, Index
from mercer.kernels._gradient import KernelGradient, formula_gradient
from mercer.kernels._parameters import Parameterized, named_gamma
from mercer.kernels._printing import ATOM


class Kernel(Parameterized):
    """A symmetric, positive semi-definite function k(x, z).

    A subclass takes its parameters as keywords, keeps each in an attribute of the same name (a
    dataclass does both), and defines `formula`. It then runs on the same compiled path as the
    kernels that come with mercer, combines with them, and can be cloned and tuned.
    """

    _is_traced = True  # whether `formula` is all there is to it
    _is_numeric = True  # whether it needs its samples as a matrix of numbers
    _needs_originals = False  # whether it needs them as they were given, such as strings or a frame
    _is_thread_safe = True
    _has_points = True  # whether samples are points that it can pair anew, and not rows of a given matrix
    __array_ufunc__ = None  # NumPy's scalars then defer to the reflected operators

    def formula(self, pairs: Any, xp: Any) -> Any:
        """Return k(x, z) for every pair at once.

        Parameters
        ----------
        pairs : object
            Has `dot` (x'z), `squared_distance` (|x - z|^2) and `distance` (|x - z|). These are not
            NumPy arrays: they support `+`, `-`, `*`, `/` and `**`, with each other and with numbers.
        xp : namespace
            Has `exp`, `log`, `sqrt`, `tanh`, `sin`, `cos`, `abs`, `maximum` and `minimum`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define formula(self, pairs, xp).")

    def __call__(self, X: Any, Z: Any = None) -> Floats:
        """Return the matrix k(X[i], Z[j]) of shape (len(X), len(Z)). `Z` defaults to `X`."""
        X = self._check_input(X)
        other = X if Z is None else self._check_input(Z, "Z")
        self._check_pairing(X, other)
        rows, columns = np.arange(count_rows(X)), np.arange(count_rows(other))
        with thread_limit():
            gram = self._gram(other, columns)
            if Z is not None:
                return np.ascontiguousarray(gram.cross(X, rows).block(rows, columns))
            values = np.empty(gram.shape)
            gram.square(rows, values)
            return values

    def diag(self, X: Any) -> Floats:
        """Return k(X[i], X[i]), of shape (len(X),)."""
        X = self._check_input(X)
        return self._gram(X, np.arange(count_rows(X))).diagonal

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return _algebra().Sum.of(self, other)

    def __radd__(self, other: float) -> "Kernel":
        return _algebra().Sum.of(other, self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return _algebra().Product.of(self, other)

    def __rmul__(self, other: float) -> "Kernel":
        return _algebra().Product.of(other, self)

    def __pow__(self, exponent: int) -> "Kernel":
        return _algebra().Power(kernel=self, exponent=exponent)

    def on(self, columns: Any) -> "Kernel":
        """Return this kernel of only some columns: positions, a slice, or a data frame's names."""
        return _algebra().On(kernel=self, columns=columns)

    def normalized(self) -> "Kernel":
        """Return k(x, z) / sqrt(k(x, x) k(z, z))."""
        return _algebra().Normalized(kernel=self)

    def __repr__(self) -> str:
        return self._text()[0]

    def _text(self) -> tuple[str, int]:
        """Return the printed form, and how tightly it binds."""
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params(deep=False).items())
        return f"{type(self).__name__}({arguments})", ATOM

    def _operand(self, binding: int) -> str:
        text, own = self._text()
        return text if own >= binding else f"({text})"

    def _parts(self) -> dict[str, "Kernel"]:
        return {name: part for name, part in self.get_params(deep=False).items() if isinstance(part, Kernel)}

    def _is_definite(self) -> bool:
        """Whether the kernel is known to be positive semi-definite, so that fits need not check."""
        return False

    @property
    def _is_symmetric(self) -> bool:
        """Whether k(x, z) = k(z, x) by construction, so that fits need not check. A user's function may break it."""
        return self._is_thread_safe and self._has_points

    def _take_centers(self, X: Any, rows: Index) -> Any:
        """Return these training rows as a function's centres."""
        return take_rows(X, rows)

    def _resolved(self, X: Any, weight: Floats | None) -> Self:
        """Return a copy in which `gamma="scale"` and `"auto"` are numbers for this training data."""
        self._check_parameters()
        kernel = copy.copy(self)
        for name, value in self.get_params(deep=False).items():
            if isinstance(value, Kernel):
                kernel.__dict__[name] = value._resolved(X, weight)
            elif name == "gamma" and isinstance(value, str) and value in ("scale", "auto"):
                kernel.__dict__[name] = named_gamma(value, X, weight)
        return kernel

    def _check_input(self, X: Any, name: str = "X", allow_empty: bool = False) -> Any:
        return check_rows(X, name, allow_empty=allow_empty) if self._is_numeric else check_items(X)

    def _check_pairing(self, X: Any, Z: Any) -> None:
        left, right = (getattr(side, "shape", ())[1:] for side in (X, Z))
        if left and right and left != right:
            raise ValueError(f"X has {left[0]} features, but the points it is paired with have {right[0]}.")

    def _gram(self, X: Any, rows: Index, may_centre: bool = False) -> KernelGram:
        """Return the kernel matrix of these rows. See `ComputedGram` for centring."""
        return ComputedGram.over(Program(self._resolved(None, None).formula), X, rows, may_centre)

    def _mapped_gram(self, X: Any, rows: Index, may_centre: bool) -> TrainingGram:
        """Return `_gram` for a solver alone, which lets a large memory map stay where it is."""
        if ArrayBlocks.suits(X, False) and self._is_traced:
            program = Program(self._resolved(None, None).formula)
            if not program.linear:  # whose shortcuts are worth a copy
                return MappedGram(ComputedGram.over(program, X, rows, may_centre, outline=True), X, rows)
        return self._gram(X, rows, may_centre)

    def _gram_through(self, prepare: Callable[[Any], Any], X: Any, rows: Index, may_centre: bool) -> KernelGram:
        """Return the kernel matrix of what `prepare` makes of these rows, and of any new ones."""
        return self._gram(prepare(take_rows(X, rows)), np.arange(len(rows)), may_centre).preceded_by(prepare)

    def _gradient(self, X: Any, Z: Any, weight: Floats, own: Index | None) -> KernelGradient:
        """Differentiate sum_ij weight[i, j] k(X[i], Z[j]).

        With `own`, X is those rows of Z and `weight` is a strip of a symmetric matrix: only the sums
        over all strips of the derivatives by the parameters are wanted. Without, only those by X.
        """

        def formula(stand_ins: dict[str, Any], pairs: Any, xp: Any) -> Any:
            kernel = copy.copy(self)
            kernel.__dict__.update(stand_ins)
            return kernel.formula(pairs, xp)

        return formula_gradient(formula, {} if own is None and not self._rules else self._tunable(), X, Z, weight)

    def _columns(self, centers: Any) -> KernelGram:
        """Return a matrix with these centres as its columns, to be set `cross` new rows."""
        return self._gram(centers, np.arange(count_rows(centers)), may_centre=True)


def _algebra() -> Any:
    """Return the module of combined kernels, which are subclasses and so cannot be imported first."""
    return importlib.import_module("mercer.kernels._algebra")
