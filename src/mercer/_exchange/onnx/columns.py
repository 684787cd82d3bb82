"""What flows between a pipeline's steps: columns of numbers or of text, of which the first are the graph's inputs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mercer._exchange.onnx.graph import Graph, Node


class Refusal(ValueError):
    """Why a step cannot be exported. The message follows its name."""


class NeedsColumns(Exception):
    """A step reads text, which a matrix of numbers cannot hold."""


@dataclass(frozen=True)
class Numbers:
    """One column of a matrix."""

    matrix: Node
    place: int
    width: int


@dataclass(frozen=True)
class Text:
    """Strings, of shape (rows, 1). If `is_filled`, "" has been taken for a missing value and replaced."""

    strings: Node
    is_filled: bool = False


class Input:
    """A column of the user's table. It becomes an input when a step first reads it, of the type that the step needs."""

    def __init__(self, graph: Graph, name: str) -> None:
        self._graph, self._name = graph, name
        self._read: Numbers | Text | None = None

    def read(self, is_text: bool) -> Numbers | Text:
        """Return the column, as text or as numbers unless it has been read already."""
        if self._read is None:
            node = self._graph.input(self._name, object if is_text else np.float64).reshape(-1, 1)
            self._read = Text(node) if is_text else Numbers(node, 0, 1)
        return self._read


Column = Input | Numbers | Text


def split(matrix: Node, width: int) -> list[Column]:
    """Return a matrix's columns."""
    return [Numbers(matrix, place, width) for place in range(width)]


def as_matrix(columns: Sequence[Column]) -> Node:
    """Return columns of numbers side by side."""
    read = [each.read(False) if isinstance(each, Input) else each for each in columns]
    numbers = [each for each in read if isinstance(each, Numbers)]
    if len(numbers) < len(read) or not read:
        raise Refusal("needs numbers, but gets a column that is text elsewhere, or no column")
    parts = []
    for (matrix, width), run in itertools.groupby(numbers, lambda each: (each.matrix, each.width)):
        places = [each.place for each in run]
        parts.append(matrix if places == list(range(width)) else matrix.take(places))
    return parts[0] if len(parts) == 1 else parts[0].graph("Concat", *parts, axis=1)


def as_text(column: Column) -> Text:
    """Return a column of text."""
    if not isinstance(read := column.read(True) if isinstance(column, Input) else column, Text):
        raise NeedsColumns
    return read
