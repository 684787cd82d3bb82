"""Recognise a table's format by its content, and hand it to the library that reads it."""

import codecs
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from mercer._files import limits, svmlight
from mercer._files.streams import FileFormatError, Source, opened, quoted
from mercer._runtime import parameters as p
from mercer._runtime.types import File
from mercer._tabular.readers import delimited
from mercer._tabular.readers.cells import Column, decimal_mark, is_number
from mercer._tabular.readers.delimited import Record
from mercer._tabular.readers.layout import Expected, find_layout, plain
from mercer._tabular.readers.table import Options, Rows, Table, as_text, distinct_names, to_frame

_LOT_CELLS = 200_000
_SVMLIGHT_LINE = re.compile(r"\s*[^\s:;]*(\s+(qid|-?[0-9]+):[^\s:;]*)+\s*(#.*)?")
_MOST_DENSE_CELLS = 2**28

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
        yield _READERS[options.format or _recognise(source, options)](
            source, options, replace(expected, names=set(map(plain, expected.names)))
        )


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
        raise FileFormatError(f"{source.name} cannot be read as {kind}: {error}") from error


def _guarded(items: Iterator[Item], source: Source, kind: str) -> Iterator[Item]:
    while True:
        with _blaming(source, kind):
            some = list(itertools.islice(items, 1 if kind == "Parquet" else 1000))
        if not some:
            return
        yield from some


def _lots(
    rows: Iterator[Record], names: list[str], place: str, decimal: str | None, options: Options
) -> Iterator[Rows]:
    while True:
        lot, size = [], 0
        for record in rows:
            lot.append(record)
            if (size := size + len(names) + sum(map(len, record[1])) // 50) >= _LOT_CELLS:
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


def _check_unpacked_size(source: Source) -> None:
    if sum(member.file_size for member in zipfile.ZipFile(source.seekable()).infolist()) > limits.MODEL_BYTES:
        raise FileFormatError(f"{source.name} unpacks to over {limits.MODEL_BYTES >> 30} GiB.")


def _xlsx(source: Source, options: Options, expected: Expected) -> Table:
    import openpyxl

    with _blaming(source, "xlsx"):
        _check_unpacked_size(source)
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
    rows = _guarded(chosen[0].iter_rows(values_only=True), source, "xlsx")
    records = ((line, [*map(as_text, row), *[""] * (width - len(row))]) for line, row in enumerate(rows, 1))
    return _from_records(
        records,
        source.name,
        "row",
        options,
        expected,
        [f"Read the sheet {quoted(chosen[0].title)}."] * (len(sheets) > 1),
    )


def _arff(source: Source, options: Options, expected: Expected) -> Table:
    import arff

    lines, dates = (
        source.lines(options.encoding),
        re.compile(r"""(?i)^(\s*@attribute\s+('.*?'|".*?"|\S+)\s+)date\b.*"""),
    )
    number = 0

    def tidied() -> Iterator[str]:
        nonlocal number
        for line in lines:
            number += 1
            line = line.strip()
            yield dates.sub(r"\1string", re.sub(r"^(@\w+)\s+", r"\1 ", line))  # the library knows no dates

    with _blaming(source, "ARFF"):
        content = arff.load(tidied(), return_type=arff.DENSE_GEN)
    names = distinct_names([name for name, _ in content["attributes"]])

    def records() -> Iterator[Record]:
        try:
            yield from ((number, list(map(as_text, row))) for row in content["data"])
        except FileFormatError:
            raise
        except Exception as error:
            raise FileFormatError(
                f"{source.name}, line {number}: {str(error).replace('line -1', 'this line')}"
            ) from error

    nominal = frozenset(
        name for name, (_, kind) in zip(names, content["attributes"], strict=True) if isinstance(kind, list)
    )
    return Table(
        source.name, names, True, _lots(records(), names, f"{source.name}, line", ".", options), categorical=nominal
    )


def _from_frames(frames: Iterator[pd.DataFrame], source: Source, options: Options) -> Iterator[Rows]:
    first = 1
    for frame in frames:
        yield Rows.of_frame(frame, f"{source.name}, row", first, options)
        first += len(frame)


def _parquet(source: Source, options: Options, expected: Expected) -> Table:
    import pyarrow as pa
    import pyarrow.parquet

    with _blaming(source, "Parquet"):
        file = pyarrow.parquet.ParquetFile(source.seekable())
        fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
        batches = file.iter_batches(_LOT_CELLS // len(fields) + 1, columns=[field.name for field in fields])
    names = distinct_names([field.name for field in fields])
    kinds = frozenset(name for name, field in zip(names, fields, strict=True) if pa.types.is_dictionary(field.type))
    frames = _guarded(
        (batch.to_pandas(ignore_metadata=True, integer_object_nulls=True) for batch in batches), source, "Parquet"
    )
    return Table(source.name, names, True, _from_frames(frames, source, options), categorical=kinds)


def _npz(source: Source, options: Options, expected: Expected) -> Table:
    with _blaming(source, "npz"):
        _check_unpacked_size(source)
        with np.load(source.seekable(), allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
        n_rows = len(max(arrays.values(), key=np.size))
        used = {name: array for name, array in arrays.items() if array.ndim and len(array) == n_rows}
        if any(name.endswith("train") for name in used):  # test rows may be as many, yet are other rows
            used = {name: array for name, array in used.items() if not name.endswith("test")}
        blocks = [
            pd.DataFrame(array if array.dtype.names else {name: array})
            if array.ndim == 1
            else pd.DataFrame(array.reshape(n_rows, -1)).rename(
                columns=lambda j, name=name: f"{name}{j + 1}" if arrays[name].size > n_rows else name
            )
            for name, array in used.items()
        ]
        frame = pd.concat(blocks, axis=1)
    step, others = _LOT_CELLS * 10 // frame.shape[1] + 1, [name for name in arrays if name not in used]
    notes = [f"Left out the arrays {', '.join(map(quoted, others))}, which are not of the same rows."] * bool(others)
    frames = (frame.iloc[start : start + step] for start in range(0, n_rows, step))
    return Table(source.name, distinct_names(list(frame.columns)), True, _from_frames(frames, source, options), notes)


def _svmlight(source: Source, options: Options, expected: Expected) -> Table:
    place = f"{source.name}, line"
    lots = (Rows([Column("label", lines.bare, lines.numbers, place)], lines) for lines in svmlight.read_pieces(source))
    return Table(source.name, ["label"], True, lots, is_sparse=True)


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
        values = np.zeros((len(rows), len(indices)))
        values[np.repeat(np.arange(len(rows)), rows.pairs.n_pairs), places] = rows.pairs.values
        frame = pd.concat([frame, pd.DataFrame(values, columns=list(map(str, indices)))], axis=1)
    frame.attrs["notes"] = table.notes
    return frame
