"""Recognise a table's format by its content, and hand it to its reader."""

import codecs
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from mercer._files.streams import FileFormatError, Source, opened, quoted
from mercer._runtime import parameters as p
from mercer._runtime.types import File
from mercer._tabular.readers import arff, dates, delimited, npz, pairs, parquet, xlsx
from mercer._tabular.readers.conventions import DateOrders
from mercer._tabular.readers.guards import check_size
from mercer._tabular.readers.layout import Expected, plain
from mercer._tabular.readers.table import (
    CELL_BYTES,
    Options,
    Table,
    to_frame,
)

_SVMLIGHT_LINE = re.compile(r"\s*[^\s:;]*(\s+(qid|-?[0-9]+):[^\s:;]*)+\s*(#.*)?")
_MOST_DENSE_CELLS = 2**28
_READERS = {
    "csv": delimited.read,
    "xlsx": xlsx.read,
    "parquet": parquet.read,
    "arff": arff.read,
    "npz": npz.read,
    "svmlight": pairs.read,
}


@contextmanager
def open_table(given: File, options: Options, expected: Expected) -> Iterator[Table]:
    """Open a table."""
    (p.one_of(*_READERS) | p.NONE).check("a table", "format", options.format)
    (p.one_of(".", ",") | p.NONE).check("a table", "decimal", options.decimal)
    (p.one_of(*dates.ORDERS) | p.NONE).check("a table", "date_order", options.date_order)
    if not isinstance(options.skip_rows, int | np.integer) or options.skip_rows < 0:
        raise p.ParameterError(f"skip_rows must be a whole number of at least 0, not {options.skip_rows!r}.")
    if options.delimiter is not None and (len(options.delimiter) != 1 or options.delimiter in '"\r\n'):
        raise p.ParameterError(f"The delimiter must be one character other than a quote, not {options.delimiter!r}.")
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise p.ParameterError(f"There is no encoding named {options.encoding!r}.") from None
    with opened(given) as source:
        kind = options.format or _recognise(source, options)
        if options.skip_rows and kind not in ("csv", "xlsx"):
            raise p.ParameterError(f"{source.name} is {kind}, and only delimited text and xlsx have rows to skip.")
        table = _READERS[kind](source, options, replace(expected, names=set(map(plain, expected.names))))
        table.check_size = partial(check_size, source)
        orders = DateOrders(options.date_order, expected.date_order)
        table.lots = (replace(rows, columns=orders.settle(rows.columns)) for rows in table.lots)
        yield table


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
    text = codecs.decode(source.head, options.encoding or source.detected.codec, "replace").removeprefix("\ufeff")
    lines = [
        line for line in text.splitlines()[options.skip_rows :][:2000] if line.strip() and line.lstrip()[0] not in "#%"
    ][:50]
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
    skip_rows: int = 0,
    date_order: str | None = None,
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
        Columns to keep as text, even if they hold numbers or dates.
    skip_rows : int
        Lines of text, or rows of a sheet, to pass over before looking for the table.
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read a date such as 01/02/2020.

    Returns
    -------
    pandas.DataFrame
        With numbers where a column holds them, dates as ISO 8601 text, and other text as it was typed.
        `attrs["notes"]` says what was decided.
        An svmlight file gives "label", and a column for each index in use.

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
    options = Options(format, delimiter, decimal, encoding, header, sheet, tuple(missing), skip_rows, date_order)
    with open_table(f, options, Expected(categorical)) as table:
        text = table.categorical | {table.names[table.find(name)] for name in categorical}
        rows = table.whole()
    frame = to_frame(rows, text, table.notes)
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
