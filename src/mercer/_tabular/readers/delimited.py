"""Read delimited text. CleverCSV chooses among the delimiters, and the standard library's reader splits."""

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from mercer._files import limits
from mercer._files.streams import FileFormatError, Source
from mercer._tabular.readers.body import Record
from mercer._tabular.readers.cells import is_number
from mercer._tabular.readers.layout import Expected
from mercer._tabular.readers.lots import from_records
from mercer._tabular.readers.table import Options, Table

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_SAMPLE_CHARACTERS = 2**20
_SAMPLE_LINES, _SNIFFED_LINES, _SNIFFED_CHARACTERS = 300, 30, 1000
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]*(?:""[^"]*)*"(?![^\s,;|])')


def read(source: Source, options: Options, expected: Expected) -> Table:
    """Open the table."""
    lines = source.lines(options.encoding)
    if options.skip_rows:  # as blank lines, so that the others keep their numbers
        lines = ("\n" if number < options.skip_rows else line for number, line in enumerate(lines))
    records, delimiter = _split(lines, source.name, options.delimiter)
    notes = [f"Cells are separated by {_DELIMITERS.get(delimiter, repr(delimiter))}."] * (delimiter not in ",\t")
    notes += [source.detected.note] if not options.encoding and source.detected.note else []
    return from_records(records, source.name, "line", options, expected, notes)


def _split(lines: Iterator[str], name: str, delimiter: str | None) -> tuple[Iterator[Record], str]:
    """Return the records of a text, and its delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?[,;]*\r?\n?', sample[0])):  # Excel's own line
        delimiter, sample[0] = delimiter or declared[1], "\n"
    delimiter = delimiter or _delimiter([line[:_SAMPLE_CHARACTERS] for line in sample[:_SAMPLE_LINES]])
    sample = list(_narrow(sample, name, delimiter))
    style = _quoting(sample, delimiter, size <= _SAMPLE_CHARACTERS)
    return _records(_narrow(itertools.chain(sample, lines), name, delimiter), name, delimiter, style), delimiter


def _narrow(lines: Iterable[str], name: str, delimiter: str) -> Iterator[str]:
    """Refuse a line of too many cells, before it is split."""
    for number, line in enumerate(lines, 1):
        if len(line) > limits.COLUMNS and line.count(delimiter) >= limits.COLUMNS:
            raise FileFormatError(f"{name}, line {number}: a table may have at most {limits.COLUMNS} columns.")
        yield line


def _rows(lines: Iterable[str], delimiter: str, **style: Any) -> "Reader":
    lines = (line.strip() + "\n" for line in lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **style)


def _regularity(rows: Iterable[list[str]]) -> float:
    """Return the share of rows that have the commonest number of cells, or 0 if that is one."""
    widths = Counter(len(row) for row in rows if any(row))
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return widths[width] / widths.total() if width > 1 else 0.0


def _candidates(lines: list[str]) -> tuple[list[str], int]:
    """Return the marks that run through the table and are in its first line, and where that line is."""
    counts = {mark: [line.count(mark) for line in lines] for mark in "\t;,|"}
    lower = slice(min(len(lines) // 3, len(lines) - 2), None)  # which is below any title
    counts = {mark: each for mark, each in counts.items() if _is_in_nearly_all(each[lower])}
    words = [word for line in lines for word in line.split()]
    if set(counts) <= {","} and 2 * sum(map(is_number, words)) >= len(words):  # spaces in prose delimit nothing
        spaces = [len(re.findall(r"[^\s,] +(?=[^\s,])", line)) for line in lines]
        counts |= {" ": spaces} if _is_in_nearly_all(spaces[lower]) else {}
    usual = {mark: statistics.mode(each[lower]) for mark, each in counts.items()}
    for top, line in enumerate(lines):
        if any(each[top] == usual[mark] and all(each[top : top + 2]) for mark, each in counts.items()):
            marks = [mark for mark, each in counts.items() if each[top]]
            is_prose = len(marks) > 1 and line.count(",") == line.count(", ")
            return [mark for mark in marks if mark != "," or not is_prose], top
    return list(counts), 0


def _is_in_nearly_all(counts: list[int]) -> bool:
    return counts.count(0) <= len(counts) // 4


def _delimiter(sample: list[str]) -> str:
    """Choose the delimiter. A table of one column gets a tab."""
    blocks = re.split(
        r"\n\s*\n", _QUOTED.sub('"q"', "".join(sample)).replace("\r\n", "\n").replace("\r", "\n"), maxsplit=1
    )
    # A short first paragraph may be a title, and the rest will do in any case.
    lines = [line for line in max(reversed(blocks), key=len).split("\n") if line.strip()]
    lines = [line for line in lines if not line.startswith("# ")] or lines
    # In a single column under a header, commas are part of the values.
    first = next((line for line in sample if line.strip()), "")
    if not lines or (lines[1:] and "," not in first and all(is_number(line.strip()) for line in lines[1:])):
        return "\t"
    marks, top = _candidates(lines)
    if len(marks) > 1:
        import clevercsv  # which takes a fifth of a second

        rows = [line[:_SNIFFED_CHARACTERS] for line in lines[top : top + _SNIFFED_LINES]]
        if (dialect := clevercsv.Detector().detect("\n".join(rows), marks)) and dialect.delimiter:
            return dialect.delimiter
    return marks[0] if marks else "\t"


def _quoting(sample: list[str], delimiter: str, is_whole: bool) -> dict[str, int]:
    """Choose the strictest reading of quotes that the sample allows. Tab-separated text often has none."""
    try:
        rows = list(
            _rows(sample if is_whole else [*sample, '"\n' * ("".join(sample).count('"') % 2)], delimiter, strict=True)
        )
    except csv.Error:
        rows = None
    if delimiter == "\t":
        plain = list(_rows(sample, delimiter, quoting=csv.QUOTE_NONE))
        is_padded = any(re.search(r'(^|\t) *"[^"\t]*" +(\t|$)', line) for line in sample[:2])
        if (
            (rows is None or len(rows) < len(plain))
            and _regularity(plain) >= _regularity(rows or plain)
            and not is_padded
        ):
            return {"quoting": csv.QUOTE_NONE}
    return {"strict": rows is not None}


def _records(lines: Iterable[str], name: str, delimiter: str, style: dict[str, int]) -> Iterator[Record]:
    reader, line = _rows(lines, delimiter, **style), 1
    unclosed = f"{name}, line {{}}: a quote opens here and does not close at the end of a cell."
    try:
        for row in reader:
            # Lenient quoting would swallow the following rows without a word.
            if style.get("strict") is False and any("\n" in cell or "\r" in cell for cell in row):
                raise FileFormatError(unclosed.replace("{}", str(line)))
            yield line, list(map(str.strip, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileFormatError(f"{unclosed.replace('{}', str(line))} ({error})") from None
