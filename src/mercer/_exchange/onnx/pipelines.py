"""scikit-learn's pipelines around our estimators, in float64 like the rest. skl2onnx's steps round to float32."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.base import Estimator
from mercer._exchange.onnx.categorical import ENCODERS
from mercer._exchange.onnx.columns import Column, Input, NeedsColumns, Refusal, as_matrix, split
from mercer._exchange.onnx.estimators import Output, outputs_of
from mercer._exchange.onnx.graph import Graph, Node
from mercer._exchange.onnx.numeric import INVERSES, SELECTORS, TRANSFORMS
from mercer._exchange.trials import quietly, transformed

_UNKNOWN = "has no counterpart here. skl2onnx.to_onnx converts more of scikit-learn's steps, in float32"

#: What `pipeline_graph` takes.
STRUCTURES = Pipeline, TransformedTargetRegressor


def pipeline_graph(model: Any) -> tuple[Graph, dict[str, Output]]:
    """Return a graph with one matrix as its input, or with an input for each column if those have roles or text."""
    first, name = _first_step(model), type(model).__name__
    if not hasattr(first, "n_features_in_"):
        with _blaming(first, f"{name}'s first step"):
            _check_known(first)
            raise Refusal("does not know how many columns it takes")
    width, names = first.n_features_in_, getattr(first, "feature_names_in_", None)
    if names is None or not isinstance(first, ColumnTransformer):
        try:
            return (graph := Graph()), _outputs(model, split(graph.input("X", np.float64, width), width), name)
        except NeedsColumns:
            pass
    graph, names = Graph(), [f"x{j}" for j in range(width)] if names is None else list(names)
    try:
        outputs = _outputs(model, [Input(graph, name) for name in names], name)
    except NeedsColumns:
        raise ValueError(f"ONNX export cannot type the columns of this {name}: one is both numbers and text.") from None
    graph.sort_inputs(names)
    return graph, outputs


def _is_skipped(step: object) -> bool:
    return step is None or isinstance(step, str)


def _first_step(model: Any) -> Any:
    if type(model) is TransformedTargetRegressor:
        check_is_fitted(model)
        return _first_step(model.regressor_)
    if type(model) in (Pipeline, FeatureUnion):
        steps = model.steps if type(model) is Pipeline else model.transformer_list
        return _first_step(next((step for _, step in steps if not _is_skipped(step)), None))
    return model


@contextmanager
def _blaming(step: object, path: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        raise ValueError(f"ONNX export cannot compute {path}, a {type(step).__name__}, which {error}.") from None


def _check_known(step: Any) -> None:
    kinds = (ColumnTransformer, *ENCODERS, *SELECTORS, *TRANSFORMS)
    if not (type(step) in kinds or isinstance(step, Estimator)):
        raise Refusal(_UNKNOWN)
    check_is_fitted(step)


def _outputs(model: Any, columns: list[Column], path: str) -> dict[str, Output]:
    with _blaming(model, path):
        if type(model) is Pipeline:
            for name, step in model.steps[:-1]:
                columns = _transform(step, columns, f"{path}[{name!r}]")
            return _outputs(model.steps[-1][1], columns, f"{path}[{model.steps[-1][0]!r}]")
        if type(model) is TransformedTargetRegressor:
            check_is_fitted(model)
            inner = _outputs(model.regressor_, columns, f"{path}.regressor_")["prediction"]
            values = _inverse(model.transformer_, inner.node.as_columns(), f"{path}.transformer_")
            shape = () if model._training_dim == 1 else inner.shape or (1,)
            return {"prediction": Output(values.reshape(-1, *shape), np.dtype(float), shape)}
        if isinstance(model, Estimator):
            return outputs_of(model, as_matrix(columns))
        columns = _transform(model, columns, path)
        return {"features": Output(as_matrix(columns), np.dtype(float), (len(columns),))}


def _inverse(step: Any, values: Node, path: str) -> Node:
    with _blaming(step, path):
        if type(step) is Pipeline:
            for name, part in reversed(step.steps):
                values = values if _is_skipped(part) else _inverse(part, values, f"{path}[{name!r}]")
            return values
        if type(step) not in INVERSES:
            raise Refusal("has no inverse here")
        return INVERSES[type(step)](step, values)


def _transform(step: Any, columns: list[Column], path: str) -> list[Column]:
    if _is_skipped(step) or (type(step) is FunctionTransformer and step.func is None):
        return [] if step == "drop" else columns
    if type(step) is Pipeline:
        for name, part in step.steps:
            columns = _transform(part, columns, f"{path}[{name!r}]")
        return columns
    with _blaming(step, path):
        if type(step) is FeatureUnion:
            return _side_by_side(step, [(name, part, columns) for name, part in step.transformer_list], path)
        _check_known(step)
        if type(step) is ColumnTransformer:
            choose = _chooser(step, columns)
            return _side_by_side(step, [(name, part, choose(key)) for name, part, key in step.transformers_], path)
        if type(step) in ENCODERS:
            return ENCODERS[type(step)](step, columns)
        if type(step) in SELECTORS:
            return [columns[j] for j in step.get_support(indices=True)]
        if isinstance(step, Estimator):
            features = outputs_of(step, as_matrix(columns))["features"]
            return split(features.node, features.shape[0])
        result = TRANSFORMS[type(step)](step, as_matrix(columns))
        return split(result, transformed(step, np.ones((1, len(columns)))).shape[1])


def _chooser(step: ColumnTransformer, columns: list[Column]) -> Callable[[Any], list[Column]]:
    """Return the way from names, positions, a slice or a mask to those columns."""
    places = pd.Series(np.arange(len(columns)), getattr(step, "feature_names_in_", None))

    def choose(key: Any) -> list[Column]:
        with quietly():  # scikit-learn 1.6 warns whoever reads the remainder's columns
            items = [key.start, key.stop] if isinstance(key, slice) else [key] if np.ndim(key) == 0 else list(key)
        by = places.loc if any(isinstance(item, str) for item in items) else places.iloc
        return [columns[j] for j in by[key if isinstance(key, slice) else items]]

    return choose


def _side_by_side(step: Any, parts: list[tuple[str, Any, list[Column]]], path: str) -> list[Column]:
    result = []
    for name, part, columns in parts:
        made = _transform(part, columns, f"{path}[{name!r}]") if columns else []
        weight = (step.transformer_weights or {}).get(name)
        result += made if weight is None or not made else split(as_matrix(made) * float(weight), len(made))
    return result
