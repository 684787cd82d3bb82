"""`mercer predict`, which holds only one lot of rows at a time."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from mercer._cli import terminal
from mercer._cli.inputs import column_list, open_model, table_for
from mercer._estimators.fitting.progress import ProgressBar
from mercer._exchange.libsvm import metadata_of
from mercer._files.output import format_suffix, written
from mercer._files.svmlight import columns_of
from mercer._runtime.types import Array, Matrix
from mercer._runtime.warn import warn
from mercer._tabular.model import TableModel, unseen_notes
from mercer._tabular.readers.cells import is_number
from mercer._tabular.readers.table import Rows, Table, distinct_names

#: The most cells of output that are held at once, whatever the number of classes.
_OUTPUT_CELLS = 200_000
#: Names under which other programs would fail to open text.
_BINARY_SUFFIXES = (".xlsx", ".xls", ".parquet", ".npz", ".npy")


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    is_plain = text in ("+", "-") or (is_number(text) and re.fullmatch(r"[-+0-9.,eE]+", text))
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_plain else text


def encoded_lots(given: Any, table: Table) -> tuple[TableModel, Iterator[tuple[Rows, Matrix]]]:
    """Return a model as one of tables, and each lot of rows with its features. Unseen categories get a note."""
    model = given if isinstance(given, TableModel) else TableModel._around(given, table)
    places, unseen = model._places(table) if model._encoders else [], Counter[str]()

    def lots() -> Iterator[tuple[Rows, Matrix]]:
        for rows in filter(len, table.lots):
            if rows.pairs and not model._encoders:
                metadata = metadata_of(given)
                width = None if metadata.any_width else given.n_features_in_
                yield rows, columns_of(rows.pairs, table.name, bool(metadata.is_zero_based), width)[0]
                continue
            unseen.update(model._count_unseen(rows, places))
            yield rows, model._encode(rows, places)
        table.notes += unseen_notes(unseen)

    return model, lots()


def predict(
    model: str, data: str, output: str, probabilities: bool, scores: bool, as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Write a row for each row."""
    terminal.check_output(output, model, data)
    if format_suffix(output) in _BINARY_SUFFIXES:
        warn(f"{output} is written as {'JSON lines' if as_json else 'CSV'}, whatever its name says.")
    given = open_model(model)
    with table_for(given, data, flags) as table:
        fitted, lots = encoded_lots(given, table)
        if probabilities and not hasattr(fitted, "predict_proba"):
            raise ValueError(f"{model} has no probabilities. They need a kernel classifier, fitted with --probability.")
        if scores and not hasattr(fitted, "decision_function"):
            raise ValueError(f"{model} has no decision values, as it is not a classifier.")
        kept = [table.find(name) for name in column_list(table, flags["keep"])]
        labels, count = fitted._labels or [], 0
        names = [table.names[j] for j in kept] + [
            fitted._target
            if fitted._target and fitted._has_header and hasattr(fitted.estimator_, "score")
            else "prediction"
        ]
        names += [f"p({label})" for label in labels] * probabilities
        names += ([f"score({label})" for label in labels] if len(labels) > 2 else ["score"]) * scores
        shows = sys.stderr.isatty() and not quiet and (output != "-" or not sys.stdout.isatty())
        with written(output) as stream, ProgressBar("predict", None, 0.0) if shows else nullcontext() as bar:
            on_terminal, step = stream.isatty(), _OUTPUT_CELLS // len(names) + 1
            for rows, X in lots:
                copied = [rows.columns[j].values if rows.columns[j].is_text else rows.columns[j].texts() for j in kept]
                for start in range(0, len(rows), step):
                    some = slice(start, start + step)
                    columns = [column[some] for column in copied] + list(np.atleast_2d(fitted._predict(X[some]).T))
                    for method in ["predict_proba"] * probabilities + ["decision_function"] * scores:
                        columns += list(np.atleast_2d(fitted._ask(method, X[some]).T))
                    names = distinct_names(names + [f"output {j + 1}" for j in range(len(names), len(columns))])
                    text = _json(names, columns) if as_json else _csv([] if count else names, columns, on_terminal)
                    stream.write(text.encode())
                    count += len(columns[0])
                if bar:
                    bar.tick(f"{count} rows")
            if not (count or as_json):
                stream.write(_csv(names, [], on_terminal).encode())
    for note in [] if quiet else table.notes:
        terminal.say(f"note: {note}")


def _json(names: list[str], columns: list[Array]) -> str:
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return "".join(terminal.as_json(dict(zip(names, row, strict=True))) + "\n" for row in rows)


def _csv(header: list[str], columns: list[Array], on_terminal: bool) -> str:
    def cell(text: str) -> str:
        return terminal.printable(as_cell(text)) if on_terminal else as_cell(text)

    cells = [map(cell, column.tolist()) if column.dtype.kind in "OU" else column.tolist() for column in columns]
    lines: list[str] = []
    # The writer quotes only the line breaks that are in its own terminator, so it gets both.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerows([map(cell, header)] * bool(header))
    writer.writerows(zip(*cells, strict=True))
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)
