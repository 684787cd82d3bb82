"""What the automatic model computes from the encoded columns."""

import numpy as np

from mercer._exchange.onnx.estimators import Output, check_centers
from mercer._exchange.onnx.graph import Node
from mercer._exchange.onnx.kernels import kernel_values
from mercer._exchange.onnx.special import interpolated
from mercer._runtime.types import Array
from mercer._tabular.auto.blend import Blend
from mercer._tabular.auto.power import Power
from mercer._tabular.auto.warp import Warp

_REAL = np.dtype(np.float64)


def blend_outputs(blend: Blend, X: Node, classes: Array | None) -> dict[str, Output]:
    """Return the results by name. `classes` are labels to give in place of the blend's own."""
    graph, values = X.graph, X.graph.constant(blend.intercept)
    for warp, function in zip(blend.warps, blend.functions, strict=True):
        check_centers(function.kernel, function.centers, len(blend.intercept))
        values = values + kernel_values(function.kernel, _warped(warp, X), function.centers).pairs @ function.coef
    if blend.power:
        return {"prediction": Output(_inverse(blend.power, values).reshape(-1), _REAL)}
    classes = np.asarray(blend.classes_ if classes is None else classes)
    classes, count = classes if classes.dtype.kind in "biuf" else classes.astype(str), len(classes)
    logits = values * np.array([0.0, 1.0]) if count == 2 else values
    scores = logits + np.asarray(blend.leanings)
    lead = Output((scores @ np.array([[-1.0], [1.0]])).reshape(-1), _REAL) if count == 2 else None
    return {
        "label": Output(graph("Gather", classes, graph("ArgMax", scores, axis=1, keepdims=0)), classes.dtype),
        "scores": lead or Output(scores, _REAL, (count,)),
        "probabilities": Output(graph("Softmax", logits, axis=1), _REAL, (count,)),
    }


def _warped(warp: Warp, X: Node) -> Node:
    parts, straight = [], np.flatnonzero(warp.factors)
    for feature, knots, heights in zip(warp.curved, warp.knots, warp.heights, strict=True):
        x, slopes = X.take([feature]), np.diff(heights) / np.diff(knots)
        below, above = (x - knots[0]).clip(-np.inf, 0), (x - knots[-1]).clip(0, np.inf)
        parts.append(interpolated(x, knots, heights) + below * slopes[0] + above * slopes[-1])
    return X.graph("Concat", *parts, *([X.take(straight) * warp.factors[straight]] if len(straight) else []), axis=1)


def _inverse(power: Power, values: Node) -> Node:
    sizes = values.clip(-np.inf, power.highest) * power.spread + power.center
    if power.exponent == 0:
        sizes = values.graph("Exp", sizes)
    elif power.exponent != 1:
        sizes = values.graph("Pow", (sizes * power.exponent + 1).clip(0, np.inf), 1 / power.exponent)
    return sizes * (power.factor * power.unit) + power.origin
