"""Find how a text table is delimited and quoted, and split it with the standard library's reader."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from mercer._files import limits
from mercer._files.streams import FileFormatError
from mercer._tabular.readers.cells import is_number

if TYPE_CHECKING:
    from _csv import Reader

#: A line's number and its cells.
Record = tuple[int, list[str]]
#: In order of preference. A semicolon comes before the comma, which may be a decimal mark.
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_SAMPLE_CHARACTERS = 2**20


def split(lines: Iterator[str], name: str, delimiter: str | None) -> tuple[Iterator[Record], str]:
    """Return the records of a text, and its delimiter."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?[,;]*\r?\n?', sample[0])):  # Excel's own line
        delimiter, sample[0] = delimiter or declared[1], "\n"
    delimiter = delimiter or _likeliest([line[:_SAMPLE_CHARACTERS] for line in sample[:300]])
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


def _likeliest(sample: list[str]) -> str:
    scores = {mark: _regularity(_rows(sample, mark)) for mark in DELIMITERS}
    scores["\t"] = max(scores["\t"], _regularity(_rows(sample, "\t", quoting=csv.QUOTE_NONE)))
    words = [word for line in sample for word in line.split()]
    if sum(map(is_number, words)) < len(words) / 2 or max(scores[mark] for mark in "\t;|") > 0.8:
        scores[" "] = 0.0  # spaces in prose or in padding delimit nothing
    # In a single column under a header, commas are part of the values.
    first = next((line for line in sample if line.strip()), "")
    if "," not in first and all(is_number(line.strip()) for line in sample[1:] if line.strip()) and sample[1:]:
        return "\t"
    best = max(scores.values())
    return (
        next(mark for mark in DELIMITERS if scores[mark] >= best - 0.02)
        if best > 0.5
        else "\t"
        if not best
        else max(scores, key=lambda mark: scores[mark])
    )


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
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileFormatError(f"{unclosed.replace('{}', str(line))} ({error})") from None
