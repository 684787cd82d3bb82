"""A traced formula as a list of instructions, and what can be read off it."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from mercer._formula import interpreter as op
from mercer._formula.trace import NAMESPACE, OPERATIONS, Node, Pairs, Value, as_value
from mercer._runtime.types import Floats, Index


class Program:
    """Instructions that turn tile 0, the dot products about the origin, into kernel values.

    Attributes
    ----------
    code : ndarray of shape (n_instructions, 4)
        The operation, the tile it writes, and the two it reads. The last writes the result.
    constants : ndarray of shape (n_instructions, 2)
        The scale and shift of each first operand.
    slope : float or None
        The c for which the kernel is c x'z plus a function of the distance, if there is one.
    linear : bool
        Whether the kernel is c x'z plus a constant.
    """

    def __init__(self, formula: Callable[[Pairs, SimpleNamespace], object]) -> None:
        root = as_value(formula(Pairs(), NAMESPACE))
        self._steps: list[tuple[int, int, int, float, float]] = []  # step k makes result k + 1
        self._results: dict[Node | None, int] = {None: 0}
        self._slopes: list[float | None] = [0.0]
        self._plain(root)
        self.slope = self._slopes[-1]
        operations = [step[0] for step in self._steps]
        self.linear = self.slope is not None and set(operations) <= {op.DOT, op.COPY, op.ADD}
        self.uses_distance = op.DISTANCE in operations
        self.nanoseconds = sum(OPERATIONS[name][1] if name in OPERATIONS else 0.1 for name in operations)
        self.constants = np.array([step[3:] for step in self._steps])
        self._last_read = {result: k for k, step in enumerate(self._steps) for result in step[1:3]}
        self.code = self._allocate()

    def _plain(self, value: Value) -> int:
        """Return the result that holds `value` itself, scale and shift applied."""
        if value.node is not None and (value.scale, value.shift) == (1, 0):
            return self._visit(value.node)
        return self._emit(op.COPY, value)

    def _visit(self, node: Node | None) -> int:
        if node is not None and node not in self._results:
            self._results[node] = self._emit(node.operation, *node.operands)
        return self._results[node]

    def _emit(self, operation: int, first: Value | None = None, second: Value | None = None) -> int:
        first = as_value(0) if first is None else first
        a = self._visit(first.node)
        b = a if second is None else self._plain(second)
        self._steps.append((operation, a, b, first.scale, first.shift))
        left, right = self._slopes[a], 0.0 if second is None else self._slopes[b]
        if operation in (op.COPY, op.ADD) and left is not None and right is not None:
            self._slopes.append(first.scale * left + right)
        else:
            self._slopes.append(float(operation == op.DOT) if left == right == 0 else None)
        return len(self._steps)

    def _allocate(self) -> Index:
        """Give each result a tile, reusing those that are no longer read."""
        tiles, code = [0], []
        for k, (operation, a, b, _, _) in enumerate(self._steps):
            busy = {tile for result, tile in enumerate(tiles) if self._last_read.get(result, 0) > k}
            tiles.append(min(set(range(len(busy) + 1)) - busy))
            code.append((operation, tiles[-1], tiles[a], tiles[b]))
        return np.array(code, np.intp)

    def evaluate(self, dot: Floats, squared_distance: Floats) -> Floats:
        """Run the instructions with NumPy, for a diagonal or a few probes."""
        zero = np.zeros(np.broadcast(dot, squared_distance).shape)
        with np.errstate(all="ignore"):
            return self.run(lambda: zero + dot, lambda: zero + squared_distance, zero, np)

    def run(self, dot: Callable[[], Any], squared_distance: Callable[[], Any], zero: Any, library: object) -> Any:
        """Run the instructions on the arrays of NumPy or PyTorch, whose functions have the same names."""
        results = {0: zero}
        for k, (operation, a, b, scale, shift) in enumerate(self._steps):
            if operation in (op.DOT, op.DISTANCE):
                results[k + 1] = dot() if operation == op.DOT else squared_distance()
            else:
                function = OPERATIONS[operation][0]
                first = results[a] if scale == 1 else results[a] * float(scale)
                operands = (first + float(shift) if shift else first, results[b])[: function.nin]
                results[k + 1] = getattr(library, function.__name__.replace("power", "pow"))(*operands)
            for spent in {a, b} - {0}:
                if self._last_read[spent] == k:
                    del results[spent]
        return results[len(self._steps)]
