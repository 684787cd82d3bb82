"""Store the kernel values of many classes a few classes at a time.

A block between two classes serves only their own pair. So small classes are put in groups, and a stage holds the
matrix of two groups while their pairs are solved. Each block between two classes is computed once and then dropped.
Only the block within each class is kept, which is a k-th of the whole matrix for k classes.
"""

from collections.abc import Callable
from typing import Self

import numpy as np

from mercer._gram.base import Gram, reflect
from mercer._gram.plan import LEAST_FLOAT32_TOL
from mercer._gram.stored import StoredGram
from mercer._runtime.aligned import empty_rows
from mercer._runtime.threads import for_each, free_threads
from mercer._runtime.types import Floats, Index

# All of these affect only speed.
#: Classes join a group up to this many rows, so that a stage stays in the processor's caches.
_GROUP_ROWS = 640
#: A larger class has few of its rows among the support vectors, and its pairs do better to compute only their columns.
_LARGEST_CLASS = 1200
#: With fewer classes than this, the whole matrix is not much larger than a stage.
_LEAST_CLASSES = 5
#: For classes of fewer rows than these, float32 and int16 save less than checking each pair costs.
_FLOAT32_CLASS, _INT16_CLASS = 80, 500
#: The share of the tolerance that a small class's errors in float32 may have, if all its coefficients are at a bound.
_ERROR_SHARE = 0.3
#: Groups begin at a multiple of this, as `reflect` needs.
_ALIGNMENT = 16


class _Workspace:
    """One thread's stage, and the groups whose classes' own blocks it holds."""

    def __init__(self, gram: Gram, side: int) -> None:
        self.gram, self.held = StoredGram(gram, empty_rows(2 * side, 2 * side + _ALIGNMENT, gram.dtype)), [-1, -1]


class Stages:
    """The stages of a matrix whose rows are sorted by class. Each of `groups` is a list of classes' rows."""

    def __init__(self, gram: Gram, groups: list[list[Index]]) -> None:
        self._gram, self._groups, self._rows = gram, groups, [np.concatenate(group) for group in groups]
        self._side = -(-max(map(len, self._rows)) // _ALIGNMENT) * _ALIGNMENT
        self._group_of = np.full(gram.shape[0], -1)
        for number, rows in enumerate(self._rows):
            self._group_of[rows] = number
        self._own_blocks: dict[int, list[Floats]] = {}
        self._idle: list[_Workspace] = []

    @classmethod
    def plan(cls, gram: Gram, parts: list[Index], cache_bytes: float, tol: float, largest_coef: float) -> Self | None:
        """Return the stages for the pairs of the small classes among `parts`, if there are many and they fit.

        A `tol` of 0 asks for float64.
        """
        small, groups, room = [part for part in parts if len(part) <= _LARGEST_CLASS], list[list[Index]](), 0
        if len(small) < _LEAST_CLASSES or not gram.costly or gram.cost.latency:
            return None
        for part in small:
            if len(part) > room:
                groups.append([])
                room = _GROUP_ROWS
            groups[-1].append(part)
            room -= len(part)
        size = float(np.mean([len(part) for part in small]))
        if tol >= LEAST_FLOAT32_TOL and size >= _INT16_CLASS:
            gram = gram.as_int16()
        elif tol >= LEAST_FLOAT32_TOL and size >= _FLOAT32_CLASS:
            single = gram.as_float32()  # if its errors could reach the tolerance, most residuals would need a check
            gram = (
                single
                if (single.errors * single.scale).mean() * largest_coef * size**0.5 < _ERROR_SHARE * tol
                else gram
            )
        stages = cls(gram, groups)
        return stages if stages.n_bytes <= cache_bytes else None

    @property
    def n_bytes(self) -> int:
        """The most memory that the kept blocks and the threads' stages take."""
        kept = sum(len(part) ** 2 for group in self._groups for part in group)
        return (kept + free_threads() * (2 * self._side + _ALIGNMENT) ** 2) * np.dtype(self._gram.dtype).itemsize

    def other_sizes(self, parts: list[Index]) -> list[int]:
        """Return the numbers of rows of the pairs of these classes that no stage holds."""
        sizes = sorted(map(len, parts), reverse=True)
        return [size + other for k, size in enumerate(sizes) if size > _LARGEST_CLASS for other in sizes[k + 1 :]]

    def sort(self, problems: list[Index]) -> tuple[dict[tuple[int, int], list[int]], list[int]]:
        """Given the rows of some pairs of classes, return the numbers of those in each stage, and of those in none."""
        staged, others = dict[tuple[int, int], list[int]](), list[int]()
        ends = self._group_of[[[rows[0], rows[-1]] for rows in problems]].tolist()
        for number, (first, second) in enumerate(ends):
            (others if min(first, second) < 0 else staged.setdefault((first, second), [])).append(number)
        return staged, others

    def run(self, staged: dict[tuple[int, int], list[int]], work: Callable[[Gram, list[int]], None]) -> None:
        """Call `work` with each stage's matrix and its problems. The matrix lasts only for that call."""

        def run_stage(first: int, second: int) -> None:
            try:
                space = self._idle.pop()
            except IndexError:
                space = _Workspace(self._gram, self._side)
            if first == second:
                self._fill_within(space, first)
            else:
                self._fill_between(space, first, second)
            if numbers := staged.get((first, second)):
                work(space.gram, numbers)
            self._idle.append(space)

        def run_all(stages: list[tuple[int, int]]) -> None:
            side_by_side = self._gram.cost.thread_safe and len(stages) >= free_threads()
            for_each(lambda task: run_stage(*stages[task]), len(stages), np.inf if side_by_side else 0)

        run_all([(group, group) for group in sorted({group for stage in staged for group in stage})])
        run_all(sorted(stage for stage in staged if stage[0] != stage[1]))

    def _places(self, group: int, start: int) -> list[slice]:
        ends = np.cumsum([start, *map(len, self._groups[group])]).tolist()
        return list(map(slice, ends, ends[1:]))

    def _fill_within(self, space: _Workspace, group: int) -> None:
        matrix, rows = space.gram.matrix, self._rows[group]
        self._gram.square(rows, matrix)
        space.gram.index[rows], space.held[0] = np.arange(len(rows)), group
        self._own_blocks[group] = [matrix[own, own].copy() for own in self._places(group, 0)]

    def _fill_between(self, space: _Workspace, *groups: int) -> None:
        matrix, (first, second) = space.gram.matrix, (self._rows[group] for group in groups)
        for side, group in enumerate(groups):
            space.gram.index[self._rows[group]] = side * self._side + np.arange(len(self._rows[group]))
            if space.held[side] != group:
                space.held[side] = group
                for own, block in zip(self._places(group, side * self._side), self._own_blocks[group], strict=True):
                    matrix[own, own] = block
        self._gram.fill(first, second, matrix, space.gram.index[second])
        reflect(matrix, 0, len(first), self._side, self._side + -(-len(second) // 8) * 8)
