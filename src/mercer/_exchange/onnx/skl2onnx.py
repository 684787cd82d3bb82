"""Our estimators as operators of skl2onnx, with the outputs and the options of their namesakes in scikit-learn.

skl2onnx asks an estimator for `onnx_parser`, `onnx_shape_calculator` and `onnx_converter`, so neither package need
import the other. The part of the graph that is ours computes in float64, whatever the type of its input.
"""

from typing import Any

import numpy as np
import skl2onnx
from skl2onnx.common import data_types as types
from sklearn.base import is_classifier

from mercer._estimators.base import Estimator
from mercer._exchange.onnx.estimators import outputs_of
from mercer._exchange.onnx.graph import Graph, Node

_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "raw_scores": [True, False],
    "output_class_labels": [True, False],
    "nocl": [True, False],
}
#: The first with comparisons, and with maxima in float64.
_LEAST_OPSET = 12


def declare_outputs(model: Estimator, scope: Any, inputs: list[Any]) -> list[Any]:
    """Return a model's output variables. Its class is registered first, since skl2onnx looks up its options."""
    model._check_fitted()
    kind, options = type(model), _OPTIONS if is_classifier(model) else None
    alias = f"Mercer{kind.__name__}"
    skl2onnx.update_registered_converter(kind, alias, set_shapes, convert, parser=_parse, options=options)
    return [scope.declare_local_variable(*each) for each in _outputs(model, scope, inputs).items()]


def _parse(scope: Any, model: Estimator, inputs: list[Any], custom_parsers: object = None) -> Any:
    operator = scope.declare_local_operator(skl2onnx.get_model_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.extend(declare_outputs(model, scope, inputs))
    return operator.outputs


def _is_double(inputs: list[Any]) -> bool:
    return any(isinstance(each.type, types.DoubleTensorType) for each in inputs)


def _labels(model: Estimator) -> Any:
    return model.classes_.astype(np.int64 if model.classes_.dtype.kind in "biuf" else str)


def _outputs(model: Estimator, scope: Any, inputs: list[Any]) -> dict[str, Any]:
    """Return the type of each output by its name."""
    real = types.DoubleTensorType if _is_double(inputs) else types.FloatTensorType
    if hasattr(model, "transform"):
        return {"variable": real([None, model._n_features_out])}
    if not is_classifier(model):
        if hasattr(model, "decision_function"):
            return {"label": types.Int64TensorType([None, 1]), "scores": real([None, 1])}
        return {"variable": real([None, np.size(vars(model).get("best_estimator_", model).intercept_)])}
    labels, options = _labels(model), scope.get_options(model, {"zipmap": True, "output_class_labels": False})
    label = types.Int64TensorType if labels.dtype == np.int64 else types.StringTensorType
    if options["zipmap"] and hasattr(model, "predict_proba"):
        if options["output_class_labels"]:
            raise ValueError("The option output_class_labels needs zipmap=False.")
        if options["zipmap"] == "columns":
            prefix = "i" if labels.dtype == np.int64 else "s"
            return {"output_label": label([None])} | {f"{prefix}{each}": real([None]) for each in labels}
        maps = types.SequenceType(types.DictionaryType(label([None]), types.FloatTensorType()))
        return {"output_label": label([None]), "output_probability": maps}
    listed = {"class_labels": label([len(labels)])} if options["output_class_labels"] else {}
    return {"label": label([None]), "probabilities": real([None, len(labels)])} | listed


def set_shapes(operator: Any) -> None:
    """Give the outputs their types, once those of the inputs are known."""
    wanted = _outputs(operator.raw_operator, operator.scope_inst, operator.inputs)
    for variable, kind in zip(operator.outputs, wanted.values(), strict=False):
        variable.type = kind


def convert(scope: Any, operator: Any, container: Any) -> None:
    """Add a model's nodes."""
    model, name = operator.raw_operator, type(operator.raw_operator).__name__
    if container.target_opset < _LEAST_OPSET:
        raise ValueError(f"{name} needs a target_opset of at least {_LEAST_OPSET}, not {container.target_opset}.")
    if any(isinstance(each.type, types.StringTensorType) for each in operator.inputs):
        raise ValueError(f"In ONNX, {name} takes numbers, not text.")
    graph = Graph(scope.get_unique_variable_name("mercer"), container.target_opset)
    X = graph("Concat", *(Node(graph, each.full_name).real().as_columns() for each in operator.inputs), axis=1)
    real, outputs = np.float64 if _is_double(operator.inputs) else np.float32, outputs_of(model, X)
    if is_classifier(model):
        options = container.get_options(model, {"raw_scores": False})
        values = outputs[
            "scores" if options["raw_scores"] else "probabilities" if "probabilities" in outputs else "scores"
        ]
        table = values.node if values.shape else values.node.reshape(-1, 1) * np.array([-1.0, 1.0])
        label = outputs["label"].node if _labels(model).dtype != np.int64 else outputs["label"].node.cast(np.int64)
        results = [label, *_by_class(table, real, _labels(model), operator.outputs[1].type)]
    else:
        results = [each.node if name == "label" else each.node.cast(real) for name, each in outputs.items()]
        results = [each.as_columns() for each in results]
    for result, variable in zip(results, operator.outputs, strict=False):
        graph.name(result, variable.full_name)
    nodes, constants = graph.contents()
    container.initializers.extend(constants)
    for node in nodes:
        attributes = {each.name: graph.onnx.helper.get_attribute_value(each) for each in node.attribute}
        domain = "ai.onnx.ml" if node.op_type == "ZipMap" else ""
        container.add_node(node.op_type, [*node.input], [*node.output], domain, name=node.output[0], **attributes)


def _by_class(table: Node, real: type, labels: Any, wanted: Any) -> list[Node]:
    """Return a table with a column for each class as maps, as those columns, or as it is and with the labels."""
    if isinstance(wanted, types.SequenceType):
        key = "classlabels_int64s" if labels.dtype == np.int64 else "classlabels_strings"
        return [table.graph("ZipMap", table.cast(np.float32), **{key: labels.tolist()})]
    if len(wanted.shape) == 1:
        return [table.take(place).cast(real) for place in range(len(labels))]
    return [table.cast(real), table.graph.constant(labels)]
