"""Write a table of results, some rows at a time."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from mercer._cli import terminal
from mercer._files.output import written
from mercer._runtime.types import Array
from mercer._tabular.readers.cells import is_number

#: Takes the names of the columns, and some more rows of each. It is called at least once, if only with no columns.
Write = Callable[[list[str], list[Array]], None]


@contextmanager
def table_writer(output: str, as_json: bool) -> Iterator[Write]:
    """Open an output, which appears only once it is complete."""
    with written(output) as stream:
        is_first = True

        def write(names: list[str], columns: list[Array]) -> None:
            nonlocal is_first
            text = _json(names, columns) if as_json else _csv(names * is_first, columns, stream.isatty())
            stream.write(text.encode())
            is_first = False

        yield write


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    is_plain = text in ("+", "-") or (is_number(text) and re.fullmatch(r"[-+0-9.,eE]+", text))
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_plain else text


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
