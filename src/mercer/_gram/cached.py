"""A least-recently-used cache of kernel columns, within a fixed number of bytes."""

import weakref
from typing import Self

import numpy as np

from mercer._gram.base import Cost, Gram, GramWrapper
from mercer._gram.stored import combine, read
from mercer._runtime.aligned import empty_rows
from mercer._runtime.compiler import compiled
from mercer._runtime.signatures import Ints, Out, Reals2D
from mercer._runtime.threads import for_slices
from mercer._runtime.types import Floats, Index, Matrix

_NEVER = np.iinfo(np.intp).max
_LEAST_INNER = 64
#: A square is read from the cache if that has this share of its columns. The rest follow this many at a time.
_LEAST_HELD, _AT_ONCE = 0.1, 8


class CachedGram(GramWrapper):
    """Remembers columns of `source`, for some sorted `rows` of it.

    Once shrinking has left few active rows, an inner cache of just those takes over, in memory lent by this one: its
    columns are cheaper to compute and to read, and more of them fit.
    """

    def __init__(self, source: Gram, rows: Index, memory: Floats, outer: Gram | None = None) -> None:
        height = min(memory.shape[-1] // len(rows), 2 * source.shape[1])
        n_bytes = memory.nbytes + source.cost.n_bytes
        self._store = memory.ravel()[: height * len(rows)].reshape(height, len(rows))
        super().__init__(source, Cost(source.cost.nanoseconds, 0.0, False, n_bytes, n_columns=height))
        self._rows, self._memory = rows, memory
        self._supplier = weakref.proxy(outer) if outer else source  # a cycle would keep the memory after the fit
        self._inner: CachedGram | None = None
        self._place_of = np.full(self.shape[0], -1, np.intp)
        self._place_of[rows] = np.arange(len(rows))
        self._line_of = np.full(self.shape[1], -1, np.intp)
        self._owner = np.full(len(self._store), -1, np.intp)
        self._last_used = np.zeros(len(self._owner), np.intp)
        self._is_active = np.zeros(self.shape[0], bool)
        self._expected: Index | None = None
        self._clock = 1

    @classmethod
    def within(cls, n_bytes: float, source: Gram, n_shares: int = 1) -> Self:
        """Make a cache of all rows, of `n_shares` times `n_bytes`. The system supplies memory only as it is used."""
        size = int(min(n_bytes / np.dtype(source.dtype).itemsize, 2 * source.shape[1] * source.shape[0]))
        return cls(source, np.arange(source.shape[0]), np.empty((n_shares, size), source.dtype))

    def lend(self) -> list[Floats]:
        """Forget everything, and return the shares of the memory, for caches of fewer rows."""
        self._end_inner()
        self._evict(np.arange(len(self._owner)))
        return list(np.atleast_2d(self._memory))

    def _covers(self, rows: Index) -> bool:
        return bool((self._place_of[rows] >= 0).all())

    def _end_inner(self) -> None:
        self._inner, self._last_used[self._last_used == _NEVER] = None, 0

    def set_active_rows(self, rows: Index) -> None:
        self._is_active[:] = False
        self._is_active[rows] = True
        if self._inner and self._inner._covers(rows):
            self._inner.set_active_rows(rows)
            return
        self._end_inner()
        if 2.5 * len(rows) <= len(self._rows) and len(rows) > _LEAST_INNER:
            first = max(len(self._owner) - len(rows) ** 2 // self._store.shape[1] - 1, 0)
            self._evict(lent := np.arange(first, len(self._owner)))
            self._last_used[lent] = _NEVER
            self._inner = CachedGram(self.source, np.unique(rows), self._store[first:].ravel(), self)
            self._inner.set_active_rows(rows)

    def expect_again(self, columns: Index) -> None:
        self._expected = columns
        if self._inner:
            self._inner.expect_again(columns)

    def _evict(self, lines: Index) -> None:
        owners = self._owner[lines]
        self._line_of[owners[owners >= 0]] = -1
        self._owner[lines] = -1

    def _admit(self, columns: Index) -> None:
        """Compute and keep as many of these columns as fit beside those that this call uses."""
        lines = np.argsort(self._last_used, kind="stable")[: len(columns)]
        lines = lines[self._last_used[lines] < self._clock]
        columns = columns[: len(lines)]
        self._evict(lines)
        self._supplier.fill(self._rows, columns, self._store, lines)
        self._line_of[columns], self._owner[lines], self._last_used[lines] = lines, columns, self._clock

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        expected, self._expected = self._expected, None
        if not self._covers(rows):
            return self.source.matmul(rows, columns, coef)
        if self._inner and self._inner._covers(rows):
            return self._inner.matmul(rows, columns, coef)
        is_wanted = np.full(len(columns), True) if expected is None else np.isin(columns, expected, kind="table")
        self._clock += 1
        lines = self._line_of[columns]
        self._last_used[lines[lines >= 0]] = self._clock
        if (missing := is_wanted & (lines < 0)).any() and self._is_active[rows].all():
            self._admit(np.unique(columns[missing]))
            lines = self._line_of[columns]
        held = lines >= 0
        totals = combine(self._store, lines[held], self._place_of[rows], coef[held])
        self._last_used[lines[held & ~is_wanted]] = 1  # the first to go, once there is no unused line
        return totals if held.all() else totals + self.source.matmul(rows, columns[~held], coef[~held])

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        held = (own := self._line_of[columns]) >= (0 if self._covers(rows) else _NEVER)
        read(self._store, own[held], self._place_of[rows], out, lines[held], offset)
        self._supplier.fill(rows, columns[~held], out, lines[~held], offset)

    def square(self, rows: Index, out: Floats) -> None:
        is_held = self._line_of[rows] >= 0
        if self._inner and self._inner._covers(rows) and (self._inner._line_of[rows] >= 0).sum() >= is_held.sum():
            self._inner.square(rows, out)
            return
        if not self._covers(rows) or is_held.mean() < _LEAST_HELD:
            self.source.square(rows, out)
            return
        held, new = is_held.nonzero()[0], (~is_held).nonzero()[0]
        read(self._store, self._line_of[rows[held]], self._place_of[rows], out, held, 0)
        self.source.square(rows[new], values := empty_rows(len(new), len(new) + 1, self.dtype))
        for_slices(
            lambda some: _complete(out, held, new, values, some.start, some.stop), len(new), len(new) * len(rows)
        )


@compiled
def _complete(out: Out[Reals2D], held: Ints, new: Ints, values: Reals2D, first: int, last: int) -> None:
    """Write some of the `new` rows of a symmetric matrix, given its `held` rows and the `values` among the new."""
    for start in range(first, last, _AT_ONCE):
        some = new[start : min(start + _AT_ONCE, last)]
        for i in held:
            for j in some:
                out[np.uint64(j), np.uint64(i)] = out[np.uint64(i), np.uint64(j)]
        for k, j in enumerate(some):
            line, source = out[j], values[start + k]
            for place in range(len(new)):
                line[np.uint64(new[place])] = source[place]
