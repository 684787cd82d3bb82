"""Fit probabilities to the scores of rows that were held out: a sigmoid for each output (Platt, 1999), or a softmax."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mercer._gram.base import TESTED_ROWS, Gram
from mercer._points.statistics import spread_out
from mercer._runtime.types import Flags, Floats, Index, Matrix
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, Start
from mercer._solvers.limits import TINY
from mercer._solvers.linear.problem import LinearSolution
from mercer._solvers.platt import fit_sigmoid
from mercer._solvers.softmax import fit_softmax
from mercer._training.convergence import Convergence
from mercer._training.labels import Labels
from mercer._training.model import Softmax
from mercer._training.multiclass import Scheme, Split
from mercer._training.solving import Training

FOLDS = 5
#: The folds of small problems are solved together, up to this many rows in all, which saves most of Python's time.
VARIABLES_TOGETHER = 4000
#: A softmax gains almost nothing from more held-out rows than these, in all and of each class.
_ENOUGH_ROWS, _ENOUGH_OF_A_CLASS = 4000, 400
#: Beyond this mean weight the softmax's penalties count for nothing, and its sums could overflow.
_MOST_COPIES = 1e6
#: Rough kernel values may move an output by this share of its spread, which is far less than the folds do.
_LARGEST_ERROR = 0.01
#: The outputs of all pairs are held for about this many values at a time.
_VALUES_AT_ONCE = 2**21


class Shortfall(NamedTuple):
    """How a fold ended that did not reach the tolerance."""

    gap: float
    reason: str


class HeldOut(NamedTuple):
    """Each problem's scores under the models of the other folds, and those of them that stopped short."""

    scores: list[Floats]
    short: list[Shortfall]

    def note(self, solution: Solution | LinearSolution) -> None:
        """Take note of how a fold ended."""
        if solution.reason != "converged":
            self.short.append(Shortfall(solution.gap, solution.reason))


class _Trial(NamedTuple):
    """One problem without one fold."""

    number: int
    fold: int
    kept: Flags
    split: Split
    start: Start


def deal_folds(order: Index, members: list[Index], groups: Index | None, random: np.random.RandomState) -> Index:
    """Return the fold of each of the rows `order`, given each class's places among them.

    Each class is dealt evenly, in a way that does not depend on the order. Rows of one group stay together.
    """
    dealt = np.concatenate([random.permutation(rows[np.argsort(order[rows])]) for rows in members])
    if groups is not None:
        _, first, group_of = np.unique(groups[order][dealt], return_index=True, return_inverse=True)
        if len(first) > 1:
            return np.argsort(np.argsort(first))[group_of][np.argsort(dealt)] % FOLDS
    return np.argsort(dealt) % FOLDS


def enough_folds(folds: Index, members: list[Index], weight: Floats) -> Index:
    """Return the folds, with -1 for those that a softmax can do without. It has only a few numbers for each class."""
    shares = weight / weight.max()

    def size(rows: Index) -> float:
        """Return how many rows of equal weight would say as much as these."""
        return float(shares[rows].sum() ** 2 / (shares[rows] @ shares[rows] + TINY))

    for count in range(1, FOLDS):
        is_held = folds < count
        if size(is_held.nonzero()[0]) >= _ENOUGH_ROWS and all(
            size(rows[is_held[rows]]) >= _ENOUGH_OF_A_CLASS for rows in members if len(rows)
        ):
            return np.where(is_held, folds, -1)
    return folds


def each_fold(folds: Index) -> Index:
    """Return the numbers of the folds that are to be held out."""
    return np.unique(folds[folds >= 0])


def held_out_scores(
    training: Training,
    splits: list[Split],
    wholes: list[Solution],
    folds: Index,
    state: Callable[[list[Split]], list[Problem]],
    read: Callable[[Problem, Solution], tuple[float, float]],
) -> HeldOut:
    """Return the score of each row of some two-class problems, under the model of the other folds.

    The folds share the fit's kernel values, and start from its solutions `wholes`.
    """
    result, own_folds = HeldOut([], []), [folds[rows] for rows, _ in splits]
    tables = [np.zeros((FOLDS, len(rows))) for rows, _ in splits]
    intercepts, trials = np.zeros((len(splits), FOLDS)), list[_Trial]()

    def keep(number: int, fold: int, kept: Flags | slice, problem: Problem, solution: Solution) -> None:
        factor, intercepts[number, fold] = read(problem, solution)
        tables[number][fold][kept] = factor * solution.coef

    for number, ((rows, sign), own, whole) in enumerate(zip(splits, own_folds, wholes, strict=True)):
        for fold in each_fold(own).tolist():
            signs = sign[kept := own != fold]
            if 0 < np.count_nonzero(signs > 0) < len(signs):
                trials.append(_Trial(number, fold, kept, (rows[kept], signs), Start(whole.coef[kept])))
            else:  # a class of one row cannot be held out
                keep(number, fold, slice(None), state([(rows, sign)])[0], whole)
    is_small = sum(map(len, own_folds)) <= VARIABLES_TOGETHER
    for lot in [trials] if is_small and trials else [[trial] for trial in trials]:
        problems = state([trial.split for trial in lot])
        reached = training.solver.solve_easy(training, problems, [trial.start for trial in lot])
        for trial, problem, start in zip(lot, problems, reached, strict=True):
            with suppress(NoMarginError):  # the fold has no opinion, and its scores stay 0
                solution = (
                    start if isinstance(start, Solution) else training.solver.solve(training, problem, start, None)
                )
                keep(trial.number, trial.fold, trial.kept, problem, solution)
                result.note(solution)
    for (rows, _), own, table, intercept in zip(splits, own_folds, tables, intercepts, strict=True):
        held, used, scores = np.flatnonzero(own >= 0), np.flatnonzero(table.any(axis=0)), np.zeros(len(rows))
        values = training.working.matmul(rows[held], rows[used], table.T[used]) + intercept
        scores[held] = values[np.arange(len(held)), own[held]]
        result.scores.append(scores)
    return result


def held_out_evidence(
    training: Training,
    scheme: Scheme,
    splits: dict[int, Split],
    scores: list[Floats],
    rows: Index,
    whole: tuple[Index, Matrix, Floats],
) -> Floats:
    """Return the scheme's `evidence` at some rows, given each split's held-out `scores`.

    A pair of other classes never saw the row, so there the `whole` model's output is held out already. That model
    is given by its centres, their coefficients and its intercepts.
    """
    by_row = np.concatenate([own for own, _ in splits.values()]).argsort(kind="stable")
    by_row = by_row.reshape(len(training.order), -1)[rows]
    outputs = np.repeat(list(splits), [len(each) for each in scores])[by_row]
    known, (used, coef, intercept) = np.concatenate(scores)[by_row], whole
    gram = _rough_enough(training, rows, used, coef) if known.shape[1] < len(splits) and len(used) else None
    evidence = np.empty((scheme.n_kinds, len(rows), int(scheme.has_weight.sum())))
    for start in range(0, len(rows), step := _VALUES_AT_ONCE // len(intercept) + 64):
        some = slice(start, start + step)
        values = gram.matmul(rows[some], used, coef) if gram else np.zeros((len(rows[some]), len(intercept)))
        values += intercept
        np.put_along_axis(values, outputs[some], known[some], axis=1)
        evidence[:, some] = scheme.evidence(values)
    return evidence


def _rough_enough(training: Training, rows: Index, used: Index, coef: Matrix) -> Gram:
    """Return the fastest form of the kernel matrix, unless a sample of the rows shows that it blurs the outputs."""
    rough = training.working if training.working.stored() else training.gram.as_int16()
    if rough.dtype == np.float64:
        return rough
    sample = rows[spread_out(len(rows), TESTED_ROWS)]
    exact = training.gram.matmul(sample, used, coef)
    errors = np.abs(rough.matmul(sample, used, coef) - exact).max(axis=0)
    return rough if (errors <= _LARGEST_ERROR * exact.std(axis=0)).all() else training.gram


def softmax_for(evidence: Floats, labels: Labels, rows: Index) -> Softmax:
    """Fit a softmax to the held-out `evidence` at some training rows. With two classes it is Platt's sigmoid."""
    codes, weight = labels.weighted_codes[rows], labels.sample_weight[rows]
    # Weights that were scaled to sum to 1 must not pass for a single row, which would leave every label in doubt.
    weight = weight * (np.clip(weight.mean(), 1, _MOST_COPIES) / weight.mean())
    if len(labels.classes) > 2:
        return Softmax(*fit_softmax(evidence, codes, weight))
    slope, offset = fit_sigmoid(evidence[0, :, 1], codes == 1, weight)
    return Softmax(np.array([[0.0, slope]]), np.array([0.0, offset]))


def with_folds(whole: Convergence, short: list[Shortfall]) -> Convergence:
    """Return how a fit ended, counting the folds that stopped short of the tolerance."""
    return replace(whole, **max(short)._asdict()) if short and whole.converged else whole
