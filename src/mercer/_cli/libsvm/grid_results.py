"""The `.out` file of svm-grid, which has a line such as `log2c=5 log2g=-7 rate=82.5` for each cell."""

import math
import os
import re
import time

from mercer._cli.libsvm.grid_cells import LARGEST_EXPONENT, Cell, Measure
from mercer._files.output import is_standard_output, written
from mercer._files.streams import FileFormatError, opened, quoted

#: The most work that a killed search loses. Saving after each quick cell would take longer than the cells.
_SECONDS_BETWEEN_SAVES = 1.0
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?"


def _lines(path: str) -> list[str]:
    with opened(path) as source:
        return [line.rstrip("\r\n") for line in source.lines()]


def _keys(cell: Cell, measure: Measure) -> list[str]:
    return [*(f"log2{letter}" for letter in cell.exponents()), measure.key]


def read_results(path: str, like: Cell, measure: Measure) -> dict[Cell, float]:
    """Return a file's scores. Its cells must search the same parameters as `like`."""
    keys, scores, lines = _keys(like, measure), dict[Cell, float](), [line.partition("#")[0] for line in _lines(path)]
    pattern = re.compile(r"\s+".join(rf"{key}=(?P<{key}>{_NUMBER})" for key in keys), re.IGNORECASE)
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        if not (match := pattern.fullmatch(line)):
            raise FileFormatError(
                f"{path}, line {number}: this search resumes from lines of the form "
                f"'{' '.join(f'{key}=NUMBER' for key in keys)}', not {quoted(line)}."
            )
        values = {key: float(text) for key, text in match.groupdict().items()}
        cell, score = Cell(values.get("log2c"), values.get("log2g")), values[measure.key]
        if max(map(abs, cell.exponents().values())) > LARGEST_EXPONENT or not 0 <= score <= measure.most:
            raise FileFormatError(f"{path}, line {number}: a number in {quoted(line)} is out of range.")
        scores[cell] = score
    return scores


class ResultsFile:
    """Keeps a file up to date with the cells that are scored, by replacing it whole."""

    def __init__(self, path: str, cells: list[Cell], measure: Measure, appends: bool) -> None:
        self._path, self._measure, self._saved_at = path, measure, -math.inf
        self._is_stream = is_standard_output(path) or (os.path.exists(path) and not os.path.isfile(path))
        self._earlier = _lines(path) if appends and not self._is_stream and os.path.exists(path) else []
        self._new: dict[Cell, str] = dict.fromkeys(cells, "")

    def add(self, cell: Cell, score: float) -> None:
        """Take a cell's score. Its line goes in the cell's own place, whenever it comes."""
        pairs = zip(_keys(cell, self._measure), [*cell.exponents().values(), score], strict=True)
        self._new[cell] = " ".join(f"{key}={value}" for key, value in pairs)
        # A stream cannot take its lines back, so it gets them once, at the end.
        if not self._is_stream and time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write all that is known. A search that has scored nothing leaves an older file as it is."""
        if new := [line for line in self._new.values() if line]:
            with written(self._path) as stream:
                stream.write("".join(f"{line}\n" for line in self._earlier + new).encode())
            self._saved_at = time.monotonic()
