"""`mercer svm-scale`, and its file of ranges."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mercer._cli import terminal
from mercer._cli.libsvm.data import lots_of
from mercer._cli.libsvm.flags import Flags, UsageError
from mercer._files import limits
from mercer._files.output import written
from mercer._files.scanner import Lines
from mercer._files.streams import FileFormatError, opened, quoted
from mercer._points.entries import Entries
from mercer._runtime.types import Floats, Index

#: The most values that are made at once out of zeros.
_BLOCK_VALUES = 2**20


@dataclass
class _Ranges:
    """The limits to scale to, and the least and greatest value of each feature that varies, and of the label."""

    limits: list[float]
    indices: Index
    ends: Floats
    label: list[float] | None  # its limits, then its ends

    @classmethod
    def read(cls, path: str) -> Self:
        with opened(path) as source:
            lines = [(number, line.split()) for number, line in enumerate(source.lines(), 1) if line.strip()]
        source.warn_if_cut()

        def numbers(at: int, count: int) -> list[float]:
            if at >= len(lines):
                raise FileFormatError(f"{path} is cut short, or is no file of ranges.")
            try:
                values = [float(word) for word in lines[at][1]]
            except ValueError:
                values = []
            if (
                len(values) != count
                or not all(map(math.isfinite, values))
                or values[-2] > values[-1]
                or (count == 3 and not (lines[at][1][0].isdecimal() and values[0] <= limits.FEATURE_INDEX))
            ):
                raise FileFormatError(f"{path}, line {lines[at][0]}: {quoted(' '.join(lines[at][1]))} is not a range.")
            return values

        label = numbers(1, 2) + numbers(2, 2) if lines and lines[0][1] == ["y"] else None
        first = 3 if label else 0
        if len(lines) <= first or lines[first][1] != ["x"]:
            raise FileFormatError(f"{path} is no file of ranges: it has no line 'x'.")
        ends = {
            int(lines[at][1][0]): values[1:]
            for at in range(first + 2, len(lines))
            if (values := numbers(at, 3))[1] < values[2]
        }
        return cls(
            numbers(first + 1, 2),
            np.array(sorted(ends), np.int64),
            np.array([ends[key] for key in sorted(ends)]).reshape(-1, 2),
            label,
        )

    def text(self) -> str:
        rows: list[Sequence[str | float]] = [["y"], self.label[:2], self.label[2:]] if self.label else []
        rows += [
            ["x"],
            self.limits,
            *([str(index), *ends] for index, ends in zip(self.indices, self.ends, strict=True) if index),
        ]
        return "".join(
            " ".join(each if isinstance(each, str) else f"{each:.17g}" for each in row) + "\n" for row in rows
        )


def _scaled(values: Floats, lower: float, upper: float, least: Floats | float, greatest: Floats | float) -> Floats:
    with np.errstate(all="ignore"):
        inside = lower + (upper - lower) * (values - least) / (greatest - least)
    return np.where(values == least, lower, np.where(values == greatest, upper, inside))


def _ends(lines: Lines) -> tuple[Index, Floats]:
    """Return the indices in use, and the least and the greatest value of each. One that a row leaves out is 0 there."""
    indices, places, counts = np.unique(lines.indices, return_inverse=True, return_counts=True)
    least = np.where(counts < len(lines.bare), 0.0, np.inf)
    greatest = -least
    np.minimum.at(least, places, lines.values)
    np.maximum.at(greatest, places, lines.values)
    return indices, np.column_stack([least, greatest]) + 0.0


def _scaled_rows(lines: Lines, ranges: _Ranges) -> Iterator[tuple[Index, Floats]]:
    """Yield each scaled row's indices and values. Only a feature whose 0 moves becomes dense, some rows at a time."""
    (lower, upper), (least, greatest), n_rows = ranges.limits, ranges.ends.T, len(lines.bare)
    moves = _scaled(np.zeros(len(least)), lower, upper, least, greatest) != 0
    moved, step = np.flatnonzero(moves), _BLOCK_VALUES // (int(moves.sum()) + 1) + 1
    places = np.searchsorted(ranges.indices, lines.indices)
    known = np.flatnonzero(np.append(ranges.indices, -1)[places] == lines.indices)
    entries = Entries(np.repeat(np.arange(n_rows), lines.n_pairs), places, lines.values).take(known)
    starts = entries.starts(n_rows)
    for start in range(0, n_rows, step):
        count = min(step, n_rows - start)
        rows, columns, values = entries.take(slice(starts[start], starts[start + count]))
        dense, stays = np.zeros((count, len(moved))), ~moves[columns]
        dense[rows[~stays] - start, np.searchsorted(moved, columns[~stays])] = values[~stays]
        rows = np.append(np.repeat(np.arange(count), len(moved)), rows[stays] - start)
        columns, values = np.append(np.tile(moved, count), columns[stays]), np.append(dense, values[stays])
        values = _scaled(values, lower, upper, least[columns], greatest[columns])
        order = np.lexsort((columns, rows))
        block = Entries(rows, ranges.indices[columns], values).take(order[values[order] != 0])
        for first, last in itertools.pairwise(block.starts(count).tolist()):
            yield block.columns[first:last], block.values[first:last]


def run(flags: Flags, data: str) -> None:
    """Write the scaled rows to standard output."""
    if not flags["l"] < flags["u"] or (flags["y"] and not flags["y"][0] < flags["y"][1]):
        raise UsageError("each lower limit must be under its upper limit")
    if flags["s"] and flags["r"]:
        raise UsageError("-s and -r cannot go together")
    if flags["s"]:
        terminal.check_output(flags["s"], data)
    lines = Lines.join(list(lots_of(data)))
    indices, ends = _ends(lines)
    varies = ends[:, 0] < ends[:, 1]
    ranges = _Ranges(
        [flags["l"], flags["u"]],
        indices[varies],
        ends[varies],
        flags["y"] and [*flags["y"], lines.bare.min(), lines.bare.max()],
    )
    if 0 in ranges.indices:
        terminal.say("WARNING: index 0 is scaled as any other, but a file of ranges does not keep it")
    if flags["r"]:
        own, ranges = ranges, _Ranges.read(flags["r"])
        ranges.label = ranges.label or own.label
        if len(lost := np.setdiff1d(own.indices, ranges.indices)):
            terminal.say(
                f"WARNING: {len(lost)} features, the first with index {lost[0]}, are not in {flags['r']} and "
                "are left out"
            )
    if flags["s"]:
        with written(flags["s"]) as stream:
            stream.write(ranges.text().encode())
    labels = (_scaled(lines.bare, *ranges.label) if ranges.label else lines.labels()).tolist()
    heads = iter(lines.with_qids([str(label) if isinstance(label, int) else f"{label:.17g}" for label in labels]))
    count = 0
    with written("-") as stream:
        for indices, values in _scaled_rows(lines, ranges):
            count += len(values)
            pairs = zip(indices.tolist(), values.tolist(), strict=True)
            stream.write(f"{next(heads)} {''.join(f'{index}:{value:g} ' for index, value in pairs)}\n".encode())
    if count > len(lines.values):
        terminal.say(
            f"WARNING: scaling made {count} non-zeros out of {len(lines.values)}. For sparse data of at least "
            "0, use -l 0"
        )
