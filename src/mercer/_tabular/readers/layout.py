"""Find the table among the records of a text file or a sheet: its title, header, rows and total."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from mercer._files import limits
from mercer._files.streams import FileFormatError, quoted
from mercer._tabular.readers.cells import MISSING, is_blank, is_number
from mercer._tabular.readers.delimited import Record

_SAMPLE_CELLS = 100_000
#: Enough to see past a title in the widest table, and all that a narrow one needs.
_LEAST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 30, 2030
_REPEATS = "Skipped repeats of the header."
_TOTALS = ("total", "totals", "grand total")


@dataclass
class Layout:
    """A table's names, or None without a header, a sample of its columns, and all its rows."""

    names: list[str] | None
    sample: list[list[str]]
    rows: Iterator[Record]


def plain(name: str) -> str:
    """Return a column's name without what differs between typists: case, spaces and underscores."""
    return " ".join(name.replace("_", " ").casefold().split())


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
    """

    names: Collection[str] = ()
    widths: Collection[int] = ()
    is_headerless: bool = False
    decimal: str | None = None


def _filled(records: Iterator[Record], unit: str, notes: list[str]) -> Iterator[Record]:
    """Leave out blank rows. In a table of one column, an empty cell is a row."""
    widest = n_skipped = first = 0
    for line, row in records:
        if any(row) or len(row) == widest == 1:
            widest = max(widest, len(row))
            yield line, row
        elif len(row) > 1 and widest:
            n_skipped, first = n_skipped + 1, first or line
    if n_skipped:
        notes.append(f"Skipped {n_skipped} rows of empty cells, the first at {unit} {first}.")


def _span(sample: list[Record], length: int) -> tuple[int, int]:
    """Find the columns in use: a sheet's table may start in any, and a text's rows may end in spare delimiters."""
    left = min(next((j for j, cell in enumerate(row) if cell), 0) for _, row in sample)
    return left, min(length, max(_end(row) for _, row in sample))


def find_layout(
    records: Iterator[Record], place: str, header: bool | None, expected: Expected, notes: list[str]
) -> Layout:
    """Read a sample and decide. Decisions go into `notes`."""
    records = _filled(records, unit := place.rpartition(" ")[2], notes)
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
    while len(sample) > 1 and not (starts_with_data and len(sample[0][1]) == length):
        if not _is_title(sample[0][1], length, right - left, sample[1:], expected.names):
            break
        notes.append(f"Skipped {unit} {sample[0][0]} as a title: {quoted(' '.join(sample[0][1]).strip())}.")
        del sample[0]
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
        if len(row) < right or any(row[:left]) or any(row[right:]):
            raise FileFormatError(
                f"{place} {line}: {max(_end(row), min(len(row), right))} cells, where the other rows have {right}. "
                "Is a cell missing, or does one hold a delimiter without quotes?"
            )
        return line, row[left:right]

    sample = [cut(record) for record in sample]
    unlike_first = [sample[0][1], *(row for _, row in sample if row != sample[0][1])]  # a header may be repeated
    columns = [list(column) for column in zip(*unlike_first, strict=True)]
    if header is None:
        header = _has_header(columns, expected, f"{place} {sample[0][0]}")
        notes += [f"Took {unit} {sample[0][0]} for a header."] * (header and expected.is_headerless)
    names = sample[0][1] if header else None
    rows = _body(itertools.chain(sample[header:], map(cut, records)), names, columns[0], place, notes)
    return Layout(names, [column[header:] for column in columns], rows)


def _end(row: list[str]) -> int:
    return next((j + 1 for j in range(len(row) - 1, -1, -1) if row[j]), 0)


def _is_index(records: list[Record]) -> bool:
    return len({row[0] for _, row in records}) == len(records)


def _is_title(row: list[str], length: int, width: int, rest: list[Record], expected: Collection[str]) -> bool:
    filled = [cell for cell in row if cell]
    if row[0].startswith("#") and len(row) != length:
        return True
    if width < 2 or (len(row) >= width and (len(filled) > 2 or any(plain(cell) in expected for cell in filled))):
        return False
    if len(row) < width:
        return len(filled) <= max(width // 2, 1)
    # As wide as the table, it could be a row with gaps, but such a row's cells resemble those below.
    place = row.index(filled[0])
    below = [cells[place] for _, cells in rest if len(cells) > place]
    return (
        2 * len(filled) <= width and bool(row[0] or width > 2) and not is_number(filled[0]) and filled[0] not in below
    )


def _has_header(columns: list[list[str]], expected: Expected, place: str) -> bool:
    firsts = [column[0] for column in columns]
    if any(plain(first) in expected.names and first not in rest and not is_number(first) for first, *rest in columns):
        return True
    for_header = for_data = over_numbers = 0
    for first, *rest in columns:
        counts = Counter(cell for cell in rest if cell not in MISSING)
        known = [cell for cell in counts if not is_blank(cell)]
        if known and sum(map(is_number, known)) >= 0.9 * len(known):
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
    numbered = [cell for cell in firsts if cell.isascii() and cell.isdigit() and len(cell) < 9]
    counts_up = len(numbered) > 2 and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(numbered))
    if over_numbers >= for_data or (counts_up and for_header + over_numbers):
        return True
    if for_header or over_numbers or (counts_up and for_data <= len(numbered)):
        raise FileFormatError(f"{place} could be a header or a row of data. Say whether the table has a header.")
    return False


def _body(
    records: Iterator[Record], names: list[str] | None, first_column: list[str], place: str, notes: list[str]
) -> Iterator[Record]:
    """Leave out repeats of the header, and a total at the end."""
    last, unit = None, place.rpartition(" ")[2]
    for record in records:
        if record[1] == names and not all(map(is_number, names)) and len(names) > 1:
            notes += [_REPEATS] * (_REPEATS not in notes)
            continue
        if last:
            yield last
        last = record
    if last and last[1][0].casefold().rstrip(":") in _TOTALS and last[1][0] not in first_column[:-1]:
        notes.append(f"Skipped {unit} {last[0]} as a total.")
    elif last:
        yield last
