"""scikit-learn's steps from numbers to numbers, and the inverses of those that may transform a target."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import decomposition, feature_selection, preprocessing

from mercer._exchange.onnx.columns import Refusal
from mercer._exchange.onnx.graph import Node
from mercer._exchange.onnx.special import FUNCTIONS, expm1, interpolated, log1p, normal_cdf, normal_quantile
from mercer._runtime.types import Floats

_EPSILON = float(np.finfo(float).eps)
#: How near to an end of the training range `QuantileTransformer` takes a value to be at it.
_BOUND = 1e-7


def _floats(values: object) -> Floats:
    return np.asarray(values, float)


def _affine(step: Any) -> tuple[Floats, Floats]:
    """Return the centre and the scale of a scaler that subtracts one and divides by the other."""
    match step:
        case preprocessing.StandardScaler():
            center, scale = step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1
        case preprocessing.RobustScaler():
            center, scale = step.center_ if step.with_centering else 0, step.scale_ if step.with_scaling else 1
        case _:
            center, scale = 0, step.scale_
    return _floats(center), _floats(scale)


def _scaled(step: Any, X: Node) -> Node:
    center, scale = _affine(step)
    scaled = (X - center) / scale
    return scaled.clip(-1, 1) if getattr(step, "clip", False) else scaled


def _unscaled(step: Any, X: Node) -> Node:
    center, scale = _affine(step)
    return X * scale + center


def _in_range(step: Any, X: Node) -> Node:
    scaled = X * _floats(step.scale_) + _floats(step.min_)
    return scaled.clip(*step.feature_range) if step.clip else scaled


def _normalized(step: Any, X: Node) -> Node:
    sizes = X.graph("Abs", X)
    match step.norm:
        case "l1":
            norms = sizes.total()
        case "l2":
            norms = X.graph("Sqrt", (X * X).total())
        case _:
            norms = (sizes * -1).least() * -1
    return X / X.graph("Where", X.graph("Less", norms, 10 * _EPSILON), 1, norms)


def _function(function: Callable[..., object] | None, arguments: object, X: Node) -> Node:
    if function is not None and (arguments or not isinstance(function, np.ufunc) or function not in FUNCTIONS):
        raise Refusal(f"calls the function {getattr(function, '__name__', function)}, which ONNX does not have")
    return X if function is None else FUNCTIONS[function](X)


def _box_cox(logarithms: Node, powers: Floats) -> Node:
    is_zero = np.abs(powers) < _EPSILON
    return logarithms.graph("Where", is_zero, logarithms, expm1(logarithms * powers) / np.where(is_zero, 1, powers))


def _logarithm_of_inverse(X: Node, powers: Floats) -> Node:
    is_zero = np.abs(powers) < _EPSILON
    return X.graph("Where", is_zero, X, log1p(X * powers) / np.where(is_zero, 1, powers))


def _by_sign(half: Callable[[Node, Floats], Node], X: Node, powers: Floats) -> Node:
    """Apply one half of Yeo and Johnson's function to the positive values, and its mirror image to the others."""
    sizes = X.graph("Abs", X)
    return X.graph("Where", X.graph("Less", X, 0), half(sizes, 2 - powers) * -1, half(sizes, powers))


def _powered(step: Any, X: Node) -> Node:
    if step.method == "box-cox":
        X = _box_cox(X.graph("Log", X), _floats(step.lambdas_))
    else:
        X = _by_sign(lambda sizes, powers: _box_cox(log1p(sizes), powers), X, _floats(step.lambdas_))
    return _scaled(step._scaler, X) if step.standardize else X


def _unpowered(step: Any, X: Node) -> Node:
    X = _unscaled(step._scaler, X) if step.standardize else X
    if step.method == "box-cox":
        return X.graph("Exp", _logarithm_of_inverse(X, _floats(step.lambdas_)))
    return _by_sign(lambda sizes, powers: expm1(_logarithm_of_inverse(sizes, powers)), X, _floats(step.lambdas_))


def _by_column(X: Node, tables: Any, work: Callable[[Node, Floats], Node]) -> Node:
    return X.graph("Concat", *(work(X.take([j]), _floats(each)) for j, each in enumerate(tables)), axis=1)


def _ranked(step: Any, X: Node) -> Node:
    graph, ranks, is_normal = X.graph, _floats(step.references_), step.output_distribution == "normal"

    def rank(x: Node, quantiles: Floats) -> Node:
        """Take the mean of both ends of a run of equal quantiles, unless it is the first run or the last."""
        middle = (interpolated(x, quantiles, ranks) - interpolated(x * -1, -quantiles[::-1], -ranks[::-1])) * 0.5
        is_top = graph("Greater", x + _BOUND, quantiles[-1]) if is_normal else graph("Equal", x, quantiles[-1])
        is_bottom = graph("Less", x - _BOUND, quantiles[0]) if is_normal else graph("Equal", x, quantiles[0])
        return graph("Where", is_bottom, 0, graph("Where", is_top, 1, middle))

    shares = _by_column(X, step.quantiles_.T, rank)
    return normal_quantile(shares, _BOUND - _EPSILON) if is_normal else shares


def _unranked(step: Any, X: Node) -> Node:
    graph, ranks = X.graph, _floats(step.references_)
    if step.output_distribution == "normal":
        X = normal_cdf(X)
        X = graph("Where", graph("Less", X, _BOUND), 0, graph("Where", graph("Greater", X + _BOUND, 1), 1, X))
    return _by_column(X, step.quantiles_.T, lambda x, quantiles: interpolated(x, ranks, quantiles))


def _binned(step: Any, X: Node) -> Node:
    def place(x: Node, edges: Floats) -> Node:
        bins = X.graph("GreaterOrEqual", x, np.append(-math.inf, edges[1:-1])).real().total() - 1
        return bins if step.encode == "ordinal" else X.graph("Equal", bins, np.arange(len(edges) - 1.0)).real()

    return _by_column(X, step.bin_edges_, place)


def _products(step: Any, X: Node) -> Node:
    """Multiply the factors of each term, of which those past its degree are a column of ones."""
    powers = step.powers_
    factors = np.full((max(powers.sum(axis=1).max(), 1), len(powers)), powers.shape[1])
    for term, row in enumerate(powers):
        factors[: row.sum(), term] = np.repeat(np.arange(len(row)), row)
    return functools.reduce(Node.__mul__, map(X.graph("Concat", X, X.zeros(1) + 1, axis=1).take, factors))


def _projected(step: Any, X: Node) -> Node:
    axes = _floats(step.components_).T
    if step.whiten:
        axes = axes / np.maximum(np.sqrt(step.explained_variance_), np.finfo(step.explained_variance_.dtype).eps)
    return (X - _floats(step.mean_)) @ axes


TRANSFORMS: dict[type, Callable[[Any, Node], Node]] = {
    preprocessing.StandardScaler: _scaled,
    preprocessing.RobustScaler: _scaled,
    preprocessing.MaxAbsScaler: _scaled,
    preprocessing.MinMaxScaler: _in_range,
    preprocessing.Normalizer: _normalized,
    preprocessing.Binarizer: lambda step, X: X.graph("Greater", X, float(step.threshold)).real(),
    preprocessing.FunctionTransformer: lambda step, X: _function(step.func, step.kw_args, X),
    preprocessing.PowerTransformer: _powered,
    preprocessing.QuantileTransformer: _ranked,
    preprocessing.KBinsDiscretizer: _binned,
    preprocessing.PolynomialFeatures: _products,
    decomposition.PCA: _projected,
    decomposition.TruncatedSVD: lambda step, X: X @ _floats(step.components_).T,
}
INVERSES: dict[type, Callable[[Any, Node], Node]] = {
    preprocessing.StandardScaler: _unscaled,
    preprocessing.RobustScaler: _unscaled,
    preprocessing.MaxAbsScaler: _unscaled,
    preprocessing.MinMaxScaler: lambda step, X: (X - _floats(step.min_)) / _floats(step.scale_),
    preprocessing.FunctionTransformer: lambda step, X: _function(step.inverse_func, step.inv_kw_args, X),
    preprocessing.PowerTransformer: _unpowered,
    preprocessing.QuantileTransformer: _unranked,
}
SELECTORS = feature_selection.VarianceThreshold, feature_selection.SelectKBest, feature_selection.SelectPercentile
