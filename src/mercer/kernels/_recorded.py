"""A user's kernel as the record of what its formula does, which is data and so can be saved.

A program is a list of steps `[operation, *operands]`, and the last gives the kernel's value. An operand is a number, or
`[step, scale, shift]` for an affine function of an earlier step. The steps `["dot"]`, `["squared_distance"]` and
`["parameter", name]` bring values in. A program is only ever replayed on the tracer, as a formula is run, so compiled
code gets nothing but the tracer's own instructions.
"""

import copy
import operator
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from mercer._formula import interpreter as op
from mercer._formula.program import Program
from mercer._formula.trace import NAMESPACE, Node, Pairs, Value, as_value
from mercer.kernels._base import Kernel
from mercer.kernels._namespace import Namespace
from mercer.kernels._printing import ATOM

Steps: TypeAlias = list[list[Any]]

#: Time: slots are allocated in time quadratic in the steps.
_MOST_STEPS = 2000
_LENGTH = f"a kernel's program must have from 1 to {_MOST_STEPS} steps"
#: Each operation's name in a file, its code in this release, its number of operands, and how to replay it.
_OPERATIONS: dict[str, tuple[int, int, Callable[..., Value]]] = {
    "copy": (op.COPY, 1, operator.pos),
    "exp": (op.EXP, 1, NAMESPACE.exp),
    "tanh": (op.TANH, 1, NAMESPACE.tanh),
    "sqrt": (op.SQRT, 1, NAMESPACE.sqrt),
    "abs": (op.ABS, 1, NAMESPACE.abs),
    "log": (op.LOG, 1, NAMESPACE.log),
    "sin": (op.SIN, 1, NAMESPACE.sin),
    "cos": (op.COS, 1, NAMESPACE.cos),
    "add": (op.ADD, 2, operator.add),
    "multiply": (op.MULTIPLY, 2, operator.mul),
    "divide": (op.DIVIDE, 2, operator.truediv),
    "maximum": (op.MAXIMUM, 2, NAMESPACE.maximum),
    "minimum": (op.MINIMUM, 2, NAMESPACE.minimum),
    "power": (op.POWER, 2, lambda base, exponent: _power(base, exponent)),
}
_NAMES = {code: name for name, (code, _, _) in _OPERATIONS.items()}
#: The dot products and squared distances at which two programs are compared.
_PROBES = np.array([[-3.0], [0], [0.4], [7]]), np.array([0, 0.01, 0.7, 3, 40])


class Recorded(Kernel):
    """What a `Kernel` subclass is once it has been saved.

    `exact` is the formula at the numbers `parameters`, to the last bit. `general` is the formula of those parameters,
    for when they change. `fixed` has the printed form of any others, which are part of both.
    """

    def __init__(
        self, name: str, parameters: dict[str, Any], fixed: list[str], exact: Steps | None, general: Steps | None
    ) -> None:
        if not (isinstance(fixed, list) and all(isinstance(text, str) for text in [name, *fixed])):
            raise ValueError("a recorded kernel's name is not text")
        if not (isinstance(parameters, dict) and all(_can_vary(*item) for item in parameters.items())):
            raise ValueError("a recorded kernel has a parameter that it cannot have")
        if (general is None) == bool(parameters) or (exact is None) != _awaits_data(parameters):
            raise ValueError("a recorded kernel lacks a program")
        self._name, self._saved, self._fixed, self._exact, self._general = name, parameters, fixed, exact, general
        vars(self).update(parameters)
        numbers = parameters | _any_gamma(parameters)
        for steps in [each for each in (exact, general) if each is not None]:
            if len(_steps_of(_replay(steps, pairs := Pairs(), numbers), pairs, {})) > _MOST_STEPS:  # a power is several
                raise ValueError(_LENGTH)

    @classmethod
    def of(cls, kernel: Kernel) -> Self:
        """Record a user's kernel, or raise a `ValueError` that says why it is more than a formula."""
        theirs = [kind for kind in type(kernel).__mro__ if not kind.__module__.startswith(f"{__package__}.")]
        overrides = any(name in vars(kind) for kind in theirs for name in ("__call__", "diag", "_gram"))
        if overrides or not (kernel._is_traced and kernel._is_numeric):
            raise ValueError("it is more than a formula of the dot product and the distance")
        given = kernel.get_params(deep=False)
        trial = _with(kernel, _any_gamma(given))._resolved(None, None)
        exact = _record(trial, [])
        free = [name for name, value in given.items() if _can_vary(name, value) and _is_general(trial, [name])]
        free = free if _is_general(trial, free) else []
        if _awaits_data(given) and "gamma" not in free:
            raise ValueError(f"its gamma={given['gamma']!r} is not yet a number")
        return cls(
            type(kernel).__name__,
            {name: given[name] for name in free},
            [f"{name}={value!r}" for name, value in given.items() if name not in free],
            None if _awaits_data(given) else exact,
            _record(trial, free) if free else None,
        )

    def formula(self, pairs: Pairs, xp: Namespace) -> Value | float:
        given = self.get_params()
        is_as_saved = all(isinstance(value, Real) and value == self._saved[name] for name, value in given.items())
        return _replay(self._exact if is_as_saved else self._general, pairs, given)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._saved}

    def _arguments(self) -> dict[str, Any]:
        """Return what makes this kernel again, with its parameters as they are now."""
        given, exact = self.get_params(), self._exact
        if given != self._saved:
            exact = None if _awaits_data(given) else _record(self, [])
        return {"name": self._name, "parameters": given, "fixed": self._fixed, "exact": exact, "general": self._general}

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def _has_same_values(self, other: object) -> bool:
        return (
            isinstance(other, Recorded)
            and (self._general or self._exact) == (other._general or other._exact)
            and self.get_params() == other.get_params()
        )

    __eq__ = _has_same_values

    def _text(self) -> tuple[str, int]:
        arguments = [f"{name}={value!r}" for name, value in self.get_params().items()]
        return f"{self._name}({', '.join(arguments + self._fixed)})", ATOM


def _awaits_data(parameters: Mapping[str, object]) -> bool:
    return isinstance(gamma := parameters.get("gamma"), str) and gamma in ("scale", "auto")


def _any_gamma(parameters: Mapping[str, object]) -> dict[str, Any]:
    """Return a number to try in the place of a gamma that a fit has yet to find."""
    return {"gamma": 0.5} if _awaits_data(parameters) else {}


def _can_vary(name: object, value: object) -> bool:
    """Return whether a parameter is a number, under a name that hides nothing of a kernel's."""
    is_free = isinstance(name, str) and name.isidentifier() and name[0] != "_" and not hasattr(Recorded, name)
    return is_free and (_is_number(value) or _awaits_data({str(name): value}))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _with(kernel: Kernel, parameters: Mapping[str, object]) -> Kernel:
    vars(kernel := copy.copy(kernel)).update(parameters)
    return kernel


def _is_general(kernel: Kernel, names: list[str]) -> bool:
    """Return whether the formula reads these parameters, and only in ways that the tracer can follow."""
    try:
        steps, given = _record(kernel, names), {name: getattr(kernel, name) for name in names}
        values = Program(lambda pairs, xp: _replay(steps, pairs, given)).evaluate(*_PROBES)
    except Exception:  # a user's code may raise anything at a stand-in
        return False
    if any(["parameter", name] not in steps for name in names):  # as when a constructor has worked it in
        return False
    return np.allclose(values, Program(kernel.formula).evaluate(*_PROBES), rtol=1e-10, atol=0, equal_nan=True)


def _record(kernel: Kernel, names: list[str]) -> Steps:
    """Trace a formula, with stand-ins for these parameters."""
    pairs, stand_ins = Pairs(), {name: Value(Node(op.COPY)) for name in names}
    return _steps_of(as_value(_with(kernel, stand_ins).formula(pairs, NAMESPACE)), pairs, stand_ins)


def _steps_of(root: Value, pairs: Pairs, stand_ins: dict[str, Value]) -> Steps:
    leaves = {pairs.dot.node: ["dot"], pairs.squared_distance.node: ["squared_distance"]}
    leaves |= {value.node: ["parameter", name] for name, value in stand_ins.items()}
    steps: Steps = []
    places: dict[Node, int] = {}

    def operand(value: Value) -> object:
        if (node := value.node) is None:
            return float(value.shift)
        if node not in places:
            steps.append(leaves.get(node) or [_NAMES[node.operation], *map(operand, node.operands)])
            places[node] = len(steps) - 1
        return [places[node], float(value.scale), float(value.shift)]

    steps.append(["copy", operand(root)])
    return steps


def _power(base: Value, exponent: Value) -> Value:
    """Raise to a power. `**` alone would turn a constant base into a chain of rounded products."""
    return as_value(np.power(base.shift, exponent.shift)) if base.node is exponent.node is None else base**exponent


def _replay(steps: Steps | None, pairs: Pairs, parameters: Mapping[str, Value | float]) -> Value:
    """Run a program on the tracer, and trust nothing in it."""
    if not (isinstance(steps, list) and 0 < len(steps) <= _MOST_STEPS):
        raise ValueError(_LENGTH)
    results: list[Value] = []

    def value(operand: object) -> Value:
        match operand:
            case float():
                return as_value(operand)
            case [int(place), float(scale), float(shift)] if 0 <= place < len(results):
                return results[place] * scale + shift
        raise ValueError(f"step {len(results)} of a kernel's program has a bad operand")

    for step in steps:
        match step:
            case ["dot" | "squared_distance" as name]:
                results.append(pairs.dot if name == "dot" else pairs.squared_distance)
            case ["parameter", str(name)] if name in parameters:
                results.append(as_value(parameters[name]))
            case [str(name), *operands] if name in _OPERATIONS and len(operands) == _OPERATIONS[name][1]:
                results.append(_OPERATIONS[name][2](*map(value, operands)))
            case _:
                raise ValueError(f"step {len(results)} of a kernel's program is not a known operation")
    return results[-1]
