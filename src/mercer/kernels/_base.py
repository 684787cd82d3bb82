"""The `Kernel` contract, and the algebra that combines kernels."""

import copy
import functools
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from mercer._formula.program import Program
from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._points.statistics import entry_variance
from mercer._points.validation import check_rows, count_rows
from mercer._runtime.parameters import NON_NEGATIVE, Rule, integer
from mercer._runtime.threads import team
from mercer._runtime.types import Floats, Index

# How tightly a printed formula binds.
SUM, PRODUCT, POWER, ATOM = range(4)


class Kernel:
    """A symmetric, positive semi-definite function k(x, z).

    A subclass takes its parameters as keywords, keeps each in an attribute of the same name (a
    dataclass does both), and defines `formula`. It then runs on the same compiled path as the
    kernels that come with mercer, combines with them, and can be cloned and tuned.
    """

    _rules: ClassVar[dict[str, Rule]] = {}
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
        with team():
            gram = self._gram(other, columns)
            if Z is not None:
                return np.ascontiguousarray(gram.against(X, rows).block(rows, columns))
            values = np.empty(gram.shape)
            gram.square(rows, values)
            return values

    def diag(self, X: Any) -> Floats:
        """Return k(X[i], X[i]), of shape (len(X),)."""
        X = self._check_input(X)
        return self._gram(X, np.arange(count_rows(X))).diagonal

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return _combine(Sum, self, other)

    def __radd__(self, other: float) -> "Kernel":
        return _combine(Sum, other, self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return _combine(Product, self, other)

    def __rmul__(self, other: float) -> "Kernel":
        return _combine(Product, other, self)

    def __pow__(self, exponent: int) -> "Kernel":
        return Power(kernel=self, exponent=exponent)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of the parts as `k1__gamma` and so on if `deep`."""
        params = {name: getattr(self, name) for name in _parameter_names(self.__class__.__init__)}
        for name, part in list(params.items()) if deep else []:
            if hasattr(part, "get_params"):
                params.update({f"{name}__{key}": value for key, value in part.get_params().items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters, those of the parts included, and return the kernel."""
        known = self.get_params(deep=False)
        nested: dict[str, dict[str, Any]] = {}
        for key, value in params.items():
            name, _, rest = key.partition("__")
            if name not in known or (rest and not hasattr(params.get(name, known[name]), "set_params")):
                raise ValueError(f"The kernel {self!r} has no parameter {key!r}. It has {list(self.get_params())}.")
            if rest:
                nested.setdefault(name, {})[rest] = value
            elif name in self._rules:
                self._rules[name].check(type(self).__name__, name, value)
        for name in known.keys() & params.keys():
            setattr(self, name, params[name])
        for name, changes in nested.items():  # on a copy, as one object may stand in several places
            setattr(self, name, copy.copy(getattr(self, name)).set_params(**changes))
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel) or type(self) is not type(other):
            return False
        theirs = other.get_params(deep=False)
        return all(np.array_equal(value, theirs[name]) for name, value in self.get_params(deep=False).items())

    def __repr__(self) -> str:
        return self._text()[0]

    def _text(self) -> tuple[str, int]:
        """Return the printed form, and how tightly it binds."""
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params(deep=False).items())
        return f"{type(self).__name__}({arguments})", ATOM

    def _operand(self, binding: int) -> str:
        text, own = self._text()
        return text if own >= binding else f"({text})"

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            rule.check(type(self).__name__, name, getattr(self, name))

    def _parts(self) -> list["Kernel"]:
        return [part for part in self.get_params(deep=False).values() if isinstance(part, Kernel)]

    def _is_definite(self) -> bool:
        """Whether the kernel is known to be positive semi-definite, so that fits need not check."""
        return False

    def _resolved(self, X: Any, weight: Floats) -> Self:
        """Return a copy in which `gamma="scale"` and `"auto"` are numbers for this training data."""
        return self._with_gamma(functools.cache(lambda name: _named_gamma(name, X, weight)))

    def _with_gamma(self, resolve: Callable[[str], float]) -> Self:
        self._check_parameters()
        kernel = copy.copy(self)
        for name, value in self.get_params(deep=False).items():
            if isinstance(value, Kernel):
                vars(kernel)[name] = value._with_gamma(resolve)
            elif name == "gamma" and isinstance(value, str) and value in ("scale", "auto"):
                vars(kernel)[name] = resolve(value)
        return kernel

    def _check_input(self, X: Any, name: str = "X", allow_empty: bool = False) -> Any:
        return check_rows(X, name, allow_empty=allow_empty)

    def _check_pairing(self, X: Any, Z: Any) -> None:
        if X.shape[1] != Z.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but the points it is paired with have {Z.shape[1]}.")

    def _gram(self, X: Any, rows: Index, may_centre: bool = False) -> Gram:
        """Return the kernel matrix of these rows. See `ComputedGram` for centring."""
        return ComputedGram.over(Program(self._with_gamma(_refuse_gamma).formula), X, rows, may_centre)

    def _columns(self, centers: Any) -> Gram:
        """Return a matrix with these centres as its columns, to be set `against` new rows."""
        return self._gram(centers, np.arange(count_rows(centers)), may_centre=True)


@functools.cache
def _parameter_names(constructor: Any) -> list[str]:
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _named_gamma(name: str, X: Any, weight: Floats) -> float:
    variance = entry_variance(X, weight) if name == "scale" else 1.0
    if not np.isfinite(variance) or 0 < variance < 1e-300:
        raise ValueError(f"gamma='scale' is undefined, as the variance of X is {variance:g} in float64. Rescale X.")
    return 1 / (X.shape[1] * variance) if variance else 1.0


def _refuse_gamma(name: str) -> float:
    raise ValueError(f"gamma={name!r} depends on the training data. Use a number, or a fitted model's kernel_.")


def _combine(kind: type["_Pair"], left: Any, right: Any) -> Any:
    k1, k2 = (Constant(value=side) if isinstance(side, Real) else side for side in (left, right))  # type: ignore[arg-type]
    return kind(k1=k1, k2=k2) if isinstance(k1, Kernel) and isinstance(k2, Kernel) else NotImplemented


def show(value: Any) -> str:
    """Print a parameter briefly."""
    return f"{value:.6g}" if isinstance(value, Real) else str(value)


_KERNEL = Rule("a mercer kernel", lambda value: isinstance(value, Kernel))


class Constant(Kernel):
    """k(x, z) = value.

    Parameters
    ----------
    value : float, default=1.0
        At least 0, since a negative multiple of a kernel is no kernel.
    """

    _rules: ClassVar = {"value": NON_NEGATIVE}

    def __init__(self, *, value: float = 1.0) -> None:
        self.value = value
        self._check_parameters()

    def formula(self, pairs: Any, xp: Any) -> Any:
        return self.value

    def _text(self) -> tuple[str, int]:
        return show(self.value), ATOM

    def _is_definite(self) -> bool:
        return True


class _Composite(Kernel):
    def _is_definite(self) -> bool:
        return all(part._is_definite() for part in self._parts())


class _Pair(_Composite):
    _rules: ClassVar = {"k1": _KERNEL, "k2": _KERNEL}

    def __init__(self, *, k1: Kernel, k2: Kernel) -> None:
        self.k1, self.k2 = k1, k2
        self._check_parameters()


class Sum(_Pair):
    """k1 + k2."""

    def formula(self, pairs: Any, xp: Any) -> Any:
        return self.k1.formula(pairs, xp) + self.k2.formula(pairs, xp)

    def _text(self) -> tuple[str, int]:
        return f"{self.k1._operand(SUM)} + {self.k2._operand(SUM)}", SUM


class Product(_Pair):
    """k1 * k2."""

    def formula(self, pairs: Any, xp: Any) -> Any:
        return self.k1.formula(pairs, xp) * self.k2.formula(pairs, xp)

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

    def _text(self) -> tuple[str, int]:
        return f"{self.kernel._operand(ATOM)}^{self.exponent}", POWER
