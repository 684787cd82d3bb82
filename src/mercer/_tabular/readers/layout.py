"""Find the table among the records of a text file or a sheet: its title, header, rows and total."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from mercer._files import limits
from mercer._files.streams import FileFormatError, quoted
from mercer._tabular.readers import dates
from mercer._tabular.readers.body import Record, filled, with_gaps, without_repeats_and_total
from mercer._tabular.readers.cells import MISSING, NEARLY_ALL, is_blank, is_number

_SAMPLE_CELLS = 100_000
#: Enough to see past a title in the widest table, and all that a narrow one needs.
_LEAST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 30, 2030
#: Loggers write a row of units and one of methods.
_MOST_HEADER_ROWS = 4
_MOST_PREAMBLE_ROWS = 25


@dataclass
class Layout:
    """A table's names, or None without a header, a sample of its columns, and all its rows."""

    names: list[str] | None
    sample: list[list[str]]
    rows: Iterator[Record]


def plain(name: str) -> str:
    """Return a column's name without what differs between typists: case, spaces and underscores."""
    words = " ".join(name.replace("_", " ").casefold().split())
    return re.sub(r"(?<![0-9]) | (?![0-9])", "", words)


@dataclass(frozen=True)
class Expected:
    """What is known of a table beforehand, from the command or from the model that it is for.

    Attributes
    ----------
    names : collection of str
        That a header may hold, as `plain` gives them.
    widths : collection of int
        That the rows may have.
    is_headerless : bool
        Whether the table that the model was fitted on had no header.
    decimal : str or None
        That table's decimal mark.
    date_order : str or None
        That table's order of day, month and year.
    keeps_empty_rows : bool
        Whether a row of empty cells counts, if data follows it.
    """

    names: Collection[str] = ()
    widths: Collection[int] = ()
    is_headerless: bool = False
    decimal: str | None = None
    date_order: str | None = None
    keeps_empty_rows: bool = False


def _span(sample: list[Record], length: int) -> tuple[int, int]:
    """Find the columns in use: a sheet's table may start in any, and a text's rows may end in spare delimiters."""
    left = min(next((j for j, cell in enumerate(row) if cell), 0) for _, row in sample)
    return left, min(length, max(_end(row) for _, row in sample))


def find_layout(
    records: Iterator[Record], place: str, header: bool | None, expected: Expected, notes: list[str]
) -> Layout:
    """Read a sample and decide. Decisions go into `notes`."""
    gaps, unit = deque[range](), place.rpartition(" ")[2]
    records = filled(records, gaps)
    sample, n_cells, n_characters = [], 0, 0
    for record in records:
        sample.append(record)
        n_cells, n_characters = n_cells + len(record[1]), n_characters + sum(map(len, record[1]))
        if n_characters > limits.LINE_BYTES:
            break
        if len(sample) >= (_MOST_SAMPLE_ROWS if n_cells < _SAMPLE_CELLS else _LEAST_SAMPLE_ROWS):
            break
    if not sample:
        raise FileFormatError(f"{place.rpartition(',')[0]} has no rows.")
    lengths = Counter(len(row) for _, row in sample)
    length = max(lengths, key=lambda length: (lengths[length], length))
    sample = [record for record in sample if any(record[1]) or length == 1]
    left, right = _span(sample[len(sample) // 2 :] + sample[:1], length)[0], _span(sample, length)[1]
    # With no header to follow it, a first row of full length is data, whatever its gaps.
    starts_with_data = header is False or (header is None and expected.is_headerless)
    n_titles = 0 if header is False else _preamble(sample, length, right - left, expected)
    while n_titles < len(sample) - 1 and not (starts_with_data and len(sample[n_titles][1]) == length):
        if not _is_title(sample[n_titles][1], length, right - left, sample[n_titles + 1 :], expected.names):
            break
        n_titles += 1
    titles, sample = sample[:n_titles], sample[n_titles:]
    first = sample[0][1]
    if len(first) == length - 1 and right == length and not any(map(is_number, first)) and _is_index(sample[1:]):
        sample[0] = sample[0][0], ["", *first]  # R leaves out the name of its row names
    left, right = _span(sample, length)
    if length in expected.widths and (left, right) != (0, length):
        notes += [f"Each row has {length} cells, of which the first or the last is always empty."] * (
            right - left in expected.widths
        )
        left, right = 0, length

    def cut(record: Record) -> Record:
        line, row = record
        if len(row) == right and not left:
            return record
        if len(row) < right or any(row[:left]) or any(row[right:]):
            raise FileFormatError(
                f"{place} {line}: {max(_end(row), min(len(row), right))} cells, where the other rows have {right}. "
                "Is a cell missing, or does one hold a delimiter without quotes?"
                + " If the table starts further down, give --skip-rows."
                * (line <= sample[0][0])
            )
        return line, row[left:right]

    sample = [cut(record) for record in sample]
    is_whole = (following := next(records, None)) is None
    n_above, n_heading = (0, 1) if starts_with_data else _heading([row for _, row in sample], expected.names)
    for line, row in titles + sample[:n_above]:
        notes.append(f"Skipped {unit} {line} as a title: {quoted(' '.join(filter(None, row)))}.")
    for line, row in sample[n_above + 1 : n_heading]:
        notes.append(f"Skipped {unit} {line} as units or more of the header: {quoted(' '.join(filter(None, row)))}.")
    sample = [sample[n_above], *sample[n_heading:]]
    unlike_first = [sample[0][1], *(row for _, row in sample if row != sample[0][1])]  # a header may be repeated
    columns = [list(column) for column in zip(*unlike_first, strict=True)]
    if header is None:
        header = n_heading > 1 or _has_header(columns, expected, f"{place} {sample[0][0]}")
        notes += [f"Took {unit} {sample[0][0]} for a header."] * (header and expected.is_headerless)
        if not header and not expected.is_headerless and _years_above(columns):
            notes.append(f"Took {unit} {sample[0][0]} for data, but it could be a header of years.")
    names, below = sample[0][1] if header else None, [column[header:] for column in columns]
    rest = map(cut, itertools.chain(filter(None, [following]), records))
    rows = without_repeats_and_total(itertools.chain(sample[header:], rest), names, below, is_whole, unit, notes)
    top = sample[0][0] if header or titles else 0
    return Layout(names, below, with_gaps(rows, gaps, top, expected.keeps_empty_rows, unit, notes))


def _holds_numbers(cells: Iterable[str]) -> bool:
    known = [cell for cell in set(cells) if not is_blank(cell)]
    return bool(known) and sum(map(is_number, known)) >= NEARLY_ALL * len(known)


def _preamble(sample: list[Record], length: int, width: int, expected: Expected) -> int:
    """Return how many rows a blank one sets apart from the table, whatever they look like."""
    rows = [row for _, row in sample]
    for j in range(1, min(_MOST_PREAMBLE_ROWS, len(rows) // 2 + 1)):
        if sample[j][0] == sample[j - 1][0] + 1 or len(rows[j]) != length:
            continue
        if expected.is_headerless and all(_is_title(row, length, width, sample[j:], ()) for row in rows[:j]):
            return j
        if any(map(is_number, rows[j])) or rows[j] in rows[:j] or (j == 1 and len(rows[0]) == length):
            continue
        columns = zip(*(row for row in rows[j:] if len(row) == length), strict=True)
        names = [first for first, *rest in columns if _holds_numbers(rest)]
        if (
            names
            and not any(map(is_blank, names))
            and _count_names(rows[j], expected.names) >= _count_names(rows[0], expected.names)
        ):
            return j
    return 0


def _count_names(row: list[str], expected: Collection[str]) -> int:
    return sum(plain(cell) in expected for cell in row)


def _heading(rows: list[list[str]], expected: Collection[str]) -> tuple[int, int]:
    """Return how many rows stand above the names, and how many above the data.

    There are several if words that do not recur fill several rows above the columns of numbers.
    """
    n_wordy = len(list(itertools.takewhile(lambda row: not any(map(is_number, row)), rows[: _MOST_HEADER_ROWS + 1])))
    if not 1 < n_wordy < len(rows):
        return 0, 1
    columns = [set(column) for column in zip(*rows[n_wordy:], strict=True)]
    numeric = {j for j, column in enumerate(columns) if _holds_numbers(column)}

    def is_heading(row: list[str]) -> bool:
        if any(cell in column for cell, column in zip(row, columns, strict=True) if cell not in MISSING):
            return False
        if numeric and set("".join(row)) == {"-"} and len(row) > 1:  # no units at all, or a rule
            return True
        words = {row[j] for j in numeric if not is_blank(row[j]) and not row[j].lstrip("<>~ ")[:1].isdigit()}
        others = [cell for j, cell in enumerate(row) if j not in numeric and not is_blank(cell)]
        # One word among filled cells is more likely a fault in a row of data, unless they are the names.
        is_alone = _count_names(others, expected) == len(others) or rows[0].count("") > row.count("")
        return len(words) > (not is_alone) and not any(map(dates.is_date, others))

    def naming(j: int) -> tuple[int, int]:
        is_index_unnamed = j == 0 and not rows[0][0] and all(rows[0][1:])
        return _count_names(rows[j], expected), len(set(rows[j]) - {""}) + is_index_unnamed

    if not any(not is_blank(rows[0][j]) for j in numeric) and rows[0][0] in columns[0]:  # data that starts with gaps
        return 0, 1
    n_heading = 1 + len(list(itertools.takewhile(is_heading, rows[1:n_wordy])))
    return max(range(n_heading), key=naming), n_heading


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(1[89]|20)[0-9]{2}", cell))


def _years_above(columns: list[list[str]]) -> list[int]:
    """Return the numbers of the first row, if all are years and stand above other numbers."""
    numbered = [column for column in columns if is_number(column[0])]
    are_years = all(_is_year(first) and 2 * sum(map(_is_year, rest)) < len(rest) for first, *rest in numbered)
    return [int(column[0]) for column in numbered] if are_years else []


def _end(row: list[str]) -> int:
    return next((j + 1 for j in range(len(row) - 1, -1, -1) if row[j]), 0)


def _is_index(records: list[Record]) -> bool:
    return len({row[0] for _, row in records}) == len(records)


def _is_title(row: list[str], length: int, width: int, rest: list[Record], expected: Collection[str]) -> bool:
    cells = [cell for cell in row if cell]
    if row[0].startswith("#") and len(row) != length:
        return True
    if width < 2 or (len(row) >= width and (len(cells) > 2 or any(plain(cell) in expected for cell in cells))):
        return False
    if len(row) < width:
        return len(cells) <= max(width // 2, 1)
    # As wide as the table, it could be a row with gaps, but such a row's cells resemble those below.
    place = row.index(cells[0])
    below = [other[place] for _, other in rest if len(other) > place]
    return 2 * len(cells) <= width and bool(row[0] or width > 2) and not is_number(cells[0]) and cells[0] not in below


def _has_header(columns: list[list[str]], expected: Expected, place: str) -> bool:
    firsts = [column[0] for column in columns]
    if any(plain(first) in expected.names and first not in rest and not is_number(first) for first, *rest in columns):
        return True
    for_header = for_data = over_numbers = 0
    for first, *rest in columns:
        counts = Counter(cell for cell in rest if cell not in MISSING)
        known = [cell for cell in counts if not is_blank(cell)]
        if _holds_numbers(known):
            over_numbers += not (is_number(first) or is_blank(first))
            for_data += is_number(first)
        elif (
            counts[first]
            or (not rest and is_number(first))
            or (known and min(len(first), sum(map(len, known)) / len(known)) > 40)
        ):
            for_data += 1
        elif counts and min(counts.values()) > 2 and first not in MISSING:  # a closed set, which it is not in
            for_header += 1
    if expected.is_headerless:
        return over_numbers >= max(for_data, 1)
    steps = {later - year for year, later in itertools.pairwise(_years_above(columns))}
    if steps and (steps <= set(range(1, 26)) or steps <= set(range(-25, 0))):
        return True
    numbered = [cell for cell in firsts if cell.isascii() and cell.isdigit() and len(cell) < 9]
    counts_up = len(numbered) > 2 and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(numbered))
    if over_numbers >= for_data or (counts_up and for_header + over_numbers):
        return True
    if for_header or over_numbers or (counts_up and for_data <= len(numbered)):
        raise FileFormatError(f"{place} could be a header or a row of data. Say whether the table has a header.")
    return False
