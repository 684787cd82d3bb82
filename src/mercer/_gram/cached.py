"""A least-recently-used cache of kernel columns, within a fixed number of bytes."""

from collections.abc import Iterator

import numpy as np

from mercer._gram.base import Gram
from mercer._gram.stored import combine, read
from mercer._runtime.types import Floats, Index, Matrix


class CachedGram(Gram):
    """Remembers columns of `source`, one part of the rows at a time.

    With a part for each class, what one pair of classes computes within a class serves the other
    pairs. When the cache overflows and the solver has narrowed its focus, the columns are cut
    down to the rows in focus, so that more of them fit.
    """

    thread_safe = False

    def __init__(self, source: Gram, parts: list[Index], n_bytes: float) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self.nanoseconds = source.nanoseconds
        most = source.shape[1] * len(parts) * max(map(len, parts))
        self._memory = np.empty(int(min(n_bytes / np.dtype(self.dtype).itemsize, most)), self.dtype)
        self.n_bytes, self._given_parts = self._memory.nbytes, parts
        self._in_focus = np.zeros(self.shape[0], bool)
        self._clock = self._focus_began = 0
        self._lay_out(parts)

    def _lay_out(self, parts: list[Index]) -> None:
        self._parts = parts
        self._part_of, self._place_of = np.full((2, self.shape[0]), -1, np.intp)
        for number, part in enumerate(parts):
            self._part_of[part], self._place_of[part] = number, np.arange(len(part))
        length = max(map(len, parts))
        capacity = min(len(self._memory) // length, self.shape[1] * len(parts))
        self._store = self._memory[: capacity * length].reshape(capacity, length)
        self._slot_of = np.full((len(parts), self.shape[1]), -1, np.int32)
        self._owner = np.full(capacity, -1, np.intp)  # a flat index into _slot_of
        self._last_used = np.full(capacity, -1, np.intp)
        self._overflowed = False

    def _diagonal(self) -> Floats:
        return self.source.diagonal

    @property
    def rounding(self) -> float:
        return self.source.rounding

    @property
    def exact(self) -> Gram:
        return self if self.dtype == np.float64 else self.source.exact

    def focus(self, rows: Index) -> None:
        if not self._in_focus[rows].all():
            if (self._part_of[rows] < 0).any():
                self._lay_out(self._given_parts)
            self._focus_began, self._overflowed = self._clock, False
        self._in_focus[:] = False
        self._in_focus[rows] = True
        covered = sum(len(self._parts[part]) for part in np.unique(self._part_of[rows]))
        if self._overflowed and 2 * len(rows) <= covered:
            self._lay_out([np.unique(rows)])

    def _by_part(self, rows: Index) -> Iterator[tuple[int, slice]]:
        """Yield each run of rows that share a part, which is -1 outside them all."""
        parts = self._part_of[rows]
        cuts = [0, *(np.flatnonzero(parts[1:] != parts[:-1]) + 1).tolist(), len(rows)]
        for k in range(len(cuts) - 1 if len(rows) else 0):
            yield int(parts[cuts[k]]), slice(cuts[k], cuts[k + 1])

    def _slots(self, part: int, columns: Index) -> Index:
        return self._slot_of[part, columns].astype(np.intp) if part >= 0 else np.full(len(columns), -1)

    def _admit(self, part: int, columns: Index) -> None:
        """Compute and keep as many of these columns as fit beside those that this call uses."""
        slots = np.argsort(self._last_used, kind="stable")[: len(columns)]
        slots = slots[self._last_used[slots] < self._clock]
        self._overflowed |= len(slots) < len(columns) or bool((self._last_used[slots] > self._focus_began).any())
        columns, evicted = columns[: len(slots)], self._owner[slots]
        self._slot_of.flat[evicted[evicted >= 0]] = -1
        self.source.fill(self._parts[part], columns, self._store, slots)
        self._slot_of[part, columns], self._owner[slots] = slots, part * self.shape[1] + columns
        self._last_used[slots] = self._clock

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        totals = np.empty((len(rows), *coef.shape[1:]))
        self._clock += 1
        for part, run in self._by_part(rows):
            slots = self._slots(part, columns)
            self._last_used[slots[slots >= 0]] = self._clock
            if part >= 0 and (slots < 0).any() and self._in_focus[rows[run]].all():
                self._admit(part, np.unique(columns[slots < 0]))
                slots = self._slots(part, columns)
            if coef.ndim == 2:
                return super().matmul(rows, columns, coef)
            held = slots >= 0
            totals[run] = combine(self._store, slots[held], self._place_of[rows[run]], coef[held])
            if not held.all():
                totals[run] += self.source.matmul(rows[run], columns[~held], coef[~held])
        return totals

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        for part, run in self._by_part(rows):
            slots = self._slots(part, columns)
            held = slots >= 0
            read(self._store, slots[held], self._place_of[rows[run]], out, lines[held], offset + run.start)
            self.source.fill(rows[run], columns[~held], out, lines[~held], offset + run.start)

    def square(self, rows: Index, out: Floats) -> None:
        parts = self._part_of[rows]
        if parts.min() >= 0 and (self._slot_of[parts, rows] >= 0).mean() > 0.6:
            self.fill(rows, rows, out, np.arange(len(rows)))
        else:
            self.source.square(rows, out)
