"""Keep the part of each column that lies within its own class, which all of that class's pairs need."""

import numpy as np

from mercer._gram.base import Cost, Gram, GramWrapper
from mercer._runtime.threads import Lock
from mercer._runtime.types import Floats, Index, Matrix


class WithinClasses(GramWrapper):
    """Remembers values of `source` within each of `classes`, which are runs of rows, until `n_bytes` are full.

    Threads share it. A value is the same whichever of them computed it, so fits repeat.
    """

    def __init__(self, source: Gram, classes: list[Index], n_bytes: float) -> None:
        count = int(min(n_bytes / np.dtype(source.dtype).itemsize, sum(len(rows) ** 2 for rows in classes)))
        self._memory, self._used, self._turn = np.empty(count, source.dtype), 0, Lock()
        super().__init__(source, Cost(source.cost.nanoseconds, 0.0, source.cost.thread_safe, self._memory.nbytes))
        self._classes, self._start_of = classes, np.full(source.shape[1], -1, np.intp)
        self._class_of = np.repeat(np.arange(len(classes)), list(map(len, classes)))

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        numbers = self._class_of[rows[[0, -1]]].tolist() if len(rows) else []
        if not (numbers and np.array_equal(rows, np.concatenate([self._classes[number] for number in numbers]))):
            self.source.fill(rows, columns, out, lines, offset)
            return
        for number in numbers:
            size, is_own, starts = (
                len(self._classes[number]),
                self._class_of[columns] == number,
                self._start_of[columns],
            )
            is_known, part = is_own & (starts >= 0), out[:, offset : offset + size]
            self.source.fill(self._classes[number], columns[~is_known], out, lines[~is_known], offset)
            for line, start in zip(lines[is_known].tolist(), starts[is_known].tolist(), strict=True):
                part[line] = self._memory[start : start + size]
            self._keep(columns[is_own & ~is_known], lines[is_own & ~is_known], part)
            offset += size

    def _keep(self, columns: Index, lines: Index, part: Floats) -> None:
        size = part.shape[1]
        with self._turn:
            first, count = self._used, min(len(columns), (len(self._memory) - self._used) // size)
            self._used += count * size
        self._memory[first : first + count * size] = part[lines[:count]].ravel()
        self._start_of[columns[:count]] = first + size * np.arange(count)

    def square(self, rows: Index, out: Floats) -> None:
        self.source.square(rows, out)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        return self.source.matmul(rows, columns, coef)
