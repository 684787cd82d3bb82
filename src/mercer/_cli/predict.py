"""`mercer predict`, which holds only one lot of rows at a time."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from mercer._cli import terminal
from mercer._cli.inputs import column_list, open_model, table_for
from mercer._estimators.fitting.progress import ProgressBar
from mercer._exchange.libsvm import metadata_of
from mercer._files.streams import written
from mercer._files.svmlight import columns_of
from mercer._runtime.types import Matrix
from mercer._tabular.model import TableModel, unseen_notes
from mercer._tabular.readers.cells import is_number
from mercer._tabular.readers.table import Rows, Table, distinct_names


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    is_plain = text in ("+", "-") or (is_number(text) and re.fullmatch(r"[-+0-9.,eE]+", text))
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_plain else text


def encoded_lots(given: Any, table: Table) -> tuple[TableModel, Iterator[tuple[Rows, Matrix]]]:
    """Return a model as one of tables, and each lot of rows with its features. Unseen categories get a note."""
    model = given if isinstance(given, TableModel) else TableModel._around(given, table.is_sparse)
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
            for rows, X in lots:
                columns = [rows.columns[j].values if rows.columns[j].is_text else rows.columns[j].texts() for j in kept]
                columns += list(np.atleast_2d(fitted._predict(X).T))
                for method in ["predict_proba"] * probabilities + ["decision_function"] * scores:
                    columns += list(np.atleast_2d(fitted._ask(method, X).T))
                names = distinct_names(names + [f"output {j + 1}" for j in range(len(names), len(columns))])
                stream.write(_text(names, columns, as_json, not count).encode())
                count += len(rows)
                if bar:
                    bar.tick(f"{count} rows")
            if not count:
                stream.write(_text(names, [], as_json, True).encode())
    for note in [] if quiet else table.notes:
        terminal.say(f"note: {note}")


def _text(names: list[str], columns: list[Any], as_json: bool, with_header: bool) -> str:
    if as_json:
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return "".join(terminal.as_json(dict(zip(names, row, strict=True))) + "\n" for row in rows)
    cells = [
        list(map(as_cell, column.tolist())) if column.dtype.kind in "OU" else column.tolist() for column in columns
    ]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([map(as_cell, names)] * with_header)
    writer.writerows(zip(*cells, strict=True))
    return text.getvalue()
