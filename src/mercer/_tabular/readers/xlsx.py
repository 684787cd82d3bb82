"""Read a sheet of a workbook."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from mercer._files import limits
from mercer._files.streams import FileFormatError, Source, quoted
from mercer._tabular.readers.body import Record
from mercer._tabular.readers.conventions import Stored
from mercer._tabular.readers.guards import blaming, check_size, checked_archive, guarded
from mercer._tabular.readers.layout import Expected, plain
from mercer._tabular.readers.lots import from_records
from mercer._tabular.readers.table import (
    Options,
    Rows,
    Table,
    as_text,
)

#: Some libraries store 0 for every formula. Zeros in so many rows are checked for that.
_FIRST_ROWS = 50


def _text(value: object) -> str:
    return Stored(as_text(value)) if type(value) in (int, float) else as_text(value)


def _sheet_records(rows: Iterator[tuple[object, ...]], width: int, source: Source) -> Iterator[Record]:
    """Yield a sheet's rows. The library makes up the rows and cells before each one that the file names."""
    named = ((line, row) for line, row in enumerate(rows, 1) if row or line > limits.SHEET_ROWS)
    last = n_blank = 0
    for line, row in guarded(named, partial(blaming, source, "xlsx"), 100):
        if line > limits.SHEET_ROWS:
            raise FileFormatError(f"{source.name} has a row beyond the {limits.SHEET_ROWS} that a sheet can have.")
        yield from ((gap, [""] * min(width, 2)) for gap in range(last + 1, line))
        last = line
        if row.count(None) == len(row):
            check_size(source, n_blank := n_blank + len(row))
            yield line, [""] * min(max(width, len(row)), 2)
        else:
            yield line, ["" if cell is None else _text(cell) for cell in row] + [""] * (width - len(row))


def _sheets(source: Source, data_only: bool) -> list[Any]:
    import openpyxl

    sheets = openpyxl.load_workbook(source.seekable(), read_only=True, data_only=data_only).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # which some writers state wrongly
    return sheets


def _values(sheet: Any, source: Source, doubts_zeros: bool, notes: list[str]) -> Iterator[tuple[object, ...]]:
    """Yield each row's values, and note the first formula that was saved without one.

    The library gives either values or formulas, so the sheet is read a second time, as far as there are suspects.
    """
    from openpyxl.cell.read_only import EMPTY_CELL

    def formulas() -> Iterator[tuple[int, tuple[Any, ...]]]:
        yield from enumerate(next(each for each in _sheets(source, False) if each.title == sheet.title).rows, 1)

    again, is_noted = formulas(), False
    for line, row in enumerate(sheet.rows, 1):
        doubted = (None, 0) if doubts_zeros and line <= _FIRST_ROWS else (None,)
        cells = [] if is_noted else [cell for cell in row if cell is not EMPTY_CELL and cell.value in doubted]
        if suspects := [cell for cell in cells if cell.data_type == "n"]:
            same = next(each for number, each in again if number == line)
            if places := [cell.coordinate for cell in suspects if same[cell.column - 1].data_type == "f"]:
                is_noted = True
                notes.append(
                    f"The formula in {places[0]} was saved without being worked out, so it and any like it read as "
                    "missing or 0. Open the workbook in a spreadsheet program and save it again."
                )
        yield tuple([cell.value for cell in row])


def _respelt(rows: Rows) -> Rows:
    """Make stored numbers plain text, with the decimal mark of the text among which they stand."""
    for column in rows.columns:
        mark = column.decimal or "."
        column.values[:] = [str(cell.replace(".", mark)) if type(cell) is Stored else cell for cell in column.values]
    return rows


def read(source: Source, options: Options, expected: Expected) -> Table:
    """Open the table."""
    with blaming(source, "xlsx"):
        is_unworked = bool(re.search(rb'fullCalcOnLoad="(1|true)"', checked_archive(source).read("xl/workbook.xml")))
        sheets = _sheets(source, True)
        top = min(options.skip_rows, limits.SHEET_ROWS) + _FIRST_ROWS
        heads = {
            sheet.title: [list(map(as_text, row)) for row in sheet.iter_rows(max_row=top, values_only=True)]
            for sheet in sheets
        }
    if options.sheet is not None:
        chosen = [sheet for sheet in sheets if plain(sheet.title) == plain(options.sheet)]
    else:
        chosen = [sheet for sheet in sheets if sheet.sheet_state == "visible" and sum(map(any, heads[sheet.title])) > 1]
        named = [
            sheet
            for sheet in chosen
            if any(plain(cell) in expected.names for row in heads[sheet.title] for cell in row)
        ]
        chosen = named or [sheet for sheet in chosen if max(map(len, heads[sheet.title])) > 1] or chosen or sheets[:1]
    if len(chosen) != 1:
        raise FileFormatError(f"{source.name} has the sheets {', '.join(map(quoted, heads))}. Say which one to read.")
    width = max(map(len, heads[chosen[0].title]), default=0)
    notes = [f"Read the sheet {quoted(chosen[0].title)}."] * (len(sheets) > 1)
    records = _sheet_records(_values(chosen[0], source, is_unworked, notes), width, source)
    kept = (record for record in records if record[0] > options.skip_rows)
    table = from_records(kept, source.name, "row", options, expected, notes)
    table.lots = map(_respelt, table.lots)
    return table
