"""Fit each output's sigmoid on scores of rows that were held out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution
from mercer._solvers.joint.solver import JointProblem
from mercer._solvers.platt import fit_sigmoid
from mercer._training.multiclass import Split
from mercer._training.session import Training

FOLDS = 5


def deal_folds(members: list[Index], random: np.random.RandomState) -> Index:
    """Deal each class's rows evenly into folds. Rows are sorted by class."""
    dealt = np.concatenate([random.permutation(rows) for rows in members])
    return np.argsort(dealt) % FOLDS


def fit_sigmoids(
    training: Training,
    splits: list[Split],
    solutions: dict[int, Solution],
    folds: Index,
    weight: Floats,
    state: Callable[[Index, Floats], Problem],
    read: Callable[[Problem, Solution], tuple[float, float]],
) -> Floats:
    """Return the slopes and the offsets. Folds share the fit's kernel values and start from its solution."""
    sigmoids = np.zeros((2, len(splits)))
    posed = [(number, *split) for number, split in enumerate(splits) if not isinstance(split, float)]

    def score(rows: Index, problem: Problem, solution: Solution) -> Floats:
        factor, intercept = read(problem, solution)
        used = np.flatnonzero(solution.coef)
        return factor * training.working.matmul(rows, problem.rows[used], solution.coef[used]) + intercept

    def work(task: int) -> None:
        number, rows, sign = posed[task]
        scores, whole = np.zeros(len(rows)), solutions[number]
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
        sigmoids[:, number] = fit_sigmoid(scores, sign > 0, weight[rows])

    training.each(work, [len(rows) for _, rows, _ in posed])
    return sigmoids


def joint_scores(training: Training, problem: JointProblem, whole: Solution, folds: Index) -> Floats:
    """Return each row's scores under the joint model of the other folds."""
    scores = np.empty(problem.target.shape)
    for fold in np.unique(folds):
        # Bounds too tight to matter leave a row out, and keep the problem's shape.
        share = np.where(folds == fold, 1e-200, 1.0)[:, None]
        without = replace(problem, lower=problem.lower * share, upper=problem.upper * share)
        solution, held_out = training.solve(without, whole.coef), np.flatnonzero(folds == fold)
        used = np.flatnonzero(solution.coef.any(axis=1))
        scores[held_out] = training.working.matmul(held_out, used, solution.coef[used]) + solution.multipliers
    return scores


def sigmoids_of(scores: Floats, splits: list[Split], weight: Floats) -> Floats:
    """Return the slopes and the offsets for held-out scores of all rows."""
    pairs = [
        (0.0, 0.0) if isinstance(split, float) else fit_sigmoid(column, split[1] > 0, weight)
        for column, split in zip(scores.T, splits, strict=True)
    ]
    return np.array(pairs).T
