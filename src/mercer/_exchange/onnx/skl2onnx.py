"""Our estimators as operators of skl2onnx, with the outputs and the options of their namesakes in scikit-learn.

`_estimators/skl2onnx_support.py` registers them. Our part of the graph computes in float64, whatever its input's type.
"""

from typing import Any

import numpy as np
from skl2onnx._parse import _apply_zipmap, _parse_sklearn_classifier, _parse_sklearn_simple_model
from skl2onnx.common import data_types as types
from sklearn.base import is_classifier, is_outlier_detector

from mercer._estimators.base import Estimator
from mercer._exchange.onnx.estimators import outputs_of
from mercer._exchange.onnx.graph import Graph, Node

#: The first with comparisons, and with maxima in float64.
_LEAST_OPSET = 12


def parse(scope: Any, model: Estimator, inputs: list[Any]) -> Any:
    """Declare a model's operator. As with scikit-learn's `SVC`, only probabilities become maps."""
    model._check_fitted()
    options = scope.get_options(model, {"zipmap": True})
    if is_classifier(model) and (not options["zipmap"] or options.get("output_class_labels")):
        return _parse_sklearn_classifier(scope, model, inputs)
    outputs = _parse_sklearn_simple_model(scope, model, inputs)
    if not hasattr(model, "predict_proba"):
        return outputs
    cast = scope.declare_local_operator("SklearnCast")  # since maps hold only float32
    cast.inputs = [outputs[1]]
    cast.outputs.append(scope.declare_local_variable("single", types.FloatTensorType([None, len(model.classes_)])))
    return _apply_zipmap(options["zipmap"], scope, model, cast.outputs[0].type, [outputs[0], cast.outputs[0]])


def _is_double(operator: Any) -> bool:
    return any(isinstance(each.type, types.DoubleTensorType) for each in operator.inputs)


def set_shapes(operator: Any) -> None:
    """Give the outputs their types, once those of the inputs are known."""
    model, real = operator.raw_operator, types.DoubleTensorType if _is_double(operator) else types.FloatTensorType
    if is_classifier(model):
        label = types.Int64TensorType if model.classes_.dtype.kind in "biuf" else types.StringTensorType
        kinds = [label([None]), real([None, len(model.classes_)])]
    elif is_outlier_detector(model):
        kinds = [types.Int64TensorType([None, 1]), real([None, 1])]
    elif hasattr(model, "transform"):
        kinds = [real([None, model._n_features_out])]
    else:
        kinds = [real([None, np.size(vars(model).get("best_estimator_", model).intercept_)])]
    for variable, kind in zip(operator.outputs, kinds, strict=True):
        variable.type = kind


def convert(scope: Any, operator: Any, container: Any) -> None:
    """Add a model's nodes."""
    model, name = operator.raw_operator, type(operator.raw_operator).__name__
    if container.target_opset < _LEAST_OPSET:
        raise ValueError(f"{name} needs a target_opset of at least {_LEAST_OPSET}, not {container.target_opset}.")
    if any(isinstance(each.type, types.StringTensorType) for each in operator.inputs):
        raise ValueError(f"In ONNX, {name} takes numbers, not text.")
    graph = Graph(scope.get_unique_variable_name("mercer") + "/", container.target_opset)
    X = graph("Concat", *(Node(graph, each.full_name).real().as_columns() for each in operator.inputs), axis=1)
    real, outputs = np.float64 if _is_double(operator) else np.float32, outputs_of(model, X)
    if is_classifier(model):
        is_raw = container.get_options(model, {"raw_scores": False})["raw_scores"] or "probabilities" not in outputs
        label, values = outputs["label"], outputs["scores" if is_raw else "probabilities"]
        table = values.node if values.shape else values.node.as_columns() * np.array([-1.0, 1.0])
        results = [label.node.cast(np.int64) if label.dtype.kind in "biuf" else label.node, table.cast(real)]
    else:
        results = [
            (each.node if key == "label" else each.node.cast(real)).as_columns() for key, each in outputs.items()
        ]
    for result, variable in zip(results, operator.outputs, strict=True):
        graph.name(result, variable.full_name)
    nodes, constants = graph.contents()
    container.initializers.extend(constants)
    for node in nodes:
        attributes = {each.name: graph.onnx.helper.get_attribute_value(each) for each in node.attribute}
        container.add_node(node.op_type, [*node.input], [*node.output], name=node.output[0], **attributes)
