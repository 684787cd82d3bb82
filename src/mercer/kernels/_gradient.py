"""The derivatives of a weighted sum of kernel values, without an array for each parameter."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mercer._formula import interpreter as op
from mercer._formula.derivatives import differentiate
from mercer._formula.program import Program
from mercer._formula.trace import NAMESPACE, Node, Pairs, Value, as_value
from mercer._gram.computed import ComputedGram
from mercer._points.metrics import EUCLIDEAN
from mercer._points.statistics import column_medians, sample_rows
from mercer._points.validation import to_dense
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index, Matrix
from mercer.kernels._namespace import Namespace

#: Correctness: a squared distance below this share of the squared lengths would lose too many digits in a product.
_CLOSE = 1e-4
#: Memory: the differences that are held at a time.
_DIFFERENCES = 2**18


@dataclass
class KernelGradient:
    """Derivatives of sum_ij weight[i, j] k(X[i], Z[j]).

    `parameters` has them by the logarithm of each tunable parameter. `rows` has them by the
    entries of X, with Z held still, or is None if the kernel has no such derivative. For a
    kernel of a distance, `stretch` has them by the logarithm of a factor on each feature of X and Z.
    """

    rows: Floats | float | None
    parameters: dict[str, float | Floats] = field(default_factory=dict)
    stretch: Floats | float = 0.0

    def under(self, name: str) -> Self:
        """Name the parameters as those of the part `name`."""
        return type(self)(self.rows, {f"{name}__{key}": value for key, value in self.parameters.items()})

    def __add__(self, other: Self) -> Self:
        rows = None if self.rows is None or other.rows is None else self.rows + other.rows
        return type(self)(rows, self.parameters | other.parameters)


def distance_matrix(X: Matrix, Z: Matrix, metric: int = EUCLIDEAN) -> Floats:
    """Return the matrix of a metric's distances, with the care that kernel values get. The Euclidean are squared."""
    rows, columns = np.arange(X.shape[0]), np.arange(Z.shape[0])
    gram = ComputedGram.over(Program(lambda pairs, xp: pairs.squared_distance), X, rows, False, metric=metric)
    return gram.cross(Z, columns).block(columns, rows).T


class Distances:
    """The squared distances between the rows of X and Z, and derivatives through them.

    Products serve most pairs. Those that are close, for how far they lie from the origin, use their differences.
    """

    def __init__(self, X: Matrix, Z: Matrix) -> None:
        self.X, self.Z = (to_dense(side).astype(float, copy=False) for side in (X, Z))
        origin = column_medians(sample_rows(self.Z, np.arange(len(self.Z))))
        self.left, self.right = self.X - origin, self.Z - origin
        lengths = np.add.outer(*(np.einsum("ij,ij->i", side, side) for side in (self.left, self.right)))
        self.squared = lengths + (-2 * self.left) @ self.right.T
        lengths *= _CLOSE
        self.close = np.divmod(np.flatnonzero(self.squared < lengths), len(self.Z))
        for rows, columns, differences in self._close_pairs():
            self.squared[rows, columns] = np.einsum("ij,ij->i", differences, differences)

    def _close_pairs(self) -> Iterator[tuple[Index, Index, Floats]]:
        step = _DIFFERENCES // self.X.shape[1] + 1
        for start in range(0, len(self.close[0]), step):
            check_cancelled()
            rows, columns = (places[start : start + step] for places in self.close)
            yield rows, columns, self.X[rows] - self.Z[columns]

    def gradient(self, weight: Floats) -> KernelGradient:
        """Differentiate sum_ij weight[i, j] |X[i] - Z[j]|^2."""
        far = weight.copy()
        far[self.close] = 0
        pull = far @ self.right
        by_rows = far.sum(axis=1)[:, None] * self.left - pull
        stretch = ((by_rows - pull) * self.left).sum(axis=0) + far.sum(axis=0) @ self.right**2
        for rows, columns, differences in self._close_pairs():
            terms = weight[rows, columns, None] * differences
            first = np.flatnonzero(np.diff(rows, prepend=-1))
            by_rows[rows[first]] += np.add.reduceat(terms, first)
            stretch += np.einsum("ij,ij->j", terms, differences)
        return KernelGradient(2 * by_rows, stretch=2 * stretch)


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
    X, Z = (side.astype(float, copy=False) for side in (X, Z))
    distances = functools.cache(lambda: Distances(X, Z))
    given |= {dot: lambda: to_dense(X @ Z.T), distance: lambda: distances().squared}
    adjoints = differentiate(root, given, lambda node: given[node]())[1](weight)
    gradient = distances().gradient(adjoints[distance]) if distance in adjoints else KernelGradient(0.0)
    if dot in adjoints:
        gradient.rows += adjoints[dot] @ Z
    gradient.parameters = {name: parameters[name] * adjoints.get(node, 0.0) for name, node in leaves.items()}
    return gradient
