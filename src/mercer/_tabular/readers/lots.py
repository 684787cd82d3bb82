"""Gather a format's records or frames into lots of rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from mercer._files.streams import Source
from mercer._tabular.readers.body import Record
from mercer._tabular.readers.cells import Column
from mercer._tabular.readers.conventions import Mark, decimal_marks
from mercer._tabular.readers.guards import blaming, guarded
from mercer._tabular.readers.layout import Expected, find_layout
from mercer._tabular.readers.table import (
    Options,
    Rows,
    Table,
    columns_of,
    distinct_names,
)

_LOT_CELLS = 200_000
#: Each column of a lot has a fixed cost of about this many cells, so a wide table's lots grow, up to a point.
_LOT_ROWS, _MOST_GROWTH = 200, 20


def lot_cells(width: int) -> int:
    """Return how many cells a lot of this many columns may have."""
    return min(max(_LOT_CELLS, _LOT_ROWS * width), _MOST_GROWTH * _LOT_CELLS)


def in_lots(rows: Iterator[Record], columns: list[Column]) -> Iterator[Rows]:
    """Fill copies of `blank_columns` with the rows."""
    most = lot_cells(width := len(columns))
    while True:
        lines, cells, size = [], [], 0
        for line, row in rows:
            lines.append(line)
            cells += row
            if (size := size + width + len("".join(row)) // 50) >= most:
                break
        if not lines:
            return
        numbers = np.array(lines)
        yield Rows(
            [replace(each, values=np.array(cells[j::width], object), lines=numbers) for j, each in enumerate(columns)]
        )


def blank_columns(
    names: list[str], marks: list[Mark], place: str, options: Options, has_nulls: bool = False
) -> list[Column]:
    """Return columns that know how to read their cells, and have none yet."""
    values, lines = np.array([], object), np.array([], np.intp)
    return [
        Column(name, values, lines, place, mark.decimal, options.missing, None, mark.doubts_point, has_nulls)
        for name, mark in zip(names, marks, strict=True)
    ]


def from_records(
    records: Iterator[Record], name: str, unit: str, options: Options, expected: Expected, notes: list[str]
) -> Table:
    """Find the table among the lines of a text or the rows of a sheet."""
    layout = find_layout(records, place := f"{name}, {unit}", options.header, expected, notes)
    names = distinct_names(layout.names or [""] * len(layout.sample))
    marks = decimal_marks(layout.sample, options.decimal, expected.decimal, notes)
    notes += ["There is no header, so columns go by position."] * (layout.names is None)
    notes += ["Numbers have decimal commas."] * any(mark.decimal == "," for mark in marks)
    lots = in_lots(layout.rows, blank_columns(names, marks, place, options))
    return Table(name, names, layout.names is not None, lots, notes)


def from_frames(
    frames: Iterator[pd.DataFrame], source: Source, kind: str, options: Options, has_nulls: bool = False
) -> Iterator[Rows]:
    """Make a lot of each frame."""

    def lots() -> Iterator[Rows]:
        first = 1
        for frame in frames:
            yield Rows(columns_of(frame, f"{source.name}, row", first, options, has_nulls))
            first += len(frame)

    return guarded(lots(), partial(blaming, source, kind), 1)
