"""Write a table of results, some rows at a time, in the format that its name says."""

import csv
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

import pyarrow as pa

from mercer._cli import terminal
from mercer._files import limits
from mercer._files.output import format_suffix, written
from mercer._files.streams import quoted
from mercer._runtime.types import Array
from mercer._tabular.readers.cells import is_number

#: Takes the names of the columns, and some more rows of each. It is called at least once, if only with no columns.
Write = Callable[[list[str], list[Array]], None]
#: These promise a format that is not written. Any name that promises none gets CSV.
_REFUSED = re.compile(
    r"\.(xls[bm]?|ods|numbers|np[yz]|arff|svm|libsvm|svmlight|feather|arrow|ipc|orc|avro|h5|hdf5?|pkl|pickle|joblib|mat"
    r"|sav|dta|rds|rdata|db|sqlite3?|xml|html?|ya?ml|pdf|docx?|png|svg|onnx|mercer|7z|rar|tar|tgz|lz4|br)"
)
#: Excel's own limits.
_SHEET_COLUMNS, _CELL_CHARACTERS = 2**14, 2**15 - 1
#: What XML cannot hold or would alter, and what looks like the escape for that.
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@contextmanager
def table_writer(output: str, as_json: bool) -> Iterator[Write]:
    """Open an output, which appears only once it is complete."""
    if _REFUSED.fullmatch(suffix := format_suffix(output)):
        raise ValueError(f"Cannot write {output}: name it .csv, .tsv, .xlsx, .parquet, .json or .jsonl.")
    if as_json and suffix in _WRITERS and "json" not in suffix:
        raise ValueError(f"--json writes lines of JSON, but {output} is named {suffix}. Name it .jsonl.")
    writer = _json_lines if as_json else _WRITERS.get(suffix, _WRITERS[".csv"])
    with written(output) as stream, writer(stream) as write:
        yield write


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    is_plain = text in ("+", "-") or (is_number(text) and re.fullmatch(r"[-+0-9.,eE]*[0-9.,]", text))
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_plain else text


def _rows(columns: list[Array]) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)


def _objects(names: list[str], columns: list[Array]) -> Iterator[str]:
    return (terminal.as_json(dict(zip(names, row, strict=True))) for row in _rows(columns))


@contextmanager
def _json_lines(stream: IO[bytes]) -> Iterator[Write]:
    def write(names: list[str], columns: list[Array]) -> None:
        stream.write("".join(f"{text}\n" for text in _objects(names, columns)).encode())

    yield write


@contextmanager
def _json_array(stream: IO[bytes]) -> Iterator[Write]:
    separator = "\n"

    def write(names: list[str], columns: list[Array]) -> None:
        nonlocal separator
        if text := ",\n".join(_objects(names, columns)):
            stream.write((separator + text).encode())
            separator = ",\n"

    stream.write(b"[")
    yield write
    stream.write(b"\n]\n")


@contextmanager
def _delimited(delimiter: str, stream: IO[bytes]) -> Iterator[Write]:
    on_terminal, lines, is_first = stream.isatty(), list[str](), True
    # The writer quotes only the line breaks that are in its own terminator, so it gets both.
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter, lineterminator="\r\n")

    def cell(text: str) -> str:
        return terminal.printable(as_cell(text)) if on_terminal else as_cell(text)

    def write(names: list[str], columns: list[Array]) -> None:
        nonlocal is_first
        cells = [map(cell, column.tolist()) if column.dtype.kind in "OU" else column.tolist() for column in columns]
        writer.writerows([map(cell, names)] * is_first)
        writer.writerows(zip(*cells, strict=True))
        stream.write("".join(line.removesuffix("\r\n") + "\n" for line in lines).encode())
        lines.clear()
        is_first = False

    yield write


@contextmanager
def _parquet(stream: IO[bytes]) -> Iterator[Write]:
    import pyarrow.parquet

    writer = None

    def write(names: list[str], columns: list[Array]) -> None:
        nonlocal writer
        arrays = [pa.array(column, pa.string() if column.dtype.kind in "OU" else None) for column in columns]
        table = pa.table(arrays or [pa.nulls(0)] * len(names), names)
        writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(pa.PythonFile(stream, "w"), table.schema))
        writer.write_table(table)

    with ExitStack() as stack:
        yield write


@contextmanager
def _xlsx(stream: IO[bytes]) -> Iterator[Write]:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book, n_rows = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value if math.isfinite(value) else None
        if len(text := _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", value)) > _CELL_CHARACTERS:
            raise ValueError(f"{quoted(value)} is over the {_CELL_CHARACTERS} characters of an xlsx cell. Write CSV.")
        result = WriteOnlyCell(sheet, text)
        result.data_type = "s"  # even if it looks like a formula or an error
        return result if text else None

    def write(names: list[str], columns: list[Array]) -> None:
        nonlocal n_rows
        rows = [*[names] * (not n_rows), *_rows(columns)]
        if (n_rows := n_rows + len(rows)) > limits.SHEET_ROWS or len(names) > _SHEET_COLUMNS:
            raise ValueError(
                f"A sheet has at most {limits.SHEET_ROWS} rows and {_SHEET_COLUMNS} columns. Write CSV or Parquet."
            )
        for row in rows:
            sheet.append(list(map(cell, row)))

    with tempfile.TemporaryFile() as draft:  # which, unlike a pipe or a compressor, can be sought in
        try:
            yield write
        finally:
            book.save(draft)  # only this makes the library remove its own drafts
        draft.seek(0)
        shutil.copyfileobj(draft, stream)


_WRITERS: dict[str, Callable[[IO[bytes]], AbstractContextManager[Write]]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".tab": partial(_delimited, "\t"),
    ".xlsx": _xlsx,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".json": _json_array,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
}
