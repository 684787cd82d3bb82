"""The kernel matrix of a few fixed rows, as a function of the kernel's parameters.

Tuning a kernel on a few rows is nearly all Python. So the whole kernel is traced once, with stand-ins for its
parameters, and the rows' differences and products are kept.
"""

import copy
from collections.abc import Callable, Collection
from typing import Self, TypeAlias

import numpy as np

from mercer._formula import interpreter as op
from mercer._formula.derivatives import differentiate
from mercer._formula.trace import NAMESPACE, Node, Pairs, Value, as_value
from mercer._runtime.types import Floats, Samples
from mercer.kernels._base import Kernel, Power, Product, Sum
from mercer.kernels._distance import White
from mercer.kernels._scaled import Stationary

#: By name, with those of the parts as `k1__gamma` and so on.
Parameters: TypeAlias = dict[str, Floats]
#: Speed and memory: the most rows, and the most differences between their values.
_MOST_ROWS, _MOST_DIFFERENCES = 320, 2**20


class _NoFormulaError(Exception):
    """Some part of a kernel is no formula of the dot product and the distance."""


class KernelOnPoints:
    """A kernel on the rows `X`, in which the parameters named `free` vary."""

    def __init__(self, kernel: Kernel, X: Floats, free: Collection[str]) -> None:
        self._X, self._free, self._pairs = X, free, Pairs()
        self._squares = np.square(X[:, None] - X)
        self._stand_ins: dict[str, Node] = {}
        #: The distances between stretched rows: the name of each one's scales, and the power of those in a square.
        self._stretches: dict[Node, tuple[str, float]] = {}
        self._fixed: dict[Node, Floats] = {}
        self._root = as_value(self._trace(kernel, ""))
        self._fix(self._pairs.dot, X @ X.T)
        self._fix(self._pairs.squared_distance, self._squares.sum(axis=2))

    @classmethod
    def of(cls, kernel: Kernel, X: Samples, free: Collection[str]) -> Self | None:
        """Return the kernel on these rows, if they are few and dense and it is one formula."""
        if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f"):
            return None
        if len(X) > _MOST_ROWS or len(X) * X.size > _MOST_DIFFERENCES:
            return None
        try:
            with np.errstate(all="ignore"):
                return cls(kernel, X.astype(np.float64), free)
        except _NoFormulaError:
            return None

    def _fix(self, leaf: Value, values: Floats) -> Value:
        assert leaf.node
        self._fixed[leaf.node] = values
        return leaf

    def _trace(self, kernel: Kernel, prefix: str) -> Value | float:
        if isinstance(kernel, Sum | Product | Power):
            parts = (self._trace(part, f"{prefix}{name}__") for name, part in kernel._parts().items())
            return as_value(kernel._combine()(*parts))
        pairs, names = self._pairs, [name for name in kernel.get_params(deep=False) if prefix + name in self._free]
        if isinstance(kernel, Stationary) and kernel._is_stretched:
            (name, power), pairs = kernel._scale(), Pairs()
            factors, kernel = kernel._factors(self._X), kernel._at_unit_scale()
            if name in names and (node := pairs.squared_distance.node):
                self._stretches[node] = prefix + name, 2 * power
                names.remove(name)
            else:
                self._fix(pairs.squared_distance, self._squares @ factors**2)
        if not (kernel._is_traced or isinstance(kernel, White)):
            raise _NoFormulaError
        kernel = copy.copy(kernel)
        vars(kernel).update({name: Value(self._stand_ins.setdefault(prefix + name, Node(op.COPY))) for name in names})
        if isinstance(kernel, White):
            return self._fix(Value(Node(op.COPY)), np.eye(len(self._X))) * kernel.noise
        return kernel.formula(pairs, NAMESPACE)

    def at(self, parameters: Parameters) -> tuple[Floats, Callable[[Floats], Parameters]]:
        """Return the matrix, and the way from weights to the derivatives of its weighted sum by each logarithm."""
        squares, shape = self._squares.reshape(-1, self._X.shape[1]), self._squares.shape[:2]
        factors = {node: parameters[name] ** power for node, (name, power) in self._stretches.items()}
        given = self._fixed | {node: parameters[name] for name, node in self._stand_ins.items()}
        given |= {node: (squares @ each).reshape(shape) for node, each in factors.items()}
        values, pull_back = differentiate(self._root, given.keys(), given.__getitem__)

        def gradient(weight: Floats) -> Parameters:
            adjoints = pull_back(weight)
            result = {name: parameters[name] * adjoints.get(node, 0.0) for name, node in self._stand_ins.items()}
            for node, (name, power) in self._stretches.items():
                result[name] = power * factors[node] * (adjoints[node].ravel() @ squares if node in adjoints else 0)
            return result

        return values if np.ndim(values) else np.full(shape, values), gradient
