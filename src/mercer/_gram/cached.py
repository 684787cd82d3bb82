"""A least-recently-used cache of kernel columns, within a fixed number of bytes."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from mercer._gram.base import Cost, Gram, GramWrapper
from mercer._gram.stored import combine, read
from mercer._runtime.types import Floats, Index, Matrix

_NEVER = np.iinfo(np.intp).max
_LEAST_INNER = 64


class CachedGram(GramWrapper):
    """Remembers columns of `source`, one part of the rows at a time.

    With a part for each class, what one pair of classes computes within a class serves the other
    pairs. Once shrinking has left few active rows, an inner cache of just those takes over, in
    memory lent by this one: its columns are cheaper to compute and to read, and more of them fit.
    """

    def __init__(self, source: Gram, parts: list[Index], memory: Floats, outer: Gram | None = None) -> None:
        super().__init__(source, Cost(source.cost.nanoseconds, thread_safe=False, n_bytes=memory.nbytes))
        self._supplier = outer or source
        self._inner: CachedGram | None = None
        self._parts = parts
        self._part_of, self._place_of = np.full((2, self.shape[0]), -1, np.intp)
        for number, part in enumerate(parts):
            self._part_of[part], self._place_of[part] = number, np.arange(len(part))
        length = max(map(len, parts))
        self._store = memory[: len(memory) // length * length].reshape(-1, length)
        self._slot_of = np.full((len(parts), self.shape[1]), -1, np.int32)
        self._owner = np.full(len(self._store), -1, np.intp)  # a flat index into _slot_of
        self._last_used = np.zeros(len(self._store), np.intp)
        self._is_active = np.zeros(self.shape[0], bool)
        self._active_parts: Index = np.arange(0)
        self._expected: Index | None = None
        self._clock = 0

    @classmethod
    def within(cls, n_bytes: float, source: Gram, parts: list[Index]) -> Self:
        """Make a cache of at most `n_bytes`. The system supplies that memory only as it is used."""
        most = 2 * source.shape[1] * len(parts) * max(map(len, parts))
        return cls(source, parts, np.empty(int(min(n_bytes / np.dtype(source.dtype).itemsize, most)), source.dtype))

    def _covers(self, rows: Index) -> bool:
        return bool((self._part_of[rows] >= 0).all())

    def set_active_rows(self, rows: Index) -> None:
        self._is_active[:] = False
        self._is_active[rows] = True
        if self._inner and self._inner._covers(rows):
            self._inner.set_active_rows(rows)
            return
        self._inner, self._last_used[self._last_used == _NEVER] = None, 0
        parts = np.flatnonzero(np.bincount(self._part_of[rows]))
        if len(self._parts) > 1 and not np.array_equal(parts, self._active_parts):
            # Columns of one class against another served the last pair alone. Reusing their memory
            # is faster than touching fresh memory.
            part, column = np.divmod(self._owner, self.shape[1])
            self._last_used[(self._owner >= 0) & (part != self._part_of[column])] = -1
            self._active_parts = parts
        if 2.5 * len(rows) <= sum(len(self._parts[part]) for part in parts) and len(rows) > _LEAST_INNER:
            first = max(len(self._store) - len(rows) ** 2 // self._store.shape[1] - 1, 0)
            lent = np.arange(first, len(self._store))
            self._evict(lent)
            self._last_used[lent] = _NEVER
            self._inner = CachedGram(self.source, [np.unique(rows)], self._store[first:].ravel(), outer=self)
            self._inner.set_active_rows(rows)

    def expect_again(self, columns: Index) -> None:
        self._expected = columns
        if self._inner:
            self._inner.expect_again(columns)

    def _evict(self, slots: Index) -> None:
        owners = self._owner[slots]
        self._slot_of.flat[owners[owners >= 0]] = -1
        self._owner[slots] = -1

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
        columns = columns[: len(slots)]
        self._evict(slots)
        self._supplier.fill(self._parts[part], columns, self._store, slots)
        self._slot_of[part, columns], self._owner[slots] = slots, part * self.shape[1] + columns
        self._last_used[slots] = self._clock

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        expected, self._expected = self._expected, None
        if self._inner and self._inner._covers(rows):
            return self._inner.matmul(rows, columns, coef)
        is_expected = np.full(len(columns), True) if expected is None else np.isin(columns, expected, kind="table")
        totals = np.empty((len(rows), *coef.shape[1:]))
        self._clock += 1
        for part, run in self._by_part(rows):
            slots = self._slots(part, columns)
            self._last_used[slots[slots >= 0]] = self._clock
            # Within its own class, a column serves the other pairs too.
            is_wanted = is_expected | (self._part_of[columns] == part) if len(self._parts) > 1 else is_expected
            if part >= 0 and (missing := is_wanted & (slots < 0)).any() and self._is_active[rows[run]].all():
                self._admit(part, np.unique(columns[missing]))
                slots = self._slots(part, columns)
            held = slots >= 0
            totals[run] = combine(self._store, slots[held], self._place_of[rows[run]], coef[held])
            self._last_used[slots[held & ~is_wanted]] = -1  # reusing memory is faster than touching fresh memory
            if not held.all():
                totals[run] += self.source.matmul(rows[run], columns[~held], coef[~held])
        return totals

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        for part, run in self._by_part(rows):
            slots = self._slots(part, columns)
            held = slots >= 0
            read(self._store, slots[held], self._place_of[rows[run]], out, lines[held], offset + run.start)
            self._supplier.fill(rows[run], columns[~held], out, lines[~held], offset + run.start)

    def square(self, rows: Index, out: Floats) -> None:
        parts = self._part_of[rows]
        if self._inner and self._inner._covers(rows):
            self._inner.square(rows, out)
        elif parts.min() >= 0 and (self._slot_of[parts, rows] >= 0).mean() > 0.6:
            self.fill(rows, rows, out, np.arange(len(rows)))
        else:
            self.source.square(rows, out)
