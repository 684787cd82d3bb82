"""Read Weka's ARFF."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from mercer._files.streams import FileFormatError, Source, one_line, quoted
from mercer._points.losses import EXACT_INTEGERS
from mercer._tabular.readers.body import Record
from mercer._tabular.readers.conventions import Mark
from mercer._tabular.readers.guards import check_size
from mercer._tabular.readers.layout import Expected
from mercer._tabular.readers.lots import blank_columns, in_lots
from mercer._tabular.readers.table import (
    Options,
    Table,
    as_text,
    distinct_names,
)

_ARFF_KIND = re.compile(r"""(?i)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)(date\b.*|numeric|real|integer)$""")


def _arff_number(cell: str | None) -> str:
    if cell is None or cell == "0":
        return cell or ""
    try:
        value = float(cell)
    except ValueError:
        raise ValueError(f"{quoted(cell)} is not a number, as its attribute says it is.") from None
    return cell.strip() if abs(value) >= EXACT_INTEGERS else as_text(value)


def read(source: Source, options: Options, expected: Expected) -> Table:
    """Open the table."""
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
                check_size(source, 0, len(numeric))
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
    columns = blank_columns(names, [Mark(".")] * len(names), f"{source.name}, line", options, has_nulls=True)
    return Table(source.name, names, True, in_lots(records(), columns), categorical=nominal)
