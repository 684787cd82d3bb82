"""Rows that are too many to copy, or that lie in other processes, a block at a time."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from mercer._points.validation import check_rows, stack_rows, take_rows
from mercer._runtime.threads import for_each
from mercer._runtime.types import ArrayLike, Index, Matrix, Samples

B = TypeVar("B")
T = TypeVar("T")

_BLOCK_BYTES = 2**23
#: Smaller arrays are quicker to copy. joblib maps any array of over a megabyte.
MAPPED_BYTES, IN_MEMORY_BYTES = 2**25, 2**29
#: Calls a function with each block that has arguments, and those. It returns the results in order.
Map = Callable[[Callable[..., object], dict[int, tuple[object, ...]]], list[Any]]


class Blocks(ABC):
    """Block k has the rows from `cuts[k]` to `cuts[k + 1]`."""

    shape: tuple[int, int]
    cuts: Index

    @abstractmethod
    def read(self, number: int) -> Samples:
        """Return a block as it is stored."""

    @abstractmethod
    def prepared(self, prepare: Callable[[Matrix], object] | None) -> Map:
        """Return a way to work on the blocks, or on what `prepare` makes of each."""

    def split(self, rows: Index) -> Iterator[tuple[int, slice, Index]]:
        """For each block with some of these sorted rows, yield its number, which they are, and its numbers for them."""
        for number, (start, stop) in enumerate(itertools.pairwise(np.searchsorted(rows, self.cuts).tolist())):
            if start < stop:
                yield number, slice(start, stop), rows[start:stop] - self.cuts[number]

    def take(self, rows: Index) -> Samples:
        """Return some sorted rows."""
        parts = self.prepared(None)(take_rows, {number: (own,) for number, _, own in self.split(rows)})
        while len(parts) > 1:
            parts = [stack_rows(*parts[k : k + 2]) if k + 1 < len(parts) else parts[k] for k in range(0, len(parts), 2)]
        return parts[0]

    def batches(self, order: Index, check: Callable[[ArrayLike], Samples]) -> Iterator[tuple[Index, Samples]]:
        """Yield these rows, checked, as nearly in this order as reading each block once allows."""
        owners = np.searchsorted(self.cuts, order, side="right") - 1
        grouped = np.split(order[np.argsort(owners, kind="stable")], np.bincount(owners).cumsum())
        for number in owners[np.sort(np.unique(owners, return_index=True)[1])]:
            block = in_block(check, self.read(number), self.cuts[number])
            yield grouped[number], take_rows(block, grouped[number] - self.cuts[number])


def in_block(function: Callable[[B], T], block: B, first: int | np.integer) -> T:
    """Call a function on a block, and say from which row any row that it complains of is counted."""
    try:
        return function(block)
    except ValueError as error:
        if first and " row " in str(error):
            raise ValueError(f"{error} (Rows are counted from row {first}, where this block starts.)") from error
        raise


def rows_per_block(X: Matrix) -> int:
    """Return how many rows of an array to copy at a time."""
    return int(_BLOCK_BYTES // (8 * X.shape[1]) + 64)


class ArrayBlocks(Blocks):
    """Views of a large or memory-mapped array. Nothing that is made of them is kept."""

    def __init__(self, X: ArrayLike) -> None:
        self._X = array = np.asarray(X)
        self.shape = array.shape
        self.cuts = np.append(np.arange(0, len(array), rows_per_block(array)), len(array))

    @staticmethod
    def suits(X: object, even_in_memory: bool) -> bool:
        """Return whether an input is better taken in blocks."""
        if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
            return False
        return 8 * X.size > (
            MAPPED_BYTES if isinstance(X, np.memmap) else IN_MEMORY_BYTES if even_in_memory else np.inf
        )

    def read(self, number: int) -> Matrix:
        return self._X[self.cuts[number] : self.cuts[number + 1]]

    def prepared(self, prepare: Callable[[Matrix], object] | None) -> Map:
        def each(function: Callable[..., object], arguments: dict[int, tuple[object, ...]]) -> list[object]:
            numbers = list(arguments)
            results: list[object] = [None] * len(numbers)

            def work(task: int) -> None:
                block = self.read(numbers[task])
                results[task] = function(prepare(block) if prepare else block, *arguments[numbers[task]])

            for_each(work, len(numbers))
            return results

        return each

    def batches(self, order: Index, check: Callable[[ArrayLike], Samples]) -> Iterator[tuple[Index, Samples]]:
        for start in range(0, len(order), step := int(self.cuts[1])):
            block = self._X[rows := order[start : start + step]]
            if not (finite := np.isfinite(block).all(axis=1)).all():
                in_block(check_rows, block[~finite][:1], rows[~finite][0])
            yield rows, check(block)


def check_in_place(X: ArrayLike) -> Matrix:
    """Check an array's rows a block at a time, and return it as it is, whatever its type."""
    blocks = ArrayBlocks(X)
    for number, first in enumerate(blocks.cuts[:-1]):
        in_block(check_rows, blocks.read(number), first)
    return X
