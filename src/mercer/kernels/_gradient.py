"""The derivatives of a weighted sum of kernel values, without an array for each parameter."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mercer._formula import interpreter as op
from mercer._formula.derivatives import pull_back
from mercer._formula.program import Program
from mercer._formula.trace import NAMESPACE, Node, Pairs, Value, as_value
from mercer._gram.computed import ComputedGram
from mercer._points.validation import to_dense
from mercer._runtime.types import Floats, Matrix
from mercer.kernels._namespace import Namespace


@dataclass
class KernelGradient:
    """Derivatives of sum_ij weight[i, j] k(X[i], Z[j]).

    `parameters` has them by the logarithm of each tunable parameter. `rows` has them by the
    entries of X, with Z held still, or is None if the kernel has no such derivative.
    """

    rows: Floats | float | None
    parameters: dict[str, float | Floats] = field(default_factory=dict)

    def under(self, name: str) -> Self:
        """Name the parameters as those of the part `name`."""
        return type(self)(self.rows, {f"{name}__{key}": value for key, value in self.parameters.items()})

    def __add__(self, other: Self) -> Self:
        rows = None if self.rows is None or other.rows is None else self.rows + other.rows
        return type(self)(rows, self.parameters | other.parameters)


def squared_distances(X: Matrix, Z: Matrix) -> Floats:
    """Return the matrix of squared distances, with the care that kernel values get."""
    rows, columns = np.arange(X.shape[0]), np.arange(Z.shape[0])
    gram = ComputedGram.over(Program(lambda pairs, xp: pairs.squared_distance), X, rows, False)
    return gram.cross(Z, columns).block(columns, rows).T


def by_distance(X: Matrix, Z: Matrix, weight: Floats) -> Floats:
    """Return the derivative of sum_ij weight[i, j] |X[i] - Z[j]|^2 by X."""
    X, origin = to_dense(X), np.median(to_dense(Z[:63]), axis=0)
    return 2 * (weight.sum(axis=1)[:, None] * (X - origin) - weight @ (to_dense(Z) - origin))


def formula_gradient(
    formula: Callable[[dict[str, Value], Pairs, Namespace], Value | float],
    parameters: dict[str, float | Floats],
    X: Matrix,
    Z: Matrix,
    weight: Floats,
) -> KernelGradient:
    """Differentiate a formula, which is called with stand-ins for these parameters."""
    pairs, leaves = Pairs(), {name: Node(op.COPY) for name in parameters}
    root = as_value(formula({name: Value(node) for name, node in leaves.items()}, pairs, NAMESPACE))
    dot, distance = pairs.dot.node, pairs.squared_distance.node
    assert dot
    assert distance
    given: dict[Node, Callable[[], float | Floats]] = {
        leaves[name]: np.float64(value).item for name, value in parameters.items()
    }
    given |= {dot: lambda: to_dense(X @ Z.T), distance: lambda: squared_distances(X, Z)}
    adjoints = pull_back(root, given, weight)
    rows = adjoints[dot] @ Z if dot in adjoints else 0.0
    if distance in adjoints:
        rows = rows + by_distance(X, Z, adjoints[distance])
    return KernelGradient(rows, {name: parameters[name] * adjoints.get(node, 0.0) for name, node in leaves.items()})
