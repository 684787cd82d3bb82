"""Models as ONNX graphs of ordinary operators. ONNX's own SVM operators would round everything to float32."""

from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from mercer._estimators.base import Estimator
from mercer._exchange.onnx.estimators import outputs_of
from mercer._exchange.onnx.graph import Graph
from mercer._exchange.onnx.pipelines import pipeline_graph
from mercer._exchange.onnx.tables import table_features, table_notes
from mercer._files.output import written
from mercer._runtime.types import File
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


def to_onnx(model: Any) -> bytes:
    """Return the file's bytes."""
    if isinstance(model, TableModel):
        X = table_features(graph := Graph(), model)
        outputs = outputs_of(model.estimator_, X, getattr(model, "classes_", None))
    elif isinstance(model, Estimator):
        X = (graph := Graph()).input("X", np.float64, getattr(model, "n_features_in_", 0))
        outputs = outputs_of(model, X)
    elif type(model) in (Pipeline, TransformedTargetRegressor):
        graph, outputs = pipeline_graph(model)
    else:
        raise TypeError(
            f"ONNX export takes mercer's estimators and scikit-learn's pipelines of them, not {type(model).__name__}."
            f"{' Export its best_estimator_.' * hasattr(model, 'best_estimator_')}"
        )
    for name, output in outputs.items():
        graph.output(name, output.node, output.dtype, *output.shape)
    return graph.serialised(" ".join(export_notes(model)))
