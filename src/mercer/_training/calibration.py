"""Fit each output's sigmoid on scores of rows that were held out (Platt, 1999)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution
from mercer._training.solving import Training

FOLDS = 5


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


def held_out_scores(
    training: Training,
    rows: Index,
    sign: Floats,
    whole: Solution,
    folds: Index,
    state: Callable[[Index, Floats], Problem],
    read: Callable[[Problem, Solution], tuple[float, float]],
) -> Floats:
    """Return the score of each row of a two-class problem, under the model of the other folds.

    The folds share the fit's kernel values, and start from its solution `whole`.
    """

    def score(rows: Index, problem: Problem, solution: Solution) -> Floats:
        factor, intercept = read(problem, solution)
        used = np.flatnonzero(solution.coef)
        return factor * training.working.matmul(rows, problem.rows[used], solution.coef[used]) + intercept

    scores = np.zeros(len(rows))
    for fold in np.unique(folds[rows]):
        kept = folds[rows] != fold
        if len(np.unique(sign[kept])) < 2:  # a class of one row cannot be held out
            scores[~kept] = score(rows[~kept], state(rows, sign), whole)
            continue
        problem = state(rows[kept], sign[kept])
        try:
            solution = training.solve(problem, whole.coef[kept])
        except NoMarginError:  # the fold has no opinion, and its scores stay 0
            continue
        scores[~kept] = score(rows[~kept], problem, solution)
    return scores
