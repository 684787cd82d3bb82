"""What LIBSVM's tools share: their data files, their shuffle, and their closing lines."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from mercer._files.scanner import Lines
from mercer._files.streams import FileFormatError, opened
from mercer._files.svmlight import read_pieces
from mercer._points.validation import to_dense
from mercer._runtime.types import Floats, Index


def lots_of(path: str) -> Iterator[Lines]:
    """Yield a data file's rows, some at a time. It must have one."""
    count = 0
    try:
        with opened(path) as source:
            for lines in read_pieces(source):
                count += len(lines.numbers)
                if len(lines.numbers):
                    yield lines
    except FileFormatError as error:
        head, found, rest = str(error).partition(", line ")
        raise FileFormatError(
            f"Wrong input format at line {rest.replace(':', f' of {head}:', 1)}" if found else head
        ) from None
    if not count:
        raise FileFormatError(f"{source.name} has no rows.")


def kernel_rows(lines: Lines, width: int, path: str) -> Floats:
    """Return the values of a precomputed kernel, of which each row needs at least `width`."""
    if (short := lines.n_pairs - 1 < width).any():
        raise FileFormatError(
            f"Wrong input format at line {lines.numbers[short][0]} of {path}: it needs 0:<row number> and "
            f"{width} kernel values, zeros included."
        )
    return np.ascontiguousarray(to_dense(lines.matrix(0, may_be_dense=True)[:, 1 : width + 1]))


class Shuffler:
    """LIBSVM's shuffle on the unseeded `rand` of the GNU C library, so that folds are the ones it makes on Linux."""

    def __init__(self) -> None:
        state = [1]
        for _ in range(30):
            state.append(16807 * state[-1] % (2**31 - 1))
        self._state = deque(state + state[:3], 31)
        for _ in range(310):
            self._next()

    def _next(self) -> int:
        self._state.append((self._state[0] + self._state[-3]) % 2**32)
        return self._state[-1] >> 1

    def folds(self, groups: list[Index], count: int) -> list[Index]:
        """Shuffle each group, and give each fold its stretch of each."""
        shuffled = [group.tolist() for group in groups]
        for rows in shuffled:
            for i in range(len(rows)):
                j = i + self._next() % (len(rows) - i)
                rows[i], rows[j] = rows[j], rows[i]
        return [
            np.array(
                [row for rows in shuffled for row in rows[k * len(rows) // count : (k + 1) * len(rows) // count]],
                np.intp,
            )
            for k in range(count)
        ]


def regression_scores(y: Floats, predicted: Floats) -> tuple[float, float]:
    """Return the mean squared error and the squared correlation."""
    a, b = y - y.mean(), predicted - predicted.mean()
    with np.errstate(all="ignore"):
        return float(np.mean((y - predicted) ** 2)), float((a @ b) ** 2 / ((a @ a) * (b @ b)))
