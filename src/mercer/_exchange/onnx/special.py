"""Functions that ONNX lacks, or that runtimes have only in float32, from the operators that they have in float64."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import special

from mercer._exchange.onnx.graph import Node
from mercer._runtime.types import Floats

#: The degree at which the series below are within 1e-13 of their functions.
_DEGREE = 48


def log1p(x: Node) -> Node:
    """Return log(1 + x). The second term makes up for the rounding of the sum."""
    total = x + 1
    lost = x.graph("Where", x.graph("Less", x.graph("Abs", x), 0.5), (x - (total - 1)) / total, 0)
    return x.graph("Log", total) + lost


def expm1(x: Node) -> Node:
    """Return exp(x) - 1, by its series where the difference would lose digits."""
    series = x * (x * (x * (x * (x / 120 + 1 / 24) + 1 / 6) + 0.5) + 1)
    return x.graph("Where", x.graph("Less", x.graph("Abs", x), 5e-3), series, x.graph("Exp", x) - 1)


def interpolated(x: Node, knots: Floats, values: Floats) -> Node:
    """Do what `numpy.interp` does, for a column. A binary search finds the last knot that is not above each value."""
    graph, size = x.graph, 2 ** len(knots).bit_length()
    padded, place = graph.constant(np.append(knots, np.full(size - len(knots), np.inf))), graph.constant(np.int64(0))
    x = x.clip(knots[0], knots[-1])
    while size := size // 2:
        trial = place + np.int64(size)
        place = graph("Where", graph("GreaterOrEqual", x, graph("Gather", padded, trial)), trial, place)
    widths = np.diff(knots)
    slopes = np.append(np.diff(values) / np.where(widths > 0, widths, np.inf), 0)
    return graph("Gather", values, place) + (x - graph("Gather", padded, place)) * graph("Gather", slopes, place)


def _series(function: Callable[[Floats], Floats], x: Node, low: float, high: float) -> Node:
    """Sum the Chebyshev series of a smooth function, by Clenshaw's recurrence."""
    first, *others = Chebyshev.interpolate(function, _DEGREE, [low, high]).coef
    twice = (x.clip(low, high) - (low + high) / 2) * (4 / (high - low))
    near = far = x.graph.constant(0)
    for coefficient in reversed(others):
        near, far = twice * near - far + coefficient, near
    return twice * near * 0.5 - far + first


def normal_quantile(shares: Node, least: float) -> Node:
    """Return the normal distribution's quantiles, of shares that are first kept this far from 0 and from 1."""
    graph, is_low = shares.graph, shares.graph("Less", shares, 0.5)
    tails = graph("Where", is_low, shares.clip(least, 1), (shares * -1 + 1).clip(1 - (1 - least), 1))
    depths, ends = graph("Sqrt", graph("Log", tails) * -1), np.sqrt(-np.log([0.5, least / 2]))
    below = _series(lambda depths: special.ndtri(np.exp(-(depths**2))), depths, *ends)
    return graph("Where", is_low, below, below * -1)


def normal_cdf(x: Node) -> Node:
    """Return the normal distribution's share below each value."""
    tails = _series(lambda sizes: special.ndtr(-sizes), x.graph("Abs", x), 0, 8.5)
    return x.graph("Where", x.graph("Less", x, 0), tails, tails * -1 + 1)


def _operator(name: str) -> Callable[[Node], Node]:
    return lambda x: x.graph(name, x)


def _odd(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return lambda x: function(x.graph("Abs", x)) * x.graph("Sign", x)


#: NumPy's functions that a `FunctionTransformer` may call.
FUNCTIONS: dict[np.ufunc, Callable[[Node], Node]] = {
    np.absolute: _operator("Abs"),
    np.arcsinh: _odd(lambda x: log1p(x + x * x / (x.graph("Sqrt", x * x + 1) + 1))),
    np.cbrt: _odd(lambda x: x.graph("Pow", x, 1 / 3)),
    np.cos: lambda x: x.graph.cos(x),
    np.exp: _operator("Exp"),
    np.exp2: lambda x: x.graph("Exp", x * math.log(2)),
    np.expm1: expm1,
    np.log: _operator("Log"),
    np.log10: lambda x: x.graph("Log", x) / math.log(10),
    np.log1p: log1p,
    np.log2: lambda x: x.graph("Log", x) / math.log(2),
    np.negative: _operator("Neg"),
    np.reciprocal: _operator("Reciprocal"),
    np.sin: _operator("Sin"),
    np.sinh: lambda x: (expm1(x) - expm1(x * -1)) * 0.5,
    np.sqrt: _operator("Sqrt"),
    np.square: lambda x: x * x,
    np.tanh: _operator("Tanh"),
}
