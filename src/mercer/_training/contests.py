"""Find the winners of one-vs-one without holding most of its contests.

A class that beats every other has the most votes, whatever the other pairs say, and nearly every row has such a class.
So a row gets a champion, which meets all its rivals. That takes one output in n_classes / 2, and only their centres. If
it loses, the rival that beat it by most takes its place. The few rows that are then left get all their votes counted.
"""

import itertools
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mercer._gram.base import TESTED_ROWS, Gram, KernelGram
from mercer._gram.computed import ComputedGram
from mercer._points.entries import Entries
from mercer._points.statistics import spread_out
from mercer._points.validation import count_rows
from mercer._runtime.cpu import OPERATION_NS, WIDE_BYTES
from mercer._runtime.deferred import sp
from mercer._runtime.threads import for_each
from mercer._runtime.types import Flags, Floats, Index, Matrix
from mercer._solvers.limits import TINY
from mercer._training.multiclass import OneVsOne
from mercer.rkhs._evaluation import BATCH_VALUES, Evaluator

# All of these affect only speed or memory.
#: The champions that a row may have, and how many it has on average.
_ROUNDS, _USUAL_ROUNDS = 2, 1.2
#: The most rows in a batch, their values, and the most rows in one task.
_BATCH_ROWS, _BATCH_ENTRIES, _TASK_ROWS = 16384, 2**22, 512
#: Nanoseconds for a coefficient's term, for an output and its vote, and for Python's share of a row and of a task.
_TERM_NS, _OUTPUT_NS, _ROW_NS, _TASK_NS = 2 * OPERATION_NS, 20, 300, 2e5
#: The spare lanes of a task's last panel cost about as much as this many rows.
_SPARE_ROWS = WIDE_BYTES // 32
#: Champions must promise to take under this share of the time.
_WORTH_IT = 0.9


class _Champion(NamedTuple):
    """The centres of one class's contests, and their coefficients by rival."""

    columns: Index
    coef: Matrix


class _Lineup(NamedTuple):
    """Each class's contests, and the matrix whose rows are the means of the classes' centres."""

    champions: list[_Champion]
    means: KernelGram


_LINEUPS: WeakKeyDictionary[Evaluator, _Lineup] = WeakKeyDictionary()


def champions_pay(evaluator: Evaluator, scheme: OneVsOne, X: Matrix) -> bool:
    """Return whether `winners` applies to these rows, and is likely to be faster than all the votes."""
    kernel, coef, n_classes = evaluator.kernel, evaluator.coef, len(scheme.has_weight)
    if count_rows(X) < TESTED_ROWS * n_classes or not (sp.issparse(coef) and coef.nnz and scheme.has_weight.all()):
        return False
    if kernel._has_users_function or not (kernel._is_numeric and isinstance(evaluator.gram, ComputedGram)):
        return False
    n_rows, value_ns = _batch_size(X, n_classes), evaluator.gram.cost.nanoseconds / 2  # in float32
    whole = n_rows * (coef.shape[0] * value_ns + coef.nnz * _TERM_NS + coef.shape[1] * _OUTPUT_NS)
    one_class = ((coef.shape[0] + coef.nnz) * value_ns + 2 * coef.nnz * _TERM_NS) / n_classes
    n_tasks = _ROUNDS * n_classes
    contests = (_USUAL_ROUNDS * n_rows + n_tasks * _SPARE_ROWS) * one_class
    return bool(contests + n_rows * _ROW_NS + n_tasks * _TASK_NS < _WORTH_IT * whole)


def _batch_size(X: Matrix, n_classes: int) -> int:
    n_rows = count_rows(X)
    n_batches = max(n_rows / _BATCH_ROWS, n_rows * n_classes / BATCH_VALUES, X.size / _BATCH_ENTRIES)
    return n_rows // (int(n_batches) + 1) + 1


def winners(evaluator: Evaluator, scheme: OneVsOne, intercept: Floats, X: Matrix) -> Index:
    """Return `scheme.winners` of the outputs at each row."""
    if (lineup := _LINEUPS.get(evaluator)) is None:
        lineup = _LINEUPS[evaluator] = _line_up(evaluator, scheme)
    size = _batch_size(X, len(scheme.has_weight))
    return evaluator.in_batches(X, lambda gram: _Tournament(evaluator, scheme, intercept, lineup, gram).play(), size)


def _line_up(evaluator: Evaluator, scheme: OneVsOne) -> _Lineup:
    (rows, outputs, values), n_classes = Entries.of(evaluator.coef), len(scheme.has_weight)
    first, second, n_centers = scheme.first[outputs], scheme.second[outputs], evaluator.coef.shape[0]
    # Each entry serves both its classes, each of which numbers its rivals without itself.
    owners, places = np.column_stack([first, second]).ravel(), np.column_stack([second - 1, first]).ravel()
    order = np.argsort(owners.astype(np.min_scalar_type(n_classes)), kind="stable")
    champions = []
    for start, stop in itertools.pairwise(owners[order].searchsorted(np.arange(n_classes + 1)).tolist()):
        own = rows[entries := order[start:stop] >> 1]
        starts = np.flatnonzero(np.diff(own, prepend=-1))
        table = values[entries], places[order[start:stop]], np.append(starts, len(own))
        champions.append(_Champion(own[starts], sp.csr_array(table, (len(starts), n_classes - 1))))
    classes = np.zeros(n_centers, np.intp)
    classes[rows] = np.where(values > 0, first, second)
    shares = sp.csr_array((1 / np.bincount(classes)[classes], (classes, np.arange(n_centers))), (n_classes, n_centers))
    return _Lineup(champions, evaluator.gram.cross(shares @ evaluator.centers, np.arange(n_classes)))


class _Tournament:
    """One batch of rows, with each row's champion and its narrowest win, in error bounds."""

    def __init__(
        self, evaluator: Evaluator, scheme: OneVsOne, intercept: Floats, lineup: _Lineup, gram: KernelGram
    ) -> None:
        self.evaluator, self.scheme, self.intercept, self.lineup = evaluator, scheme, intercept, lineup
        self.gram, self.rough, self.terms = gram, gram.as_int16(), gram.centering_terms()
        self.clearance = np.zeros(gram.shape[0])
        self.champion = _nearest(gram.paired(lineup.means).as_int16(), lineup.means.diagonal)

    def play(self) -> Index:
        """Return each row's winner."""
        for number in range(_ROUNDS):
            self._play_round(np.flatnonzero(self.clearance < 0) if number else np.arange(len(self.clearance)))
        # The rows whose votes are counted test the error bound for all the others.
        widening, is_counted = 1.0, np.zeros(len(self.clearance), bool)
        self.clearance[spread_out(len(is_counted), TESTED_ROWS)] = 0
        while len(rows := np.flatnonzero(~(is_counted | (self.clearance > widening)))[: self.evaluator.batch_size]):
            values, factor = self.evaluator.settled(self.gram, self.rough, rows, self._is_ambiguous)
            self.champion[rows], is_counted[rows] = self.scheme.winners(values + self.intercept), True
            widening = max(widening, factor)
        return self.champion

    def _is_ambiguous(self, values: Floats, error_bound: Floats) -> Flags:
        return self.scheme.is_ambiguous(values + self.intercept, error_bound)

    def _play_round(self, rows: Index) -> None:
        rows = rows[np.argsort(self.champion[rows], kind="stable")]
        cuts = self.champion[rows].searchsorted(np.arange(len(self.lineup.champions) + 1)).tolist()
        tasks = [
            rows[first : min(first + _TASK_ROWS, stop)]
            for start, stop in itertools.pairwise(cuts)
            for first in range(start, stop, _TASK_ROWS)
        ]
        tasks.sort(key=len, reverse=True)
        for_each(lambda task: self._meet_rivals(tasks[task]), len(tasks))

    def _meet_rivals(self, rows: Index) -> None:
        """Hold the contests of some rows' common champion."""
        own = self.champion[rows[0]]
        outputs, signs = (table[:, own] for table in self.scheme.contests)
        with np.errstate(all="ignore"):
            values = self.rough.matmul(rows, *self.lineup.champions[own])
            leads = (self.evaluator.uncentred(values, self.terms, rows, outputs) + self.intercept[outputs]) * signs
            clearance = (leads / (self.evaluator.error_bound(self.rough, rows, outputs) + TINY)).min(axis=1)
        self.clearance[rows] = np.where(np.isfinite(leads).all(axis=1), clearance, 0)
        rivals = leads[is_beaten := clearance < 0].argmin(axis=1)
        self.champion[rows[is_beaten]] = rivals + (rivals >= own)


def _nearest(gram: Gram, diagonal: Floats) -> Index:
    """Return the column that is nearest to each row, in the kernel's space."""
    with np.errstate(all="ignore"):
        return (gram.block(np.arange(gram.shape[0]), np.arange(gram.shape[1])) - diagonal / 2).argmax(axis=1)
