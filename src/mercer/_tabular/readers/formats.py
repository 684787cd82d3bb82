"""Recognise a table's format by its content, and hand it to the library that reads it."""

import codecs
import itertools
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from mercer._files import limits, svmlight
from mercer._files.archives import open_archive, read_array, unpacked_size
from mercer._files.scanner import Lines
from mercer._files.streams import FileFormatError, Source, one_line, opened, quoted
from mercer._points.losses import EXACT_INTEGERS
from mercer._runtime import parameters as p
from mercer._runtime.types import File
from mercer._tabular.readers import delimited
from mercer._tabular.readers.cells import Column, decimal_mark, is_number
from mercer._tabular.readers.delimited import Record
from mercer._tabular.readers.layout import Expected, find_layout, plain
from mercer._tabular.readers.table import (
    CELL_BYTES,
    Options,
    Rows,
    Table,
    as_text,
    distinct_names,
    from_arrow,
    to_frame,
)

_LOT_CELLS = 200_000
#: Each column of a lot has a fixed cost of about this many cells, so a wide table's lots grow, up to a point.
_LOT_ROWS, _MOST_GROWTH = 200, 20
_ARFF_KIND = re.compile(r"""(?i)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)(date\b.*|numeric|real|integer)$""")
_SVMLIGHT_LINE = re.compile(r"\s*[^\s:;]*(\s+(qid|-?[0-9]+):[^\s:;]*)+\s*(#.*)?")
_MOST_DENSE_CELLS = 2**28
_NO_QIDS = "Left out the qids."

Item = TypeVar("Item")


@contextmanager
def open_table(given: File, options: Options, expected: Expected) -> Iterator[Table]:
    """Open a table."""
    (p.one_of(*_READERS) | p.NONE).check("a table", "format", options.format)
    (p.one_of(".", ",") | p.NONE).check("a table", "decimal", options.decimal)
    if options.delimiter is not None and (len(options.delimiter) != 1 or options.delimiter in '"\r\n'):
        raise p.ParameterError(f"The delimiter must be one character other than a quote, not {options.delimiter!r}.")
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise p.ParameterError(f"There is no encoding named {options.encoding!r}.") from None
    with opened(given) as source:
        read = _READERS[options.format or _recognise(source, options)]
        table = read(source, options, replace(expected, names=set(map(plain, expected.names))))
        table.check_size = partial(_check_size, source)
        yield table


def _most_bytes(source: Source) -> int:
    return limits.TABLE_BYTES + limits.TABLE_BYTES_A_BYTE * source.packed_size()


def _check_size(source: Source, size: int, width: int = 0) -> None:
    """Refuse a table of this many bytes or columns, if it is out of all proportion to its file."""
    if width > limits.COLUMNS:
        raise FileFormatError(f"{source.name} has {width} columns, and a table may have at most {limits.COLUMNS}.")
    if size > (most := _most_bytes(source)):
        raise FileFormatError(
            f"{source.name} unpacks to over {most >> 20} MiB, which is the limit for a file of its size. If it is "
            "sound, save it as CSV or svmlight, uncompressed."
        )


def _lot_cells(width: int) -> int:
    return min(max(_LOT_CELLS, _LOT_ROWS * width), _MOST_GROWTH * _LOT_CELLS)


def _recognise(source: Source, options: Options) -> str:
    if source.head.startswith(b"PAR1"):
        return "parquet"
    if source.head.startswith(b"\xd0\xcf\x11\xe0"):
        raise FileFormatError(f"{source.name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    if source.head.startswith(b"PK\3\4"):
        members = zipfile.ZipFile(source.seekable()).namelist()
        if "xl/workbook.xml" in members or all(name.endswith(".npy") for name in members):
            return "xlsx" if "xl/workbook.xml" in members else "npz"
        raise FileFormatError(
            f"{source.name} is an archive of several files, such as {quoted(members[0])}, not a table."
        )
    text = codecs.decode(source.head, options.encoding or source.encoding(), "replace").removeprefix("\ufeff")
    lines = [line for line in text.splitlines()[:2000] if line.strip() and line.lstrip()[0] not in "#%"][:50]
    if lines and re.match(r"(?i)\s*@relation\b", lines[0]):
        return "arff"
    if lines and lines[0].lstrip().startswith(('{"', "[{", "<?xml", "<!DOCTYPE", "<html")):
        raise FileFormatError(f"{source.name} is JSON or markup, not a table. Save it as CSV.")
    pairs = sum(
        bool(_SVMLIGHT_LINE.fullmatch(line[:2000].rpartition(" ")[0] if len(line) > 2000 else line)) for line in lines
    )
    bare = sum(len(line.split()) == 1 for line in lines)
    is_named_csv = re.search(r"(?i)\.[ct]sv(\.(gz|bz2|xz|zst|zip))?$", source.name)
    return "svmlight" if 2 * pairs > len(lines) - bare and not (options.delimiter or is_named_csv) else "csv"


@contextmanager
def _blaming(source: Source, kind: str) -> Iterator[None]:
    """Turn whatever another library raises about a damaged file into one clear error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except FileFormatError:
        raise
    except Exception as error:
        raise FileFormatError(f"{source.name} cannot be read as {kind}: {one_line(error)}") from error


def _guarded(items: Iterator[Item], guard: Callable[[], AbstractContextManager[None]], step: int) -> Iterator[Item]:
    """Yield another library's items, taken `step` at a time under a guard that the caller's own code is not."""
    while True:
        with guard():
            some = list(itertools.islice(items, step))
        if not some:
            return
        yield from some


def _lots(
    rows: Iterator[Record], names: list[str], place: str, decimal: str | None, options: Options
) -> Iterator[Rows]:
    most = _lot_cells(len(names))
    while True:
        lot, size = [], 0
        for record in rows:
            lot.append(record)
            if (size := size + len(names) + sum(map(len, record[1])) // 50) >= most:
                break
        if not lot:
            return
        lines, cells = np.array([line for line, _ in lot]), np.array([row for _, row in lot], object)
        yield Rows([Column(name, cells[:, j], lines, place, decimal, options.missing) for j, name in enumerate(names)])


def _from_records(
    records: Iterator[Record], name: str, unit: str, options: Options, expected: Expected, notes: list[str]
) -> Table:
    layout = find_layout(records, f"{name}, {unit}", options.header, expected, notes)
    names = distinct_names(layout.names or [""] * len(layout.sample))
    decimal = options.decimal or decimal_mark(layout.sample)
    if decimal is None and expected.decimal == ",":
        decimal = ","
        if doubtful := next(
            (cell for column in layout.sample for cell in column if "." in cell and is_number(cell)), None
        ):
            raise FileFormatError(
                f"{name}: {quoted(doubtful)} could have a decimal point or a thousands point. Give the decimal mark."
            )
    notes += ["There is no header, so columns go by position."] * (layout.names is None)
    notes += ["Numbers have decimal commas."] * (decimal == ",")
    return Table(
        name, names, layout.names is not None, _lots(layout.rows, names, f"{name}, {unit}", decimal, options), notes
    )


def _csv(source: Source, options: Options, expected: Expected) -> Table:
    records, delimiter = delimited.split(source.lines(options.encoding), source.name, options.delimiter)
    notes = [f"Cells are separated by {delimited.DELIMITERS.get(delimiter, repr(delimiter))}."] * (
        delimiter not in ",\t"
    )
    notes += ["The text is not UTF-8, and is read as Windows-1252."] * (
        (options.encoding or source.encoding()) == "cp1252"
    )
    return _from_records(records, source.name, "line", options, expected, notes)


def _checked_archive(source: Source) -> zipfile.ZipFile:
    if (size := unpacked_size(archive := open_archive(source))) > limits.MODEL_BYTES:
        raise FileFormatError(f"{source.name} unpacks to over {limits.MODEL_BYTES >> 30} GiB.")
    _check_size(source, size)
    return archive


def _sheet_records(rows: Iterator[tuple[object, ...]], width: int, source: Source) -> Iterator[Record]:
    """Yield a sheet's rows. The library makes up the rows and cells before each one that the file names."""
    named = ((line, row) for line, row in enumerate(rows, 1) if row or line > limits.SHEET_ROWS)
    last = n_blank = 0
    for line, row in _guarded(named, partial(_blaming, source, "xlsx"), 100):
        if line > limits.SHEET_ROWS:
            raise FileFormatError(f"{source.name} has a row beyond the {limits.SHEET_ROWS} that a sheet can have.")
        yield from ((gap, [""] * min(width, 2)) for gap in range(last + 1, line))
        last = line
        if row.count(None) == len(row):
            _check_size(source, n_blank := n_blank + len(row))
            yield line, [""] * min(max(width, len(row)), 2)
        else:
            yield line, ["" if cell is None else as_text(cell) for cell in row] + [""] * (width - len(row))


def _xlsx(source: Source, options: Options, expected: Expected) -> Table:
    import openpyxl

    with _blaming(source, "xlsx"):
        _checked_archive(source)
        sheets = openpyxl.load_workbook(source.seekable(), read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # which some writers state wrongly
        heads = {
            sheet.title: [list(map(as_text, row)) for row in sheet.iter_rows(max_row=50, values_only=True)]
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
    return _from_records(
        _sheet_records(chosen[0].iter_rows(values_only=True), width, source),
        source.name,
        "row",
        options,
        expected,
        [f"Read the sheet {quoted(chosen[0].title)}."] * (len(sheets) > 1),
    )


def _arff_number(cell: str | None) -> str:
    if cell is None or cell == "0":
        return cell or ""
    try:
        value = float(cell)
    except ValueError:
        raise ValueError(f"{quoted(cell)} is not a number, as its attribute says it is.") from None
    return cell.strip() if abs(value) >= EXACT_INTEGERS else as_text(value)


def _arff(source: Source, options: Options, expected: Expected) -> Table:
    import arff

    lines, number, numeric = source.lines(options.encoding), 0, list[bool]()

    def tidied() -> Iterator[str]:
        nonlocal number
        for line in lines:
            number += 1
            line = re.sub(r"^(@\w+)\s+", r"\1 ", line.strip())
            if line[:10].lower() == "@attribute":
                # The library knows no dates, and would round numbers, so it reads both as text.
                kind = _ARFF_KIND.match(line)
                numeric.append(bool(kind and not kind[2].lower().startswith("date")))
                _check_size(source, 0, len(numeric))
                line = f"{kind[1]}string" if kind else line
            yield line

    @contextmanager
    def at_its_line() -> Iterator[None]:
        try:
            yield
        except FileFormatError:
            raise
        except Exception as error:
            # The library's own text for its errors takes a % in the file for a format.
            what = error.message.replace("line %d", "this line") if isinstance(error, arff.ArffException) else error
            raise FileFormatError(f"{source.name}, line {number}: {one_line(what)}") from None

    with at_its_line():
        content = arff.load(tidied(), return_type=arff.DENSE_GEN)
    names = distinct_names([name for name, _ in content["attributes"]])

    readers = [_arff_number if is_numeric else as_text for is_numeric in numeric]

    def records() -> Iterator[Record]:
        with at_its_line():
            for row in content["data"]:
                yield number, [read(cell) for read, cell in zip(readers, row, strict=False)]

    nominal = frozenset(
        name for name, (_, kind) in zip(names, content["attributes"], strict=True) if isinstance(kind, list)
    )
    return Table(
        source.name, names, True, _lots(records(), names, f"{source.name}, line", ".", options), categorical=nominal
    )


def _from_frames(frames: Iterator[pd.DataFrame], source: Source, kind: str, options: Options) -> Iterator[Rows]:
    def lots() -> Iterator[Rows]:
        first = 1
        for frame in frames:
            yield Rows.of_frame(frame, f"{source.name}, row", first, options)
            first += len(frame)

    return _guarded(lots(), partial(_blaming, source, kind), 1)


def _parquet(source: Source, options: Options, expected: Expected) -> Table:
    import pyarrow as pa
    import pyarrow.parquet

    with _blaming(source, "Parquet"):
        file = pyarrow.parquet.ParquetFile(source.seekable())
        fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(j) for group in groups for j in range(group.num_columns)]
        size = sum(max(each.total_uncompressed_size, CELL_BYTES * each.num_values) for each in chunks)
        _check_size(source, size, len(fields))
        # Rows then share their texts. Arrow cannot do that for the delta encodings.
        spelt_out = {each.path_in_schema for each in chunks if any("DELTA" in name for name in each.encodings)}
        shared = {each.path_in_schema for each in chunks if each.has_dictionary_page} - spelt_out
        shared &= {field.name for field in fields}
        file = pyarrow.parquet.ParquetFile(source.seekable(), metadata=file.metadata, read_dictionary=shared)
        # Any other text may be as long as its whole chunk, in every row.
        texts = [each for each in chunks if "BYTE_ARRAY" in each.physical_type and each.path_in_schema not in shared]
        longest = max([1, *(each.total_uncompressed_size for each in texts), *(each.length for each in file.schema)])
        step = min(_lot_cells(len(fields)) // len(fields), _most_bytes(source) // longest) + 1
        batches = file.iter_batches(step, columns=[field.name for field in fields])
    names = distinct_names([field.name for field in fields])
    kinds = frozenset(name for name, field in zip(names, fields, strict=True) if pa.types.is_dictionary(field.type))

    def frames() -> Iterator[pd.DataFrame]:
        n_rows = 0
        for batch in batches:
            batch.validate(full=True)
            n_rows += len(batch)
            yield from_arrow(batch)
        if n_rows != file.metadata.num_rows:
            raise ValueError(f"it has {n_rows} rows, but states {file.metadata.num_rows}")

    return Table(source.name, names, True, _from_frames(frames(), source, "Parquet", options), categorical=kinds)


def _npz(source: Source, options: Options, expected: Expected) -> Table:
    with _blaming(source, "npz"):
        archive = _checked_archive(source)
        arrays = {name.removesuffix(".npy"): read_array(archive, name) for name in archive.namelist()}
        if not (largest := max(arrays.values(), key=np.size)).size:
            raise FileFormatError(f"{source.name} has no rows of data.")
        n_rows = len(largest)
        used = {name: array for name, array in arrays.items() if array.ndim and len(array) == n_rows}
        if any(name.endswith("train") for name in used):  # test rows may be as many, yet are other rows
            used = {name: array for name, array in used.items() if not name.endswith("test")}
        _check_size(source, 0, sum(math.prod(array.shape[1:]) for array in used.values()))
        blocks = [
            pd.DataFrame(array if array.dtype.names else {name: array})
            if array.ndim == 1
            else pd.DataFrame(array.reshape(n_rows, -1)).rename(
                columns=lambda j, name=name: f"{name}{j + 1}" if arrays[name].size > n_rows else name
            )
            for name, array in used.items()
        ]
        frame = pd.concat(blocks, axis=1)
    step, others = _LOT_CELLS * _MOST_GROWTH // frame.shape[1] + 1, [name for name in arrays if name not in used]
    notes = [f"Left out the arrays {', '.join(map(quoted, others))}, which are not of the same rows."] * bool(others)
    lots = _from_frames((frame.iloc[start : start + step] for start in range(0, n_rows, step)), source, "npz", options)
    return Table(source.name, distinct_names(list(frame.columns)), True, lots, notes)


def _svmlight(source: Source, options: Options, expected: Expected) -> Table:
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


_READERS = {"csv": _csv, "xlsx": _xlsx, "parquet": _parquet, "arff": _arff, "npz": _npz, "svmlight": _svmlight}


def read_table(
    f: File,
    *,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    missing: Collection[str] = (),
    categorical: Collection[str] = (),
) -> pd.DataFrame:
    r"""Read a table as people save them. What is not given is found from the content.

    Parameters
    ----------
    f : path or file object
        It may be compressed. "-" is standard input.
    format : {"csv", "xlsx", "parquet", "arff", "npz", "svmlight"}, optional
        "csv" is any delimited text.
    delimiter, decimal, encoding : str, optional
    header : bool, optional
        Whether a row names the columns. Without one they are "1", "2", and so on.
    sheet : str, optional
    missing : collection of str
        What means a missing value, besides an empty cell, "?", "NA" and the like.
    categorical : collection of str
        Columns to keep as text, even if they hold numbers.

    Returns
    -------
    pandas.DataFrame
        With numbers where a column holds them, and otherwise text as it was typed. `attrs["notes"]`
        says what was decided. An svmlight file gives "label", and a column for each index in use.

    See Also
    --------
    load_svmlight_file : Read an svmlight file as a sparse matrix.

    Examples
    --------
    >>> from io import StringIO
    >>> from mercer.io import read_table
    >>> table = read_table(StringIO("fruit;price\napple;1,5\npear;2,25\n"))
    >>> table.to_dict("list")
    {'fruit': ['apple', 'pear'], 'price': [1.5, 2.25]}
    """
    missing, categorical = (
        [each] if isinstance(each, str) else list(map(str, each)) for each in (missing, categorical)
    )
    with open_table(
        f, Options(format, delimiter, decimal, encoding, header, sheet, tuple(missing)), Expected(categorical)
    ) as table:
        text = table.categorical | {table.names[table.find(name)] for name in categorical}
        rows = table.whole()
    frame = to_frame(rows, text)
    if rows.pairs:
        indices, places = np.unique(rows.pairs.indices, return_inverse=True)
        if len(rows) * len(indices) > _MOST_DENSE_CELLS:
            raise FileFormatError(f"{table.name} is too large for a dense table. Use load_svmlight_file.")
        table.check_size(CELL_BYTES * len(rows) * len(indices))
        values = np.zeros((len(rows), len(indices)))
        values[np.repeat(np.arange(len(rows)), rows.pairs.n_pairs), places] = rows.pairs.values
        frame = pd.concat([frame, pd.DataFrame(values, columns=list(map(str, indices)))], axis=1)
    frame.attrs["notes"] = table.notes
    return frame
