"""Stand-ins for arrays that record what a formula does with them."""

from dataclasses import dataclass, replace
from numbers import Real
from types import SimpleNamespace
from typing import NoReturn, Self

import numpy as np

from mercer._formula import interpreter as op
from mercer._runtime.lazy import cached_property

#: What each operation means, and roughly its cost beside an addition.
OPERATIONS: dict[int, tuple[np.ufunc, float]] = {
    op.COPY: (np.positive, 1),
    op.EXP: (np.exp, 7),
    op.TANH: (np.tanh, 20),
    op.SQRT: (np.sqrt, 10),
    op.ABS: (np.abs, 3),
    op.ADD: (np.add, 2),
    op.MULTIPLY: (np.multiply, 2),
    op.DIVIDE: (np.divide, 10),
    op.MAXIMUM: (np.maximum, 3),
    op.MINIMUM: (np.minimum, 3),
    op.LOG: (np.log, 150),
    op.SIN: (np.sin, 250),
    op.COS: (np.cos, 250),
    op.POWER: (np.power, 500),
}


@dataclass(frozen=True, eq=False)
class Node:
    """One operation on earlier values."""

    operation: int
    operands: tuple["Value", ...] = ()


@dataclass(frozen=True, eq=False)
class Value:
    """`scale * node + shift` for every pair of points. Without a node it is the constant `shift`."""

    node: Node | None
    scale: float = 1.0
    shift: float = 0.0

    __array_ufunc__ = None  # NumPy's scalars then defer to the reflected operators below

    def __add__(self, other: object) -> "Value":
        other = as_value(other)
        if other.node is None:
            return replace(self, shift=self.shift + other.shift)
        return other + self if self.node is None else _apply(op.ADD, self, other)

    def __mul__(self, other: object) -> "Value":
        other = as_value(other)
        if other.node is None:
            node = self.node if other.shift else None
            return Value(node, self.scale * other.shift, self.shift * other.shift)
        return other * self if self.node is None else _apply(op.MULTIPLY, self, other)

    def __truediv__(self, other: object) -> "Value":
        other = as_value(other)
        return self * (1 / other.shift) if other.node is None else _apply(op.DIVIDE, self, other)

    def __pow__(self, other: object) -> "Value":
        exponent = as_value(other)
        if exponent.node is not None or not float(2 * exponent.shift).is_integer():
            return _apply(op.POWER, self, exponent)
        if exponent.shift < 0:
            return 1 / self**-exponent.shift
        if exponent.shift % 1:
            return _apply(op.SQRT, self) * self ** (exponent.shift - 0.5)
        if exponent.shift <= 1:
            return self if exponent.shift else as_value(1)
        root = self ** (exponent.shift // 2)
        return self * (root * root) if exponent.shift % 2 else root * root

    def __radd__(self, other: object) -> "Value":
        return self + other

    def __rmul__(self, other: object) -> "Value":
        return self * other

    def __sub__(self, other: object) -> "Value":
        return self + -as_value(other)

    def __rsub__(self, other: object) -> "Value":
        return -self + other

    def __rtruediv__(self, other: object) -> "Value":
        return as_value(other) / self

    def __rpow__(self, other: object) -> "Value":
        return _apply(op.EXP, self * _apply(op.LOG, other))

    def __neg__(self) -> "Value":
        return self * -1

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> "Value":
        return _apply(op.ABS, self)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "A kernel's formula must treat every pair alike, so it cannot compare, index or convert its "
            f"values. Use arithmetic and the functions of xp: {', '.join(vars(NAMESPACE))}."
        )

    __bool__ = __float__ = __array__ = __getitem__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __eq__ = __ne__ = _refuse


def as_value(value: object) -> Value:
    """Accept a traced value or a real number."""
    if isinstance(value, Value):
        return value
    if isinstance(value, Real) or (isinstance(value, np.ndarray) and value.ndim == 0):
        return Value(None, 0.0, float(value))
    raise TypeError(f"A kernel's formula can use real numbers and its pairs, not {value!r}.")


def _apply(operation: int, *operands: object) -> Value:
    values = tuple(as_value(operand) for operand in operands)
    if all(value.node is None for value in values):
        return as_value(OPERATIONS[operation][0](*(value.shift for value in values)))
    return Value(Node(operation, values))


class Pairs:
    """What a formula may know about a pair of points x and z."""

    def __init__(self) -> None:
        self.dot = Value(Node(op.DOT))
        self.squared_distance = Value(Node(op.DISTANCE))

    @cached_property
    def distance(self) -> Value:
        """The Euclidean distance."""
        return _apply(op.SQRT, self.squared_distance)


NAMESPACE = SimpleNamespace(
    exp=lambda x: _apply(op.EXP, x),
    log=lambda x: _apply(op.LOG, x),
    sqrt=lambda x: _apply(op.SQRT, x),
    tanh=lambda x: _apply(op.TANH, x),
    sin=lambda x: _apply(op.SIN, x),
    cos=lambda x: _apply(op.COS, x),
    abs=lambda x: _apply(op.ABS, x),
    maximum=lambda x, y: _apply(op.MAXIMUM, x, y),
    minimum=lambda x, y: _apply(op.MINIMUM, x, y),
)
