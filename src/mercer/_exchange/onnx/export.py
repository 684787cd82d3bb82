"""Models as ONNX graphs of ordinary operators. ONNX's own SVM operators would round everything to float32."""

import numpy as np

from mercer._estimators.base import Estimator
from mercer._estimators.regression.expansion import ExpansionRegressor
from mercer._estimators.svm.classifier import KernelClassifier
from mercer._estimators.svm.novelty import SVDD, OneClassSVM
from mercer._exchange.libsvm import metadata_of
from mercer._exchange.onnx.graph import Graph, Node
from mercer._exchange.onnx.kernels import kernel_values
from mercer._points.validation import to_dense
from mercer._runtime.types import Array
from mercer._tabular.encoders import Category, Encoder, Number, Pairs
from mercer._tabular.model import TableModel
from mercer._training.multiclass import OneVsOne, Scheme
from mercer.kernels import Linear

_MOST_VALUES = 2**28


def to_onnx(model: Estimator | TableModel) -> bytes:
    """Return a fitted estimator as an ONNX file, or a command-line model with its preprocessing."""
    graph, table = Graph(), model if isinstance(model, TableModel) else None
    estimator: Estimator = table.estimator_ if table else vars(model).get("best_estimator_", model)
    estimator._check_fitted()
    if table:
        X = graph("Concat", *(_encoded(graph, encoder) for encoder in table._encoders), axis=1)
    else:
        X = graph.input("X", np.float64, getattr(estimator, "n_features_in_", 0))
    values, shape = _outputs(graph, X, estimator)
    if hasattr(estimator, "classes_"):
        classes = np.asarray((table or estimator).classes_)
        _classify(graph, values, estimator, classes.astype(str) if classes.dtype.kind not in "biuf" else classes)
    elif isinstance(estimator, OneClassSVM | SVDD):
        scores = values.reshape(-1)
        graph.output("label", graph("Where", graph("Greater", scores, 0), np.int64(1), np.int64(-1)), np.int64)
        graph.output("scores", scores, np.float64)
    else:
        graph.output("prediction", values.reshape(-1, *shape), np.float64, *shape)
    return graph.serialised()


def _encoded(graph: Graph, encoder: Encoder) -> Node:
    if isinstance(encoder, Number):
        values = graph.input(encoder.name, np.float64).reshape(-1, 1)
        present = graph("Equal", values, values)
        scaled = (graph("Where", present, values, encoder.fill) - encoder.center) / encoder.scale
        return graph("Concat", scaled, graph("Not", present).real(), axis=1) if encoder.marks_missing else scaled
    if isinstance(encoder, Category):
        return graph(
            "Equal", graph.input(encoder.name, object).reshape(-1, 1), np.array(encoder.categories, object)
        ).real()
    if isinstance(encoder, Pairs) and encoder.indices[-1] < _MOST_VALUES:
        X = graph.input("X", np.float64, int(encoder.indices[-1]) + 1 - encoder.base)
        return X.take(encoder.indices - encoder.base) / encoder.scales
    raise ValueError(
        f"ONNX cannot encode the column {encoder.name!r}. Export the model of the encoded rows, with --encoded."
    )


def _outputs(graph: Graph, X: Node, model: Estimator) -> tuple[Node, tuple[int, ...]]:
    """Return the model's outputs as columns, and the shape of one row's."""
    if not hasattr(model, "function_"):
        return X @ np.atleast_2d(to_dense(model.coef_)).T + np.asarray(model.intercept_, float), ()
    function, intercept = model.function_, np.asarray(model.intercept_, float)
    kernel, shape = function.kernel, function.coef.shape[1:]
    if isinstance(model, ExpansionRegressor):
        model._check_kernel_unchanged()
    if not kernel._has_points or len(getattr(function.centers, "shape", ())) != 2:
        raise ValueError(f"ONNX export cannot compute the kernel {kernel!r}, whose samples are not rows of numbers.")
    if isinstance(kernel, Linear) and not isinstance(model, SVDD):
        return X @ function._linear_weights().toarray().T + intercept, shape
    if function.coef.shape[0] * (function.centers.shape[1] + len(function._sums)) > _MOST_VALUES:
        raise ValueError("The model is over the 2 GB that an ONNX file can hold. Compress it first.")
    centers, coef = function.centers, function._table.toarray()
    if not len(coef):
        return X.zeros(coef.shape[1]) + intercept, shape
    # A compressed ball's coefficients no longer sum to 1, so another origin would change more than a constant.
    is_ball = isinstance(model, SVDD)
    may_centre = not is_ball or function.approximation_error is None
    values = kernel_values(kernel, X, centers, may_centre)
    sums = (values.pairs + X.zeros(len(coef))) @ coef
    if is_ball:
        return sums * 2 - values.own() + (model._constant if may_centre else intercept), shape
    if terms := values.centering_terms:
        sums = sums + terms[0] * function._sums + terms[1] @ coef
    return sums + intercept, shape


def _classify(graph: Graph, values: Node, model: Estimator, classes: Array) -> None:
    scheme, count = getattr(model, "_scheme", None), len(classes)
    has_weight = scheme.has_weight if scheme else model._has_weight
    tie_order = metadata_of(model).tie_order
    order = np.arange(count) if tie_order is None else tie_order
    if count == 2:
        scores = values.reshape(-1)
        ties_go_up = order[1] if scheme or tie_order is not None else False
        winner = graph(
            "Where", graph("GreaterOrEqual" if ties_go_up else "Greater", scores, 0), np.int64(1), np.int64(0)
        )
    else:
        scores = ranking = values
        if isinstance(scheme, OneVsOne):
            incidence = to_dense(scheme.incidence).T
            as_second = scheme.votes(np.zeros((1, len(scheme.first)), bool)).astype(float)
            confidence = values @ incidence
            scores = (
                graph("GreaterOrEqual", values, 0).real() @ incidence
                + as_second
                + confidence / ((graph("Abs", confidence) + 1) * 3)
            )
            ranking = scores if model.break_ties else graph("Greater", values, 0).real() @ incidence + as_second
        elif not has_weight.all():
            lowest = graph("ReduceMin", values.take(np.flatnonzero(has_weight)), np.array([1], np.int64)) - 1
            scores = ranking = graph("Where", has_weight, values, lowest)
        winner = graph("Gather", order.astype(np.int64), graph("ArgMax", ranking.take(order), axis=1, keepdims=0))
    graph.output("label", graph("Gather", classes, winner), classes.dtype)
    graph.output("scores", scores, np.float64, *[count] * (count != 2))
    if isinstance(model, KernelClassifier) and len(model.probA_):
        offsets = model._scheme.offset_sign * model.probB_
        chances = graph("Reciprocal", graph("Exp", graph("Min", values * model.probA_ - offsets, 700)) + 1)
        graph.output("probabilities", _probabilities(graph, chances, model._scheme), np.float64, count)


def _probabilities(graph: Graph, chances: Node, scheme: Scheme) -> Node:
    """Do what the scheme's `probabilities` does."""
    if len(scheme.has_weight) != 2 and not isinstance(scheme, OneVsOne):
        chances = graph("Max", chances, 1e-16) * (scheme.has_weight * 1.0)
        return chances / chances.total()
    wins = graph("Min", graph("Max", chances, 1e-7), 1 - 1e-7)
    if len(scheme.has_weight) == 2:
        return graph("Concat", wins * -1 + 1, wins, axis=1)
    assert isinstance(scheme, OneVsOne)
    count, n_pairs = int(scheme.has_weight.sum()), int(scheme.contested.sum())
    wins = wins.take(np.flatnonzero(scheme.contested))
    places = np.full((count, count), 2 * n_pairs)
    places[np.triu_indices(count, 1)] = np.arange(n_pairs)
    places.T[np.triu_indices(count, 1)] = n_pairs + np.arange(n_pairs)
    square = graph("Concat", wins, wins * -1 + 1, wins.take([0]) * 0, axis=1).take(places)
    system = (square * square).total(1) * np.eye(count) - square * graph("Transpose", square, perm=[0, 2, 1]) + 1
    # The system is positive definite, so Gauss-Jordan elimination needs no pivoting.
    system = graph("Concat", system, system.take([0], 2) * 0 + 1, axis=2)
    for k in range(count):
        row = system.take([k], 1)
        system = system - (system.take([k], 2) - np.eye(count)[:, [k]]) * (row / row.take([k], 2))
    solved = graph("Max", system.take(count, 2), 1e-16)
    return (solved / solved.total()) @ np.eye(len(scheme.has_weight))[scheme.has_weight]
