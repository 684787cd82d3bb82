"""Reverse-mode derivatives of a traced formula, by its dot products, its distances and its parameters."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from mercer._formula import interpreter as op
from mercer._formula.trace import OPERATIONS, Node, Value
from mercer._runtime.types import Floats

#: The derivative by each operand, from the result and the operands.
_RULES: dict[int, tuple[Callable[..., Floats | float], ...]] = {
    op.EXP: (lambda out, x: out,),
    op.TANH: (lambda out, x: 1 - out**2,),
    op.SQRT: (lambda out, x: 0.5 / out,),
    op.ABS: (lambda out, x: np.sign(x),),
    op.LOG: (lambda out, x: 1 / x,),
    op.SIN: (lambda out, x: np.cos(x),),
    op.COS: (lambda out, x: -np.sin(x),),
    op.ADD: (lambda out, x, y: 1.0, lambda out, x, y: 1.0),
    op.MULTIPLY: (lambda out, x, y: y, lambda out, x, y: x),
    op.DIVIDE: (lambda out, x, y: 1 / y, lambda out, x, y: -out / y),
    op.MAXIMUM: (lambda out, x, y: x >= y, lambda out, x, y: x < y),
    op.MINIMUM: (lambda out, x, y: x <= y, lambda out, x, y: x > y),
    op.POWER: (lambda out, x, y: y * x ** (y - 1), lambda out, x, y: out * np.log(x)),
}


def differentiate(
    root: Value, leaves: Container[Node], value_of: Callable[[Node], Floats | float]
) -> tuple[Any, Callable[[Floats], dict[Node, Any]]]:
    """Return `root`, and the way from weights to the derivative of sum(weight * root) by each leaf that it depends on.

    Where that is undefined, as for a square root at distance 0, it counts as 0.
    """
    results: dict[Node, Floats | float] = {}
    operands: dict[Node, list[Floats | float]] = {}

    def evaluate(value: Value) -> Floats | float:
        if (node := value.node) is None:
            return value.shift
        if node in leaves and node not in results:
            results[node] = value_of(node)
        elif node not in results:
            operands[node] = [evaluate(operand) for operand in node.operands]
            results[node] = OPERATIONS[node.operation][0](*operands[node])
        return results[node] if (value.scale, value.shift) == (1, 0) else results[node] * value.scale + value.shift

    def send(value: Value, adjoint: Any, adjoints: dict[Node, Any]) -> None:
        if value.node is not None:
            adjoint = adjoint if value.scale == 1 else adjoint * value.scale
            if isinstance(adjoint, np.ndarray) and not np.shape(results[value.node]):
                adjoint = adjoint.sum()
            adjoints[value.node] = adjoints[value.node] + adjoint if value.node in adjoints else adjoint

    def pull_back(weight: Floats) -> dict[Node, Any]:
        adjoints: dict[Node, Any] = {}
        with np.errstate(all="ignore"):
            send(root, weight, adjoints)
            for node in reversed(operands):
                for operand, rule in zip(node.operands, _RULES[node.operation], strict=True):
                    if operand.node is not None:
                        adjoint = adjoints[node] * rule(results[node], *operands[node])
                        singular = node.operation in (op.SQRT, op.POWER, op.LOG)
                        send(operand, np.where(np.isfinite(adjoint), adjoint, 0.0) if singular else adjoint, adjoints)
                del adjoints[node]
        return adjoints

    with np.errstate(all="ignore"):
        return evaluate(root), pull_back
