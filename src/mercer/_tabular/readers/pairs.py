"""Read an svmlight file as a column of labels and its `index:value` pairs."""

import numpy as np

from mercer._files import svmlight
from mercer._files.scanner import Lines
from mercer._files.streams import Source
from mercer._tabular.readers.cells import Column
from mercer._tabular.readers.layout import Expected
from mercer._tabular.readers.table import (
    Options,
    Rows,
    Table,
    as_text,
)

_NO_QIDS = "Left out the qids."


def read(source: Source, options: Options, expected: Expected) -> Table:
    """Open the table."""
    notes: list[str] = []

    def rows_of(lines: Lines) -> Rows:
        labels = lines.labels()
        labels = labels if labels is lines.bare else np.array(list(map(as_text, labels)), object)
        if lines.has_qid.any() and _NO_QIDS not in notes:
            notes.append(_NO_QIDS)
        if set(notes) <= {_NO_QIDS} and (note := svmlight.rounding_note(lines, lines.exact_values())):
            notes.append(note)
        return Rows([Column("label", labels, lines.numbers, f"{source.name}, line")], lines)

    return Table(source.name, ["label"], True, map(rows_of, svmlight.read_pieces(source)), notes, is_sparse=True)
