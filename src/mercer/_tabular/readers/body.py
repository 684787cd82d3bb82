"""Leave out the rows within a table that are not data: empty ones, repeats of the header, and a total."""

import itertools
import math
import re
from collections import Counter, deque
from collections.abc import Iterator

from mercer._tabular.readers.cells import is_number, number

#: A line's number and its cells.
Record = tuple[int, list[str]]
_REPEATS = "Skipped repeats of the header."
_TOTALS = ("total", "totals", "grand total")
_LIKE_TOTAL = re.compile(r"(?i)(grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt)\b")


def filled(records: Iterator[Record], gaps: deque[range]) -> Iterator[Record]:
    """Leave out blank rows. The lines of those with several cells go into `gaps`.

    In a table of one column, an empty cell is a row.
    """
    widest = 0
    for record in records:
        line, row = record
        if any(row) or len(row) == widest == 1:
            widest = len(row) if len(row) > widest else widest
            yield record
        elif len(row) > 1:
            gaps.append(range(gaps.pop().start if gaps and gaps[-1].stop == line else line, line + 1))


def with_gaps(
    records: Iterator[Record], gaps: deque[range], top: int, keeps: bool, unit: str, notes: list[str]
) -> Iterator[Record]:
    """Count the rows of empty cells below the line `top`, and with `keeps` put back those that data follows."""
    counts, firsts = Counter[bool](), dict[bool, int]()

    def tally(gap: range, is_kept: bool) -> bool:
        if gap.start > top:
            counts[is_kept] += len(gap)
            firsts.setdefault(is_kept, gap.start)
        return is_kept and gap.start > top

    for record in records:
        while gaps and gaps[0].start < record[0]:
            if tally(gap := gaps.popleft(), keeps):
                yield from ((line, [""] * len(record[1])) for line in gap)
        yield record
    for gap in gaps:
        tally(gap, False)
    for is_kept, count in counts.items():
        notes.append(
            f"{'Kept' if is_kept else 'Skipped'} {count} rows of empty cells, the first at {unit} {firsts[is_kept]}."
        )


def without_repeats_and_total(
    records: Iterator[Record],
    names: list[str] | None,
    sample: list[list[str]],
    is_whole: bool,
    unit: str,
    notes: list[str],
) -> Iterator[Record]:
    """Leave out repeats of the header, and a total at the end."""
    last, repeat = None, names if names and len(names) > 1 and not all(map(is_number, names)) else None
    for record in records:
        if record[1] == repeat:
            notes += [_REPEATS] * (_REPEATS not in notes)
            continue
        if last:
            yield last
        last = record
    if not last:
        return
    line, row = last
    above = [column[: len(column) - is_whole] for column in sample]
    label = next((j for j, cell in enumerate(row) if _LIKE_TOTAL.match(cell) and cell not in above[j]), None)
    if label is not None:
        is_named = row[label].casefold().rstrip(":") in _TOTALS
        if (is_named and not any(row[:label])) or _sums(row, above, is_whole):
            notes.append(f"Skipped {unit} {line} as a total.")
            return
        notes += [f"Kept {unit} {line}, which could be a total."] * (len(row[label].split()) <= 2)
    yield last


def _sums(row: list[str], above: list[list[str]], is_whole: bool) -> bool:
    """Return whether a cell is the sum of its column, or, if only the top of that is known, is more than its sum."""
    for (cell, column), mark in itertools.product(zip(row, above, strict=True), ".,"):
        values = [value for text in column if (value := number(text, mark))]
        total = number(cell, mark) if len(values) > 1 else None
        if total and (math.isclose(total, sum(values), rel_tol=1e-3) if is_whole else total > sum(map(abs, values))):
            return True
    return False
