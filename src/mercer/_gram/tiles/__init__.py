"""Kernel values a tile at a time. Each instruction set's routine has its own module, and `sweep` picks one."""

from mercer._gram.tiles import portable
from mercer._gram.tiles.arguments import Formula, Sink
from mercer._points.points import Arrays
from mercer._runtime.types import Floats, Index

__all__ = ["Formula", "Sink", "sweep"]


def sweep(left: Arrays, rows: Index, right: Arrays, columns: Index, dots: Floats, formula: Formula, sink: Sink) -> None:
    """Compute K[rows][:, columns] into `sink`. `dots[j, i]` holds the dot products if BLAS made them, else is empty."""
    portable.sweep(left, rows, right, columns, dots, formula, sink)
