"""Models as ONNX graphs of ordinary operators. ONNX's own SVM operators would round everything to float32."""

from typing import Any

import numpy as np

from mercer._estimators.base import Estimator
from mercer._exchange.onnx.blends import blend_outputs
from mercer._exchange.onnx.estimators import Output, outputs_of
from mercer._exchange.onnx.graph import Graph, Node
from mercer._exchange.onnx.tables import table_features, table_notes
from mercer._files.output import written
from mercer._runtime.types import Array, File
from mercer._tabular.auto.blend import Blend
from mercer._tabular.estimators import TableClassifier, TableRegressor
from mercer._tabular.model import TableModel


def dump_onnx(model: object, path: File) -> None:
    """Write a fitted model as an ONNX graph that computes in float64. It needs the extra `onnx`.

    The input is `X`, or one for each column of a table. The outputs are `prediction`, or `label`, `scores` and any
    `probabilities`, or a transformer's `features`.

    Parameters
    ----------
    model : estimator, model of `mercer fit`, or scikit-learn pipeline
        A pipeline may hold scikit-learn's usual scalers, imputers and encoders.
    path : path or binary file object
        A path is written atomically.

    Raises
    ------
    ValueError
        If the graph would not agree with `predict`. The message names the kernel, step or column.

    See Also
    --------
    mercer.save : Writes a file that mercer itself can open.

    Examples
    --------
    >>> import onnx
    >>> from mercer import SVC, io
    >>> io.dump_onnx(SVC().fit([[0], [1]], ["no", "yes"]), "model.onnx")
    >>> [output.name for output in onnx.load("model.onnx").graph.output]
    ['label', 'scores']
    """
    content = to_onnx(model)
    with written(path) as stream:
        stream.write(content)


def export_notes(model: object) -> list[str]:
    """Say what a user of the graph must know. Its `doc_string` says the same."""
    return table_notes(model) if isinstance(model, TableModel) else []


def _outputs(model: Estimator | Blend, X: Node, classes: Array | None) -> dict[str, Output]:
    return blend_outputs(model, X, classes) if isinstance(model, Blend) else outputs_of(model, X, classes)


def to_onnx(model: Any) -> bytes:
    """Return the file's bytes."""
    classes = getattr(model, "classes_", None)
    if type(model) in (TableClassifier, TableRegressor):
        model = model._table_model()
        classes = None if classes is None else classes[model.estimator_.classes_]
    if isinstance(model, TableModel):
        outputs = _outputs(model.estimator_, table_features(graph := Graph(), model), classes)
    elif isinstance(model, Estimator | Blend):
        outputs = _outputs(model, (graph := Graph()).input("X", np.float64, getattr(model, "n_features_in_", 0)), None)
    else:
        from mercer._exchange.onnx.pipelines import STRUCTURES, pipeline_graph  # whose imports would slow `mercer.io`

        if type(model) not in STRUCTURES:
            raise TypeError(
                f"ONNX export takes mercer's estimators and pipelines of them, not {type(model).__name__}."
                f"{' Export its best_estimator_.' * hasattr(model, 'best_estimator_')}"
            )
        graph, outputs = pipeline_graph(model)
    for name, output in outputs.items():
        graph.output(name, output.node, output.dtype, *output.shape)
    return graph.serialised(" ".join(export_notes(model)))
