"""The preprocessing of a model of `mercer fit`."""

import functools

import numpy as np

from mercer._exchange.onnx.graph import MOST_VALUES, Graph, Node
from mercer._exchange.onnx.spellings import one_of, padded, spellings
from mercer._files.streams import quoted
from mercer._tabular.encoders import Category, Encoder, Number, Pairs
from mercer._tabular.model import TableModel
from mercer._tabular.readers.cells import Column, is_number, number


def table_features(graph: Graph, model: TableModel) -> Node:
    """Declare an input for each column, and return what the estimator takes."""
    return graph("Concat", *(_encoded(graph, encoder, model) for encoder in model._encoders), axis=1)


def table_notes(model: TableModel) -> list[str]:
    """Say where the graph reads a cell more strictly than `predict` does."""
    names = [
        quoted(each.name)
        for each in model._encoders
        if isinstance(each, Category) and any(map(is_number, each.categories))
    ]
    note = (
        f"Some categories of {', '.join(names)} are numbers. ONNX takes those as in training, or with other zeros. "
        "Spelt with an exponent, a currency, a percent sign or groups of digits, they count as unseen, though predict "
        "knows them."
    )
    return [note] * bool(names)


def _encoded(graph: Graph, encoder: Encoder, model: TableModel) -> Node:
    if isinstance(encoder, Number):
        values = graph.input(encoder.name, np.float64).reshape(-1, 1)
        present = graph("Equal", values, values)
        for code in () if encoder.is_date else model._missing:  # such as -999
            if (value := number(code, ".")) is not None:
                present = graph("And", present, graph("Not", graph("Equal", values, value)))
        scaled = (graph("Where", present, values, encoder.fill) - encoder.center) / encoder.scale
        return graph("Concat", scaled, graph("Not", present).real(), axis=1) if encoder.marks_missing else scaled
    if isinstance(encoder, Category):
        return _categories(graph.input(encoder.name, object), encoder, model)
    if isinstance(encoder, Pairs) and encoder.indices[-1] < MOST_VALUES:
        X = graph.input("X", np.float64, int(encoder.indices[-1]) + 1 - encoder.base)
        return X.take(encoder.indices - encoder.base) / encoder.scales
    raise ValueError(
        f"ONNX cannot encode the column {encoder.name!r}. Export the model of the encoded rows, with --encoded."
    )


def _categories(cells: Node, encoder: Category, model: TableModel) -> Node:
    """Match each distinct cell with the spellings of each category."""

    def is_taken(place: int, text: str) -> bool:
        column = Column(encoder.name, np.array([text], object), np.zeros(1, np.intp), "", has_nulls=True)
        return bool(encoder.places(column)[0] == place)

    distinct, rows = cells.distinct()
    strings = distinct.as_columns()
    graph, is_missing = strings.graph, strings.matches(padded(one_of(["", *model._missing_texts])))
    flags = [
        strings.matches(padded(spellings(category, model._decimal, functools.partial(is_taken, place))))
        if category
        else is_missing
        for place, category in enumerate(encoder.categories)
    ]
    # "NA" is a missing value even where "Na" is a category.
    is_allowed = graph("Or", graph("Not", is_missing), np.array([not category for category in encoder.categories]))
    return graph("Gather", graph("And", graph("Concat", *flags, axis=1), is_allowed).real(), rows)
